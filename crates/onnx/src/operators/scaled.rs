//! Integers that stand for floats, by a scale and a zero point: what the quantised operators share.
//!
//! The planner makes integer and packed kernels of products whose factors are the maps of [`centred`] and
//! [`dequantized`], so every operator that multiplies such values goes through those.

use streamloom_graph::{Builder, DType, Dim, Float8, Reduction, Scalar, Value};

use crate::node::Node;
use crate::{Result, invalid};

/// The floats `(values - zero) * scale`. The scale and the zero point broadcast to the values.
#[derive(Clone, Copy)]
pub(super) struct Scaled {
    pub values: Value,
    pub scale: Value,
    pub zero: Value,
}

/// `x - zero` as int32, for a factor of a product.
pub(super) fn centred(g: &mut Builder, x: Value, zero: Option<Value>) -> Result<Value> {
    if !g.dtype(x).is_integer() {
        invalid!("its factors must be integers, not {}", g.dtype(x));
    }
    let Some(zero) = zero else { return Ok(g.cast(x, DType::I32)?) };
    let shape = g.shape(x).to_vec();
    let zero = g.broadcast(zero, &shape)?;
    Ok(g.map([x, zero], |[x, zero]| x.cast(DType::I32) - zero.cast(DType::I32))?)
}

pub(super) fn dequantized(g: &mut Builder, x: Scaled, to: DType) -> Result<Value> {
    Ok(g.map([x.values, x.scale, x.zero], |[x, scale, zero]| {
        let has_fractions = x.dtype().is_float() || zero.dtype().is_float();
        let exact = if has_fractions { DType::F32 } else { DType::I32 };
        let steps = x.cast(exact) - zero.cast(exact);
        (steps.cast(DType::F32) * scale.cast(DType::F32)).cast(to)
    })?)
}

/// Rounds `steps`, adds `zero`, and saturates to its integer type.
pub(super) fn settled(g: &mut Builder, steps: Value, zero: Value) -> Result<Value> {
    if !g.dtype(zero).is_integer() {
        invalid!("its output's zero point must be an integer, not {}", g.dtype(zero));
    }
    Ok(g.map([steps, zero], |[steps, zero]| {
        (steps.round() + zero.cast(steps.dtype())).cast(zero.dtype())
    })?)
}

/// `x` cast to `to`. If that is an 8-bit float, what is too large for it becomes its greatest value.
pub(super) fn saturated(x: Scalar<'_>, to: DType) -> Scalar<'_> {
    let Some(greatest) = Float8::of(to).map(Float8::greatest) else { return x.cast(to) };
    let x = x.cast(DType::F32);
    // Choices keep the sign of a zero, which a minimum need not.
    let x = x.greater(greatest).select(x.constant(greatest), x);
    x.less(-greatest).select(x.constant(-greatest), x).cast(to)
}

/// `x` as uint8, in steps that just cover its values and 0. Each position in the first `apart` axes has
/// steps of its own.
///
/// A NaN has no part in the range, or it would cost every other element its value.
pub(super) fn fitted_to_bytes(g: &mut Builder, x: Value, apart: usize) -> Result<Scaled> {
    let axes: Vec<usize> = (apart..g.shape(x).len()).collect();
    let mut extreme = |reduction| {
        let numbers = g.map([x], |[x]| x.is_nan().select(x.constant(0), x))?;
        let extreme = g.reduce(numbers, reduction, &axes)?;
        if apart == 0 { g.reshape(extreme, [0; 0]) } else { Ok(extreme) }
    };
    let low = extreme(Reduction::Min)?;
    let high = extreme(Reduction::Max)?;
    let low = g.map([low], |[low]| low.min(0))?;
    let scale = g.map([low, high], |[low, high]| {
        let range = high.max(0) - low;
        range.greater(0).select(range / 255.0, 1)
    })?;
    let zero = g.map([low, scale], |[low, scale]| (-low / scale).round().cast(DType::U8))?;
    let steps = g.map([x, scale], |[x, scale]| x / scale)?;
    Ok(Scaled { values: settled(g, steps, zero)?, scale, zero })
}

/// The float32 matrix product, whose sums are of integers. No scale may vary along the depth.
pub(super) fn product(g: &mut Builder, a: Scaled, b: Scaled) -> Result<Value> {
    let left = centred(g, a.values, Some(a.zero))?;
    let right = centred(g, b.values, Some(b.zero))?;
    let sums = g.matmul(left, right)?;
    let scale = g.map([a.scale, b.scale], |[a, b]| a * b)?;
    rescaled(g, sums, scale)
}

/// Integer `sums` times `scale`, which broadcasts to them.
pub(super) fn rescaled(g: &mut Builder, sums: Value, scale: Value) -> Result<Value> {
    let shape = g.shape(sums).to_vec();
    let scale = g.broadcast(scale, &shape)?;
    Ok(g.map([sums, scale], |[sum, scale]| sum.cast(DType::F32) * scale.cast(DType::F32))?)
}

/// A scale or zero point for each `block` elements along `axis`, repeated through `shape`.
pub(super) fn over_blocks(
    g: &mut Builder,
    parameter: Value,
    shape: &[Dim],
    axis: usize,
    block: u32,
) -> Result<Value> {
    let given = g.shape(parameter)[axis].clone();
    let needed = shape[axis].ceil_div(block);
    g.require_equal(&given, &needed, "there must be a scale for each block")?;
    let positions = g.iota(&shape[axis])?;
    let blocks = g.map([positions], |[at]| at / i64::from(block))?;
    let parameter = g.gather(parameter, blocks, axis)?;
    Ok(g.broadcast(parameter, shape)?)
}

/// `parameter` with no axes, if it is one number.
pub(super) fn scalar_if_single(g: &mut Builder, parameter: Value) -> Result<Value> {
    let is_single = Dim::product(g.shape(parameter)) == 1;
    Ok(if is_single { g.reshape(parameter, [0; 0])? } else { parameter })
}

impl Node<'_, '_> {
    /// The inputs at these positions, as values, a scale and an optional zero point. Either of the last two
    /// is one number, or is shaped to broadcast.
    pub(super) fn scaled(&mut self, [values, scale, zero]: [usize; 3]) -> Result<Scaled> {
        let values = self.input(values)?;
        let scale = scalar_if_single(self.g, self.input(scale)?)?;
        let zero = match self.optional(zero) {
            Some(zero) => scalar_if_single(self.g, zero)?,
            None => self.filled(0.0, self.g.dtype(values), &[])?,
        };
        check_zero(self.g, self.g.dtype(values), zero)?;
        Ok(Scaled { values, scale, zero })
    }
}

/// Fails unless `values` is a type that can be quantised, and `zero` is of it.
pub(super) fn check_zero(g: &Builder, values: DType, zero: Value) -> Result<()> {
    let zero = g.dtype(zero);
    if !(values.is_integer() || values.is_float8()) || zero != values {
        invalid!("it has {values} values and a zero point of {zero}, not one quantised type");
    }
    Ok(())
}
