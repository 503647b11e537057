//! `cvt`.

use half::f16;

use super::float::{Float, Rounding};
use super::lanes::{Compute, Register, lanewise};
use super::types::{Opcode, Type};

pub fn decode(opcode: &mut Opcode, from: Type, r: &[Register]) -> Option<Compute> {
    let to = opcode.take_type()?;
    let source = from.width();
    let target = to.width();
    let saturate = opcode.take("sat");
    if !from.is_float() {
        return match (to.is_float(), to.bits, saturate) {
            (false, _, false) => lanewise(r, move |[a]| target.extend(source.extend(a))),
            (false, _, true) => lanewise(r, move |[a]| target.saturate(source.value(a))),
            (true, 16, false) if opcode.take("rn") => {
                lanewise(r, move |[a]| nearest_half(source.value(a) as f64))
            }
            (true, 32, false) if from.bits <= 32 => {
                let rounding = Rounding::take(opcode);
                lanewise(r, move |[a]| rounding.narrow(source.extend(a) as i64 as f64, 0.0).put())
            }
            (true, 32, false) if opcode.take("rn") => {
                lanewise(r, move |[a]| (source.value(a) as f32).put())
            }
            (true, 64, false) if opcode.take("rn") => {
                lanewise(r, move |[a]| (source.value(a) as f64).put())
            }
            _ => None,
        };
    }

    let flush = opcode.take("ftz");
    let single = move |x: f32| if flush { x.flush() } else { x };
    let integral = match opcode.take_any(&["rni", "rzi", "rmi", "rpi"]) {
        Some("rni") => Some(Rounding::Nearest),
        Some("rzi") => Some(Rounding::Zero),
        Some("rmi") => Some(Rounding::Down),
        Some(_) => Some(Rounding::Up),
        None => None,
    };
    let read = move |a: u64| {
        let x = match from.bits {
            16 => f16::from_bits(a as u16).to_f64(),
            32 => single(f32::get(a)).into(),
            _ => f64::get(a),
        };
        let x = match integral {
            Some(Rounding::Nearest) => x.round_ties_even(),
            Some(Rounding::Zero) => x.trunc(),
            Some(Rounding::Down) => x.floor(),
            Some(Rounding::Up) => x.ceil(),
            None => x,
        };
        if saturate && to.is_float() { x.saturate() } else { x }
    };
    if !to.is_float() {
        integral?;
        // A NaN becomes zero, unless either type has 64 bits; then only the top bit is set.
        let nan = u64::from(from.bits == 64 || to.bits == 64) << (to.bits - 1);
        return lanewise(r, move |[a]| match read(a) {
            x if x.is_nan() => nan,
            x => target.saturate(x as i128),
        });
    }
    match (to.bits, Rounding::take(opcode)) {
        (16, Rounding::Nearest) => lanewise(r, move |[a]| nearest_half(read(a))),
        (32, rounding) => lanewise(r, move |[a]| single(rounding.narrow(read(a), 0.0)).put()),
        (64, _) => lanewise(r, move |[a]| read(a).put()),
        _ => None,
    }
}

/// Going by way of the nearest single would round twice. So an inexact single is made odd, which
/// keeps it off the points halfway between two halves.
fn nearest_half(x: f64) -> u64 {
    let single = Rounding::Zero.narrow(x, 0.0);
    let inexact = u32::from(f64::from(single) != x);
    f16::from_f32(f32::from_bits(single.to_bits() | inexact)).to_bits().into()
}
