//! Floating-point instructions. The approximate ones are computed as exactly as the host can.

use super::lanes::{Compute, Register, lanewise};
use super::types::{Opcode, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn take(opcode: &mut Opcode) -> Self {
        match opcode.take_any(&["rn", "rz", "rm", "rp"]) {
            Some("rz") => Self::Zero,
            Some("rm") => Self::Down,
            Some("rp") => Self::Up,
            _ => Self::Nearest,
        }
    }

    /// Rounds `value + error`, where `error` is too small for `value` to hold.
    #[inline(always)]
    pub fn narrow(self, value: f64, error: f64) -> f32 {
        let near = value as f32;
        let excess = (value - f64::from(near)) + error;
        match self {
            Self::Down if excess < 0.0 => near.next_down(),
            Self::Up if excess > 0.0 => near.next_up(),
            Self::Zero if excess < 0.0 && near > 0.0 => near.next_down(),
            Self::Zero if excess > 0.0 && near < 0.0 => near.next_up(),
            _ => near,
        }
    }

    /// Rounds the exact sum, in a direction other than the nearest.
    #[inline(always)]
    fn add(self, a: f64, b: f64) -> f32 {
        // Terms that cancel give -0 when rounding down.
        let sum = if self == Self::Down { -(-a - b) } else { a + b };
        let part = sum - a;
        self.narrow(sum, (a - (sum - part)) + (b - part))
    }
}

pub trait Float: Copy + 'static {
    fn get(lane: u64) -> Self;
    fn put(self) -> u64;
    /// Zero in place of a subnormal number.
    fn flush(self) -> Self;
    /// Clamped between 0 and 1, with 0 for a NaN.
    fn saturate(self) -> Self;
}

/// The suffixes `.ftz` and `.sat`.
#[derive(Clone, Copy)]
struct Modifiers {
    flush: bool,
    saturate: bool,
}

impl Modifiers {
    fn map<T: Float, const N: usize>(
        self,
        r: &[Register],
        f: impl Fn([T; N]) -> T + Copy + Send + Sync + 'static,
    ) -> Option<Compute> {
        if !self.flush && !self.saturate {
            return lanewise(r, move |x: [u64; N]| f(std::array::from_fn(|i| T::get(x[i]))).put());
        }
        lanewise(r, move |x: [u64; N]| {
            let flush = |x: T| if self.flush { x.flush() } else { x };
            let result = flush(f(x.map(|x| flush(T::get(x)))));
            if self.saturate { result.saturate().put() } else { result.put() }
        })
    }
}

pub fn decode(opcode: &mut Opcode, ty: Type, r: &[Register]) -> Option<Compute> {
    let m = Modifiers { flush: opcode.take("ftz"), saturate: opcode.take("sat") };
    opcode.take_any(&["approx", "full"]);
    match (ty.bits, Rounding::take(opcode)) {
        (32, Rounding::Nearest) => single(opcode, m, r),
        (64, Rounding::Nearest) => double(opcode, m, r),
        (32, to) => {
            let wide = f64::from;
            match opcode.name {
                "add" => m.map(r, move |[a, b]| to.add(wide(a), wide(b))),
                "sub" => m.map(r, move |[a, b]| to.add(wide(a), -wide(b))),
                "mul" => m.map(r, move |[a, b]| to.narrow(wide(a) * wide(b), 0.0)),
                "fma" => m.map(r, move |[a, b, c]| to.add(wide(a) * wide(b), wide(c))),
                _ => None,
            }
        }
        _ => None,
    }
}

macro_rules! precision {
    ($decode:ident, $float:ty, $bits:ty) => {
        impl Float for $float {
            #[inline(always)]
            fn get(lane: u64) -> Self {
                Self::from_bits(lane as $bits)
            }

            #[inline(always)]
            fn put(self) -> u64 {
                self.to_bits().into()
            }

            #[inline(always)]
            fn flush(self) -> Self {
                if self.is_subnormal() { Self::copysign(0.0, self) } else { self }
            }

            #[inline(always)]
            fn saturate(self) -> Self {
                if self > 0.0 { self.min(1.0) } else { 0.0 }
            }
        }

        fn $decode(opcode: &mut Opcode, m: Modifiers, r: &[Register]) -> Option<Compute> {
            type T = $float;
            match opcode.name {
                "add" => m.map(r, |[a, b]: [T; 2]| a + b),
                "sub" => m.map(r, |[a, b]: [T; 2]| a - b),
                "mul" => m.map(r, |[a, b]: [T; 2]| a * b),
                "div" => m.map(r, |[a, b]: [T; 2]| a / b),
                "fma" | "mad" => m.map(r, |[a, b, c]| T::mul_add(a, b, c)),
                "neg" => m.map(r, |[a]: [T; 1]| -a),
                "abs" => m.map(r, |[a]| T::abs(a)),
                "copysign" => m.map(r, |[sign, a]| T::copysign(a, sign)),
                "rcp" => m.map(r, |[a]| T::recip(a)),
                "sqrt" => m.map(r, |[a]| T::sqrt(a)),
                "rsqrt" => m.map(r, |[a]: [T; 1]| f64::from(a).sqrt().recip() as T),
                "ex2" => m.map(r, |[a]| T::exp2(a)),
                "lg2" => m.map(r, |[a]| T::log2(a)),
                "sin" => m.map(r, |[a]| T::sin(a)),
                "cos" => m.map(r, |[a]| T::cos(a)),
                "tanh" => m.map(r, |[a]| T::tanh(a)),
                "min" | "max" => {
                    let (least, keep_nan) = (opcode.name == "min", opcode.take("NaN"));
                    m.map(r, move |[a, b]: [T; 2]| match (a.is_nan(), b.is_nan()) {
                        (false, false) if a.total_cmp(&b).is_lt() == least => a,
                        (false, false) => b,
                        _ if keep_nan => T::NAN,
                        (true, _) => b,
                        (_, true) => a,
                    })
                }
                "setp" => {
                    let [less, equal, greater, unordered] = outcomes(opcode.take_first()?)?;
                    lanewise(r, move |[a, b]| {
                        let (a, b) = (T::get(a), T::get(b));
                        let (a, b) = if m.flush { (a.flush(), b.flush()) } else { (a, b) };
                        let ordered = less & (a < b) | equal & (a == b) | greater & (a > b);
                        (ordered | unordered & (a.is_nan() | b.is_nan())).into()
                    })
                }
                "testp" => {
                    let test: fn(T) -> bool = match opcode.take_first()? {
                        "finite" => T::is_finite,
                        "infinite" => T::is_infinite,
                        "number" => |a| !a.is_nan(),
                        "normal" => |a| a.is_normal() || a == 0.0,
                        "subnormal" => T::is_subnormal,
                        "notanumber" => T::is_nan,
                        _ => return None,
                    };
                    lanewise(r, move |[a]| test(T::get(a)).into())
                }
                _ => None,
            }
        }
    };
}

precision!(single, f32, u32);
precision!(double, f64, u64);

/// What a comparison answers for less, equal, greater and unordered operands.
fn outcomes(comparison: &str) -> Option<[bool; 4]> {
    let unordered = comparison.ends_with('u');
    Some(match comparison.trim_end_matches('u') {
        "eq" => [false, true, false, unordered],
        "ne" => [true, false, true, unordered],
        "lt" => [true, false, false, unordered],
        "le" => [true, true, false, unordered],
        "gt" => [false, false, true, unordered],
        "ge" => [false, true, true, unordered],
        "num" => [true, true, true, false],
        "nan" => [false, false, false, true],
        _ => return None,
    })
}
