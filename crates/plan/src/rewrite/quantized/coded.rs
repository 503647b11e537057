//! A product of floats and quantised weights, as one that decodes them in registers.

use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{
    BinaryOp, Coding, DType, Dim, IndexMap, Literal, Op, Result, Term, TermId, Value,
};

use super::Weights;
use super::scaled::varies_only_along;
use crate::rewrite::{copied, padded};

/// Lines with one scale are padded to this many weights, which fill whole 16-byte loads.
const LINE_UNIT: u32 = 32;

/// Node `index` with coded weights, if it is a product and their scales change only from block to block.
pub(super) fn multiply(
    old: &OldGraph,
    new: &mut Rewriter,
    index: usize,
    weights: &Weights,
) -> Result<Option<Value>> {
    let node = &old[index];
    let scaled = &weights.scaled;
    let (Op::MatMul, DType::F32, Some(scale)) = (&node.op, node.dtype, scaled.scale) else {
        return Ok(None);
    };
    let axes = [weights.lines, 1 - weights.lines];
    let [lines, depth] = axes.map(|axis| old[scaled.codes].shape[axis].clone());
    let Some(coding) = coding(old, weights, &depth) else { return Ok(None) };
    let middle = i64::from(coding.middle());
    let shift = if old[scaled.codes].dtype.is_signed() { middle } else { 0 };

    let codes = new.value(scaled.codes);
    let codes = new.pick_axes(codes, &axes)?;
    let codes = packed(new, codes, shift, coding.bits)?;
    let codes = padded(new, codes, 1, coding.bytes(&depth))?;
    let per_block = [lines, coding.blocks(&depth)];
    let parameter = |new: &mut Rewriter, index: usize| {
        if let Some((table, _)) = blocked(old, index, axes[1]) {
            let table = new.value(table);
            return new.pick_axes(table, &axes);
        }
        let spread = new.value(index);
        let per_line = new.pick_axes(spread, &axes[..1])?;
        new.spread(per_line, 0, &per_block)
    };
    let scales = parameter(new, scale)?;
    let mut inputs = vec![new.value(old.input(index, 0)), codes, copied(new, scales)];
    match scaled.zero {
        _ if scaled.has_zero(old, middle - shift) => {}
        Some(zero) => {
            let zeros = parameter(new, zero)?;
            // The zero of signed 4-bit codes may lie further below 0 than they are shifted.
            let dtype = if shift > 0 && coding.bits == 4 { DType::F16 } else { DType::U8 };
            inputs.push(new.map([zeros], |[zero]| (zero.cast(DType::I32) + shift).cast(dtype))?);
        }
        None => inputs.push(new.filled(Literal::Int(shift), DType::U8, &per_block)?),
    }
    Ok(Some(new.primitive(Op::CodedMatMul(coding), inputs, DType::F32, node.shape.clone())))
}

fn coding(old: &OldGraph, weights: &Weights, depth: &Dim) -> Option<Coding> {
    let depth = u32::try_from(depth.constant()?).ok()?;
    let mut block = None;
    for parameter in weights.scaled.parameters() {
        if !varies_only_along(old, parameter, Some(weights.lines)) {
            let (_, len) = blocked(old, parameter, 1 - weights.lines)?;
            (*block.get_or_insert(len) == len).then_some(())?;
        }
    }
    let whole = depth.next_multiple_of(LINE_UNIT);
    let block = block.map_or(whole, |block| block.min(whole));
    let bits = if depth.is_multiple_of(2) && weights.scaled.has_four_bits(old) { 4 } else { 8 };
    let has_plain_scales = old[weights.scaled.scale?].dtype != DType::F64;
    Some(Coding { bits, block, may_round: false }).filter(|it| it.has_kernels() && has_plain_scales)
}

/// If matrix `index` repeats each entry of a table along `axis`, the table and how many times.
fn blocked(old: &OldGraph, index: usize, axis: usize) -> Option<(usize, u32)> {
    let node = &old[index];
    let others = IndexMap::along(&node.shape, 2, |outer| (outer != axis).then_some(outer));
    (node.op == Op::Gather { axis, map: others }).then_some(())?;
    let (indices, map) = old.behind_view(old.input(index, 1));
    (map == IndexMap::along(&node.shape, 1, |outer| (outer == axis).then_some(0))).then_some(())?;
    let Op::Map { formula, result: TermId(2) } = &old[indices].op else { return None };
    let [(Term::Leaf(0), _), (Term::Literal(len), _), (quotient, _)] = formula.terms() else {
        return None;
    };
    let len = u32::try_from(len.as_i64()).ok().filter(|len| *len > 0)?;
    let table = old.input(index, 0);
    let mut shape = node.shape.clone();
    shape[axis] = shape[axis].ceil_div(len);
    let repeats = *quotient == Term::Binary(BinaryOp::Div, TermId(0), TermId(1))
        && old[old.input(indices, 0)].op == Op::Iota
        && old[table].shape == shape;
    repeats.then_some((table, len))
}

/// The matrix `codes` plus `shift`, with as many in a byte as fit.
fn packed(new: &mut Rewriter, codes: Value, shift: i64, bits: u32) -> Result<Value> {
    if bits == 8 {
        return new.map([codes], |[code]| (code.cast(DType::I32) + shift).cast(DType::U8));
    }
    let even = new.slice(codes, 1, 0, i64::MAX, 2)?;
    let odd = new.slice(codes, 1, 1, i64::MAX, 2)?;
    new.map([even, odd], |codes| {
        let [low, high] = codes.map(|code| code.cast(DType::I32) + shift);
        (low | (high << 4)).cast(DType::U8)
    })
}
