//! Finds the kernels that a graph needs at some sizes, with no device, and has them compiled.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use streamloom_device_api::{self as device, Code, DeviceInfo, Kernel};
use streamloom_graph::{Bindings, Graph, HostWeights, Shapes, SizeRanges};
use streamloom_plan::Winners;

use super::{BuildOptions, Contents, Precompiled, Target};
use crate::described::Described;
use crate::inputs::{borrowed, for_each_valid};
use crate::kernels::{Key, WinnerCache, on_all_cores};
use crate::{Config, Error, ErrorKind, Result};

/// Compiles a kernel for a compute capability, to what a device of that capability or a later one loads.
pub type Translate<'a> = &'a (dyn Fn(&Kernel, (u32, u32)) -> device::Result<Vec<u8>> + Sync);

/// What has been found for one target.
#[derive(Default)]
struct Needed {
    kernels: BTreeMap<Key, Arc<Kernel>>,
    /// Shapes share most of their kernels, and those need not be hashed again. They are held, so that no other
    /// gets the address.
    seen: HashMap<*const Kernel, Arc<Kernel>>,
    winners: Winners,
}

impl Precompiled {
    /// `report` is told how many kernels have been compiled, and of how many.
    #[doc(hidden)]
    pub fn build(
        graph: &Graph,
        config: &Config,
        targets: &[&str],
        sizes: &SizeRanges,
        translate: Translate,
        report: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<Self> {
        let mut gpus = BTreeMap::new();
        for &name in targets {
            gpus.insert(name, config.describe(&described(name)?)?);
        }
        let first = gpus.values().next();
        let first = first.ok_or_else(|| Error::new(ErrorKind::Invalid, "no target is given"))?;
        let options = BuildOptions::of(first);
        let shapes = sizes.shapes(graph.signature())?;

        let mut found = Vec::new();
        for (name, gpu) in gpus {
            // Whether the machine will have cuBLAS is not known, so the file serves either way.
            let mut without_library = gpu.clone();
            without_library.limits.gemm_workspace = None;
            without_library.limits.gemm_precisions = &[];
            let mut needed = Needed::default();
            for device in
                [&gpu, &without_library].into_iter().filter(|it| config.describe(it).is_ok())
            {
                needed.add_all(graph, config, device, &shapes)?;
            }
            found.push((name, gpu, needed));
        }

        let total = found.iter().map(|(.., needed)| needed.kernels.len()).sum();
        let done = AtomicUsize::new(0);
        let mut targets = Vec::new();
        for (name, gpu, Needed { kernels, winners, .. }) in found {
            let capability = gpu.compute_capability.expect("a described GPU has one");
            let translations = Mutex::new(BTreeMap::new());
            on_all_cores(&Vec::from_iter(kernels), |(key, kernel)| {
                let translation = Bytes::from(translate(kernel, capability)?);
                translations.lock().insert(*key, translation);
                report(done.fetch_add(1, Relaxed) + 1, total);
                Ok(())
            })?;
            let translations = translations.into_inner();
            targets.push(Arc::new(Target {
                name: name.into(),
                gpu,
                translations,
                winners: winners.into(),
            }));
        }
        let given = Vec::from_iter(shapes.iter().map(borrowed));
        let sizes =
            SizeRanges::covering(given.iter().flat_map(|it| graph.signature().named_sizes(it)));
        Ok(Self(Contents { sizes, options, targets }.into()))
    }
}

fn described(name: &str) -> Result<DeviceInfo> {
    DeviceInfo::gpu(name).ok_or_else(|| {
        let known = DeviceInfo::GPUS.join(", ");
        Error::new(ErrorKind::Invalid, format!("there is no target `{name}`; choose from {known}"))
    })
}

impl Needed {
    fn add_all(
        &mut self,
        graph: &Graph,
        config: &Config,
        device: &DeviceInfo,
        shapes: &[Shapes],
    ) -> Result<()> {
        let mut cache = config.tune.then(|| WinnerCache::new(config.kernel_cache.as_deref()));
        let mut variants = vec![Described::new(graph.clone(), device, config)?];
        let in_ranges = shapes.len() > 1;
        for_each_valid(shapes, |given| {
            let mut attempt = |variant: &Described| {
                let signature = &variant.flow.signature;
                self.add(variant, signature.bind_given(given)?, cache.as_mut(), in_ranges)
            };
            let suitable = variants.iter().filter(|it| it.flow.signature.has_ports_for(given));
            let is_settled =
                |result: &Result<()>| !result.as_ref().is_err_and(Error::is_unforeseen);
            if let Some(result) = suitable.map(&mut attempt).find(is_settled) {
                return result;
            }
            if let Some(source) = graph.source() {
                let variant = source.variant(given, &HostWeights::default())?;
                variants.push(Described::new(variant, device, config)?);
            }
            attempt(&variants[variants.len() - 1])
        })
    }

    fn add(
        &mut self,
        graph: &Described,
        bindings: Bindings,
        mut cache: Option<&mut WinnerCache>,
        in_ranges: bool,
    ) -> Result<()> {
        let segment =
            |at: usize| (graph.segments[at].planner.signature(), &graph.segments[at].symbols[..]);
        let foresight = graph.flow.foresee(bindings, &segment)?;
        if foresight.is_partial {
            let message = "some of the model's sizes depend on data, so its kernels cannot all be built ahead";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        for (at, bindings) in foresight.segments {
            let planner = &graph.segments[at].planner;
            if let Some(cache) = &mut cache {
                let classes = planner.tunables(&bindings)?.into_iter().map(|it| it.class);
                self.winners
                    .extend(classes.filter_map(|class| Some((class.clone(), cache.get(&class)?))));
            }
            for kernel in planner.kernels(&bindings, &self.winners, in_ranges)? {
                // A pack may bring its kernel compiled.
                if matches!(kernel.code, Code::Cuda(_))
                    && self.seen.insert(Arc::as_ptr(&kernel), kernel.clone()).is_none()
                {
                    self.kernels.extend(Key::content(&kernel).map(|key| (key, kernel)));
                }
            }
        }
        Ok(())
    }
}
