//! Non-maximum suppression: goes through sorted boxes, and keeps each that no kept one covers.
//!
//! Whether a box is kept depends on all those before it. So a device takes the boxes a stretch at a time:
//!
//! 1. Once, each box notes which boxes of its own stretch cover it, as bits.
//! 2. For each stretch in turn, one thread for each row decides it, from those bits alone.
//! 3. Then each later box drops out if a kept one of that stretch covers it.

use std::slice;

use streamloom_device_api::{DeviceInfo, Dialect, HostBuffer, HostKernel};
use streamloom_graph::{BinaryOp, DType, Dim, UnaryOp};

use super::{device_launch, host_launch, per_item};
use crate::host::vectorized;
use crate::ir::{ArrayId, Builder, Type, Val, Var};
use crate::template::Generated;
use crate::{Resized, Result, Use};

const EDGES: usize = 0;
const CANDIDATES: usize = 1;
const OVERLAP: usize = 2;
const LIMIT: usize = 3;
const KEPT: usize = 4;
/// The host's scratch has the edges of the kept boxes. A device's has the bits, and each row's count.
const SCRATCH: usize = 5;
const COUNTS: usize = 6;

const WORDS: u32 = 8;
const STRETCH: u32 = 32 * WORDS;
/// The kept boxes that the host compares with a candidate before it looks at the outcome.
const HOST_BATCH: usize = 256;

#[derive(Debug)]
pub(super) struct Suppressor(Option<Box<Steps>>);

#[derive(Debug)]
struct Steps {
    note: Generated,
    decide: Generated,
    drop_out: Generated,
}

impl Suppressor {
    pub fn new(device: &DeviceInfo) -> Result<Self> {
        if device.dialect == Dialect::Host {
            return Ok(Self(None));
        }
        let steps =
            Steps { note: note(device)?, decide: decide(device)?, drop_out: drop_out(device)? };
        Ok(Self(Some(steps.into())))
    }

    pub fn resize(&self, rows: usize, items: usize, device: &DeviceInfo) -> Result<Resized> {
        let total = rows * items;
        let stretch = STRETCH as usize;
        let updating = |operand| Use { reads: true, ..Use::writing(operand) };
        let uses = |read: &[usize], others: &[Use]| {
            Vec::from_iter(read.iter().copied().map(Use::reading).chain(others.iter().cloned()))
        };
        let steps = match &self.0 {
            _ if total == 0 => return Ok(Resized::default()),
            Some(steps) => steps,
            None => {
                let written = [KEPT, SCRATCH].map(Use::writing);
                let uses = uses(&[EDGES, CANDIDATES, OVERLAP, LIMIT], &written);
                let launch =
                    host_launch("suppress", HostSuppress { items }, rows, uses, total * stretch);
                return Ok(Resized { scratch: vec![16 * total as u64], ..launch });
            }
        };
        let written = [KEPT, SCRATCH, COUNTS].map(Use::writing);
        let noting = uses(&[EDGES, OVERLAP, CANDIDATES], &written);
        let mut launches =
            vec![device_launch(&steps.note, &[total, items], noting, total * stretch, device)?];
        for first in (0..items).step_by(stretch) {
            let deciding = uses(&[LIMIT, SCRATCH], &[KEPT, COUNTS].map(updating));
            let bytes = rows * stretch * 32;
            launches.push(device_launch(
                &steps.decide,
                &[rows, items, first],
                deciding,
                bytes,
                device,
            )?);
            let later = items.saturating_sub(first + stretch);
            if later > 0 {
                let sizes = [rows * later, items, first, later];
                let dropping = uses(&[EDGES, OVERLAP], &[updating(KEPT)]);
                launches.push(device_launch(
                    &steps.drop_out,
                    &sizes,
                    dropping,
                    sizes[0] * stretch,
                    device,
                )?);
            }
        }
        Ok(Resized {
            scratch: vec![total as u64 * u64::from(4 * WORDS), 4 * rows as u64],
            launches,
        })
    }
}

fn word<'b>(b: &'b Builder, array: ArrayId, at: Val<'b>) -> Val<'b> {
    b.load(array, at, 1, None)[0].cast(Type::U32)
}

/// One box, in a kernel whose first two buffers are the edges and the overlap.
struct Rival<'b> {
    b: &'b Builder,
    items: Val<'b>,
    row: Val<'b>,
    edges: [Val<'b>; 4],
    overlap: Val<'b>,
}

impl<'b> Rival<'b> {
    fn new(b: &'b Builder, items: &Dim, row: Val<'b>, at: Val<'b>) -> Self {
        let overlap = b.load(ArrayId(1), b.index(0), 1, None)[0];
        let rival = Self { b, items: b.size(items), row, edges: [overlap; 4], overlap };
        Self { edges: rival.edges_of(at), ..rival }
    }

    fn edges_of(&self, at: Val<'b>) -> [Val<'b>; 4] {
        [0, 1, 2, 3].map(|edge| {
            self.b.load(ArrayId(0), (self.row * 4 + edge) * self.items + at, 1, None)[0]
        })
    }

    /// As [`covers`], for the box of the same row at `other`.
    fn is_covered_by(&self, other: Val<'b>) -> Val<'b> {
        let own = self.edges;
        let other = self.edges_of(other);
        let zero = self.b.float(0.0);
        let area = |it: [Val<'b>; 4]| (it[2] - it[0]) * (it[3] - it[1]);
        let common = |axis: usize| {
            (own[axis + 2].min(other[axis + 2]) - own[axis].max(other[axis])).max(zero)
        };
        let shared = common(0) * common(1);
        let share = shared.binary(BinaryOp::Div, area(own) + area(other) - shared);
        zero.less(shared).binary(BinaryOp::And, self.overlap.less(share))
    }
}

fn note(device: &DeviceInfo) -> Result<Generated> {
    let [total, items] = std::array::from_fn(Dim::parameter);
    let b = &Builder::new([DType::F32, DType::F32, DType::I32, DType::I32, DType::U32, DType::U32]);
    let [_, _, candidates, kept, notes, counts] = std::array::from_fn(ArrayId);
    per_item(b, "suppress", &total, device, |thread| {
        let row = thread / &items;
        let at = thread % &items;
        let rival = Rival::new(b, &items, row, at);
        b.when(Some(at.equal(0)), || b.store(counts, row, &[b.index(0)]));
        b.store(kept, thread, &b.load(candidates, thread, 1, None));
        b.repeat(b.index(0), &WORDS.into(), 1, |place| {
            let bits = b.var(b.index(0));
            b.repeat(b.index(0), &32.into(), 1, |bit| {
                let other = at - at % STRETCH + place * 32 + bit;
                b.when(Some(other.less(at)), || {
                    let covers = rival.is_covered_by(other).cast(Type::U32);
                    bits.set(bits.get() + covers.binary(BinaryOp::ShiftLeft, bit));
                });
            });
            b.store(notes, thread * WORDS + place, &[bits.get()]);
        });
    })
}

fn decide(device: &DeviceInfo) -> Result<Generated> {
    let [rows, items, first] = std::array::from_fn(Dim::parameter);
    let b = &Builder::new([DType::I32, DType::U32, DType::I32, DType::U32]);
    let [limit, notes, kept, counts] = std::array::from_fn(ArrayId);
    per_item(b, "suppress", &rows, device, |row| {
        let limit = word(b, limit, b.index(0));
        let count = b.var(word(b, counts, row));
        let chosen: Vec<Var> = (0..WORDS).map(|_| b.var(b.index(0))).collect();
        for (place, own) in (0..WORDS).zip(&chosen) {
            b.repeat(b.index(0), &32.into(), 1, |bit| {
                let at = bit + place * 32 + &first;
                b.when(Some(at.less(&items)), || {
                    let item = row * &items + at;
                    let covering =
                        (0..=place).zip(&chosen).fold(b.index(0), |all, (at, chosen)| {
                            let noted = word(b, notes, item * WORDS + at);
                            all.binary(BinaryOp::Or, noted.binary(BinaryOp::And, chosen.get()))
                        });
                    let may = covering.equal(0).binary(BinaryOp::And, count.get().less(limit));
                    let keeps = may.select(word(b, kept, item), b.index(0));
                    b.store(kept, item, &[keeps.cast(Type::I32)]);
                    own.set(own.get() + keeps.binary(BinaryOp::ShiftLeft, bit));
                    count.set(count.get() + keeps);
                });
            });
        }
        b.store(counts, row, &[count.get()]);
    })
}

fn drop_out(device: &DeviceInfo) -> Result<Generated> {
    let [total, items, first, later] = std::array::from_fn(Dim::parameter);
    let b = &Builder::new([DType::F32, DType::F32, DType::I32]);
    let kept = ArrayId(2);
    per_item(b, "suppress", &total, device, |thread| {
        let row = thread / &later;
        let at = thread % &later + &first + STRETCH;
        let is_in = |at| word(b, kept, row * &items + at).equal(0).unary(UnaryOp::Not);
        b.when(Some(is_in(at)), || {
            let rival = Rival::new(b, &items, row, at);
            b.repeat(b.index(0), &STRETCH.into(), 1, |step| {
                let other = step + &first;
                b.when(Some(is_in(other)), || {
                    b.when(Some(rival.is_covered_by(other)), || {
                        b.store(kept, row * &items + at, &[b.zero(Type::I32)]);
                    });
                });
            });
        });
    })
}

/// Whether two boxes share more than `overlap` of what they take up together. No box with a NaN does.
#[inline(always)]
fn covers(a: [f32; 4], b: [f32; 4], overlap: f32) -> bool {
    let area = |it: [f32; 4]| (it[2] - it[0]) * (it[3] - it[1]);
    // With a NaN the area is NaN, so these need not care, and each is one instruction.
    let min = |a: f32, b: f32| if a < b { a } else { b };
    let max = |a: f32, b: f32| if a > b { a } else { b };
    let common = |axis: usize| max(min(a[axis + 2], b[axis + 2]) - max(a[axis], b[axis]), 0.0);
    let shared = common(0) * common(1);
    (shared > 0.0) & (shared / (area(a) + area(b) - shared) > overlap)
}

/// Does one row in each block.
struct HostSuppress {
    items: usize,
}

impl HostKernel for HostSuppress {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let items = self.items;
        let first = block[0] as usize * items;
        // SAFETY: the buffers are the operands in order, with those types, and no other block has this row.
        let (edges, candidates, overlap, limit, kept, chosen) = unsafe {
            (
                slice::from_raw_parts(buffers[EDGES].ptr.cast::<f32>().add(4 * first), 4 * items),
                slice::from_raw_parts(buffers[CANDIDATES].ptr.cast::<i32>().add(first), items),
                buffers[OVERLAP].ptr.cast::<f32>().read(),
                buffers[LIMIT].ptr.cast::<u32>().read() as usize,
                slice::from_raw_parts_mut(buffers[KEPT].ptr.cast::<i32>().add(first), items),
                slice::from_raw_parts_mut(
                    buffers[SCRATCH].ptr.cast::<f32>().add(4 * first),
                    4 * items,
                ),
            )
        };
        kept.fill(0);
        let mut count = 0;
        for at in (0..items).filter(|at| candidates[*at] != 0) {
            if count == limit {
                break;
            }
            let own = [0, 1, 2, 3].map(|edge| edges[edge * items + at]);
            if !is_covered(own, [0, 1, 2, 3].map(|edge| &chosen[edge * items..][..count]), overlap)
            {
                (0..4).for_each(|edge| chosen[edge * items + count] = own[edge]);
                kept[at] = 1;
                count += 1;
            }
        }
    }
}

/// Whether one of the boxes that have these `edges` covers `own`.
fn is_covered(own: [f32; 4], edges: [&[f32]; 4], overlap: f32) -> bool {
    let count = edges[0].len();
    vectorized(
        #[inline(always)]
        || {
            for start in (0..count).step_by(HOST_BATCH) {
                let batch = start..count.min(start + HOST_BATCH);
                let low = edges[0][batch.clone()].iter().zip(&edges[1][batch.clone()]);
                let high = edges[2][batch.clone()].iter().zip(&edges[3][batch]);
                let mut found = 0;
                for ((a, b), (c, d)) in low.zip(high) {
                    found |= u32::from(covers(own, [*a, *b, *c, *d], overlap));
                }
                if found != 0 {
                    return true;
                }
            }
            false
        },
    )
}
