//! A product whose depth is cut into parts, where one launch would leave much of the device idle or
//! loop for longer than the driver allows. A last launch adds the parts in a fixed order.

use streamloom_device_api::DeviceClass;
use streamloom_graph::{Dim, IndexMap, Reduction, Term};

use super::Stages;
use crate::problem::{Kind, Problem, Product};
use crate::template::{Thin, tile_count};
use crate::{Leaf, View};

/// The least depth that is worth a second launch. On a GPU, half of it is if even the smallest tiles
/// leave half of the device idle.
const SPLIT_DEPTH: i64 = 1024;
/// The least depth that a part keeps, on a GPU and elsewhere.
const GPU_PART_DEPTH: u32 = 128;
const PART_DEPTH: u32 = 256;
const COUNTS: [u32; 10] = [32, 24, 16, 12, 8, 6, 5, 4, 3, 2];

pub(super) fn add(stages: &mut Stages, problem: &Problem, product: &Product) -> Option<()> {
    let dtype = Some(stages.dtypes[product.a.view.operand]).filter(|dtype| dtype.size() >= 4)?;
    let parts = count(stages, problem, product).filter(|parts| *parts > 1)?;
    let (whole, each) = (&product.depth[0], product.depth[0].floor_div(parts));
    let has_rest = !stages.sizes.multiple_of(whole, parts);
    let total = parts + u32::from(has_rest);
    let sums = stages.dense(dtype, &[&[total.into()], &problem.shape[..]].concat());
    let stride = sums.layout.strides[0].clone();

    // The parts become the first axis of the batch.
    let mut launch = |first: u32, count: u32, depth: Dim| {
        let (mut partial, mut store) = (product.clone(), sums.clone());
        partial.depth[0] = depth;
        for factor in [&mut partial.a, &mut partial.b] {
            let (layout, step) = (&mut factor.view.layout, &factor.depth_strides[0] * &each);
            layout.offset = &layout.offset + &step * first;
            layout.strides.insert(0, step);
        }
        for axes in [&mut partial.m, &mut partial.n] {
            *axes = axes.start + 1..axes.end + 1;
        }
        store.layout.offset = &stride * first;
        let shape = [&[count.into()], &problem.shape[..]].concat();
        stages.launch(stages.plain(shape, Kind::Product(partial), store));
    };
    launch(0, parts, each.clone());
    if has_rest {
        launch(parts, 1, whole - &each * parts);
    }
    stages.launch(add_up(problem, sums, total));
    Some(())
}

/// `problem` with the sum of the `parts` along the first axis of `sums` as its core.
fn add_up(problem: &Problem, mut sums: View, parts: u32) -> Problem {
    sums.layout.strides.rotate_left(1);
    let (rows, first) = ([&problem.shape[..], &[parts.into()]].concat(), problem.shape.len());
    let map = IndexMap::along(&rows, first, |axis| (axis < first).then_some(axis));
    problem.over_with_core(rows, &map, Kind::Rows { first }, |formula, dtype| {
        let part = formula.push(Term::Leaf(Leaf::Load(sums.clone())), dtype);
        formula.push(Term::Leaf(Leaf::Reduce(Reduction::Sum, part)), dtype)
    })
}

fn count(stages: &Stages, problem: &Problem, product: &Product) -> Option<u32> {
    let (limits, sizes) = (&stages.device.limits, stages.sizes);
    let [batch, m, n, k] = product.extents(&problem.shape);
    if let Some(trips) = limits.max_loop_trips.filter(|trips| sizes.less(trips / 2, &k)) {
        let mut counts = (1..=16).map(|power| 1 << power);
        let parts = counts.find(|parts| !sizes.less(Dim::from(trips / 2) * *parts, &k));
        return parts.filter(|parts| !sizes.less(&product.depth[0], *parts));
    }
    let (units, is_gpu) = (limits.units_per_kernel, stages.device.class == DeviceClass::Gpu);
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
        is_deep(i64::from(least * parts)) && sizes.multiple_of(&product.depth[0], parts * unit)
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
