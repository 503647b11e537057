//! A product of two quantised factors, as a product of their 8-bit integers.
//!
//! The zeros and the scales move behind it, into its epilogue:
//!
//! ```text
//! Σ (x - x₀)(w - w₀) = Σ x w - w₀ Σ x - x₀ Σ (w - w₀)
//! ```
//!
//! The last sum is a constant. The middle term drops out for symmetric weights, which are the usual ones.

use streamloom_device_api::{DeviceClass, DeviceInfo};
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{DType, Dim, IndexMap, Literal, Node, Op, Reduction, Result, Value};

use super::Weights;
use super::scaled::{Scaled, varies_only_along};
use crate::rewrite::copied;

/// Up to this depth an int32 holds any sum, so it can stand in for a float.
const LONGEST_EXACT: i64 = i32::MAX as i64 / (255 * 255);

/// Node `index` on integers, if its first factor is quantised too, with one zero and one scale.
pub(super) fn multiply(
    old: &OldGraph,
    new: &mut Rewriter,
    index: usize,
    weights: &Weights,
    device: &DeviceInfo,
) -> Result<Option<Value>> {
    let node = &old[index];
    let (source, map) = old.behind_view(old.input(index, 0));
    let Some(input) = Scaled::of(old, source).filter(|input| suits(old, node, input, weights))
    else {
        return Ok(None);
    };
    // A CPU's dot product takes unsigned bytes on one side and signed ones on the other.
    let input_type =
        if device.class == DeviceClass::Cpu { DType::U8 } else { old[input.codes].dtype };
    let x = Side::new(old, new, &input, input_type, &[])?;
    let w = Side::new(old, new, &weights.scaled, DType::I8, &[weights.lines])?;
    let seen = new.view(x.codes, map, old[old.input(index, 0)].shape.clone())?;
    let product = Product { node, x: seen, x_zero: x.zero };

    let (_, map) = old.behind_view(old.input(index, 1));
    // Kernels take the weights as one whole tensor, and not as a view of one of another shape.
    let whole = if let Op::View(_) = new[w.codes].op { copied(new, w.codes) } else { w.codes };
    let seen = new.view(whole, map, old[old.input(index, 1)].shape.clone())?;
    let mut sums = product.times(new, seen, node.shape.clone())?;
    if let Some(zero) = w.zero {
        let row_sums = product.row_sums(new, seen)?;
        let zero = product.per_line(new, zero)?;
        sums = new.map([sums, zero, row_sums], |[sum, zero, row]| sum - zero * row)?;
    }
    if let Some(zero) = x.zero {
        let line_sums = line_sums(new, &w, weights.lines)?;
        let excess = new.map([zero, line_sums], |[zero, line]| zero * line)?;
        let excess = product.per_line(new, excess)?;
        sums = new.map([sums, excess], |[sum, excess]| sum - excess)?;
    }
    let (Some(of_input), Some(of_weights)) = (x.scale, w.scale) else { return Ok(Some(sums)) };
    let scale =
        new.map([of_input, of_weights], |[a, b]| a.cast(DType::F32) * b.cast(DType::F32))?;
    let scale = product.per_line(new, scale)?;
    new.map([sums, scale], |[sum, scale]| sum.cast(DType::F32) * scale).map(Some)
}

fn suits(old: &OldGraph, node: &Node, input: &Scaled, weights: &Weights) -> bool {
    let shape = &old[weights.scaled.codes].shape;
    let depth = Dim::product(shape).floor_div(&shape[weights.lines]);
    let scales = [input.scale, weights.scaled.scale].map(|scale| scale.is_some());
    let is_whole = match node.dtype {
        DType::I32 => scales == [false; 2],
        // Weights of 4 bits would take twice the room as bytes.
        DType::F32 if weights.scaled.has_four_bits(old) => false,
        DType::F32 => scales == [true; 2] && depth.constant() <= Some(LONGEST_EXACT),
        _ => false,
    };
    is_whole
        && input.parameters().all(|it| varies_only_along(old, it, None))
        && weights.scaled.parameters().all(|it| varies_only_along(old, it, Some(weights.lines)))
}

/// A factor in the new graph.
struct Side {
    codes: Value,
    /// As int32. There is none if it is 0.
    zero: Option<Value>,
    scale: Option<Value>,
}

impl Side {
    /// `scaled` with its codes moved into the range of `dtype`, and only the `axes` of its parameters.
    fn new(
        old: &OldGraph,
        new: &mut Rewriter,
        scaled: &Scaled,
        dtype: DType,
        axes: &[usize],
    ) -> Result<Self> {
        let shift = (dtype.int_range().0 - old[scaled.codes].dtype.int_range().0) as i64;
        let mut codes = new.value(scaled.codes);
        if shift != 0 {
            codes = new.map([codes], |[code]| (code.cast(DType::I32) + shift).cast(dtype))?;
        }
        let mut parameter = |index: usize| {
            let value = new.value(index);
            new.pick_axes(value, axes)
        };
        let scale = scaled.scale.map(&mut parameter).transpose()?;
        let zero = match scaled.zero.map(parameter).transpose()? {
            _ if scaled.has_zero(old, -shift) => None,
            Some(zero) => Some(new.map([zero], |[zero]| zero.cast(DType::I32) + shift)?),
            None => {
                let shape: Vec<Dim> =
                    axes.iter().map(|axis| new[codes].shape[*axis].clone()).collect();
                Some(new.filled(Literal::Int(shift), DType::I32, &shape)?)
            }
        };
        Ok(Self { codes, zero, scale })
    }
}

/// `Σ (w - w₀)` for each of the lines along axis `lines`.
fn line_sums(new: &mut Rewriter, weights: &Side, lines: usize) -> Result<Value> {
    let shape = new[weights.codes].shape.clone();
    let mut centred = new.cast(weights.codes, DType::I32)?;
    if let Some(zero) = weights.zero {
        let zero = new.spread(zero, lines, &shape)?;
        centred = new.map([centred, zero], |[code, zero]| code - zero)?;
    }
    let depth: Vec<usize> = (0..shape.len()).filter(|axis| *axis != lines).collect();
    let sums = new.reduce(centred, Reduction::Sum, &depth)?;
    new.pick_axes(sums, &[lines])
}

/// An old product or convolution, with its first factor as integers.
struct Product<'g> {
    node: &'g Node,
    x: Value,
    x_zero: Option<Value>,
}

impl Product<'_> {
    /// The axis of the result along which the lines of weights lie.
    fn lines(&self) -> usize {
        if self.node.op == Op::MatMul { self.node.shape.len() - 1 } else { 1 }
    }

    fn per_line(&self, new: &mut Rewriter, vector: Value) -> Result<Value> {
        new.spread(vector, self.lines(), &self.node.shape)
    }

    /// `Σ x w`. Padding stands for 0, and so reads as `x₀`.
    fn times(&self, new: &mut Rewriter, weights: Value, shape: Vec<Dim>) -> Result<Value> {
        let mut inputs = vec![self.x, weights];
        if let Op::Conv { windows, .. } = &self.node.op
            && windows.iter().flat_map(|window| &window.pads).any(|pad| *pad != 0)
            && let Some(zero) = self.x_zero
        {
            let dtype = new[self.x].dtype;
            inputs.push(new.cast(zero, dtype)?);
        }
        Ok(new.primitive(self.node.op.clone(), inputs, DType::I32, shape))
    }

    /// `Σ x` for each point of the result, of which `weights` is the second factor.
    fn row_sums(&self, new: &mut Rewriter, weights: Value) -> Result<Value> {
        let lines = self.lines();
        let sums = if self.node.op == Op::MatMul {
            let wide = new.cast(self.x, DType::I32)?;
            new.reduce(wide, Reduction::Sum, &[lines])?
        } else {
            let mut filter = new[weights].shape.clone();
            filter[0] = Dim::ONE;
            let ones = new.filled(Literal::Int(1), DType::I8, &filter)?;
            let mut shape = self.node.shape.clone();
            shape[lines] = Dim::ONE;
            self.times(new, ones, shape)?
        };
        let shape = &self.node.shape;
        let repeated = IndexMap::along(shape, shape.len(), |axis| (axis != lines).then_some(axis));
        new.view(sums, repeated, shape.clone())
    }
}
