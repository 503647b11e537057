//! The model, which the build script and the program share. For an ONNX file, both would call `import`.

use streamloom::graph::{Builder, Graph};
use streamloom::{DType, Result, Tensor};

pub const MOST_ROWS: usize = 16;

/// Adds the first half of each row to its second, and squares that.
pub fn graph() -> Result<Graph> {
    let mut g = Builder::new();
    let rows = g.symbol("rows");
    let x = g.input("x", DType::F32, [rows, 4.into()])?;
    let weights = Tensor::new([4, 2], vec![1.0f32, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 1.0])?;
    let weights = g.constant(weights)?;
    let sums = g.matmul(x, weights)?;
    let y = g.map([sums], |[sum]| sum * sum)?;
    g.output("y", y)?;
    Ok(g.finish())
}
