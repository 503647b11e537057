//! For a GPU: a block copies its queries to shared memory, and then a tile of keys and of values in turn.
//!
//! ```text
//! Which member of its team does what, for one query. Team `t` has the queries `t`, `t + 16` and so on.
//!
//! the 32 keys of a tile    0 1 2 3 4 5 6 7 0 1 2 3 ...
//! the columns of a value   0 0 0 0 1 1 1 1 ... 7 7 7 7 0 0 0 0 ...
//! ```
//!
//! A team of eight threads shares each query. Each scores every eighth key, and then sums an eighth of the
//! value's columns over all the keys of the tile.

use streamloom_device_api::DeviceInfo;
use streamloom_graph::{Dim, UnaryOp};

use super::super::context::{Geometry, below};
use super::{Heads, Lines};
use crate::ir::{ArrayId, Type, Val, Var};

const TEAM: u32 = 8;
const TEAMS: u32 = 16;
const THREADS: u32 = TEAM * TEAMS;
const KEYS: u32 = 32;
/// The padding keeps the teams of a warp on different banks.
const WEIGHT_PITCH: u32 = KEYS + TEAM;

/// The floats in a line of queries or keys, whose padding makes it an odd number of 16-byte words
/// long, and in a line of values.
fn pitches(depth: u32, width: u32) -> (u32, u32) {
    (depth.next_multiple_of(8) + 4, width.next_multiple_of(4 * TEAM))
}

/// The floats of the queries, of the keys or values, of the weights, and of what teams exchange.
fn lengths(depth: u32, width: u32, each: u32) -> [u32; 4] {
    let (narrow, wide) = pitches(depth, width);
    let queries = TEAMS * each;
    [queries * narrow, KEYS * narrow.max(wide), queries * WEIGHT_PITCH, queries * TEAM]
}

/// Whether shared memory holds a block whose teams have `each` queries.
pub(super) fn fits(device: &DeviceInfo, depth: u32, width: u32, each: u32) -> bool {
    4 * lengths(depth, width, each).iter().sum::<u32>() <= device.limits.max_shared_bytes
}

pub(super) fn build<'b>(heads: Heads<'b>) -> Geometry {
    let Heads { cx, it, m, width, .. } = heads;
    let b = heads.cx.b;
    let blocks = |each: u32| heads.count() * m.ceil_div(TEAMS * each);
    let fills = |each: &u32| {
        fits(cx.device, it.depth, width, *each)
            && !cx.sizes.less(blocks(*each), cx.device.limits.units_per_kernel)
    };
    let each = [4, 2].into_iter().find(fills).unwrap_or(1);
    let tiles = m.ceil_div(TEAMS * each);
    let (narrow, wide) = pitches(it.depth, width);
    let [queries, tile, weights, exchange] =
        lengths(it.depth, width, each).map(|len| b.shared(Type::F32, len));
    cx.launch(THREADS, blocks(each), |block| {
        let head = block / &tiles;
        let top = block % &tiles * (TEAMS * each);
        let member = b.thread() % TEAM;
        let [q, k, v] = heads.factors(head);
        let rows: Vec<Val> = (0..each).map(|index| b.thread() / TEAM + index * TEAMS).collect();
        let fresh = |value: f32, count: u32| -> Vec<Var> {
            (0..count).map(|_| b.var(b.float(value))).collect()
        };
        let greatest = fresh(f32::NEG_INFINITY, each);
        let totals = fresh(0.0, each);
        let sums: Vec<Vec<Var>> = rows.iter().map(|_| fresh(0.0, wide / TEAM)).collect();
        let four = |array, index| b.load(array, index, 4, None);
        let of_team =
            |row: Val<'b>| [0, 4].into_iter().flat_map(move |at| four(exchange, row * TEAM + at));
        // Keys and values take turns in one array.
        let lines = |array, count| SharedLines { array, count, len: narrow - 4, pitch: narrow };
        let value_lines = SharedLines { array: tile, count: KEYS, len: wide, pitch: wide };
        lines(queries, TEAMS * each).fill(q, top, m);

        b.repeat(b.index(0), &it.keys, KEYS, |first| {
            lines(tile, KEYS).fill(k, first, &it.keys);
            b.barrier();
            let own: Vec<Val> = (0..KEYS / TEAM).map(|index| member + index * TEAM).collect();
            let products: Vec<Vec<Var>> = rows.iter().map(|_| fresh(0.0, KEYS / TEAM)).collect();
            b.repeat(b.index(0), &it.depth.into(), 4, |step| {
                let keys: Vec<_> = own.iter().map(|key| four(tile, *key * narrow + step)).collect();
                for (row, products) in rows.iter().zip(&products) {
                    let query = four(queries, *row * narrow + step);
                    for (product, key) in products.iter().zip(&keys) {
                        let terms = query.iter().zip(key);
                        product.set(terms.fold(product.get(), |sum, (q, k)| q.mul_add(*k, sum)));
                    }
                }
            });
            let score = |(row, products): (&Val<'b>, &Vec<Var<'b>>)| {
                let query = (top + *row).min(&(m - 1));
                let scored = own.iter().zip(products);
                let scores: Vec<Val> = scored
                    .map(|(key, product)| {
                        heads.score([head, query, first + *key], product.get(), KEYS)
                    })
                    .collect();
                let rival = scores[1..].iter().fold(scores[0], |a, b| a.max(*b));
                b.store(exchange, *row * TEAM + member, &[rival]);
                scores
            };
            let scores: Vec<Vec<Val>> = rows.iter().zip(&products).map(score).collect();
            b.barrier();

            value_lines.fill(v, first, &it.keys);
            for (index, row) in rows.iter().enumerate() {
                let rival = of_team(*row).reduce(Val::max).expect("a team has members");
                let (base, scale) = heads.raise(greatest[index], rival);
                let mut total = totals[index].get() * scale;
                for (key, score) in own.iter().zip(&scores[index]) {
                    let weight = (*score - base).unary(UnaryOp::Exp);
                    b.store(weights, *row * WEIGHT_PITCH + *key, &[weight]);
                    total = total + weight;
                }
                totals[index].set(total);
                sums[index].iter().for_each(|sum| sum.set(sum.get() * scale));
            }
            b.barrier();
            b.repeat(b.index(0), &KEYS.into(), 4, |key| {
                let of_rows: Vec<_> =
                    rows.iter().map(|row| four(weights, *row * WEIGHT_PITCH + key)).collect();
                for run in 0..wide / (4 * TEAM) {
                    let column = (member + run * TEAM) * 4;
                    let values = [0, 1, 2, 3].map(|next| four(tile, (key + next) * wide + column));
                    for (sums, weights) in sums.iter().zip(&of_rows) {
                        for (lane, sum) in sums[run as usize * 4..][..4].iter().enumerate() {
                            let terms = weights.iter().zip(&values);
                            sum.set(
                                terms.fold(sum.get(), |sum, (weight, v)| {
                                    weight.mul_add(v[lane], sum)
                                }),
                            );
                        }
                    }
                }
            });
            b.barrier();
        });

        for (row, total) in rows.iter().zip(&totals) {
            b.store(exchange, *row * TEAM + member, &[total.get()]);
        }
        b.barrier();
        for (row, sums) in rows.iter().zip(&sums) {
            let total = of_team(*row).reduce(|a, b| a + b).expect("a team has members");
            b.when(below(top + *row, m, TEAMS * each), || {
                let inverse = heads.inverse(head, top + *row, total);
                let sums: Vec<Val> = sums.iter().map(|sum| sum.get()).collect();
                for (run, sums) in (0..).zip(sums.chunks(4)) {
                    heads.finish([head, top + *row, (member + run * TEAM) * 4], sums, inverse);
                }
            });
        }
    })
}

/// Room in shared memory for `count` lines of `len` floats, which start `pitch` apart.
#[derive(Clone, Copy)]
struct SharedLines {
    array: ArrayId,
    count: u32,
    len: u32,
    pitch: u32,
}

impl SharedLines {
    /// Copies `lines` from `first` on, each padded with zeros. Those from `end` on are zero.
    fn fill<'b>(self, lines: Lines<'b>, first: Val<'b>, end: &Dim) {
        let Self { array, count, len, pitch } = self;
        let b = lines.cx.b;
        let runs = len / 4;
        for done in (0..count * runs).step_by(THREADS as usize) {
            let item = b.thread() + done;
            // Neighbouring threads read neighbouring elements, whichever way those run.
            let (line, start) = match *lines.pitch == 1 {
                true => (item % count, item / count * 4),
                false => (item / runs, item % runs * 4),
            };
            b.when((done + THREADS > count * runs).then(|| item.less(count * runs)), || {
                let values = lines.four(first + line, start, below(first + line, end, count));
                b.store(array, line * pitch + start, &values);
            });
        }
    }
}
