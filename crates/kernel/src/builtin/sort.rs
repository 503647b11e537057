//! Sorting, for what picks elements by their values: TopK, NonZero, Unique and the like.
//!
//! On a device it is a merge sort of positions, one launch for each doubling of the sorted runs. Each
//! thread takes one item, and finds its place in the neighbouring run by bisection. Where only the best
//! few are wanted, a run keeps only that many, so each later pass has half the threads of the one before.

use std::sync::Arc;

use streamloom_device_api::{DeviceInfo, Dialect};
use streamloom_graph::{BinaryOp, DType, Dim, Literal, UnaryOp};

use super::host_sort::HostSort;
use super::{device_launch, host_launch, per_item};
use crate::ir::{ArrayId, Builder, Type, Val};
use crate::template::Generated;
use crate::{Error, Resized, Result, Use};

pub(super) const KEYS: usize = 0;
pub(super) const ORDER: usize = 1;
pub(super) const SCRATCH: usize = 2;

/// The keys are `[rows, items, width]`, and the order is `[rows, kept]`.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub rows: usize,
    pub items: usize,
    pub width: usize,
    pub kept: usize,
}

/// A sort made ready for one device and one type of key.
#[derive(Debug)]
pub(super) struct Sorter {
    device: Arc<DeviceInfo>,
    dtype: DType,
    descending: bool,
    /// The first pass, which has no earlier order to read, and the others.
    passes: Option<[Generated; 2]>,
}

impl Sorter {
    /// Prepares a sort of keys of `dtype`.
    pub fn new(descending: bool, dtype: DType, device: Arc<DeviceInfo>) -> Result<Self> {
        let pass = |first| merge_pass(dtype, descending, first, &device);
        let passes =
            if device.dialect == Dialect::Host { None } else { Some([pass(true)?, pass(false)?]) };
        Ok(Self { device, dtype, descending, passes })
    }

    /// The launches for these sizes. The operands are the keys and then the order.
    pub fn resize(&self, sizes: Sizes) -> Result<Resized> {
        let Sizes { rows, items, width, kept } = sizes;
        if kept > items {
            return Err(Error::Invalid(format!("{kept} cannot be picked from {items}")));
        } else if rows * kept == 0 {
            return Ok(Resized::default());
        }
        let Some(passes) = &self.passes else {
            let function = HostSort { dtype: self.dtype, descending: self.descending, sizes };
            let scratch = vec![function.scratch_bytes()];
            let uses = vec![Use::reading(KEYS), Use::writing(ORDER), Use::writing(SCRATCH)];
            let bytes = rows * (4 * items + 16 * kept * kept.ilog2() as usize);
            return Ok(Resized { scratch, ..host_launch("sort", function, rows, uses, bytes) });
        };
        // The passes take turns between two buffers, and the last one writes the result. That is one of
        // the two if it is as large.
        let count = items.next_power_of_two().ilog2().max(1);
        let target = |pass: u32| match count - 1 - pass {
            0 => ORDER,
            left if left % 2 == 1 => SCRATCH,
            _ if kept == items => ORDER,
            _ => SCRATCH + 1,
        };
        let launch = |pass: u32| {
            let run = 1 << pass;
            let live = kept.min(run);
            let per_row = items.min(items.div_ceil(run) * live);
            let bisections = live.ilog2() as usize + 1;
            let pitch = if pass + 1 == count { kept } else { items };
            let sizes = [rows * per_row, per_row, items, width, run, live, kept, pitch, bisections];
            let earlier = pass.checked_sub(1).map(|earlier| Use::reading(target(earlier)));
            let uses = [Use::reading(KEYS), Use::writing(target(pass))].into_iter().chain(earlier);
            let bytes = rows * per_row * 16 * bisections;
            device_launch(
                &passes[usize::from(pass > 0)],
                &sizes,
                uses.collect(),
                bytes,
                &self.device,
            )
        };
        let buffers = (0..count).map(target).max().unwrap_or(ORDER) - ORDER;
        let scratch = vec![(rows * items * 4) as u64; buffers];
        Ok(Resized { scratch, launches: (0..count).map(launch).collect::<Result<_>>()? })
    }
}

/// Merges each two neighbouring sorted runs. Ties go by position, so no two items are equal, and
/// each finds a different place. Only the first `live` items of a run are there.
fn merge_pass(
    dtype: DType,
    descending: bool,
    first: bool,
    device: &DeviceInfo,
) -> Result<Generated> {
    let [total, per_row, items, width, run, live, kept, pitch, bisections] =
        std::array::from_fn(Dim::parameter);
    let b = &Builder::new([dtype, DType::I32].into_iter().chain((!first).then_some(DType::I32)));
    let keys = ArrayId(0);
    let target = ArrayId(1);
    let source = ArrayId(2);
    per_item(b, "sort", &total, device, |thread| {
        let row = thread / &per_row * &items;
        let own = thread % &per_row / &live * &run;
        let wanted = own + thread % &per_row % &live;
        // The last run may be short.
        let at = wanted.min(b.size(&items) - 1);
        let item = |at, when| {
            if first { at } else { b.load(source, row + at, 1, when)[0].cast(Type::U32) }
        };
        let pair = at - at % (b.size(&run) * 2);
        // The two runs of a pair start at `pair` and at `pair + run`, and `own` is one of those.
        let other = (pair * 2 + &run - own).min(&items);
        let me = item(at, None);
        let low = b.var(other);
        let high = b.var((other + &live).min(&items));
        b.repeat(b.index(0), &bisections, 1, |_| {
            let from = low.get();
            let to = high.get();
            b.when(Some(from.less(to)), || {
                let middle = from + (to - from) / 2;
                let rival = item(middle, None);
                let precedes = b.var(rival.less(me));
                // From the last element to the first, so that the first difference has the last word.
                b.repeat(b.index(0), &width, 1, |step| {
                    let key = |item| {
                        let address = (row + item) * &width + (b.size(&width) - 1 - step);
                        rank(b, b.load(keys, address, 1, None)[0])
                    };
                    let (low, high) =
                        if descending { (key(me), key(rival)) } else { (key(rival), key(me)) };
                    precedes.set(
                        low.binary(BinaryOp::Equal, high).select(precedes.get(), low.less(high)),
                    );
                });
                low.set(precedes.get().select(middle + 1, from));
                high.set(precedes.get().select(to, middle));
            });
        });
        // Its place in the merged run is the number of items before it, in its own run and in the other.
        let place = (at - own) + (low.get() - other);
        b.when(Some(wanted.less(&items).binary(BinaryOp::And, place.less(&kept))), || {
            b.store(target, thread / &per_row * &pitch + pair + place, &[me.cast(Type::I32)]);
        });
    })
}

/// An integer that orders keys totally. Comparing floats would not, given NaN.
fn rank<'b>(b: &'b Builder, key: Val<'b>) -> Val<'b> {
    match key.ty() {
        Type::F32 | Type::F64 => {
            let bits = key.bits();
            let int = |value: i64| b.literal(Literal::Int(value), bits.ty());
            let (most, infinity) = match key.ty() {
                Type::F32 => (i32::MAX.into(), f32::INFINITY.to_bits().into()),
                _ => (i64::MAX, f64::INFINITY.to_bits() as i64),
            };
            let signed = bits.less(int(0)).select(int(!most) - bits, bits);
            int(infinity).less(signed.unary(UnaryOp::Abs)).select(int(most), signed)
        }
        Type::Bool => key.cast(Type::I32),
        _ => key,
    }
}
