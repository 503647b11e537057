use streamloom_graph::Value;

use super::Table;
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table =
    &[("Gemm", gemm), ("MatMul", |n| Ok(vec![n.g.matmul(n.input(0)?, n.input(1)?)?]))];

fn gemm(n: &mut Node) -> Result<Vec<Value>> {
    let mut factor = |position, transposed| {
        let x = n.input(position)?;
        if n.shape(x).len() != 2 {
            invalid!("input {position} must be a matrix");
        }
        Ok(if n.attributes.flag(transposed, false)? { n.g.transpose(x, &[1, 0])? } else { x })
    };
    let (a, b) = (factor(0, "transA")?, factor(1, "transB")?);
    let (alpha, beta) =
        (n.attributes.float("alpha")?.unwrap_or(1.0), n.attributes.float("beta")?.unwrap_or(1.0));
    let product = n.g.matmul(a, b)?;
    let product = n.g.map([product], |[x]| if alpha == 1.0 { x } else { x * alpha })?;
    let Some(c) = n.optional(2).filter(|_| beta != 0.0) else { return Ok(vec![product]) };
    let c = n.g.broadcast(c, &n.shape(product))?;
    Ok(vec![n.g.map([product, c], |[x, c]| x + if beta == 1.0 { c } else { c * beta })?])
}
