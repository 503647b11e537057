use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use streamloom_graph::{DType, Scalar, Value};

use super::Table;
use crate::attributes::required;
use crate::node::Node;
use crate::{Result, invalid, tensor, unsupported};

pub(super) const TABLE: Table = &[
    ("Abs", |n| n.map(|[x]| x.abs())),
    ("Add", |n| n.map(|[a, b]| a + b)),
    ("And", |n| n.map(|[a, b]| a & b)),
    ("Cast", cast),
    ("CastLike", cast_like),
    ("Ceil", |n| n.map(|[x]| x.ceil())),
    ("Clip", clip),
    ("Cos", |n| n.map(|[x]| x.cos())),
    ("Div", |n| n.map(|[a, b]| a / b)),
    ("Dropout", dropout),
    ("Elu", elu),
    ("Equal", |n| n.map(|[a, b]| a.equal(b))),
    ("Erf", |n| n.map(|[x]| x.erf())),
    ("Exp", |n| n.map(|[x]| x.exp())),
    ("Floor", |n| n.map(|[x]| x.floor())),
    ("Gelu", gelu),
    ("Greater", |n| n.map(|[a, b]| b.less(a))),
    ("GreaterOrEqual", |n| n.map(|[a, b]| b.less_or_equal(a))),
    ("HardSigmoid", hard_sigmoid),
    ("HardSwish", |n| n.map(|[x]| x * (x / 6.0 + 0.5).min(1.0).max(0.0))),
    ("Identity", |n| n.map(|[x]| x)),
    ("IsNaN", |n| n.map(|[x]| x.is_nan())),
    ("LeakyRelu", leaky_relu),
    ("Less", |n| n.map(|[a, b]| a.less(b))),
    ("LessOrEqual", |n| n.map(|[a, b]| a.less_or_equal(b))),
    ("Log", |n| n.map(|[x]| x.ln())),
    ("Max", |n| fold(n, |[a, b]| a.max(b))),
    ("Mean", mean),
    ("Min", |n| fold(n, |[a, b]| a.min(b))),
    ("Mul", |n| n.map(|[a, b]| a * b)),
    ("Neg", |n| n.map(|[x]| -x)),
    ("Not", |n| n.map(|[x]| !x)),
    ("Or", |n| n.map(|[a, b]| a | b)),
    ("Pow", pow),
    ("PRelu", |n| n.map(|[x, slope]| x.less(0).select(x * slope, x))),
    ("Reciprocal", |n| n.map(|[x]| 1.0 / x)),
    ("Relu", |n| n.map(|[x]| x.max(0))),
    ("Round", |n| n.map(|[x]| x.round())),
    ("Sigmoid", |n| n.map(|[x]| 1.0 / ((-x).exp() + 1.0))),
    ("Sign", |n| {
        n.map(|[x]| x.greater(0).select(x.constant(1), x.less(0).select(x.constant(-1), x)))
    }),
    ("Sin", |n| n.map(|[x]| x.sin())),
    ("Softplus", |n| n.map(|[x]| x.max(0.0) + ((-x.abs()).exp() + 1.0).ln())),
    ("Softsign", |n| n.map(|[x]| x / (x.abs() + 1.0))),
    ("Sqrt", |n| n.map(|[x]| x.sqrt())),
    ("Sub", |n| n.map(|[a, b]| a - b)),
    ("Sum", |n| fold(n, |[a, b]| a + b)),
    ("Tanh", |n| n.map(|[x]| x.tanh())),
    ("Where", |n| n.map(|[condition, a, b]| condition.select(a, b))),
    ("Xor", |n| n.map(|[a, b]| (a | b) & !(a & b))),
];

fn fold(n: &mut Node, join: for<'s> fn([Scalar<'s>; 2]) -> Scalar<'s>) -> Result<Vec<Value>> {
    let inputs = n.all_inputs()?;
    Ok(vec![inputs[1..].iter().try_fold(inputs[0], |a, b| n.g.map([a, *b], join))?])
}

fn mean(n: &mut Node) -> Result<Vec<Value>> {
    let (sum, count) = (fold(n, |[a, b]| a + b)?[0], n.inputs.len() as i64);
    Ok(vec![n.g.map([sum], |[sum]| sum / count)?])
}

fn cast(n: &mut Node) -> Result<Vec<Value>> {
    let to = tensor::dtype(required("to", n.attributes.int("to")?)?)?;
    convert(n, to)
}

fn cast_like(n: &mut Node) -> Result<Vec<Value>> {
    convert(n, n.g.dtype(n.input(1)?))
}

fn convert(n: &mut Node, to: DType) -> Result<Vec<Value>> {
    // Both concern only 8-bit floats.
    n.attributes.ignore("saturate");
    n.attributes.ignore("round_mode");
    Ok(vec![n.g.map([n.input(0)?], |[x]| x.cast(to))?])
}

fn clip(n: &mut Node) -> Result<Vec<Value>> {
    if n.opset < 11 {
        let low = n.attributes.float("min")?.unwrap_or(f32::MIN.into());
        let high = n.attributes.float("max")?.unwrap_or(f32::MAX.into());
        return n.map(|[x]| x.max(low).min(high));
    }
    let mut x = n.input(0)?;
    if let Some(low) = n.optional(1) {
        x = n.g.map([x, low], |[x, low]| x.max(low))?;
    }
    if let Some(high) = n.optional(2) {
        x = n.g.map([x, high], |[x, high]| x.min(high))?;
    }
    Ok(vec![x])
}

fn dropout(n: &mut Node) -> Result<Vec<Value>> {
    n.attributes.ignore("ratio");
    n.attributes.ignore("seed");
    if n.optional(2).is_some_and(|training| n.g.known_floats(training) != Some(vec![0.0])) {
        unsupported!("training mode is not supported");
    }
    let x = n.input(0)?;
    let mask = if n.opset < 10 { n.g.dtype(x) } else { DType::Bool };
    Ok(vec![x, n.filled(1.0, mask, &n.shape(x))?])
}

fn elu(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = n.attributes.float("alpha")?.unwrap_or(1.0);
    n.map(|[x]| x.less(0.0).select((x.exp() - 1.0) * alpha, x))
}

fn gelu(n: &mut Node) -> Result<Vec<Value>> {
    match n.attributes.string("approximate")?.as_deref() {
        None | Some("none") => n.map(|[x]| x * ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5),
        Some("tanh") => {
            n.map(|[x]| x * (((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0) * 0.5)
        }
        Some(other) => invalid!("there is no approximation `{other}`"),
    }
}

fn hard_sigmoid(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = n.attributes.float("alpha")?.unwrap_or(0.2);
    let beta = n.attributes.float("beta")?.unwrap_or(0.5);
    n.map(|[x]| (x * alpha + beta).min(1.0).max(0.0))
}

fn leaky_relu(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = n.attributes.float("alpha")?.unwrap_or(0.01);
    n.map(|[x]| x.less(0.0).select(x * alpha, x))
}

fn pow(n: &mut Node) -> Result<Vec<Value>> {
    let dtype = n.g.dtype(n.input(0)?);
    match n.g.known_floats(n.input(1)?).as_deref() {
        Some([2.0]) => n.map(|[x, _]| x * x),
        Some([3.0]) => n.map(|[x, _]| x * x * x),
        _ if dtype.is_float() => n.map(|[x, exponent]| x.pow(exponent.cast(dtype))),
        _ => unsupported!("powers of {dtype} are not supported, other than squares and cubes"),
    }
}
