//! Prepares a convolution's constant weights once, for the kernel that will read them.

use bytes::Bytes;
use streamloom_device_api::{DeviceClass, DeviceInfo, Precision};
use streamloom_graph::{Dim, IndexMap, Op, Value, Window};

use super::{Patch, affine, floats};

/// With fewer filters than this in a group, a kernel reads each filter's weights by themselves.
const FEWEST_INTERLEAVED: usize = 4;

pub(super) fn prepare(patch: &mut Patch, conv: usize, device: &DeviceInfo) {
    let source = patch.input(conv, 1);
    let (Op::Conv { groups, windows }, Op::Constant(bytes)) =
        (patch.nodes[conv].op.clone(), patch.nodes[source].op.clone())
    else {
        return;
    };
    // Weights that several nodes share stay as one copy.
    if bytes.is_empty() || patch.uses[source] > 1 {
        return;
    }
    let shape = patch.nodes[source].shape.clone();
    let [filters, channels] = [0, 1].map(|axis| shape[axis].constant().unwrap_or(1) as usize);
    let scales = affine::extract(patch, conv, filters);
    let winograd =
        groups == 1 && winograd_pays(&windows, channels, &patch.nodes[conv].shape, device);
    // A device's threads read neighbouring filters at once; the CPU's read along each.
    let interleaved =
        device.class != DeviceClass::Cpu && filters / groups as usize >= FEWEST_INTERLEAVED;
    if scales.is_none() && !winograd && !interleaved {
        return;
    }
    let mut weights: Vec<f32> = floats(&bytes).collect();
    let depth = weights.len() / filters;
    for (filter, scale) in weights.chunks_mut(depth).zip(scales.into_iter().flatten()) {
        filter.iter_mut().for_each(|weight| *weight = (f64::from(*weight) * scale) as f32);
    }
    let (weights, shape, axis) = match winograd {
        true => (transformed(&weights), vec![16.into(), filters.into(), channels.into()], 1),
        false => (weights, shape, 0),
    };
    patch.nodes[conv].inputs[1] = match interleaved {
        true => with_axis_last(patch, source, &weights, shape, axis),
        false => patch.constant(source, shape, weights),
    };
    if winograd {
        patch.nodes[conv].op = Op::Winograd(windows);
    }
    // Nothing uses the original now, so its memory can go.
    patch.nodes[source].op = Op::Constant(Bytes::new());
}

/// F(2x2, 3x3) takes 4 multiplications for each 9, but transforms every input and result, and has 16
/// weights for each 9. So it needs many channels and filters, and many tiles to use each weight on.
fn winograd_pays(windows: &[Window], channels: usize, result: &[Dim], device: &DeviceInfo) -> bool {
    let (fewest_channels, fewest_tiles) = match device.class {
        DeviceClass::Gpu => (64, 196),
        DeviceClass::Cpu => (32, 32),
        _ => (32, 16),
    };
    let is_plain = |window: &Window| (window.size, window.stride, window.dilation) == (3, 1, 1);
    let [images, filters, height, width] = result else { return false };
    let tiles = height.ceil_div(2) * width.ceil_div(2);
    // On a device, what lies between the phases is 16 floats for each tile of each channel.
    let between = images * &tiles * filters.maximum(channels) * 64;
    let at_least = |size: &Dim, least: i64| size.constant().is_none_or(|size| size >= least);
    let fits = |bytes: i64| (bytes as u64) < device.limits.max_binding.min(1 << 28);
    windows.iter().all(is_plain)
        && device.precision == Precision::Float32
        && at_least(&filters.minimum(channels), fewest_channels)
        && at_least(&tiles, fewest_tiles)
        && (device.class == DeviceClass::Cpu || between.constant().is_some_and(fits))
}

/// `[filters, channels, 3, 3]` as `[16, filters, channels]`.
fn transformed(weights: &[f32]) -> Vec<f32> {
    let widen = |[a, b, c]: [f64; 3]| [a, (a + b + c) / 2.0, (a - b + c) / 2.0, c];
    let (kernels, _) = weights.as_chunks::<9>();
    let mut out = vec![0.0; 16 * kernels.len()];
    // A few kernels at a time, so that the 16 planes are written in whole cache lines.
    for (first, batch) in (0..).step_by(64).zip(kernels.chunks(64)) {
        let mut planes = [[0.0; 64]; 16];
        for (index, kernel) in batch.iter().enumerate() {
            let rows = [0, 3, 6].map(|row| widen([0, 1, 2].map(|tap| kernel[row + tap].into())));
            for column in 0..4 {
                for (row, value) in widen(rows.map(|row| row[column])).into_iter().enumerate() {
                    planes[4 * row + column][index] = value as f32;
                }
            }
        }
        for (plane, values) in out.chunks_mut(kernels.len()).zip(&planes) {
            plane[first..][..batch.len()].copy_from_slice(&values[..batch.len()]);
        }
    }
    out
}

/// A constant of `shape` whose elements are adjacent in memory along `axis`.
fn with_axis_last(
    patch: &mut Patch,
    like: usize,
    values: &[f32],
    shape: Vec<Dim>,
    axis: usize,
) -> Value {
    let size = |dims: &[Dim]| Dim::product(dims).constant().unwrap_or(1) as usize;
    let (rows, columns) = (size(&shape[axis..=axis]), size(&shape[axis + 1..]));
    let mut moved = vec![0.0; values.len()];
    for (from, to) in values.chunks(rows * columns).zip(moved.chunks_mut(rows * columns)) {
        // A band of rows at a time, which stays in the cache while it is read down its columns.
        for (top, band) in (0..).step_by(16).zip(from.chunks(16 * columns)) {
            for (column, to) in to.chunks_mut(rows).enumerate() {
                to[top..]
                    .iter_mut()
                    .zip(band[column..].iter().step_by(columns))
                    .for_each(|(to, from)| *to = *from);
            }
        }
    }
    let (mut stored, last) = (shape.clone(), shape.len() - 1);
    stored[axis..].rotate_left(1);
    let constant = patch.constant(like, stored, moved);
    let place =
        |outer: usize| Some(if outer == axis { last } else { outer - usize::from(outer > axis) });
    patch.add(like, Op::View(IndexMap::along(&shape, shape.len(), place)), vec![constant], shape)
}
