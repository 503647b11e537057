//! Decides whether a problem is one launch or several: a library call or partial sums and then the
//! rest, or the phases of a Winograd convolution.

use streamloom_device_api::{DeviceClass, DeviceInfo, Dialect, Gemm, Matrix, Precision};
use streamloom_graph::{Bindings, DType, Dim, Formula, IndexMap, Reduction, Term};

use crate::layout::single_stride;
use crate::problem::{Factor, Kind, Phase, Problem, Product, Winograd};
use crate::sizes::Sizes;
use crate::{Layout, Leaf, Result, View, template};

/// With fewer multiply-adds than this, fusing the epilogue saves more than a library does.
const LIBRARY_WORK: i64 = 1 << 27;
/// The least depth that is worth a second launch, and the least that each part keeps.
const SPLIT_DEPTH: i64 = 1024;
const PART_DEPTH: i64 = 256;

pub(crate) enum Stage {
    Kernel(Problem),
    Library(LibraryCall),
}

/// A [`Gemm`] over symbolic sizes.
#[derive(Debug)]
pub(crate) struct LibraryCall {
    /// `a`, `b`, `c` and the workspace.
    pub operands: [usize; 4],
    extents: [Dim; 4],
    factors: [Operand; 2],
    precision: Precision,
}

#[derive(Debug)]
struct Operand {
    offset: Dim,
    column_major: bool,
    leading: Dim,
    batch_stride: Dim,
}

/// The launches of a problem, and the float32 elements of each scratch buffer between them.
pub(crate) struct Stages {
    pub stages: Vec<Stage>,
    pub scratch: Vec<Dim>,
}

/// Scratch buffers are numbered after the `operands`.
pub(crate) fn stages(
    problem: &Problem,
    operands: &[DType],
    device: &DeviceInfo,
    sizes: &Sizes,
) -> Stages {
    let spare = operands.len();
    if let Kind::Winograd(winograd) = &problem.kind
        && device.dialect != Dialect::Host
    {
        return in_phases(problem, winograd, operands, device, sizes);
    }
    if let Kind::Product(product) = &problem.kind
        && operands[product.a.view.operand] == DType::F32
    {
        if let Some(stages) = by_library(problem, product, spare, device, sizes) {
            return stages;
        }
        if let Some(parts) = parts(problem, product, device, sizes) {
            return in_parts(problem, product, spare, parts);
        }
    }
    Stages { stages: vec![Stage::Kernel(problem.clone())], scratch: Vec::new() }
}

fn by_library(
    problem: &Problem,
    product: &Product,
    spare: usize,
    device: &DeviceInfo,
    sizes: &Sizes,
) -> Option<Stages> {
    let workspace = device.limits.gemm_workspace?;
    let (shape, extents) = (&problem.shape, product.extents(&problem.shape));
    let [_, m, n, k] = &extents;
    if product.b.is_padded()
        || sizes.less(Dim::product(&extents), LIBRARY_WORK)
        || [m, n, k].into_iter().any(|size| sizes.less(size, 64))
    {
        return None;
    }
    let strides = |factor: &Factor, axes: std::ops::Range<usize>| {
        let along = |axes: std::ops::Range<usize>| {
            single_stride(&shape[axes.clone()], &factor.view.layout.strides[axes])
        };
        let depth = single_stride(&product.depth, &factor.depth_strides)?;
        Some((factor.view.layout.offset.clone(), along(0..product.m.start)?, along(axes)?, depth))
    };
    let operand =
        |offset, batch_stride: Dim, (down, rows): (Dim, &Dim), (across, columns): (Dim, &Dim)| {
            let (column_major, leading, length) = match (down == 1, across == 1) {
                (_, true) => (false, down, columns),
                (true, _) => (true, across, rows),
                _ => return None,
            };
            (!sizes.less(&leading, length) && !sizes.less(&batch_stride, 0)).then_some(Operand {
                offset,
                column_major,
                leading,
                batch_stride,
            })
        };
    let (offset, batch, outer, depth) = strides(&product.a, product.m.clone())?;
    let a = operand(offset, batch, (outer, m), (depth, k))?;
    let (offset, batch, outer, depth) = strides(&product.b, product.n.clone())?;
    let b = operand(offset, batch, (depth, k), (outer, n))?;

    let dense = Layout::dense(shape);
    let direct = problem.stores_core() && problem.store.layout == dense;
    let c = if direct { problem.store.operand } else { spare + 1 };
    let operands = [product.a.view.operand, product.b.view.operand, c, spare];
    let call = LibraryCall {
        operands,
        extents: extents.clone(),
        factors: [a, b],
        precision: device.precision,
    };
    let workspace = Dim::from(workspace.div_ceil(4) as i64);
    let mut result = Stages { stages: vec![Stage::Library(call)], scratch: vec![workspace] };
    if !direct {
        let load = Term::Leaf(Leaf::Load(View { operand: c, layout: dense }));
        let core = |formula: &mut Formula<Leaf>, dtype| formula.push(load.clone(), dtype);
        let rest = problem.over_with_core(
            shape.clone(),
            &IndexMap::identity(shape),
            Kind::Pointwise,
            core,
        );
        result.stages.push(Stage::Kernel(rest));
        result.scratch.push(Dim::product(shape));
    }
    Some(result)
}

impl LibraryCall {
    pub fn gemm(&self, bindings: &Bindings) -> Result<Gemm> {
        let matrix = |operand: &Operand| {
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
        Ok(Gemm { batch: batch?, m: m?, n: n?, k: k?, a: a?, b: b?, precision: self.precision })
    }
}

/// Into how many parts to cut the depth, where one launch would leave most of the device idle or
/// loop for longer than the driver allows.
fn parts(problem: &Problem, product: &Product, device: &DeviceInfo, sizes: &Sizes) -> Option<u32> {
    let [batch, m, n, k] = product.extents(&problem.shape);
    let (units, outputs) = (device.limits.units_per_kernel, &batch * &m * &n);
    let divides = |parts: &u32| sizes.multiple_of(&product.depth[0], *parts);
    if let Some(trips) = device.limits.max_loop_trips.filter(|trips| sizes.less(trips / 2, &k)) {
        return (2..=1024)
            .find(|parts| !sizes.less(Dim::from(trips / 2) * *parts, &k) && divides(parts));
    }
    if sizes.less(&k, SPLIT_DEPTH) {
        return None;
    }
    let blocks = match device.class {
        DeviceClass::Gpu => template::smallest_tile_count(&batch, &m, &n),
        _ => outputs.ceil_div(64),
    };
    if !sizes.less(&blocks * 2, units + 1) {
        return None;
    }
    // A symbolic number of blocks would otherwise make a variant of each count.
    let wanted = blocks.constant().map_or(4, |blocks| 2 * i64::from(units) / blocks.max(1));
    let deep_enough = |parts: &u32| !sizes.less(&k, PART_DEPTH * i64::from(*parts));
    [16, 12, 8, 6, 4, 3, 2]
        .into_iter()
        .filter(|parts| i64::from(*parts) <= wanted)
        .find(|parts| deep_enough(parts) && divides(parts))
}

/// The parts become the first axis of the batch, and a second launch adds them up in a fixed order.
fn in_parts(problem: &Problem, product: &Product, spare: usize, parts: u32) -> Stages {
    let mut partial = product.clone();
    partial.depth[0] = product.depth[0].floor_div(parts);
    for factor in [&mut partial.a, &mut partial.b] {
        factor.view.layout.strides.insert(0, &factor.depth_strides[0] * &partial.depth[0]);
    }
    for axes in [&mut partial.m, &mut partial.n] {
        *axes = axes.start + 1..axes.end + 1;
    }
    let shape = [&[parts.into()], &problem.shape[..]].concat();
    let store = View { operand: spare, layout: Layout::dense(&shape) };
    let mut formula = Formula::default();
    let result = formula.push(Term::Leaf(Leaf::Core), DType::F32);

    let mut sums = store.clone();
    sums.layout.strides.rotate_left(1);
    let rank = problem.shape.len();
    let rows = [&problem.shape[..], &[parts.into()]].concat();
    let map = IndexMap::along(&rows, rank, |axis| (axis < rank).then_some(axis));
    let rest = problem.over_with_core(rows, &map, Kind::Rows { first: rank }, |formula, dtype| {
        let part = formula.push(Term::Leaf(Leaf::Load(sums.clone())), dtype);
        formula.push(Term::Leaf(Leaf::Reduce(Reduction::Sum, part)), dtype)
    });
    let scratch = vec![Dim::product(&shape)];
    let partial = Problem { shape, kind: Kind::Product(partial), formula, result, store };
    Stages { stages: vec![Stage::Kernel(partial), Stage::Kernel(rest)], scratch }
}

/// Transforms the input, multiplies as any batch of products does, and transforms back.
fn in_phases(
    problem: &Problem,
    winograd: &Winograd,
    operands: &[DType],
    device: &DeviceInfo,
    sizes: &Sizes,
) -> Stages {
    // Whole runs of 4 let the products load and store 16 bytes at a time.
    let tiles = Dim::product(&winograd.tiles()).ceil_div(4) * 4;
    let (channels, filters) = (&winograd.input[1], &winograd.output[1]);
    let plain = |operand, rows: &Dim, kind| {
        let (shape, mut formula) =
            (vec![16.into(), rows.clone(), tiles.clone()], Formula::default());
        let result = formula.push(Term::Leaf(Leaf::Core), DType::F32);
        Problem {
            store: View { operand, layout: Layout::dense(&shape) },
            shape,
            kind,
            formula,
            result,
        }
    };
    let phase = |phase, x: &View| {
        Kind::Winograd(Winograd { phase, x: x.clone(), ..winograd.clone() }.into())
    };
    let first = plain(operands.len(), channels, phase(Phase::Input, &winograd.x));
    let factor = |view: &View, depth: usize| {
        let mut strides = view.layout.strides.clone();
        let along_depth = std::mem::replace(&mut strides[depth], Dim::ZERO);
        Factor::plain(view, strides, vec![along_depth])
    };
    let (a, b) = (factor(&winograd.weights, 2), factor(&first.store, 1));
    let product = Product { m: 1..2, n: 2..3, depth: vec![channels.clone()], a, b };
    let middle = plain(operands.len() + 1, filters, Kind::Product(product));
    let last = Problem { kind: phase(Phase::Output, &middle.store), ..problem.clone() };

    let mut all = stages(&middle, &[operands, &[DType::F32; 2]].concat(), device, sizes);
    all.scratch.splice(..0, [&first, &middle].map(|it| Dim::product(&it.shape)));
    all.stages.insert(0, Stage::Kernel(first));
    all.stages.push(Stage::Kernel(last));
    all
}
