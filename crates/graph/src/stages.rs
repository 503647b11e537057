//! Cuts a graph into the stages of a pipeline.
//!
//! A stage is a run of consecutive nodes, made into a graph of its own that shares the symbols of the
//! whole. Constants and views belong to no stage: each stage that needs one computes it.

use std::collections::{BTreeSet, HashMap};

use crate::error::ensure;
use crate::flow::Register;
use crate::rewrite::Excerpt;
use crate::{Error, Graph, Op, Result, Signature};

/// A graph in stages. The first registers of an iteration hold the graph's inputs.
#[derive(Debug)]
pub struct Split {
    /// The stages, in order.
    pub stages: Vec<Stage>,
    /// The number of registers.
    pub registers: usize,
    /// Where each output of the graph is at the end.
    pub outputs: Vec<Register>,
    /// Where each variable of the graph lives.
    pub variables: Vec<Home>,
}

/// One stage of a [`Split`].
#[derive(Debug)]
pub struct Stage {
    /// What it computes. It has all the variables of its device.
    pub graph: Graph,
    /// Its inputs.
    pub inputs: Vec<Register>,
    /// Its outputs, and whether each is for a later stage, and not for the host.
    pub outputs: Vec<(Register, bool)>,
    /// The later stages that assign a variable which it reads. It follows their previous iteration.
    pub follows: BTreeSet<usize>,
}

/// Where a variable lives.
#[derive(Debug)]
pub struct Home {
    /// Its device.
    pub device: usize,
    /// Its position among the variables of that device.
    pub index: usize,
    /// The stages that touch its memory. Any others get a copy of its value.
    pub users: BTreeSet<usize>,
}

/// The nodes at which [`Builder::next_stage`](crate::Builder::next_stage) began a stage.
pub fn marks(graph: &Graph) -> &[usize] {
    &graph.stage_starts
}

/// The nodes that do work which something needs. A stage may begin at any but the first.
pub fn working_nodes(graph: &Graph) -> Vec<usize> {
    let cutter = Cutter::new(graph, &[], &[0]);
    let works = |index: &usize| {
        cutter.first_need[*index].is_some()
            && !cutter.is_local[*index]
            && !matches!(graph.nodes[*index].op, Op::Input(_) | Op::Output(_))
    };
    (0..graph.nodes.len()).filter(works).collect()
}

/// Begins a new stage at each of the nodes `starts`, which ascend. Stage `s` is on `devices[s]`.
pub fn split(graph: &Graph, starts: &[usize], devices: &[usize]) -> Result<Split> {
    let count = starts.len() + 1;
    if let Some(why) = &graph.signature.outlined {
        return Err(Error::Unsupported(format!("only a session can run this model, since {why}")));
    }
    ensure!(devices.len() == count, "{} devices are given for {count} stages", devices.len());
    let mut cutter = Cutter::new(graph, starts, devices);
    let outputs: Vec<Register> = (cutter.count..cutter.count + graph.outputs.len()).collect();
    cutter.count += outputs.len();
    for (value, register) in graph.outputs.iter().zip(&outputs) {
        cutter.exports[cutter.stages[value.0]].push(Export {
            node: value.0,
            register: *register,
            is_for_later_stage: false,
        });
    }
    // Last first, since cutting a stage tells the earlier ones what to export.
    let mut stages = (0..count).rev().map(|stage| cutter.cut(stage)).collect::<Result<Vec<_>>>()?;
    stages.reverse();
    Ok(Split { stages, registers: cutter.count, outputs, variables: cutter.homes })
}

struct Cutter<'g> {
    graph: &'g Graph,
    devices: &'g [usize],
    /// The stage in which each node was written.
    stages: Vec<usize>,
    /// Whether a node is computed afresh in each stage that needs it, and not handed over.
    is_local: Vec<bool>,
    /// The first stage that has each node, unless nothing needs it.
    first_need: Vec<Option<usize>>,
    /// For each variable, the stage that assigns it or else first reads it.
    owners: Vec<usize>,
    homes: Vec<Home>,
    /// The register of each node that is handed over.
    registers: HashMap<usize, Register>,
    count: usize,
    /// For each stage, what it leaves in registers.
    exports: Vec<Vec<Export>>,
}

#[derive(Clone)]
struct Export {
    node: usize,
    register: Register,
    /// Otherwise it is an output of the graph.
    is_for_later_stage: bool,
}

impl<'g> Cutter<'g> {
    fn new(graph: &'g Graph, starts: &[usize], devices: &'g [usize]) -> Self {
        let nodes = &graph.nodes;
        let is_local = graph.are_local();
        let mut stages = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            stages.push(match node.op {
                Op::Output(_) => stages[node.inputs[0].0],
                _ => starts.partition_point(|start| *start <= index),
            });
        }

        let roots = graph.are_roots().into_iter().zip(&stages);
        let mut first_need: Vec<_> =
            roots.map(|(is_root, stage)| is_root.then_some(*stage)).collect();
        let mut owners = vec![0; graph.signature.variables.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            let Some(need) = first_need[index] else { continue };
            let stage = if is_local[index] { need } else { stages[index] };
            for input in &node.inputs {
                first_need[input.0] = Some(first_need[input.0].map_or(stage, |it| it.min(stage)));
            }
            if let Op::Variable(variable) = node.op {
                owners[variable] = stage;
            }
        }
        graph.assignments.iter().for_each(|(variable, value)| owners[*variable] = stages[value.0]);
        let mut homes: Vec<Home> = Vec::new();
        for device in owners.iter().map(|owner| devices[*owner]) {
            let index = homes.iter().filter(|home| home.device == device).count();
            homes.push(Home { device, index, users: BTreeSet::new() });
        }
        Self {
            graph,
            devices,
            stages,
            is_local,
            first_need,
            owners,
            homes,
            registers: HashMap::new(),
            count: graph.inputs().len(),
            exports: vec![Vec::new(); devices.len()],
        }
    }

    fn is_assigned(&self, variable: usize) -> bool {
        self.graph.assignments.iter().any(|(assigned, _)| *assigned == variable)
    }

    /// Whether `stage` is handed a node's value, and does not compute it.
    fn is_import(&self, index: usize, stage: usize) -> bool {
        match self.graph.nodes[index].op {
            Op::Input(_) => true,
            // After its assignment a variable no longer holds the value that the iteration began with.
            Op::Variable(variable) => {
                self.owners[variable] < stage
                    && (self.is_assigned(variable)
                        || self.homes[variable].device != self.devices[stage])
            }
            _ => self.stages[index] < stage && !self.is_local[index],
        }
    }

    /// The register from which a stage imports a node's value.
    fn register(&mut self, index: usize) -> Register {
        let maker = match self.graph.nodes[index].op {
            Op::Input(port) => return port,
            Op::Variable(variable) => self.owners[variable],
            _ => self.stages[index],
        };
        *self.registers.entry(index).or_insert_with(|| {
            self.exports[maker].push(Export {
                node: index,
                register: self.count,
                is_for_later_stage: true,
            });
            self.count += 1;
            self.count - 1
        })
    }

    /// Notes that `stage` touches a variable's memory. Gives its position on the device.
    fn touch(&mut self, variable: usize, stage: usize) -> Result<usize> {
        let home = &mut self.homes[variable];
        let owner = self.owners[variable];
        if home.device != self.devices[stage] {
            let name = &self.graph.signature.variables[variable].name;
            return Err(Error::Unsupported(format!(
                "stage {stage} reads variable `{name}`, which stage {owner} assigns on another \
                 device; put the two stages on one device"
            )));
        }
        home.users.insert(stage);
        Ok(home.index)
    }

    fn cut(&mut self, stage: usize) -> Result<Stage> {
        let whole = self.graph;
        let exports = std::mem::take(&mut self.exports[stage]);
        let exported: Vec<usize> = exports.iter().map(|export| export.node).collect();
        let is_here = |index: &usize| self.stages[*index] == stage;
        let mut assignments = whole.assignments.clone();
        assignments.retain(|(_, value)| is_here(&value.0));

        let on_host = (0..whole.nodes.len()).filter(is_here).filter(|it| whole.is_on_host(*it));
        let assigned = assignments.iter().map(|(_, value)| value.0);
        let roots: Vec<usize> = on_host.chain(exported.iter().copied()).chain(assigned).collect();
        ensure!(!roots.is_empty(), "stage {stage} computes nothing that the graph needs");
        let excerpt = Excerpt::new(whole, roots, |index| self.is_import(index, stage));
        let inputs = excerpt.imports().map(|index| self.register(index)).collect();

        // A stage has only its own device's variables, so they get new positions.
        let variables = whole.signature.variables.iter().zip(&self.homes);
        let signature = Signature {
            variables: variables
                .filter(|(_, home)| home.device == self.devices[stage])
                .map(|(variable, _)| variable.clone())
                .collect(),
            symbols: whole.signature.symbols.clone(),
            guards: whole.signature.guards.clone(),
            ..Signature::default()
        };
        for (variable, _) in &mut assignments {
            *variable = self.touch(*variable, stage)?;
        }
        let mut follows = BTreeSet::new();
        let graph = excerpt.build(signature, &exported, &assignments, |new, index| {
            let node = &whole.nodes[index];
            let Op::Variable(variable) = node.op else { return Ok(None) };
            follows.extend(Some(self.owners[variable]).filter(|owner| *owner > stage));
            let op = Op::Variable(self.touch(variable, stage)?);
            Ok(Some(new.primitive(op, Vec::new(), node.dtype, node.shape.clone())))
        })?;
        let outputs = exports.iter().map(|it| (it.register, it.is_for_later_stage)).collect();
        Ok(Stage { graph, inputs, outputs, follows })
    }
}
