//! Finds the kernels that should be sized together as a [`Bundle`](streamloom_kernel::Bundle).
//!
//! With few rows, a layer's time on a GPU is mostly that of starting its kernels. So a product takes along
//! the normalisation before it and the maps after it, and the independent maps of one operator go together.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use streamloom_kernel::{Core, Fused};

use super::{Body, BufferId, FusedGraph, FusedKernel, Part};

/// These bound a bundle's source and arguments.
const MOST_MAPS: usize = 8;
const MOST_OPERANDS: usize = 32;
/// How many kernels to look at in proving that a map needs nothing that follows from its product.
const SEARCH: usize = 64;

/// The positions of a bundle's kernels. A kernel that stays alone is its one map.
#[derive(Clone, Default)]
pub(super) struct Members {
    pub prelude: Option<usize>,
    pub product: Option<usize>,
    pub maps: Vec<usize>,
}

impl Members {
    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.prelude.into_iter().chain(self.product).chain(self.maps.iter().copied())
    }
}

struct Finder<'a> {
    graph: &'a FusedGraph,
    kernels: &'a [FusedKernel],
    /// For each kernel, the earlier ones that write what it reads.
    sources: Vec<Vec<usize>>,
    readers: HashMap<BufferId, Vec<usize>>,
    /// The buffers that outlast the kernels.
    results: HashSet<BufferId>,
    /// For each kernel, the one that stands for its bundle.
    leaders: Vec<usize>,
    /// The bundle of each leader.
    bundles: Vec<Members>,
}

/// Every kernel, alone or in a bundle, in an order in which they can run.
pub(super) fn find(graph: &FusedGraph, kernels: &[FusedKernel]) -> Vec<Members> {
    let mut finder = Finder::new(graph, kernels);
    (0..kernels.len()).for_each(|index| _ = finder.surround(index));
    finder.pair_off();
    finder.in_order().into_iter().map(|leader| finder.bundles[leader].clone()).collect()
}

impl<'a> Finder<'a> {
    fn new(graph: &'a FusedGraph, kernels: &'a [FusedKernel]) -> Self {
        let mut writers = HashMap::<BufferId, Vec<usize>>::new();
        let mut readers = HashMap::<BufferId, Vec<usize>>::new();
        let mut sources = Vec::new();
        for (index, kernel) in kernels.iter().enumerate() {
            let written = kernel.reads.iter().filter_map(|(buffer, _)| writers.get(buffer));
            sources.push(written.flatten().copied().collect());
            for (list, parts) in [(&mut readers, &kernel.reads), (&mut writers, &kernel.writes)] {
                parts.iter().for_each(|(buffer, _)| list.entry(*buffer).or_default().push(index));
            }
        }
        readers.values_mut().for_each(Vec::dedup);
        let assigned = graph.assignments.iter().map(|(_, buffer)| buffer);
        let alone = |index| Members { maps: vec![index], ..Members::default() };
        Self {
            graph,
            kernels,
            sources,
            readers,
            results: graph.outputs.iter().chain(assigned).copied().collect(),
            leaders: (0..kernels.len()).collect(),
            bundles: (0..kernels.len()).map(alone).collect(),
        }
    }

    /// A kernel that is in no bundle yet.
    fn loose(&self, index: usize) -> Option<&'a Fused> {
        let Body::Fused(fused) = &self.kernels[index].body else { return None };
        (self.leaders[index] == index && self.bundles[index].all().count() == 1).then_some(fused)
    }

    /// The buffer that a kernel writes, if it writes all of it.
    fn whole_result(&self, index: usize) -> Option<BufferId> {
        let (buffer, part) = &self.kernels[index].writes[0];
        (*part == Part::whole(&self.graph.buffers[*buffer].len)).then_some(*buffer)
    }

    fn has_room(&self, members: &Members, index: usize) -> bool {
        let operands = members.all().chain([index]).flat_map(|it| &self.kernels[it].operands);
        members.maps.len() < MOST_MAPS && HashSet::<_>::from_iter(operands).len() <= MOST_OPERANDS
    }

    /// Makes a bundle around a product, if anything can join it.
    fn surround(&mut self, index: usize) -> Option<()> {
        let product = self.loose(index)?;
        let rows = product.can_lead()?;
        let result = self.whole_result(index)?;
        let mut members = Members { product: Some(index), ..Members::default() };
        members.prelude =
            self.prelude(index, product, rows).filter(|it| self.has_room(&members, *it));
        for &reader in self.readers.get(&result).into_iter().flatten() {
            let operand = self.kernels[reader].operands.iter().position(|it| *it == result)?;
            if self.loose(reader).is_some_and(|map| map.can_follow(product, operand))
                && self.has_room(&members, reader)
                && self.needs_only(reader, index)
            {
                members.maps.push(reader);
            }
        }
        (members.all().count() > 1).then_some(())?;
        members.all().for_each(|member| self.leaders[member] = index);
        self.bundles[index] = members;
        Some(())
    }

    /// The kernel that normalises the `rows` of a product, for nothing else to read.
    fn prelude(&self, index: usize, product: &Fused, rows: usize) -> Option<usize> {
        let buffer = self.kernels[index].operands[rows];
        let mut sources = self.sources[index].iter().copied();
        let writer = sources.find(|source| self.whole_result(*source) == Some(buffer))?;
        let views = product.core.views(&product.shape);
        let suits = self.readers[&buffer] == [index]
            && !self.results.contains(&buffer)
            && views[1..].iter().all(|(view, _)| view.operand != rows)
            && !product.formula.leaves().any(|leaf| leaf.operand() == Some(rows))
            && self.loose(writer)?.can_precede(product);
        suits.then_some(writer)
    }

    /// Whether all that `map` needs, besides `product` itself, can be computed before that. Going through
    /// no later core also keeps two bundles from needing each other.
    fn needs_only(&self, map: usize, product: usize) -> bool {
        let mut later =
            Vec::from_iter(self.sources[map].iter().copied().filter(|it| *it > product));
        for _ in 0..SEARCH {
            let Some(next) = later.pop() else { return true };
            let has_no_core = matches!(&self.kernels[next].body,
                Body::Fused(fused) if matches!(fused.core, Core::None | Core::Rows(_)));
            if !has_no_core || self.sources[next].contains(&product) {
                return false;
            }
            later.extend(self.sources[next].iter().filter(|it| **it > product));
        }
        false
    }

    /// Bundles the maps of each operator that are equally far from the inputs, and so are independent.
    fn pair_off(&mut self) {
        let inputs: HashSet<BufferId> =
            self.graph.inputs.iter().map(|(_, buffer)| *buffer).collect();
        let mut levels = vec![0; self.kernels.len()];
        let mut latest = HashMap::<_, usize>::new();
        for leader in self.in_order() {
            levels[leader] = self.needs(leader).map(|it| levels[it] + 1).max().unwrap_or(0);
            let kernel = &self.kernels[leader];
            // A plan leaves such a copy out if the output can extend the input.
            let copies_state = matches!(kernel.operands[..],
                [to, from] if self.results.contains(&to) && inputs.contains(&from));
            if copies_state || self.loose(leader).is_none_or(|it| it.core != Core::None) {
                continue;
            }
            let key = (&kernel.label, levels[leader]);
            match latest.get(&key).copied().filter(|it| self.has_room(&self.bundles[*it], leader)) {
                Some(first) => {
                    self.bundles[first].maps.push(leader);
                    self.leaders[leader] = first;
                }
                None => _ = latest.insert(key, leader),
            }
        }
    }

    /// The leaders of the bundles that a bundle must follow, some of them repeatedly.
    fn needs(&self, leader: usize) -> impl Iterator<Item = usize> {
        let sources = self.bundles[leader].all().flat_map(|member| &self.sources[member]);
        sources.map(|source| self.leaders[*source]).filter(move |other| *other != leader)
    }

    /// The leaders, as near to the kernels' own order as the bundles allow.
    fn in_order(&self) -> Vec<usize> {
        let count = self.kernels.len();
        let mut missing = vec![0; count];
        let mut waiters = vec![Vec::new(); count];
        let mut ready = BinaryHeap::new();
        for leader in (0..count).filter(|index| self.leaders[*index] == *index) {
            for needed in self.needs(leader) {
                missing[leader] += 1;
                waiters[needed].push(leader);
            }
            ready.extend((missing[leader] == 0).then_some(Reverse(leader)));
        }
        let mut order = Vec::new();
        while let Some(Reverse(leader)) = ready.pop() {
            order.push(leader);
            for &waiter in &waiters[leader] {
                missing[waiter] -= 1;
                ready.extend((missing[waiter] == 0).then_some(Reverse(waiter)));
            }
        }
        assert!(missing.iter().all(|count| *count == 0), "two bundles need each other");
        order
    }
}
