//! Walks the graph backwards, growing each kernel from the value that it stores.
//!
//! A node joins a kernel when all its users are in that kernel and see it through the same index
//! map, so nothing is computed in two kernels. Any other node is stored, and starts a kernel.
//!
//! ```text
//! x -> matmul -> + bias -> relu -.-> exp ------------.
//!                                |                   +-> y
//!                                '-> transposed view '
//! '------- kernel 1 -----------'   '---- kernel 2 -----'
//! ```
//!
//! The walk starts kernel 2 at `y`. It sees `relu` through two maps, so `relu` is stored and starts
//! kernel 1, which takes in the rest. Going backwards means that all of a node's users have stated their
//! [`Demand`] by the time that the node is visited.

use std::collections::{HashMap, HashSet};

use streamloom_device_api::DeviceInfo;
use streamloom_graph::{DType, Dim, IndexMap, Initial, Node, Op, Term};
use streamloom_kernel::Layout;

use super::cores::Cores;
use super::group::{Group, MAX_TERMS};
use super::reshapes::{self, Seam};
use super::{Buffer, BufferId, FusedGraph, Location, Part};

/// What becomes one kernel.
pub(super) enum Unit {
    Group(Box<Group>),
    /// A node that is not fused, with the buffer of each input and then of each output.
    Unfused(usize, Vec<BufferId>),
}

pub(super) struct Groups {
    /// With everything but the kernels and the checks.
    pub graph: FusedGraph,
    /// Last first.
    pub units: Vec<Unit>,
    /// For each node that is stored.
    pub locations: Vec<Option<Location>>,
}

/// What a node's users need of it. Two different wishes to have it inline add up to `Memory`.
#[derive(Clone, Default, PartialEq)]
enum Demand {
    /// Nothing uses it.
    #[default]
    None,
    /// This group would compute it, and sees it through this map.
    Inline(usize, IndexMap),
    Memory,
}

#[derive(Clone, Default)]
struct State {
    demand: Demand,
    /// Whether something relies on it lying dense in a buffer of its own.
    pinned: bool,
    /// A group that would copy it into a concatenation, and the axis of that.
    copier: Option<(usize, usize)>,
}

/// Where a value lies dense at the start of a buffer.
#[derive(Clone, Copy)]
enum Dense {
    Buffer(BufferId),
    /// In the buffer that this node will get.
    Node(usize),
}

struct UnfusedCall {
    node: usize,
    /// How many groups run after it.
    later: usize,
    operands: Vec<Dense>,
}

/// A node that is only a way of seeing another.
#[derive(Clone)]
struct Alias {
    base: usize,
    /// Its layout, if the base lies dense.
    layout: Layout,
}

struct Walk<'g> {
    nodes: &'g [Node],
    max_operands: usize,
    cores: Cores<'g>,
    aliases: Vec<Option<Alias>>,
    states: Vec<State>,
    /// Last first. One that only copied into a concatenation is taken out if its source can live there.
    groups: Vec<Option<Box<Group>>>,
    calls: Vec<UnfusedCall>,
    seams: Vec<Seam>,
    /// The later outputs of calls, by node and position.
    results: HashMap<(usize, usize), Location>,
    locations: Vec<Option<Location>>,
    graph: FusedGraph,
}

pub(super) fn partition(nodes: &[Node], roots: &[usize], device: &DeviceInfo) -> Groups {
    let mut walk = Walk {
        nodes,
        max_operands: device.limits.max_bindings as usize,
        cores: Cores::new(nodes, device),
        aliases: aliases(nodes),
        states: vec![State::default(); nodes.len()],
        groups: Vec::new(),
        calls: Vec::new(),
        seams: Vec::new(),
        results: HashMap::new(),
        locations: vec![None; nodes.len()],
        graph: FusedGraph::default(),
    };
    // A variable may change before the caller takes an output, so no output lies in one.
    let outputs: Vec<Dense> = roots
        .iter()
        .map(|output| walk.dense(*output, matches!(nodes[walk.base(*output)].op, Op::Variable(_))))
        .collect();
    (0..nodes.len()).rev().for_each(|index| walk.visit(index));

    let Walk { mut graph, mut groups, calls, seams, locations, max_operands, .. } = walk;
    reshapes::close(nodes, roots, &mut groups, seams, max_operands);
    let buffer = |dense: Dense| match dense {
        Dense::Buffer(buffer) => buffer,
        Dense::Node(index) => locations[index].as_ref().expect("a pinned node is stored").buffer,
    };
    graph.outputs = outputs.into_iter().map(buffer).collect();
    graph.inputs.reverse();
    let mut units = Vec::new();
    let mut calls = calls.into_iter().peekable();
    for (position, group) in groups.into_iter().chain([None]).enumerate() {
        while let Some(call) = calls.next_if(|call| call.later == position) {
            units.push(Unit::Unfused(call.node, call.operands.into_iter().map(buffer).collect()));
        }
        units.extend(group.map(Unit::Group));
    }
    Groups { graph, units, locations }
}

fn aliases(nodes: &[Node]) -> Vec<Option<Alias>> {
    let mut aliases: Vec<Option<Alias>> = Vec::with_capacity(nodes.len());
    for node in nodes {
        let alias = matches!(node.op, Op::View(_) | Op::Reshape).then(|| {
            let input = node.inputs[0].index();
            let from = &nodes[input].shape;
            let dense = || Alias { base: input, layout: Layout::dense(from) };
            let Alias { base, layout } = aliases[input].clone().unwrap_or_else(dense);
            let layout = match &node.op {
                Op::View(map) => layout.through(map, node.shape.len()),
                // A reshape that the layout does not allow needs a copy, and so is no alias.
                _ => layout.reshaped(from, &node.shape)?,
            };
            Some(Alias { base, layout })
        });
        aliases.push(alias.flatten());
    }
    aliases
}

/// Whether a node's value can only be had from a buffer of its own.
fn has_own_buffer(op: &Op) -> bool {
    op.is_opaque() || matches!(op, Op::Constant(_) | Op::Reshape)
}

/// Whether a node costs so little that every kernel computes it for itself.
pub(crate) fn is_free(node: &Node) -> bool {
    match &node.op {
        Op::Iota | Op::Dims(_) => true,
        Op::Constant(bytes) => bytes.len() == node.dtype.size(),
        _ => false,
    }
}

/// The terms that a node adds to a kernel. In registers a 16-bit float is a float32, so going from one to
/// the other adds none.
fn term_count(node: &Node) -> usize {
    let Op::Map { formula, .. } = &node.op else { return 1 };
    let conversions = formula.terms().iter().map(|(term, dtype)| match term {
        // Its leaf is free too.
        Term::StoreAs(_) => 2,
        Term::Cast(of) => usize::from(*dtype == DType::F32 && formula.dtype(*of).is_half()),
        _ => 0,
    });
    formula.terms().len().saturating_sub(conversions.sum())
}

/// The node behind `index` if that is a view, and the map that leads on to it.
pub(super) fn behind_view(nodes: &[Node], index: usize, map: &IndexMap) -> (usize, IndexMap) {
    match &nodes[index].op {
        Op::View(view) => (nodes[index].inputs[0].index(), map.then(view)),
        _ => (index, map.clone()),
    }
}

impl Walk<'_> {
    fn base(&self, index: usize) -> usize {
        self.aliases[index].as_ref().map_or(index, |alias| alias.base)
    }

    /// Arranges for a value to lie dense, in a copy if it does not already or if `apart` says so.
    fn dense(&mut self, index: usize, apart: bool) -> Dense {
        let alias = self.aliases[index].as_ref();
        let base = self.base(index);
        if !apart
            && alias.is_none_or(|alias| alias.layout == Layout::dense(&self.nodes[index].shape))
        {
            self.need_memory(index);
            self.states[base].pinned = true;
            return Dense::Node(base);
        }
        let destination = self.allocate(index);
        let buffer = destination.buffer;
        self.copy(index, destination, index);
        Dense::Buffer(buffer)
    }

    /// Gives a node that is not fused its operands. `first` is where its first output goes.
    fn unfused(&mut self, index: usize, first: Location) {
        let inputs = &self.nodes[index].inputs;
        let later = self.groups.len();
        let mut operands = vec![None; inputs.len()];
        let mut first = Some(first);
        for (position, output) in self.nodes[index].unfused_outputs().iter().enumerate() {
            let location = first.take().or_else(|| self.results.remove(&(index, position)));
            let location =
                location.unwrap_or_else(|| self.allocate_as(index, output.dtype, &output.shape));
            let buffer = Some(Dense::Buffer(location.buffer));
            operands.push(buffer);
            // The input is copied to the output, which is then updated. Its producer may join that copy.
            if let Initial::Input(input) = output.initial {
                operands[input] = buffer;
                let source = inputs[input].index();
                let layout = Layout::dense(&self.nodes[source].shape);
                self.copy(source, Location { layout, ..location }, index);
            }
        }
        let operands = operands
            .into_iter()
            .enumerate()
            .map(|(at, known)| known.unwrap_or_else(|| self.dense(inputs[at].index(), false)));
        let operands = operands.collect();
        self.calls.push(UnfusedCall { node: index, later, operands });
    }

    fn need_memory(&mut self, index: usize) {
        let (index, _) = behind_view(self.nodes, index, &IndexMap::identity(&[]));
        self.states[index].demand = Demand::Memory;
    }

    fn need_inline(&mut self, index: usize, group: usize, map: &IndexMap) {
        let (index, map) = behind_view(self.nodes, index, map);
        let wanted = Demand::Inline(group, map);
        let demand = &mut self.states[index].demand;
        if !is_free(&self.nodes[index]) {
            *demand =
                if *demand == Demand::None || *demand == wanted { wanted } else { Demand::Memory };
        }
    }

    fn allocate(&mut self, index: usize) -> Location {
        self.allocate_as(index, self.nodes[index].dtype, &self.nodes[index].shape)
    }

    fn allocate_as(&mut self, index: usize, dtype: DType, shape: &[Dim]) -> Location {
        let buffer = self.graph.buffers.len();
        let len = Dim::product(shape);
        let part = Part::whole(&len);
        self.graph.buffers.push(Buffer::new(&self.nodes[index].name, dtype, len));
        Location { buffer, layout: Layout::dense(shape), part }
    }

    fn start_group(&mut self, source: usize, destination: Location, owner: usize) -> usize {
        self.groups.push(Some(Box::new(Group {
            source,
            destination,
            owner,
            shape: self.nodes[source].shape.clone(),
            to_source: None,
            members: Vec::new(),
            rows: Vec::new(),
            core: None,
            frontier: HashSet::from([self.base(source)]),
            gathers: false,
            terms: 0,
        })));
        self.groups.len() - 1
    }

    /// Starts a kernel that writes `source` to `destination`. If nothing else uses the source, its
    /// producer joins that kernel, and no copy is left.
    fn copy(&mut self, source: usize, destination: Location, owner: usize) -> usize {
        let group = self.start_group(source, destination, owner);
        self.need_inline(source, group, &IndexMap::identity(&self.nodes[source].shape));
        group
    }

    /// Puts a node into the group that wants it, or else stores it.
    fn visit(&mut self, index: usize) {
        let node = &self.nodes[index];
        match std::mem::take(&mut self.states[index].demand) {
            Demand::None => return,
            Demand::Inline(group, map) if self.join(index, group, &map) => return,
            Demand::Inline(group, map) if node.op == Op::Reshape => {
                self.seams.push(Seam { reshape: index, group, map });
            }
            _ => {}
        }
        // An alias takes no memory of its own, but its layout counts on a dense base.
        if self.aliases[index].is_some() {
            let base = self.base(index);
            self.states[base].pinned = true;
            return self.need_memory(node.inputs[0].index());
        }
        let location = self.inside_concat(index).unwrap_or_else(|| self.allocate(index));
        self.locations[index] = Some(location.clone());
        match &node.op {
            Op::Input(port) => self.graph.inputs.push((*port, location.buffer)),
            Op::Constant(bytes) => {
                self.graph.buffers[location.buffer].constant = Some(bytes.clone())
            }
            Op::Variable(variable) => {
                self.graph.buffers[location.buffer].variable = Some(*variable)
            }
            op if op.is_unfused() => self.unfused(index, location),
            Op::Output(position) => {
                self.results.insert((node.inputs[0].index(), *position), location);
                self.need_memory(node.inputs[0].index());
            }
            Op::Iota | Op::Dims(_) => _ = self.start_group(index, location, index),
            Op::Reshape => {
                let input = node.inputs[0].index();
                let layout = Layout::dense(&self.nodes[input].shape);
                self.copy(input, Location { layout, ..location }, index);
            }
            Op::Concat(axis) => self.concat(index, *axis, &location),
            _ => {
                let group = self.start_group(index, location, index);
                self.join(index, group, &IndexMap::identity(&node.shape));
            }
        }
    }

    /// Lets a value that has other users too live in the concatenation that would copy it.
    fn inside_concat(&mut self, index: usize) -> Option<Location> {
        let (group, axis) = self.states[index].copier.filter(|_| !self.states[index].pinned)?;
        match self.nodes[index].op {
            ref op if has_own_buffer(op) => None,
            Op::Concat(own) if own != axis => None,
            _ => Some(self.groups[group].take()?.destination),
        }
    }

    /// Has each part written straight into its place in the `whole`, so there is no kernel that joins them.
    fn concat(&mut self, index: usize, axis: usize, whole: &Location) {
        let node = &self.nodes[index];
        let count = Dim::product(&node.shape[..axis]);
        let inner = Dim::product(&node.shape[axis + 1..]);
        // A concatenation inside another keeps the outer one's rows.
        let stride = if whole.part.count == 1 {
            &node.shape[axis] * &inner
        } else {
            whole.part.stride.clone()
        };
        let mut end = node.shape[axis].clone();
        for input in node.inputs.iter().rev().map(|input| input.index()) {
            let shape = &self.nodes[input].shape;
            end = end - &shape[axis];
            let mut start = vec![Dim::ZERO; shape.len()];
            start[axis] = end.clone();
            let map = IndexMap::new(shape, start, |axis| Some((axis, Dim::ONE)));
            let offset = &whole.part.offset + &end * &inner;
            let len = &shape[axis] * &inner;
            let part = Part { offset, len, count: count.clone(), stride: stride.clone() };
            let layout = whole.layout.through(&map, shape.len());
            let group = self.copy(input, Location { buffer: whole.buffer, layout, part }, index);
            self.states[input].copier.get_or_insert((group, axis));
        }
    }

    /// Adds a node to a group that sees it through `map`, if it fits. The first always does.
    fn join(&mut self, index: usize, id: usize, map: &IndexMap) -> bool {
        let nodes = self.nodes;
        let node = &self.nodes[index];
        if has_own_buffer(&node.op) || matches!(node.op, Op::Concat(_)) {
            return false;
        }
        let gathers = matches!(node.op, Op::Gather { .. });
        // The leading inputs that are addressed freely, and so must be in memory.
        let addressed = match node.op {
            Op::Map { .. } | Op::Reduce { .. } => 0,
            Op::Attention(_) => 3,
            _ if gathers => 1,
            _ => node.inputs.len(),
        };
        let inputs = node.inputs.iter().map(|input| self.base(input.index())).enumerate();
        let read: Vec<usize> = inputs
            .filter(|(at, base)| *at < addressed || !is_free(&nodes[*base]))
            .map(|it| it.1)
            .collect();
        let Some(group) = &mut self.groups[id] else { return false };

        let terms = group.terms + term_count(node);
        let added = read.iter().filter(|base| !group.frontier.contains(base)).count();
        // The store takes the place of this node among the operands.
        let operands = group.frontier.len() + added + usize::from(gathers || group.gathers);
        if !group.members.is_empty() && (terms > MAX_TERMS || operands > self.max_operands) {
            return false;
        }
        // A core decides the order of the points, so the group may only see it with its axes reordered.
        let to_inputs = match &node.op {
            Op::Map { .. } if self.cores.rounds_another_kernel(group, index, map) => None,
            Op::Map { .. } | Op::Gather { .. } => Some(map.clone()),
            Op::Reduce { axes, .. } => {
                group.reduce(map, axes, &nodes[node.inputs[0].index()].shape)
            }
            _ if !self.cores.has_room(group, index, map) => None,
            _ => map.inverse(&group.shape, &node.shape).map(|back| {
                group.core = Some((index, back));
                map.clone()
            }),
        };
        let Some(to_inputs) = to_inputs else { return false };
        group.frontier.remove(&index);
        group.frontier.extend(read);
        group.terms = terms;
        group.gathers = gathers || group.gathers;
        group.members.push((index, to_inputs.clone()));
        for (position, input) in node.inputs.iter().enumerate() {
            // What attention's scores read lies in another space than the group's.
            let is_loaded = matches!(node.op, Op::Attention(_))
                && !is_free(&nodes[behind_view(nodes, input.index(), map).0]);
            match position < addressed || is_loaded {
                true => self.need_memory(input.index()),
                false => self.need_inline(input.index(), id, &to_inputs),
            }
        }
        true
    }
}
