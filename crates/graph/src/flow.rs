//! Cuts a graph into static segments wherever the host must look at data.
//!
//! A run goes through phases. Each begins with the host's actions, which read sizes back, pick a branch
//! or run a loop, and ends with a segment: every node that can be computed with what is known by then.
//!
//! ```text
//! phase 0                 phase 1                      phase 2
//!          segment 0  ->  read a size, segment 1   ->  run a loop, segment 2
//! ```

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::rewrite::Excerpt;
use crate::signature::Origin;
use crate::{Control, DType, Dim, Graph, Node, Op, Signature, Symbol, Trips, Value};

/// A place for a tensor during one run of a [`Flow`]. The first ones hold its inputs.
pub type Register = usize;

/// What the host does to run a graph.
#[derive(Debug)]
pub struct Flow {
    /// The graph's.
    pub signature: Signature,
    /// The number of registers.
    pub registers: usize,
    /// Each action, with the registers that nothing needs after it.
    pub actions: Vec<(Action, Vec<Register>)>,
    /// Where each output is at the end.
    pub outputs: Vec<Register>,
}

/// One action of a [`Flow`].
#[derive(Debug)]
pub enum Action {
    /// Runs a segment.
    Run {
        /// Its position among the segments.
        segment: usize,
        /// Its inputs.
        inputs: Vec<Register>,
        /// Its outputs, and whether the host reads each.
        outputs: Vec<(Register, bool)>,
    },
    /// Binds a symbol to each element of a tensor.
    Read(Register, Vec<Symbol>),
    /// Runs the branch that a size picks.
    Case(Dim, Vec<Flow>, Invocation),
    /// Runs a loop.
    Loop(Loop),
}

/// A loop. After any flag, its body gives the next state, and then the values that are collected from every trip.
#[derive(Debug)]
pub struct Loop {
    /// What ends it.
    pub trips: Trips,
    /// One trip.
    pub body: Box<Flow>,
    /// How many of the body's first inputs are state.
    pub state: usize,
    /// What goes in and comes out.
    pub invocation: Invocation,
}

/// What goes into and comes out of a branch or loop.
#[derive(Debug)]
pub struct Invocation {
    /// The node's name.
    pub name: Arc<str>,
    /// The body's inputs.
    pub arguments: Vec<Register>,
    /// The results. The symbols in their shapes that have no value yet take it from them.
    pub results: Vec<(Register, DType, Vec<Dim>)>,
}

/// A graph with no reads, branches or loops. It shares the symbols of the graph that it was cut from.
#[derive(Debug)]
pub struct Segment {
    /// The graph.
    pub graph: Graph,
    /// The symbols on which its plan depends.
    pub symbols: Vec<Symbol>,
}

impl Flow {
    /// The flow of `graph`. Its segments, and those of its branches and loops, are added to `segments`.
    pub fn new(graph: Graph, segments: &mut Vec<Segment>) -> Self {
        let signature = graph.signature.clone();
        let ins = graph.inputs().len();
        if signature.outlined.is_some() {
            return Self { signature, registers: 0, actions: Vec::new(), outputs: Vec::new() };
        }
        if graph.is_static() {
            let outputs: Vec<Register> = (ins..ins + graph.outputs.len()).collect();
            let run = Action::Run {
                segment: segments.len(),
                inputs: (0..ins).collect(),
                outputs: outputs.iter().map(|it| (*it, false)).collect(),
            };
            segments.push(Segment::new(graph));
            return Self {
                signature,
                registers: ins + outputs.len(),
                actions: vec![(run, Vec::new())],
                outputs,
            };
        }
        let mut cutter = Cutter::new(&graph);
        let outputs: Vec<Register> =
            graph.outputs.iter().map(|output| cutter.register(output.0)).collect();
        let actions = cutter.actions(segments);
        let mut last_use = HashMap::new();
        for (position, action) in actions.iter().enumerate() {
            last_use.extend(action.reads().iter().map(|register| (*register, position)));
        }
        let mut actions: Vec<_> = actions.into_iter().map(|action| (action, Vec::new())).collect();
        for (register, position) in
            last_use.into_iter().filter(|(register, _)| !outputs.contains(register))
        {
            actions[position].1.push(register);
        }
        Self { signature, registers: cutter.count, actions, outputs }
    }
}

impl Action {
    fn reads(&self) -> &[Register] {
        match self {
            Self::Run { inputs, .. } => inputs,
            Self::Read(register, _) => std::slice::from_ref(register),
            Self::Case(.., invocation) | Self::Loop(Loop { invocation, .. }) => {
                &invocation.arguments
            }
        }
    }

    /// The registers that it sets, in order.
    pub fn results(&self) -> Vec<Register> {
        match self {
            Self::Run { outputs, .. } => outputs.iter().map(|(register, _)| *register).collect(),
            Self::Read(..) => Vec::new(),
            Self::Case(.., invocation) | Self::Loop(Loop { invocation, .. }) => {
                invocation.results.iter().map(|(register, ..)| *register).collect()
            }
        }
    }
}

impl Segment {
    fn new(graph: Graph) -> Self {
        let mut symbols = BTreeSet::new();
        graph.nodes.iter().for_each(|node| {
            node.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol.clone()))
        });
        Self { graph, symbols: symbols.into_iter().collect() }
    }
}

struct Cutter<'g> {
    graph: &'g Graph,
    /// The first phase in whose segment each node is available. For an action, the phase that it begins.
    phases: Vec<usize>,
    /// Whether a node is computed afresh in each segment that needs it, and not handed over.
    is_local: Vec<bool>,
    registers: HashMap<usize, Register>,
    count: usize,
    /// For each phase, the nodes that its segment must leave in registers.
    exports: Vec<Vec<usize>>,
}

/// Whether a node's value is put in a register by the caller or by an action, and not by a segment.
fn is_given(nodes: &[Node], index: usize) -> bool {
    match nodes[index].op {
        Op::Input(_) => true,
        Op::Output(_) => matches!(nodes[nodes[index].inputs[0].0].op, Op::Control(_)),
        _ => false,
    }
}

impl<'g> Cutter<'g> {
    fn new(graph: &'g Graph) -> Self {
        let nodes = &graph.nodes;
        let symbols = &graph.signature.symbols;
        let mut late: HashMap<usize, usize> = HashMap::new();
        let mut of_symbols: Vec<usize> = Vec::new();
        let mut phases: Vec<usize> = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let is_action = matches!(node.op, Op::Read(_) | Op::Control(_));
            let after = |input: &Value| {
                phases[input.0] + usize::from(is_action && !is_given(nodes, input.0))
            };
            let mut phase = node.inputs.iter().map(after).max().unwrap_or(0);
            if is_given(nodes, index) {
                node.for_each_symbol(&mut |symbol| _ = late.entry(symbol.index).or_insert(phase));
            }
            if let Op::Read(read) = &node.op {
                late.extend(read.iter().map(|symbol| (symbol.index, phase)));
            }
            node.for_each_symbol(&mut |symbol| {
                // Each symbol depends only on earlier ones.
                while of_symbols.len() <= symbol.index {
                    let mut phase = 0;
                    match &symbols[of_symbols.len()].1 {
                        Origin::Input => {}
                        Origin::Late => phase = late.get(&of_symbols.len()).copied().unwrap_or(0),
                        Origin::Derived(dim) => {
                            dim.for_each_symbol(&mut |it| phase = phase.max(of_symbols[it.index]))
                        }
                        Origin::Computed(recipe, _) => recipe
                            .for_each_symbol(&mut |it| phase = phase.max(of_symbols[it.index])),
                    }
                    of_symbols.push(phase);
                }
                phase = phase.max(of_symbols[symbol.index]);
            });
            phases.push(phase);
        }
        let exports = vec![Vec::new(); phases.iter().max().map_or(1, |last| last + 1)];
        Self {
            graph,
            phases,
            is_local: graph.are_local(),
            registers: HashMap::new(),
            count: graph.inputs().len(),
            exports,
        }
    }

    /// The register that will hold a node's value.
    fn register(&mut self, index: usize) -> Register {
        if let Op::Input(port) = self.graph.nodes[index].op {
            return port;
        }
        *self.registers.entry(index).or_insert_with(|| {
            if !is_given(&self.graph.nodes, index) {
                self.exports[self.phases[index]].push(index);
            }
            self.count += 1;
            self.count - 1
        })
    }

    fn actions(&mut self, segments: &mut Vec<Segment>) -> Vec<Action> {
        let nodes = &self.graph.nodes;
        let mut phases: Vec<Vec<Action>> = self.exports.iter().map(|_| Vec::new()).collect();
        let mut read = BTreeSet::new();
        for (index, node) in nodes.iter().enumerate() {
            let action = match &node.op {
                Op::Read(symbols) => {
                    read.insert(node.inputs[0].0);
                    Action::Read(self.register(node.inputs[0].0), symbols.clone())
                }
                Op::Control(control) => {
                    // A control node's results directly follow it.
                    let results = (index + 1..nodes.len())
                        .take_while(|at| nodes[*at].inputs == [Value(index)]);
                    let invocation = Invocation {
                        name: node.name.clone(),
                        results: results
                            .map(|at| (self.register(at), nodes[at].dtype, nodes[at].shape.clone()))
                            .collect(),
                        arguments: node.inputs.iter().map(|input| self.register(input.0)).collect(),
                    };
                    let mut flow = |body: &Graph| Flow::new(body.clone(), segments);
                    match &**control {
                        Control::Case { index, branches } => Action::Case(
                            index.clone(),
                            branches.iter().map(flow).collect(),
                            invocation,
                        ),
                        Control::Loop { trips, body, state } => Action::Loop(Loop {
                            trips: trips.clone(),
                            body: Box::new(flow(body)),
                            state: *state,
                            invocation,
                        }),
                    }
                }
                _ => continue,
            };
            phases[self.phases[index]].push(action);
        }
        // Last first, since cutting a segment tells the earlier ones what to export.
        for phase in (0..phases.len()).rev() {
            let assignments =
                if phase + 1 == phases.len() { &self.graph.assignments[..] } else { &[] };
            let exports = std::mem::take(&mut self.exports[phase]);
            if !exports.is_empty() || !assignments.is_empty() {
                let (graph, inputs) = self.cut(phase, &exports, assignments);
                let outputs = exports
                    .iter()
                    .map(|index| (self.registers[index], read.contains(index)))
                    .collect();
                phases[phase].push(Action::Run { segment: segments.len(), inputs, outputs });
                segments.push(Segment::new(graph));
            }
        }
        phases.into_iter().flatten().collect()
    }

    /// The segment of one phase, and the registers of its inputs.
    fn cut(
        &mut self,
        phase: usize,
        exports: &[usize],
        assignments: &[(usize, Value)],
    ) -> (Graph, Vec<Register>) {
        let nodes = &self.graph.nodes;
        let is_import = |index: usize| {
            is_given(nodes, index) || (self.phases[index] < phase && !self.is_local[index])
        };
        let assigned = assignments.iter().map(|(_, value)| value.0);
        let roots = exports.iter().copied().chain(assigned).collect();
        let excerpt = Excerpt::new(self.graph, roots, is_import);
        let inputs = excerpt.imports().map(|index| self.register(index)).collect();
        let graph = excerpt.build(Signature::default(), exports, assignments, |_, _| Ok(None));
        let mut graph = graph.expect("copying nodes cannot fail");
        if !assignments.is_empty()
            || graph.nodes.iter().any(|node| matches!(node.op, Op::Variable(_)))
        {
            graph.signature.variables.clone_from(&self.graph.signature.variables);
        }
        (graph, inputs)
    }
}
