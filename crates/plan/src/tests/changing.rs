//! Seeded random graphs over two symbolic sizes, in which offsets, strides and scratch memory all move.
//!
//! The tests that run such graphs on devices include this file too, so it names no crate.

use fastrand::Rng;

use super::{Builder, DType, Graph, Reduction, Tensor, Value};

/// Every input and output is a float32 matrix with this many columns.
pub const WIDTH: usize = 16;
/// Each has any number of rows.
pub const INPUTS: [&str; 2] = ["x0", "x1"];

type Built = Result<Value, Box<dyn std::error::Error>>;

/// A graph of `steps` operations, each on the results of earlier ones. The last three are its outputs.
pub fn graph(seed: u64, steps: usize) -> Graph {
    let mut g = Builder::new();
    let mut rng = Rng::with_seed(seed);
    let mut values = Vec::new();
    for name in INPUTS {
        let rows = g.symbol(&format!("rows of {name}"));
        values.push(g.input(name, DType::F32, [rows, WIDTH.into()]).unwrap());
    }
    for number in 0..steps {
        let x = values[rng.usize(values.len().saturating_sub(3)..values.len())];
        let y = values[rng.usize(..values.len())];
        values.push(step(g.name(&format!("step{number}")), &mut rng, x, y).unwrap());
    }
    for (index, value) in values.into_iter().rev().take(3).enumerate() {
        g.output(&format!("y{index}"), value).unwrap();
    }
    g.finish()
}

fn step(g: &mut Builder, rng: &mut Rng, x: Value, y: Value) -> Built {
    Ok(match rng.u8(..9) {
        0 => {
            let rows = g.shape(x)[0].clone();
            g.map([x], |[x]| x / (x.abs() + &rows) + 0.25)?
        }
        1 => g.concat(&[x, y], 0)?,
        2 => g.slice(x, 0, 1, i64::MAX, rng.i64(1..3))?,
        3 => {
            let reversed = g.slice(x, 0, -1, i64::MIN, -1)?;
            let wide = g.concat(&[x, reversed], 1)?;
            project(g, rng, wide, 2 * WIDTH)?
        }
        4 => {
            let top = g.reduce(y, Reduction::Sum, &[0])?;
            g.map([x, top], |[x, top]| x / (top.abs() + 1.0))?
        }
        5 => attend(g, x, y)?,
        6 => {
            let sums = g.scan(x, Reduction::Sum, 0)?;
            g.map([sums], |[sum]| sum / (sum.abs() + 1.0))?
        }
        // The depth of this product is a number of rows.
        7 => {
            let turned = g.transpose(y, &[1, 0])?;
            let square = g.matmul(turned, y)?;
            let square = g.map([square], |[it]| it / (it.abs() + 1.0) * 0.25)?;
            g.matmul(x, square)?
        }
        _ => project(g, rng, x, WIDTH)?,
    })
}

fn project(g: &mut Builder, rng: &mut Rng, x: Value, depth: usize) -> Built {
    let weights = (0..depth * WIDTH).map(|_| (rng.f32() - 0.5) * 0.5);
    let weights = g.constant(Tensor::new([depth, WIDTH], weights.collect())?)?;
    Ok(g.matmul(x, weights)?)
}

fn attend(g: &mut Builder, queries: Value, memory: Value) -> Built {
    let keys = g.transpose(memory, &[1, 0])?;
    let scores = g.matmul(queries, keys)?;
    let top = g.reduce(scores, Reduction::Max, &[1])?;
    let powers = g.map([scores, top], |[score, top]| (score - top).exp())?;
    let total = g.reduce(powers, Reduction::Sum, &[1])?;
    let shares = g.map([powers, total], |[power, total]| power / total)?;
    Ok(g.matmul(shares, memory)?)
}
