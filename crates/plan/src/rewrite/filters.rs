//! Computes on a float32 convolution's constant weights once, so that each run computes less.

use streamloom_device_api::{DeviceClass, DeviceInfo, Dialect, Precision};
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{DType, Dim, Graph, Op, Result, Tensor, Value, Window, winograd};

use super::affine;
use super::floats;

pub(super) fn prepare(graph: &Graph, device: &DeviceInfo) -> Result<Graph> {
    let old = OldGraph::new(graph);
    old.rewrite(|new, index| prepared(&old, new, index, device))
}

/// 16-bit weights are left as they are, since scaling or transforming them would round them again.
fn prepared(
    old: &OldGraph,
    new: &mut Rewriter,
    conv: usize,
    device: &DeviceInfo,
) -> Result<Option<Value>> {
    let node = &old[conv];
    let Op::Conv { groups, windows } = &node.op else { return Ok(None) };
    let source = old.input(conv, 1);
    let (Op::Constant(bytes), DType::F32) = (&old[source].op, old[source].dtype) else {
        return Ok(None);
    };
    // Weights that several nodes share stay as one copy.
    if bytes.is_empty() || old.uses(source) > 1 || old.is_shared(source) {
        return Ok(None);
    }
    let x = new.value(old.input(conv, 0));
    let size = |dim: &Dim| dim.constant().expect("a constant has constant sizes") as usize;
    let sizes: Vec<usize> = old[source].shape.iter().map(size).collect();
    let filters = sizes[0];
    let channels = sizes[1];
    let affine = affine::find(old, conv, filters);
    let winograd = *groups == 1
        && new[x].dtype == DType::F32
        && winograd_pays(windows, channels, &node.shape, device)
        && floats(bytes).all(f32::is_finite);
    if affine.is_none() && !winograd {
        return Ok(None);
    }

    let mut weights: Vec<f32> = floats(bytes).collect();
    let depth = weights.len() / filters;
    for (filter, scale) in weights.chunks_mut(depth).zip(affine.iter().flat_map(|it| &it.scales)) {
        filter.iter_mut().for_each(|weight| *weight = (f64::from(*weight) * scale) as f32);
    }
    let (op, weights) = if winograd {
        (
            Op::Winograd(windows.clone()),
            Tensor::new([16, filters, channels], transformed(&weights))?,
        )
    } else {
        (node.op.clone(), Tensor::new(sizes, weights)?)
    };
    let weights = new.constant(weights)?;
    let result = new.primitive(op, vec![x, weights], DType::F32, node.shape.clone());
    if let Some(affine) = affine {
        let shifts = new.constant(Tensor::new([filters], affine.shifts)?)?;
        let shifts = new.spread(shifts, 1, &node.shape)?;
        let shifted = new.map([result, shifts], |[result, shift]| result + shift)?;
        new.replace(affine.last, shifted)?;
    }
    Ok(Some(result))
}

/// F(2x2, 3x3) takes 4 multiplications for each 9, but transforms every input and result, and has 16
/// weights for each 9. So it needs many channels and filters, and many tiles to use each weight on.
fn winograd_pays(windows: &[Window], channels: usize, result: &[Dim], device: &DeviceInfo) -> bool {
    let (fewest_channels, fewest_tiles) = match device.class {
        DeviceClass::Gpu => (64, 196),
        // Its weights are transformed as they are laid out in panels.
        DeviceClass::Cpu => return false,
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
        && device.dialect != Dialect::Host
        && between.constant().is_some_and(fits)
}

/// `[filters, channels, 3, 3]` as `[16, filters, channels]`.
fn transformed(weights: &[f32]) -> Vec<f32> {
    let (kernels, _) = weights.as_chunks::<9>();
    let mut out = vec![0.0; 16 * kernels.len()];
    // A few kernels at a time, so that the 16 planes are written in whole cache lines.
    for (first, batch) in (0..).step_by(64).zip(kernels.chunks(64)) {
        let mut planes = [[0.0; 64]; 16];
        for (index, kernel) in batch.iter().enumerate() {
            for (plane, value) in
                planes.iter_mut().zip(winograd::transformed::<4>(kernel).as_flattened())
            {
                plane[index] = *value;
            }
        }
        for (plane, values) in out.chunks_mut(kernels.len()).zip(&planes) {
            plane[first..][..batch.len()].copy_from_slice(&values[..batch.len()]);
        }
    }
    out
}
