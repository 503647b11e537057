//! What is measured of tensors.

use std::fmt;

use crate::{DType, Result, Tensor, f16};

/// A tensor's type and shape, and the range of its elements.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Range {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<usize>,
    /// The least and the greatest of those that are finite, if any is.
    pub finite: Option<[f64; 2]>,
    /// How many are NaN.
    pub nans: usize,
    /// How many are infinite.
    pub infinities: usize,
    /// How many of those are negative.
    pub negative_infinities: usize,
}

impl Range {
    /// That of `tensor`.
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let shape = tensor.shape().to_vec();
        let mut range = Self {
            dtype: tensor.dtype(),
            shape,
            finite: None,
            nans: 0,
            infinities: 0,
            negative_infinities: 0,
        };
        for value in elements(tensor)? {
            if value.is_finite() {
                let [least, most] = range.finite.unwrap_or([value; 2]);
                range.finite = Some([least.min(value), most.max(value)]);
            }
            range.nans += usize::from(value.is_nan());
            range.infinities += usize::from(value.is_infinite());
            range.negative_infinities += usize::from(value == f64::NEG_INFINITY);
        }
        Ok(range)
    }

    /// Whether every element is finite.
    pub fn is_finite(&self) -> bool {
        self.nans + self.infinities == 0
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        match self.finite {
            Some([least, most]) if matches!(self.dtype, DType::F64) => {
                write!(f, ", from {least:?} to {most:?}")?
            }
            Some(ends) if self.dtype.is_float() => {
                write!(f, ", from {:?} to {:?}", ends[0] as f32, ends[1] as f32)?
            }
            Some([least, most]) => write!(f, ", from {least} to {most}")?,
            None => {}
        }
        for (count, kind) in [(self.nans, "NaN"), (self.infinities, "infinite")] {
            if count > 0 {
                write!(f, ", {count} {kind}")?;
            }
        }
        Ok(())
    }
}

/// The length of their difference over that of `reference`. It is infinite if they differ in shape, or in an element
/// that is not finite.
pub(super) fn relative_error(found: &Tensor, reference: &Tensor) -> Result<f64> {
    if found.shape() != reference.shape() {
        return Ok(f64::INFINITY);
    }
    let mut apart = 0.0;
    let mut whole = 0.0;
    // One of two right results may just overflow where the other does not.
    let limit = if reference.dtype() == DType::F16 { f16::MAX.into() } else { f64::INFINITY };
    for (found, reference) in elements(found)?.into_iter().zip(elements(reference)?) {
        let limit = if found == reference { f64::INFINITY } else { limit };
        let [found, reference] = [found, reference].map(|it| it.clamp(-limit, limit));
        if found.is_finite() && reference.is_finite() {
            apart += (found - reference).powi(2);
            whole += reference.powi(2);
        } else if found != reference && !(found.is_nan() && reference.is_nan()) {
            return Ok(f64::INFINITY);
        }
    }
    Ok(if apart == 0.0 { 0.0 } else { (apart / whole).sqrt() })
}

fn elements(tensor: &Tensor) -> Result<Vec<f64>> {
    // A cast takes every type, but many times as long.
    Ok(match tensor.dtype() {
        DType::F32 => tensor.as_slice::<f32>()?.iter().copied().map(f64::from).collect(),
        DType::F16 => tensor.as_slice::<f16>()?.iter().copied().map(f64::from).collect(),
        _ => tensor.cast(DType::F64)?.as_slice()?.to_vec(),
    })
}
