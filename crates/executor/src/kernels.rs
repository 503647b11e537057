//! Compiles each distinct source once, however many plans and threads ask for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use streamloom_device_api::{Device, Kernel, Result};

/// Empty until the kernel has compiled. Whoever compiles it holds the lock meanwhile.
type Entry<D> = Arc<Mutex<Option<<D as Device>::Kernel>>>;

pub(crate) struct KernelCache<D: Device> {
    entries: Mutex<HashMap<Arc<str>, Entry<D>>>,
    compiles: AtomicU64,
}

impl<D: Device> KernelCache<D> {
    pub fn new() -> Self {
        Self { entries: Mutex::default(), compiles: AtomicU64::new(0) }
    }

    pub fn compiles(&self) -> u64 {
        self.compiles.load(Ordering::Relaxed)
    }

    /// The compiled form of each of `kernels`. Missing ones are compiled on all cores.
    pub fn compile_all(&self, device: &D, kernels: &[Arc<Kernel>]) -> Result<Vec<D::Kernel>> {
        let is_new = |kernel: &&Arc<Kernel>| {
            kernel.code.source().is_some_and(|source| !self.entries.lock().contains_key(source))
        };
        let new: Vec<&Arc<Kernel>> = kernels.iter().filter(is_new).collect();
        let span = tracing::info_span!("compile", kernels = kernels.len(), new = new.len());
        let (next, failure) = (AtomicUsize::new(0), Mutex::new(Ok(())));
        let work = || {
            let _span = span.enter();
            while let Some(kernel) = new.get(next.fetch_add(1, Ordering::Relaxed)) {
                if let Err(error) = self.compile(device, kernel) {
                    next.store(new.len(), Ordering::Relaxed);
                    *failure.lock() = Err(error);
                }
            }
        };
        std::thread::scope(|scope| {
            let cores = || std::thread::available_parallelism().map_or(1, usize::from);
            for _ in 1..if new.len() > 1 { new.len().min(cores()) } else { 0 } {
                // Without the helper, this thread just does more of the work.
                let _ = std::thread::Builder::new()
                    .name("streamloom-compile".into())
                    .spawn_scoped(scope, work);
            }
            work();
        });
        failure.into_inner()?;
        kernels.iter().map(|kernel| self.compile(device, kernel)).collect()
    }

    fn compile(&self, device: &D, kernel: &Kernel) -> Result<D::Kernel> {
        let Some(source) = kernel.code.source() else { return device.compile(kernel) };
        let entry = self.entries.lock().entry(source.clone()).or_default().clone();
        let mut compiled = entry.lock();
        if let Some(compiled) = &*compiled {
            return Ok(compiled.clone());
        }
        let _span = tracing::debug_span!("kernel", name = kernel.name).entered();
        tracing::trace!("compiling:\n{source}");
        let fresh = device.compile(kernel)?;
        self.compiles.fetch_add(1, Ordering::Relaxed);
        Ok(compiled.insert(fresh).clone())
    }
}
