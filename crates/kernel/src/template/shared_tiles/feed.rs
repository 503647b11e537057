//! Moves slices of one factor from device memory, through registers, to shared memory.

use streamloom_graph::Dim;

use super::tile::Tile;
use crate::ir::{ArrayId, Val};
use crate::problem::{Factor, Product};
use crate::template::context::{Context, WARP, runs_along};
use crate::template::hooks::Point;
use crate::template::tiles::{Edge, Region};

pub(super) struct Feed<'b> {
    cx: Context<'b>,
    factor: &'b Factor,
    depth: &'b [Dim],
    /// Whether a convolution's depth is walked four channels at a time, for each tap in turn. A thread
    /// then works out one address, and one test for padding, for four loads.
    by_channels: bool,
    /// Whether neighbouring threads, and the lanes of one load, follow the depth.
    along_depth: bool,
    width: u32,
    lines: Lines,
    loads: Vec<Load<'b>>,
}

/// Where the steps of a slice lie in shared memory. A gap after every `unit` of them spreads the
/// stores of a warp over all the banks.
struct Lines {
    start: u32,
    count: u32,
    len: u32,
    unit: u32,
    gap: u32,
}

/// One of a thread's loads from each slice.
struct Load<'b> {
    point: Point<'b>,
    /// Its place along the tile's side.
    place: Val<'b>,
    /// Its step in the slice is the sum of these. The second is 0 unless the first is a multiple of 4.
    step: Val<'b>,
    more_steps: u32,
}

impl<'b> Feed<'b> {
    /// The feeds for a block's rows and columns, which lie one after the other in shared memory.
    pub fn pair(
        cx: Context<'b>,
        tile: Tile,
        region: &Region<'b>,
        product: &'b Product,
    ) -> [Self; 2] {
        let factors = product.sides(cx.problem).map(|(factor, _)| factor);
        let depth = &product.depth[..];
        let by_channels = Dim::product(&depth[1..]) != 1
            && !factors.iter().any(|factor| runs_along(factor, depth))
            && cx.sizes.multiple_of(&depth[0], 4);
        let feed = |side: usize, start| Self {
            by_channels,
            ..Self::new(cx, tile, region, factors[side], depth, &region.edges[side], start)
        };
        let first = feed(0, 0);
        let second = feed(1, first.end());
        [first, second]
    }

    fn new(
        cx: Context<'b>,
        tile: Tile,
        region: &Region<'b>,
        factor: &'b Factor,
        depth: &'b [Dim],
        edge: &Edge<'b>,
        start: u32,
    ) -> Self {
        let view = &factor.view;
        let along_depth = runs_along(factor, depth);
        let wide = match along_depth {
            true => cx.steps_at_once(factor, depth, 4) == 4,
            false => {
                !factor.is_padded() && cx.is_wide_along(view, &edge.axes, &factor.depth_strides)
            }
        };
        let width = if wide { 4 } else { 1 };
        let thread = cx.b.thread();
        let count = tile.side * tile.depth / (width * tile.threads());
        // How many neighbouring threads read neighbouring elements.
        let lanes = if along_depth { (tile.depth / width).min(8) } else { tile.side / width };
        let load = |index: u32| {
            let within = thread % lanes * width;
            let line = thread / lanes;
            let (place, step, more_steps) = if along_depth {
                let line = line + index * tile.threads() / lanes;
                let stretches = tile.depth / (lanes * width);
                (line % tile.side, line / tile.side % stretches * (lanes * width) + within, 0)
            } else if count.is_multiple_of(4) {
                (within, line * count + index / 4 * 4, index % 4)
            } else {
                (within, line * count + index, 0)
            };
            let mut point =
                Point::new([region.item.clone(), (edge.axes.clone(), edge.origin + place)]);
            point.valid = edge.test(edge.origin + place);
            Load { point, place, step, more_steps }
        };
        let (unit, gap) = match (along_depth, wide) {
            (true, _) => (width, WARP / lanes),
            (false, true) => (4, 0),
            (false, false) => (4, tile.side % WARP),
        };
        let lines = Lines { start, count: tile.depth, len: tile.side, unit, gap };
        let loads = (0..count).map(load).collect();
        Self { cx, factor, depth, by_channels: false, along_depth, width, lines, loads }
    }

    /// The element of shared memory that follows its own.
    pub fn end(&self) -> u32 {
        let Lines { start, count, len, unit, gap } = self.lines;
        start + count * len + count / unit * gap
    }

    /// Where step `first + more` of the slice begins. Unless `more` is 0, `first` is a multiple of 4.
    pub fn line(&self, first: Val<'b>, more: u32) -> Val<'b> {
        let Lines { start, len, unit, gap, .. } = self.lines;
        first * len + first / unit * gap + (start + more * len + more / unit * gap)
    }

    /// This thread's part of the slice from `start`. It is zero past the end of the depth.
    pub fn fetch(&self, start: Val<'b>) -> Vec<Val<'b>> {
        let Self { cx, factor, depth, .. } = *self;
        let load = |Load { point, step: first, more_steps: more, .. }: &Load<'b>| {
            let step = start + *first;
            let exists =
                |step: Val<'b>| Val::both(point.valid, Some(step.less(&Dim::product(depth))));
            if !self.by_channels {
                let step = step + *more;
                return cx.load_factor(factor, point, depth, step, self.width, exists(step));
            }
            let four = step / 4;
            let taps = Dim::product(&depth[1..]);
            let (address, inside) = cx.locate(factor, point, &depth[1..], four % &taps);
            let channel = four / &taps * 4 + step % 4;
            let stride = &factor.depth_strides[0];
            let address = address + channel * stride + cx.b.size(stride) * *more;
            cx.load_located(factor, (address, inside), self.width, exists(step))
        };
        self.loads.iter().flat_map(load).collect()
    }

    pub fn publish(&self, shared: ArrayId, values: &[Val<'b>]) {
        let b = self.cx.b;
        for (load, values) in self.loads.iter().zip(values.chunks(self.width as usize)) {
            let at = |lane: u32| self.line(load.step, load.more_steps + lane) + load.place;
            match self.along_depth {
                true => (0..).zip(values).for_each(|(lane, it)| b.store(shared, at(lane), &[*it])),
                false => b.store(shared, at(0), values),
            }
        }
    }
}
