//! The sizes of tile, which of them suits a product, and where each thread sits in one.

use streamloom_graph::Dim;

use crate::ir::{Type, Val};
use crate::template::context::Context;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tile {
    /// The rows and the columns of a block's tile.
    pub side: u32,
    /// The depth of a slice.
    pub depth: u32,
    /// The rows and the columns of a thread's tile, in runs of 4.
    pub runs: u32,
    pub teams: u32,
}

const LARGE: Tile = Tile { side: 128, depth: 8, runs: 2, teams: 1 };
const MEDIUM: Tile = Tile { side: 64, depth: 16, runs: 1, teams: 1 };
const SMALL: Tile = Tile { side: 32, depth: 16, runs: 1, teams: 1 };
const SMALL_IN_TEAMS: Tile = Tile { side: 32, depth: 32, runs: 1, teams: 4 };
const TINY_IN_TEAMS: Tile = Tile { side: 16, depth: 64, runs: 1, teams: 16 };

/// Largest first. A larger tile loads less for each multiplication, but makes fewer blocks. Tuning
/// saves a position in this list.
const TILES: [Tile; 5] = [LARGE, MEDIUM, SMALL, SMALL_IN_TEAMS, TINY_IN_TEAMS];

impl Tile {
    pub fn choose(cx: Context, ty: Type, [batch, m, n, k]: &[Dim; 4]) -> Self {
        // Of 8-byte elements, the others would outgrow the registers or shared memory.
        if !matches!(ty, Type::F32 | Type::I32 | Type::U32) {
            return SMALL;
        }
        let sizes = cx.sizes;
        let units = cx.device.limits.units_per_kernel;
        let makes =
            |tile: Tile, blocks: u32| !sizes.less(tile_count(tile.side, [batch, m, n]), blocks);
        let is_filled = |tile: Tile, quarters: u32| {
            [m, n].iter().all(|size| !sizes.less(*size, tile.side * quarters / 4))
        };
        let default = match () {
            () if is_filled(LARGE, 3) && makes(LARGE, 2 * units) => LARGE,
            () if is_filled(MEDIUM, 3) && makes(MEDIUM, units) => MEDIUM,
            () if sizes.less(k, 64) || makes(SMALL, 8 * units) => SMALL,
            () if makes(SMALL_IN_TEAMS, units) => SMALL_IN_TEAMS,
            () => TINY_IN_TEAMS,
        };
        let others = TILES.into_iter().filter(|tile| is_filled(*tile, 1)).map(Self::position);
        TILES[sizes.choose("tile", default.position(), others) as usize]
    }

    fn position(self) -> u32 {
        TILES.iter().position(|tile| *tile == self).expect("every tile is listed") as u32
    }

    /// The threads of a team along each side.
    pub fn across(self) -> u32 {
        self.side / (4 * self.runs)
    }

    pub fn threads(self) -> u32 {
        self.across() * self.across() * self.teams
    }

    /// The side of the part of the tile that one run of every thread covers.
    pub fn panel(self) -> u32 {
        4 * self.across()
    }

    /// A thread's team, and its row and column in that. Each four threads form a square, so they share
    /// their loads in pairs, and shared memory then serves twice as many of them in a pass.
    ///
    /// ```text
    ///  0  1    4  5    8  9   12 13      The squares fill a strip at most four wide from top to
    ///  2  3    6  7   10 11   14 15      bottom, and then the next strip.
    /// 16 17   20 21   ...
    /// ```
    pub fn seat<'b>(self, thread: Val<'b>) -> [Val<'b>; 3] {
        let size = self.across() * self.across();
        let high = self.across() / 2;
        let square = thread % size / 4;
        let wide = high.min(4);
        let column = square / (wide * high) * wide + square % wide;
        let team = thread / size % self.teams;
        [team, square / wide % high * 2 + thread / 2 % 2, column * 2 + thread % 2]
    }
}

/// The blocks that tiles of this side make of a batch of results.
pub(crate) fn tile_count(side: u32, [batch, m, n]: [&Dim; 3]) -> Dim {
    batch * m.ceil_div(side) * n.ceil_div(side)
}
