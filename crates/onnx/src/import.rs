//! Walks a model's nodes and hands each to its operator.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use streamloom_graph::{AnyPack, Builder, Given, Graph, HostWeights, Step};

use crate::attributes::Attributes;
use crate::item::{Item, Names};
use crate::limits::{MAX_BODIES, MAX_NODES, too_many_nodes};
use crate::node::Node;
use crate::operators::{self, Operator};
use crate::opset::{self, domain, is_standard};
use crate::order::{captured_names, defined_names, name, needed_nodes, subgraphs};
use crate::ports::{Ports, Sizes};
use crate::tensor::{self, Reader};
use crate::{Error, Result, functions, invalid, proto, unsupported};

/// What all the graphs of one model share.
pub(crate) struct Context<'m> {
    pub reader: Reader<'m>,
    pub random: operators::Generator,
    /// Whether a rank, or the absence of an input, was assumed. A later error may be down to that.
    pub has_guessed: bool,
    /// The model's version of the standard operators.
    opset: Option<i64>,
    /// A version of ONNX Runtime's operators in which they may mean something else.
    unknown_microsoft_version: Option<i64>,
    /// By domain and name.
    operators: HashMap<(&'static str, &'static str), &'static Operator>,
    packs: &'m [Arc<dyn AnyPack>],
    /// What has been read so far.
    bodies: usize,
    nodes: usize,
}

enum Importer<'m> {
    Operator(&'static Operator),
    Pack(&'m Arc<dyn AnyPack>),
}

/// `path` is the model's, if it has one. With the inputs of a run, the result is that run's variant.
pub(crate) fn import(
    model: proto::Model,
    path: Option<&Path>,
    packs: &[Arc<dyn AnyPack>],
    given: Option<&Given>,
    held: &HostWeights,
) -> Result<Graph> {
    let mut graph = model.graph.unwrap_or_default();
    graph.initializers.iter_mut().for_each(tensor::make_raw);
    let opset = opset::standard_version(&model.opsets);
    let unknown_microsoft_version =
        opset::unknown_microsoft_version(&model.opsets, &model.functions);
    let new_context = || Context {
        reader: Reader::new(path, held.clone()),
        opset,
        unknown_microsoft_version,
        random: Default::default(),
        has_guessed: false,
        operators: operators::all().map(|(domain, it)| ((domain, it.name), it)).collect(),
        packs,
        bodies: 0,
        nodes: 0,
    };
    let mut context = new_context();
    functions::expand(&mut graph, &model.functions, &|node| context.pack(node).is_some())?;
    context.check_operators(&graph)?;
    if model.opsets.is_empty() {
        return Err(opset::missing());
    }
    context.opset.map(opset::check).transpose()?;
    if graph.outputs.is_empty() {
        invalid!("the model has no outputs");
    }
    let ports = Ports::of(&graph)?;
    let built = match (given, ports.without_rank()) {
        (Some(given), _) => match build(&mut context, &graph, &ports, Sizes::Hinted(given)) {
            Err(Error::Varies(_)) => build(&mut new_context(), &graph, &ports, Sizes::Exact(given)),
            built => built,
        },
        (None, Some(port)) => {
            ports.outline(&graph, format!("the file does not give the rank of `{}`", port.name))
        }
        (None, None) => match build(&mut context, &graph, &ports, Sizes::Declared) {
            Err(Error::Varies(why)) if ports.are_open() => ports.outline(&graph, why),
            Err(Error::Invalid(why)) if context.has_guessed => ports.outline(&graph, why),
            built => built,
        },
    };
    match built {
        Err(Error::Varies(why)) => Err(Error::Unsupported(why)),
        built if given.is_some() => built,
        built => Ok(ports.complete(built?)),
    }
}

fn build(
    context: &mut Context,
    graph: &proto::Graph,
    ports: &Ports,
    sizes: Sizes,
) -> Result<Graph> {
    let (mut g, names) = ports.declare(sizes)?;
    let items = import_body(&mut g, context, graph, names)?;
    let mut seen = HashSet::new();
    for (output, item) in graph.outputs.iter().zip(items) {
        let Item::Tensor(value) = item else {
            unsupported!("output `{}` is {item}, but a model can only give tensors", output.name)
        };
        if seen.insert(&output.name) {
            g.output(&output.name, value)?;
        }
    }
    Ok(g.finish())
}

/// Adds the nodes of `graph` to `g`, given its inputs and what it captures, and returns its outputs.
pub(crate) fn import_body(
    g: &mut Builder,
    context: &mut Context,
    graph: &proto::Graph,
    mut names: Names,
) -> Result<Vec<Item>> {
    context.bodies += 1;
    if context.bodies > MAX_BODIES {
        unsupported!("the model has more than {MAX_BODIES} branches and loops");
    }
    context.nodes += graph.nodes.len();
    if context.nodes > MAX_NODES {
        return Err(too_many_nodes());
    }
    // What a sibling branch captures may have the name of something of this graph's own.
    let inputs: HashSet<&str> = graph.inputs.iter().map(|input| &*input.name).collect();
    let own = defined_names(graph).filter(|name| !inputs.contains(name));
    own.for_each(|name| _ = names.remove(name));
    let dense = graph.initializers.iter().map(|it| (&*it.name, Initializer::Dense(it)));
    let sparse = graph.sparse.iter().map(|it| (&*it.values.name, Initializer::Sparse(it)));
    let initializers = dense.chain(sparse).collect();
    let mut scope = Scope { g, context, names, initializers };
    for node in needed_nodes(graph)?.into_iter().map(|index| &graph.nodes[index]) {
        scope.apply(node).map_err(|error| {
            error.within(format_args!("node `{}` ({})", name(node), node.op_type))
        })?;
    }
    graph.outputs.iter().map(|output| scope.value(&output.name)).collect()
}

impl<'m> Context<'m> {
    fn pack(&self, node: &proto::Node) -> Option<&'m Arc<dyn AnyPack>> {
        let stands_for = |(its_domain, operator): (&str, &str)| {
            operator == node.op_type && domain(its_domain) == domain(&node.domain)
        };
        self.packs.iter().find(|pack| pack.operator().is_some_and(stands_for))
    }

    fn importer(&self, node: &proto::Node) -> Option<Importer<'m>> {
        let operator = self.operators.get(&(domain(&node.domain), &node.op_type[..]));
        self.pack(node).map(Importer::Pack).or(operator.map(|it| Importer::Operator(it)))
    }

    /// Fails if `node` is of a later form than `operator` knows.
    fn check_form(&self, operator: &Operator, node: &proto::Node) -> Result<()> {
        if let Some(version) = self.unknown_microsoft_version
            && node.domain == opset::MICROSOFT
        {
            return Err(opset::unknown_microsoft(version));
        }
        let mut unknown = node.inputs.iter().enumerate().skip(operator.known_inputs);
        match unknown.find(|(_, input)| !input.is_empty()) {
            Some((position, input)) => {
                unsupported!("its input {position}, `{input}`, is not supported")
            }
            None => Ok(()),
        }
    }

    /// Fails with a list of every needed operator that cannot be imported.
    fn check_operators(&self, graph: &proto::Graph) -> Result<()> {
        const NAMED: usize = 3;
        let mut graphs = vec![graph];
        let mut missing = BTreeMap::<String, Vec<String>>::new();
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
    initializers: HashMap<&'a str, Initializer<'a>>,
}

enum Initializer<'a> {
    Dense(&'a proto::Tensor),
    Sparse(&'a proto::SparseTensor),
}

impl Scope<'_, '_> {
    fn value(&mut self, name: &str) -> Result<Item> {
        if let Some(item) = self.names.get(name) {
            return Ok(item.clone());
        }
        let contents = match self.initializers.get(name) {
            Some(Initializer::Dense(tensor)) => self.context.reader.read(tensor),
            Some(Initializer::Sparse(tensor)) => self.context.reader.read_sparse(tensor),
            None => invalid!("nothing defines `{name}`"),
        };
        let read = contents.and_then(|contents| contents.into_constant(self.g.name(name)));
        let value = read.map_err(|error| error.within(format_args!("initializer `{name}`")))?;
        self.names.insert(name.into(), Item::Tensor(value));
        Ok(Item::Tensor(value))
    }

    fn apply(&mut self, node: &proto::Node) -> Result<()> {
        let item =
            |input: &String| if input.is_empty() { Ok(Item::Absent) } else { self.value(input) };
        let items: Vec<Item> = node.inputs.iter().map(item).collect::<Result<_>>()?;
        let captured = captured_names(node)
            .into_iter()
            .map(|name| Ok((name.into(), self.value(name)?)))
            .collect::<Result<_>>()?;
        if let Some(it) = node.attributes.iter().find(|it| !it.reference.is_empty()) {
            invalid!("attribute `{}` refers to `{}` outside any function", it.name, it.reference);
        }
        let importer = self.context.importer(node);
        if let Some(Importer::Operator(operator)) = importer {
            self.context.check_form(operator, node)?;
        }
        let opset = match (node.opset.or(self.context.opset), &importer) {
            (Some(version), _) => opset::check(version)?,
            (None, Some(Importer::Operator(_))) if is_standard(&node.domain) => {
                return Err(opset::missing());
            }
            (None, _) => *opset::SUPPORTED.end(),
        };
        if !matches!(importer, Some(Importer::Operator(it)) if it.takes_items()) {
            let mut named = node.inputs.iter().zip(&items).filter(|(name, _)| !name.is_empty());
            if let Some((name, item)) = named.find(|(_, item)| item.tensor().is_none()) {
                self.context.has_guessed |= matches!(item, Item::Absent);
                invalid!("its input `{name}` must be a tensor, but is {item}");
            }
        }
        let mut n = Node {
            g: self.g.name(name(node)),
            attributes: Attributes::new(node.attributes.clone()),
            opset,
            inputs: items.iter().map(Item::tensor).collect(),
            items,
            outputs: node.outputs.len(),
            name: name(node).into(),
            captured,
            context: self.context,
        };
        let values = match importer {
            Some(Importer::Operator(operator)) => operators::apply(operator, &mut n)?,
            Some(Importer::Pack(pack)) => {
                let pack =
                    pack.with_attributes(&n.attributes.numbers())?.unwrap_or_else(|| pack.clone());
                let inputs = (0..n.inputs.len())
                    .map(|position| n.input(position))
                    .collect::<Result<Vec<_>>>()?;
                n.g.call_shared(pack, &inputs)?.into_iter().map(Item::Tensor).collect()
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
            if self.names.insert(output.clone(), value.clone()).is_some()
                || self.initializers.contains_key(output.as_str())
            {
                invalid!("`{output}` is defined twice");
            }
        }
        self.note_step(node);
        Ok(())
    }

    fn note_step(&mut self, node: &proto::Node) {
        let tensor = |name: &str| Some((name.into(), self.names.get(name)?.tensor()?));
        let inputs = node.inputs.iter().map(String::as_str).chain(captured_names(node));
        let step = Step {
            name: name(node).into(),
            operator: node.op_type.as_str().into(),
            inputs: inputs.filter_map(tensor).collect(),
            outputs: node.outputs.iter().filter_map(|output| tensor(output)).collect(),
        };
        self.g.note_step(step);
    }
}
