//! Seeded graphs, to reach the combinations of fusion, layout and reuse that no table lists.

use fastrand::Rng;
use streamloom::graph::Reduction::{Max, Min, Sum};
use streamloom_runtime_tests::is_full;

use super::windows::slide;
use crate::array::Slide;
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, Twin, Val, concat};

const MOST_ELEMENTS: usize = 1500;
const MOST_AXES: usize = 5;
/// Few sizes, so that values often fit each other, and in ways that were not meant.
const SIZES: [usize; 8] = [1, 2, 3, 4, 4, 4, 8, 20];

pub fn cases() -> Vec<Case> {
    let seeded = |seed| case(format!("seed {seed}"), move |t| grow(t, seed)).scale(1.0);
    let case = |seed| match seed {
        0..2 => seeded(seed),
        2..8 => seeded(seed).slow(),
        _ => seeded(seed).only(|target, form| target == Target::Cpu && form != Form::Constant),
    };
    (0..if is_full() { 2000 } else { 300 }).map(case).collect()
}

fn grow(t: &Twin, seed: u64) {
    let mut grower = Grower { t, rng: Rng::with_seed(seed), values: Vec::new() };
    let shape: Vec<usize> = (0..grower.rng.usize(1..5)).map(|_| grower.size().min(8)).collect();
    grower.values.push(t.floats(shape));
    let count = grower.rng.usize(4..24);
    while grower.values.len() < count {
        let x = grower.recent();
        let fits = |y: &Val| {
            y.shape().len() <= MOST_AXES
                && y.shape().iter().product::<usize>()
                    <= MOST_ELEMENTS.max(x.shape().iter().product())
        };
        if let Some(y) = grower.step(&x).filter(fits) {
            // Small values keep rounding errors small.
            let shrink = 1.0 / y.peak();
            grower.values.push(if shrink < 0.5 { map!(y => y * shrink) } else { y });
        }
    }
    grower.values[count - 1].output("last");
    for index in 0..grower.rng.usize(0..4) {
        grower.values[grower.rng.usize(..count)].output(&format!("other {index}"));
    }
}

struct Grower<'t> {
    t: &'t Twin,
    rng: Rng,
    values: Vec<Val<'t>>,
}

impl<'t> Grower<'t> {
    fn size(&mut self) -> usize {
        SIZES[self.rng.usize(..SIZES.len())]
    }

    fn recent(&mut self) -> Val<'t> {
        let back =
            if self.rng.u8(..4) > 0 { 0 } else { self.rng.usize(..self.values.len().min(4)) };
        self.values[self.values.len() - 1 - back].clone()
    }

    /// Most often an earlier value that `fits`, and else a new one of `shape`.
    fn partner(&mut self, shape: &[usize], fits: impl Fn(&Val) -> bool) -> Val<'t> {
        let known: Vec<&Val> = self.values.iter().filter(|it| fits(it)).collect();
        match (self.rng.u8(..8), self.rng.choice(known)) {
            (2.., Some(known)) => known.clone(),
            (0, _) => self.t.weights(shape),
            _ => self.t.floats(shape.to_vec()),
        }
    }

    fn axes(&mut self, rank: usize) -> Vec<usize> {
        let one = self.rng.usize(..rank);
        (0..rank).filter(|axis| *axis == one || self.rng.u8(..4) == 0).collect()
    }

    fn slides(&mut self, sizes: &[usize]) -> Vec<Slide> {
        let rng = &mut self.rng;
        let make = |size: &usize| {
            let taps = rng.usize(1..4);
            let dilation = rng.usize(1..3);
            let before = rng.usize(..taps);
            let needed = ((taps - 1) * dilation + 1).saturating_sub(size + before);
            slide(taps, rng.usize(1..3), dilation, [before, needed.max(rng.usize(..taps))])
        };
        sizes.iter().map(make).collect()
    }

    /// One more node after `x`, unless the kind that is drawn does not suit it.
    fn step(&mut self, x: &Val<'t>) -> Option<Val<'t>> {
        let shape = x.shape();
        let rank = x.shape().len();
        let axis = self.rng.usize(..rank);
        let len = shape[axis];
        Some(match self.rng.u8(..29) {
            0 => map!(x => x.tanh()),
            1 => map!(x => 0.5 - x.abs()),
            2..8 => {
                // A symbolic size that happens to be 1 does not broadcast.
                let y = self.partner(&shape[axis..], |y| {
                    let sizes = shape.iter().rev().zip(y.shape().iter().rev());
                    let dims = x.dims().into_iter().rev().zip(y.dims().into_iter().rev());
                    sizes.zip(dims).all(|((a, b), (p, q))| a == b || p == 1 || q == 1)
                });
                if self.rng.bool() { map!(x, y => x - y * 0.5) } else { map!(x, y => x * y) }
            }
            8..10 => {
                let mut order: Vec<usize> = (0..rank).collect();
                self.rng.shuffle(&mut order);
                x.transpose(&order)
            }
            10 => x.flip(axis),
            11 => {
                let start = self.rng.usize(..len) as i64;
                let step = self.rng.i64(1..3);
                match self.rng.bool() {
                    true => x.slice(axis, start, i64::MAX, step),
                    false => x.slice(axis, 0, start + 1, step),
                }
            }
            12..14 if axis + 1 < rank => x.merge(axis),
            14 => x.unmerge(
                axis,
                self.rng
                    .choice((1..=len).filter(|it| len.is_multiple_of(*it)).collect::<Vec<_>>())?,
            ),
            15 => x.repeat(self.rng.usize(..=rank), self.size()),
            16..19 => {
                let fits = |y: &Val| {
                    y.shape().len() == rank
                        && (0..rank).all(|other| other == axis || y.shape()[other] == shape[other])
                };
                let mut parts: Vec<Val> =
                    (0..self.rng.usize(1..3)).map(|_| self.partner(shape, fits)).collect();
                parts.insert(self.rng.usize(..=parts.len()), x.clone());
                concat(&parts.iter().collect::<Vec<_>>(), axis)
            }
            19 => x.reduce(self.rng.choice([Sum, Min, Max])?, &self.axes(rank)),
            20 => x.mean(&self.axes(rank)),
            21 => x.softmax(&self.axes(rank)),
            22 if self.rng.bool() => x.gather(&self.t.indices([self.size()], len), axis),
            22 => x.gather_elements(&self.t.indices(shape.to_vec(), len), axis),
            23 if rank >= 2 => {
                let k = shape[rank - 1];
                let n = self.size();
                x.matmul(&self.partner(&[k, n], |y| match y.shape() {
                    [batch @ .., rows, _] => *rows == k && shape[..rank - 2].ends_with(batch),
                    _ => false,
                }))
            }
            24 if rank >= 3 => {
                let slides = self.slides(&shape[2..]);
                let groups = self.rng.choice([1, shape[1]])?;
                let leading = [groups * self.size().min(4), shape[1] / groups];
                let taps = slides.iter().map(|it| it.size);
                x.conv(
                    &self.t.weights(&leading.into_iter().chain(taps).collect::<Vec<_>>()),
                    groups,
                    &slides,
                )
            }
            25 if rank >= 3 => x.pool(Sum, &self.slides(&shape[2..])),
            26 => x.scan(self.rng.choice([Sum, Max])?, axis),
            27 => {
                let updates = self.partner(shape, |y| y.shape() == shape);
                let indices = self.t.indices([shape[0]], shape[0]);
                x.scatter(&indices, &updates, self.rng.choice([None, Some(Sum)])?)
            }
            28 if rank >= 2 => {
                let keys = self.size();
                let width = self.size();
                let scores = x.matmul(&self.t.floats([shape[rank - 1], keys]));
                scores.softmax(&[rank - 1]).matmul(&self.t.floats([keys, width]))
            }
            _ => return None,
        })
    }
}
