//! Weights that more than one node holds, which a pass must not turn into two copies.
//!
//! Each segment of a graph is rewritten alone, so a pass cannot see that the other branch of an If reads
//! the same weight. Equal results are held once on the device, and so a weight may still be changed
//! where every segment would change it in the same way.

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use bytes::Bytes;

use crate::{Graph, Node, Op};

/// A copy of a smaller constant costs too little to be worth tracking.
const SMALLEST_WEIGHT: usize = 4096;

/// How other segments use a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sharing {
    /// As this one does.
    Alike,
    /// In some other way.
    Unlike,
}

/// By the names of the constants, which last through passes and keep no weight alive.
pub(crate) type SharedWeights = HashMap<Arc<str>, Sharing>;

/// Where a weight's bytes lie, and how many they are.
type Place = (usize, usize);

/// One way in which a weight is read: by which kind of node, as which input, and with its axes in
/// which order.
type Reading = (Discriminant<Op>, usize, Vec<usize>);

pub(crate) fn place_of_weight(node: &Node) -> Option<Place> {
    let Op::Constant(bytes) = &node.op else { return None };
    (bytes.len() >= SMALLEST_WEIGHT).then(|| (bytes.as_ptr().addr(), bytes.len()))
}

impl Graph {
    /// Tells each of `graphs`, which go on one device, which of its weights the others hold too.
    #[doc(hidden)]
    pub fn mark_shared_weights<'g>(graphs: impl IntoIterator<Item = &'g mut Graph>) {
        let graphs: Vec<&mut Graph> = graphs.into_iter().collect();
        if graphs.len() < 2 {
            return;
        }
        let mut holders: HashMap<Place, Vec<HashSet<Reading>>> = HashMap::new();
        for (place, readings) in graphs.iter().flat_map(|graph| readings(&graph.nodes)) {
            holders.entry(place).or_default().push(readings);
        }
        let shared = holders.into_iter().filter(|(_, holders)| holders.len() > 1);
        let shared: HashMap<Place, Sharing> = shared
            .map(|(place, holders)| {
                let are_alike = holders.iter().all(|readings| *readings == holders[0]);
                (place, if are_alike { Sharing::Alike } else { Sharing::Unlike })
            })
            .collect();
        for graph in graphs {
            for node in &graph.nodes {
                if let Some(&sharing) = place_of_weight(node).and_then(|place| shared.get(&place)) {
                    let known = graph.shared_weights.entry(node.name.clone()).or_insert(sharing);
                    *known = sharing.max(*known);
                }
            }
        }
    }

    /// Moves the bytes out of node `index`, if it is a constant. The graph is then sound only as the
    /// input of a pass that leaves that node unused.
    ///
    /// A pass that replaces weights takes each in turn, so that the host never holds them all twice.
    #[doc(hidden)]
    pub fn take_constant(&mut self, index: usize) -> Option<Bytes> {
        match &mut self.nodes[index].op {
            Op::Constant(bytes) => Some(std::mem::take(bytes)),
            _ => None,
        }
    }
}

/// How each weight, and whatever follows from it and from smaller constants, is read.
fn readings(nodes: &[Node]) -> HashMap<Place, HashSet<Reading>> {
    let mut readings: HashMap<Place, HashSet<Reading>> = HashMap::new();
    let mut is_constant: Vec<bool> = Vec::with_capacity(nodes.len());
    let mut largest_behind: Vec<Option<Place>> = Vec::with_capacity(nodes.len());
    for node in nodes {
        for (position, input) in node.inputs.iter().enumerate() {
            // A view counts through its readers, since one that only repeats changes nothing.
            if let Some(place) = largest_behind[input.0]
                && !matches!(node.op, Op::View(_))
            {
                let reading = (discriminant(&node.op), position, axis_order(&nodes[input.0]));
                readings.entry(place).or_default().insert(reading);
            }
        }
        let follows = !node.op.is_opaque() && node.inputs.iter().all(|input| is_constant[input.0]);
        let behind = node.inputs.iter().filter_map(|input| largest_behind[input.0]);
        let largest = behind.max_by_key(|(_, len)| *len).filter(|_| follows);
        is_constant.push(follows);
        largest_behind.push(place_of_weight(node).or(largest));
    }
    readings
}

/// The axes of what lies behind `node`, in the order in which it moves along them.
fn axis_order(node: &Node) -> Vec<usize> {
    let axes = 0..node.shape.len();
    match &node.op {
        Op::View(map) => axes.filter_map(|axis| Some(map.step(axis)?.0)).collect(),
        _ => axes.filter(|axis| node.shape[*axis] != 1).collect(),
    }
}
