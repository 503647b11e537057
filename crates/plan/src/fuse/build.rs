//! Writes each group of nodes as one formula over loads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use streamloom_device_api::{DeviceInfo, Dialect};
use streamloom_graph::{BinaryOp, DType, Dim, Formula, IndexMap, Literal, Node, Op, Term, TermId};
use streamloom_kernel::{
    Attention, Bundle, CodedMatMul, Core, Fused, Layout, Leaf, PanelProduct, View,
};

use super::bundles::{self, Members};
use super::group::Group;
use super::in_place::Reuse;
use super::partition::{Groups, Unit, behind_view, is_free};
use super::{Body, Buffer, BufferId, Check, FusedGraph, FusedKernel, Location, Part, UnfusedNode};

pub(super) fn build(nodes: &[Node], groups: Groups, device: &DeviceInfo) -> FusedGraph {
    let Groups { mut graph, units, mut locations } = groups;
    for (index, node) in nodes.iter().enumerate() {
        let seen = |input: &Location| {
            let layout = match &node.op {
                Op::View(map) => input.layout.through(map, node.shape.len()),
                _ => input.layout.reshaped(&nodes[node.inputs[0].index()].shape, &node.shape)?,
            };
            Some(Location { layout, ..input.clone() })
        };
        if matches!(node.op, Op::View(_) | Op::Reshape) && locations[index].is_none() {
            locations[index] = locations[node.inputs[0].index()].as_ref().and_then(seen);
        }
    }

    // Each gather gets a status word, in the order of the graph.
    let mut words = HashMap::new();
    let groups = units
        .iter()
        .filter_map(|unit| if let Unit::Group(group) = unit { Some(group) } else { None });
    for (index, _) in groups.flat_map(|group| &group.members).rev() {
        let node = &nodes[*index];
        if let Op::Gather { axis, .. } = node.op {
            let (source, _) = behind_view(nodes, node.inputs[1].index(), &IndexMap::identity(&[]));
            let extent = nodes[node.inputs[0].index()].shape[axis].clone();
            words.insert(*index, graph.checks.len() as u32);
            graph.checks.push(Check {
                node: node.name.clone(),
                source: nodes[source].name.clone(),
                extent,
            });
        }
    }
    if !words.is_empty() {
        graph.status = Some(graph.buffers.len());
        graph.buffers.push(Buffer::new(&"status".into(), DType::I32, words.len().into()));
    }

    let units: Vec<Unit> = units.into_iter().rev().collect();
    // A kernel's table of operands begins with the `known` ones.
    let write = |index: usize, homes: &[BufferId], known: &[BufferId]| match &units[index] {
        Unit::Unfused(index, operands) => {
            unfused(nodes, *index, operands.iter().map(|buffer| homes[*buffer]).collect())
        }
        Unit::Group(group) => Writer {
            nodes,
            graph: &graph,
            locations: &locations,
            words: &words,
            homes,
            operands: known.to_vec(),
            reads: Vec::new(),
            formula: Formula::default(),
        }
        .kernel(group),
    };
    // Which buffers can be overwritten shows only in finished kernels, so those that move are written twice.
    let own: Vec<BufferId> = (0..graph.buffers.len()).collect();
    let mut kernels = Vec::from_iter((0..units.len()).map(|index| write(index, &own, &[])));
    let mut bundles = Vec::new();
    if device.dialect == Dialect::Cuda {
        bundles = bundles::find(&graph, &kernels);
        let write = |index, known: &[BufferId]| write(index, &own, known);
        kernels = bundles.iter().map(|members| bundle(members, write)).collect();
    }
    let homes = Reuse::new(&graph, &kernels).homes();
    for (index, kernel) in kernels.iter_mut().enumerate() {
        if kernel.operands.iter().any(|buffer| homes[*buffer] != *buffer) {
            let write = |index, known: &[BufferId]| write(index, &homes, known);
            *kernel = bundles.get(index).map_or_else(|| write(index, &[]), |it| bundle(it, write));
        }
    }
    kernels
        .retain(|kernel| !matches!(&kernel.body, Body::Fused(fused) if copies_onto_itself(fused)));
    let results = graph.outputs.iter_mut().chain(graph.assignments.iter_mut().map(|it| &mut it.1));
    results.for_each(|buffer| *buffer = homes[*buffer]);
    FusedGraph { kernels, ..graph }
}

/// The one kernel of `members`, each of which `write` gives with a table that begins with some operands.
fn bundle(members: &Members, write: impl Fn(usize, &[BufferId]) -> FusedKernel) -> FusedKernel {
    let mut whole = write(members.product.unwrap_or_else(|| members.maps[0]), &[]);
    if members.all().count() == 1 {
        return whole;
    }
    members.all().for_each(|member| whole.operands = write(member, &whole.operands).operands);
    whole.reads.clear();
    whole.writes.clear();
    let mut names = Vec::new();
    let mut take = |member: usize| {
        let FusedKernel { body, reads, writes, nodes, .. } = write(member, &whole.operands);
        names.extend_from_slice(&nodes);
        // What one member leaves for another is no input of the bundle.
        let is_inner = |read: &(BufferId, Part)| whole.writes.contains(read);
        let reads = reads.into_iter().filter(|it| !is_inner(it) && !whole.reads.contains(it));
        whole.reads.extend(Vec::from_iter(reads));
        let writes = writes.into_iter().filter(|it| !whole.writes.contains(it));
        whole.writes.extend(Vec::from_iter(writes));
        let Body::Fused(fused) = body else { unreachable!("only what is fused is bundled") };
        *fused
    };
    let prelude = members.prelude.map(&mut take);
    let product = members.product.map(&mut take);
    let maps = members.maps.iter().copied().map(take).collect();
    let body = Body::Bundle(Bundle { prelude, product, maps }.into());
    FusedKernel { body, nodes: distinct(names), ..whole }
}

/// A file's node becomes several primitives, which all have its name.
fn distinct(names: impl IntoIterator<Item = Arc<str>>) -> Arc<[Arc<str>]> {
    let mut seen = HashSet::new();
    names.into_iter().filter(|name| seen.insert(name.clone())).collect()
}

fn copies_onto_itself(fused: &Fused) -> bool {
    matches!(&fused.formula.terms()[fused.result.0].0, Term::Leaf(Leaf::Load(view)) if *view == fused.store)
}

fn unfused(nodes: &[Node], index: usize, operands: Vec<BufferId>) -> FusedKernel {
    let node = &nodes[index];
    let declared = node.unfused_outputs();
    let inputs: Vec<_> = node
        .inputs
        .iter()
        .map(|input| &nodes[input.index()])
        .map(|it| (it.dtype, it.shape.clone()))
        .collect();
    let outputs: Vec<_> =
        declared.iter().map(|output| (output.dtype, output.shape.clone())).collect();
    let whole = |(buffer, (_, shape)): (&BufferId, &(DType, Vec<Dim>))| {
        (*buffer, Part::whole(&Dim::product(shape)))
    };
    let writes: Vec<_> = operands[inputs.len()..].iter().zip(&outputs).map(whole).collect();
    let reads = operands.iter().zip(inputs.iter().chain(&outputs)).map(whole).collect();
    let initials = declared.iter().map(|output| output.initial).collect();
    let site = UnfusedNode { op: node.op.clone(), inputs, outputs, initials };
    FusedKernel {
        label: node.name.clone(),
        nodes: [node.name.clone()].into(),
        body: Body::Unfused(site.into()),
        operands,
        reads,
        writes,
    }
}

struct Writer<'a> {
    nodes: &'a [Node],
    graph: &'a FusedGraph,
    locations: &'a [Option<Location>],
    /// The status word of each gather.
    words: &'a HashMap<usize, u32>,
    /// The buffer that stands for each buffer.
    homes: &'a [BufferId],
    operands: Vec<BufferId>,
    reads: Vec<(BufferId, Part)>,
    formula: Formula<Leaf>,
}

impl Writer<'_> {
    fn kernel(mut self, group: &Group) -> FusedKernel {
        let nodes = self.nodes;
        // A core fixes the order of the axes, so the rest of the group is turned to match it.
        let (shape, to_group) = match &group.core {
            Some((core, back)) => (nodes[*core].shape.clone(), back.clone()),
            None => (group.shape.clone(), IndexMap::identity(&group.shape)),
        };
        let rank = shape.len();
        let to_source = match &group.to_source {
            Some(map) => map.clone(),
            None => to_group.then(&IndexMap::identity(&nodes[group.source].shape)),
        };
        let store = View {
            operand: self.operand(group.destination.buffer),
            layout: group.destination.layout.through(&to_source, rank),
        };
        let mut core =
            if group.rows.is_empty() { Core::None } else { Core::Rows(group.rows.clone()) };
        let mut terms: HashMap<usize, TermId> = HashMap::new();
        for (index, to_inputs) in group.members.iter().rev() {
            let node = &nodes[*index];
            let map = to_group.then(to_inputs);
            let input = |position: usize| node.inputs[position].index();
            let leaf = match &node.op {
                Op::Map { formula, result } => {
                    let inputs: Vec<TermId> = (0..node.inputs.len())
                        .map(|at| self.value(input(at), &map, rank, &terms))
                        .collect();
                    terms.insert(
                        *index,
                        self.formula.inline(formula, |_, at, _, _| inputs[*at])[result.0],
                    );
                    continue;
                }
                Op::Reshape => {
                    let same = self.value(input(0), &map, rank, &terms);
                    terms.insert(*index, same);
                    continue;
                }
                Op::Reduce { reduction, .. } => {
                    Leaf::Reduce(*reduction, self.value(input(0), &map, rank, &terms))
                }
                Op::Gather { axis, map: to_data } => {
                    let data = self.view(input(0));
                    Leaf::Gather {
                        index: self.value(input(1), &map, rank, &terms),
                        extent: nodes[input(0)].shape[*axis].clone(),
                        stride: data.layout.strides[*axis].clone(),
                        view: View {
                            layout: data.layout.through(&map.then(to_data), rank),
                            ..data
                        },
                        status: (
                            self.operand(self.graph.status.expect("a gather has a status word")),
                            self.words[index],
                        ),
                    }
                }
                _ => {
                    core = self.core(node);
                    Leaf::Core
                }
            };
            terms.insert(*index, self.formula.push(Term::Leaf(leaf), node.dtype));
        }
        let result = self.value(group.source, &to_source, rank, &terms);
        let named =
            group.core.as_ref().or(group.members.first()).map_or(group.owner, |member| member.0);
        let dtypes = self.operands.iter().map(|buffer| self.graph.buffers[*buffer].dtype).collect();
        let written = self.operands[store.operand];
        let status = self.graph.status.filter(|status| self.operands.contains(status));
        let words = status.map(|status| (status, Part::whole(&self.graph.buffers[status].len)));
        let is_constant =
            |operand: &usize| self.graph.buffers[self.operands[*operand]].constant.is_some();
        let constants = (0..self.operands.len()).filter(is_constant).collect();
        let fused = Fused {
            operands: dtypes,
            constants,
            shape,
            core,
            formula: self.formula,
            result,
            store,
        };
        FusedKernel {
            label: nodes[named].name.clone(),
            nodes: distinct(
                group
                    .members
                    .iter()
                    .rev()
                    .map(|member| member.0)
                    .chain([named])
                    .map(|at| nodes[at].name.clone()),
            ),
            body: Body::Fused(Box::new(fused)),
            writes: [(written, group.destination.part.clone())].into_iter().chain(words).collect(),
            operands: self.operands,
            reads: self.reads,
        }
    }

    fn core(&mut self, node: &Node) -> Core {
        let input = self.nodes[node.inputs[0].index()].shape.clone();
        let count = node.inputs.len();
        let mut view = |position: usize| self.view(node.inputs[position].index());
        match node.op.clone() {
            Op::Conv { groups, windows } => {
                let x = view(0);
                let weights = view(1);
                let padding = (count > 2).then(|| view(2));
                Core::Conv { x, input, weights, groups, windows, padding }
            }
            Op::CodedMatMul(coding) => Core::CodedMatMul(Box::new(CodedMatMul {
                a: view(0),
                k: input[input.len() - 1].clone(),
                coding,
                codes: view(1),
                scales: view(2),
                zeros: (count > 3).then(|| view(3)),
            })),
            Op::Panels(panels) => Core::Panels(Box::new(PanelProduct {
                panels,
                x: view(0),
                input,
                weights: view(1),
                further: (2..count).map(view).collect(),
            })),
            Op::Pool { reduction, windows } => Core::Pool { x: view(0), input, reduction, windows },
            Op::Winograd(windows) => {
                let pads = [0, 1].map(|axis| windows[axis].pads[0].clone());
                Core::Winograd { x: view(0), input, weights: view(1), pads }
            }
            Op::Attention(it) => Core::Attention(self.attention(node, &it).into()),
            _ => Core::MatMul { a: view(0), b: view(1), k: input[input.len() - 1].clone() },
        }
    }

    fn attention(&mut self, node: &Node, it: &streamloom_graph::Attention) -> Attention {
        let input = |position: usize| node.inputs[position].index();
        let [q, k, v] = [0, 1, 2].map(|position| self.view(input(position)));
        // The scores have a space of their own, and so a formula of their own.
        let outer = std::mem::take(&mut self.formula);
        let extras = (3..node.inputs.len()).map(|position| {
            let shape = &self.nodes[input(position)].shape;
            self.value(input(position), &IndexMap::identity(shape), shape.len(), &HashMap::new())
        });
        let extras: Vec<TermId> = extras.collect();
        let mut scores = std::mem::replace(&mut self.formula, outer);
        let ids =
            scores.inline(&it.scores, |scores, position, dtype, _| match position.checked_sub(3) {
                Some(extra) => extras[extra],
                None => scores.push(Term::Leaf(Leaf::Core), dtype),
            });
        let [.., depth, keys] = &self.nodes[input(1)].shape[..] else {
            unreachable!("a factor is a matrix")
        };
        Attention {
            q,
            k,
            v,
            depth: depth.constant().expect("attention is fused only at constant widths") as u32,
            keys: keys.clone(),
            scores,
            result: ids[it.result.0],
            zeroed: it.zeroed.moved(&ids),
            lookahead: it.lookahead.clone(),
            group: it.group,
        }
    }

    fn operand(&mut self, buffer: BufferId) -> usize {
        let buffer = self.homes[buffer];
        self.operands.iter().position(|known| *known == buffer).unwrap_or_else(|| {
            self.operands.push(buffer);
            self.operands.len() - 1
        })
    }

    /// A value in memory, which the kernel is noted to read.
    fn view(&mut self, index: usize) -> View {
        let location =
            self.locations[index].as_ref().expect("what a kernel does not compute is stored");
        let read = (self.homes[location.buffer], location.part.clone());
        if !self.reads.contains(&read) {
            self.reads.push(read);
        }
        View { operand: self.operand(location.buffer), layout: location.layout.clone() }
    }

    /// The term for a value seen through `map`, where `members` are those already written.
    fn value(
        &mut self,
        index: usize,
        map: &IndexMap,
        rank: usize,
        members: &HashMap<usize, TermId>,
    ) -> TermId {
        let (index, map) = behind_view(self.nodes, index, map);
        let node = &self.nodes[index];
        let position =
            || Term::Leaf(Leaf::Position(Layout::dense(&node.shape).through(&map, rank)));
        let term = match &node.op {
            _ if members.contains_key(&index) => return members[&index],
            Op::Constant(bytes) if is_free(node) => {
                Term::Literal(Literal::from_bytes(node.dtype, bytes))
            }
            Op::Iota => position(),
            Op::Dims(dims) => return self.pick(dims, node.dtype, position),
            _ => {
                let view = self.view(index);
                Term::Leaf(Leaf::Load(View { layout: view.layout.through(&map, rank), ..view }))
            }
        };
        self.formula.push(term, node.dtype)
    }

    /// The one of `dims` at `position`.
    fn pick(&mut self, dims: &[Dim], dtype: DType, position: impl Fn() -> Term<Leaf>) -> TermId {
        let formula = &mut self.formula;
        let mut picked = None;
        for (index, dim) in (0..).zip(dims) {
            let value = match dim.constant() {
                Some(value) => formula.push(Term::Literal(Literal::Int(value)), dtype),
                None => {
                    let size = formula.push(Term::Dim(dim.clone()), DType::I32);
                    formula.push(Term::Cast(size), dtype)
                }
            };
            picked = Some(picked.map_or(value, |earlier| {
                let position = formula.push(position(), DType::I32);
                let index = formula.push(Term::Literal(Literal::Int(index)), DType::I32);
                let here =
                    formula.push(Term::Binary(BinaryOp::Equal, position, index), DType::Bool);
                formula.push(Term::Select(here, value, earlier), dtype)
            }));
        }
        picked.expect("a tensor with no elements is a constant")
    }
}
