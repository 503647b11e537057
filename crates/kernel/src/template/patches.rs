//! Pooling and depthwise convolution on a software device, where starting a thread and each load cost
//! as much as many multiplications. A thread takes a patch of windows, which share their loads.
//!
//! ```text
//! One plane of the result, by threads, in patches of 8
//!
//! 0 0 0 0   1 1 1 1
//! 0 0 0 0   1 1 1 1
//! 2 2 2 2   3 3 3 3
//! 2 2 2 2   3 3 3 3
//! ```

use streamloom_graph::{DType, Dim};

use super::context::{Context, Geometry, below};
use super::hooks::{Given, Point};
use crate::ir::{Type, Val};
use crate::problem::Stencil;

/// The most taps in a window, all of which are written out for every window of the patch.
const MOST_TAPS: i64 = 49;

/// Builds nothing if the problem does not suit.
pub(super) fn build<'b>(cx: Context<'b>, stencil: &Stencil) -> Option<Geometry> {
    let b = cx.b;
    let shape = &cx.problem.shape;
    let depth = &stencil.depth;
    let x = &stencil.x;
    let taps = Dim::product(depth).constant().filter(|taps| *taps <= MOST_TAPS)? as u32;
    let first = shape.len() - x.slides.len();
    let fixed = depth.len() - x.slides.len();
    let is_dense = x.slides.iter().all(|slide| slide.window.stride == 1);
    let area = match taps {
        ..=9 if is_dense => 16,
        ..=25 => 8,
        _ => 4,
    };
    let area = cx.sizes.choose("patch", area, [2, 4, 8, 16]);
    // The patch's side along each sliding axis. It grows along the last two in turn.
    let mut sides = vec![1u32; x.slides.len()];
    for axis in (0..sides.len()).rev().take(2).cycle().take(area.ilog2() as usize) {
        sides[axis] *=
            if shape[first + axis].constant().is_some_and(|len| len <= sides[axis].into()) {
                1
            } else {
                2
            };
    }
    let counts: Vec<Dim> =
        shape[first..].iter().zip(&sides).map(|(len, side)| len.ceil_div(*side)).collect();
    let window: Vec<u32> = x.slides.iter().map(|it| it.window.size).collect();
    let per_plane = Dim::product(&counts);
    Some(cx.for_each(&(Dim::product(&shape[..first]) * &per_plane), |item| {
        let plane = Point::new([(0..first, item / &per_plane)]);
        let patch = item % &per_plane;
        // Patches are numbered row-major within `counts`, and each spans `sides` windows.
        let corner =
            |axis: usize| patch / &Dim::product(&counts[axis + 1..]) % &counts[axis] * sides[axis];
        let corner: Vec<Val> = (0..sides.len()).map(corner).collect();
        let moves = corner.iter().zip(&x.view.layout.strides[first..]);
        let origin =
            moves.fold(cx.address(&x.view.layout, &plane), |sum, (at, stride)| sum + *at * stride);
        let identity = b.literal(stencil.reduction.identity(DType::F32), Type::F32);
        let join = |total: Val<'b>, step: u32, places: &[u32]| {
            let per_channel = window.iter().product::<u32>();
            let channel = cx.distance(
                b.index(step / per_channel),
                &depth[..fixed],
                &x.depth_strides[..fixed],
            );
            let mut distance = b.index(0);
            let mut inside = None;
            for (axis, (slide, tap)) in
                x.slides.iter().zip(coordinates(step % per_channel, &window)).enumerate()
            {
                let along = b.index(places[axis]) * slide.window.stride
                    + b.index(tap) * slide.window.dilation;
                distance = distance + along * &slide.pitch;
                // A coordinate before the start wraps, and so fails the same test as one past the end.
                let coordinate = corner[axis] * slide.window.stride - &slide.window.pads[0] + along;
                inside = Val::both(inside, Some(coordinate.less(&slide.size)));
            }
            let value = b.load(cx.array(x.view.operand), origin + channel + distance, 1, inside)[0];
            match &stencil.weights {
                Some(weights) => {
                    let (address, _) = cx.locate(weights, &plane, depth, b.index(step));
                    value
                        .mul_add(b.load(cx.array(weights.view.operand), address, 1, None)[0], total)
                }
                None => total.binary(
                    stencil.reduction.operator(),
                    inside.map_or(value, |it| it.select(value, identity)),
                ),
            }
        };
        let windows: Vec<Vec<u32>> =
            (0..sides.iter().product()).map(|index| coordinates(index, &sides)).collect();
        let total =
            |places: &Vec<u32>| (0..taps).fold(identity, |total, step| join(total, step, places));
        let totals: Vec<Val> = windows.iter().map(total).collect();
        for (places, total) in windows.iter().zip(totals) {
            let mut point = plane.clone();
            let mut exists = None;
            for (axis, place) in places.iter().enumerate() {
                let at = corner[axis] + *place;
                point.groups.push((first + axis..first + axis + 1, at));
                exists = Val::both(
                    exists,
                    below(at, &shape[first + axis], sides[axis]).filter(|_| *place > 0),
                );
            }
            b.when(exists, || cx.store(&point, Given { core: &[total], ..Given::default() }));
        }
    }))
}

/// The coordinates of a row-major position within `sizes`.
fn coordinates(position: u32, sizes: &[u32]) -> Vec<u32> {
    let coordinate =
        |axis: usize| position / sizes[axis + 1..].iter().product::<u32>() % sizes[axis];
    (0..sizes.len()).map(coordinate).collect()
}
