//! A graph as its author sees it: named nodes with named values, any of which can be made an output.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::{Builder, Error, Graph, Node, Op, Result, Value};

/// A node of the file that a graph was read from. It may have become any number of primitives.
#[derive(Clone, Debug)]
pub struct Step {
    /// The node's name.
    pub name: Arc<str>,
    /// The kind of node.
    pub operator: Arc<str>,
    /// The tensors that it takes, by name.
    pub inputs: Vec<(Arc<str>, Value)>,
    /// Those that it gives.
    pub outputs: Vec<(Arc<str>, Value)>,
}

impl Builder {
    /// Notes what the latest nodes stand for.
    #[doc(hidden)]
    pub fn note_step(&mut self, step: Step) {
        self.graph.steps.push(step);
    }
}

impl Graph {
    /// In an order in which they can run. Where no file gave any, each primitive that computes is one. Its value
    /// has its name, and unless it is the last of that name, its position too.
    #[doc(hidden)]
    pub fn steps(&self) -> Vec<Step> {
        if !self.steps.is_empty() {
            return self.steps.clone();
        }
        let last: HashMap<_, _> =
            self.nodes.iter().enumerate().map(|(at, it)| (&it.name, at)).collect();
        let named = |value: Value| match &self.nodes[value.0].name {
            name if last[name] == value.0 => (name.clone(), value),
            name => (format!("{name} #{}", value.0).into(), value),
        };
        let step = |(at, node): (usize, &Node)| {
            let (operator, inputs) = match node.op {
                // The first output of a pack is its call. A branch or a loop has no value of its own.
                Op::Input(_) | Op::Constant(_) | Op::Control(_) | Op::Read(_) => return None,
                Op::Output(_) => ("output", &self.nodes[node.inputs[0].0].inputs),
                Op::Call(_) => ("call", &node.inputs),
                _ => ("primitive", &node.inputs),
            };
            let inputs = inputs.iter().copied().map(named).collect();
            let outputs = vec![named(Value(at))];
            Some(Step { name: node.name.clone(), operator: operator.into(), inputs, outputs })
        };
        self.nodes.iter().enumerate().filter_map(step).collect()
    }

    /// For each node, whether the elements of some input or variable reach it.
    #[doc(hidden)]
    pub fn follow_from_data(&self) -> Vec<bool> {
        let mut follows: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let is_source = matches!(node.op, Op::Input(_) | Op::Variable(_) | Op::Control(_));
            follows.push(is_source || node.inputs.iter().any(|input| follows[input.0]));
        }
        follows
    }

    /// This graph, and each of its variants, with the values of these `names` among its outputs. The name of a
    /// node stands for all that it gives.
    #[doc(hidden)]
    pub fn exposing(self, names: Vec<Arc<str>>) -> Result<Self> {
        if let Some(why) = &self.signature.outlined {
            let message = format!("inner values cannot be asked for before a run, since {why}");
            return Err(Error::Unsupported(message));
        }
        self.with_head(Arc::new(move |g, outputs| {
            let steps = g.graph.steps();
            let mut found: HashMap<&str, &[(Arc<str>, Value)]> = HashMap::new();
            found.extend(steps.iter().map(|step| (&*step.name, &step.outputs[..])));
            let values = steps.iter().flat_map(|step| step.inputs.iter().chain(&step.outputs));
            found.extend(values.map(|named| (&*named.0, std::slice::from_ref(named))));

            let mut taken = HashSet::new();
            for (name, value) in &outputs {
                taken.insert(name.as_str());
                g.output(name, *value)?;
            }
            for name in names.iter().filter(|name| outputs.iter().all(|(own, _)| **own != ***name))
            {
                let values =
                    found.get(&**name).ok_or_else(|| unknown(name, found.keys().copied()))?;
                for (name, value) in values.iter().filter(|(name, _)| taken.insert(name)) {
                    g.output(name, *value)?;
                }
            }
            Ok(())
        }))
    }
}

fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let mut alike = Vec::from_iter(known.filter(|known| known.contains(name)));
    alike.sort_unstable();
    let alike = Vec::from_iter(alike.iter().take(3).map(|name| format!("`{name}`")));
    let advice = match alike.is_empty() {
        true => {
            "those inside a branch or loop, and those that no output needs, cannot be had".into()
        }
        false => format!("there are {}", alike.join(", ")),
    };
    Error::Invalid(format!("there is no tensor or node called `{name}`; {advice}"))
}
