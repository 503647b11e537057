//! The points of an epilogue, where its operands lie at each, and how they are cut into segments.

use std::ops::Range;

use super::super::{Shape, Strided};
use super::Columns;
use crate::problem::{Kind, Problem};
use crate::{Leaf, Result};

const SEGMENT: usize = 512;
/// Lines up to this long are too short to pay for a call of each routine, so a segment stacks them.
const SHORT_LINE: usize = 128;
/// A row up to this long is one segment, so its terms are computed once for all its reductions.
const WHOLE_ROW: usize = 2048;
/// The most rows that go abreast. They are read again for each reduction, so they should stay in the cache.
const ABREAST: usize = 256;
/// A row up to this long is too short to pay for a call of each routine.
const SHORT_ROW: usize = 16;

pub(super) struct Space {
    /// With axes merged wherever every walk allows.
    sizes: Vec<usize>,
    /// That of the store, and then those of the leaves.
    pub walks: Vec<Strided>,
    /// The same by axis: the offset of every walk, and then for each axis the stride of every walk.
    table: Vec<isize>,
    /// The most points in a segment, and whether they may be of several lines.
    pub segment: usize,
    is_stacked: bool,
    pub row_len: usize,
    pub has_whole_rows: bool,
    /// If a segment has a point from each of several neighbouring rows: the length of the axis along which they
    /// lie. That axis has then been moved to the end.
    pub abreast: Option<usize>,
    pub stores_once_per_row: bool,
}

/// How an operand's position moves through a segment.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    /// Its place in [`Space::walks`].
    pub index: usize,
    /// From one point of a line to the next, and from one line to the next.
    pub along: isize,
    pub down: isize,
}

impl Space {
    pub fn new(problem: &Problem, shape: Shape) -> Result<Self> {
        let leaves = || problem.formula.leaves();
        let layouts = [&problem.store.layout].into_iter().chain(leaves().filter_map(Leaf::layout));
        let mut walks: Vec<Strided> = layouts.map(|it| shape.strided(it)).collect::<Result<_>>()?;
        let full = shape.sizes(&problem.shape)?;
        let rows = if let Kind::Rows { first } = problem.kind { Some(first) } else { None };
        let row_len: usize = full[rows.unwrap_or(0)..].iter().product();
        let (mut sizes, outer) = merge_axes(&full, rows.unwrap_or(0), &mut walks);
        let abreast = Some(sizes[outer - 1])
            .filter(|count| rows.is_some() && goes_abreast(*count, row_len, outer - 1, &walks));
        if abreast.is_some() {
            sizes[outer - 1..].rotate_left(1);
            walks.iter_mut().for_each(|walk| walk.strides[outer - 1..].rotate_left(1));
        }
        // A very short last axis, as in interleaving, gives way to a longer. A core's results come in
        // row-major order, so their axes stay.
        let is_free =
            matches!(problem.kind, Kind::Pointwise) && !leaves().any(|it| *it == Leaf::Core);
        if let (true, Some(&last @ ..=16)) = (is_free, sizes.last())
            && let Some(long) = sizes.iter().rposition(|size| *size >= 4 * last)
        {
            sizes[long..].rotate_left(1);
            walks.iter_mut().for_each(|walk| walk.strides[long..].rotate_left(1));
        }
        // A gather whose index is the same all along a line reads a plain run, which stacking would lose.
        let gathers = leaves().any(|leaf| matches!(leaf, Leaf::Gather { .. }));
        if is_free && !gathers {
            tile_transposes(&mut sizes, &mut walks);
        }
        let line = sizes[sizes.len() - 1];
        let has_whole_rows = rows.is_some()
            && abreast.is_none()
            && (1..=WHOLE_ROW).contains(&row_len)
            && line == row_len;
        let strides =
            (0..sizes.len()).flat_map(|axis| walks.iter().map(move |it| it.strides[axis]));
        Ok(Self {
            table: walks.iter().map(|walk| walk.offset).chain(strides).collect(),
            is_stacked: rows.is_none() && !gathers && sizes.len() > 1 && line <= SHORT_LINE,
            sizes,
            walks,
            segment: match abreast {
                Some(_) => ABREAST,
                None if has_whole_rows => row_len,
                None => SEGMENT,
            },
            abreast,
            row_len,
            has_whole_rows,
            stores_once_per_row: problem.stores_once_per_row(),
        })
    }

    pub fn walk(&self, index: usize) -> Walk {
        let strides = &self.walks[index].strides;
        let last = strides.len() - 1;
        Walk {
            index,
            along: strides[last],
            down: if self.is_stacked { strides[last - 1] } else { 0 },
        }
    }

    /// Whether a walk is the same for every line.
    pub fn repeats(&self, index: usize) -> bool {
        self.walks[index].strides.iter().rev().skip(1).all(|stride| *stride == 0)
    }

    /// The segment at the start of `points`. Sets the position that each walk has there.
    pub fn locate(&self, points: Range<usize>, positions: &mut [isize]) -> Columns {
        let walks = positions.len();
        positions.copy_from_slice(&self.table[..walks]);
        let mut columns = Columns { first: 0, width: 0, height: 1 };
        let last = self.sizes.len() - 1;
        let mut rest = points.start;
        for (axis, size) in self.sizes.iter().enumerate().rev() {
            let coordinate = if rest < *size {
                std::mem::take(&mut rest)
            } else {
                let coordinate = rest % size;
                rest /= size;
                coordinate
            };
            let most = points.len().min(self.segment);
            if axis == last {
                columns.first = coordinate;
                columns.width = most.min(size - coordinate);
            } else if self.is_stacked && axis + 1 == last && columns.width == self.sizes[last] {
                columns.height = (most / columns.width).min(size - coordinate);
            }
            if coordinate > 0 {
                for (position, stride) in
                    positions.iter_mut().zip(&self.table[(axis + 1) * walks..])
                {
                    *position += coordinate as isize * stride;
                }
            }
        }
        columns
    }
}

/// If a walk would take each point of a line from another cache line, makes the segments tiles, which use all of each.
///
/// `[.., down, .., line]` becomes `[.., line / TILE, down, TILE]`, where that walk is dense along `down`.
fn tile_transposes(sizes: &mut Vec<usize>, walks: &mut [Strided]) {
    const TILE: usize = 16;
    let last = sizes.len() - 1;
    let mut across = walks.iter().filter(|walk| walk.strides[last].unsigned_abs() >= TILE);
    let dense =
        |walk: &Strided| (0..last).find(|axis| walk.strides[*axis] == 1 && sizes[*axis] >= TILE);
    let Some(down) = across.find_map(dense).filter(|_| sizes[last].is_multiple_of(TILE)) else {
        return;
    };
    sizes[last] /= TILE;
    sizes[down..].rotate_left(1);
    sizes.push(TILE);
    for Strided { strides, .. } in walks {
        let along = strides[last];
        strides[last] *= TILE as isize;
        strides[down..].rotate_left(1);
        strides.push(along);
    }
}

/// Whether to take the `count` rows along `axis` side by side: because they are short, or because that is how
/// an operand lies.
fn goes_abreast(count: usize, row_len: usize, axis: usize, walks: &[Strided]) -> bool {
    let lies_across = |walk: &Strided| {
        walk.strides[axis] == 1 && walk.strides.last().is_some_and(|stride| stride.abs() > 1)
    };
    let is_short = row_len <= SHORT_ROW && count >= 4 * row_len;
    row_len > 0 && (is_short || (count >= SHORT_ROW && walks.iter().any(lies_across)))
}

/// Merges neighbouring axes that every walk steps through evenly, but not across `boundary`. There
/// is always at least one axis on each side of it. Gives the sizes, and how many come before it.
fn merge_axes(full: &[usize], boundary: usize, walks: &mut [Strided]) -> (Vec<usize>, usize) {
    struct Axis {
        size: usize,
        /// One for each walk.
        strides: Vec<isize>,
    }

    let mut axes: Vec<Axis> = Vec::new();
    let mut start = 0;
    for part in [0..boundary, boundary..full.len()] {
        start = axes.len();
        let empty = full[part.clone()].contains(&0);
        for axis in part.filter(|axis| full[*axis] != 1 && !empty) {
            let size = full[axis];
            let strides = walks.iter().map(|walk| walk.strides[axis]).collect::<Vec<_>>();
            let continues = |last: &Axis| {
                last.strides
                    .iter()
                    .zip(&strides)
                    .all(|(outer, inner)| *outer == inner * size as isize)
            };
            match axes[start..].last_mut() {
                Some(last) if continues(last) => *last = Axis { size: last.size * size, strides },
                _ => axes.push(Axis { size, strides }),
            }
        }
        if axes.len() == start {
            axes.push(Axis { size: 1, strides: vec![0; walks.len()] });
        }
    }
    for (index, walk) in walks.iter_mut().enumerate() {
        walk.strides = axes.iter().map(|axis| axis.strides[index]).collect();
    }
    (axes.into_iter().map(|axis| axis.size).collect(), start)
}
