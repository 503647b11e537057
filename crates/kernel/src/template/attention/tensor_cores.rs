//! For tensor cores: each warp has whole queries, and the block takes the keys a tile at a time.
//!
//! ```text
//!            keys of a tile              columns of the values
//! warp 0   [ scores -> weights ]   ->   [ sums ]
//! warp 1   [ scores -> weights ]   ->   [ sums ]     The next tile of keys and of values
//!   ...                                              is on its way meanwhile.
//! ```
//!
//! A thread holds its scores just where the second product wants its left factor, so they become
//! weights without leaving its registers. The four threads that share a query exchange only its
//! greatest score, and at the end its total.

use std::array::from_fn;
use std::f32::consts::LOG2_E;

use streamloom_device_api::DeviceInfo;
use streamloom_graph::DType;

use super::super::context::{Context, Geometry, WARP, below};
use super::super::hooks::Point;
use super::super::tensor_cores::feed::{Feed, Slices};
use super::super::tensor_cores::fragments::{self, Fragment, HALF_STRIP, Role, STRIP, Sums};
use super::super::tensor_cores::source::Source;
use super::Heads;
use crate::View;
use crate::ir::{Type, Val, Var};
use crate::problem::{Factor, SURVEY_PARTS};

/// The widest head whose sums a warp's registers hold.
const WIDEST: u32 = 256;

/// How much of a head one block takes at a time.
#[derive(Clone, Copy)]
struct Tile {
    warps: u32,
    /// Of queries, in each warp.
    strips: u32,
    keys: u32,
    /// The widths of a query and of a value, rounded up to whole fragments.
    depth: u32,
    width: u32,
}

impl Tile {
    /// The largest with one strip in each warp that the registers and shared memory hold.
    fn fitting(device: &DeviceInfo, factors: DType, depth: u32, width: u32) -> Option<Self> {
        let depth = depth.next_multiple_of(fragments::step_depth(factors));
        let width = width.next_multiple_of(STRIP);
        let widest_bytes = depth.max(width) * factors.size() as u32;
        let sizes = [[4, 64], [4, 32], [4, 16], [2, 16]].into_iter();
        sizes.map(|[warps, keys]| Self { warps, strips: 1, keys, depth, width }).find(|tile| {
            tile.keys * widest_bytes <= 16 << 10
                && tile.shared_bytes(factors) <= device.limits.max_dynamic_shared_bytes
        })
    }

    fn queries(self) -> u32 {
        self.warps * self.strips * STRIP
    }

    fn shared_bytes(self, factors: DType) -> u32 {
        let elements = self.queries() * self.depth + 2 * self.keys * (self.depth + self.width);
        elements * factors.size() as u32
    }
}

pub(super) fn fits(device: &DeviceInfo, factors: DType, depth: u32, width: u32) -> bool {
    depth.max(width) <= WIDEST && Tile::fitting(device, factors, depth, width).is_some()
}

/// It skips keys if it is given the `findings` of a survey.
pub(super) fn build<'b>(heads: Heads<'b>, factors: DType, findings: Option<&'b View>) -> Geometry {
    let Heads { cx, it, m, .. } = heads;
    let sources = sources(heads, factors);
    let mut tile = Tile::fitting(cx.device, factors, it.depth, heads.width)
        .expect("attention is fused only if it fits");
    let is_copied = !sources.iter().any(Source::passes_through_registers);
    if !is_copied {
        // What is on its way takes registers too.
        tile.keys = (tile.keys / 2).max(STRIP);
    } else if factors.is_half() && tile.depth.max(tile.width) <= 64 {
        // With two strips, each fragment of keys and of values is loaded once for twice the work.
        let blocks = heads.count() * m.floor_div(2 * tile.queries());
        let is_ample = !cx.sizes.less(blocks, 2 * cx.device.limits.units_per_kernel);
        tile.strips = cx.sizes.choose("strips", if is_ample { 2 } else { 1 }, [1, 2]);
    }
    let Tile { warps, keys, .. } = tile;
    cx.b.summarize(format!("{} queries by {keys} keys, {warps} warps", tile.queries()));

    let threads = warps * WARP;
    let tiles = m.ceil_div(tile.queries());
    cx.launch(threads, heads.count() * &tiles, |block| {
        let head = block / &tiles;
        // Under a causal mask the last queries see the most keys, so they start first.
        let top = (cx.b.size(&(&tiles - 1)) - block % &tiles) * tile.queries();
        let feed = |source, lines, depth, slots| {
            Feed::new(source, (0..heads.batch, head), Slices { lines, depth, slots, threads })
        };
        let [q, k, v] = sources;
        let block = AttentionBlock {
            heads,
            factors,
            findings,
            tile,
            head,
            top,
            corner: cx.b.thread() / WARP * (tile.strips * STRIP),
            q: feed(q, tile.queries(), tile.depth, 1),
            k: feed(k, keys, tile.depth, 2),
            v: feed(v, tile.width, keys, 2),
        };
        block.run();
    })
}

/// The queries and the keys as the factors of the scores, and the values as one of the result.
fn sources<'b>(heads: Heads<'b>, factors: DType) -> [Source<'b>; 3] {
    let Heads { cx, it, scores, batch, .. } = heads;
    let source = |cx, view: &View, lines: usize, depth| {
        let mut strides = view.layout.strides.clone();
        let along_depth = std::mem::replace(&mut strides[2 * batch + 1 - lines], 0.into());
        let factor = Factor::plain(view, strides, vec![along_depth]);
        Source::new(cx, factor, lines..lines + 1, vec![depth], factors)
    };
    [
        source(scores, &it.q, batch, it.depth.into()),
        source(scores, &it.k, batch + 1, it.depth.into()),
        source(cx, &it.v, batch + 1, it.keys.clone()),
    ]
}

/// One block's work.
struct AttentionBlock<'b> {
    heads: Heads<'b>,
    factors: DType,
    findings: Option<&'b View>,
    tile: Tile,
    head: Val<'b>,
    /// Its first query, and the first that this warp has of those.
    top: Val<'b>,
    corner: Val<'b>,
    q: Feed<'b>,
    k: Feed<'b>,
    v: Feed<'b>,
}

/// What a thread keeps of one of its queries: the greatest score so far, and its own part of the total
/// of the weights.
#[derive(Clone, Copy)]
struct Query<'b> {
    greatest: Var<'b>,
    total: Var<'b>,
}

impl<'b> AttentionBlock<'b> {
    fn run(&self) {
        let Heads { cx, it, m, .. } = self.heads;
        let Tile { strips, keys, width, .. } = self.tile;
        let b = cx.b;
        let sums = Sums::new(b, [self.factors; 2], [strips * STRIP, width]);
        let fresh =
            |_| Query { greatest: b.var(b.float(f32::NEG_INFINITY)), total: b.var(b.float(0.0)) };
        let queries: Vec<[Query; 2]> = (0..strips).map(|_| from_fn(fresh)).collect();
        if cx.sizes.less(0, &it.keys) {
            let end = self.visible_keys();
            self.q.fetch(b.index(0), self.top, b.index(0)).finish();
            self.fetch_tile(b.index(0));
            b.repeat(b.index(0), &it.keys, keys, |first| {
                // After this the present tile has arrived, and no warp still reads the one before it.
                b.await_copies(0);
                b.barrier();
                let has_next = (first + keys).less(end);
                b.when(Some(has_next), || self.fetch_tile(first + keys));
                self.take_tile(first, &sums, &queries);
                if self.findings.is_some() && first.constant().is_none() {
                    b.leave_if(end.less(first + (keys + 1)));
                }
            });
        }
        for (strip, queries) in (0..).zip(&queries) {
            let totals = queries.map(|query| across_query(query.total.get(), |a, b| a + b));
            let inverses = [0, 1].map(|half| {
                let query = self.top + self.corner + sums.row_number(strip, half);
                self.heads.inverse(self.head, query, totals[half])
            });
            for run in sums.fours(strip) {
                let query = self.top + self.corner + run.row;
                b.when(below(query, m, self.tile.queries()), || {
                    self.heads.finish(
                        [self.head, query, run.column],
                        &run.sums,
                        inverses[run.half],
                    );
                });
            }
        }
    }

    /// How many keys can affect the block's queries. Later tiles would get no weight.
    fn visible_keys(&self) -> Val<'b> {
        let Heads { cx, it, .. } = self.heads;
        let all = cx.b.size(&it.keys);
        let Some((lookahead, findings)) = it.lookahead.as_ref().zip(self.findings) else {
            return all;
        };
        // The lookahead may be negative.
        let lookahead = cx.b.size(&lookahead.minimum(&it.keys)).cast(Type::I32).cast(Type::I64);
        let end = (self.top + self.tile.queries()).cast(Type::I64) + lookahead;
        let end = end.max(cx.b.zero(Type::I64)).min(all.cast(Type::I64)).cast(Type::U32);
        let address = cx.address(&findings.layout, &Point::new([(0..self.heads.batch, self.head)]));
        let doubts = cx.b.load(cx.array(findings.operand), address, SURVEY_PARTS, None);
        let doubt = doubts.into_iter().fold(cx.b.float(0.0), Val::max_number);
        doubt.equal(cx.b.float(0.0)).select(end, all)
    }

    /// The slot that holds the tile of keys from `first` on.
    fn slot(&self, first: Val<'b>) -> Val<'b> {
        first / self.tile.keys % 2
    }

    fn fetch_tile(&self, first: Val<'b>) {
        let b = self.heads.cx.b;
        self.k.fetch(self.slot(first), first, b.index(0)).finish();
        self.v.fetch(self.slot(first), b.index(0), first).finish();
        b.commit_copies();
    }

    fn take_tile(&self, first: Val<'b>, sums: &Sums<'b>, queries: &[[Query<'b>; 2]]) {
        let Tile { strips, keys, depth, width, .. } = self.tile;
        let b = self.heads.cx.b;
        let slot = self.slot(first);
        let step_depth = fragments::step_depth(self.factors);

        let products = Sums::new(b, [self.factors; 2], [strips * STRIP, keys]);
        let of_keys = if self.factors.is_half() { Role::Right } else { Role::RightSpread };
        for step in 0..depth / step_depth {
            let left =
                |strip| self.q.fragment(b.index(0), self.corner, strip * STRIP, step, Role::Left);
            let right = |strip| self.k.fragment(slot, b.index(0), strip * STRIP, step, of_keys);
            let left: Vec<Fragment> = (0..strips).map(left).collect();
            products.add_product(&left, &(0..keys / STRIP).map(right).collect::<Vec<_>>());
        }

        let of_strip = |(strip, queries): (u32, &[Query<'b>; 2])| {
            [0, 1].map(|half| {
                let scores = self.scores(first, &products, strip, half);
                weigh(self.heads.cx, &scores, queries[half], sums.row(strip, half))
            })
        };
        let weights: Vec<[Vec<Val>; 2]> = (0..).zip(queries).map(of_strip).collect();

        for step in 0..keys / step_depth {
            let left: Vec<Fragment> = weights.iter().map(|it| self.as_fragment(it, step)).collect();
            for strip in 0..width / STRIP {
                let values = self.v.fragment(slot, b.index(0), strip * STRIP, step, Role::Right);
                sums.add_to_columns(strip as usize, &left, values);
            }
        }
    }

    /// The scores that this thread has of one query, in the tile of keys from `first` on.
    fn scores(&self, first: Val<'b>, products: &Sums<'b>, strip: u32, half: usize) -> Vec<Val<'b>> {
        let [_, q] = fragments::seat(self.heads.cx.b);
        // Queries past the last repeat it, and are not stored.
        let query =
            (self.top + self.corner + products.row_number(strip, half)).min(&(self.heads.m - 1));
        let score = |(index, product): (u32, Var<'b>)| {
            let key = match self.factors.is_half() {
                true => first + q * 2 + (index / 2 * HALF_STRIP + index % 2),
                false => first + q + index * 4,
            };
            self.heads.score([self.head, query, key], product.get(), self.tile.keys)
        };
        (0..).zip(products.row(strip, half)).map(score).collect()
    }

    /// One step of a strip's weights, given as this thread's two rows, as a left factor.
    fn as_fragment(&self, rows: &[Vec<Val<'b>>; 2], step: u32) -> Fragment<'b> {
        let b = self.heads.cx.b;
        let per_word = 4 / self.factors.size();
        from_fn(|word| {
            let first = (2 * step as usize + word / 2) * per_word;
            let packed = b.pack(self.factors, &rows[word % 2][first..first + per_word]);
            if self.factors.is_half() { packed } else { packed.round_to_tf32() }
        })
    }
}

/// Joins a value over the four threads that share a query.
fn across_query<'b>(value: Val<'b>, join: fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    [1, 2].into_iter().fold(value, |value, distance| join(value, value.shuffle_xor(distance)))
}

/// Turns a query's `scores` into weights, and scales its total and its `sums` to their new base.
fn weigh<'b>(
    cx: Context<'b>,
    scores: &[Val<'b>],
    query: Query<'b>,
    sums: impl Iterator<Item = Var<'b>>,
) -> Vec<Val<'b>> {
    let before = query.greatest.get();
    // A NaN is passed over here. Its own weight is NaN, and spoils the total as it should.
    let greatest =
        across_query(scores.iter().copied().fold(before, Val::max_number), Val::max_number);
    query.greatest.set(greatest);
    // While every key is masked, the weights must be zero and not NaN.
    let base = greatest.max_number(cx.b.float(f32::MIN));
    // Subtracting comes first, since a mask of the lowest float would overflow if it were scaled.
    let weight = |score: Val<'b>| ((score - base) * cx.b.float(LOG2_E)).quick_exp2();
    let scale = weight(before);
    let weights: Vec<Val> = scores.iter().copied().map(weight).collect();
    let start = query.total.get().mul_add(scale, weights[0]);
    query.total.set(weights[1..].iter().fold(start, |total, it| total + *it));
    sums.for_each(|sum| sum.set(sum.get() * scale));
    weights
}
