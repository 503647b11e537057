//! Integer, bit and predicate instructions.

use super::lanes::{CARRY, Compute, Register, SINK, lanes, lanewise};
use super::types::{Class, Opcode, Type};

pub fn decode(opcode: &mut Opcode, ty: Type, r: &[Register]) -> Option<Compute> {
    let w = ty.width();
    let bits = u64::from(ty.bits);
    let signed = ty.class == Class::Signed;
    let carries_out = opcode.take("cc");
    match opcode.name {
        name if carries_out || matches!(name, "addc" | "subc" | "madc") => {
            extended(opcode, ty, r, if carries_out { CARRY } else { SINK })
        }
        "add" => lanewise(r, |[a, b]| a.wrapping_add(b)),
        "sub" => lanewise(r, |[a, b]| a.wrapping_sub(b)),
        "neg" => lanewise(r, |[a]| a.wrapping_neg()),
        "cnot" => lanewise(r, move |[a]| (a & w.mask == 0).into()),
        "abs" => lanewise(r, move |[a]| (w.extend(a) as i64).unsigned_abs()),
        "mul" | "mad" => multiply(opcode, ty, r),
        "dp2a" | "dp4a" => dot_product(opcode, ty, r),
        // Division by zero gives an unspecified value, and no fault.
        "div" if signed => lanewise(r, move |[a, b]| match w.extend(b) as i64 {
            0 => u64::MAX,
            b => (w.extend(a) as i64).wrapping_div(b) as u64,
        }),
        "rem" if signed => lanewise(r, move |[a, b]| match w.extend(b) as i64 {
            0 => u64::MAX,
            b => (w.extend(a) as i64).wrapping_rem(b) as u64,
        }),
        "div" => lanewise(r, move |[a, b]| (a & w.mask).checked_div(b & w.mask).unwrap_or(!0)),
        "rem" => lanewise(r, move |[a, b]| (a & w.mask).checked_rem(b & w.mask).unwrap_or(!0)),
        "min" => lanewise(r, move |[a, b]| if w.rank(a) < w.rank(b) { a } else { b }),
        "max" => lanewise(r, move |[a, b]| if w.rank(a) > w.rank(b) { a } else { b }),
        "and" => lanewise(r, |[a, b]| a & b),
        "or" => lanewise(r, |[a, b]| a | b),
        "xor" => lanewise(r, |[a, b]| a ^ b),
        // Bit `4a + 2b + c` of the table is the result for those bits of the operands.
        "lop3" => lanewise(r, |[a, b, c, table]| {
            let pick = |by: u64, zero: u64, one: u64| zero & !by | one & by;
            let entry = |index: u32| (table >> index & 1).wrapping_neg();
            let pair = |first| pick(c, entry(first), entry(first + 1));
            pick(a, pick(b, pair(0), pair(2)), pick(b, pair(4), pair(6)))
        }),
        "not" => lanewise(r, |[a]| !a),
        "shl" => lanewise(r, |[a, n]| a.unbounded_shl(n as u32)),
        "shr" if signed => {
            lanewise(r, move |[a, n]| (w.extend(a) as i64).unbounded_shr(n as u32) as u64)
        }
        "shr" => lanewise(r, move |[a, n]| (a & w.mask).unbounded_shr(n as u32)),
        "shf" => {
            let left = opcode.take_any(&["l", "r"])? == "l";
            let clamp = opcode.take_any(&["clamp", "wrap"])? == "clamp";
            lanewise(r, move |[low, high, n]| {
                let n = if clamp { (n as u32).min(32) } else { n as u32 % 32 };
                let both = high << 32 | low & w.mask;
                if left { both << n >> 32 } else { both >> n }
            })
        }
        "popc" => lanewise(r, move |[a]| (a & w.mask).count_ones().into()),
        "clz" => lanewise(r, move |[a]| u64::from((a & w.mask).leading_zeros()) + bits - 64),
        "brev" => lanewise(r, move |[a]| a.reverse_bits() >> (64 - bits)),
        "bfind" if !signed => {
            let shift = opcode.take("shiftamt");
            lanewise(r, move |[a]| match (a & w.mask).checked_ilog2().map(u64::from) {
                Some(bit) if shift => bits - 1 - bit,
                bit => bit.unwrap_or(u64::MAX),
            })
        }
        "bfe" => lanewise(r, move |[a, start, len]| {
            let start = u32::from(start as u8);
            let len = u32::from(len as u8);
            let spare = 64 - len.min(64);
            match len {
                0 => 0,
                _ if signed => ((w.extend(a) as i64).unbounded_shr(start) << spare >> spare) as u64,
                _ => (a & w.mask).unbounded_shr(start) << spare >> spare,
            }
        }),
        "bfi" => lanewise(r, |[field, into, start, len]| {
            let start = u32::from(start as u8);
            let len = u32::from(len as u8);
            let mask = (!u64::MAX.unbounded_shl(len)).unbounded_shl(start);
            into & !mask | field.unbounded_shl(start) & mask
        }),
        "prmt" => lanewise(r, move |[low, high, selectors]| {
            let bytes = (high << 32 | low & w.mask).to_le_bytes();
            (0..4).fold(0, |result, i| {
                let selector = (selectors >> (4 * i)) as usize;
                let byte = bytes[selector & 7];
                let byte = if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 };
                result | u64::from(byte) << (8 * i)
            })
        }),
        "setp" => match opcode.take_first()? {
            "eq" => lanewise(r, move |[a, b]| (w.rank(a) == w.rank(b)).into()),
            "ne" => lanewise(r, move |[a, b]| (w.rank(a) != w.rank(b)).into()),
            "lt" | "lo" => lanewise(r, move |[a, b]| (w.rank(a) < w.rank(b)).into()),
            "le" | "ls" => lanewise(r, move |[a, b]| (w.rank(a) <= w.rank(b)).into()),
            "gt" | "hi" => lanewise(r, move |[a, b]| (w.rank(a) > w.rank(b)).into()),
            "ge" | "hs" => lanewise(r, move |[a, b]| (w.rank(a) >= w.rank(b)).into()),
            _ => None,
        },
        _ => None,
    }
}

/// One word of a longer sum or difference. The carry or borrow that comes out goes to `flag`.
fn extended(opcode: &mut Opcode, ty: Type, r: &[Register], flag: Register) -> Option<Compute> {
    let w = ty.width();
    let carries_in = opcode.name.ends_with('c');
    let (to, a, factor, b, sign) = match (opcode.name.trim_end_matches('c'), r) {
        ("add", &[to, a, b]) => (to, a, None, b, 1),
        ("sub", &[to, a, b]) => (to, a, None, b, -1),
        ("mad", &[to, a, b, c]) => {
            let shift = if opcode.take_any(&["lo", "hi"])? == "hi" { ty.bits } else { 0 };
            (to, a, Some((b, shift)), c, 1)
        }
        _ => return None,
    };
    Some(Box::new(move |file, mask| {
        for lane in lanes(mask) {
            let first = factor.map_or(file[a][lane], |(factor, shift)| {
                (w.value(file[a][lane]).wrapping_mul(w.value(file[factor][lane])) >> shift) as u64
            });
            let carry = i128::from(carries_in && file[CARRY][lane] & 1 == 1);
            let total =
                i128::from(first & w.mask) + sign * (i128::from(file[b][lane] & w.mask) + carry);
            file[to][lane] = total as u64;
            file[flag][lane] = (total >> ty.bits != 0).into();
        }
    }))
}

/// Adds to `c` the products of `a`'s halves or bytes with as many of `b`'s bytes.
fn dot_product(opcode: &mut Opcode, b_type: Type, r: &[Register]) -> Option<Compute> {
    let a_type = opcode.take_type()?;
    let (bits, skipped) = match opcode.name {
        "dp4a" => (8, 0),
        _ => (16, if opcode.take_any(&["lo", "hi"])? == "hi" { 2 } else { 0 }),
    };
    let a_part = Type { bits, ..a_type }.width();
    let b_part = Type { bits: 8, ..b_type }.width();
    lanewise(r, move |[a, b, c]| {
        (0..32 / bits).fold(c, |sum, i| {
            let a = a_part.extend(a >> (bits * i));
            let b = b_part.extend(b >> (8 * (skipped + i)));
            sum.wrapping_add(a.wrapping_mul(b))
        })
    })
}

fn multiply(opcode: &mut Opcode, ty: Type, r: &[Register]) -> Option<Compute> {
    let w = ty.width();
    let wide = move |a, b| w.extend(a).wrapping_mul(w.extend(b));
    let high = move |a, b| (w.value(a).wrapping_mul(w.value(b)) >> ty.bits) as u64;
    match (opcode.name, opcode.take_first()?) {
        ("mul", "lo") => lanewise(r, |[a, b]| a.wrapping_mul(b)),
        ("mul", "wide") => lanewise(r, move |[a, b]| wide(a, b)),
        ("mul", "hi") => lanewise(r, move |[a, b]| high(a, b)),
        ("mad", "lo") => lanewise(r, |[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
        ("mad", "wide") => lanewise(r, move |[a, b, c]| wide(a, b).wrapping_add(c)),
        ("mad", "hi") => lanewise(r, move |[a, b, c]| high(a, b).wrapping_add(c)),
        _ => None,
    }
}
