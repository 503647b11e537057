//! Compiles each distinct kernel once, however many plans, threads and processes ask for it.
//!
//! Forgetting a kernel here never unloads it early: plans and work in flight hold their own handles.

mod disk;
mod key;
mod winners;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};

use etcetera::BaseStrategy;
use parking_lot::Mutex;
use streamloom_device_api::{self as device, Device, Kernel};

use self::disk::Disk;
pub(crate) use self::key::Key;
pub(crate) use self::winners::WinnerCache;
use crate::precompiled::Target;
use crate::{Error, Result};

const HEADER: &[u8] = b"streamloom kernel 1\n";
const MAX_DISK_BYTES: u64 = 256 << 20;

/// A pack that compiles its sizes in can ask for any number of kernels.
const MAX_LOADED: usize = 4096;

/// `STREAMLOOM_CACHE_DIR`, or else a folder in the user's cache folder.
pub(crate) fn default_directory() -> Option<PathBuf> {
    let chosen = std::env::var_os("STREAMLOOM_CACHE_DIR").filter(|path| !path.is_empty());
    chosen.map(PathBuf::from).or_else(|| {
        Some(etcetera::base_strategy::choose_native_strategy().ok()?.cache_dir().join("streamloom"))
    })
}

/// Does `work` for each of the `items`, until it fails for one.
pub(crate) fn on_all_cores<T: Sync>(
    items: &[T],
    work: impl Fn(&T) -> Result<()> + Sync,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let failure = Mutex::new(Ok(()));
    let take_turns = || {
        while let Some(item) = items.get(next.fetch_add(1, Relaxed)) {
            if let Err(error) = work(item) {
                next.store(items.len(), Relaxed);
                *failure.lock() = Err(error);
            }
        }
    };
    std::thread::scope(|scope| {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        for _ in 1..if items.len() > 1 { items.len().min(cores()) } else { 0 } {
            // Without the helper, this thread just does more of the work.
            let _ = std::thread::Builder::new()
                .name("streamloom-compile".into())
                .spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    failure.into_inner()
}

/// The loaded forms of one content, by block and shared memory. Whoever compiles holds the lock.
type Forms<D> = Arc<Mutex<Vec<(([u32; 3], u32), <D as Device>::Kernel)>>>;

pub(crate) struct KernelCache<D: Device> {
    /// With the `clock` of the last use.
    loaded: Mutex<HashMap<Key, (u64, Forms<D>)>>,
    clock: AtomicU64,
    disk: Option<Disk>,
    precompiled: Option<Arc<Target>>,
    /// Says that a kernel was not among those.
    warning: Once,
    /// Whether the disk is only written.
    reloaded: AtomicBool,
    compiles: AtomicU64,
}

impl<D: Device> KernelCache<D> {
    /// With no directory, nothing outlives the cache.
    pub fn new(directory: Option<PathBuf>, precompiled: Option<Arc<Target>>) -> Self {
        Self {
            loaded: Mutex::default(),
            clock: AtomicU64::new(0),
            disk: directory.map(|it| Disk::new(it.join("kernels"), HEADER, MAX_DISK_BYTES)),
            precompiled,
            warning: Once::new(),
            reloaded: AtomicBool::new(false),
            compiles: AtomicU64::new(0),
        }
    }

    /// How many times source has been compiled.
    pub fn compiles(&self) -> u64 {
        self.compiles.load(Relaxed)
    }

    /// From now on, each kernel is compiled afresh when it is next asked for, and replaces its
    /// entry on disk.
    pub fn reload(&self) {
        self.reloaded.store(true, Relaxed);
        // Unloading may block in the driver, so it happens after the lock is gone.
        let forgotten = std::mem::take(&mut *self.loaded.lock());
        drop(forgotten);
    }

    /// The compiled form of each of `kernels`. Missing ones are compiled on all cores.
    pub fn compile_all(&self, device: &D, kernels: &[Arc<Kernel>]) -> Result<Vec<D::Kernel>> {
        let keyed: Vec<_> =
            kernels.iter().map(|kernel| (&**kernel, Key::content(kernel))).collect();
        let mut seen = HashSet::new();
        let mut is_new = |key: Key| !self.loaded.lock().contains_key(&key) && seen.insert(key);
        let new: Vec<_> = keyed.iter().filter(|(_, key)| key.is_some_and(&mut is_new)).collect();
        let span = tracing::info_span!("compile", kernels = kernels.len(), new = new.len());
        let loaded = on_all_cores(&new, |(kernel, key)| {
            let _span = span.enter();
            self.get(device, kernel, *key).map(drop)
        });
        let each = keyed.iter().map(|(kernel, key)| self.get(device, kernel, *key));
        let compiled = loaded.and_then(|()| each.collect());
        self.disk.iter().for_each(Disk::prune);
        compiled
    }

    fn get(&self, device: &D, kernel: &Kernel, key: Option<Key>) -> Result<D::Kernel> {
        let Some(key) = key else { return Ok(device.compile(kernel)?) };
        let forms = self.forms(key);
        let form = (kernel.block, kernel.shared_bytes);
        let mut forms = forms.lock();
        if let Some((_, compiled)) = forms.iter().find(|(known, _)| *known == form) {
            return Ok(compiled.clone());
        }
        if let Some((_, sibling)) = forms.first()
            && let Some(compiled) = device.with_block(sibling, kernel.block, kernel.shared_bytes)?
        {
            return Ok(compiled);
        }
        let _span = tracing::debug_span!("kernel", name = kernel.name).entered();
        let compiled = match self.precompiled.as_ref().filter(|_| kernel.code.source().is_some()) {
            None => self.compile(device, kernel, key)?,
            Some(target) => match target.translations.get(&key) {
                // SAFETY: whoever read the file vouched for it. This release made the translation, of a kernel with
                // this content, for a GPU whose kernels this one runs.
                Some(translation) => unsafe { device.load(kernel, translation) }?,
                None => self.compile_missing(device, kernel, key)?,
            },
        };
        forms.push((form, compiled.clone()));
        Ok(compiled)
    }

    fn compile(&self, device: &D, kernel: &Kernel, key: Key) -> device::Result<D::Kernel> {
        match self.disk.as_ref().zip(device.toolchain(kernel)) {
            Some((disk, toolchain)) => {
                self.through(disk, key.translated(device.info(), &toolchain), device, kernel)
            }
            None => self.counted(kernel, || device.compile(kernel)),
        }
    }

    fn compile_missing(&self, device: &D, kernel: &Kernel, key: Key) -> Result<D::Kernel> {
        let compiled =
            self.compile(device, kernel, key).map_err(|error| match device.toolchain(kernel) {
                None => Error::from(error).for_a_missing_kernel(),
                Some(_) => error.into(),
            })?;
        self.warning.call_once(|| {
            tracing::warn!(
                "the precompiled file lacks a kernel, so NVRTC is used; build it again with `streamloom compile`, for this model and these sizes"
            );
        });
        Ok(compiled)
    }

    fn forms(&self, key: Key) -> Forms<D> {
        let mut loaded = self.loaded.lock();
        let (used, forms) = loaded.entry(key).or_default();
        *used = self.clock.fetch_add(1, Relaxed);
        let forms = forms.clone();
        if loaded.len() > MAX_LOADED {
            let oldest = loaded.iter().min_by_key(|(_, (used, _))| *used).map(|(key, _)| *key);
            let forgotten = oldest.map(|key| loaded.remove(&key));
            drop((loaded, forgotten));
        }
        forms
    }

    /// Loads `kernel` from its entry on disk, which is made first if need be.
    fn through(
        &self,
        disk: &Disk,
        key: Key,
        device: &D,
        kernel: &Kernel,
    ) -> device::Result<D::Kernel> {
        let kept = || (!self.reloaded.load(Relaxed)).then(|| disk.read(key))?;
        let translate = || -> device::Result<Vec<u8>> {
            let _turn = disk.take_turn(key);
            if let Some(translation) = kept() {
                return Ok(translation);
            }
            self.counted(kernel, || device.translate(kernel))
                .inspect(|fresh| disk.write(key, fresh))
        };
        let translation = kept().map_or_else(translate, Ok)?;
        // SAFETY: the key covers all that decides a translation, and the checksum ties an entry to it.
        unsafe { device.load(kernel, &translation) }
    }

    fn counted<T>(
        &self,
        kernel: &Kernel,
        compile: impl FnOnce() -> device::Result<T>,
    ) -> device::Result<T> {
        let Some(source) = kernel.code.source() else { return compile() };
        tracing::trace!("compiling:\n{source}");
        compile().inspect(|_| _ = self.compiles.fetch_add(1, Relaxed))
    }
}
