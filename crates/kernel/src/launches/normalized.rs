//! A product whose result is then reduced along its rows, as by a normalisation.
//!
//! With small tiles it is one launch, in which the last block to finish a band of rows normalises them.
//! With large ones that block would work long and alone, so the rows get a launch of their own.

use super::{Launches, parts, tensor_cores};
use crate::problem::{Kind, Problem, Product};
use crate::template::band_is_held;

/// The most rows that one block normalises by default.
const TALLEST_BAND: u32 = 32;
/// The blocks are joined anyway, so shorter parts pay. But the last block loads all the parts at once.
const PART_DEPTH: u32 = 256;
const MOST_PARTS: u32 = 4;

pub(super) fn add(launches: &mut Launches, problem: &Problem, product: &Product) {
    if in_one_launch(launches, problem, product).is_some() {
        return;
    }
    let stored = problem.core_storage().unwrap_or_else(|| launches.sum_type(product));
    let sums = launches.dense(stored, &problem.shape);
    launches.add(&launches.plain(
        problem.shape.clone(),
        Kind::Product(product.clone()),
        sums.clone(),
    ));
    launches.add(&problem.loading_core(&sums, stored, Kind::Rows { first: product.n.start }));
}

fn in_one_launch(launches: &mut Launches, problem: &Problem, product: &Product) -> Option<()> {
    if product.is_turned(problem) || !band_is_held(&problem.shape[product.n.start]) {
        return None;
    }
    let product = tensor_cores::tiled(launches, problem, product)?;
    let is_small = product.tiling?.tile.rows <= TALLEST_BAND;
    (launches.sizes.choose("normalize", is_small.into(), [0, 1]) == 1).then_some(())?;
    let count = tensor_cores::part_count(launches, problem, &product, PART_DEPTH, MOST_PARTS);
    parts::join_in_launch(launches, problem, &product, count);
    Some(())
}
