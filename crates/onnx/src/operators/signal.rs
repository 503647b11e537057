//! The operators of Fourier transforms, and the windows and filters around them.

use streamloom_graph::{DType, Dim, IndexMap, Value};

use super::compose::{counting, sizes_of, with_unit_axes};
use super::fourier::{cosine, require_period, transform};
use super::table::{Table, operator};
use crate::axes::Axes;
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("BlackmanWindow", |n| window(n, &[0.42, -0.5, 0.08])),
    operator("DFT", dft),
    operator("HammingWindow", |n| window(n, &[25.0 / 46.0, -21.0 / 46.0])),
    operator("HannWindow", |n| window(n, &[0.5, -0.5])),
    operator("MelWeightMatrix", mel_weights),
    operator("STFT", stft),
];

fn dft(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.shape(n.input(0)?);
    let inverse = n.attributes.flag("inverse", false)?;
    let onesided = n.attributes.flag("onesided", false)?;
    let axis = match n.opset {
        ..20 => vec![n.attributes.int("axis")?.unwrap_or(1).into()],
        _ => n.sizes(2, "axis")?.unwrap_or(vec![(-2).into()]),
    };
    let (Some((parts, sizes)), 1) = (shape.split_last(), axis.len()) else {
        invalid!("it takes one axis, of an input that is not a scalar")
    };
    // The axis may not be known until a run, so the input is seen as what lies before, on and after it.
    let flags = Axes::new(n.g, &axis, shape.len())?.flags(n.g);
    n.g.require_equal(&flags[sizes.len()], &Dim::ZERO, "the last axis cannot be transformed")?;
    let mut split = [Dim::ONE, Dim::ONE, Dim::ONE];
    let mut passed = Dim::ZERO;
    for (size, flag) in sizes.iter().zip(&flags) {
        let places = [Dim::ONE - &passed - flag, flag.clone(), passed.clone()];
        for (product, is_here) in split.iter_mut().zip(places) {
            *product = n.g.abbreviate(is_here.select(&*product * size, &*product));
        }
        passed = n.g.abbreviate(passed + flag);
    }
    let len = match n.optional(1) {
        Some(len) => n.g.read_size(len)?,
        None if inverse && onesided => (&split[1] - 1) * 2,
        None => split[1].clone(),
    };
    let x = n.g.reshape(x, split.iter().chain([parts]))?;
    let x = n.g.transpose(x, &[0, 2, 1, 3])?;
    let y = transform(n.g, x, &len, inverse, onesided)?;
    let [_, _, written, results] = sizes_of(n.g, y, "output")?;
    let y = n.g.transpose(y, &[0, 2, 1, 3])?;
    let sizes =
        sizes.iter().zip(&flags).map(|(size, flag)| n.g.abbreviate(flag.select(&written, size)));
    let shape: Vec<Dim> = sizes.chain([results]).collect();
    Ok(vec![n.g.reshape(y, shape)?])
}

fn stft(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let onesided = n.attributes.flag("onesided", true)?;
    // PyTorch leaves out the last axis of a real signal.
    let x = if n.shape(x).len() == 2 { with_unit_axes(n.g, x, 0, 1)? } else { x };
    let [batch, samples, parts] = sizes_of(n.g, x, "signal")?;
    let step = n.g.read_size(n.input(1)?)?;
    let (len, window) = match (n.optional(3), n.optional(2)) {
        (Some(len), window) => (n.g.read_size(len)?, window),
        (None, Some(window)) => (Dim::product(&n.shape(window)), Some(window)),
        (None, None) => (samples.clone(), None),
    };
    let g = &mut *n.g;
    g.require_at_most(&Dim::ONE, &step, "the step between frames must be at least 1")?;
    g.require_at_most(&len, &samples, "a frame must fit in the signal")?;
    let count = g.abbreviate((samples - &len).floor_div(step.maximum(1)) + 1);
    let shape = vec![batch, count, len.clone(), parts];
    let steps = [(0, Dim::ONE), (1, step), (1, Dim::ONE), (2, Dim::ONE)];
    let map = IndexMap::new(&shape, vec![Dim::ZERO; 3], |axis| Some(steps[axis].clone()));
    let mut frames = g.view(x, map, shape)?;
    if let Some(window) = window {
        let window = g.reshape(window, [&len, &Dim::ONE])?;
        frames = g.map([frames, window], |[x, window]| x * window)?;
    }
    Ok(vec![transform(g, frames, &len, false, onesided)?])
}

fn output_type(n: &mut Node) -> Result<DType> {
    Ok(n.attributes.dtype("output_datatype")?.unwrap_or(DType::F32))
}

/// A sum of cosines that make 0, 1 and more turns over the window, with these amplitudes.
fn window(n: &mut Node, amplitudes: &[f64]) -> Result<Vec<Value>> {
    let len = n.g.read_size(n.input(0)?)?;
    let dtype = output_type(n)?;
    let period = (&len - i64::from(!n.attributes.flag("periodic", true)?)).maximum(1);
    require_period(n.g, &period)?;
    let at = n.g.iota(len)?;
    let precision = if dtype == DType::F64 { dtype } else { DType::F32 };
    Ok(vec![n.g.map([at], |[at]| {
        let first = at.cast(precision).constant(amplitudes[0]);
        let sum = (1..).zip(&amplitudes[1..]).fold(first, |sum, (turns, amplitude): (i64, _)| {
            sum + cosine(at * turns, at.constant(0), &period, precision) * *amplitude
        });
        sum.cast(dtype)
    })?])
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to bins of the spectrum.
fn mel_weights(n: &mut Node) -> Result<Vec<Value>> {
    let bands = n.g.read_size(n.input(0)?)?;
    let len = n.g.read_size(n.input(1)?)?;
    let [rate, low, high] = [2, 3, 4].map(|position| {
        let number = n.required_scalar(position)?;
        Result::<_>::Ok(n.g.cast(number, DType::F32)?)
    });
    let dtype = output_type(n)?;
    let g = &mut *n.g;
    let count = &bands + 2;
    let at = g.iota(&count)?;
    let corners = g.map([at, rate?, low?, high?], |[at, rate, low, high]| {
        // Mels are the logarithm of the frequency plus 700 Hz.
        let growth = ((high + 700.0) / (low + 700.0)).pow(at.cast(DType::F32) / &count);
        let frequency = low + (low + 700.0) * (growth - 1.0);
        (frequency * &(&len + 1) / rate).floor()
    })?;
    let [left, peak, right] = [0, 1, 2].map(|at| g.slice(corners, 0, at, &bands + at, 1));
    let bin = counting(g, len.floor_div(2) + 1, 1)?;
    Ok(vec![g.map([bin, left?, peak?, right?], |[bin, left, peak, right]| {
        let bin = bin.cast(DType::F32);
        let slope =
            bin.less(peak).select((bin - left) / (peak - left), (right - bin) / (right - peak));
        bin.equal(peak).select(bin.constant(1), slope.max(0)).cast(dtype)
    })?])
}
