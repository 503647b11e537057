//! Makes a graph carry outputs to inputs from step to step.
//!
//! State that grows is stored with that axis first, so that to append is to write after its last byte:
//!
//! ```text
//! as declared, [heads, time]       as stored, [time, heads]
//! a0 a1 .. b0 b1 ..                a0 b0 a1 b1 .. ..
//! ```
//!
//! The graph sees it through a view. A concatenation that makes the next state is turned likewise, and the
//! planner then finds that its first part is in place already.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::old::without_unused;
use super::{Moved, OldGraph, Rewriter};
use crate::error::ensure;
use crate::{
    Builder, Carry, Error, Given, Graph, HostWeights, Op, Port, Result, Signature, Source, Term,
    Value,
};

/// The positions of the ports of state that grows, and its axis.
struct Growing {
    input: usize,
    output: usize,
    axis: usize,
}

impl Graph {
    /// This graph, and each of its variants, carrying these outputs to inputs.
    #[doc(hidden)]
    pub fn carrying(mut self, carried: &[Carry]) -> Result<Self> {
        if carried.is_empty() {
            return Ok(self);
        }
        let growing = find_ports(&self.signature, carried)?;
        let source = self.source.take();
        let mut graph = turn(with_appends_guarded(self, &growing)?, &growing)?;
        graph.signature.carried = carried.to_vec();
        graph.source =
            source.map(|inner| Arc::new(Carrying { inner, carried: carried.to_vec() }) as _);
        Ok(graph)
    }

    /// The node behind an output, looking through its rounding to 16 bits.
    fn behind_output(&self, output: usize) -> usize {
        let index = self.outputs[output].0;
        match self.nodes[index].sole_term() {
            Some(Term::StoreAs(_)) => self.nodes[index].inputs[0].0,
            _ => index,
        }
    }

    /// The form that a node takes as state that grows.
    fn appended(&self, index: usize) -> usize {
        self.appends.iter().find(|(value, _)| value.0 == index).map_or(index, |(_, form)| form.0)
    }
}

fn find_ports(signature: &Signature, carried: &[Carry]) -> Result<Vec<Growing>> {
    if let Some(why) = &signature.outlined {
        return Err(Error::Unsupported(format!("this model cannot carry state, since {why}")));
    }
    let mut seen = HashSet::new();
    let mut growing = Vec::new();
    for carry in carried {
        let mut find = |ports: &[Port], name: &str, kind: &'static str| {
            let position = ports.iter().position(|port| port.name == name);
            let missing = || Error::Invalid(format!("there is no {kind} called `{name}` to carry"));
            let position = position.ok_or_else(missing)?;
            ensure!(seen.insert((kind, position)), "{kind} `{name}` is carried twice");
            Ok(position)
        };
        let input = find(&signature.inputs, &carry.input, "required input")?;
        let output = find(&signature.outputs, &carry.output, "output")?;
        let to = &signature.inputs[input];
        let from = &signature.outputs[output];
        ensure!(
            from.dtype == to.dtype && crate::check::may_be_equal(&from.shape, &to.shape),
            "output `{from}` cannot be carried to input `{to}`"
        );
        if let Some(axis) = carry.axis {
            let is_open = to.shape.get(axis).is_some_and(|size| size.constant().is_none());
            ensure!(is_open, "input `{to}` cannot grow along axis {axis}");
            growing.push(Growing { input, output, axis });
        }
    }
    Ok(growing)
}

/// Requires of each run that state which has a form of its own for appending has that form's shape.
fn with_appends_guarded(graph: Graph, growing: &[Growing]) -> Result<Graph> {
    let mut g = Builder::reopen(graph);
    for state in growing {
        let index = g.graph.behind_output(state.output);
        let [own, appended] =
            [index, g.graph.appended(index)].map(|at| g.shape(Value(at)).to_vec());
        g.name = Some(g.graph.nodes[index].name.clone());
        for (own, appended) in own.iter().zip(&appended) {
            g.require_equal(own, appended, "a carried cache must grow by the new tokens")?;
        }
    }
    Ok(g.finish())
}

fn turn(graph: Graph, growing: &[Growing]) -> Result<Graph> {
    let mut signature = graph.signature.clone();
    let mut input_axes = HashMap::new();
    let mut output_axes = HashMap::new();
    for state in growing {
        signature.inputs[state.input].shape[..=state.axis].rotate_right(1);
        input_axes.insert(state.input, state.axis);
        output_axes.insert(graph.behind_output(state.output), state.axis);
    }
    let old = OldGraph::new(&graph);
    let mut new = Rewriter::new(&graph, signature, Moved::Dense(vec![None; graph.nodes.len()]));
    for index in (0..graph.nodes.len()).filter(|index| old.uses(*index) > 0) {
        new.visit(index, |new, index| {
            let node = &old[index];
            if let Op::Input(port) = node.op {
                let Some(&axis) = input_axes.get(&port) else { return Ok(None) };
                let shape = new.builder.graph.signature.inputs[port].shape.clone();
                let stored = new.primitive(Op::Input(port), Vec::new(), node.dtype, shape);
                return put_back(new, stored, axis).map(Some);
            }
            let Some(&axis) = output_axes.get(&index) else { return Ok(None) };
            let form = graph.appended(index);
            if old[form].op != Op::Concat(axis) {
                return Ok(None);
            }
            let parts = new.inputs(form).into_iter().map(|part| put_first(new, part, axis));
            let parts = parts.collect::<Result<_>>()?;
            let mut shape = old[form].shape.clone();
            shape[..=axis].rotate_right(1);
            let stored = new.primitive(Op::Concat(0), parts, node.dtype, shape);
            put_back(new, stored, axis).map(Some)
        })?;
    }

    let mut turned = Vec::new();
    for state in growing {
        let behind = graph.behind_output(state.output);
        let value = new.value(behind);
        let mut value = put_first(&mut new, value, state.axis)?;
        let output = graph.outputs[state.output].0;
        if output != behind {
            value = new.store_as(value, old[output].dtype)?;
        }
        turned.push((state.output, value));
    }
    let outputs: Vec<usize> = graph.outputs.iter().map(|output| output.0).collect();
    let mut result = new.finish(&outputs, &graph.assignments);
    for (output, value) in turned {
        result.outputs[output] = value;
        result.signature.outputs[output].shape = result.nodes[value.0].shape.clone();
    }
    let result = without_unused(Graph { has_assumptions: graph.has_assumptions, ..result });
    result.check().map(|()| result)
}

fn put_first(g: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let mut order: Vec<usize> = (0..g.shape(x).len()).collect();
    order[..=axis].rotate_right(1);
    g.transpose(x, &order)
}

fn put_back(g: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let mut order: Vec<usize> = (0..g.shape(x).len()).collect();
    order[..=axis].rotate_left(1);
    g.transpose(x, &order)
}

#[derive(Debug)]
struct Carrying {
    inner: Arc<dyn Source>,
    carried: Vec<Carry>,
}

impl Source for Carrying {
    fn variant(&self, given: &Given, held: &HostWeights) -> Result<Graph> {
        let declared = |(name, shape): &(&str, &[usize])| {
            let mut shape = shape.to_vec();
            let axis = self.carried.iter().find(|it| it.input == *name).and_then(|it| it.axis);
            if let Some(leading) = axis.and_then(|axis| shape.get_mut(..=axis)) {
                leading.rotate_left(1);
            }
            shape
        };
        let shapes: Vec<Vec<usize>> = given.iter().map(declared).collect();
        let given =
            Vec::from_iter(given.iter().zip(&shapes).map(|((name, _), it)| (*name, &it[..])));
        self.inner.variant(&given, held)?.carrying(&self.carried)
    }
}
