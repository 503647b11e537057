//! Replaces each call of one of the model's functions with a copy of its body.
//!
//! This comes before anything else looks at the graph, so the rest of the importer knows no functions.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use prost::Message;

use crate::limits::{MAX_CALL_DEPTH, MAX_GROWTH, MAX_NESTING, MAX_NODES, too_deep, too_many_nodes};
use crate::opset::{domain, standard_version};
use crate::order::{defined_names, name, subgraphs};
use crate::{Result, invalid, proto, unsupported};

/// A domain, a name and an overload.
type Key<'a> = (&'a str, &'a str, &'a str);

/// Expands every call in `graph`. Those of which `is_taken` holds stay, for a kernel stands for them.
pub(crate) fn expand(
    graph: &mut proto::Graph,
    functions: &[proto::Function],
    is_taken: &dyn Fn(&proto::Node) -> bool,
) -> Result<()> {
    let mut by_key = HashMap::new();
    for function in functions {
        let key = (domain(&function.domain), &*function.name, &*function.overload);
        if by_key.insert(key, function).is_some() {
            invalid!("the model defines the function `{}` twice", function.name);
        }
    }
    let library = Library { by_key, is_taken };
    // Counting first refuses an exponential number of calls before any is copied.
    let mut census = Census { library: &library, sizes: HashMap::new() };
    if census.count(&graph.nodes, 0, 0)? > MAX_NODES {
        return Err(too_many_nodes());
    }
    if functions.is_empty() {
        return Ok(());
    }
    let own = graph.encoded_len() + functions.iter().map(Message::encoded_len).sum::<usize>();
    Expander { library: &library, calls: 0, room: Room(own + MAX_GROWTH) }.expand(graph, 0, 0)
}

struct Library<'m> {
    by_key: HashMap<Key<'m>, &'m proto::Function>,
    is_taken: &'m dyn Fn(&proto::Node) -> bool,
}

impl<'m> Library<'m> {
    fn callee(&self, node: &proto::Node) -> Option<&'m proto::Function> {
        let by_key: &HashMap<Key, &'m proto::Function> = &self.by_key;
        let function = by_key.get(&(domain(&node.domain), &*node.op_type, &*node.overload));
        function.copied().filter(|_| !(self.is_taken)(node))
    }
}

fn check_depth(function: &proto::Function, depth: usize) -> Result<()> {
    if depth >= MAX_CALL_DEPTH {
        let name = &function.name;
        unsupported!("calls of `{name}` nest deeper than the limit of {MAX_CALL_DEPTH} functions");
    }
    Ok(())
}

/// Counts the nodes that there will be, and finds recursion.
struct Census<'a, 'm> {
    library: &'a Library<'m>,
    /// A function that is being counted has no size yet.
    sizes: HashMap<*const proto::Function, Option<usize>>,
}

impl Census<'_, '_> {
    fn count(&mut self, nodes: &[proto::Node], depth: usize, nesting: usize) -> Result<usize> {
        if nesting > MAX_NESTING {
            return Err(too_deep());
        }
        let mut total = 0usize;
        for node in nodes {
            let own = match self.library.callee(node) {
                Some(function) => self.size(function, depth, nesting)?,
                None => 1,
            };
            total = total.saturating_add(own);
            for graph in subgraphs(node) {
                total = total.saturating_add(self.count(&graph.nodes, depth, nesting + 1)?);
            }
        }
        Ok(total)
    }

    fn size(&mut self, function: &proto::Function, depth: usize, nesting: usize) -> Result<usize> {
        match self.sizes.get(&std::ptr::from_ref(function)) {
            Some(Some(size)) => return Ok(*size),
            Some(None) => invalid!("the function `{}` calls itself", function.name),
            None => check_depth(function, depth)?,
        }
        self.sizes.insert(function, None);
        let size = self.count(&function.nodes, depth + 1, nesting)?.max(1);
        self.sizes.insert(function, Some(size));
        Ok(size)
    }
}

/// The bytes that copies may still take. Long attributes, and graphs that are passed from call to
/// call, grow a model in ways that a count of nodes does not show.
struct Room(usize);

impl Room {
    fn take(&mut self, bytes: usize) -> Result<()> {
        let Some(left) = self.0.checked_sub(bytes) else {
            unsupported!("expanding the model's functions is over the limit of {MAX_GROWTH} bytes")
        };
        self.0 = left;
        Ok(())
    }

    /// Pays for a copy of an attribute, which will lie this deep among graphs.
    fn take_attribute(&mut self, attribute: &proto::Attribute, nesting: usize) -> Result<()> {
        let lists = size_of_val(&attribute.ints[..]) + size_of_val(&attribute.strings[..]);
        let Some(graph) = &attribute.graph else {
            return self.take(size_of_val(attribute) + lists + attribute.encoded_len());
        };
        if nesting >= MAX_NESTING {
            return Err(too_deep());
        }
        let ports = size_of_val(&graph.inputs[..]) + size_of_val(&graph.outputs[..]);
        let tensors = size_of_val(&graph.initializers[..]) + size_of_val(&graph.sparse[..]);
        self.take(size_of_val(attribute) + lists + ports + tensors + attribute.encoded_len())?;
        self.take_nodes(&graph.nodes, nesting + 1)
    }

    fn take_nodes(&mut self, nodes: &[proto::Node], nesting: usize) -> Result<()> {
        for node in nodes {
            let names = [&node.name, &node.op_type, &node.domain, &node.overload].into_iter();
            let names = names.chain(&node.inputs).chain(&node.outputs);
            self.take(names.map(|name| size_of_val(name) + name.len()).sum())?;
            node.attributes.iter().try_for_each(|it| self.take_attribute(it, nesting))?;
        }
        self.take(size_of_val(nodes))
    }
}

struct Expander<'a, 'm> {
    library: &'a Library<'m>,
    calls: usize,
    room: Room,
}

impl Expander<'_, '_> {
    fn expand(&mut self, graph: &mut proto::Graph, depth: usize, nesting: usize) -> Result<()> {
        let mut pending: Vec<_> = graph.nodes.drain(..).rev().map(|node| (node, depth)).collect();
        while let Some((mut node, depth)) = pending.pop() {
            if let Some(function) = self.library.callee(&node) {
                check_depth(function, depth)?;
                let body = self.body(function, &node, nesting).map_err(|error| {
                    error.within(format_args!("node `{}` ({})", name(&node), node.op_type))
                })?;
                pending.extend(body.into_iter().rev().map(|node| (node, depth + 1)));
                continue;
            }
            for inner in node.attributes.iter_mut().filter_map(|it| it.graph.as_deref_mut()) {
                self.expand(inner, depth, nesting + 1)?;
            }
            graph.nodes.push(node);
        }
        Ok(())
    }

    /// The nodes that take the place of `node`.
    fn body(
        &mut self,
        function: &proto::Function,
        node: &proto::Node,
        nesting: usize,
    ) -> Result<Vec<proto::Node>> {
        for (what, given, most) in [
            ("inputs", node.inputs.len(), function.inputs.len()),
            ("outputs", node.outputs.len(), function.outputs.len()),
        ] {
            if given > most {
                invalid!("it has {given} {what}, and its function has only {most}");
            }
        }
        let formals = function.inputs.iter().map(|name| size_of_val(name) + name.len());
        self.room.take(formals.sum::<usize>() + size_of_val(&function.defaults[..]))?;
        self.room.take_nodes(&function.nodes, nesting)?;
        self.calls += 1;

        // An input that is left out has the empty name, in the body too.
        let actual = |position: usize| node.inputs.get(position).map_or("", String::as_str);
        let mut bound: Bound =
            function.inputs.iter().enumerate().map(|(at, name)| (&**name, actual(at))).collect();
        let opset = standard_version(&function.opsets).or(node.opset);
        let mut aliases = Vec::new();
        let outputs = function.outputs.iter().zip(&node.outputs);
        for (formal, output) in outputs.filter(|(_, output)| !output.is_empty()) {
            match bound.entry(formal) {
                Entry::Vacant(entry) => _ = entry.insert(output),
                // It is also an input or an earlier output.
                Entry::Occupied(entry) => aliases.push(proto::Node {
                    op_type: "Identity".into(),
                    inputs: vec![entry.get().to_string()],
                    outputs: vec![output.clone()],
                    opset,
                    ..Default::default()
                }),
            }
        }
        let attributes = function.defaults.iter().chain(&node.attributes);
        let mut call = Call {
            name: name(node),
            number: self.calls,
            opset,
            attributes: attributes.map(|attribute| (&*attribute.name, attribute)).collect(),
            room: &mut self.room,
        };
        let mut body = function.nodes.clone();
        call.adapt(&mut body, &bound, nesting)?;
        body.extend(aliases);
        Ok(body)
    }
}

/// The caller's name for each of a function's inputs and outputs.
type Bound<'a> = HashMap<&'a str, &'a str>;

/// Fits a copy of a function's body to one call.
struct Call<'a> {
    name: &'a str,
    number: usize,
    opset: Option<i64>,
    attributes: HashMap<&'a str, &'a proto::Attribute>,
    room: &'a mut Room,
}

impl Call<'_> {
    fn adapt(&mut self, nodes: &mut [proto::Node], bound: &Bound, nesting: usize) -> Result<()> {
        for node in nodes {
            self.room.take(self.name.len())?;
            node.name = format!("{}/{}", self.name, name(node));
            node.opset = self.opset;
            for name in node.inputs.iter_mut().chain(&mut node.outputs) {
                self.rename(name, bound)?;
            }
            for mut attribute in std::mem::take(&mut node.attributes) {
                if attribute.reference.is_empty() {
                    if let Some(graph) = &mut attribute.graph {
                        self.adapt_graph(graph, bound, nesting + 1)?;
                    }
                    node.attributes.push(attribute);
                } else if let Some(&given) = self.attributes.get(attribute.reference.as_str()) {
                    // A graph that is passed in keeps the caller's names and the caller's opset.
                    self.room.take_attribute(given, nesting)?;
                    node.attributes
                        .push(proto::Attribute { name: attribute.name, ..given.clone() });
                }
            }
        }
        Ok(())
    }

    fn adapt_graph(
        &mut self,
        graph: &mut proto::Graph,
        outer: &Bound,
        nesting: usize,
    ) -> Result<()> {
        self.room.take(outer.len() * size_of::<[&str; 2]>())?;
        let mut bound = outer.clone();
        defined_names(graph).for_each(|own| _ = bound.remove(own));
        let ports = graph.inputs.iter_mut().chain(&mut graph.outputs).map(|port| &mut port.name);
        let sparse = graph.sparse.iter_mut().map(|tensor| &mut tensor.values);
        let tensors = graph.initializers.iter_mut().chain(sparse).map(|tensor| &mut tensor.name);
        ports.chain(tensors).try_for_each(|name| self.rename(name, &bound))?;
        self.adapt(&mut graph.nodes, &bound, nesting)
    }

    fn rename(&mut self, name: &mut String, bound: &Bound) -> Result<()> {
        if !name.is_empty() {
            *name = match bound.get(name.as_str()) {
                Some(actual) => actual.to_string(),
                None => format!("{name} (in call {})", self.number),
            };
        }
        self.room.take(name.len())
    }
}
