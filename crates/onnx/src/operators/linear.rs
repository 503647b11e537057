//! Matrix products and determinants.

use streamloom_graph::{Dim, Reduction, Value};

use super::selection::position_of_extreme;
use super::table::{Table, operator};
use crate::node::{Node, fixed};
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    operator("Det", determinant),
    operator("Gemm", gemm),
    operator("MatMul", |n| Ok(vec![n.g.matmul(n.input(0)?, n.input(1)?)?])),
];

/// Each row of a determinant costs a few kernels.
pub(super) const MAX_DETERMINANT: i64 = 64;

pub(super) fn gemm(n: &mut Node) -> Result<Vec<Value>> {
    let mut factor = |position, transposed| {
        let x = n.input(position)?;
        if n.shape(x).len() != 2 {
            invalid!("input {position} must be a matrix");
        }
        Ok(if n.attributes.flag(transposed, false)? { n.g.transpose(x, &[1, 0])? } else { x })
    };
    let a = factor(0, "transA")?;
    let b = factor(1, "transB")?;
    let alpha = n.attributes.float("alpha")?.unwrap_or(1.0);
    let beta = n.attributes.float("beta")?.unwrap_or(1.0);
    if !n.g.dtype(a).is_float() && (alpha.fract() != 0.0 || beta.fract() != 0.0) {
        unsupported!("scaling integers by a fraction is not supported");
    }
    if n.opset < 7 {
        // Without it the shapes are equal, and broadcasting changes nothing.
        n.attributes.ignore("broadcast");
    }
    let product = n.g.matmul(a, b)?;
    let product = n.g.map([product], |[x]| if alpha == 1.0 { x } else { x * alpha })?;
    let Some(c) = n.optional(2).filter(|_| beta != 0.0) else { return Ok(vec![product]) };
    let c = n.g.broadcast(c, &n.shape(product))?;
    Ok(vec![n.g.map([product, c], |[x, c]| x + if beta == 1.0 { c } else { c * beta })?])
}

/// Gaussian elimination with partial pivoting. Each step leaves a matrix that is one smaller.
fn determinant(n: &mut Node) -> Result<Vec<Value>> {
    let mut matrix = n.input(0)?;
    let [batch @ .., height, width] = &n.shape(matrix)[..] else {
        invalid!("its input must have at least 2 axes")
    };
    let side = n.g.require_equal(height, width, "a determinant needs a square matrix")?;
    let side = fixed(&side, "the size of its matrices")?;
    if side > MAX_DETERMINANT {
        unsupported!("matrices of more than {MAX_DETERMINANT} rows are not supported");
    }
    let rows = batch.len();
    let columns = batch.len() + 1;
    let first = |n: &mut Node, x, axis| n.narrow(x, axis, &Dim::ZERO, &Dim::ONE, 1);
    let mut product = n.filled(1.0, n.g.dtype(matrix), &[batch, &[Dim::ONE; 2]].concat())?;
    for left in (0..side).rev().map(Dim::from) {
        let rest = |n: &mut Node, x, axis| n.narrow(x, axis, &Dim::ONE, &left, 1);
        let top = first(n, matrix, rows)?;
        let column = first(n, matrix, columns)?;
        let magnitudes = n.g.map([column], |[x]| x.abs())?;
        let best = position_of_extreme(n, magnitudes, Reduction::Max, rows, false)?;
        let picks = n.g.broadcast(best, &n.shape(top))?;
        let chosen = n.g.gather_elements(matrix, picks, rows)?;
        let pivot = first(n, chosen, columns)?;
        product = n.g.map([product, pivot, best], |[product, pivot, best]| {
            product * best.equal(0).select(pivot, -pivot)
        })?;
        let others = rest(n, matrix, rows)?;
        let at = n.positions(&n.shape(others), rows)?;
        let others = n.g.map([others, top, at, best], |[own, top, at, best]| {
            (at + 1).equal(best).select(top, own)
        })?;
        let terms = [
            rest(n, others, columns)?,
            first(n, others, columns)?,
            rest(n, chosen, columns)?,
            pivot,
        ];
        matrix = n.g.map(terms, |[x, leading, chosen, pivot]| {
            pivot.equal(0).select(x, x - leading / pivot * chosen)
        })?;
    }
    Ok(vec![n.g.reshape(product, batch)?])
}
