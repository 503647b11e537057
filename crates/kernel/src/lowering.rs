//! The life of a kernel: lowered once, resized for each shape, then launched.

use std::sync::Arc;

use parking_lot::Mutex;
use streamloom_device_api::{DeviceInfo, Dialect, Gemm, Kernel, Precision};
use streamloom_graph::{Bindings, DType, Dim, Formula, MAX_ELEMENTS, Term};

use crate::launches::{AbstractLaunch, Launches, LibraryCall};
use crate::problem::{Kind, Problem};
use crate::sizes::{Conditions, Sizes};
use crate::template::{self, Generated};
use crate::work::{multiply_adds, tensor_cores, work};
use crate::{Core, Error, Fused, Leaf, Offer, Picks, Result, Use, View, host};

/// A [`Fused`] made ready for one device. It remembers the variants that it has built.
#[derive(Debug)]
pub struct Lowering {
    device: Arc<DeviceInfo>,
    operands: Vec<DType>,
    constants: Vec<usize>,
    problem: Problem,
    /// Every view that is touched, with the shape that it spans.
    footprints: Vec<(View, Vec<Dim>)>,
    variants: Mutex<Vec<Arc<Variant>>>,
}

#[derive(Debug)]
struct Variant {
    conditions: Conditions,
    /// How many bindings each operand takes.
    pages: Vec<u64>,
    /// What tuning chose for it, if tuning is on, and what else it could have.
    picks: Option<Picks>,
    offers: Vec<Offer>,
    /// The type of each operand, and then of each scratch buffer, whose elements follow.
    dtypes: Vec<DType>,
    scratch: Vec<Dim>,
    launches: Vec<GeneratedLaunch>,
}

/// A launch whose code exists, and serves every shape of its variant.
#[derive(Debug)]
enum GeneratedLaunch {
    Source(Problem, Generated),
    Host(Problem),
    Library(LibraryCall),
}

/// The launches for one shape. There are none if the result is empty.
#[derive(Debug, Default)]
pub struct Resized {
    /// The bytes of each scratch buffer.
    pub scratch: Vec<u64>,
    /// The launches, in order.
    pub launches: Vec<SizedLaunch>,
}

/// A launch at one shape. Its buffers have no addresses yet.
#[derive(Debug)]
pub struct SizedLaunch {
    /// What runs.
    pub work: LaunchWork,
    /// Its buffer arguments, in order.
    pub uses: Vec<Use>,
    /// How much work it is.
    pub cost: Cost,
}

/// What a [`SizedLaunch`] runs.
#[derive(Debug)]
pub enum LaunchWork {
    /// A kernel.
    Kernel {
        /// Which.
        kernel: Arc<Kernel>,
        /// The blocks along each axis.
        grid: [u32; 3],
        /// The scalar arguments.
        scalars: Vec<u32>,
    },
    /// A library product.
    Gemm(Gemm),
}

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
    /// If tensor cores do those, the type of their factors. float32 stands for TF32.
    pub tensor_cores: Option<DType>,
}

impl Lowering {
    /// Prepares `fused` for `device`. Nothing is generated until a shape is known.
    pub fn new(fused: &Fused, device: Arc<DeviceInfo>) -> Result<Self> {
        formulas(fused).try_for_each(|formula| check_formula(formula, &device))?;
        Ok(Self {
            device,
            operands: fused.operands.clone(),
            constants: fused.constants.clone(),
            problem: Problem::new(fused),
            footprints: footprints(fused),
            variants: Mutex::default(),
        })
    }

    /// Chooses the variant, the geometry and the arguments for one shape. `bytes` holds the size of
    /// each operand; the launches are checked to stay inside them.
    pub fn resize(&self, bindings: &Bindings, bytes: &[u64]) -> Result<Resized> {
        self.resize_with(bindings, bytes, None)
    }

    /// As [`resize`](Self::resize), with what tuning has picked.
    pub fn resize_with(
        &self,
        bindings: &Bindings,
        bytes: &[u64],
        picks: Option<&Picks>,
    ) -> Result<Resized> {
        let Some(variant) = self.variant(bindings, bytes, picks)? else {
            return Ok(Resized::default());
        };
        let scratch = variant.scratch.iter().zip(&variant.dtypes[self.operands.len()..]);
        let scratch =
            scratch.map(|(len, dtype)| Ok(elements(len, bindings)? as u64 * dtype.size() as u64));
        let launches =
            variant.launches.iter().map(|launch| self.launch(launch, bindings, &variant));
        Ok(Resized {
            scratch: scratch.collect::<Result<_>>()?,
            launches: launches.collect::<Result<_>>()?,
        })
    }

    /// The choices that it has at one shape, once `picks` are made. Earlier ones may change later ones.
    pub fn offers(&self, bindings: &Bindings, bytes: &[u64], picks: &Picks) -> Result<Vec<Offer>> {
        Ok(self
            .variant(bindings, bytes, Some(picks))?
            .map_or_else(Vec::new, |it| it.offers.clone()))
    }

    /// A text that is equal for kernels that should share their picks: the device, the kernel, and its
    /// sizes rounded up to powers of two.
    pub fn class(&self, bindings: &Bindings) -> Result<String> {
        let Self { device, operands, problem, footprints, .. } = self;
        let sizes = footprints.iter().flat_map(|(_, shape)| shape);
        let sizes = sizes.map(|size| Ok((size.eval(bindings)?.max(0) as u64).next_power_of_two()));
        Ok(format!("{device:?} {operands:?} {problem:?} {:?}", sizes.collect::<Result<Vec<_>>>()?))
    }

    fn check(&self, bindings: &Bindings, bytes: &[u64]) -> Result<()> {
        elements(&Dim::product(&self.problem.shape), bindings)?;
        elements(&Dim::product(self.problem.factors().0), bindings)?;
        let scores =
            if let Kind::Attention(it) = &self.problem.kind { it.scores.terms() } else { &[] };
        for (term, _) in self.problem.formula.terms().iter().chain(scores) {
            if let Term::Dim(dim) = term {
                i32::try_from(dim.eval(bindings)?).map_err(|_| {
                    Error::Unsupported(format!("it computes with {dim}, which is beyond int32"))
                })?;
            }
        }
        'views: for (view, shape) in &self.footprints {
            let offset = i128::from(view.layout.offset.eval(bindings)?);
            let mut low = offset;
            let mut high = offset;
            for (size, stride) in shape.iter().zip(&view.layout.strides) {
                let last = match size.eval(bindings)? {
                    ..=0 => continue 'views,
                    size => i128::from(size - 1) * i128::from(stride.eval(bindings)?),
                };
                low = low.saturating_add(last.min(0));
                high = high.saturating_add(last.max(0));
            }
            let len = bytes[view.operand] / self.operands[view.operand].size() as u64;
            if low < 0 || high >= i128::from(len) {
                return Err(Error::Invalid(format!(
                    "it would touch elements {low} to {high} of {len}"
                )));
            }
        }
        Ok(())
    }

    /// There is none if the result is empty.
    fn variant(
        &self,
        bindings: &Bindings,
        bytes: &[u64],
        picks: Option<&Picks>,
    ) -> Result<Option<Arc<Variant>>> {
        if self.problem.stored().eval(bindings)? == 0 {
            return Ok(None);
        }
        self.check(bindings, bytes)?;
        let limit = self.device.limits.max_binding;
        let pages = bytes.iter().map(|bytes| {
            if *bytes > limit { bytes.div_ceil(template::page_bytes(&self.device)) } else { 1 }
        });
        let pages: Vec<u64> = pages.collect();
        let mut variants = self.variants.lock();
        let serves = |it: &&Arc<Variant>| {
            it.pages == pages && it.picks.as_ref() == picks && it.conditions.hold(bindings)
        };
        if let Some(known) = variants.iter().find(serves) {
            return Ok(Some(known.clone()));
        }
        let sizes = Sizes::new(bindings, picks);
        let Launches { all: launches, dtypes, scratch, .. } =
            Launches::of(&self.problem, &self.operands, &self.device, &sizes);
        let launches = launches.into_iter().map(|launch| match launch {
            AbstractLaunch::Library(call) => Ok(GeneratedLaunch::Library(call)),
            AbstractLaunch::Kernel(problem) if self.device.dialect == Dialect::Host => {
                Ok(GeneratedLaunch::Host(problem))
            }
            AbstractLaunch::Kernel(problem) => {
                let buffers = typed(&self.uses(&problem, &pages), &dtypes);
                let generated = template::generate(template::Request {
                    problem: &problem,
                    buffers: &buffers,
                    constants: &self.constants,
                    device: &self.device,
                    sizes: &sizes,
                })?;
                Ok(GeneratedLaunch::Source(problem, generated))
            }
        });
        let launches = launches.collect::<Result<_>>()?;
        let (conditions, offers) = sizes.finish();
        let picks = picks.cloned();
        let variant =
            Arc::new(Variant { conditions, pages, picks, offers, dtypes, scratch, launches });
        variants.push(variant.clone());
        Ok(Some(variant))
    }

    /// The buffer arguments. An operand that is too large for one takes several in a row.
    fn uses(&self, problem: &Problem, pages: &[u64]) -> Vec<Use> {
        let len = template::page_bytes(&self.device);
        let paged = |it: Use| {
            let count = pages.get(it.operand).copied().unwrap_or(1);
            (0..count).map(move |page| Use { page: (count > 1).then_some([page * len, len]), ..it })
        };
        problem.uses().into_iter().flat_map(paged).collect()
    }

    fn launch(
        &self,
        launch: &GeneratedLaunch,
        bindings: &Bindings,
        variant: &Variant,
    ) -> Result<SizedLaunch> {
        let (problem, kernel, grid, scalars) = match launch {
            GeneratedLaunch::Library(call) => {
                return Ok(library_launch(call, call.gemm(bindings)?));
            }
            GeneratedLaunch::Source(problem, generated) => {
                let (grid, scalars) = generated.arguments(bindings, &self.device)?;
                (problem, generated.kernel.clone(), grid, scalars)
            }
            GeneratedLaunch::Host(problem) => {
                let buffers = typed(&problem.uses(), &variant.dtypes);
                let threads = self.device.limits.units_per_kernel as usize;
                let (function, blocks) = host::build(problem, &buffers, bindings, threads)?;
                let kernel = host::kernel(problem.name(), function, buffers.len());
                (problem, kernel, [blocks as u32, 1, 1], Vec::new())
            }
        };
        let blocks: f64 = grid.map(f64::from).iter().product();
        let (flops, bytes) = work(problem, &variant.dtypes, bindings)?;
        let cost = Cost {
            flops,
            bytes,
            blocks,
            threads: blocks * f64::from(kernel.block[0]),
            multiply_adds: multiply_adds(problem, bindings)?,
            tensor_cores: tensor_cores(problem, &variant.dtypes, &self.device),
        };
        Ok(SizedLaunch {
            work: LaunchWork::Kernel { kernel, grid, scalars },
            uses: self.uses(problem, &variant.pages),
            cost,
        })
    }
}

fn formulas(fused: &Fused) -> impl Iterator<Item = &Formula<Leaf>> {
    let scores = if let Core::Attention(it) = &fused.core { Some(&it.scores) } else { None };
    [&fused.formula].into_iter().chain(scores)
}

fn check_formula(formula: &Formula<Leaf>, device: &DeviceInfo) -> Result<()> {
    formula.terms().iter().try_for_each(|(_, dtype)| check_dtype(*dtype, device))
}

pub(crate) fn check_dtype(dtype: DType, device: &DeviceInfo) -> Result<()> {
    let present = match dtype {
        DType::I64 | DType::U64 => device.limits.int64,
        DType::F64 => device.limits.float64,
        _ => true,
    };
    let name = &device.name;
    present
        .then_some(())
        .ok_or_else(|| Error::Unsupported(format!("it computes with {dtype}, which {name} lacks")))
}

fn library_launch(call: &LibraryCall, gemm: Gemm) -> SizedLaunch {
    let uses = (call.operands.iter().enumerate()).map(|(index, &operand)| Use {
        reads: index < 2,
        writes: index >= 2,
        ..Use::new(operand)
    });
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
    let cost = Cost {
        flops: 2.0 * multiply_adds,
        bytes: batch * (factor_size * (m * k + k * n) + result_size * m * n),
        blocks,
        threads: blocks * 256.0,
        multiply_adds,
        tensor_cores,
    };
    SizedLaunch { work: LaunchWork::Gemm(gemm), uses: uses.collect(), cost }
}

fn typed(uses: &[Use], dtypes: &[DType]) -> Vec<(usize, DType)> {
    uses.iter().map(|it| (it.operand, dtypes[it.operand])).collect()
}

fn elements(count: &Dim, bindings: &Bindings) -> Result<i64> {
    match count.eval(bindings)? {
        count @ 0..=MAX_ELEMENTS => Ok(count),
        count => Err(Error::Unsupported(format!(
            "it spans {count} elements; the limit is {MAX_ELEMENTS}"
        ))),
    }
}

fn footprints(fused: &Fused) -> Vec<(View, Vec<Dim>)> {
    let shape = &fused.shape;
    let mut all = vec![(fused.store.clone(), shape.clone())];
    for leaf in fused.formula.leaves() {
        match leaf {
            Leaf::Load(view) => all.push((view.clone(), shape.clone())),
            Leaf::Gather { view, extent, stride, .. } => {
                let mut view = view.clone();
                view.layout.strides.push(stride.clone());
                all.push((view, [&shape[..], &[extent.maximum(1)]].concat()));
            }
            _ => {}
        }
    }
    all.extend(fused.core.views(shape).into_iter().map(|(view, sizes)| (view.clone(), sizes)));
    all
}
