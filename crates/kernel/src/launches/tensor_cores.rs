//! A product on tensor cores. It is always one launch, even if its depth is cut into parts.

use streamloom_graph::Dim;

use super::{Launches, parts};
use crate::problem::{Kind, Problem, Product};
use crate::template::Thin;
use crate::tensor_core_type;
use crate::tiling::{Tile, Tiling};

/// The least depth that a part keeps. A shorter one saves less time than joining takes.
const PART_DEPTH: u32 = 512;
const MOST_PARTS: u32 = 16;
const COUNTS: [u32; 6] = [MOST_PARTS, 8, 6, 4, 3, 2];
/// Parts of whole sectors stay aligned for copies of 16 bytes.
const PART_UNIT: u32 = 16;

pub(super) fn add(launches: &mut Launches, problem: &Problem, product: &Product) -> Option<()> {
    let product = tiled(launches, problem, product)?;
    match part_count(launches, problem, &product, PART_DEPTH, MOST_PARTS) {
        1 => launches.push_kernel(Problem { kind: Kind::Product(product), ..problem.clone() }),
        count => parts::join_in_launch(launches, problem, &product, count),
    }
    Some(())
}

/// `product` with its tiling, if it suits tensor cores. A thin one is as fast as memory without them.
pub(super) fn tiled(launches: &Launches, problem: &Problem, product: &Product) -> Option<Product> {
    // Coded weights stand for floats of their scales' type.
    let b = product.b.codes.as_ref().map_or(&product.b, |codes| &codes.scales);
    let stored = [&product.a, b].map(|factor| launches.dtypes[factor.view.operand]);
    let factors = tensor_core_type(launches.device, &stored)?;
    if Thin::of(product, &problem.shape, launches.sizes).is_some() {
        return None;
    }
    let tile =
        Tile::choose(launches.device, launches.sizes, result_sizes(problem, product).each_ref());
    Some(Product { tiling: Some(Tiling { factors, tile }), ..product.clone() })
}

/// Into how many parts to cut the depth of a [`tiled`] product: as many as leave each block a
/// multiprocessor of its own, up to `most`.
pub(super) fn part_count(
    launches: &Launches,
    problem: &Problem,
    product: &Product,
    least_depth: u32,
    most: u32,
) -> u32 {
    let Some(Tiling { tile, .. }) = product.tiling else { return 1 };
    let sizes = launches.sizes;
    let units = launches.device.limits.units_per_kernel;
    let blocks = tile.blocks(result_sizes(problem, product).each_ref());
    let unit = match product.b.cut_unit() {
        1 => PART_UNIT,
        // Two blocks of codes are always whole copies.
        block if block.is_multiple_of(2 * PART_UNIT) => block,
        block => block.saturating_mul(2),
    };
    let suits = |count: u32, depth: u32, room: u32| {
        count <= most
            && !sizes.less(Dim::product(&product.depth), depth * count)
            && sizes.multiple_of(&product.depth[0], count.saturating_mul(unit))
            && !sizes.less(room, &blocks * count)
    };
    // Each count that a symbolic number of blocks may ask for is another variant.
    let is_usual = |count: &u32| blocks.constant().is_some() || [2, 4].contains(count);
    let default = COUNTS.into_iter().filter(is_usual).find(|it| suits(*it, least_depth, units));
    let others = [1, 2, 4, 8].into_iter().filter(|it| *it == 1 || suits(*it, 128, 4 * units));
    sizes.choose("parts", default.unwrap_or(1), others)
}

/// The batch, and the rows and the columns that tiles cover.
fn result_sizes(problem: &Problem, product: &Product) -> [Dim; 3] {
    let [rows, columns] = product.sides(problem).map(|(_, axes)| axes.clone());
    [0..product.m.start, rows, columns].map(|axes| Dim::product(&problem.shape[axes]))
}
