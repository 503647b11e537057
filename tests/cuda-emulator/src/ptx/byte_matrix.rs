//! `mma` on 8-bit integers. Its tiles and its sums lie as those of [floats](super::matrix) do, with four
//! elements in each lane's word.

use std::array::from_fn;

use super::decode::Operand;
use super::lanes::{Register, Registers, WARP};
use super::types::Opcode;

/// The rows of a tile, and the bytes in each.
const TILE_ROWS: usize = 8;
const ROW_BYTES: usize = 16;

/// `d = a * b + c`, with sums in int32.
pub struct MultiplyBytes {
    /// Whether the elements of A, and those of B, are signed.
    signed: [bool; 2],
    /// Whether a sum stops at the limits of int32. Otherwise it wraps.
    saturates: bool,
    d: [Register; 4],
    a: Vec<Register>,
    b: Vec<Register>,
    c: [Register; 4],
}

impl MultiplyBytes {
    pub fn decode(opcode: &mut Opcode, operands: &[Operand]) -> Option<Self> {
        use Operand::Vector;
        let [Vector(d), Vector(a), Vector(b), Vector(c)] = operands else { return None };
        let saturates = opcode.take("satfinite");
        let ["sync", "aligned", shape, "row", "col", "s32", a_type, b_type, "s32"] =
            opcode.take_all()[..]
        else {
            return None;
        };
        let is_signed = |name| ["u8", "s8"].contains(&name).then_some(name == "s8");
        let tiles_deep = match shape {
            "m16n8k32" => 2,
            "m16n8k16" => 1,
            _ => return None,
        };
        (a.len() == 2 * tiles_deep && b.len() == tiles_deep).then_some(Self {
            signed: [is_signed(a_type)?, is_signed(b_type)?],
            saturates,
            d: d[..].try_into().ok()?,
            a: a.clone(),
            b: b.clone(),
            c: c[..].try_into().ok()?,
        })
    }

    pub fn run(&self, file: &mut Registers) {
        // For the upper 8 rows and the lower, by row and column. So few products cannot overflow.
        let mut halves = [[[0_i32; TILE_ROWS]; TILE_ROWS]; 2];
        for (a, &b) in self.a.chunks_exact(2).zip(&self.b) {
            let columns = widen(&file[b], self.signed[1]);
            for (half, &a) in halves.iter_mut().zip(a) {
                for (sums, row) in half.iter_mut().zip(widen(&file[a], self.signed[0])) {
                    for (sum, column) in sums.iter_mut().zip(&columns) {
                        *sum += dot(&row, column);
                    }
                }
            }
        }
        let results: [[u64; WARP]; 4] = from_fn(|index| {
            from_fn(|lane| {
                let product = halves[index / 2].as_flattened()[2 * lane + index % 2];
                let before = file[self.c[index]][lane] as i32;
                let sum = match self.saturates {
                    true => before.saturating_add(product),
                    false => before.wrapping_add(product),
                };
                (sum as u32).into()
            })
        });
        for (register, result) in self.d.into_iter().zip(results) {
            file[register] = result;
        }
    }
}

type Row = [i16; ROW_BYTES];

fn widen(tile: &[u64; WARP], is_signed: bool) -> [Row; TILE_ROWS] {
    let bytes = tile.map(|word| (word as u32).to_le_bytes());
    let mut rows = [[0; ROW_BYTES]; TILE_ROWS];
    for (element, &byte) in rows.as_flattened_mut().iter_mut().zip(bytes.as_flattened()) {
        *element = if is_signed { (byte as i8).into() } else { byte.into() };
    }
    rows
}

fn dot(a: &Row, b: &Row) -> i32 {
    let products = a.iter().zip(b).map(|(a, b)| i32::from(*a).wrapping_mul((*b).into()));
    products.fold(0, i32::wrapping_add)
}
