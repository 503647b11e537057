//! The nodes that one kernel computes, and the space of points that it computes them over.

use std::collections::HashSet;

use streamloom_graph::{Dim, IndexMap};

use super::Location;

/// Bounds a kernel's source and registers.
pub(super) const MAX_TERMS: usize = 96;

/// The nodes of one kernel.
pub(super) struct Group {
    /// The value that it computes, and where that goes.
    pub source: usize,
    pub destination: Location,
    /// The node that it is named after, if it has no members.
    pub owner: usize,
    /// The shape of `source`, and then any axes that are reduced away.
    pub shape: Vec<Dim>,
    /// The map to `source`, if the space is instead that of a [reshape's input](super::reshapes).
    pub to_source: Option<IndexMap>,
    /// Last first, each with the map from the group's space to its inputs.
    pub members: Vec<(usize, IndexMap)>,
    /// The axes of its space that its reductions run along.
    pub rows: Vec<usize>,
    /// The product, convolution, pool or attention, and the map from its coordinates to the group's.
    pub core: Option<(usize, IndexMap)>,
    /// The nodes that it reads from outside, and whether it also needs the status words.
    pub frontier: HashSet<usize>,
    pub gathers: bool,
    /// The size of its formula so far.
    pub terms: usize,
}

impl Group {
    /// Takes in a reduction of `input` along `axes`, whose result the group sees through `map`.
    /// Returns the map to the input.
    ///
    /// The axes of the group along which that result is broadcast must match the reduced ones, and
    /// become its rows. If there are none, the space gains them.
    pub fn reduce(&mut self, map: &IndexMap, axes: &[usize], input: &[Dim]) -> Option<IndexMap> {
        if self.core.is_some() {
            return None;
        }
        let reduced: Vec<Dim> = axes.iter().map(|axis| input[*axis].clone()).collect();
        let mut rows: Vec<usize> = (0..self.shape.len())
            .filter(|axis| self.shape[*axis] != 1 && map.step(*axis).is_none())
            .collect();
        if rows.is_empty() && self.rows.is_empty() {
            rows.extend((self.shape.len()..).take(axes.len()));
            self.shape.extend(reduced);
        } else if (!self.rows.is_empty() && rows != self.rows)
            || !rows.iter().map(|axis| &self.shape[*axis]).eq(&reduced)
        {
            return None;
        }
        self.rows = rows;
        let mut start = map.start().to_vec();
        axes.iter().for_each(|axis| start[*axis] = Dim::ZERO);
        Some(IndexMap::new(&self.shape, start, |axis| {
            match self.rows.iter().position(|row| *row == axis) {
                Some(position) => Some((axes[position], Dim::ONE)),
                // The result has one element along a reduced axis, so a step along one is never taken.
                None => map.step(axis).filter(|(inner, _)| !axes.contains(inner)).cloned(),
            }
        }))
    }
}
