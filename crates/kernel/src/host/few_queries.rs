//! The two products of attention when there are few queries, as in text generation.
//!
//! Their time goes in fetching the cache, so nothing is packed. Keys and values are read once, where they
//! lie, a tile at a time, and each tile serves all the queries while it is in the first level.

use std::slice;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::elements::Cursor;
use super::{Room, prefetch, vectorized};

const LANES: usize = 16;
/// The keys or values in a tile.
const TILE: usize = 16;
/// The sums of this many features of a value stay in registers.
const FEATURES: usize = 64;

/// Keys or values, each of whose features are adjacent.
#[derive(Clone, Copy)]
pub(super) struct Entries {
    pub first: Cursor,
    /// The distance from one to the next.
    pub pitch: isize,
    pub count: usize,
    pub width: usize,
}

impl Entries {
    /// Gives `visit` the position of each tile's first entry, and the tile's entries as float32.
    ///
    /// # Safety
    ///
    /// They can all be read.
    #[inline(always)]
    unsafe fn for_each_tile(self, room: &mut Room, mut visit: impl FnMut(usize, &[&[f32]])) {
        let entry = |position: usize| self.first.moved(position as isize * self.pitch);
        for start in (0..self.count).step_by(TILE) {
            // The entries of other heads lie between these, which keeps the CPU from fetching ahead itself.
            for upcoming in (start + TILE..self.count).take(TILE).map(entry) {
                let lines =
                    upcoming.address().addr()..upcoming.moved(self.width as isize).address().addr();
                lines.step_by(64).for_each(|line| prefetch(upcoming.address().with_addr(line)));
            }
            let len = TILE.min(self.count - start);
            let mut tile = [&[][..]; TILE];
            // SAFETY: the caller's promise, and the matrix has `len` rows of adjacent elements.
            unsafe {
                let matrix = entry(start).matrix::<f32>([len, self.width], [self.pitch, 1], room);
                for (at, entry) in (0..).zip(&mut tile[..len]) {
                    *entry =
                        slice::from_raw_parts(matrix.first.offset(at * matrix.down), self.width);
                }
            }
            visit(start, &tile[..len]);
        }
    }
}

/// Sets each row of `scores` to the products of one of the `queries` with the `keys`.
///
/// # Safety
///
/// The keys can be read.
pub(super) unsafe fn score(queries: &[f32], keys: Entries, scores: &mut [f32], room: &mut Room) {
    let visit = |start: usize, tile: &[&[f32]]| {
        let rows = queries.chunks_exact(keys.width).zip(scores.chunks_exact_mut(keys.count));
        rows.for_each(|(query, scores)| Dots { query, tile, out: &mut scores[start..] }.dispatch());
    };
    // SAFETY: the caller's promise.
    unsafe { keys.for_each_tile(room, visit) };
}

/// The products of a query with each key of a tile.
struct Dots<'a> {
    query: &'a [f32],
    tile: &'a [&'a [f32]],
    out: &'a mut [f32],
}

impl SimdOp for Dots<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        let whole = self.query.len() / ops.len() * ops.len();
        for (key, out) in self.tile.iter().zip(self.out) {
            let mut parts = ops.zero();
            for (a, b) in self.query.chunks_exact(ops.len()).zip(key.chunks_exact(ops.len())) {
                parts = ops.mul_add(ops.load(a), ops.load(b), parts);
            }
            let rest = self.query[whole..].iter().zip(&key[whole..]);
            *out = rest.fold(ops.sum(parts), |total, (a, b)| total + a * b);
        }
    }
}

/// Sets each row of `sums` to the sum of the `values`, each times its entry in a row of `weights`.
///
/// # Safety
///
/// The values can be read.
pub(super) unsafe fn mix(weights: &[f32], values: Entries, sums: &mut [f32], room: &mut Room) {
    sums.fill(0.0);
    vectorized(
        #[inline(always)]
        // SAFETY: the caller's promise.
        || unsafe {
            values.for_each_tile(
                room,
                #[inline(always)]
                |start, tile| {
                    let rows =
                        weights.chunks_exact(values.count).zip(sums.chunks_exact_mut(values.width));
                    for (weights, sums) in rows {
                        let done = add::<FEATURES>(sums, 0, &weights[start..], tile);
                        let done = add::<LANES>(sums, done, &weights[start..], tile);
                        add::<1>(sums, done, &weights[start..], tile);
                    }
                },
            );
        },
    );
}

/// Adds the weighted `values` to `sums`, `N` features at a time from `first` on. Returns how far it came.
#[inline(always)]
fn add<const N: usize>(
    sums: &mut [f32],
    mut first: usize,
    weights: &[f32],
    values: &[&[f32]],
) -> usize {
    while let Some(sums) = sums[first..].first_chunk_mut::<N>() {
        let mut parts = *sums;
        for (weight, value) in weights.iter().zip(values) {
            let value = value[first..].first_chunk::<N>().expect("a value is as wide as its sums");
            for (part, feature) in parts.iter_mut().zip(value) {
                *part += weight * feature;
            }
        }
        *sums = parts;
        first += N;
    }
    first
}
