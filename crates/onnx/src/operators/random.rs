//! Random operators. Each number is a hash of a key, the element's position and the number of runs so
//! far, so it is the same on every backend and under every schedule. The key is the node's seed, or
//! else follows from the session's.

use std::f64::consts::TAU;

use streamloom_graph::{DType, Dim, Graph, Reduction, Scalar, Tensor, Value};

use super::table::{Table, operator};
use crate::attributes::required;
use crate::node::Node;
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    operator("Bernoulli", bernoulli).own_types(),
    operator("Dropout", dropout).own_types(),
    operator("Multinomial", multinomial),
    operator("RandomNormal", |n| shaped(n).and_then(|form| normal(n, form))),
    operator("RandomNormalLike", |n| like(n).and_then(|form| normal(n, form))).own_types(),
    operator("RandomUniform", |n| shaped(n).and_then(|form| uniform(n, form))),
    operator("RandomUniformLike", |n| like(n).and_then(|form| uniform(n, form))).own_types(),
];

/// The variable that counts runs. Only a model that draws random numbers has it.
const STEP: &str = "random_step";

/// What the random nodes of one model share.
#[derive(Default)]
pub(crate) struct Generator {
    /// Whether the present node is in a branch or loop, which cannot have a variable.
    pub is_nested: bool,
    step: Option<Value>,
    session_seed: Option<Value>,
    /// How many nodes have been given a key for want of a seed.
    unseeded: u32,
}

/// Threefry-2x32 with 20 rounds (Salmon et al., 2011), which needs no wide multiplication.
fn threefry<'s>(key: [Scalar<'s>; 2], [mut a, mut b]: [Scalar<'s>; 2]) -> [Scalar<'s>; 2] {
    const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    a = a + keys[0];
    b = b + keys[1];
    for group in 1..=5 {
        for bits in ROTATIONS[(group - 1) % 2] {
            a = a + b;
            b = ((b << bits) | (b >> (32 - bits))) ^ a;
        }
        a = a + keys[group % 3];
        b = b + (keys[(group + 1) % 3] + group as i64);
    }
    [a, b]
}

/// A number from 0 up to but not including 1, which `dtype` holds exactly.
fn fraction(word: Scalar, dtype: DType) -> Scalar {
    let (bits, real) = match dtype {
        DType::BF16 => (8, DType::F32),
        DType::F16 => (11, DType::F32),
        DType::F64 => (32, DType::F64),
        _ => (24, DType::F32),
    };
    (word >> i64::from(32 - bits)).cast(real) * 0.5f64.powi(bits)
}

/// A tensor each of whose elements is a `function` of two random words.
fn draw(
    n: &mut Node,
    seed: Option<u64>,
    shape: &[Dim],
    function: impl for<'s> FnOnce([Scalar<'s>; 2]) -> Scalar<'s>,
) -> Result<Value> {
    let generator = &mut n.context.random;
    if generator.is_nested {
        unsupported!("random numbers inside a branch or loop are not supported");
    }
    let step = generator.step.map_or_else(|| n.g.step_counter(STEP), Ok)?;
    generator.step = Some(step);
    let key = match seed {
        Some(seed) => n.g.constant(Tensor::scalar(seed.cast_signed()))?,
        None => key_from_session(n)?,
    };
    let low = n.g.cast(key, DType::U32)?;
    let high = n.g.map([key], |[key]| (key >> 32).cast(DType::U32))?;
    let positions = n.g.iota(Dim::product(shape))?;
    let positions = n.g.reshape(positions, shape)?;
    Ok(n.g.map([low, high, positions, step], |[low, high, position, step]| {
        function(threefry([low, high], [position, step].map(|word| word.cast(DType::U32))))
    })?)
}

/// An int64 key that no other node of the model has.
fn key_from_session(n: &mut Node) -> Result<Value> {
    /// Its multiples lie far apart, so that sessions with neighbouring seeds share no key.
    const SPACING: i64 = 0x1e37_79b9_7f4a_7c15;
    let generator = &mut n.context.random;
    let declare = || n.g.variable(Graph::RANDOM_SEED, Tensor::scalar(0i64));
    let seed = generator.session_seed.map_or_else(declare, Ok)?;
    generator.session_seed = Some(seed);
    generator.unseeded += 1;
    let offset = SPACING.wrapping_mul(generator.unseeded.into());
    Ok(n.g.map([seed], |[seed]| seed + offset)?)
}

fn seed(n: &mut Node) -> Result<Option<u64>> {
    Ok(n.attributes.float("seed")?.map(|seed| (seed as f32).to_bits().into()))
}

/// The type and shape of a result.
type Form = (DType, Vec<Dim>);

fn shaped(n: &mut Node) -> Result<Form> {
    let shape = required("shape", n.attributes.ints("shape")?)?;
    let dtype = n.attributes.dtype("dtype")?.unwrap_or(DType::F32);
    Ok((dtype, shape.into_iter().map(Dim::from).collect()))
}

fn like(n: &mut Node) -> Result<Form> {
    let x = n.input(0)?;
    Ok((n.attributes.dtype("dtype")?.unwrap_or(n.g.dtype(x)), n.shape(x)))
}

fn draw_floats(
    n: &mut Node,
    (dtype, shape): Form,
    function: impl for<'s> FnOnce([Scalar<'s>; 2]) -> Scalar<'s>,
) -> Result<Vec<Value>> {
    if !dtype.is_float() {
        invalid!("its result must be a float, not {dtype}");
    }
    let seed = seed(n)?;
    Ok(vec![draw(n, seed, &shape, |words| function(words).cast(dtype))?])
}

fn uniform(n: &mut Node, form: Form) -> Result<Vec<Value>> {
    let low = n.attributes.float("low")?.unwrap_or(0.0);
    let dtype = form.0;
    let high = n.attributes.float("high")?.unwrap_or(1.0);
    draw_floats(n, form, |[word, _]| fraction(word, dtype) * (high - low) + low)
}

/// The Box-Muller transform.
fn normal(n: &mut Node, form: Form) -> Result<Vec<Value>> {
    let mean = n.attributes.float("mean")?.unwrap_or(0.0);
    let scale = n.attributes.float("scale")?.unwrap_or(1.0);
    let dtype = form.0;
    draw_floats(n, form, |words| {
        let [height, turn] = words.map(|word| fraction(word, DType::F32));
        let radius = ((1.0 - height).ln() * -2.0).sqrt();
        let standard = radius * ((turn - 0.5) * TAU).cos();
        standard.cast(if dtype == DType::F64 { dtype } else { DType::F32 }) * scale + mean
    })
}

fn fractions(n: &mut Node, seed: Option<u64>, shape: &[Dim]) -> Result<Value> {
    draw(n, seed, shape, |[word, _]| fraction(word, DType::F32))
}

fn bernoulli(n: &mut Node) -> Result<Vec<Value>> {
    let (dtype, shape) = like(n)?;
    let seed = seed(n)?;
    let drawn = fractions(n, seed, &shape)?;
    Ok(vec![
        n.g.map([drawn, n.input(0)?], |[drawn, p]| drawn.less(p.cast(DType::F32)).cast(dtype))?,
    ])
}

fn multinomial(n: &mut Node) -> Result<Vec<Value>> {
    let logits = n.g.cast(n.input(0)?, DType::F32)?;
    let seed = seed(n)?;
    let samples = Dim::from(n.attributes.int("sample_size")?.unwrap_or(1));
    let dtype = n.attributes.dtype("dtype")?.unwrap_or(DType::I32);
    let [batch, classes] = &n.shape(logits)[..] else { invalid!("its input must be a matrix") };
    n.g.require_at_most(&Dim::ONE, classes, "there must be a class to draw")?;
    let largest = n.g.reduce(logits, Reduction::Max, &[1])?;
    let weights = n.g.map([logits, largest], |[x, largest]| (x - largest).exp())?;
    let ends = n.g.scan(weights, Reduction::Sum, 1)?;
    let ends = n.g.reshape(ends, [batch, &Dim::ONE, classes])?;
    let total = n.narrow(ends, 2, &(classes - 1), &Dim::ONE, 1)?;
    let drawn = fractions(n, seed, &[batch.clone(), samples.clone(), Dim::ONE])?;
    let passed = n.g.map([ends, drawn, total], |[end, drawn, total]| {
        end.less_or_equal(drawn * total).cast(DType::I32)
    })?;
    let class = n.g.reduce(passed, Reduction::Sum, &[2])?;
    let class = n.g.reshape(class, [batch, &samples])?;
    Ok(vec![n.g.cast(class, dtype)?])
}

/// The share of elements that a dropout drops, unless that is known to be none.
fn dropped_share(n: &mut Node) -> Result<Option<Value>> {
    if n.opset < 12 {
        let ratio = n.attributes.float("ratio")?.unwrap_or(0.5);
        let is_training = n.opset < 7 && !n.attributes.flag("is_test", false)?;
        return (is_training && ratio != 0.0).then(|| n.filled(ratio, DType::F32, &[])).transpose();
    }
    let is_off = |n: &Node, x: Value| n.g.known_floats(x) == Some(vec![0.0]);
    let Some(training) = n.scalar(2)?.filter(|it| !is_off(n, *it)) else { return Ok(None) };
    let ratio = n.scalar(1)?.map_or_else(|| n.filled(0.5, DType::F32, &[]), Ok)?;
    let share = n.g.map([training, ratio], |[on, ratio]| on.select(ratio.cast(DType::F32), 0))?;
    Ok(Some(share).filter(|_| !is_off(n, ratio)))
}

fn dropout(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let seed = n.attributes.int("seed")?.map(i64::cast_unsigned);
    let dtype = n.g.dtype(x);
    let shape = n.shape(x);
    let mask = if n.opset < 10 { dtype } else { DType::Bool };
    let Some(share) = dropped_share(n)? else { return Ok(vec![x, n.filled(1.0, mask, &shape)?]) };
    let drawn = fractions(n, seed, &shape)?;
    let kept = n.g.map([share, drawn], |[share, drawn]| share.less_or_equal(drawn))?;
    let real = if dtype.is_half() { DType::F32 } else { dtype };
    let y = n.g.map([x, kept, share], |[x, kept, share]| {
        kept.select(x.cast(real) * (1.0 / (1.0 - share.cast(real))), 0).cast(dtype)
    })?;
    Ok(vec![y, n.g.cast(kept, mask)?])
}
