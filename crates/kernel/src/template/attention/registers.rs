//! For a software device: a thread has whole queries, and all threads read the same key at once.
//!
//! ```text
//!                             keys 0-3   keys 4-7   ...
//! thread 0   queries 0, 8    [ trip 0 ] [ trip 1 ]         A query, its greatest score, its total
//! thread 1   queries 1, 9    [ trip 0 ] [ trip 1 ]         and all its sums stay in registers, so
//!   ...                                                    threads exchange nothing.
//! ```

use streamloom_graph::UnaryOp;

use super::super::context::{Geometry, below};
use super::{Heads, Lines};
use crate::ir::{Val, Var};

/// The threads in a block: one vector of the device.
const LANES: u32 = 8;
/// The keys in one trip, which share one rescaling of the sums.
const KEYS: u32 = 4;

pub(super) fn build<'b>(heads: Heads<'b>) -> Geometry {
    let Heads { cx, it, m, width, .. } = heads;
    let b = heads.cx.b;
    // Each query more spreads the cost of loading a key.
    let queries = if m.constant().is_some_and(|m| m <= LANES.into()) { 1 } else { 2 };
    let tiles = m.ceil_div(LANES * queries);
    cx.launch(LANES, heads.count() * &tiles, |block| {
        let head = block / &tiles;
        let top = block % &tiles * (LANES * queries) + b.thread();
        let [q, k, v] = heads.factors(head);
        let whole = |lines: Lines<'b>, at: Val<'b>| -> Vec<Val<'b>> {
            let len = lines.len;
            let runs = (0..len).step_by(4).flat_map(|start| lines.four(at, b.index(start), None));
            runs.take(len as usize).collect()
        };
        // Places past the edge repeat the last one, and are not stored or weighed.
        let rows: Vec<Val> =
            (0..queries).map(|index| (top + index * LANES).min(&(m - 1))).collect();
        let held: Vec<Vec<Val>> = rows.iter().map(|row| whole(q, *row)).collect();
        let fresh = |value: f32, count: u32| -> Vec<Var> {
            (0..count).map(|_| b.var(b.float(value))).collect()
        };
        let greatest = fresh(f32::NEG_INFINITY, queries);
        let totals = fresh(0.0, queries);
        let sums: Vec<Vec<Var>> = rows.iter().map(|_| fresh(0.0, width)).collect();

        b.repeat(b.index(0), &it.keys, KEYS, |first| {
            let at = |index: u32| (first + index).min(&(&it.keys - 1));
            let mut scores = vec![Vec::new(); rows.len()];
            for index in 0..KEYS {
                let key = whole(k, at(index));
                for ((row, query), scores) in rows.iter().zip(&held).zip(&mut scores) {
                    let terms = query.iter().zip(&key);
                    let product = terms.fold(b.float(0.0), |sum, (q, k)| q.mul_add(*k, sum));
                    scores.push(heads.score([head, *row, first + index], product, KEYS));
                }
            }
            let mut scales = Vec::new();
            for ((scores, greatest), total) in scores.iter_mut().zip(&greatest).zip(&totals) {
                let rival = scores[1..].iter().fold(scores[0], |a, b| a.max(*b));
                let (base, scale) = heads.raise(*greatest, rival);
                scores.iter_mut().for_each(|score| *score = (*score - base).unary(UnaryOp::Exp));
                let start = total.get().mul_add(scale, scores[0]);
                total.set(scores[1..].iter().fold(start, |sum, weight| sum + *weight));
                scales.push(scale);
            }
            for start in (0..width).step_by(4) {
                // A value past the last must be zero, since a weight of zero does not hide an infinity.
                let value = |index: u32| {
                    let exists = below(first + index, &it.keys, KEYS).filter(|_| index > 0);
                    v.four(first + index, b.index(start), exists)
                };
                let values: Vec<_> = (0..KEYS).map(value).collect();
                for ((sums, weights), scale) in sums.iter().zip(&scores).zip(&scales) {
                    for (lane, sum) in sums[start as usize..].iter().take(4).enumerate() {
                        let terms = weights.iter().zip(&values);
                        sum.set(terms.fold(sum.get() * *scale, |sum, (weight, v)| {
                            weight.mul_add(v[lane], sum)
                        }));
                    }
                }
            }
        });

        for (index, (sums, total)) in (0..).zip(sums.iter().zip(&totals)) {
            let row = top + index * LANES;
            b.when(below(row, m, LANES * queries), || {
                let inverse = heads.inverse(head, row, total.get());
                let sums: Vec<Val> = sums.iter().map(|sum| sum.get()).collect();
                for (run, sums) in (0..).zip(sums.chunks(4)) {
                    heads.finish([head, row, b.index(run * 4)], sums, inverse);
                }
            });
        }
    })
}
