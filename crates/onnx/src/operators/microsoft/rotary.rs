//! Rotary embeddings, whose angles come from tables with a row for each position.

use streamloom_graph::{Builder, DType, Dim, Value};

use super::operands::{refuse_flag, rows_at};
use crate::node::Node;
use crate::operators::compose::sizes_of;
use crate::operators::heads::{as_given, rotated, split_heads};
use crate::operators::table::{Table, operator};
use crate::operators::window::positive;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[operator("RotaryEmbedding", rotary).inputs(4)];

/// The rows of the `tables` of cosines and of sines. Only those rows are ever widened.
pub(super) fn angles_at(
    g: &mut Builder,
    tables: [Value; 2],
    positions: Value,
) -> Result<[Value; 2]> {
    let [cos, sin] = tables;
    Ok([rows_at(g, cos, positions, "cosines")?, rows_at(g, sin, positions, "sines")?])
}

fn rotary(n: &mut Node) -> Result<Vec<Value>> {
    refuse_flag(n, "is_packed_batching")?;
    // ONNX Runtime reads it and makes no use of it.
    n.attributes.ignore("scale");
    let interleaved = n.attributes.flag("interleaved", false)?;
    let heads = n.attributes.int("num_heads")?.filter(|heads| *heads != 0);
    let turned = n.attributes.int("rotary_embedding_dim")?.filter(|size| *size != 0);
    let given = n.input(0)?;
    let tables = [n.input(2)?, n.input(3)?];
    let [_, pairs] = sizes_of(n.g, tables[0], "cosines")?;
    let x = match (&n.shape(given)[..], heads, turned) {
        ([_, _, _, _], ..) => given,
        ([_, _, _], Some(heads), _) => {
            split_heads(n.g, given, &positive(heads, "`num_heads`")?.into())?
        }
        // Every feature is turned, so the tables tell how wide a head is.
        ([_, _, width], None, None) => {
            split_heads(n.g, given, &width.floor_div((&pairs * 2).maximum(1)))?
        }
        ([_, _, _], None, Some(_)) => invalid!("`rotary_embedding_dim` needs `num_heads`"),
        (shape, ..) => invalid!("its input must have 3 or 4 axes, not {}", shape.len()),
    };
    let [_, _, len, features] = sizes_of(n.g, x, "input")?;
    let turned = turned.map_or(features, Dim::from);
    n.g.require_equal(&turned, &(pairs * 2), "each pair of features must have one angle")?;
    let positions = positions(n, &len)?;
    let angles = angles_at(n.g, tables, positions)?;
    let y = rotated(n.g, x, angles, interleaved)?;
    Ok(vec![as_given(n.g, y, given)?])
}

/// The position of each of `len` tokens. The input has them all, or else only the first.
fn positions(n: &mut Node, len: &Dim) -> Result<Value> {
    let given = n.input(1)?;
    if n.shape(given).len() == 2 {
        return Ok(given);
    }
    if !matches!(n.g.dtype(given), DType::I32 | DType::I64) {
        invalid!("its positions must be int32 or int64, not {}", n.g.dtype(given));
    }
    let first = n.g.reshape(given, [1, 1])?;
    let steps = n.g.iota(len)?;
    Ok(n.g.map([first, steps], |[first, step]| first + step.cast(first.dtype()))?)
}
