//! Joins two kernels that only a reshape parts.
//!
//! A reshape that merges axes has no index map, so the walk starts a kernel on each side of it. But there is
//! a map the other way. If neither kernel has a core or rows, the later one can run in the space of the earlier.
//!
//! ```text
//! rotate [heads, 2, 32] -> reshape -> append [heads, 64]     becomes     rotate and append [heads, 2, 32]
//! ```

use std::collections::{HashMap, HashSet};

use streamloom_graph::{Dim, IndexMap, Node};

use super::group::{Group, MAX_TERMS};

/// A reshape that only one group reads, and through one map.
pub(super) struct Seam {
    pub reshape: usize,
    pub group: usize,
    pub map: IndexMap,
}

/// Merges the groups across each seam where that can be done. `roots` are used from outside the graph.
pub(super) fn close(
    nodes: &[Node],
    roots: &[usize],
    groups: &mut [Option<Box<Group>>],
    seams: Vec<Seam>,
    max_operands: usize,
) {
    let mut uses = vec![0; nodes.len()];
    let inputs = nodes.iter().flat_map(|node| &node.inputs).map(|input| input.index());
    inputs.chain(roots.iter().copied()).for_each(|index| uses[index] += 1);
    // If a value is stored and then copied, the reshape reads the copy, whose group comes first.
    let sources = groups.iter().enumerate().rev();
    let by_source: HashMap<usize, usize> =
        sources.filter_map(|(id, group)| Some((group.as_ref()?.source, id))).collect();

    for seam in seams {
        let input = nodes[seam.reshape].inputs[0].index();
        let Some(&earlier) = by_source.get(&input).filter(|_| uses[input] == 1) else { continue };
        let Ok([Some(later), producer]) = groups.get_disjoint_mut([seam.group, earlier]) else {
            continue;
        };
        let Some(first) = producer else { continue };
        let operands: HashSet<usize> = later.frontier.union(&first.frontier).copied().collect();
        let fits = later.terms + first.terms <= MAX_TERMS
            && operands.len() + usize::from(later.gathers || first.gathers) <= max_operands;
        let is_plain =
            |it: &Group| it.core.is_none() && it.rows.is_empty() && it.to_source.is_none();
        if fits
            && is_plain(later)
            && is_plain(first)
            && let Some(map) = map_across(nodes, &seam, first, later)
        {
            later.members.iter_mut().for_each(|(_, to_inputs)| *to_inputs = map.then(to_inputs));
            later.members.push((seam.reshape, IndexMap::identity(&first.shape)));
            later.members.append(&mut first.members);
            later.shape = std::mem::take(&mut first.shape);
            later.to_source = Some(map);
            *producer = None;
        }
    }
}

/// The map from the space of `first` to that of `later`.
fn map_across(nodes: &[Node], seam: &Seam, first: &Group, later: &Group) -> Option<IndexMap> {
    let merged = &nodes[seam.reshape].shape;
    Some(merging(&first.shape, merged)?.then(&seam.map.inverse(&later.shape, merged)?))
}

/// The map from `from` to `to`, if each axis of that is a run of whole axes of this.
fn merging(from: &[Dim], to: &[Dim]) -> Option<IndexMap> {
    let mut steps = vec![None; from.len()];
    let mut axes = (0..from.len()).rev().filter(|axis| from[*axis] != 1);
    for (target, size) in to.iter().enumerate().rev() {
        let mut covered = Dim::ONE;
        while covered != *size {
            let axis = axes.next()?;
            steps[axis] = Some((target, covered.clone()));
            covered = covered * &from[axis];
        }
    }
    let start = vec![Dim::ZERO; to.len()];
    axes.next().is_none().then(|| IndexMap::new(from, start, |axis| steps[axis].clone()))
}
