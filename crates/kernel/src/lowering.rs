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
use crate::problem::{Ensemble, Problem, Steps};
use crate::sizes::{Conditions, Sizes};
use crate::template::{self, Generated, Indirect};
use crate::uses::TypedBuffer;
use crate::{Bundle, Cost, Fused, Offer, Picks, Result, Use, host};

/// A [`Fused`] or a [`Bundle`] made ready for one device. It remembers the variants that it has built.
#[derive(Debug)]
pub struct Lowering {
    device: Arc<DeviceInfo>,
    operands: Vec<DType>,
    constants: Vec<usize>,
    steps: Steps,
    /// Those of each step.
    footprints: Vec<Vec<Footprint>>,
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
    Source(Ensemble, Generated),
    Host(Ensemble),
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
    /// Another form of its kernel, if it has one.
    pub indirect: Option<Arc<Indirect>>,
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
        let steps = Steps { prelude: None, main: Some(Problem::new(fused)), maps: Vec::new() };
        Self::of_steps(steps, &[fused], device)
    }

    /// The same for a bundle.
    pub fn of_bundle(bundle: &Bundle, device: Arc<DeviceInfo>) -> Result<Self> {
        let steps = Steps {
            prelude: bundle.prelude.as_ref().map(Problem::new),
            main: bundle.product.as_ref().map(Problem::new),
            maps: bundle.maps.iter().map(Problem::new).collect(),
        };
        Self::of_steps(steps, &Vec::from_iter(bundle.members()), device)
    }

    fn of_steps(steps: Steps, members: &[&Fused], device: Arc<DeviceInfo>) -> Result<Self> {
        members.iter().try_for_each(|fused| check_dtypes(fused, &device))?;
        Ok(Self {
            device,
            operands: members[0].operands.clone(),
            constants: members[0].constants.clone(),
            steps,
            footprints: members.iter().copied().map(footprints).collect(),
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
        let Self { device, operands, steps, footprints, .. } = self;
        let sizes = footprints.iter().flatten().flat_map(|it| &it.shape);
        let sizes = sizes.map(|size| Ok((size.eval(bindings)?.max(0) as u64).next_power_of_two()));
        let device = device.kind();
        Ok(format!("{device} {operands:?} {steps:?} {:?}", sizes.collect::<Result<Vec<_>>>()?))
    }

    /// The variant for one shape, built if no earlier one serves. There is none if the result is empty.
    fn variant(
        &self,
        bindings: &Bindings,
        bytes: &[u64],
        picks: Option<&Picks>,
    ) -> Result<Option<Arc<Variant>>> {
        let mut is_empty = true;
        for (problem, footprints) in self.steps.all().zip(&self.footprints) {
            if problem.stored().eval(bindings)? != 0 {
                is_empty = false;
                check_sizes(problem, bindings)?;
                check_bounds(footprints, &self.operands, bytes, bindings)?;
            }
        }
        if is_empty {
            return Ok(None);
        }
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
            Launches::of(&self.steps, &self.operands, &self.device, &sizes);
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
            AbstractLaunch::Kernel(ensemble) if self.device.dialect == Dialect::Host => {
                Ok(GeneratedLaunch::Host(*ensemble))
            }
            AbstractLaunch::Kernel(ensemble) => {
                let buffers = TypedBuffer::of(&self.uses(&ensemble, pages), dtypes);
                let generated = template::generate(template::Request {
                    ensemble: &ensemble,
                    buffers: &buffers,
                    constants: &self.constants,
                    device: &self.device,
                    sizes,
                })?;
                Ok(GeneratedLaunch::Source(*ensemble, generated))
            }
        }
    }

    /// The buffer arguments. An operand that is too large for one takes several in a row.
    fn uses(&self, ensemble: &Ensemble, pages: &[u64]) -> Vec<Use> {
        let len = template::page_bytes(&self.device);
        let paged = |it: Use| {
            let count = pages.get(it.operand).copied().unwrap_or(1);
            (0..count).map(move |page| Use { page: (count > 1).then_some([page * len, len]), ..it })
        };
        ensemble.uses().into_iter().flat_map(paged).collect()
    }

    /// Gives a launch the grid, the arguments and the cost that it has at one shape.
    fn size_launch(
        &self,
        launch: &GeneratedLaunch,
        bindings: &Bindings,
        variant: &Variant,
    ) -> Result<SizedLaunch> {
        let (ensemble, kernel, grid, scalars) = match launch {
            GeneratedLaunch::Library(call) => {
                return Ok(library_launch(call, call.gemm(bindings)?));
            }
            GeneratedLaunch::Source(ensemble, generated) => {
                let (grid, scalars) = generated.arguments(bindings, &self.device)?;
                (ensemble, generated.kernel.clone(), grid, scalars)
            }
            GeneratedLaunch::Host(ensemble) => {
                let problem = &ensemble.main;
                let buffers = TypedBuffer::of(&problem.uses(), &variant.dtypes);
                let threads = self.device.limits.units_per_kernel as usize;
                let (function, blocks) = host::build(problem, &buffers, bindings, threads)?;
                let kernel = host::kernel(problem.name(), function, buffers.len());
                (ensemble, kernel, [blocks as u32, 1, 1], Vec::new())
            }
        };
        let blocks = grid.map(f64::from).iter().product();
        let threads = kernel.block[0];
        let cost =
            Cost::of_kernel(ensemble, &variant.dtypes, &self.device, bindings, blocks, threads)?;
        Ok(SizedLaunch {
            work: LaunchWork::Kernel { kernel, grid, scalars },
            uses: self.uses(ensemble, &variant.pages),
            cost,
            indirect: match launch {
                GeneratedLaunch::Source(_, generated) => generated.indirect.clone(),
                _ => None,
            },
        })
    }
}

fn library_launch(call: &LibraryCall, gemm: Gemm) -> SizedLaunch {
    let [a, b, c, workspace] = call.operands;
    let uses = vec![Use::reading(a), Use::reading(b), Use::writing(c), Use::writing(workspace)];
    let cost = Cost::of_gemm(&gemm);
    SizedLaunch { work: LaunchWork::Gemm(gemm), uses, cost, indirect: None }
}
