//! Products with few rows or few columns, on a GPU.
//!
//! ```text
//! Which thread makes each load, were a block two teams of four
//!
//!          The matrix lies along the depth      It lies across the depth
//! line 0   0 1 2 3 0 1 2 3 ...                  0 2 4 6 0 2 4 6 ...
//! line 1   4 5 6 7 4 5 6 7 ...                  1 3 5 7 1 3 5 7 ...
//!          depth ->                             depth ->
//! ```
//!
//! Such a product's time is that of reading the large factor, here called the matrix, so it goes
//! straight from device memory to registers, once. A team of threads shares the depth of one of its
//! lines, or of four, and neighbouring threads read neighbouring elements whichever way it lies.

use std::ops::Range;

use streamloom_graph::{BinaryOp, DType, Dim};

use super::context::{Context, Geometry, SECTOR, THREADS, WARP, below, runs_along};
use super::hooks::{Given, Point};
use super::join::Teams;
use super::sequels;
use crate::ir::{Val, Var};
use crate::problem::{Factor, Product};
use crate::sizes::Sizes;
use crate::{FEW_ROWS, tensor_core_type};

/// The most vectors, each of which takes a register for every line.
const MOST_VECTORS: u32 = FEW_ROWS as u32;
/// The most codes that a thread takes from a line at once: a word of the narrowest.
const MOST_CODES: u32 = 8;
/// The steps in a load of 8-bit integers that are multiplied four at a time.
const DOTTED_STEPS: u32 = 16;

/// A factor, with the axes of the space along which only it moves.
struct Side<'a> {
    factor: &'a Factor,
    axes: Range<usize>,
    /// The product of those axes' sizes.
    extent: Dim,
}

/// A product seen as a matrix and a few vectors.
pub(crate) struct Thin<'a> {
    matrix: Side<'a>,
    vectors: Side<'a>,
    /// No fewer than there are vectors.
    count: u32,
    /// The lines of all the matrices of the batch.
    lines: Dim,
    along_depth: bool,
}

impl<'a> Thin<'a> {
    pub fn of(product: &'a Product, shape: &[Dim], sizes: &Sizes) -> Option<Self> {
        let [batch, m, n, _] = product.extents(shape);
        let mut sides = [
            Side { factor: &product.a, axes: product.m.clone(), extent: m },
            Side { factor: &product.b, axes: product.n.clone(), extent: n },
        ];
        let is_few = |count: i64| count <= MOST_VECTORS.into();
        let few = match sides.each_ref().map(|side| side.extent.constant()) {
            // A side that is always few serves every shape, with no variants for the other's small sizes.
            [Some(count), None] if is_few(count) => [true, false],
            [None, Some(count)] if is_few(count) => [false, true],
            _ => sides.each_ref().map(|side| !sizes.less(MOST_VECTORS, &side.extent)),
        };
        match few {
            [false, false] => return None,
            [true, true] if sizes.less(&sides[1].extent, &sides[0].extent) => sides.reverse(),
            [false, true] => sides.reverse(),
            [true, _] => {}
        }
        let [vectors, matrix] = sides;
        let count = match vectors.extent.constant() {
            Some(count) => count as u32,
            None if sizes.less(1, &vectors.extent) => MOST_VECTORS,
            None => 1,
        };
        let along_depth = runs_along(matrix.factor, &product.depth);
        let lines = batch * &matrix.extent;
        Some(Self { matrix, vectors, count, lines, along_depth })
    }

    /// If the vectors are the rows of the first factor, no fewer than there are.
    pub fn rows(&self) -> Option<u32> {
        (self.vectors.axes.start < self.matrix.axes.start).then_some(self.count)
    }

    /// If the matrix is coded weights, no fewer than there are vectors.
    pub fn rows_by_codes(&self) -> Option<u32> {
        self.matrix.factor.codes.as_ref().map(|_| self.count)
    }

    /// Whether both factors are 8-bit integers whose words `dp4a` can take as they lie. Every GPU whose
    /// tensor cores take such integers has it.
    fn dots_bytes(&self, cx: Context, depth: &[Dim]) -> bool {
        let factors = [self.matrix.factor, self.vectors.factor];
        let is_aligned = |it: &Factor| {
            let others = &it.view.layout.strides;
            !it.is_padded()
                && cx.is_aligned(&it.view, depth, &it.depth_strides, others, DOTTED_STEPS)
        };
        tensor_core_type(cx.device, &factors.map(|it| cx.stored_type(&it.view))) == Some(DType::I8)
            && self.along_depth
            && factors.into_iter().all(is_aligned)
    }

    /// The most blocks that it can make without wasting any of what is fetched.
    pub fn most_blocks(&self) -> Dim {
        self.lines.ceil_div(if self.along_depth { 1 } else { SECTOR })
    }

    /// The threads that share `steps` of the depth, for each of `items` of `width` lines.
    fn team_size(&self, cx: Context, items: &Dim, steps: &Dim, width: u32) -> u32 {
        let sizes = cx.sizes;
        let units = cx.device.limits.units_per_kernel;
        // Up to the first of these sizes, a warp's load is still of whole cache lines.
        let (ample, most) = match self.along_depth {
            true => (WARP, THREADS),
            false => (THREADS * width / WARP, THREADS * width / SECTOR),
        };
        let all = (0..=most.ilog2()).map(|power| 1 << power);
        // Each size that a symbolic shape may ask for is another variant.
        let is_fixed = items.constant().and(steps.constant()).is_some();
        let mut size = 1;
        for larger in all.clone().skip(1).filter(|it| is_fixed || [ample, most].contains(it)) {
            let is_idle = |blocks: u32| sizes.less(items * size, blocks * THREADS);
            let gains = match size < ample {
                true => self.along_depth || is_idle(4 * units),
                false => is_idle(units),
            };
            if !gains || sizes.less(steps, larger) {
                break;
            }
            size = larger;
        }
        sizes.choose("team", size, all.filter(|it| it.ilog2() % 2 == 1 && !sizes.less(steps, *it)))
    }
}

pub(super) fn build<'b>(cx: Context<'b>, product: &Product, thin: &Thin) -> Geometry {
    let b = cx.b;
    let depth = &product.depth[..];
    let Side { factor: matrix, axes: many, extent: lines } = &thin.matrix;
    let Side { factor: vectors, axes: few, extent: count } = &thin.vectors;
    let k = Dim::product(depth);
    let dots_bytes = thin.dots_bytes(cx, depth);
    // The steps and the lines in one load from the matrix.
    let (steps, width) = match thin.along_depth {
        true if dots_bytes => (DOTTED_STEPS, 1),
        true => (cx.steps_at_once(matrix, depth, MOST_CODES), 1),
        false
            if !matrix.is_padded()
                && cx.is_wide_along(&matrix.view, many, &matrix.depth_strides) =>
        {
            (1, 4)
        }
        _ => (1, 1),
    };
    let items = thin.lines.floor_div(width);
    let size = thin.team_size(cx, &items, &k.floor_div(steps), width);
    let teams = Teams { threads: THREADS, size, interleaved: !thin.along_depth };
    cx.launch(THREADS, items.ceil_div(teams.per_block()), |block| {
        let (item, seat) = teams.seat(cx, block);
        // Threads past the last item must still reach the barriers, so they go on and load nothing.
        let valid = below(item, &items, teams.per_block());
        let (batch, line) = match thin.lines == *lines {
            true => (b.index(0), item * width),
            false => (item * width / lines, item * width % lines),
        };
        let batch = (0..product.m.start, batch);
        let line = (many.clone(), line);
        let exists = |vector: u32| {
            let is_sure = vector == 0 || count.constant().is_some();
            Val::both(valid, (!is_sure).then(|| b.index(vector).less(count)))
        };
        let vector = |vector: u32| (few.clone(), b.index(vector));

        let zero = b.zero(cx.element(&product.a.view));
        let sums: Vec<Var> = (0..thin.count * width).map(|_| b.var(zero)).collect();
        b.repeat(seat * steps, &k, size * steps, |step| {
            let at = |group| Point::new([batch.clone(), group]);
            if dots_bytes {
                let load = |factor: &Factor, group, valid| {
                    let (address, _) = cx.locate(factor, &at(group), depth, step);
                    b.load_words(cx.array(factor.view.operand), address, 4, valid)
                };
                let types = [matrix, vectors].map(|it| cx.stored_type(&it.view));
                let words = load(matrix, line.clone(), valid);
                for (index, sum) in (0..).zip(&sums) {
                    for (word, other) in
                        words.iter().zip(load(vectors, vector(index), exists(index)))
                    {
                        sum.set(sum.get().add_byte_products(types, [*word, other]));
                    }
                }
                return;
            }
            let load = |factor: &Factor, group, step, width, valid| {
                cx.load_factor(factor, &at(group), depth, step, width, valid)
            };
            let elements = load(matrix, line.clone(), step, steps * width, valid);
            for (index, sums) in (0..).zip(sums.chunks(width as usize)) {
                let at_once = if steps >= 4 { cx.steps_at_once(vectors, depth, 4) } else { 1 };
                let part = |part| load(vectors, vector(index), step + part, at_once, exists(index));
                let factors = (0..steps).step_by(at_once as usize).flat_map(part);
                for (factor, elements) in factors.zip(elements.chunks(width as usize)) {
                    sums.iter()
                        .zip(elements)
                        .for_each(|(sum, it)| sum.set(it.mul_add(factor, sum.get())));
                }
            }
        });

        let mut sums: Vec<Val> = sums.iter().map(|sum| sum.get()).collect();
        teams.join(cx, BinaryOp::Add, &mut sums);
        for (index, core) in (0..).zip(sums.chunks(width as usize)) {
            let point = Point::new([batch.clone(), vector(index), line.clone()]).wide(width);
            let leads = (size > 1).then(|| seat.less(1));
            b.when(Val::both(exists(index), leads), || {
                cx.store(&point, Given { core, ..Given::default() });
            });
        }
        let per_block = teams.per_block() * width;
        sequels::run(cx, block * per_block, per_block);
    })
}
