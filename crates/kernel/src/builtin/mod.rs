//! The primitives that are not fused. Each takes its operands whole and dense, and every size as an
//! argument, so it is compiled once for each element type.

mod host_sort;
mod regions;
mod scan;
mod scatter;
mod sort;
mod suppress;

use std::sync::Arc;

use streamloom_device_api::{DeviceInfo, HostKernel};
use streamloom_graph::{Bindings, DType, Dim, Op, Reduction};

use crate::checks::check_dtype;
use crate::ir::{Builder, Val};
use crate::template::{self, Generated};
use crate::{Cost, Error, LaunchWork, Resized, Result, SizedLaunch, Use, host};

const THREADS: u32 = 256;

/// A sort, scan, scatter, suppression or pool over boxes, made ready for one device and one element type.
#[derive(Debug)]
pub struct Builtin {
    device: Arc<DeviceInfo>,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Sort(sort::Sorter),
    Scan(scan::Scanner),
    Scatter(scatter::Scatterer),
    Suppress(suppress::Suppressor),
    Regions(regions::RegionPooler),
}

impl Builtin {
    /// Prepares `op`, whose first input holds `dtype`.
    pub fn new(op: &Op, dtype: DType, device: Arc<DeviceInfo>) -> Result<Self> {
        check_dtype(dtype, &device)?;
        let kind = match *op {
            Op::Argsort { descending } => {
                Kind::Sort(sort::Sorter::new(descending, dtype, device.clone())?)
            }
            Op::Scan(reduction) => Kind::Scan(scan::Scanner::new(reduction, dtype, &device)?),
            Op::Scatter(reduction) => {
                Kind::Scatter(scatter::Scatterer::new(reduction, dtype, &device)?)
            }
            Op::Suppress => Kind::Suppress(suppress::Suppressor::new(&device)?),
            Op::Regions(it) => Kind::Regions(regions::RegionPooler::new(it, dtype, &device)?),
            _ => return Err(Error::Invalid("it is not a built-in primitive".into())),
        };
        Ok(Self { device, kind })
    }

    /// The launches for inputs of these types and shapes, and an output of that shape. The operands are those.
    pub fn resize(&self, inputs: &[(DType, Vec<usize>)], output: &[usize]) -> Result<Resized> {
        let shapes: Vec<&[usize]> = inputs.iter().map(|(_, shape)| &shape[..]).collect();
        match (&self.kind, &shapes[..]) {
            (Kind::Sort(it), &[&[rows, items, width]]) => {
                it.resize(sort::Sizes { rows, items, width, kept: output[1] })
            }
            (Kind::Suppress(it), &[&[rows, _, items], ..]) => it.resize(rows, items, &self.device),
            (
                Kind::Regions(it),
                &[&[_, height, width, channels], _, &[boxes, rows, _], &[_, columns, _]],
            ) => it.resize(
                regions::Sizes { height, width, channels, boxes, rows, columns },
                &self.device,
            ),
            (Kind::Scan(it), &[&[outer, items, inner]]) => {
                it.resize([outer, items, inner], &self.device)
            }
            (Kind::Scatter(it), &[.., &[count, width]]) => it.resize(count, width, &self.device),
            _ => Err(Error::Invalid("its inputs have the wrong ranks".into())),
        }
    }
}

/// A kernel that runs `body` in one thread for each of `count` items, given the item's number.
fn per_item<'b>(
    b: &'b Builder,
    name: &str,
    count: &Dim,
    device: &DeviceInfo,
    body: impl FnOnce(Val<'b>),
) -> Result<Generated> {
    let blocks = count.ceil_div(THREADS);
    // The count is only known at launch, so the blocks are always folded onto two axes of the grid.
    let limit = device.limits.max_grid[0].min(1 << 15);
    let item = (b.block(1) * limit + b.block(0)) * THREADS + b.thread();
    b.when(Some(item.less(count)), || body(item));
    template::print_kernel(
        b,
        name,
        THREADS,
        [blocks.minimum(limit), blocks.ceil_div(limit)],
        device,
    )
}

/// `sizes` are the values of the kernel's parameters, and `bytes` is about how many it visits.
fn device_launch(
    generated: &Generated,
    sizes: &[usize],
    uses: Vec<Use>,
    bytes: usize,
    device: &DeviceInfo,
) -> Result<SizedLaunch> {
    let sizes: Vec<i64> = sizes.iter().map(|size| *size as i64).collect();
    let (grid, scalars) = generated.arguments(&Bindings::of_parameters(&sizes), device)?;
    let cost = cost(bytes, (grid[0] * grid[1]) as usize, THREADS);
    Ok(SizedLaunch {
        work: LaunchWork::Kernel { kernel: generated.kernel.clone(), grid, scalars },
        uses,
        cost,
        indirect: None,
    })
}

fn host_launch(
    name: &str,
    function: impl HostKernel + 'static,
    blocks: usize,
    uses: Vec<Use>,
    bytes: usize,
) -> Resized {
    let kernel = host::kernel(name, Arc::new(function), uses.len());
    let cost = cost(bytes, blocks, 1);
    let work = LaunchWork::Kernel { kernel, grid: [blocks as u32, 1, 1], scalars: Vec::new() };
    Resized {
        scratch: Vec::new(),
        launches: vec![SizedLaunch { work, uses, cost, indirect: None }],
    }
}

fn cost(bytes: usize, blocks: usize, threads: u32) -> Cost {
    let bytes = bytes as f64;
    let blocks = blocks as f64;
    Cost { flops: bytes, bytes, blocks, threads: blocks * f64::from(threads), ..Cost::default() }
}

/// Sets `len` elements at the first address to those at the second joined with those at the third,
/// one after another. So if the second is one element before the first, it is a running reduction.
///
/// # Safety
///
/// Each address is aligned and valid for that many elements. They may overlap.
type Join = unsafe fn(*mut u8, *const u8, *const u8, usize);

/// How the host joins elements of 32 bits or more.
fn host_join(reduction: Reduction, dtype: DType) -> Result<Join> {
    macro_rules! each {
        ($type:ty, $function:expr) => {
            |out: *mut u8, a: *const u8, b: *const u8, len: usize| {
                let (out, a, b) = (out.cast::<$type>(), a.cast::<$type>(), b.cast::<$type>());
                // SAFETY: the conditions on `Join`.
                unsafe {
                    if len > 0 && a == out.wrapping_sub(1) {
                        // In a register, the total need not wait for its way through memory.
                        let mut total = *a;
                        for at in 0..len {
                            total = $function(total, *b.add(at));
                            *out.add(at) = total;
                        }
                    } else {
                        (0..len).for_each(|at| *out.add(at) = $function(*a.add(at), *b.add(at)));
                    }
                }
            }
        };
    }
    macro_rules! table {
        ($type:ty, $add:expr, $multiply:expr) => {
            match reduction {
                Reduction::Sum => each!($type, $add),
                Reduction::Product => each!($type, $multiply),
                Reduction::Min => {
                    each!($type, |a: $type, b| if a < b || is_nan(&a) { a } else { b })
                }
                _ => each!($type, |a: $type, b| if a > b || is_nan(&a) { a } else { b }),
            }
        };
    }
    Ok(match dtype {
        DType::U32 => table!(u32, u32::wrapping_add, u32::wrapping_mul),
        DType::I32 => table!(i32, i32::wrapping_add, i32::wrapping_mul),
        DType::U64 => table!(u64, u64::wrapping_add, u64::wrapping_mul),
        DType::I64 => table!(i64, i64::wrapping_add, i64::wrapping_mul),
        DType::F32 => table!(f32, std::ops::Add::add, std::ops::Mul::mul),
        DType::F64 => table!(f64, std::ops::Add::add, std::ops::Mul::mul),
        _ => return Err(Error::Invalid(format!("{reduction:?} does not take {dtype}"))),
    })
}

fn is_nan<T: PartialOrd>(value: &T) -> bool {
    value.partial_cmp(value).is_none()
}
