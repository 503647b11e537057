//! Walks a model's nodes and hands each to its operator.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use streamloom_graph::{Builder, Custom, Dim, Graph, Value};

use crate::attributes::Attributes;
use crate::node::Node;
use crate::operators::{self, Operator};
use crate::order::{captured_names, name, needed_nodes, subgraphs};
use crate::tensor::{self, Reader};
use crate::{Result, invalid, proto, unsupported};

/// A later opset may change what an operator means.
const OPSETS: RangeInclusive<i64> = 7..=27;
/// A loop's body may be read more than once, so nested ones multiply. This bounds the total.
const MAX_BODIES: usize = 10_000;

/// Values by their names in the file.
pub(crate) type Names = BTreeMap<String, Value>;

/// What all the graphs of one model share.
pub(crate) struct Context<'m> {
    pub reader: Reader<'m>,
    opset: i64,
    standard: HashMap<&'static str, Operator>,
    kernels: &'m [Arc<dyn Custom>],
    bodies: usize,
}

enum Importer<'m> {
    Standard(Operator),
    Kernel(&'m Arc<dyn Custom>),
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub(crate) fn import(
    model: proto::Model,
    folder: Option<&Path>,
    kernels: &[Arc<dyn Custom>],
) -> Result<Graph> {
    let graph = model.graph.unwrap_or_default();
    let standard = operators::all().copied().collect();
    let mut context =
        Context { reader: Reader::new(folder), opset: 0, standard, kernels, bodies: 0 };
    context.check_operators(&graph)?;
    context.opset = match model.opsets.iter().find(|opset| is_standard(&opset.domain)) {
        Some(opset) if OPSETS.contains(&opset.version) => opset.version,
        Some(opset) => unsupported!(
            "the model uses opset {}, and only {} to {} are supported",
            opset.version,
            OPSETS.start(),
            OPSETS.end()
        ),
        None if !model.opsets.is_empty()
            && !graph.nodes.iter().any(|node| is_standard(&node.domain)) =>
        {
            *OPSETS.end()
        }
        None => {
            invalid!("the model names no version of the standard operators, so it may be cut off")
        }
    };
    if graph.outputs.is_empty() {
        invalid!("the model has no outputs");
    }
    let (mut g, mut names) = (Builder::new(), Names::new());
    // Before IR version 4, every initializer had to be listed as an input too.
    let constants: HashSet<&String> =
        graph.initializers.iter().map(|tensor| &tensor.name).collect();
    for input in graph.inputs.iter().filter(|input| !constants.contains(&input.name)) {
        let value = declare(&mut g, input)
            .map_err(|error| error.within(format_args!("input `{}`", input.name)))?;
        names.insert(input.name.clone(), value);
    }
    for (output, value) in
        graph.outputs.iter().zip(import_body(&mut g, &mut context, &graph, names)?)
    {
        g.output(&output.name, value)?;
    }
    Ok(g.finish())
}

/// Adds the nodes of `graph` to `g`, given its inputs and what it captures, and returns its outputs.
pub(crate) fn import_body(
    g: &mut Builder,
    context: &mut Context,
    graph: &proto::Graph,
    mut names: Names,
) -> Result<Vec<Value>> {
    context.bodies += 1;
    if context.bodies > MAX_BODIES {
        unsupported!("the model has more than {MAX_BODIES} branches and loops");
    }
    if !graph.sparse_initializers.is_empty() {
        unsupported!("sparse initializers are not supported");
    }
    // What a sibling branch captures may have the name of something of this graph's own.
    let inputs: HashSet<&String> = graph.inputs.iter().map(|input| &input.name).collect();
    let own = graph
        .initializers
        .iter()
        .map(|tensor| &tensor.name)
        .chain(graph.nodes.iter().flat_map(|node| &node.outputs));
    own.filter(|name| !inputs.contains(name)).for_each(|name| _ = names.remove(name));
    let initializers =
        graph.initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
    let mut scope = Scope { g, context, names, initializers };
    for node in needed_nodes(graph)?.into_iter().map(|index| &graph.nodes[index]) {
        scope.apply(node).map_err(|error| {
            error.within(format_args!("node `{}` ({})", name(node), node.op_type))
        })?;
    }
    graph.outputs.iter().map(|output| scope.value(&output.name)).collect()
}

fn declare(g: &mut Builder, input: &proto::ValueInfo) -> Result<Value> {
    let Some(kind) = input.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) else {
        unsupported!("only tensors are supported, not sequences, maps or optionals")
    };
    let dtype = tensor::dtype(kind.element.into())?;
    let Some(shape) = &kind.shape else { unsupported!("the file does not give its rank") };
    let size = |(axis, dim): (usize, &proto::Dimension)| match (dim.value, dim.name.as_str()) {
        (Some(size @ 0..), _) => Dim::from(size),
        (_, "" | "?") => g.symbol(&format!("{}[{axis}]", input.name)),
        (_, name) => g.symbol(name),
    };
    let shape: Vec<Dim> = shape.dims.iter().enumerate().map(size).collect();
    Ok(g.input(&input.name, dtype, shape)?)
}

impl<'m> Context<'m> {
    fn importer(&self, node: &proto::Node) -> Option<Importer<'m>> {
        let stands_for = |(domain, operator): (&str, &str)| {
            operator == node.op_type
                && (domain == node.domain || (is_standard(domain) && is_standard(&node.domain)))
        };
        let standard =
            self.standard.get(node.op_type.as_str()).filter(|_| is_standard(&node.domain));
        let kernel = self.kernels.iter().find(|kernel| kernel.operator().is_some_and(stands_for));
        kernel.map(Importer::Kernel).or(standard.copied().map(Importer::Standard))
    }

    /// Fails with a list of every needed operator that cannot be imported.
    fn check_operators(&self, graph: &proto::Graph) -> Result<()> {
        const NAMED: usize = 3;
        let (mut graphs, mut missing) = (vec![graph], BTreeMap::<String, Vec<String>>::new());
        while let Some(graph) = graphs.pop() {
            for node in needed_nodes(graph)?.into_iter().map(|index| &graph.nodes[index]) {
                graphs.extend(subgraphs(node));
                if self.importer(node).is_none() {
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
                format!(
                    "{operator} (nodes {} and {} more)",
                    nodes[..NAMED].join(", "),
                    count - NAMED
                )
            }
        };
        if !missing.is_empty() {
            unsupported!(
                "the model uses operators that are not supported: {}",
                missing.iter().map(describe).collect::<Vec<_>>().join("; ")
            );
        }
        Ok(())
    }
}

/// The names of one graph.
struct Scope<'a, 'm> {
    g: &'a mut Builder,
    context: &'a mut Context<'m>,
    names: Names,
    /// Each is read when it is first used.
    initializers: HashMap<&'a str, &'a proto::Tensor>,
}

impl Scope<'_, '_> {
    fn value(&mut self, name: &str) -> Result<Value> {
        if let Some(value) = self.names.get(name) {
            return Ok(*value);
        }
        let Some(tensor) = self.initializers.get(name) else {
            invalid!("nothing defines `{name}`")
        };
        let read = self.context.reader.read(tensor).and_then(|(dtype, shape, bytes)| {
            Ok(self.g.name(name).constant_bytes(dtype, &shape, bytes)?)
        });
        let value = read.map_err(|error| error.within(format_args!("initializer `{name}`")))?;
        self.names.insert(name.into(), value);
        Ok(value)
    }

    fn apply(&mut self, node: &proto::Node) -> Result<()> {
        let inputs = node
            .inputs
            .iter()
            .map(|input| (!input.is_empty()).then(|| self.value(input)).transpose());
        let inputs = inputs.collect::<Result<_>>()?;
        let captured = captured_names(node)
            .into_iter()
            .map(|name| Ok((name.into(), self.value(name)?)))
            .collect::<Result<_>>()?;
        let importer = self.context.importer(node);
        let mut n = Node {
            g: self.g.name(name(node)),
            attributes: Attributes::new(node.attributes.clone()),
            opset: self.context.opset,
            inputs,
            outputs: node.outputs.len(),
            name: name(node).into(),
            captured,
            context: self.context,
        };
        let values = match importer {
            Some(Importer::Standard(operator)) => operator(&mut n)?,
            Some(Importer::Kernel(kernel)) => {
                let kernel = kernel
                    .with_attributes(&n.attributes.numbers())?
                    .unwrap_or_else(|| kernel.clone());
                let inputs = (0..n.inputs.len())
                    .map(|position| n.input(position))
                    .collect::<Result<Vec<_>>>()?;
                n.g.call_shared(kernel, &inputs)?
            }
            None => unsupported!("the operator is not supported"),
        };
        n.attributes.finish()?;
        for (position, output) in
            node.outputs.iter().enumerate().filter(|(_, output)| !output.is_empty())
        {
            let Some(value) = values.get(position) else {
                unsupported!("its output {position}, `{output}`, is not supported")
            };
            if self.names.insert(output.clone(), *value).is_some()
                || self.initializers.contains_key(output.as_str())
            {
                invalid!("`{output}` is defined twice");
            }
        }
        Ok(())
    }
}
