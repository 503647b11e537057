//! A model's inputs and outputs, as its file declares them.

use std::collections::{HashMap, HashSet};

use streamloom_graph::{Builder, Dim, Given, Graph, Port};

use crate::item::{Item, Names};
use crate::order::initializer_names;
use crate::{Result, proto, tensor, unsupported};

/// What a graph knows of its inputs' sizes.
#[derive(Clone, Copy)]
pub(crate) enum Sizes<'a> {
    /// What the file says.
    Declared,
    /// That, and what they are in one run.
    Hinted(&'a Given<'a>),
    /// They are constants, as in one run.
    Exact(&'a Given<'a>),
}

pub(crate) struct Ports {
    required: Vec<Port>,
    optional: Vec<Port>,
    /// The optional inputs that have no default.
    absent: Vec<String>,
}

impl Ports {
    pub fn of(graph: &proto::Graph) -> Result<Self> {
        let defaults: HashSet<&str> = initializer_names(graph).collect();
        let mut ports = Self { required: Vec::new(), optional: Vec::new(), absent: Vec::new() };
        let mut scratch = Builder::new();
        for input in &graph.inputs {
            let port = describe(&mut scratch, input)
                .map_err(|error| error.within(format_args!("input `{}`", input.name)));
            if defaults.contains(&*input.name) {
                // Old files list every initializer as an input, some with no type.
                ports.optional.extend(port.ok());
            } else if input.kind.as_ref().is_some_and(|kind| kind.optional.is_some()) {
                ports.optional.push(port?);
                ports.absent.push(input.name.clone());
            } else {
                ports.required.push(port?);
            }
        }
        Ok(ports)
    }

    /// The first required input that has no rank.
    pub fn without_rank(&self) -> Option<&Port> {
        self.required.iter().find(|port| port.any_rank)
    }

    /// Whether a run can tell anything that the file does not.
    pub fn are_open(&self) -> bool {
        let mut sizes = self.required.iter().flat_map(|port| &port.shape);
        sizes.any(|size| size.constant().is_none()) || !self.optional.is_empty()
    }

    /// Begins a graph with these inputs.
    pub fn declare(&self, sizes: Sizes) -> Result<(Builder, Names)> {
        let mut names: Names =
            self.absent.iter().map(|name| (name.clone(), Item::Absent)).collect();
        let (mut g, given) = match sizes {
            Sizes::Declared => (Builder::new(), &[][..]),
            Sizes::Hinted(given) | Sizes::Exact(given) => (Builder::for_variant(), given),
        };
        let given: HashMap<&str, &[usize]> = given.iter().copied().collect();
        let added = self.optional.iter().filter(|port| given.contains_key(&*port.name));
        let ports: Vec<&Port> = self.required.iter().chain(added).collect();
        let disputed = disputed_names(&ports, &given);
        for port in ports {
            let actual = given.get(&*port.name).copied();
            let mut shape = Vec::new();
            for axis in 0..actual.map_or(port.shape.len(), <[usize]>::len) {
                let declared = port.shape.get(axis);
                let actual = actual.map(|shape| shape[axis]);
                let name = declared.and_then(Dim::symbol).map(|symbol| symbol.name());
                let size = match (declared.and_then(Dim::constant), actual, sizes) {
                    (Some(size), ..) => Dim::from(size),
                    (_, Some(size), Sizes::Exact(_)) => Dim::from(size),
                    _ => match name.filter(|name| !disputed.contains(name)) {
                        Some(name) => g.symbol(name),
                        None => g.symbol(&anonymous(&port.name, axis)),
                    },
                };
                actual.map(|actual| g.set_hint(&size, actual as i64)).transpose()?;
                shape.push(size);
            }
            let value = g.input(&port.name, port.dtype, shape).map_err(crate::Error::from);
            let value = value.map_err(|it| it.within(format_args!("input `{}`", port.name)))?;
            names.insert(port.name.clone(), Item::Tensor(value));
        }
        Ok((g, names))
    }

    pub fn complete(self, graph: Graph) -> Graph {
        graph.with_optional_inputs(self.optional)
    }

    /// A graph that only describes the model, for the reason `why`.
    pub fn outline(&self, graph: &proto::Graph, why: String) -> Result<Graph> {
        let mut scratch = Builder::new();
        let mut seen = HashSet::new();
        let outputs =
            graph.outputs.iter().filter(|output| seen.insert(&output.name)).map(|output| {
                let place = format_args!("{why}, and output `{}`", output.name);
                describe(&mut scratch, output).map_err(|error| error.within(place))
            });
        Ok(Graph::outline(self.required.clone(), outputs.collect::<Result<_>>()?, why))
    }
}

/// The name of a size that the file does not name.
fn anonymous(port: &str, axis: usize) -> String {
    format!("{port}[{axis}]")
}

/// The names that stand for different sizes in one run. Exporters reuse names freely.
fn disputed_names<'p>(ports: &[&'p Port], given: &HashMap<&str, &[usize]>) -> HashSet<&'p str> {
    let mut values = HashMap::new();
    let mut disputed = HashSet::new();
    for port in ports {
        let actual = given.get(&*port.name).copied().unwrap_or_default();
        for (dim, size) in port.shape.iter().zip(actual) {
            if let Some(symbol) = dim.symbol()
                && values.entry(symbol.name()).or_insert(size) != &size
            {
                disputed.insert(symbol.name());
            }
        }
    }
    disputed
}

/// An input or output, with symbols from `scratch`.
fn describe(scratch: &mut Builder, info: &proto::ValueInfo) -> Result<Port> {
    let Some(kind) = &info.kind else { unsupported!("the file does not give its type") };
    let kind = kind.optional.as_ref().and_then(|it| it.element.as_ref()).unwrap_or(kind);
    let Some(kind) = &kind.tensor else {
        unsupported!("a model can only take and give tensors, not sequences or maps")
    };
    let dtype = tensor::dtype(kind.element.into())?;
    let size = |(axis, dim): (usize, &proto::Dimension)| match (dim.value, dim.name.as_str()) {
        (Some(size @ 0..), _) => Dim::from(size),
        (_, "" | "?") => scratch.symbol(&anonymous(&info.name, axis)),
        (_, name) => scratch.symbol(name),
    };
    let Some(shape) = &kind.shape else { return Ok(Port::of_any_rank(&info.name, dtype)) };
    Ok(Port::new(&info.name, dtype, shape.dims.iter().enumerate().map(size).collect()))
}
