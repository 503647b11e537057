//! Kernels, each written once as a function that builds IR.
//!
//! A template decides how the work is spread over threads. What is loaded and stored at each point
//! comes from the hooks in [`hooks`], through which views, bias and activations are fused.

mod attention;
mod hooks;
mod join;
mod joined;
mod matvec;
mod patches;
mod pointwise;
mod power;
mod register_tiles;
mod rows;
mod scalars;
mod shared_tiles;
mod slack;
mod stencil;
mod tensor_cores;
mod tiles;
mod window_runs;
mod winograd;

use std::sync::Arc;

use streamloom_device_api::{Code, DeviceClass, DeviceInfo, Dialect, Kernel};
use streamloom_graph::{Bindings, DType, Dim};

use crate::ir::{ArrayId, Builder, Type, Val};
use crate::layout::collapse;
use crate::print::{Cuda, Wgsl, print};
use crate::problem::{Factor, Kind, Phase, Problem, computed_as};
use crate::sizes::{Sizes, always_multiple_of};
use crate::{Error, Result, View};

pub use attention::attention_fits;
pub(crate) use matvec::Thin;
pub(crate) use rows::{band_is_held, rows_side_by_side};
pub(crate) use shared_tiles::tile_count;

/// The threads in a block, for templates that have no reason to choose.
const THREADS: u32 = 256;
/// The threads that a GPU runs in step, and the floats in the least that it fetches from memory.
const WARP: u32 = 32;
const SECTOR: u32 = 8;

/// A printed kernel, with its geometry and arguments as expressions over the symbols.
#[derive(Debug)]
pub(crate) struct Generated {
    pub kernel: Arc<Kernel>,
    grid: [Dim; 2],
    scalars: Vec<Dim>,
    trips: Dim,
}

/// The kernel that is wanted.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub problem: &'a Problem,
    /// The operand and the type of each buffer argument.
    pub buffers: &'a [(usize, DType)],
    /// The operands that no launch ever writes.
    pub constants: &'a [usize],
    pub device: &'a DeviceInfo,
    pub sizes: &'a Sizes<'a>,
}

/// What a template works with.
#[derive(Clone, Copy)]
struct Context<'b> {
    b: &'b Builder,
    problem: &'b Problem,
    buffers: &'b [(usize, DType)],
    constants: &'b [usize],
    device: &'b DeviceInfo,
    sizes: &'b Sizes<'b>,
    /// Whether quicker arithmetic may stand in for the formula's, where it has [slack].
    is_rounded: bool,
}

struct Geometry {
    threads: u32,
    grid: [Dim; 2],
}

pub(crate) fn generate(request: Request) -> Result<Generated> {
    let Request { problem, device, sizes, .. } = request;
    // A software device takes as long to compile a kernel of these kinds as to run a whole model.
    let is_large = matches!(problem.kind, Kind::Product(_) | Kind::Stencil(_) | Kind::Winograd(_));
    let general =
        (device.class == DeviceClass::Software && is_large && sizes.choose("general", 1, [0]) == 1)
            .then(|| generate_as(true, request));
    // It may have more sizes than the device takes as arguments.
    general.and_then(Result::ok).map_or_else(|| generate_as(false, request), Ok)
}

/// A general kernel takes even constant sizes as arguments, and so serves many shapes.
fn generate_as(is_general: bool, request: Request) -> Result<Generated> {
    let Request { problem, buffers, constants, device, sizes } = request;
    let b = Builder::new(buffers.iter().map(|(_, dtype)| *dtype));
    if is_general {
        b.generalize();
    }
    let mut first = 0;
    for pages in buffers.chunk_by(|a, b| a.0 == b.0) {
        b.page(ArrayId(first), pages.len(), page_bytes(device) / pages[0].1.size() as u64);
        first += pages.len();
    }
    let is_rounded =
        device.dialect == Dialect::Cuda && problem.formula.dtype(problem.result).is_half();
    let cx = Context { b: &b, problem, buffers, constants, device, sizes, is_rounded };
    if !fetches_early(problem) {
        cx.await_earlier_launches();
    }
    let Geometry { threads, grid } = match &problem.kind {
        Kind::Pointwise => pointwise::build(cx),
        Kind::Rows { first } => rows::build(cx, *first),
        Kind::Product(product) if cx.is_gpu() => match Thin::of(product, &problem.shape, sizes) {
            Some(thin) => matvec::build(cx, product, &thin),
            None => tiles::build(cx, product, &|_| {}),
        },
        Kind::Joined(it) => joined::build(cx, it),
        Kind::Product(product) => register_tiles::build(cx, product),
        Kind::Stencil(it) if cx.is_gpu() => {
            window_runs::build(cx, it).unwrap_or_else(|| stencil::build(cx, it))
        }
        Kind::Stencil(it) => patches::build(cx, it).unwrap_or_else(|| stencil::build(cx, it)),
        Kind::Attention(attention) => attention::build(cx, attention),
        Kind::Winograd(it) => match &it.phase {
            Phase::Input => winograd::input(cx, it),
            Phase::Output(products) => winograd::output(cx, it, products),
            Phase::Whole => unreachable!("a device runs it as several launches"),
        },
    };
    print_kernel(&b, problem.name(), threads, grid, device)
}

/// Whether its template waits for earlier launches by itself, once it has asked for its weights.
fn fetches_early(problem: &Problem) -> bool {
    match &problem.kind {
        Kind::Product(product) => product.tiling.is_some(),
        Kind::Joined(it) => fetches_early(&it.parts),
        _ => false,
    }
}

/// How much of an operand each binding holds, where it takes several.
pub(crate) fn page_bytes(device: &DeviceInfo) -> u64 {
    1 << device.limits.max_binding.max(1).ilog2()
}

/// Prints what `b` has built in the device's dialect.
pub(crate) fn print_kernel(
    b: &Builder,
    name: &str,
    threads: u32,
    grid: [Dim; 2],
    device: &DeviceInfo,
) -> Result<Generated> {
    let (function, trips) = b.finish(threads);
    let buffers = function.arrays.iter().filter(|array| array.shared.is_none()).count();
    let limits = &device.limits;
    for (what, needed, limit) in [
        ("buffers", buffers, limits.max_bindings),
        ("sizes as arguments", function.scalars.len(), limits.max_scalars),
        ("threads in a block", threads as usize, limits.max_block_threads),
    ] {
        if needed > limit as usize {
            let name = &device.name;
            return Err(Error::Unsupported(format!(
                "it needs {needed} {what}, and {name} allows {limit}"
            )));
        }
    }
    let code = match device.dialect {
        Dialect::Cuda => Code::Cuda(print::<Cuda>(&function, name).into()),
        Dialect::Wgsl => Code::Wgsl(print::<Wgsl>(&function, name).into()),
        other => return Err(Error::Unsupported(format!("no kernels are generated in {other:?}"))),
    };
    let buffers = buffers as u32;
    let scalars = function.scalars.len() as u32;
    let mut kernel = Kernel::new(name, code, [threads, 1, 1], buffers, scalars);
    kernel.shared_bytes = function.staging_bytes;
    kernel.early_reads =
        function.early_reads.map(|arrays| arrays.iter().map(|array| array.0 as u32).collect());
    Ok(Generated { kernel: Arc::new(kernel), grid, scalars: function.scalars, trips })
}

impl Generated {
    /// The grid and the scalars for one shape.
    pub fn arguments(
        &self,
        bindings: &Bindings,
        device: &DeviceInfo,
    ) -> Result<([u32; 3], Vec<u32>)> {
        if let Some(limit) = device.limits.max_loop_trips {
            let trips = self.trips.eval(bindings)?;
            let name = &device.name;
            if trips >= i64::from(limit) {
                return Err(Error::Unsupported(format!(
                    "it loops {trips} times, and this driver for {name} stops at {limit}; update the driver"
                )));
            }
        }
        // Negative sizes wrap, as the indices computed from them do.
        let word = |dim: &Dim| dim.eval(bindings).map(|value| value as u32);
        let grid = [word(&self.grid[0])?, word(&self.grid[1])?, 1];
        Ok((grid, self.scalars.iter().map(word).collect::<Result<_>>()?))
    }
}

impl<'b> Context<'b> {
    fn is_gpu(self) -> bool {
        self.device.class == DeviceClass::Gpu
    }

    fn array(self, operand: usize) -> ArrayId {
        let position = self.buffers.iter().position(|buffer| buffer.0 == operand);
        ArrayId(position.expect("every operand of a problem is among its uses"))
    }

    /// The type of a view's elements in a register.
    fn element(self, view: &View) -> Type {
        self.b.element(self.array(view.operand))
    }

    /// As [`below`], but a general kernel always makes the test.
    fn within(self, index: Val<'b>, end: &Dim, tile: u32) -> Option<Val<'b>> {
        if self.b.is_general() {
            Some(index.less(self.b.own_size(end)))
        } else {
            below(index, end, tile)
        }
    }

    /// The type of a view's elements in memory.
    fn stored_type(self, view: &View) -> DType {
        self.buffers[self.array(view.operand).0].1
    }

    /// Whether a view's elements are float32 in a register.
    fn holds_floats(self, view: &View) -> bool {
        computed_as(self.stored_type(view)) == DType::F32
    }

    /// Where launches overlap, nothing but constants may be touched before this.
    fn await_earlier_launches(self) {
        if self.device.overlaps_launches {
            self.b.await_earlier_launches();
        }
    }

    /// Runs `body` in each of `blocks` blocks, given the block's number. More blocks than one axis
    /// of a grid takes are folded onto a second.
    fn launch(self, threads: u32, blocks: Dim, body: impl FnOnce(Val<'b>)) -> Geometry {
        let limit = self.device.limits.max_grid[0];
        if !self.sizes.less(limit, &blocks) {
            body(self.b.block(0));
            return Geometry { threads, grid: [blocks, Dim::ONE] };
        }
        let block = self.b.block(1) * limit + self.b.block(0);
        self.b.when(Some(block.less(&blocks)), || body(block));
        Geometry { threads, grid: [limit.into(), blocks.ceil_div(limit)] }
    }

    /// Runs `body` in one thread for each of `count` items, given the item's number.
    fn for_each(self, count: &Dim, body: impl FnOnce(Val<'b>)) -> Geometry {
        // A software device gives whole blocks to its cores, so small ones share the work out better.
        let threads = if self.is_gpu() { THREADS } else { 32 };
        self.launch(threads, count.ceil_div(threads), |block| {
            let item = block * threads + self.b.thread();
            self.b.when(self.within(item, count, threads), || body(item));
        })
    }
}

/// The test that `index` is below `end`, unless whole tiles always reach `end` exactly.
fn below<'b>(index: Val<'b>, end: &Dim, tile: u32) -> Option<Val<'b>> {
    (*end == 0 || !always_multiple_of(end, tile)).then(|| index.less(end))
}

/// Whether the steps of the depth are neighbouring elements of `factor`, and not taps of a window.
fn runs_along(factor: &Factor, depth: &[Dim]) -> bool {
    factor.slides.iter().all(|slide| slide.window.size == 1)
        && collapse(depth, &factor.depth_strides).last().is_some_and(|run| run.1 == 1)
}
