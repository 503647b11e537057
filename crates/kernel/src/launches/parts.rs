//! A product whose depth is cut into parts, where one launch would leave much of the device idle or
//! loop for longer than the driver allows. The parts are added in a fixed order: on CUDA by the last
//! block of each tile, and otherwise by a last launch.

use streamloom_device_api::{DeviceClass, Dialect};
use streamloom_graph::{BinaryOp, DType, Dim, IndexMap, Reduction, Term};

use super::Launches;
use crate::problem::{Joined, Kind, Problem, Product};
use crate::template::{Thin, tile_count};
use crate::{Layout, Leaf, View};

/// The least depth that is worth cutting. On a GPU, half of it is if even the smallest tiles
/// leave half of the device idle.
const SPLIT_DEPTH: i64 = 1024;
/// The least depth that a part keeps, on a GPU and elsewhere.
const GPU_PART_DEPTH: u32 = 128;
const PART_DEPTH: u32 = 256;
const COUNTS: [u32; 10] = [32, 24, 16, 12, 8, 6, 5, 4, 3, 2];
/// No tile has a shorter side.
const SMALLEST_TILE: u32 = 16;

pub(super) fn add(launches: &mut Launches, problem: &Problem, product: &Product) -> Option<()> {
    let dtype = launches.sum_type(product);
    let parts = count(launches, problem, product).filter(|parts| *parts > 1)?;
    let whole = &product.depth[0];
    let each = part_depth(product, parts);
    let has_rest = !launches.sizes.multiple_of(whole, parts * product.b.cut_unit());
    let is_tiled = || Thin::of(product, &problem.shape, launches.sizes).is_none();
    // WGSL has no way for one block to see what another has stored.
    if launches.device.dialect == Dialect::Cuda && !has_rest && is_tiled() {
        join_in_launch(launches, problem, product, parts);
        return Some(());
    }
    let total = parts + u32::from(has_rest);
    let sums = launches.dense(dtype, &[&[total.into()], &problem.shape[..]].concat());
    launches.push_kernel(partial(launches, problem, product, &sums, parts));
    if has_rest {
        let mut rest = product.clone();
        rest.depth[0] = whole - &each * parts;
        for factor in [&mut rest.a, &mut rest.b] {
            factor.for_each_shift(&(&each * parts), &|layout, distance| {
                layout.offset = &layout.offset + distance;
            });
        }
        let mut store = sums.clone();
        store.layout.offset = &sums.layout.strides[0] * parts;
        launches.push_kernel(partial(launches, problem, &rest, &store, 1));
    }
    launches.push_kernel(add_up(problem, sums, total));
    Some(())
}

/// One launch for all `parts`, which divide the depth exactly, and for what follows them.
pub(super) fn join_in_launch(
    launches: &mut Launches,
    problem: &Problem,
    product: &Product,
    parts: u32,
) {
    let joined = joined(launches, problem, product, parts);
    launches.push_kernel(joined);
}

/// The problem of that launch.
pub(super) fn joined(
    launches: &mut Launches,
    problem: &Problem,
    product: &Product,
    parts: u32,
) -> Problem {
    let shape = &problem.shape;
    let len = Dim::product(shape);
    let operand = launches.buffer(launches.sum_type(product), &len * parts);
    // The sums lie as the result does, so that both are accessed along a tile's rows.
    let [rows, columns] = product.sides(problem).map(|(_, axes)| axes.clone());
    let order: Vec<usize> = (0..product.m.start).chain(rows).chain(columns).collect();
    let part = |index: u32| {
        let layout = Layout { offset: &len * index, ..Layout::in_order(shape, &order) };
        View { operand, layout }
    };
    let mut sums = part(0);
    sums.layout.strides.insert(0, &len * i64::from(parts > 1));

    let [batch, m, n, _] = product.extents(shape);
    let counters = launches.buffer(DType::U32, tile_count(SMALLEST_TILE, [&batch, &m, &n]));
    let joined = Joined { parts: partial(launches, problem, product, &sums, parts), counters };
    let same = IndexMap::identity(shape);
    let kind = Kind::Joined(joined.into());
    problem.over_with_core(shape.clone(), &same, kind, |formula, dtype| {
        let first = formula.push(Term::Leaf(Leaf::Load(part(0))), dtype);
        (1..parts).fold(first, |total, index| {
            let next = formula.push(Term::Leaf(Leaf::Load(part(index))), dtype);
            formula.push(Term::Binary(BinaryOp::Add, total, next), dtype)
        })
    })
}

/// The first axis of the depth, in each of `parts` equal parts of `product`.
fn part_depth(product: &Product, parts: u32) -> Dim {
    let whole = &product.depth[0];
    let unit = product.b.cut_unit();
    if parts == 1 {
        whole.clone()
    } else {
        whole.floor_div(i64::from(parts) * i64::from(unit)) * unit
    }
}

/// The problem that stores `parts` equal parts of `product` to `sums`. They are the first axis of its batch.
fn partial(
    launches: &Launches,
    problem: &Problem,
    product: &Product,
    sums: &View,
    parts: u32,
) -> Problem {
    let mut partial = product.clone();
    partial.depth[0] = part_depth(product, parts);
    for factor in [&mut partial.a, &mut partial.b] {
        let step = &partial.depth[0] * i64::from(parts > 1);
        factor.for_each_shift(&step, &|layout, distance| layout.strides.insert(0, distance));
    }
    for axes in [&mut partial.m, &mut partial.n] {
        *axes = axes.start + 1..axes.end + 1;
    }
    let shape = [&[parts.into()], &problem.shape[..]].concat();
    launches.plain(shape, Kind::Product(partial), sums.clone())
}

/// `problem` with the sum of the `parts` along the first axis of `sums` as its core.
fn add_up(problem: &Problem, mut sums: View, parts: u32) -> Problem {
    sums.layout.strides.rotate_left(1);
    let rows = [&problem.shape[..], &[parts.into()]].concat();
    let first = problem.shape.len();
    let map = IndexMap::along(&rows, first, |axis| (axis < first).then_some(axis));
    problem.over_with_core(rows, &map, Kind::Rows { first }, |formula, dtype| {
        let part = formula.push(Term::Leaf(Leaf::Load(sums.clone())), dtype);
        formula.push(Term::Leaf(Leaf::Reduce(Reduction::Sum, part)), dtype)
    })
}

fn count(launches: &Launches, problem: &Problem, product: &Product) -> Option<u32> {
    let limits = &launches.device.limits;
    let sizes = launches.sizes;
    let [batch, m, n, k] = product.extents(&problem.shape);
    let cut_unit = product.b.cut_unit();
    if let Some(trips) = limits.max_loop_trips.filter(|trips| sizes.less(trips / 2, &k)) {
        let mut counts = (1..=16).map(|power| 1 << power);
        let parts = counts.find(|parts| !sizes.less(Dim::from(trips / 2) * *parts, &k));
        return parts.filter(|parts| !sizes.less(&product.depth[0], Dim::from(*parts) * cut_unit));
    }
    let units = limits.units_per_kernel;
    let is_gpu = launches.device.class == DeviceClass::Gpu;
    let fills = |blocks: &Dim, units: u32| !sizes.less(blocks, units);
    let is_deep = |depth: i64| !sizes.less(&k, depth);
    if !is_deep(SPLIT_DEPTH / 4) {
        return None;
    }
    // The blocks that one part makes at its most efficient, if those are too few.
    let blocks = match is_gpu.then(|| Thin::of(product, &problem.shape, sizes)) {
        None => Some((&batch * &m * &n).ceil_div(64))
            .filter(|blocks| is_deep(SPLIT_DEPTH) && !fills(&(blocks * 2), units + 1)),
        Some(Some(thin)) => Some(thin.most_blocks())
            .filter(|blocks| is_deep(SPLIT_DEPTH) && !fills(blocks, units))
            .map(|blocks| blocks.ceil_div(4)),
        Some(None) => {
            let [small, large] = [16, 32].map(|side| tile_count(side, [&batch, &m, &n]));
            let gains = match is_deep(SPLIT_DEPTH) {
                true => !fills(&large, units),
                false => is_deep(SPLIT_DEPTH / 2) && !fills(&(small * 2), units + 1),
            };
            gains.then_some(large)
        }
    };
    let least = if is_gpu { GPU_PART_DEPTH } else { PART_DEPTH };
    // Parts that are no less aligned than the whole keep their 16-byte loads.
    let divides = |parts: &u32| {
        let unit = if is_gpu && sizes.multiple_of(&product.depth[0], 4) { 4 } else { 1 };
        let whole = parts.saturating_mul(cut_unit.max(unit));
        is_deep(i64::from(least * parts)) && sizes.multiple_of(&product.depth[0], whole)
    };
    let default = blocks.and_then(|blocks| {
        // A symbolic number of blocks would otherwise make a variant of each count.
        let wanted = blocks.constant().map_or(4, |blocks| 2 * i64::from(units) / blocks.max(1));
        COUNTS.into_iter().filter(|parts| i64::from(*parts) <= wanted).find(divides)
    });
    // With more results than this, the parts' own traffic outweighs any gain.
    let is_small = |_: &u32| sizes.less(&batch * &m * &n, i64::from(units) << 13);
    let others = [1, 2, 4, 8, 16].into_iter().filter(is_small).filter(divides);
    Some(sizes.choose("parts", default.unwrap_or(1), others))
}
