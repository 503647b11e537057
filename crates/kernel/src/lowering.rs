//! The life of a kernel: lowered once, resized for each shape, then launched.
//!
//! ```text
//! Fused -> Problem -> AbstractLaunch -> GeneratedLaunch -> SizedLaunch
//! '-- once --------'  '-- for each variant -----------'   for each shape
//! ```

use std::sync::Arc;

use parking_lot::Mutex;
use streamloom_device_api::{DeviceInfo, Dialect, Gemm, Kernel};
use streamloom_graph::{Bindings, DType, Dim};

use crate::checks::{Footprint, check_bounds, check_dtypes, check_sizes, elements, footprints};
use crate::launches::{AbstractLaunch, Launches, LibraryCall};
use crate::problem::Problem;
use crate::sizes::{Conditions, Sizes};
use crate::template::{self, Generated};
use crate::uses::TypedBuffer;
use crate::{Cost, Fused, Offer, Picks, Result, Use, host};

/// A [`Fused`] made ready for one device. It remembers the variants that it has built.
#[derive(Debug)]
pub struct Lowering {
    device: Arc<DeviceInfo>,
    operands: Vec<DType>,
    constants: Vec<usize>,
    problem: Problem,
    footprints: Vec<Footprint>,
    variants: Mutex<Vec<Arc<Variant>>>,
}

/// The launches that serve all the shapes for which its conditions hold.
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

/// A launch that serves every shape of its variant. Source is printed by now; a host function is built
/// for each shape.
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

impl Lowering {
    /// Prepares `fused` for `device`. Nothing is generated until a shape is known.
    pub fn new(fused: &Fused, device: Arc<DeviceInfo>) -> Result<Self> {
        check_dtypes(fused, &device)?;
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
            variant.launches.iter().map(|launch| self.size_launch(launch, bindings, &variant));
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
        let sizes = footprints.iter().flat_map(|it| &it.shape);
        let sizes = sizes.map(|size| Ok((size.eval(bindings)?.max(0) as u64).next_power_of_two()));
        Ok(format!("{device:?} {operands:?} {problem:?} {:?}", sizes.collect::<Result<Vec<_>>>()?))
    }

    /// The variant for one shape, built if no earlier one serves. There is none if the result is empty.
    fn variant(
        &self,
        bindings: &Bindings,
        bytes: &[u64],
        picks: Option<&Picks>,
    ) -> Result<Option<Arc<Variant>>> {
        if self.problem.stored().eval(bindings)? == 0 {
            return Ok(None);
        }
        check_sizes(&self.problem, bindings)?;
        check_bounds(&self.footprints, &self.operands, bytes, bindings)?;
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
        let launches = launches.into_iter().map(|it| self.generate(it, &dtypes, &pages, &sizes));
        let launches = launches.collect::<Result<_>>()?;
        let (conditions, offers) = sizes.finish();
        let picks = picks.cloned();
        let variant =
            Arc::new(Variant { conditions, pages, picks, offers, dtypes, scratch, launches });
        variants.push(variant.clone());
        Ok(Some(variant))
    }

    fn generate(
        &self,
        launch: AbstractLaunch,
        dtypes: &[DType],
        pages: &[u64],
        sizes: &Sizes,
    ) -> Result<GeneratedLaunch> {
        match launch {
            AbstractLaunch::Library(call) => Ok(GeneratedLaunch::Library(*call)),
            AbstractLaunch::Kernel(problem) if self.device.dialect == Dialect::Host => {
                Ok(GeneratedLaunch::Host(*problem))
            }
            AbstractLaunch::Kernel(problem) => {
                let buffers = TypedBuffer::of(&self.uses(&problem, pages), dtypes);
                let generated = template::generate(template::Request {
                    problem: &problem,
                    buffers: &buffers,
                    constants: &self.constants,
                    device: &self.device,
                    sizes,
                })?;
                Ok(GeneratedLaunch::Source(*problem, generated))
            }
        }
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

    /// Gives a launch the grid, the arguments and the cost that it has at one shape.
    fn size_launch(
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
                let buffers = TypedBuffer::of(&problem.uses(), &variant.dtypes);
                let threads = self.device.limits.units_per_kernel as usize;
                let (function, blocks) = host::build(problem, &buffers, bindings, threads)?;
                let kernel = host::kernel(problem.name(), function, buffers.len());
                (problem, kernel, [blocks as u32, 1, 1], Vec::new())
            }
        };
        let blocks = grid.map(f64::from).iter().product();
        let threads = kernel.block[0];
        let cost =
            Cost::of_kernel(problem, &variant.dtypes, &self.device, bindings, blocks, threads)?;
        Ok(SizedLaunch {
            work: LaunchWork::Kernel { kernel, grid, scalars },
            uses: self.uses(problem, &variant.pages),
            cost,
        })
    }
}

fn library_launch(call: &LibraryCall, gemm: Gemm) -> SizedLaunch {
    let [a, b, c, workspace] = call.operands;
    let uses = vec![Use::reading(a), Use::reading(b), Use::writing(c), Use::writing(workspace)];
    let cost = Cost::of_gemm(&gemm);
    SizedLaunch { work: LaunchWork::Gemm(gemm), uses, cost }
}
