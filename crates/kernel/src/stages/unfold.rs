//! A convolution by the device's library. Its windows are written out as a matrix first, in pieces
//! that take turns in one buffer if they would outgrow a bound.

use streamloom_graph::{DType, Dim, IndexMap, Reduction};

use super::Stages;
use super::library::{self, Buffers};
use crate::problem::{Factor, Kind, Problem, Product, Stencil};
use crate::{Layout, View};

/// The most bytes of windows, and the most of the largest allocation that they may take.
const MOST_BYTES: u64 = 64 << 20;
const LEAST_SHARE: u64 = 16;
/// A convolution that would take more pieces is left to a generated kernel.
const MOST_PIECES: usize = 512;

pub(super) fn add(stages: &mut Stages, problem: &Problem, product: &Product) -> Option<()> {
    product.b.slides.first()?;
    let (sizes, [groups, m, n, k]) = (stages.sizes, product.extents(&problem.shape));
    let most =
        Dim::from((MOST_BYTES.min(stages.device.limits.max_allocation / LEAST_SHARE) / 4) as i64);
    let (mut pieces, mut rest) = (Vec::new(), vec![(problem.clone(), product.clone())]);
    while let Some((problem, product)) = rest.pop() {
        let shape = &problem.shape;
        if !sizes.less(&most, &groups * &k * Dim::product(&shape[product.n.clone()])) {
            // The windows will be in the next buffer.
            let unfolded = over_windows(shape, &product, stages.dtypes.len());
            pieces.push((library::factors(shape, &unfolded, sizes)?, unfolded, problem, product));
            continue;
        }
        (pieces.len() + rest.len() + 2 <= MOST_PIECES).then_some(())?;
        let axis = product.n.clone().find(|axis| sizes.less(1, &shape[*axis]))?;
        let half = shape[axis].floor_div(2);
        rest.push(slice(&problem, &product, axis, half.clone(), &shape[axis] - &half));
        rest.push(slice(&problem, &product, axis, Dim::ZERO, half));
    }

    let columns = if pieces.len() == 1 { groups * n } else { most.floor_div(&k) };
    let windows = stages.buffer(DType::F32, &columns * k);
    let mut buffers = Buffers::new(stages, columns * m);
    for (factors, unfolded, problem, product) in pieces {
        let (shape, x) = (&problem.shape, &product.b);
        let (channels, taps) = (product.depth[0].clone(), product.depth[1..].to_vec());
        let space = [&[shape[0].clone(), channels, Dim::product(&taps)], &shape[2..]].concat();
        let mut x = Factor { depth_strides: x.depth_strides[1..].to_vec(), ..x.clone() };
        x.view.layout.strides.splice(1..2, [product.b.depth_strides[0].clone(), Dim::ZERO]);
        let kind =
            Kind::Unfold(Stencil { reduction: Reduction::Sum, depth: taps, x, weights: None });
        let store = View { operand: windows, layout: Layout::dense(&space) };
        stages.launch(stages.plain(space, kind, store));
        library::call(stages, &problem, &unfolded, factors, &mut buffers);
    }
    Some(())
}

/// `product` with its second factor in `operand`, as `[groups, depth, batch, spatial..]`.
fn over_windows(shape: &[Dim], product: &Product, operand: usize) -> Product {
    let depth = product.depth.len();
    let layout = Layout::dense(&[&shape[..1], &product.depth, &shape[2..]].concat());
    let mut strides = layout.strides.clone();
    let depth_strides = strides.splice(1..=depth, [Dim::ZERO]).collect();
    Product {
        b: Factor::plain(&View { operand, layout }, strides, depth_strides),
        ..product.clone()
    }
}

/// The part of a convolution that gives `len` places along `axis`, from `start` on.
fn slice(
    problem: &Problem,
    product: &Product,
    axis: usize,
    start: Dim,
    len: Dim,
) -> (Problem, Product) {
    let (mut shape, mut product) = (problem.shape.clone(), product.clone());
    let (rank, mut origin) = (shape.len(), vec![Dim::ZERO; shape.len()]);
    if let Some(slide) = (axis + product.b.slides.len()).checked_sub(rank) {
        let window = &mut product.b.slides[slide].window;
        window.pads[0] = &window.pads[0] - &start * window.stride;
    }
    (shape[axis], origin[axis]) = (len, start);
    let map = IndexMap::new(&shape, origin, |axis| Some((axis, Dim::ONE)));
    product.b.view = product.b.view.through(&map, rank);
    (problem.over(shape, &map, Kind::Product(product.clone())), product)
}
