//! Kernels, each written once as a function that builds IR.
//!
//! A template decides how the work is spread over threads. What is loaded and stored at each point
//! comes from the hooks in [`hooks`] and [`factors`], through which views, bias, activations and
//! dequantisation are fused.

mod attention;
mod codes;
mod context;
mod factors;
mod hooks;
mod join;
mod joined;
mod matvec;
mod patches;
mod pointwise;
mod power;
mod prelude;
mod register_tiles;
mod rows;
mod scalars;
mod sequels;
mod shared_tiles;
mod slack;
mod stencil;
mod streamed;
mod tensor_cores;
mod tiled_product;
mod tiles;
mod window_runs;
mod winograd;

use std::sync::Arc;

use streamloom_device_api::{Code, DeviceClass, DeviceInfo, Dialect, Kernel};
use streamloom_graph::{Bindings, Dim};

use self::context::{Context, Geometry};
use self::tiles::Region;
use crate::ir::{ArrayId, Builder};
use crate::print::{Cuda, Wgsl, print};
use crate::problem::{Ensemble, Kind, Phase, Problem};
use crate::sizes::Sizes;
use crate::uses::TypedBuffer;
use crate::{Error, Result};

pub use attention::attention_fits;
pub(crate) use matvec::Thin;
pub(crate) use rows::{band_is_held, rows_side_by_side};
pub(crate) use shared_tiles::tile_count;

/// A printed kernel, with its geometry and arguments as expressions over the symbols.
#[derive(Debug)]
pub(crate) struct Generated {
    pub kernel: Arc<Kernel>,
    pub indirect: Option<Arc<Indirect>>,
    grid: [Dim; 2],
    scalars: Vec<Dim>,
    trips: Dim,
}

/// The form of a kernel that reads its scalars from a further buffer, after its others. A recording of it
/// serves other sizes with no change, as long as they leave its grid as it is.
#[derive(Debug)]
pub struct Indirect {
    /// It takes no scalars.
    pub kernel: Arc<Kernel>,
    /// The blocks along two axes.
    pub grid: [Dim; 2],
    /// What the buffer holds, a word for each.
    pub scalars: Vec<Dim>,
}

/// The kernel that is wanted.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub ensemble: &'a Ensemble,
    pub buffers: &'a [TypedBuffer],
    /// The operands that no launch ever writes.
    pub constants: &'a [usize],
    pub device: &'a DeviceInfo,
    pub sizes: &'a Sizes<'a>,
}

pub(crate) fn generate(request: Request) -> Result<Generated> {
    let Request { ensemble: Ensemble { main: problem, .. }, device, sizes, .. } = request;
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
    let Request { ensemble, buffers, constants, device, sizes } = request;
    let problem = &ensemble.main;
    let b = Builder::new(buffers.iter().map(|buffer| buffer.dtype));
    if is_general {
        b.generalize();
    }
    let mut first = 0;
    for pages in buffers.chunk_by(|a, b| a.operand == b.operand) {
        b.page(ArrayId(first), pages.len(), page_bytes(device) / pages[0].dtype.size() as u64);
        first += pages.len();
    }
    let cx = Context {
        b: &b,
        ensemble,
        problem,
        shared_operand: prelude::reserve(&b, ensemble),
        buffers,
        constants,
        device,
        sizes,
        is_rounded: false,
    };
    let cx = cx.turned_to(problem);
    if !fetches_early(problem) {
        cx.await_inputs();
    }
    let Geometry { threads, grid } = match &problem.kind {
        Kind::Pointwise => pointwise::build(cx),
        Kind::Rows { first } => rows::build(cx, *first),
        Kind::Product(product) if cx.is_gpu() => match Thin::of(product, &problem.shape, sizes) {
            Some(thin) if product.streaming.is_none() => matvec::build(cx, product, &thin),
            _ => tiled_product::build(cx, product, &|Region { edges: [_, columns], .. }| {
                sequels::run(cx, columns.origin, columns.len)
            }),
        },
        Kind::Joined(it) => joined::build(cx, it),
        Kind::Product(product) => register_tiles::build(cx, product),
        Kind::Stencil(it) if cx.is_gpu() => {
            window_runs::build(cx, it).unwrap_or_else(|| stencil::build(cx, it))
        }
        Kind::Stencil(it) => patches::build(cx, it).unwrap_or_else(|| stencil::build(cx, it)),
        Kind::Panels(_) => unreachable!("only the CPU has its weights in panels"),
        Kind::Attention(attention, sweep) => attention::build(cx, attention, sweep),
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
        Kind::Product(product) => product.tiling.is_some() || product.streaming.is_some(),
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
    let (mut function, trips) = b.finish(threads);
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
    let early_reads = function.early_reads.as_ref();
    kernel.early_reads = early_reads.map(|arrays| arrays.iter().map(|it| it.0 as u32).collect());

    // A kernel that starts early needs its sizes before anything can be known to have stored them.
    function.scalars_in_memory = device.dialect == Dialect::Cuda
        && function.early_reads.is_none()
        && function.scalars.iter().any(|size| size.constant().is_none())
        && buffers < limits.max_bindings;
    let indirect = function.scalars_in_memory.then(|| {
        let code = Code::Cuda(print::<Cuda>(&function, name).into());
        let kernel = Kernel { code, buffers: buffers + 1, scalars: 0, ..kernel.clone() };
        Arc::new(Indirect {
            kernel: kernel.into(),
            grid: grid.clone(),
            scalars: function.scalars.clone(),
        })
    });
    Ok(Generated { kernel: Arc::new(kernel), indirect, grid, scalars: function.scalars, trips })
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
