//! Seeded random graphs with views, updates in place, concatenations, scratch memory and status words.
//!
//! The tests that run such graphs on devices include this file too, so it names no crate.

use fastrand::Rng;

use super::{Builder, DType, Graph, Reduction, Tensor, Value};

/// Every input and output is a float32 square of this side.
pub const SIDE: usize = 16;
pub const INPUTS: [&str; 2] = ["x0", "x1"];

/// A graph of `steps` operations, each on the results of earlier ones. No result is dead, and all
/// stay near 1 in size.
pub fn graph(seed: u64, steps: usize) -> Graph {
    let mut it = Generator { g: Builder::new(), rng: Rng::with_seed(seed), values: Vec::new() };
    for name in INPUTS {
        it.values.push((it.g.input(name, DType::F32, [SIDE; 2]).unwrap(), false));
    }
    for step in 0..steps {
        it.g.name(&format!("step{step}"));
        let value = it.step().unwrap();
        it.values.push((value, false));
    }
    for (index, (value, used)) in it.values.into_iter().enumerate() {
        if !used || it.rng.u8(..12) == 0 {
            it.g.output(&format!("y{index}"), value).unwrap();
        }
    }
    it.g.finish()
}

struct Generator {
    g: Builder,
    rng: Rng,
    /// With whether anything uses them.
    values: Vec<(Value, bool)>,
}

impl Generator {
    /// Mostly a recent value, so that old ones die and their memory is wanted again.
    fn pick(&mut self) -> Value {
        let len = self.values.len();
        let oldest = if self.rng.u8(..4) == 0 { 0 } else { len.saturating_sub(4) };
        let (value, used) = &mut self.values[self.rng.usize(oldest..len)];
        *used = true;
        *value
    }

    fn weights(&mut self, rows: usize) -> Tensor {
        let scale = 2.0 / (rows as f32).sqrt();
        let values = (0..rows * SIDE).map(|_| (self.rng.f32() - 0.5) * scale);
        Tensor::new([rows, SIDE], values.collect()).unwrap()
    }

    fn step(&mut self) -> Result<Value, Box<dyn std::error::Error>> {
        let x = self.pick();
        Ok(match self.rng.u8(..12) {
            0 => self.g.map([x], |[x]| x / (x.abs() + 1.0) + 0.25)?,
            1 | 2 => {
                let y = self.pick();
                self.g.map([x, y], |[x, y]| x * 0.75 - y * 0.5)?
            }
            3 => self.g.transpose(x, &[1, 0])?,
            4 => self.g.slice(x, self.rng.usize(..2), -1, i64::MIN, -1)?,
            // Rows through two reshapes. This kernel can often overwrite its input.
            5 | 6 => {
                let flat = self.g.reshape(x, [SIDE * SIDE])?;
                let rows = self.g.reshape(flat, [4, SIDE * SIDE / 4])?;
                let top = self.g.reduce(rows, Reduction::Max, &[1])?;
                let scaled = self.g.map([rows, top], |[x, top]| x / (top.abs() + 0.5))?;
                self.g.reshape(scaled, [SIDE; 2])?
            }
            7 => {
                let y = self.pick();
                let axis = self.rng.usize(..2);
                let weights = self.weights(2 * SIDE);
                let both = self.g.concat(&[x, y], axis)?;
                let weights = self.g.constant(weights)?;
                let wide = if axis == 0 { self.g.transpose(both, &[1, 0])? } else { both };
                self.g.matmul(wide, weights)?
            }
            // One deep row, whose product is split into parts that meet in scratch memory.
            8 => {
                let y = self.pick();
                let weights = self.weights(4 * SIDE * SIDE);
                let tall = self.g.concat(&[x, y, y, x], 0)?;
                let weights = self.g.constant(weights)?;
                let row = self.g.reshape(tall, [1, 4 * SIDE * SIDE])?;
                let bias = self.g.matmul(row, weights)?;
                self.g.map([x, bias], |[x, bias]| x + bias)?
            }
            9 => {
                let rows = (0..SIDE).map(|_| self.rng.i32(0..SIDE as i32));
                let rows = self.g.constant(Tensor::new([SIDE], rows.collect())?)?;
                self.g.gather(x, rows, 0)?
            }
            _ => {
                let weights = self.weights(SIDE);
                let weights = self.g.constant(weights)?;
                self.g.matmul(x, weights)?
            }
        })
    }
}
