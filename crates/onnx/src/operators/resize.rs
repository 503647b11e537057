//! Resize and Upsample, which work on one axis after another.

mod change;
mod line;

use streamloom_graph::{Builder, DType, Dim, Reduction, Tensor, Value};

use self::change::{Change, Rounding, Transform};
use self::line::Line;
use super::compose::{blend, counting, number, part, widened, with_unit_axes};
use super::sampling::{Kernel, clamped};
use super::table::{Table, operator};
use crate::attributes::required;
use crate::node::{Node, axis};
use crate::{Result, invalid};

pub(super) const TABLE: Table =
    &[operator("Resize", resize), operator("Upsample", upsample).since(7)];

struct Method {
    /// None for the nearest element.
    kernel: Option<Kernel>,
    transform: Transform,
    rounding: Rounding,
    antialias: bool,
    exclude_outside: bool,
    /// What a crop finds outside the input.
    outside: f64,
}

/// Where in the input each element of the output lies.
#[derive(Clone, Copy)]
struct Positions {
    /// The int32 position at or before it.
    whole: Value,
    /// The distance from there, in the type of the elements.
    fraction: Value,
}

fn upsample(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let linear = Some(Kernel::Linear);
    let method = Method {
        kernel: n.one_of("mode", &[("nearest", None), ("linear", linear), ("bilinear", linear)])?,
        transform: Transform::Asymmetric,
        rounding: Rounding::Legacy,
        antialias: false,
        exclude_outside: false,
        outside: 0.0,
    };
    let scales = match n.opset {
        ..9 => {
            let scales = required("scales", n.attributes.floats("scales")?)?;
            n.g.constant(Tensor::new([scales.len()], scales)?)?
        }
        _ => n.input(1)?,
    };
    let axes: Vec<usize> = (0..n.shape(x).len()).collect();
    let changes = by_scales(n.g, x, &axes, scales)?;
    Ok(vec![method.apply(n.g, x, &changes, None)?])
}

fn resize(n: &mut Node) -> Result<Vec<Value>> {
    if n.opset < 11 {
        return upsample(n);
    }
    let x = n.input(0)?;
    let method = Method::of(n)?;
    let rank = n.shape(x).len();
    let axes: Vec<usize> = match n.attributes.ints("axes")? {
        Some(axes) => axes.iter().map(|it| axis(*it, rank)).collect::<Result<_>>()?,
        None => (0..rank).collect(),
    };
    if (0..axes.len()).any(|at| axes[..at].contains(&axes[at])) {
        invalid!("no axis may be given twice");
    }
    let policies = [("stretch", None), ("not_larger", Some(false)), ("not_smaller", Some(true))];
    let covers = n.one_of("keep_aspect_ratio_policy", &policies)?;
    let changes = match (n.nonempty(2), n.nonempty(3)) {
        (Some(scales), None) => by_scales(n.g, x, &axes, scales)?,
        (None, Some(sizes)) => by_sizes(n.g, x, &axes, sizes, covers)?,
        _ => invalid!("it must have either scales or sizes"),
    };
    let region = match method.transform {
        Transform::Crop => Some(n.g.reshape(n.input(1)?, [2 * axes.len()])?),
        _ => None,
    };
    Ok(vec![method.apply(n.g, x, &changes, region)?])
}

fn element(g: &mut Builder, vector: Value, at: usize) -> Result<Value> {
    let one = part(g, vector, 0, at)?;
    let one = g.reshape(one, [0; 0])?;
    Ok(g.cast(one, DType::F32)?)
}

fn by_scales(g: &mut Builder, x: Value, axes: &[usize], scales: Value) -> Result<Vec<Change>> {
    let sizes: Vec<Dim> = axes.iter().map(|axis| g.shape(x)[*axis].clone()).collect();
    g.require_equal(
        &Dim::product(g.shape(scales)),
        &axes.len().into(),
        "there must be a scale for each axis",
    )?;
    let scales = g.reshape(scales, [axes.len()])?;
    let vector = g.dims(&sizes)?;
    let products = g.map([vector, scales], |[size, scale]| {
        let product = (size.cast(scale.dtype()) * scale).floor().cast(DType::I32);
        scale.greater(0).select(product, -1)
    })?;
    let mut changes = Vec::new();
    for (at, (&axis, from)) in axes.iter().zip(sizes).enumerate() {
        let scale = element(g, scales, at)?;
        // With a plain fraction, a symbolic size needs no arithmetic on floats, and no reading back.
        let fraction = g.known_floats(scale).as_deref().and_then(|it| binary_fraction(it[0]));
        let to = match fraction {
            Some((numerator, denominator)) => (&from * numerator).floor_div(denominator),
            None => g.read_ints(products)?.swap_remove(at),
        };
        g.require_at_most(&Dim::ZERO, &to, "a scale must be greater than 0")?;
        let ratio = fraction.map(|(numerator, denominator)| [numerator.into(), denominator.into()]);
        changes.push(Change { axis, from, to, scale, is_scaled: true, ratio });
    }
    Ok(changes)
}

/// A positive number as a fraction whose denominator is a small power of two, if it is one.
fn binary_fraction(value: f64) -> Option<(i64, i64)> {
    (0..=8).map(|bits| 1 << bits).find_map(|denominator: i64| {
        let numerator = value * denominator as f64;
        (value > 0.0 && numerator.fract() == 0.0).then_some((numerator as i64, denominator))
    })
}

/// With `covers`, the aspect ratio is kept, and the result covers the sizes or else fits in them.
fn by_sizes(
    g: &mut Builder,
    x: Value,
    axes: &[usize],
    sizes: Value,
    covers: Option<bool>,
) -> Result<Vec<Change>> {
    let shape = g.shape(x).to_vec();
    let sizes = g.read_ints(sizes)?;
    if sizes.len() != axes.len() {
        invalid!("it has {} sizes for {} axes", sizes.len(), axes.len());
    }
    let ratios = || sizes.iter().zip(axes).map(|(to, axis)| [to.clone(), shape[*axis].clone()]);
    let common = covers.and_then(|covers| {
        ratios().reduce(|[a, b], [c, d]| {
            let first = &a * &d;
            let second = &c * &b;
            let replace = if covers { first.is_less(second) } else { second.is_less(first) };
            [g.abbreviate(replace.select(c, a)), g.abbreviate(replace.select(d, b))]
        })
    });
    let change = |(&axis, own): (&usize, [Dim; 2])| {
        let [mut to, from] = own.clone();
        let [above, below] = common.clone().unwrap_or(own);
        if common.is_some() {
            to = g.abbreviate((&from * &above * 2 + &below).floor_div((&below * 2).maximum(1)));
        }
        let one = number(g, 1.0)?;
        let scale =
            g.map([one], |[one]| if above == below { one } else { one.constant(&above) / &below })?;
        Ok(Change { axis, from, to, scale, is_scaled: false, ratio: Some([above, below]) })
    };
    axes.iter().zip(ratios()).map(change).collect()
}

impl Method {
    fn of(n: &mut Node) -> Result<Self> {
        let cubic = Kernel::Cubic(n.attributes.float("cubic_coeff_a")?.unwrap_or(-0.75));
        let kernels = [("nearest", None), ("linear", Some(Kernel::Linear)), ("cubic", Some(cubic))];
        let transforms = [
            ("half_pixel", Transform::HalfPixel),
            ("half_pixel_symmetric", Transform::HalfPixelSymmetric),
            ("pytorch_half_pixel", Transform::Pytorch),
            ("align_corners", Transform::AlignCorners),
            ("asymmetric", Transform::Asymmetric),
            ("tf_half_pixel_for_nn", Transform::HalfPixelForNearest),
            ("tf_crop_and_resize", Transform::Crop),
        ];
        let roundings = [
            ("round_prefer_floor", Rounding::HalfDown),
            ("round_prefer_ceil", Rounding::HalfUp),
            ("floor", Rounding::Down),
            ("ceil", Rounding::Up),
        ];
        Ok(Self {
            kernel: n.one_of("mode", &kernels)?,
            transform: n.one_of("coordinate_transformation_mode", &transforms)?,
            rounding: n.one_of("nearest_mode", &roundings)?,
            antialias: n.attributes.flag("antialias", false)?,
            exclude_outside: n.attributes.flag("exclude_outside", false)?,
            outside: n.attributes.float("extrapolation_value")?.unwrap_or(0.0),
        })
    }

    /// `region` holds where a crop starts along each of the axes, and then where it ends.
    fn apply(
        &self,
        g: &mut Builder,
        x: Value,
        changes: &[Change],
        region: Option<Value>,
    ) -> Result<Value> {
        let dtype = g.dtype(x);
        let rank = g.shape(x).len();
        let mut y = if self.kernel.is_some() { widened(g, x)? } else { x };
        let mut cropped = Vec::new();
        // The last axis is the slowest to gather along, so it goes before the others have grown.
        for (at, change) in changes.iter().enumerate().rev() {
            let bounds = match region {
                Some(it) => [element(g, it, at)?, element(g, it, changes.len() + at)?],
                None => [number(g, 0.0)?, number(g, 1.0)?],
            };
            let known = [change.scale, bounds[0], bounds[1]].map(|it| Some(g.known_floats(it)?[0]));
            if known == [1.0, 0.0, 1.0].map(Some) {
                continue;
            }
            if known[0].is_some_and(|scale| self.repeats(change, scale)) {
                y = repeated(g, y, change)?;
                continue;
            }
            if let Some(line) = Line::of(g, self.transform, change)? {
                y = self.along_line(g, y, change, &line)?;
                continue;
            }
            let real = if self.kernel.is_some() { g.dtype(y) } else { DType::F32 };
            let positions = self.float_positions(g, change, bounds, real)?;
            y = match self.kernel {
                Some(kernel) => {
                    let whole = g.map([positions], |[at]| at.floor().cast(DType::I32))?;
                    let fraction = g.map([positions], |[at]| at - at.floor())?;
                    self.interpolate(g, y, change, kernel, Positions { whole, fraction })?
                }
                None => self.nearest(g, y, change, positions)?,
            };
            cropped.extend(region.map(|_| (change, positions)));
        }
        for (change, positions) in cropped {
            let positions = with_unit_axes(g, positions, 0, rank - change.axis - 1)?;
            y = g.map([y, positions], |[y, at]| {
                (at.less(0) | at.greater(&(&change.from - 1))).select(y.constant(self.outside), y)
            })?;
        }
        let rounds = self.kernel.is_some() && !dtype.is_float();
        Ok(g.map([y], |[y]| if rounds { y.round() } else { y }.cast(dtype))?)
    }

    /// Whether each element is simply repeated `scale` times.
    fn repeats(&self, change: &Change, scale: f64) -> bool {
        use {Rounding::*, Transform::*};
        let lines_up = matches!(
            (self.transform, self.rounding),
            (Asymmetric, Down | Legacy) | (HalfPixel | Pytorch, HalfDown | HalfUp)
        );
        let is_whole = scale >= 1.0 && scale.fract() == 0.0;
        self.kernel.is_none() && lines_up && is_whole && change.to == &change.from * scale as i64
    }

    /// Resizes one axis, whose positions are exact.
    fn along_line(&self, g: &mut Builder, x: Value, change: &Change, line: &Line) -> Result<Value> {
        let at = g.iota(&change.to)?;
        let Some(kernel) = self.kernel else {
            let last = (&change.from - 1).maximum(0);
            let indices = g.map([at], |[at]| line.rounded(at, self.rounding).min(&last).max(0))?;
            return Ok(g.gather(x, indices, change.axis)?);
        };
        let whole = g.map([at], |[at]| line.rounded(at, Rounding::Down))?;
        let real = g.dtype(x);
        let fraction = g.map([at, whole], |[at, whole]| line.fraction(at, whole, real))?;
        self.interpolate(g, x, change, kernel, Positions { whole, fraction })
    }

    /// Where in the input each element of the output lies, if a float of the model's decides that.
    fn float_positions(
        &self,
        g: &mut Builder,
        change: &Change,
        bounds: [Value; 2],
        real: DType,
    ) -> Result<Value> {
        let Change { from, to, scale, is_scaled, .. } = change;
        let [start, end] = bounds;
        let at = g.iota(to)?;
        Ok(g.map([at, *scale, start, end], |operands| {
            let [at, scale, start, end] = operands.map(|it| it.cast(real));
            let from = at.constant(from);
            let to = at.constant(to);
            let centred = (at + 0.5) / scale - 0.5;
            let position = match self.transform {
                Transform::HalfPixel => centred,
                Transform::HalfPixelSymmetric => from * 0.5 * (1.0 - to / (scale * from)) + centred,
                Transform::Pytorch => to.greater(1).select(centred, 0),
                Transform::AlignCorners => {
                    // The standard takes the far corner from the size before it is rounded.
                    let to = if *is_scaled { scale * from } else { to };
                    to.greater(1).select(at * (from - 1.0) / (to - 1.0), 0)
                }
                Transform::Asymmetric => at / scale,
                Transform::HalfPixelForNearest => (at + 0.5) / scale,
                Transform::Crop => {
                    let last = from - 1.0;
                    let along = start * last + at * (end - start) * last / (to - 1.0);
                    return to.greater(1).select(along, (start + end) * 0.5 * last);
                }
            };
            scale.equal(1).select(at, position)
        })?)
    }

    fn nearest(&self, g: &mut Builder, x: Value, change: &Change, at: Value) -> Result<Value> {
        let indices = g.map([at, change.scale], |[at, scale]| {
            let rounded = match self.rounding {
                Rounding::HalfDown => (at - 0.5).ceil(),
                Rounding::HalfUp => (at + 0.5).floor(),
                Rounding::Down => at.floor(),
                Rounding::Up => at.ceil(),
                Rounding::Legacy => scale.less(1).select(at.ceil(), at.floor()),
            };
            clamped(rounded, &change.from)
        })?;
        Ok(g.gather(x, indices, change.axis)?)
    }

    fn interpolate(
        &self,
        g: &mut Builder,
        x: Value,
        change: &Change,
        kernel: Kernel,
        Positions { whole, fraction }: Positions,
    ) -> Result<Value> {
        let Change { axis, from, to, scale, .. } = change;
        // Against aliasing, the kernel widens as the axis shrinks. However the size was rounded, the
        // scale is at least `(to - 1/2) / from`.
        let mut reach = Dim::from(kernel.reach());
        if self.antialias && !from.always_at_most(&(to - 1)) {
            let wide = (from * 2 * &reach).ceil_div((to * 2 - 1).maximum(1));
            reach = g.abbreviate(wide.maximum(reach));
        }
        let taps = counting(g, &reach * 2, 1)?;
        let offsets = g.map([taps], |[tap]| tap + 1 - &reach)?;
        let sources = g.map([whole, offsets], |[whole, offset]| whole + offset)?;
        let operands = [sources, offsets, fraction, *scale];
        let mut weights = g.map(operands, |[source, offset, fraction, scale]| {
            let distance = offset.cast(fraction.dtype()) - fraction;
            let scale = scale.cast(fraction.dtype());
            let distance = if self.antialias { distance * scale.min(1) } else { distance };
            let weight = kernel.weight(distance);
            match self.exclude_outside {
                true => (!source.less(0) & source.less(from)).select(weight, 0),
                false => weight,
            }
        })?;
        if self.antialias || self.exclude_outside {
            let total = g.reduce(weights, Reduction::Sum, &[0])?;
            weights = g.map([weights, total], |[weight, total]| weight / total)?;
        }
        let indices = g.map([sources], |[source]| clamped(source, from))?;
        blend(g, x, *axis, indices, weights)
    }
}

/// Each element along the axis, a whole number of times.
fn repeated(g: &mut Builder, x: Value, change: &Change) -> Result<Value> {
    let axis = change.axis;
    let mut shape = g.shape(x).to_vec();
    let times = g.known_floats(change.scale).map_or(1, |scale| scale[0] as i64);
    let with = |size: i64| [&shape[..=axis], &[size.into()], &shape[axis + 1..]].concat();
    let apart = g.reshape(x, with(1))?;
    let copies = g.broadcast(apart, &with(times))?;
    shape[axis] = change.to.clone();
    Ok(g.reshape(copies, shape)?)
}
