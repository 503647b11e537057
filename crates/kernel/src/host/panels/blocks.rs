//! How a product's rows and panels are cut into blocks, which the threads share out.

use std::ops::Range;

use super::super::vectors::LANES;

/// The least multiply-adds that are worth handing to another thread. Each weight counts for some rows
/// more than there are, since it comes from memory.
const GRAIN: usize = 400_000;
const ROWS_PER_LOAD: usize = 12;
/// The largest register tile.
pub(super) const TILE_ROWS: usize = 6;
pub(super) const TILE_PANELS: usize = 4;
/// With fewer rows than this in a block, whole tiles would leave the threads' shares too uneven.
const FEWEST_ROUNDED: usize = 10 * TILE_ROWS;

#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub rows: usize,
    pub panels: usize,
}

/// What the choice of blocks goes by.
pub(super) struct Demands {
    /// How many rows stay in the cache.
    pub most_rows: usize,
    /// What collecting a row costs, in panels that it is multiplied by.
    pub collecting: usize,
    /// The multiply-adds of a row and a line.
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Blocks {
    whole: Extent,
    /// The most that one takes.
    each: Extent,
}

impl Blocks {
    /// The cut that leaves the busiest thread the least work. Each block collects its rows and loads its
    /// weights for itself, so more blocks are more work in all.
    pub fn choose(whole: Extent, demands: Demands, threads: usize) -> Self {
        let work = |it: Extent| (it.rows + ROWS_PER_LOAD) * (it.panels + demands.collecting);
        let sharers = (work(whole).saturating_mul(LANES * demands.depth) / GRAIN).clamp(1, threads);
        let fewest_down = whole.rows.div_ceil(demands.most_rows);
        let cut = |down: usize, across: usize| {
            let rows = match whole.rows.div_ceil(down) {
                few @ ..FEWEST_ROUNDED => few,
                many => many.next_multiple_of(TILE_ROWS).min(whole.rows),
            };
            let panels = whole.panels.div_ceil(across).next_multiple_of(TILE_PANELS);
            Self { whole, each: Extent { rows, panels: panels.min(whole.panels) } }
        };
        let cuts = (fewest_down..fewest_down + sharers)
            .flat_map(|down| (1..=sharers).map(move |across| cut(down, across)));
        let best = cuts.min_by_key(|it| it.count().div_ceil(sharers) * work(it.each));
        best.expect("there is a thread")
    }

    pub fn count(self) -> usize {
        self.whole.rows.div_ceil(self.each.rows) * self.across()
    }

    fn across(self) -> usize {
        self.whole.panels.div_ceil(self.each.panels)
    }

    /// The rows and the panels of one.
    pub fn get(self, index: u32) -> [Range<usize>; 2] {
        let Self { whole, each } = self;
        let top = index as usize / self.across() * each.rows;
        let left = index as usize % self.across() * each.panels;
        [top..whole.rows.min(top + each.rows), left..whole.panels.min(left + each.panels)]
    }
}
