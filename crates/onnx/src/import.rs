//! Walks a model's nodes and hands each to its operator.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::path::Path;

use streamloom_graph::{Builder, Dim, Graph, Value};

use crate::attributes::Attributes;
use crate::node::Node;
use crate::operators::{self, Operator};
use crate::tensor::{self, Reader};
use crate::{Result, invalid, proto, unsupported};

/// A later opset may change what an operator means.
const OPSETS: RangeInclusive<i64> = 7..=27;

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Many exporters leave nodes unnamed, and then the first output is the best name that there is.
fn name(node: &proto::Node) -> &str {
    [&node.name]
        .into_iter()
        .chain(&node.outputs)
        .find(|name| !name.is_empty())
        .unwrap_or(&node.op_type)
}

pub(crate) fn import(model: proto::Model, folder: Option<&Path>) -> Result<Graph> {
    let mut graph = model.graph.unwrap_or_default();
    let order = needed_nodes(&graph)?;
    let operators = find_operators(order.iter().map(|index| &graph.nodes[*index]))?;
    let opset = match model.opsets.iter().find(|opset| is_standard(&opset.domain)) {
        Some(opset) if OPSETS.contains(&opset.version) => opset.version,
        Some(opset) => unsupported!(
            "the model uses opset {}, and only {} to {} are supported",
            opset.version,
            OPSETS.start(),
            OPSETS.end()
        ),
        None => {
            invalid!("the model names no version of the standard operators, so it may be cut off")
        }
    };
    if !graph.sparse_initializers.is_empty() {
        unsupported!("sparse initializers are not supported");
    }
    if graph.outputs.is_empty() {
        invalid!("the model has no outputs");
    }

    let initializers =
        graph.initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
    let mut scope = Scope {
        g: Builder::new(),
        reader: Reader::new(folder),
        values: HashMap::new(),
        initializers,
    };
    for input in &graph.inputs {
        // Before IR version 4, every initializer had to be listed as an input too.
        if !scope.initializers.contains_key(input.name.as_str()) {
            scope
                .declare(input)
                .map_err(|error| error.within(format_args!("input `{}`", input.name)))?;
        }
    }
    for (index, operator) in order.into_iter().zip(operators) {
        let attributes = Attributes::new(std::mem::take(&mut graph.nodes[index].attributes));
        let node = &graph.nodes[index];
        let place = format!("node `{}` ({})", name(node), node.op_type);
        scope.apply(node, attributes, operator, opset).map_err(|error| error.within(place))?;
    }
    for output in &graph.outputs {
        let value = scope.value(&output.name)?;
        scope.g.output(&output.name, value)?;
    }
    Ok(scope.g.finish())
}

/// The nodes that the outputs depend on, in the file's order except where that is not an order in
/// which they can run.
fn needed_nodes(graph: &proto::Graph) -> Result<Vec<usize>> {
    let mut producers: HashMap<&str, usize> = HashMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        for output in node.outputs.iter().filter(|output| !output.is_empty()) {
            if producers.insert(output, index).is_some() {
                invalid!("two nodes produce `{output}`");
            }
        }
    }
    let sources = |index: usize| {
        graph.nodes[index].inputs.iter().filter_map(|input| producers.get(input.as_str()).copied())
    };
    let mut needed = vec![false; graph.nodes.len()];
    let mut stack: Vec<usize> = graph
        .outputs
        .iter()
        .filter_map(|output| producers.get(output.name.as_str()).copied())
        .collect();
    while let Some(index) = stack.pop() {
        if !std::mem::replace(&mut needed[index], true) {
            stack.extend(sources(index));
        }
    }
    let (mut order, mut entered, mut done) =
        (Vec::new(), vec![false; needed.len()], vec![false; needed.len()]);
    let mut stack: Vec<(usize, bool)> = (0..needed.len())
        .rev()
        .filter(|index| needed[*index])
        .map(|index| (index, false))
        .collect();
    while let Some((index, leaving)) = stack.pop() {
        if leaving {
            done[index] = true;
            order.push(index);
        } else if !std::mem::replace(&mut entered[index], true) {
            stack.push((index, true));
            stack.extend(sources(index).map(|source| (source, false)));
        } else if !done[index] {
            invalid!("node `{}` depends on itself", name(&graph.nodes[index]));
        }
    }
    Ok(order)
}

/// The function for each node, or an error that lists every operator that has none.
fn find_operators<'m>(nodes: impl Iterator<Item = &'m proto::Node>) -> Result<Vec<Operator>> {
    const NAMED: usize = 3;
    let table: HashMap<&str, Operator> = operators::all().copied().collect();
    let (mut found, mut missing) = (Vec::new(), BTreeMap::<String, Vec<String>>::new());
    for node in nodes {
        match table.get(node.op_type.as_str()).filter(|_| is_standard(&node.domain)) {
            Some(operator) => found.push(*operator),
            None => {
                let prefix = if is_standard(&node.domain) {
                    String::new()
                } else {
                    format!("{}.", node.domain)
                };
                missing
                    .entry(prefix + &node.op_type)
                    .or_default()
                    .push(format!("`{}`", name(node)));
            }
        }
    }
    let describe = |(operator, nodes): (&String, &Vec<String>)| match nodes.len() {
        1 => format!("{operator} (node {})", nodes[0]),
        ..=NAMED => format!("{operator} (nodes {})", nodes.join(", ")),
        count => {
            format!("{operator} (nodes {} and {} more)", nodes[..NAMED].join(", "), count - NAMED)
        }
    };
    if !missing.is_empty() {
        unsupported!(
            "the model uses operators that are not supported: {}",
            missing.iter().map(describe).collect::<Vec<_>>().join("; ")
        );
    }
    Ok(found)
}

struct Scope<'m> {
    g: Builder,
    reader: Reader<'m>,
    values: HashMap<String, Value>,
    /// Each is read when it is first used.
    initializers: HashMap<&'m str, &'m proto::Tensor>,
}

impl Scope<'_> {
    fn declare(&mut self, input: &proto::ValueInfo) -> Result<()> {
        let Some(kind) = input.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) else {
            unsupported!("only tensors are supported, not sequences, maps or optionals")
        };
        let dtype = tensor::dtype(kind.element.into())?;
        let Some(shape) = &kind.shape else { unsupported!("the file does not give its rank") };
        let size = |(axis, dim): (usize, &proto::Dimension)| match (dim.value, dim.name.as_str()) {
            (Some(size @ 0..), _) => Dim::from(size),
            (_, "" | "?") => self.g.symbol(&format!("{}[{axis}]", input.name)),
            (_, name) => self.g.symbol(name),
        };
        let shape: Vec<Dim> = shape.dims.iter().enumerate().map(size).collect();
        let value = self.g.input(&input.name, dtype, shape)?;
        self.define(&input.name, value)
    }

    fn define(&mut self, name: &str, value: Value) -> Result<()> {
        if self.values.insert(name.into(), value).is_some() || self.initializers.contains_key(name)
        {
            invalid!("`{name}` is defined twice");
        }
        Ok(())
    }

    fn value(&mut self, name: &str) -> Result<Value> {
        if let Some(value) = self.values.get(name) {
            return Ok(*value);
        }
        let Some(tensor) = self.initializers.get(name) else {
            invalid!("nothing defines `{name}`")
        };
        let read = self.reader.read(tensor).and_then(|(dtype, shape, bytes)| {
            Ok(self.g.name(name).constant_bytes(dtype, &shape, bytes)?)
        });
        let value = read.map_err(|error| error.within(format_args!("initializer `{name}`")))?;
        self.values.insert(name.into(), value);
        Ok(value)
    }

    fn apply(
        &mut self,
        node: &proto::Node,
        attributes: Attributes,
        operator: Operator,
        opset: i64,
    ) -> Result<()> {
        let inputs = node
            .inputs
            .iter()
            .map(|input| (!input.is_empty()).then(|| self.value(input)).transpose());
        let inputs = inputs.collect::<Result<_>>()?;
        let (g, outputs) = (self.g.name(name(node)), node.outputs.len());
        let mut context = Node { g, attributes, opset, inputs, outputs, reader: &mut self.reader };
        let values = operator(&mut context)?;
        context.attributes.finish()?;
        for (position, output) in
            node.outputs.iter().enumerate().filter(|(_, output)| !output.is_empty())
        {
            let Some(value) = values.get(position) else {
                unsupported!("its output {position}, `{output}`, is not supported")
            };
            self.define(output, *value)?;
        }
        Ok(())
    }
}
