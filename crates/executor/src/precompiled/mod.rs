//! Kernels that were compiled ahead, on a machine that needs no GPU.
//!
//! A kernel is found by a hash of its source. So a file that is for another model can only lack a kernel, and never
//! gives a wrong one.

mod build;
mod format;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use streamloom_device_api::{DeviceInfo, Precision};
use streamloom_graph::{Given, Signature, SizeRanges};
use streamloom_plan::Winners;

pub use self::build::Translate;
use crate::kernels::Key;
use crate::{Error, ErrorKind, Result};

const REBUILD: &str = "build the file again with `streamloom compile`";

/// Every CUDA kernel that a model needs at some sizes, for one or more GPUs. With it, a session needs NVIDIA's
/// driver and no compiler. Clones share everything.
#[derive(Clone)]
pub struct Precompiled(Arc<Contents>);

struct Contents {
    sizes: SizeRanges,
    options: BuildOptions,
    targets: Vec<Arc<Target>>,
}

/// The options of a session that decide its kernels.
#[derive(Clone, Copy, PartialEq)]
struct BuildOptions {
    precision: Precision,
    overlaps_launches: bool,
}

/// The kernels for one GPU.
pub(crate) struct Target {
    /// One of [`DeviceInfo::GPUS`].
    name: String,
    pub gpu: DeviceInfo,
    pub translations: BTreeMap<Key, Bytes>,
    pub winners: Arc<Winners>,
}

impl Precompiled {
    /// Reads what [`write`](Self::write) or `streamloom compile` wrote.
    ///
    /// # Safety
    ///
    /// As for [`from_bytes`](Self::from_bytes).
    pub unsafe fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let shown = path.display();
        let bytes = format::read_file(path).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot read `{shown}`: {cause}"))
        })?;
        // SAFETY: the caller's promise.
        let contents = unsafe { Self::from_bytes(bytes) };
        contents.map_err(|error| Error::new(error.kind(), format!("`{shown}`: {error}")))
    }

    /// Takes the bytes of such a file, as `include_bytes!` or a `Vec` gives them. They are not copied. A file that is
    /// damaged, or that another release wrote, is refused.
    ///
    /// # Safety
    ///
    /// The file holds machine code, which will run unchecked. So nobody has forged it: its checksum finds only
    /// accidents.
    pub unsafe fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        format::decode(Bytes::from_owner(bytes)).map(|contents| Self(contents.into()))
    }

    /// The bytes of its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        format::encode(&self.0)
    }

    /// Writes its file.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        std::fs::write(path, self.to_bytes()).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot write `{}`: {cause}", path.display()))
        })
    }

    /// The sizes that it was built for, those that were left to their defaults included.
    pub fn sizes(&self) -> &SizeRanges {
        &self.0.sizes
    }

    /// The name of each GPU that it was built for, with the number of its kernels and of its tuning's winners.
    pub fn targets(&self) -> impl Iterator<Item = (&str, usize, usize)> {
        self.0.targets.iter().map(|it| (it.name.as_str(), it.translations.len(), it.winners.len()))
    }

    /// The target that is most like `device`, among those whose kernels it runs.
    pub(crate) fn target_for(&self, device: &DeviceInfo) -> Result<Arc<Target>> {
        let Some((major, minor)) = device.compute_capability else {
            let message =
                format!("precompiled kernels are for CUDA, not for the {} backend", device.backend);
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let wanted = BuildOptions::of(device);
        if wanted != self.0.options {
            let built = self.0.options;
            let message = format!(
                "the precompiled kernels are for {built}, but the session has {wanted}; use the same options, or {REBUILD}"
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let likeness = |gpu: &DeviceInfo| {
            let apart = gpu.limits.compute_units.abs_diff(device.limits.compute_units);
            (gpu.compute_capability, std::cmp::Reverse(apart))
        };
        let usable = self.0.targets.iter().filter(|target| device.runs_kernels_of(&target.gpu));
        usable.max_by_key(|target| likeness(&target.gpu)).cloned().ok_or_else(|| {
            let built = Vec::from_iter(self.targets().map(|(name, ..)| name)).join(", ");
            let described = DeviceInfo::GPUS.iter().filter_map(|name| Some((name, DeviceInfo::gpu(name)?)));
            let best = described.filter(|(_, gpu)| device.runs_kernels_of(gpu)).max_by_key(|(_, gpu)| likeness(gpu));
            let advice = match best {
                Some((name, _)) => format!("{REBUILD} and `--target {name}`"),
                None => "it is older than any target, so use NVRTC and no such file".into(),
            };
            let message = format!(
                "the precompiled kernels are for another architecture: {}, of compute capability {major}.{minor}, cannot run those for {built}; {advice}",
                device.name
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// Why it lacks a kernel that these inputs need, and what to do.
    pub(crate) fn explain_lack(&self, signature: &Signature, given: &Given) -> String {
        let built = self.sizes();
        let sizes = || signature.named_sizes(given);
        let outside =
            SizeRanges::covering(sizes().filter(|(name, size)| !built.contains(name, *size)));
        let is_known = |(name, _)| built.iter().any(|(own, _)| own == name);
        if outside == SizeRanges::new() || !sizes().all(is_known) {
            return format!(
                "the precompiled file lacks a kernel of this model, so it is for another model, other packs or a build of Streamloom whose kernels differ; {REBUILD}"
            );
        }
        let options = outside.iter().map(|(name, range)| format!("--dim {name}={}", range.start()));
        format!(
            "the sizes {outside} are outside those of the precompiled file, which has {built}; {REBUILD}, and add `{}`",
            Vec::from_iter(options).join(" ")
        )
    }
}

impl BuildOptions {
    fn of(device: &DeviceInfo) -> Self {
        Self { precision: device.precision, overlaps_launches: device.overlaps_launches }
    }
}

impl fmt::Display for BuildOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let launches = if self.overlaps_launches { "overlapped" } else { "plain" };
        write!(f, "{:?} precision and {launches} launches", self.precision)
    }
}

impl fmt::Debug for Precompiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets = Vec::from_iter(self.targets().map(|(name, ..)| name));
        f.debug_struct("Precompiled")
            .field("targets", &targets)
            .field("sizes", self.sizes())
            .finish()
    }
}
