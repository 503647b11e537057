//! Reading an image between its elements, at positions that are data.

use streamloom_graph::{Builder, DType, Dim, Scalar, Value};

use super::compose::{counting, part, sizes_of, sum_of_taps, weighted, widened};
use super::convolution::{biased, groups};
use super::table::{Table, operator};
use super::window::{declared, kernel_shape, positive, spatial};
use crate::attributes::required;
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("AffineGrid", affine_grid),
    operator("DeformConv", deform_conv),
    operator("GridSample", grid_sample),
];

/// How neighbouring elements are weighted.
#[derive(Clone, Copy)]
pub(super) enum Kernel {
    Linear,
    /// Keys' cubic, with its slope at a distance of 1.
    Cubic(f64),
}

impl Kernel {
    /// The distance from which the weight is 0.
    pub fn reach(self) -> i64 {
        match self {
            Self::Linear => 1,
            Self::Cubic(_) => 2,
        }
    }

    pub fn weight(self, distance: Scalar<'_>) -> Scalar<'_> {
        let x = distance.abs();
        match self {
            Self::Linear => (1.0 - x).max(0),
            Self::Cubic(a) => {
                let near = (x * (a + 2.0) - 1.0) * x - 1.0;
                let far = (x - 2.0) * (x - 2.0) * a;
                x.less(2).select((x - 1.0) * x.less(1).select(near, far), 0)
            }
        }
    }
}

/// The int32 index of the element of an axis that is nearest to a whole position.
pub(super) fn clamped<'a>(position: Scalar<'a>, size: &Dim) -> Scalar<'a> {
    position.cast(DType::I32).min(&(size - 1)).max(0)
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    /// Its mirror image, about the outer elements' centres if `corners` is set, or else their edges.
    Reflection {
        corners: bool,
    },
}

/// A position folded into the image by mirrors that stand `margin` outside its outer elements.
fn mirrored<'a>(at: Scalar<'a>, size: &Dim, margin: f64) -> Scalar<'a> {
    let width = at.constant(size) + (2.0 * margin - 1.0);
    let phase = (at + margin).abs() % (width * 2.0);
    width.greater(0).select(phase.min(width * 2.0 - phase) - margin, 0)
}

/// Reads `x`, which is `[batch, channels, spatial..]`, at `positions`, which are `[batch, points]` for
/// each spatial axis. With no kernel it takes the nearest element. Gives `[batch, channels, points]`.
fn sample(
    g: &mut Builder,
    x: Value,
    positions: &[Value],
    kernel: Option<Kernel>,
    outside: Outside,
) -> Result<Value> {
    let shape = g.shape(x).to_vec();
    let batch = &shape[0];
    let channels = &shape[1];
    let image = &shape[2..];
    let [_, points] = sizes_of(g, positions[0], "positions")?;
    let reach = kernel.map_or(0, Kernel::reach);
    let rank = image.len();
    let per_axis = (2 * reach).max(1);

    // Each spatial axis has an axis of taps, and these are merged afterwards.
    let mut joined: Option<[Value; 2]> = None;
    for (axis, (at, size)) in positions.iter().zip(image).enumerate() {
        let at = g.reshape(*at, [vec![batch], vec![&Dim::ONE; rank], vec![&points]].concat())?;
        let at = g.map([at], |[at]| match (kernel, outside) {
            (None, _) => at.round(),
            // Beyond this every tap is the border, and a whole number keeps the weights exact.
            (_, Outside::Border) => at.max(-reach).min(&(size + reach)),
            _ => at,
        })?;
        let taps = counting(g, per_axis, rank - axis)?;
        let source = g.map([at, taps], |[at, tap]| {
            at.floor() + (tap - (reach - 1).max(0)).cast(at.dtype())
        })?;
        let index = g.map([source], |[source]| match outside {
            Outside::Reflection { corners } => {
                clamped(mirrored(source, size, if corners { 0.0 } else { 0.5 }), size)
            }
            _ => clamped(source, size),
        })?;
        let weight = g.map([source, at], |[source, at]| {
            let weight = kernel.map_or(at.constant(1), |kernel| kernel.weight(source - at));
            match outside {
                Outside::Zeros => (!source.less(0) & source.less(size)).select(weight, 0),
                _ => weight,
            }
        })?;
        joined = Some(match joined {
            None => [index, weight],
            Some([outer, earlier]) => [
                g.map([outer, index], |[outer, index]| outer * size + index)?,
                g.map([earlier, weight], |[earlier, weight]| earlier * weight)?,
            ],
        });
    }
    let taps = Dim::product(&vec![per_axis.into(); rank]);
    let [indices, weights] =
        required("grid", joined)?.map(|it| g.reshape(it, [batch, &Dim::ONE, &taps, &points]));
    let indices = indices?;
    let weights = weights?;
    let area = Dim::product(image);
    let flat = g.reshape(x, [batch, channels, &Dim::ONE, &area])?;
    let sum = sum_of_taps(g, &taps, 2, |g, from, to| {
        let with = |last: &Dim| [batch.clone(), channels.clone(), &to - &from, last.clone()];
        let indices = g.slice(indices, 2, &from, &to, 1)?;
        let weights = g.slice(weights, 2, &from, &to, 1)?;
        let flat = g.broadcast(flat, &with(&area))?;
        let indices = g.broadcast(indices, &with(&points))?;
        let picked = g.gather_elements(flat, indices, 3)?;
        weighted(g, picked, weights)
    })?;
    Ok(g.reshape(sum, [batch, channels, &points])?)
}

fn grid_sample(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let grid = n.input(1)?;
    let corners = n.attributes.flag("align_corners", false)?;
    let linear = Some(Kernel::Linear);
    let cubic = Some(Kernel::Cubic(-0.75));
    let kernels = [
        ("linear", linear),
        ("bilinear", linear),
        ("cubic", cubic),
        ("bicubic", cubic),
        ("nearest", None),
    ];
    let paddings = [
        ("zeros", Outside::Zeros),
        ("border", Outside::Border),
        ("reflection", Outside::Reflection { corners }),
    ];
    let kernel = n.one_of("mode", &kernels)?;
    let outside = n.one_of("padding_mode", &paddings)?;
    let shape = n.shape(x);
    let grid_shape = n.shape(grid);
    if shape.len() < 3 || grid_shape.len() != shape.len() {
        invalid!("its input and its grid must have the same rank, of at least 3");
    }
    let g = &mut *n.g;
    let rank = shape.len() - 2;
    let output = &grid_shape[1..=rank];
    g.require_equal(&grid_shape[0], &shape[0], "there must be a grid for each image")?;
    g.require_equal(&grid_shape[rank + 1], &rank.into(), "a grid needs a position for each axis")?;
    let grid = g.reshape(grid, [shape[0].clone(), Dim::product(output), rank.into()])?;
    let mut positions = Vec::new();
    for (axis, size) in shape[2..].iter().enumerate() {
        // A grid lists the last axis first, and goes from -1 to 1.
        let at = part(g, grid, 2, rank - 1 - axis)?;
        let at = g.reshape(at, [shape[0].clone(), Dim::product(output)])?;
        positions.push(g.map([at], |[at]| match corners {
            true => (at + 1.0) * 0.5 * &(size - 1),
            false => ((at + 1.0) * size - 1.0) * 0.5,
        })?);
    }
    let values = if kernel.is_some() || g.dtype(x) == DType::Bool { widened(g, x)? } else { x };
    let y = sample(g, values, &positions, kernel, outside)?;
    let y = g.cast(y, g.dtype(x))?;
    Ok(vec![g.reshape(y, [&shape[..2], output].concat())?])
}

fn affine_grid(n: &mut Node) -> Result<Vec<Value>> {
    let theta = n.input(0)?;
    let corners = n.attributes.flag("align_corners", false)?;
    let shape = required("size", n.sizes(1, "size")?)?;
    let Some(image) = shape.get(2..).filter(|image| matches!(image.len(), 2 | 3)) else {
        invalid!("its size must have 4 or 5 values, not {}", shape.len())
    };
    let g = &mut *n.g;
    let rank = image.len();
    let [batch, rows, columns] = sizes_of(g, theta, "matrices")?;
    g.require_equal(&batch, &shape[0], "there must be a matrix for each image")?;
    g.require_equal(&rows, &rank.into(), "a matrix needs a row for each axis")?;
    g.require_equal(&columns, &(rank + 1).into(), "a matrix needs 1 more column than rows")?;
    let column = |g: &mut Builder, at| {
        let column = part(g, theta, 2, at)?;
        let shape = [vec![&batch], vec![&Dim::ONE; rank], vec![&rows]].concat();
        Result::<_>::Ok(g.reshape(column, shape)?)
    };
    let mut grid = column(g, rank)?;
    for (axis, size) in image.iter().enumerate() {
        let at = counting(g, size, rank - axis)?;
        let factor = column(g, rank - 1 - axis)?;
        grid = g.map([grid, at, factor], |[sum, at, factor]| {
            let twice = (at * 2).cast(sum.dtype());
            let at = if corners { twice / &(size - 1).maximum(1) } else { (twice + 1.0) / size };
            sum + (at - 1.0) * factor
        })?;
    }
    Ok(vec![grid])
}

/// Every tap of every window is sampled, and a product applies the filters to those samples.
fn deform_conv(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let weights = n.input(1)?;
    let offsets = n.input(2)?;
    let sizes = kernel_shape(n, weights)?;
    let groups = groups(n)?;
    let sets = positive(n.attributes.int("offset_group")?.unwrap_or(1), "`offset_group`")?;
    let image = spatial(n, x, sizes.len())?;
    let taps = spatial(n, weights, sizes.len())?;
    let windows = declared(n, &sizes)?;
    let rank = sizes.len();
    let counts: Vec<Dim> = windows.iter().zip(&image).map(|(it, size)| it.count(size)).collect();
    let shape = n.shape(x);
    let filters = n.shape(weights).swap_remove(0);
    let mask = n.optional(4);
    let g = &mut *n.g;
    let batch = &shape[0] * sets;
    let tap_count = Dim::product(&taps);
    let area = Dim::product(&counts);

    let split = [std::slice::from_ref(&batch), &taps[..], &[rank.into()], &counts].concat();
    let offsets = g.reshape(offsets, split)?;
    let mut positions = Vec::new();
    for (axis, window) in windows.iter().enumerate() {
        g.require_equal(&taps[axis], &window.size.into(), "the weights must match the window")?;
        let offset = part(g, offsets, rank + 1, axis)?;
        let tap = counting(g, &taps[axis], 2 * rank - axis)?;
        let step = counting(g, &counts[axis], rank - 1 - axis)?;
        let at = g.map([offset, tap, step], |[offset, tap, step]| {
            let plain = step * i64::from(window.stride) + tap * i64::from(window.dilation);
            (plain - &window.pads[0]).cast(offset.dtype()) + offset
        })?;
        positions.push(g.reshape(at, [batch.clone(), &tap_count * &area])?);
    }
    let x = g.reshape(x, [&[batch.clone(), shape[1].floor_div(sets)], &image[..]].concat())?;
    let mut samples = sample(g, x, &positions, Some(Kernel::Linear), Outside::Zeros)?;
    if let Some(mask) = mask {
        let mask = g.reshape(mask, [batch, Dim::ONE, &tap_count * &area])?;
        samples = g.map([samples, mask], |[sample, mask]| sample * mask)?;
    }
    let depth = shape[1].floor_div(groups) * tap_count;
    let samples = g.reshape(samples, [shape[0].clone(), groups.into(), depth.clone(), area])?;
    let weights = g.reshape(weights, [groups.into(), filters.floor_div(groups), depth])?;
    let y = g.matmul(weights, samples)?;
    let y = g.reshape(y, [&[shape[0].clone(), filters], &counts[..]].concat())?;
    Ok(vec![biased(n, 3, y)?])
}
