//! How much work a launch is, for the cost model.

use streamloom_device_api::{DeviceInfo, Gemm, Precision};
use streamloom_graph::{Bindings, DType, Dim};

use crate::problem::{Ensemble, Kind, Phase, Problem, Stencil, Sweep};
use crate::{Leaf, Result, View, tensor_core_type};

/// The operations that turn a code into a weight: a mask, a subtraction and a product.
const DECODING_FLOPS: f64 = 3.0;

/// The size of a launch, for a cost model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Arithmetic operations.
    pub flops: f64,
    /// Distinct bytes read and written.
    pub bytes: f64,
    /// Blocks.
    pub blocks: f64,
    /// Threads in all the blocks.
    pub threads: f64,
    /// The multiply-adds of products, convolutions and attention, each of which is two of the `flops`.
    pub multiply_adds: f64,
    /// If tensor cores do those, the type of their factors. float32 stands for TF32, and int8 for
    /// any mix of 8-bit integers.
    pub tensor_cores: Option<DType>,
}

impl Cost {
    /// The cost of `ensemble` in `blocks` blocks, each of `threads`.
    pub(crate) fn of_kernel(
        ensemble: &Ensemble,
        dtypes: &[DType],
        device: &DeviceInfo,
        bindings: &Bindings,
        blocks: f64,
        threads: u32,
    ) -> Result<Self> {
        let problem = &ensemble.main;
        let mut flops = 0.0;
        let mut bytes = 0.0;
        for problem in ensemble.problems() {
            let own = work(problem, dtypes, bindings)?;
            flops += own.0;
            bytes += own.1;
        }
        Ok(Self {
            flops,
            bytes,
            blocks,
            threads: blocks * f64::from(threads),
            multiply_adds: multiply_adds(problem, bindings)?,
            tensor_cores: tensor_cores(problem, dtypes, device),
        })
    }

    /// The library does not tell its geometry, so this assumes 256 threads for each tile of 64x32.
    pub(crate) fn of_gemm(gemm: &Gemm) -> Self {
        let [batch, m, n, k] = [gemm.batch, gemm.m, gemm.n, gemm.k].map(f64::from);
        let blocks = batch * (m / 64.0).ceil() * (n / 32.0).ceil();
        let multiply_adds = batch * m * n * k;
        let [factor_size, result_size] = [gemm.factors, gemm.result].map(|it| it.size() as f64);
        let tensor_cores = match gemm.precision {
            _ if gemm.factors.is_half() => Some(gemm.factors),
            Precision::Tf32 => Some(DType::F32),
            Precision::Float16 => Some(DType::F16),
            _ => None,
        };
        Self {
            flops: 2.0 * multiply_adds,
            bytes: batch * (factor_size * (m * k + k * n) + result_size * m * n),
            blocks,
            threads: blocks * 256.0,
            multiply_adds,
            tensor_cores,
        }
    }
}

/// The operations and the bytes of a problem.
fn work(problem: &Problem, dtypes: &[DType], bindings: &Bindings) -> Result<(f64, f64)> {
    let moving = |sizes: &[Dim], strides: &[Dim]| {
        let mut sizes = sizes.iter().zip(strides).filter(|(_, stride)| **stride != 0);
        sizes.try_fold(1.0, |count, (size, _)| Ok(count * size.eval(bindings)? as f64))
    };
    let bytes_of = |view: &View| {
        Ok(moving(&problem.shape, &view.layout.strides)? * dtypes[view.operand].size() as f64)
    };
    let mut bytes: f64 = bytes_of(&problem.store)?;
    for leaf in problem.formula.leaves() {
        match leaf {
            Leaf::Load(view) => bytes += bytes_of(view)?,
            Leaf::Gather { .. } => bytes += bytes_of(&problem.store)?,
            _ => {}
        }
    }
    let count = |dims: &[Dim]| Ok(Dim::product(dims).eval(bindings)? as f64);
    let points = count(&problem.shape)?;
    match &problem.kind {
        Kind::Attention(it, sweep) => {
            let (batch, sides) = problem.shape.split_at(problem.shape.len() - 2);
            let [m, n] = [count(&sides[..1])?, count(&sides[1..])?];
            let depth = f64::from(it.depth);
            let batch = count(batch)?;
            let keys = it.keys.eval(bindings)? as f64;
            let flops = match sweep {
                Sweep::Survey => batch * (m * depth + keys * (depth + n)),
                _ => batch * m * keys * (2.0 * (depth + n) + 20.0),
            };
            let [q, k, v] = [&it.q, &it.k, &it.v].map(|view| dtypes[view.operand].size() as f64);
            return Ok((flops, bytes + batch * (q * m * depth + keys * (k * depth + v * n))));
        }
        Kind::Panels(it) => {
            for (view, sizes) in it.views(&problem.shape) {
                bytes += moving(&sizes, &view.layout.strides)? * dtypes[view.operand].size() as f64;
            }
            let per_point = it.multiplications() * 2 + problem.formula.terms().len();
            return Ok((points * count(&[per_point])?, bytes));
        }
        Kind::Joined(it) => {
            let (flops, moved) = work(&it.parts, dtypes, bindings)?;
            return Ok((flops + points * problem.formula.terms().len() as f64, bytes + moved));
        }
        Kind::Winograd(it) if it.phase == Phase::Whole => {
            let filters = count(&it.output[1..2])?;
            let channels = count(&it.input[1..2])?;
            let read = count(&it.input)? + 16.0 * filters * channels;
            return Ok((points * (8.0 * channels + 40.0), bytes + 4.0 * read));
        }
        Kind::Winograd(it) if it.phase == Phase::Input => {
            return Ok((points * 4.0, bytes * 1.25));
        }
        Kind::Winograd(_) => return Ok((points * 12.0, bytes + points * 16.0)),
        _ => {}
    }
    let (depth, factors) = problem.factors();
    let mut decoding = 0.0;
    for factor in &factors {
        if let Some(codes) = &factor.codes {
            let weights = bytes_of(&factor.view)? * count(depth)?;
            decoding += weights * DECODING_FLOPS;
            bytes += weights * f64::from(codes.coding.bits) / 8.0;
            for per_block in codes.per_block() {
                let blocks = moving(&[codes.coding.blocks(&depth[0])], &per_block.depth_strides)?;
                bytes += bytes_of(&per_block.view)? * blocks;
            }
            continue;
        }
        // Overlapping windows read the same elements again.
        let fixed = depth.len() - factor.slides.len();
        let skipped =
            factor.slides.iter().map(|it| f64::from(it.window.stride.min(it.window.size)));
        bytes += bytes_of(&factor.view)?
            * moving(&depth[..fixed], &factor.depth_strides)?
            * skipped.product::<f64>();
    }
    // A stencil has no register tile, so its loads, not its arithmetic, set its pace.
    let per_tap = if matches!(problem.kind, Kind::Stencil(_)) { 6 } else { factors.len() };
    let per_point = Dim::product(depth) * per_tap + problem.formula.terms().len();
    Ok((points * per_point.eval(bindings)? as f64 + decoding, bytes))
}

/// The multiply-adds of a product, convolution or attention.
fn multiply_adds(problem: &Problem, bindings: &Bindings) -> Result<f64> {
    let count = |dims: &[Dim]| Ok(Dim::product(dims).eval(bindings)? as f64);
    let shape = &problem.shape;
    Ok(match &problem.kind {
        Kind::Joined(it) => multiply_adds(&it.parts, bindings)?,
        Kind::Panels(it) => count(shape)? * count(&[it.multiplications()])?,
        Kind::Product(_) | Kind::Stencil(Stencil { weights: Some(_), .. }) => {
            count(shape)? * count(problem.factors().0)?
        }
        Kind::Attention(_, Sweep::Survey) => 0.0,
        Kind::Attention(it, _) => {
            let width = count(&shape[shape.len() - 1..])?;
            count(&it.score_shape(shape)[..shape.len() - 1])?
                * it.keys.eval(bindings)? as f64
                * (f64::from(it.depth) + width)
        }
        Kind::Winograd(it) if it.phase == Phase::Whole => {
            count(shape)? * 4.0 * count(&it.input[1..2])?
        }
        _ => 0.0,
    })
}

/// The type in which tensor cores take a problem's factors, if it uses them.
fn tensor_cores(problem: &Problem, dtypes: &[DType], device: &DeviceInfo) -> Option<DType> {
    match &problem.kind {
        Kind::Joined(it) => tensor_cores(&it.parts, dtypes, device),
        Kind::Product(it) => it.tiling.map(|tiling| tiling.factors),
        Kind::Attention(it, Sweep::Whole | Sweep::Causal(_)) => {
            tensor_core_type(device, &[&it.q, &it.k, &it.v].map(|view| dtypes[view.operand]))
        }
        _ => None,
    }
}
