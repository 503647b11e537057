//! Which of a graph's nodes are needed, and in which order.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{Result, invalid, proto};

/// Many exporters leave nodes unnamed, and then the first output is the best name that there is.
pub(crate) fn name(node: &proto::Node) -> &str {
    [&node.name]
        .into_iter()
        .chain(&node.outputs)
        .find(|name| !name.is_empty())
        .unwrap_or(&node.op_type)
}

pub(crate) fn subgraphs(node: &proto::Node) -> impl Iterator<Item = &proto::Graph> {
    node.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
}

pub(crate) fn initializer_names(graph: &proto::Graph) -> impl Iterator<Item = &str> {
    let sparse = graph.sparse.iter().map(|tensor| &tensor.values);
    graph.initializers.iter().chain(sparse).map(|tensor| tensor.name.as_str())
}

/// The names of a graph's own values, which hide any outside it.
pub(crate) fn defined_names(graph: &proto::Graph) -> impl Iterator<Item = &str> {
    let inputs = graph.inputs.iter().map(|input| &input.name);
    let computed = graph.nodes.iter().flat_map(|node| &node.outputs);
    inputs.chain(computed).map(String::as_str).chain(initializer_names(graph))
}

/// The names that a node's subgraphs take from outside. Expanding functions bounds how deep they nest.
pub(crate) fn captured_names(node: &proto::Node) -> BTreeSet<&str> {
    let mut free = BTreeSet::new();
    for graph in subgraphs(node) {
        let own: HashSet<&str> = defined_names(graph).collect();
        let used = graph
            .nodes
            .iter()
            .flat_map(|node| node.inputs.iter().map(String::as_str).chain(captured_names(node)));
        let used = used.chain(graph.outputs.iter().map(|output| output.name.as_str()));
        free.extend(used.filter(|name| !name.is_empty() && !own.contains(name)));
    }
    free
}

/// The nodes that the outputs depend on, in the file's order except where that is not an order in
/// which they can run.
pub(crate) fn needed_nodes(graph: &proto::Graph) -> Result<Vec<usize>> {
    let mut producers: HashMap<&str, usize> = HashMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        for output in node.outputs.iter().filter(|output| !output.is_empty()) {
            if producers.insert(output, index).is_some() {
                invalid!("two nodes produce `{output}`");
            }
        }
    }
    let captures: Vec<_> = graph.nodes.iter().map(captured_names).collect();
    let sources = |index: usize| {
        let names = graph.nodes[index]
            .inputs
            .iter()
            .map(String::as_str)
            .chain(captures[index].iter().copied());
        names.filter_map(|name| producers.get(name).copied())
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
    let mut order = Vec::new();
    let mut entered = vec![false; needed.len()];
    let mut done = vec![false; needed.len()];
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
