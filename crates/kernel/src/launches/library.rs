//! A product by the device's library, and then a launch for its epilogue.

use std::ops::Range;

use streamloom_device_api::{Gemm, Matrix, Precision};
use streamloom_graph::{Bindings, DType, Dim, IndexMap};

use super::{AbstractLaunch, Launches};
use crate::layout::single_stride;
use crate::problem::{Factor, Kind, Problem, Product};
use crate::sizes::Sizes;
use crate::{Layout, Result, View, tensor_core_type};

/// The least size of a product for which the library gains more than a fused epilogue does.
struct Least {
    multiply_adds: i64,
    side: i64,
}

const USUAL: Least = Least { multiply_adds: 1 << 27, side: 64 };
/// Where the library can use tensor cores and generated kernels cannot. Tuning tries it from here on.
const SOONEST: Least = Least { multiply_adds: 1 << 20, side: 16 };
/// Where generated kernels use them too.
const LATEST: Least = Least { multiply_adds: 1 << 34, side: 1024 };

/// A [`Gemm`] over symbolic sizes.
#[derive(Debug)]
pub(crate) struct LibraryCall {
    /// `a`, `b`, `c` and the workspace.
    pub operands: [usize; 4],
    extents: [Dim; 4],
    factors: [LibraryMatrix; 2],
    factor_type: DType,
    result_type: DType,
    precision: Precision,
}

#[derive(Debug)]
struct LibraryMatrix {
    offset: Dim,
    column_major: bool,
    leading: Dim,
    batch_stride: Dim,
}

pub(super) fn add(launches: &mut Launches, problem: &Problem, product: &Product) -> Option<()> {
    let limits = &launches.device.limits;
    let workspace = limits.gemm_workspace?;
    let stored @ [dtype, other] = launches.factor_types(product);
    let is_generated = tensor_core_type(launches.device, &stored).is_some();
    let is_offered = match dtype {
        DType::F16 => limits.gemm_precisions.contains(&Precision::Float16),
        DType::BF16 => is_generated,
        _ => dtype == DType::F32,
    };
    (is_offered && dtype == other).then_some(())?;

    let sizes = launches.sizes;
    let extents = product.extents(&problem.shape);
    let reaches = |least: Least| {
        !sizes.less(Dim::product(&extents), least.multiply_adds)
            && !extents[1..].iter().any(|size| sizes.less(size, least.side))
    };
    let default = match precision(launches, dtype) {
        // The library's result is row-major, and turning it would cost more than the library gains.
        _ if is_generated => !product.is_turned(problem) && reaches(LATEST),
        Precision::Float32 => reaches(USUAL),
        _ => reaches(SOONEST),
    };
    let others = [0, 1].into_iter().filter(|_| reaches(SOONEST));
    (sizes.choose("library", default.into(), others) == 1).then_some(())?;

    let whole = [(problem.clone(), product.clone())].into_iter();
    let (factors, problem, product) =
        whole.chain(image_by_image(problem, product)).find_map(|(problem, product)| {
            Some((factors(&problem.shape, &product, sizes)?, problem, product))
        })?;
    let workspace = launches.buffer(DType::F32, (workspace.div_ceil(4) as i64).into());
    call(launches, &problem, &product, factors, workspace);
    Some(())
}

/// How far the library may round factors of `dtype`.
fn precision(launches: &Launches, dtype: DType) -> Precision {
    let device = launches.device;
    match dtype == DType::F32 && device.limits.gemm_precisions.contains(&device.precision) {
        true => device.precision,
        false => Precision::Float32,
    }
}

/// A convolution in one group as a batch of products, one for each image.
fn image_by_image(problem: &Problem, product: &Product) -> Option<(Problem, Product)> {
    let mut shape = problem.shape.clone();
    let rank = problem.shape.len();
    (!product.b.slides.is_empty() && shape[0] == 1).then_some(())?;
    shape.swap(0, 2);
    let map = IndexMap::along(&shape, rank, |axis| Some(if axis < 3 { 2 - axis } else { axis }));
    let mut product = product.clone();
    for factor in [&mut product.a, &mut product.b] {
        factor.view = factor.view.through(&map, rank);
    }
    Some((problem.over(shape, &map, Kind::Product(product.clone())), product))
}

/// Both factors as batches of matrices, if they are that.
fn factors(shape: &[Dim], product: &Product, sizes: &Sizes) -> Option<[LibraryMatrix; 2]> {
    let operand = |factor: &Factor, axes: &Range<usize>, is_first: bool| {
        let along = |axes: Range<usize>| {
            single_stride(&shape[axes.clone()], &factor.view.layout.strides[axes])
        };
        let outer = (along(axes.clone())?, Dim::product(&shape[axes.clone()]));
        let inner =
            (single_stride(&product.depth, &factor.depth_strides)?, Dim::product(&product.depth));
        let ((down, rows), (across, columns)) =
            if is_first { (outer, inner) } else { (inner, outer) };
        let (column_major, leading, length) = match (down == 1, across == 1) {
            (_, true) => (false, down, columns),
            (true, _) => (true, across, rows),
            _ => return None,
        };
        let offset = factor.view.layout.offset.clone();
        let batch_stride = along(0..product.m.start)?;
        let fits =
            !factor.is_padded() && !sizes.less(&leading, length) && !sizes.less(&batch_stride, 0);
        fits.then_some(LibraryMatrix { offset, column_major, leading, batch_stride })
    };
    Some([operand(&product.a, &product.m, true)?, operand(&product.b, &product.n, false)?])
}

fn call(
    launches: &mut Launches,
    problem: &Problem,
    product: &Product,
    factors: [LibraryMatrix; 2],
    workspace: usize,
) {
    let [factor_type, _] = launches.factor_types(product);
    let result_type = problem.core_storage().filter(|it| *it == factor_type).unwrap_or(DType::F32);
    let layout = Layout::dense(&problem.shape);
    // Where it can, the product goes where the result will, and the epilogue runs in place.
    let store = &problem.store;
    let is_read = problem.uses().iter().any(|it| it.operand == store.operand && it.reads);
    let fits = store.layout == layout && launches.dtypes[store.operand] == result_type && !is_read;
    let c = match fits {
        true => store.operand,
        false => launches.buffer(result_type, Dim::product(&problem.shape)),
    };
    let call = LibraryCall {
        operands: [product.a.view.operand, product.b.view.operand, c, workspace],
        extents: product.extents(&problem.shape),
        factors,
        factor_type,
        result_type,
        precision: precision(launches, factor_type),
    };
    launches.all.push(AbstractLaunch::Library(call.into()));
    if !fits || !problem.only_rounds_core() {
        let sums = View { operand: c, layout };
        launches.push_kernel(problem.loading_core(&sums, result_type, Kind::Pointwise));
    }
}

impl LibraryCall {
    pub fn gemm(&self, bindings: &Bindings) -> Result<Gemm> {
        let matrix = |operand: &LibraryMatrix| {
            Ok(Matrix {
                offset: operand.offset.eval(bindings)? as u64,
                column_major: operand.column_major,
                leading: operand.leading.eval(bindings)? as u32,
                batch_stride: operand.batch_stride.eval(bindings)? as u64,
            })
        };
        let [batch, m, n, k] =
            self.extents.each_ref().map(|it| it.eval(bindings).map(|it| it as u32));
        let [a, b] = self.factors.each_ref().map(matrix);
        Ok(Gemm {
            batch: batch?,
            m: m?,
            n: n?,
            k: k?,
            a: a?,
            b: b?,
            factors: self.factor_type,
            result: self.result_type,
            precision: self.precision,
        })
    }
}
