//! Sorting and selecting on the CPU, one row in each block.
//!
//! A key and its position are packed into one number, so comparing two needs no look at the keys. To select,
//! a row passes by a short list, which is cut down to the best whenever it is full. Most items then cost one
//! comparison with the worst of those, which is made for a batch at a time, in vectors.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::slice;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{DType, bf16, f16};

use super::sort::{KEYS, ORDER, SCRATCH, Sizes};
use crate::host::vectorized;

/// However few are kept, the list takes this many more before it is cut down.
const LEAST_SPARE: usize = 256;
const BATCH: usize = 64;

pub(super) struct HostSort {
    pub dtype: DType,
    pub descending: bool,
    pub sizes: Sizes,
}

/// An element that can be sorted by.
trait Key: Copy {
    /// A number that is in the same order, with NaN last. It has 32 bits unless the key has more.
    fn rank(self) -> u64;
}

macro_rules! keys {
    ($($type:ty),* => |$key:ident| $rank:expr) => {$(
        impl Key for $type {
            #[inline(always)]
            fn rank(self) -> u64 {
                let $key = self;
                $rank
            }
        }
    )*};
}
keys!(u8, u16, u32 => |key| key.into());
keys!(u64 => |key| key);
keys!(i8, i16 => |key| i32::from(key).rank());
keys!(i32 => |key| (key.cast_unsigned() ^ (1 << 31)).into());
keys!(i64 => |key| key.cast_unsigned() ^ (1 << 63));
keys!(f16, bf16 => |key| key.to_f32().rank());
keys!(f32 => |key| {
    let magnitude = key.abs().to_bits().cast_signed();
    let signed = select_unpredictable(key < 0.0, -magnitude, magnitude);
    if key.is_nan() { i32::MAX } else { signed }.rank()
});
keys!(f64 => |key| {
    let magnitude = key.abs().to_bits().cast_signed();
    let signed = select_unpredictable(key < 0.0, -magnitude, magnitude);
    if key.is_nan() { i64::MAX } else { signed }.rank()
});

/// A rank and a position, which compare in that order.
trait Entry: Copy + Ord {
    fn new(rank: u64, position: usize) -> Self;
    fn position(self) -> i32;
}

/// For ranks of 32 bits.
impl Entry for u64 {
    fn new(rank: u64, position: usize) -> Self {
        (rank << 32) | position as u64
    }

    fn position(self) -> i32 {
        self as i32
    }
}

impl Entry for (u64, u64) {
    fn new(rank: u64, position: usize) -> Self {
        (rank, position as u64)
    }

    fn position(self) -> i32 {
        self.1 as i32
    }
}

impl HostSort {
    /// The entries in the list of one row.
    fn list_len(&self) -> usize {
        let Sizes { items, kept, .. } = self.sizes;
        items.min(kept + kept.max(LEAST_SPARE))
    }

    pub fn scratch_bytes(&self) -> u64 {
        let entry = if self.dtype.size() > 4 { size_of::<(u64, u64)>() } else { size_of::<u64>() };
        (self.sizes.rows * self.list_len() * entry) as u64
    }

    /// # Safety
    ///
    /// As for [`HostKernel::run`], with this row. The keys are `K`s, and the scratch was sized for `E`s.
    unsafe fn sort<K: Key, E: Entry>(&self, buffers: &[HostBuffer], row: usize) {
        let Sizes { items, width, kept, .. } = self.sizes;
        let len = self.list_len();
        // SAFETY: the caller's promise. No other block has this row, and any bits are an entry.
        let (keys, order, list) = unsafe {
            (
                slice::from_raw_parts(
                    buffers[KEYS].ptr.cast::<K>().add(row * items * width),
                    items * width,
                ),
                slice::from_raw_parts_mut(buffers[ORDER].ptr.cast::<i32>().add(row * kept), kept),
                slice::from_raw_parts_mut(buffers[SCRATCH].ptr.cast::<E>().add(row * len), len),
            )
        };
        let flip = if self.descending { u64::MAX } else { 0 };
        let best = if width == 1 {
            // The batch comes after the worst, so it loses a tie.
            let may_beat = |batch: Range<usize>, worst: E| {
                let worst = keys[worst.position() as usize].rank();
                let keys = &keys[batch];
                vectorized(
                    #[inline(always)]
                    || match self.descending {
                        true => keys.iter().fold(false, |any, key| any | (key.rank() > worst)),
                        false => keys.iter().fold(false, |any, key| any | (key.rank() < worst)),
                    },
                )
            };
            let entry = |at: usize| E::new(keys[at].rank() ^ flip, at);
            select(items, entry, list, kept, E::cmp, may_beat)
        } else {
            let ranks = |entry: &E| {
                keys[entry.position() as usize * width..][..width]
                    .iter()
                    .map(|key| key.rank() ^ flip)
            };
            let compare = |a: &E, b: &E| ranks(a).cmp(ranks(b)).then(a.cmp(b));
            select(items, |at| E::new(0, at), list, kept, compare, |_, _| true)
        };
        order.iter_mut().zip(best).for_each(|(place, entry)| *place = entry.position());
    }
}

/// The least `kept` entries of so many `items`, in order. `list` is as long as they are, or longer than `kept`.
/// A batch of items is passed over unless it `may_beat` the worst that is kept.
fn select<E: Copy>(
    items: usize,
    entry: impl Fn(usize) -> E,
    list: &mut [E],
    kept: usize,
    compare: impl Fn(&E, &E) -> std::cmp::Ordering,
    may_beat: impl Fn(Range<usize>, E) -> bool,
) -> &[E] {
    list.iter_mut().enumerate().for_each(|(at, place)| *place = entry(at));
    if kept < list.len() {
        let cut_down = |list: &mut [E]| *list.select_nth_unstable_by(kept - 1, &compare).1;
        let mut worst = cut_down(list);
        let mut len = kept;
        for start in (list.len()..items).step_by(BATCH) {
            let batch = start..items.min(start + BATCH);
            if !may_beat(batch.clone(), worst) {
                continue;
            }
            for entry in batch.map(&entry) {
                // An entry that is no better is written over by the next.
                list[len] = entry;
                len += usize::from(compare(&entry, &worst).is_lt());
                if len == list.len() {
                    worst = cut_down(list);
                    len = kept;
                }
            }
        }
        cut_down(&mut list[..len]);
    }
    list[..kept].sort_unstable_by(compare);
    &list[..kept]
}

impl HostKernel for HostSort {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let sort = match self.dtype {
            DType::I8 => Self::sort::<i8, u64>,
            DType::U16 => Self::sort::<u16, u64>,
            DType::I16 => Self::sort::<i16, u64>,
            DType::U32 => Self::sort::<u32, u64>,
            DType::I32 => Self::sort::<i32, u64>,
            DType::U64 => Self::sort::<u64, (u64, u64)>,
            DType::I64 => Self::sort::<i64, (u64, u64)>,
            DType::F16 => Self::sort::<f16, u64>,
            DType::BF16 => Self::sort::<bf16, u64>,
            DType::F32 => Self::sort::<f32, u64>,
            DType::F64 => Self::sort::<f64, (u64, u64)>,
            _ => Self::sort::<u8, u64>,
        };
        // SAFETY: the caller's promise, and those are the types of the keys and of the scratch.
        unsafe { sort(self, buffers, block[0] as usize) }
    }
}
