//! The 8-bit floats: a sign bit, an exponent and a fraction, in that order.
//!
//! Each conversion is written twice, for the host and as a formula, so each checks the other.

use crate::{DType, Scalar};

const SIGN: i64 = 0x80;

/// How one of the 8-bit floats uses its bits. A code is those below the sign.
#[derive(Clone, Copy)]
pub struct Float8 {
    fraction_bits: i32,
    bias: i32,
    /// The code of the greatest finite value. Any above it are NaN, or first an infinity.
    greatest: i64,
    has_infinity: bool,
    /// If not, the bits that would be -0 are the only NaN.
    has_negative_zero: bool,
}

impl Float8 {
    /// The format of `dtype`, if it is an 8-bit float.
    pub fn of(dtype: DType) -> Option<Self> {
        let (fraction_bits, bias, greatest) = match dtype {
            DType::F8E4M3FN => (3, 7, 0x7e),
            DType::F8E4M3FNUZ => (3, 8, 0x7f),
            DType::F8E5M2 => (2, 15, 0x7b),
            DType::F8E5M2FNUZ => (2, 16, 0x7f),
            _ => return None,
        };
        let has_infinity = dtype == DType::F8E5M2;
        let has_negative_zero = matches!(dtype, DType::F8E4M3FN | DType::F8E5M2);
        Some(Self { fraction_bits, bias, greatest, has_infinity, has_negative_zero })
    }

    /// The greatest finite value.
    pub fn greatest(self) -> f64 {
        self.magnitude(self.greatest)
    }

    fn nan(self) -> i64 {
        if self.has_negative_zero { 0x7f } else { SIGN }
    }

    /// What `code` would stand for if there were no infinity and no NaN.
    fn magnitude(self, code: i64) -> f64 {
        // Subnormal numbers have the exponent of the least normal ones, and no leading 1.
        let exponent = (code >> self.fraction_bits).max(1);
        let significand = code - ((exponent - 1) << self.fraction_bits);
        significand as f64 * power_of_two(exponent as i32 - self.bias - self.fraction_bits)
    }

    pub(crate) fn decode(self, bits: u8) -> f64 {
        let bits = i64::from(bits);
        let code = bits & !SIGN;
        let magnitude = match code - self.greatest {
            _ if bits == self.nan() => f64::NAN,
            ..=0 => self.magnitude(code),
            1 if self.has_infinity => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits == code { magnitude } else { -magnitude }
    }

    /// The nearest value, with ties going to the even code. One that is too large gives an infinity if
    /// there is any, and otherwise NaN.
    pub(crate) fn encode(self, value: f32) -> u8 {
        if value.is_nan() {
            return self.nan() as u8;
        }
        let magnitude = f64::from(value.abs()).min(2.0 * self.greatest());
        // That of a float64, whose 11 bits have a bias of 1023.
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(1 - self.bias);
        let significand = magnitude * power_of_two(self.fraction_bits - exponent);
        let code = i64::from(exponent + self.bias - 1) << self.fraction_bits;
        let code = (code + significand.round_ties_even() as i64).min(self.greatest + 1);
        let has_sign = value.is_sign_negative() && (code != 0 || self.has_negative_zero);
        (if has_sign { code | SIGN } else { code }) as u8
    }

    /// As [`decode`](Self::decode), from uint8 to float32.
    pub(super) fn decoded(self, bits: Scalar<'_>) -> Scalar<'_> {
        let bits = bits.cast(DType::U32);
        let code = bits & (SIGN - 1);
        let fraction_bits = i64::from(self.fraction_bits);
        let doublings = (code >> fraction_bits).max(1) - 1;
        let significand = (code - (doublings << fraction_bits)).cast(DType::F32);
        let least = power_of_two(1 - self.bias - self.fraction_bits);
        let mut magnitude = significand * least * (code.constant(1) << doublings).cast(DType::F32);
        let nan = magnitude.constant(f64::NAN);
        if self.has_infinity {
            magnitude = code.greater(self.greatest).select(nan.constant(f64::INFINITY), magnitude);
        }
        let is_nan = match self.has_negative_zero {
            true => code.greater(self.greatest + i64::from(self.has_infinity)),
            false => bits.equal(SIGN),
        };
        is_nan.select(nan, bits.equal(code).select(magnitude, -magnitude))
    }

    /// As [`encode`](Self::encode), from float32 to uint8.
    pub(super) fn encoded(self, value: Scalar<'_>) -> Scalar<'_> {
        // A formula cannot see a float's bits. So the magnitude, in units of the least normal number,
        // is halved until it is under 2, in five steps of a binary search.
        let mut rest = value.abs().min(2.0 * self.greatest()) * power_of_two(self.bias - 1);
        let mut halvings = value.constant(0);
        for step in [16, 8, 4, 2, 1] {
            let is_under = rest.less(power_of_two(step));
            rest = is_under.select(rest, rest * power_of_two(-step));
            halvings = is_under.select(halvings, halvings + f64::from(step));
        }
        // A significand that rounds up to 2 carries into the exponent by itself.
        let steps = power_of_two(self.fraction_bits);
        let code = (halvings * steps + (rest * steps).round()).cast(DType::I32);
        let code = code.min(self.greatest + 1);
        let has_sign = match self.has_negative_zero {
            // Only its reciprocal tells -0 from 0.
            true => value.less(0) | (1.0 / value).less(0),
            false => value.less(0) & code.greater(0),
        };
        let bits = has_sign.select(code | SIGN, code);
        value.is_nan().select(bits.constant(self.nan()), bits).cast(DType::U8)
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::f16;

    fn formats() -> impl Iterator<Item = Float8> {
        DType::ALL.iter().filter_map(|dtype| Float8::of(*dtype))
    }

    #[test]
    fn the_greatest_values_are_the_standard_ones() {
        assert_eq!(
            Vec::from_iter(formats().map(Float8::greatest)),
            [448.0, 240.0, 57344.0, 57344.0]
        );
    }

    #[test]
    fn e5m2_is_the_upper_half_of_a_float16() {
        let format = Float8::of(DType::F8E5M2).unwrap();
        for bits in 0..=u8::MAX {
            let expected = f16::from_bits(u16::from(bits) << 8).to_f64();
            assert_eq!(format.decode(bits).to_string(), expected.to_string());
        }
    }

    #[test]
    fn every_value_keeps_its_bits_and_ties_go_to_even() {
        for format in formats() {
            for bits in (0..=u8::MAX).filter(|bits| !format.decode(*bits).is_nan()) {
                assert_eq!(format.encode(format.decode(bits) as f32), bits);
            }
            for below in 0..format.greatest as u8 {
                let tie = (format.decode(below) + format.decode(below + 1)) as f32 / 2.0;
                let nearest = [tie.next_down(), tie, tie.next_up()].map(|it| format.encode(it));
                assert_eq!(nearest, [below, below.next_multiple_of(2), below + 1]);
            }
        }
    }
}
