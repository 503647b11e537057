//! Which products go to tensor cores, and in what tiles.

use streamloom_device_api::{DeviceInfo, MatrixShape, Precision};
use streamloom_graph::{DType, Dim};

use crate::sizes::Sizes;

/// The type in which `device`'s tensor cores take factors that lie in memory as `stored`, if they may
/// take them at all. float32 stands for TF32, and int8 for any mix of 8-bit integers.
pub fn tensor_core_type(device: &DeviceInfo, stored: &[DType]) -> Option<DType> {
    let first = *stored.first()?;
    let factors = match device.precision {
        _ if stored.iter().all(|dtype| matches!(dtype, DType::U8 | DType::I8)) => DType::I8,
        _ if stored.iter().any(|dtype| *dtype != DType::F32 && !dtype.is_half()) => return None,
        _ if first.is_half() && stored.iter().all(|dtype| *dtype == first) => first,
        Precision::Tf32 => DType::F32,
        Precision::Float16 => DType::F16,
        _ => return None,
    };
    // The templates are written for fragments of 16 rows, 8 columns and 32 bytes of depth.
    let wanted = MatrixShape { factors, rows: 16, columns: 8, depth: 32 / factors.size() as u32 };
    device.limits.matrix_shapes.contains(&wanted).then_some(factors)
}

/// How a product uses tensor cores.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    /// See [`tensor_core_type`].
    pub factors: DType,
    pub tile: Tile,
}

/// The part of a result that one block computes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub rows: u32,
    pub columns: u32,
    /// How many warps share it, down and across.
    pub warps: [u32; 2],
    /// The places in shared memory's ring, each for a slice of the depth. All but one can be filling.
    pub slots: u32,
}

/// Largest first. A larger tile reads less for each multiplication. A smaller one makes more blocks,
/// whose time is that of waiting for memory, so it keeps more slices on their way.
const TILES: [Tile; 6] = [
    Tile { rows: 128, columns: 128, warps: [2, 2], slots: 3 },
    Tile { rows: 128, columns: 64, warps: [2, 2], slots: 3 },
    Tile { rows: 64, columns: 64, warps: [2, 2], slots: 4 },
    Tile { rows: 32, columns: 64, warps: [2, 2], slots: 5 },
    Tile { rows: 32, columns: 32, warps: [2, 2], slots: 7 },
    Tile { rows: 16, columns: 64, warps: [1, 4], slots: 7 },
];
/// Positions in [`TILES`], which are also what tuning saves.
const SMALL_SQUARE: u32 = 4;
const SMALL_FLAT: u32 = 5;

impl Tile {
    /// The largest tile that gives every multiprocessor a block, for a batch of results of these sizes.
    pub fn choose(device: &DeviceInfo, sizes: &Sizes, result: [&Dim; 3]) -> Self {
        let [_, rows, columns] = result;
        let tile = |index: u32| TILES[index as usize];
        let is_filled = |index: u32, quarters: u32| {
            !sizes.less(rows, tile(index).rows * quarters / 4)
                && !sizes.less(columns, tile(index).columns * quarters / 4)
        };
        let fills_device =
            |index: u32| !sizes.less(tile(index).blocks(result), device.limits.units_per_kernel);
        let large = (0..SMALL_SQUARE).find(|index| is_filled(*index, 3) && fills_device(*index));
        let small = || if sizes.less(16, rows) { SMALL_SQUARE } else { SMALL_FLAT };
        let others = (0..TILES.len() as u32).filter(|index| is_filled(*index, 1));
        tile(sizes.choose("tensor tile", large.unwrap_or_else(small), others))
    }

    /// The blocks that it makes of a batch of results of these sizes.
    pub fn blocks(self, [batch, rows, columns]: [&Dim; 3]) -> Dim {
        batch * rows.ceil_div(self.rows) * columns.ceil_div(self.columns)
    }
}
