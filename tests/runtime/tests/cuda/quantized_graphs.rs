//! Graphs of one product with coded weights, or of 8-bit integers. The input of each is `x`.

use streamloom::graph::{Builder, Error, Graph, Value, Window};
use streamloom::{DType, Tensor, bf16, f16};
use streamloom_graph::{CodedWeights, Coding};

pub const FOUR_BITS: Coding = Coding { bits: 4, block: 32, may_round: false };
pub const SHORT_BLOCKS: Coding = Coding { block: 16, ..FOUR_BITS };
pub const EIGHT_BITS: Coding = Coding { bits: 8, block: 64, ..FOUR_BITS };

/// A graph, and an input for it.
pub struct Product {
    pub graph: Graph,
    pub input: Tensor,
}

/// Whole numbers that any of these types holds.
fn tensor(dtype: DType, shape: &[usize]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(1);
    let bytes = (0..shape.iter().product()).map(|_: usize| rng.u8(..));
    let tensor = match dtype {
        DType::U8 => Tensor::new(shape, bytes.collect()),
        DType::I8 => Tensor::new(shape, bytes.map(u8::cast_signed).collect()),
        DType::F16 => Tensor::new(shape, bytes.map(f16::from).collect()),
        DType::BF16 => Tensor::new(shape, bytes.map(bf16::from).collect()),
        _ => Tensor::new(shape, bytes.map(f32::from).collect()),
    };
    tensor.unwrap()
}

fn build(
    dtype: DType,
    shape: &[usize],
    body: impl FnOnce(&mut Builder, Value) -> Result<Value, Error>,
) -> Result<Product, Error> {
    let mut g = Builder::new();
    let x = g.input("x", dtype, shape.iter().copied())?;
    let y = body(&mut g, x)?;
    g.output("y", y)?;
    Ok(Product { graph: g.finish(), input: tensor(dtype, shape) })
}

/// `[m, k]` of `dtype` times `n` lines of codes, whose scales are of that type too.
pub fn coded(
    coding: Coding,
    dtype: DType,
    has_zeros: bool,
    [m, k, n]: [usize; 3],
) -> Result<Product, Error> {
    build(dtype, &[m, k], |g, x| {
        let per_block = [n, k / coding.block as usize];
        let codes = g.constant(tensor(DType::U8, &[n, k * coding.bits as usize / 8]))?;
        let scales = g.constant(tensor(dtype, &per_block))?;
        let zeros = has_zeros.then(|| g.constant(tensor(DType::U8, &per_block))).transpose()?;
        g.coded_matmul(x, CodedWeights { codes, scales, zeros }, coding)
    })
}

/// `x` less `zero`, and int8 weights of `shape`, as a graph that multiplies 8-bit integers widens them.
fn widened(g: &mut Builder, x: Value, zero: u8, shape: &[usize]) -> Result<[Value; 2], Error> {
    let weights = g.constant(tensor(DType::I8, shape))?;
    let zero = g.constant(Tensor::new([0; 0], vec![zero]).unwrap())?;
    let x = g.map([x, zero], |[x, zero]| x.cast(DType::I32) - zero.cast(DType::I32))?;
    Ok([x, g.cast(weights, DType::I32)?])
}

pub fn of_bytes([m, k, n]: [usize; 3]) -> Result<Product, Error> {
    build(DType::U8, &[m, k], |g, x| {
        let [x, weights] = widened(g, x, 0, &[k, n])?;
        g.matmul(x, weights)
    })
}

/// A 3x3 convolution of a square image of bytes, whose channels lie last and whose padding is not zero.
pub fn convolution(side: usize, channels: usize, filters: usize) -> Result<Product, Error> {
    build(DType::U8, &[1, side, side, channels], |g, x| {
        let window = Window { size: 3, stride: 1, dilation: 1, pads: [1.into(), 1.into()] };
        let image = g.transpose(x, &[0, 3, 1, 2])?;
        let [image, weights] = widened(g, image, 9, &[filters, channels, 3, 3])?;
        let y = g.conv(image, weights, 1, &[window.clone(), window])?;
        g.transpose(y, &[0, 2, 3, 1])
    })
}
