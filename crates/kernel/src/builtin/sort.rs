//! Sorting, for what picks elements by their values: TopK, NonZero, Unique and the like.
//!
//! On a device it is a merge sort of positions, one launch for each doubling of the sorted runs. Each
//! thread takes one item, and finds its place in the neighbouring run by bisection.

use std::sync::Arc;

use streamloom_device_api::{DeviceInfo, Dialect, HostBuffer, HostKernel};
use streamloom_graph::{BinaryOp, DType, Dim, Literal, UnaryOp, bf16, f16};

use super::{device_launch, host_launch, is_nan, per_item};
use crate::ir::{ArrayId, Builder, Type, Val};
use crate::template::Generated;
use crate::{Resized, Result, Use};

const KEYS: usize = 0;
const ORDER: usize = 1;
const SCRATCH: usize = 2;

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

    /// The launches for keys of this shape. The operands are the keys and then the order.
    pub fn resize(&self, [rows, items, width]: [usize; 3]) -> Result<Resized> {
        let total = rows * items;
        if total == 0 {
            return Ok(Resized::default());
        }
        let count = items.next_power_of_two().ilog2().max(1);
        let bytes = |steps: u32| total * 16 * steps as usize;
        let Some(passes) = &self.passes else {
            let function =
                HostSort { dtype: self.dtype, descending: self.descending, items, width };
            let uses = vec![Use::reading(KEYS), Use::writing(ORDER)];
            return Ok(host_launch("sort", function, rows, uses, bytes(count)));
        };
        // The passes take turns between two buffers, and the last one writes the result.
        let target = |pass: u32| if (count - pass) % 2 == 1 { ORDER } else { SCRATCH };
        let launch = |pass: u32| {
            let sizes = [total, items, width, 1 << pass, pass as usize + 1];
            let earlier = pass.checked_sub(1).map(|earlier| Use::reading(target(earlier)));
            let uses = [Use::reading(KEYS), Use::writing(target(pass))]
                .into_iter()
                .chain(earlier)
                .collect();
            device_launch(
                &passes[usize::from(pass > 0)],
                &sizes,
                uses,
                bytes(pass + 1),
                &self.device,
            )
        };
        let scratch = if count > 1 { vec![total as u64 * 4] } else { Vec::new() };
        Ok(Resized { scratch, launches: (0..count).map(launch).collect::<Result<_>>()? })
    }
}

/// Merges each two neighbouring sorted runs. Ties go by position, so no two items are equal, and
/// each finds a different place.
fn merge_pass(
    dtype: DType,
    descending: bool,
    first: bool,
    device: &DeviceInfo,
) -> Result<Generated> {
    let [total, items, width, run, bisections] = std::array::from_fn(Dim::parameter);
    let b = &Builder::new([dtype, DType::I32].into_iter().chain((!first).then_some(DType::I32)));
    let keys = ArrayId(0);
    let target = ArrayId(1);
    let source = ArrayId(2);
    per_item(b, "sort", &total, device, |thread| {
        let row = thread - thread % &items;
        let at = thread % &items;
        let item = |at, when| {
            if first { at } else { b.load(source, row + at, 1, when)[0].cast(Type::U32) }
        };
        let own = at - at % &run;
        let pair = at - at % (b.size(&run) * 2);
        // The two runs of a pair start at `pair` and at `pair + run`, and `own` is one of those.
        let other = (pair * 2 + &run - own).min(&items);
        let me = item(at, None);
        let low = b.var(other);
        let high = b.var((other + &run).min(&items));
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
        b.store(target, row + pair + (at - own) + (low.get() - other), &[me.cast(Type::I32)]);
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

/// Sorts one row in each block.
struct HostSort {
    dtype: DType,
    descending: bool,
    items: usize,
    width: usize,
}

impl HostSort {
    /// # Safety
    ///
    /// `keys` is the operand that the kernel was resized for, and holds `T`s.
    unsafe fn sort<T: PartialOrd>(&self, keys: HostBuffer, row: usize, order: &mut [i32]) {
        let len = self.items * self.width;
        // SAFETY: the caller's promise.
        let keys = unsafe { std::slice::from_raw_parts(keys.ptr.cast::<T>().add(row * len), len) };
        let item = |position: &i32| &keys[*position as usize * self.width..][..self.width];
        let compare =
            |(a, b): (&T, &T)| a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
        order.sort_unstable_by(|a, b| {
            let (low, high) = if self.descending { (b, a) } else { (a, b) };
            item(low)
                .iter()
                .zip(item(high))
                .map(compare)
                .find(|order| order.is_ne())
                .unwrap_or_else(|| a.cmp(b))
        });
    }
}

impl HostKernel for HostSort {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let row = block[0] as usize;
        // SAFETY: the buffers are the keys and the order, and no other block has this row.
        unsafe {
            let order = std::slice::from_raw_parts_mut(
                buffers[ORDER].ptr.cast::<i32>().add(row * self.items),
                self.items,
            );
            order.iter_mut().zip(0..).for_each(|(place, position)| *place = position);
            let sort = match self.dtype {
                DType::I8 => Self::sort::<i8>,
                DType::U16 => Self::sort::<u16>,
                DType::I16 => Self::sort::<i16>,
                DType::U32 => Self::sort::<u32>,
                DType::I32 => Self::sort::<i32>,
                DType::U64 => Self::sort::<u64>,
                DType::I64 => Self::sort::<i64>,
                DType::F16 => Self::sort::<f16>,
                DType::BF16 => Self::sort::<bf16>,
                DType::F32 => Self::sort::<f32>,
                DType::F64 => Self::sort::<f64>,
                _ => Self::sort::<u8>,
            };
            sort(self, buffers[KEYS], row, order);
        }
    }
}
