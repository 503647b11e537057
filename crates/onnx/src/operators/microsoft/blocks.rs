//! Weights of a few bits each, with a scale for each block of them.

use streamloom_graph::{Builder, CodedWeights, Coding, DType, Dim, Scalar, Value};

use crate::attributes::required;
use crate::node::{Node, axis};
use crate::operators::compose::with_unit_axes;
use crate::operators::scaled::{Scaled, check_zero, dequantized, over_blocks};
use crate::operators::table::{Table, operator};
use crate::operators::window::positive;
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    operator("GatherBlockQuantized", gather).own_types().inputs(4),
    operator("MatMulNBits", product).own_types().inputs(6),
];

/// The `accuracy_level` at which activations may be rounded to int8.
const INT8_ACCURACY: i64 = 4;

fn bits(n: &mut Node) -> Result<u32> {
    match n.attributes.int("bits")?.unwrap_or(4) {
        bits @ (2 | 4 | 8) => Ok(bits as u32),
        bits => unsupported!("`bits` of {bits} is not supported, only 2, 4 and 8"),
    }
}

/// The zero point of unsigned codes that have none of their own.
fn middle(n: &mut Node, bits: u32) -> Result<Value> {
    n.filled(f64::from(1 << (bits - 1)), DType::U8, &[])
}

/// The first `len` codes in each row of `bytes`, whose last byte may not be full.
fn unpacked(g: &mut Builder, bytes: Value, bits: u32, len: &Dim) -> Result<Value> {
    let codes = g.unpack_bits(bytes, bits)?;
    let last = g.shape(codes).len() - 1;
    Ok(g.slice(codes, last, 0, len, 1)?)
}

fn size(n: &mut Node, name: &str) -> Result<u32> {
    positive(required(name, n.attributes.int(name)?)?, &format!("`{name}`"))
}

fn product(n: &mut Node) -> Result<Vec<Value>> {
    let a = n.input(0)?;
    let depth = Dim::from(size(n, "K")?);
    let width = Dim::from(size(n, "N")?);
    let coding = Coding {
        bits: bits(n)?,
        block: size(n, "block_size")?,
        may_round: n.attributes.int("accuracy_level")? == Some(INT8_ACCURACY),
    };
    if n.attributes.flag("weight_prepacked", false)? {
        unsupported!("`weight_prepacked` is not supported");
    }
    let dtype = n.g.dtype(a);
    let Some(given) = n.shape(a).pop().filter(|_| dtype.is_float()) else {
        invalid!("its first input must hold floats, and have an axis")
    };
    n.g.require_equal(&given, &depth, "the input's last size must be `K`")?;
    let weights = coded_weights(n, &depth, &width, coding)?;
    let y = match n.nonempty(4) {
        Some(blocks) => product_by_index(n, a, weights, coding, blocks)?,
        None => n.g.coded_matmul(a, weights, coding)?,
    };
    let Some(bias) = n.nonempty(5) else { return Ok(vec![y]) };
    let bias = n.g.reshape(bias, [width])?;
    let y = n.g.map([y, bias], |[y, bias]| y.cast(DType::F32) + bias.cast(DType::F32))?;
    Ok(vec![n.g.store_as(y, dtype)?])
}

/// Inputs 1 to 3, with a row for each of `width` columns. Older files give them as vectors.
fn coded_weights(n: &mut Node, depth: &Dim, width: &Dim, coding: Coding) -> Result<CodedWeights> {
    let Coding { bits, block, .. } = coding;
    if !block.is_multiple_of(8 / bits) {
        invalid!("a `block_size` of {block} does not fill whole bytes");
    }
    let codes = n.input(1)?;
    if n.nonempty(1).is_none() {
        unsupported!("weights with no elements are not supported");
    }
    let blocks = depth.ceil_div(block);
    let codes = n.g.reshape(codes, [width, &(&blocks * (block / (8 / bits)))])?;
    let scales = n.g.reshape(n.input(2)?, [width, &blocks])?;
    let zeros = match n.nonempty(3) {
        Some(zeros) if n.g.dtype(zeros) == DType::U8 => {
            let rows = n.g.reshape(zeros, [width, &blocks.ceil_div(8 / bits)])?;
            Some(unpacked(n.g, rows, bits, &blocks)?)
        }
        Some(zeros) => Some(n.g.reshape(zeros, [width, &blocks])?),
        None => None,
    };
    Ok(CodedWeights { codes, scales, zeros })
}

/// The product, where `blocks` says which scale each position along the depth has.
fn product_by_index(
    n: &mut Node,
    a: Value,
    weights: CodedWeights,
    coding: Coding,
    blocks: Value,
) -> Result<Value> {
    let depth = n.shape(a).pop().unwrap_or(Dim::ONE);
    let blocks = n.g.reshape(blocks, [Dim::product(&n.shape(blocks))])?;
    let blocks = n.g.slice(blocks, 0, 0, &depth, 1)?;
    let values = unpacked(n.g, weights.codes, coding.bits, &depth)?;
    let scale = n.g.gather(weights.scales, blocks, 1)?;
    let zero = match weights.zeros {
        Some(zeros) => n.g.gather(zeros, blocks, 1)?,
        None => middle(n, coding.bits)?,
    };
    let rows = dequantized(n.g, Scaled { values, scale, zero }, n.g.dtype(a))?;
    let columns = n.g.transpose(rows, &[1, 0])?;
    Ok(n.g.matmul(a, columns)?)
}

/// Gathers first, so that only what was picked is unpacked.
fn gather(n: &mut Node) -> Result<Vec<Value>> {
    let data = n.input(0)?;
    let scales = n.input(2)?;
    let dtype = n.g.dtype(data);
    let sizes = n.shape(data);
    let rank = sizes.len();
    let along = axis(n.attributes.int("gather_axis")?.unwrap_or(0), rank)?;
    let blocked = axis(n.attributes.int("quantize_axis")?.unwrap_or(1), rank)?;
    let block = match n.attributes.int("block_size")?.unwrap_or(128) {
        // One block is the whole axis.
        0 if dtype.is_float8() => i32::MAX.cast_unsigned(),
        block => positive(block.min(i32::MAX.into()), "`block_size`")?,
    };
    // Only bytes need to be told how many codes they hold.
    let bits = Some(bits(n)?).filter(|_| dtype == DType::U8);
    if bits.is_some() && (along != 0 || blocked != rank - 1 || along == blocked) {
        invalid!("uint8 data must be gathered along its first axis, with blocks along its last");
    }
    if bits.is_none() && !dtype.is_storage_only() {
        invalid!("its data cannot be {dtype}");
    }
    if n.shape(scales).len() != rank {
        invalid!("its data and its scales must have the same rank");
    }

    let (indices, is_inside) = within_range(n.g, n.input(1)?, &sizes[along])?;
    let mut values = picked(n.g, data, indices, along)?;
    if let Some(bits) = bits {
        values = n.g.unpack_bits(values, bits)?;
    }
    let shape = n.shape(values);
    // The indices' axes have taken the place of one.
    let moved = if blocked > along { blocked + shape.len() - rank } else { blocked };
    let mut of_blocks = sizes.clone();
    of_blocks[blocked] = (&sizes[blocked] * (8 / bits.unwrap_or(8))).ceil_div(block);
    let spread = |g: &mut Builder, parameter: Value, bits: Option<u32>| {
        let mut stored = of_blocks.clone();
        stored[blocked] = stored[blocked].ceil_div(8 / bits.unwrap_or(8));
        let parameter = g.broadcast(parameter, &stored)?;
        if along == blocked {
            let blocks = g.map([indices], |[at]| at / i64::from(block))?;
            return picked(g, parameter, blocks, along);
        }
        let mut rows = picked(g, parameter, indices, along)?;
        if let Some(bits) = bits {
            rows = unpacked(g, rows, bits, &of_blocks[blocked])?;
        }
        over_blocks(g, rows, &shape, moved, block)
    };
    let scale = spread(n.g, scales, None)?;
    let zero = match (n.optional(3), bits) {
        (Some(zeros), _) => {
            check_zero(n.g, dtype, zeros)?;
            spread(n.g, zeros, bits)?
        }
        (None, Some(bits)) => middle(n, bits)?,
        (None, None) => n.filled(0.0, dtype, &[])?,
    };
    let y = dequantized(n.g, Scaled { values, scale, zero }, n.g.dtype(scales))?;
    let is_inside = with_unit_axes(n.g, is_inside, 0, rank - along - 1)?;
    Ok(vec![n.g.map([is_inside, y], |[is_inside, y]| is_inside.select(y, 0))?])
}

/// `indices` into `len` entries as int32 counted from the start, with 0 for any that is out of range, and
/// whether each is in range.
fn within_range(g: &mut Builder, indices: Value, len: &Dim) -> Result<(Value, Value)> {
    if !matches!(g.dtype(indices), DType::I32 | DType::I64) {
        invalid!("its indices must be int32 or int64, not {}", g.dtype(indices));
    }
    fn from_start<'a>(at: Scalar<'a>, len: &Dim) -> (Scalar<'a>, Scalar<'a>) {
        let at = at.less(0).select(at + len, at);
        (at, !at.less(0) & at.less(len))
    }
    // Neither reads the other, so each joins a kernel that needs it.
    let is_inside = g.map([indices], |[at]| from_start(at, len).1)?;
    let safe = g.map([indices], |[at]| {
        let (at, is_inside) = from_start(at, len);
        is_inside.select(at.cast(DType::I32), 0)
    })?;
    Ok((safe, is_inside))
}

/// A gather that reads a constant of 4-bit integers where it lies, two to a byte.
fn picked(g: &mut Builder, x: Value, indices: Value, along: usize) -> Result<Value> {
    let Some(bytes) = g.packed_rows(x).filter(|_| along + 1 < g.shape(x).len()) else {
        return Ok(g.gather(x, indices, along)?);
    };
    let bytes = g.gather(bytes, indices, along)?;
    let codes = g.unpack_bits(bytes, 4)?;
    Ok(g.cast(codes, g.dtype(x))?)
}
