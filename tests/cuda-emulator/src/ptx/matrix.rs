//! `mma` and `ldmatrix`, in which a whole warp holds one matrix between its lanes.
//!
//! Both see a matrix as tiles of 8 rows of 16 bytes. One register holds one tile, and each lane a
//! quarter of a row: two 16-bit elements, or one of TF32.
//!
//! ```text
//! a tile   row 0   lane  0 |  1 |  2 |  3      A, 16 rows    tile 0 | tile 2
//!          row 1   lane  4 |  5 |  6 |  7                    -------+-------
//!           ...                                              tile 1 | tile 3
//!          row 7   lane 28 | 29 | 30 | 31      B, by column  tile 0 | tile 1
//! ```
//!
//! The sums have 16 rows of 8. Lane `4 * row + pair` holds columns `2 * pair` and `2 * pair + 1`: of
//! that row in its first two registers, and of the row 8 below in the other two.

use super::access::{Spaces, shared_offset};
use super::byte_matrix::MultiplyBytes;
use super::decode::{Operand, space};
use super::lanes::{Register, Registers, WARP};
use super::narrow::{TF32_BITS, widen_bfloat16, widen_float16};
use super::types::Opcode;
use super::{Space, count};
use crate::fault::Fault;

const TILE_ROWS: usize = 8;
const ROW_BYTES: usize = 16;
const LANES_IN_ROW: usize = WARP / TILE_ROWS;
const COLUMNS: usize = 8;

/// An instruction that needs all 32 lanes at once.
pub enum Matrix {
    Multiply(Multiply),
    MultiplyBytes(MultiplyBytes),
    Load(Load),
}

impl Matrix {
    pub fn run(&self, file: &mut Registers, warp: usize, spaces: &mut Spaces) -> Result<(), Fault> {
        match self {
            Self::Load(load) => return load.run(file, warp, spaces),
            Self::Multiply(multiply) => multiply.run(file),
            Self::MultiplyBytes(multiply) => multiply.run(file),
        }
        if let Some(counts) = &mut spaces.counts {
            counts.matrix_products += 1;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Factor {
    Float16,
    BFloat16,
    Tf32,
}

/// `mma`, which computes `d = a * b + c` with sums in float32.
pub struct Multiply {
    factor: Factor,
    d: [Register; 4],
    a: Vec<Register>,
    b: Vec<Register>,
    c: [Register; 4],
}

impl Multiply {
    pub fn decode(opcode: &mut Opcode, operands: &[Operand]) -> Option<Self> {
        use Operand::Vector;
        let [Vector(d), Vector(a), Vector(b), Vector(c)] = operands else { return None };
        let ["sync", "aligned", shape, "row", "col", "f32", a_type, b_type, "f32"] =
            opcode.take_all()[..]
        else {
            return None;
        };
        let factor = match a_type {
            _ if a_type != b_type => return None,
            "f16" => Factor::Float16,
            "bf16" => Factor::BFloat16,
            "tf32" => Factor::Tf32,
            _ => return None,
        };
        let tiles_deep = match (shape, factor) {
            ("m16n8k8", Factor::Tf32) | ("m16n8k16", Factor::Float16 | Factor::BFloat16) => 2,
            ("m16n8k4", Factor::Tf32) | ("m16n8k8", Factor::Float16 | Factor::BFloat16) => 1,
            _ => return None,
        };
        (a.len() == 2 * tiles_deep && b.len() == tiles_deep).then_some(Self {
            factor,
            d: d[..].try_into().ok()?,
            a: a.clone(),
            b: b.clone(),
            c: c[..].try_into().ok()?,
        })
    }

    fn run(&self, file: &mut Registers) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { self.multiply_with_avx2(file) };
        }
        self.multiply(file, accumulate);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn multiply_with_avx2(&self, file: &mut Registers) {
        self.multiply(file, |sums, a, b| accumulate_with_avx2(sums, a, b));
    }

    #[inline(always)]
    fn multiply(&self, file: &mut Registers, accumulate: impl Fn(&mut Sums, &Elements, &Elements)) {
        // The upper 8 rows, and the lower.
        let mut halves: [Sums; 2] = [[[0.0; _]; _]; _];
        for (sums, pair) in halves.iter_mut().zip(self.c.chunks_exact(2)) {
            let even = &file[pair[0]];
            let odd = &file[pair[1]];
            for (lane, sums) in sums.as_flattened_mut().as_chunks_mut().0.iter_mut().enumerate() {
                *sums = [f32::from_bits(even[lane] as u32), f32::from_bits(odd[lane] as u32)];
            }
        }
        for (a, &b) in self.a.chunks_exact(2).zip(&self.b) {
            for &shift in self.factor.shifts() {
                let b = self.factor.widen(&file[b], shift);
                for (sums, &a) in halves.iter_mut().zip(a) {
                    accumulate(sums, &self.factor.widen(&file[a], shift), &b);
                }
            }
        }
        for (sums, pair) in halves.iter().zip(self.d.chunks_exact(2)) {
            let sums: &[[f32; 2]] = sums.as_flattened().as_chunks().0;
            for (parity, &register) in pair.iter().enumerate() {
                for (value, sums) in file[register].iter_mut().zip(sums) {
                    *value = sums[parity].to_bits().into();
                }
            }
        }
    }
}

/// Eight rows of sums.
type Sums = [[f32; COLUMNS]; TILE_ROWS];

/// One element from each lane's word of a tile: four depths for each row of A, or column of B.
type Elements = [[f32; LANES_IN_ROW]; TILE_ROWS];

impl Factor {
    /// Where each element of a word starts.
    fn shifts(self) -> &'static [u32] {
        match self {
            Self::Float16 | Self::BFloat16 => &[0, 16],
            Self::Tf32 => &[0],
        }
    }

    #[inline(always)]
    fn widen(self, tile: &[u64; WARP], shift: u32) -> Elements {
        let mut elements: Elements = [[0.0; _]; _];
        let words = tile.iter().map(|&word| word as u32 >> shift);
        let lanes = elements.as_flattened_mut().iter_mut().zip(words);
        match self {
            Self::Float16 => lanes.for_each(|(to, word)| *to = widen_float16(word)),
            Self::BFloat16 => lanes.for_each(|(to, word)| *to = widen_bfloat16(word)),
            Self::Tf32 => lanes.for_each(|(to, word)| *to = f32::from_bits(word & TF32_BITS)),
        }
        elements
    }
}

/// Factors have at most 11 bits, so their products are exact and only the sums round.
#[inline(always)]
fn accumulate(sums: &mut Sums, a: &Elements, b: &Elements) {
    // With B by row, a row of sums is one vector of the host's.
    let mut b_by_row = [[0.0; COLUMNS]; LANES_IN_ROW];
    for (column, depths) in b.iter().enumerate() {
        for (row, &value) in b_by_row.iter_mut().zip(depths) {
            row[column] = value;
        }
    }
    for (sums, a) in sums.iter_mut().zip(a) {
        let mut row = *sums;
        for (a, b) in a.iter().zip(&b_by_row) {
            for column in 0..COLUMNS {
                row[column] += a * b[column];
            }
        }
        *sums = row;
    }
}

/// Inlined, its arrays are broken into scalars before they can be vectorised.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline(never)]
fn accumulate_with_avx2(sums: &mut Sums, a: &Elements, b: &Elements) {
    accumulate(sums, a, b);
}

/// `ldmatrix`. Lane `8 * tile + row` gives the address of that row of that tile.
pub struct Load {
    tiles: Vec<Register>,
    space: Space,
    base: Register,
    offset: u64,
    transposed: bool,
}

impl Load {
    pub fn decode(opcode: &mut Opcode, operands: &[Operand]) -> Option<Self> {
        let [Operand::Vector(tiles), Operand::Address(base, offset)] = operands else {
            return None;
        };
        let count = opcode.take_any(&["x1", "x2", "x4"])?;
        let space = space(opcode);
        let transposed = opcode.take("trans");
        let sound = ["sync", "aligned", "m8n8", "b16"].iter().all(|suffix| opcode.take(suffix))
            && count[1..].parse() == Ok(tiles.len())
            && matches!(space, Space::Shared | Space::Generic);
        sound.then(|| Self {
            tiles: tiles.clone(),
            space,
            base: *base,
            offset: *offset,
            transposed,
        })
    }

    fn run(&self, file: &mut Registers, warp: usize, spaces: &mut Spaces) -> Result<(), Fault> {
        // The base may be one of the registers that are loaded.
        let addresses = file[self.base].map(|base| base.wrapping_add(self.offset));
        if let Some(counts) = &mut spaces.counts {
            count::matrix_load(&addresses[..self.tiles.len() * TILE_ROWS], counts);
        }
        for (tile, &register) in self.tiles.iter().enumerate() {
            let mut rows = [[0; ROW_BYTES]; TILE_ROWS];
            for (row, bytes) in rows.iter_mut().enumerate() {
                let lane = tile * TILE_ROWS + row;
                *bytes = shared_offset(self.space, addresses[lane], ROW_BYTES)
                    .and_then(|start| spaces.shared.read_as_warp(start, warp))
                    .map_err(|fault| fault.by_thread(warp * WARP + lane))?;
            }
            if self.transposed {
                deal_columns(&rows, &mut file[register]);
            } else {
                deal_rows(&rows, &mut file[register]);
            }
        }
        Ok(())
    }
}

type Tile = [[u8; ROW_BYTES]; TILE_ROWS];

fn deal_rows(tile: &Tile, lanes: &mut [u64; WARP]) {
    let words = tile.as_flattened().as_chunks().0;
    for (lane, &word) in lanes.iter_mut().zip(words) {
        *lane = u32::from_le_bytes(word).into();
    }
}

fn deal_columns(tile: &Tile, lanes: &mut [u64; WARP]) {
    for (column, lanes) in lanes.chunks_exact_mut(LANES_IN_ROW).enumerate() {
        let element = |row: usize| u16::from_le_bytes(tile[row].as_chunks().0[column]);
        for (pair, lane) in lanes.iter_mut().enumerate() {
            *lane = u64::from(element(2 * pair)) | u64::from(element(2 * pair + 1)) << 16;
        }
    }
}
