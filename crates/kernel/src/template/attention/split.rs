//! For a few queries on CUDA, as in text generation: the keys of each query are split among blocks.
//!
//! ```text
//! Which team takes each key, were a tile eight keys and a block two teams
//!
//!           block 0           block 1           block 0 again
//! keys      0 1 0 1 0 1 0 1 | 0 1 0 1 0 1 0 1 | 0 1 0 1 ...
//! ```
//!
//! A team's threads share the features, so a key and its value go straight to registers in whole lines.
//! Each team keeps a softmax of its own. The block merges those, and the last block to finish merges the
//! blocks', in the same way and in a fixed order. The grid does not depend on the number of keys: a block
//! that has none leaves at once.

use streamloom_graph::{BinaryOp, UnaryOp};

use super::super::context::{Geometry, THREADS, below};
use super::super::join::Teams;
use super::{Heads, Lines};
use crate::ir::{Val, Var};
use crate::problem::{KeySplit, Meeting};

/// A softmax over some of the keys, as one thread has it. The sums are relative to the greatest score.
struct Partial<'b> {
    greatest: Val<'b>,
    total: Val<'b>,
    /// Those of this thread's columns, four by four.
    sums: Vec<Val<'b>>,
}

/// One block's work.
struct SplitBlock<'b> {
    heads: Heads<'b>,
    split: &'b KeySplit,
    head: Val<'b>,
    query: Val<'b>,
    /// This thread's team, and its place in that.
    team: Val<'b>,
    lane: Val<'b>,
}

pub(super) fn build<'b>(heads: Heads<'b>, split: &'b KeySplit) -> Geometry {
    let Heads { cx, it, m, .. } = heads;
    let b = cx.b;
    let parts = split.parts();
    b.summarize(format!("keys split among {parts} blocks, {} at a time", split.tile()));
    cx.launch(THREADS, heads.count() * m * parts, |number| {
        let row = number / parts;
        let part = number % parts;
        let block = SplitBlock {
            heads,
            split,
            head: row / m,
            query: row % m,
            team: b.thread() / split.lanes,
            lane: b.thread() % split.lanes,
        };
        let Some(meeting) = &split.meeting else {
            return block.finish(&block.merge(block.sweep(part)));
        };
        let busy = b.size(&it.keys.ceil_div(split.tile()).minimum(parts).maximum(1));
        b.when(Some(part.less(busy)), || {
            let own = block.merge(block.sweep(part));
            b.when(Some(busy.equal(1)), || block.finish(&own));
            b.when(Some(b.index(1).less(busy)), || {
                block.publish(meeting, number, &own);
                let is_last = b.is_last_block(cx.array(meeting.counters), row, busy);
                b.when(Some(is_last), || {
                    block.finish(&block.merge(block.collect(meeting, row * parts, busy)));
                });
            });
        });
    })
}

impl<'b> SplitBlock<'b> {
    /// Where each of this thread's fours starts, in a line of `len`.
    fn starts(&self, len: u32) -> impl Iterator<Item = Val<'b>> {
        let lane = self.lane;
        (0..len).step_by(4 * self.split.lanes as usize).map(move |done| lane * 4 + done)
    }

    /// This thread's share of a line, with zeros past its end.
    fn load(&self, lines: Lines<'b>, line: Val<'b>, exists: Option<Val<'b>>) -> Vec<Val<'b>> {
        self.starts(lines.len).flat_map(|start| lines.four(line, start, exists)).collect()
    }

    /// This team's softmax over its keys.
    fn sweep(&self, part: Val<'b>) -> Partial<'b> {
        let Self { heads, split, .. } = *self;
        let Heads { cx, it, .. } = heads;
        let b = cx.b;
        let tile = split.tile();
        let [q, k, v] = heads.factors(self.head);
        let query = self.load(q, self.query, None);
        let greatest = b.var(b.float(f32::NEG_INFINITY));
        let total = b.var(b.float(0.0));
        let count = 4 * self.starts(heads.width).count();
        let sums: Vec<Var> = (0..count).map(|_| b.var(b.float(0.0))).collect();

        b.repeat(part * tile, &it.keys, split.parts() * tile, |first| {
            let steps = (0..tile).step_by(split.teams() as usize);
            let keys: Vec<Val> = steps.map(|done| first + self.team + done).collect();
            // Every load is asked for before any is used.
            let load = |lines| -> Vec<Vec<Val>> {
                keys.iter().map(|key| self.load(lines, *key, below(*key, &it.keys, tile))).collect()
            };
            let features = load(k);
            let values = load(v);

            let dot = |features: &Vec<Val<'b>>| {
                query.iter().zip(features).fold(b.float(0.0), |sum, (q, k)| q.mul_add(*k, sum))
            };
            let mut products: Vec<Val> = features.iter().map(dot).collect();
            let by_key = Teams { threads: THREADS, size: split.lanes, interleaved: false };
            by_key.join(cx, BinaryOp::Add, &mut products);
            let score = |(key, product): (&Val<'b>, Val<'b>)| {
                heads.score([self.head, self.query, *key], product, tile)
            };
            let scores: Vec<Val> = keys.iter().zip(products).map(score).collect();

            let rival = scores[1..].iter().fold(scores[0], |a, b| a.max(*b));
            let (base, scale) = heads.raise(greatest, rival);
            let weights: Vec<Val> =
                scores.iter().map(|score| (*score - base).unary(UnaryOp::Exp)).collect();
            total.set(weights.iter().fold(total.get() * scale, |total, weight| total + *weight));
            for (column, sum) in sums.iter().enumerate() {
                let terms = weights.iter().zip(&values);
                sum.set(terms.fold(sum.get() * scale, |sum, (it, v)| it.mul_add(v[column], sum)));
            }
        });
        let sums = sums.iter().map(|sum| sum.get()).collect();
        Partial { greatest: greatest.get(), total: total.get(), sums }
    }

    /// One softmax of those that the teams have. Every team gets it.
    fn merge(&self, own: Partial<'b>) -> Partial<'b> {
        let cx = self.heads.cx;
        let by_lane = Teams { threads: THREADS, size: self.split.teams(), interleaved: true };
        let mut greatest = [own.greatest];
        by_lane.join(cx, BinaryOp::Max, &mut greatest);
        let (_, scale) = self.heads.raise(cx.b.var(own.greatest), greatest[0]);
        let mut sums: Vec<Val> =
            own.sums.iter().chain([&own.total]).map(|it| *it * scale).collect();
        by_lane.join(cx, BinaryOp::Add, &mut sums);
        let total = sums.pop().expect("the total was put last");
        Partial { greatest: greatest[0], total, sums }
    }

    /// Leaves the block's softmax in record `number`: its greatest score and total, and then its sums.
    fn publish(&self, meeting: &Meeting, number: Val<'b>, own: &Partial<'b>) {
        let Heads { cx, width, .. } = self.heads;
        let b = cx.b;
        let array = cx.array(meeting.records);
        let record = number * self.split.record_len(width);
        b.when(Some(b.thread().less(1)), || {
            b.store(array, record, &[own.greatest, own.total, b.float(0.0), b.float(0.0)]);
        });
        b.when(Some(self.team.less(1)), || {
            for (start, sums) in self.starts(width).zip(own.sums.chunks(4)) {
                b.store(array, record + KeySplit::HEADER_LEN + start, sums);
            }
        });
    }

    /// For each team, one of the `count` records from `first` on, or else a softmax of no keys.
    fn collect(&self, meeting: &Meeting, first: Val<'b>, count: Val<'b>) -> Partial<'b> {
        let Heads { cx, width, .. } = self.heads;
        let b = cx.b;
        let exists = self.team.less(count);
        let record = (first + self.team) * self.split.record_len(width);
        let load = |at: Val<'b>| b.load(cx.array(meeting.records), at, 4, Some(exists));
        let header = load(record);
        let sums = record + KeySplit::HEADER_LEN;
        Partial {
            greatest: exists.select(header[0], b.float(f32::NEG_INFINITY)),
            total: header[1],
            sums: self.starts(width).flat_map(|start| load(sums + start)).collect(),
        }
    }

    fn finish(&self, whole: &Partial<'b>) {
        let Self { heads, head, query, .. } = *self;
        heads.cx.b.when(Some(self.team.less(1)), || {
            let inverse = heads.inverse(head, query, whole.total);
            for (start, sums) in self.starts(heads.width).zip(whole.sums.chunks(4)) {
                heads.finish([head, query, start], sums, inverse);
            }
        });
    }
}
