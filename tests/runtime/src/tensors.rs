//! Making tensors up, and comparing them.

use streamloom::{DType, Tensor, f16};

use crate::Outcome;

/// A float32 tensor of values between -1 and 1 that depend only on `seed`.
pub fn seeded(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| rng.f32() * 2.0 - 1.0);
    Tensor::new(shape, values.collect()).expect("one value for each element")
}

/// The elements of a tensor of any type.
pub fn values(tensor: &Tensor) -> Vec<f64> {
    fn each<T: streamloom::Element>(tensor: &Tensor, convert: fn(T) -> f64) -> Vec<f64> {
        tensor.as_slice().expect("the type was matched").iter().copied().map(convert).collect()
    }
    match tensor.dtype() {
        DType::Bool => each::<bool>(tensor, f64::from),
        DType::I32 => each::<i32>(tensor, f64::from),
        DType::I64 => each::<i64>(tensor, |value| value as f64),
        DType::F16 => each::<f16>(tensor, f64::from),
        _ => each::<f32>(tensor, f64::from),
    }
}

/// The L2 norm of the difference over that of `expected`. It is infinite if the two differ in type
/// or shape, or in any element that is not finite.
pub fn relative_error(actual: &Tensor, expected: &Tensor) -> f64 {
    if actual.dtype() != expected.dtype() || actual.shape() != expected.shape() {
        return f64::INFINITY;
    }
    let mut difference = 0.0;
    let mut norm = 0.0;
    for (actual, expected) in values(actual).into_iter().zip(values(expected)) {
        if actual.is_finite() && expected.is_finite() {
            difference += (actual - expected).powi(2);
            norm += expected.powi(2);
        } else if actual != expected && !(actual.is_nan() && expected.is_nan()) {
            return f64::INFINITY;
        }
    }
    if difference == 0.0 { 0.0 } else { f64::sqrt(difference / norm) }
}

/// Fails unless the [`relative_error`] is at most `tolerance`. `what` begins the message.
pub fn check_close(what: &str, actual: &Tensor, expected: &Tensor, tolerance: f64) -> Outcome {
    let error = relative_error(actual, expected);
    if error <= tolerance {
        return Ok(());
    }
    Err(format!("{what}: {actual:?} is {error:e} from the expected {expected:?}").into())
}
