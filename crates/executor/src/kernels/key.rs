//! What makes two kernels the same.

use std::fmt;

use sha2::{Digest, Sha256};
use streamloom_device_api::{Code, DeviceInfo, Kernel, Parameter};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(pub [u8; 32]);

impl Key {
    /// A digest of `parts`, in which their boundaries count.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// All of a kernel but its block and shared memory. A host function has no content to go by.
    pub fn content(kernel: &Kernel) -> Option<Self> {
        let (language, text, binary) = match &kernel.code {
            Code::Cuda(source) => ("cuda", Some(source), None),
            Code::Wgsl(source) => ("wgsl", Some(source), None),
            Code::CudaBinary { cubin, ptx } => ("binary", ptx.as_ref(), cubin.as_deref()),
            _ => return None,
        };
        let letter = |parameter: &Parameter| match parameter {
            Parameter::Buffer => b'p',
            Parameter::Bits32 => b'w',
            Parameter::Bits64 => b'd',
        };
        let order = kernel.parameters.iter().flat_map(|all| all.iter().map(letter));
        let content = Self::of(&[
            language.as_bytes(),
            kernel.name.as_bytes(),
            text.map_or(&[], |text| text.as_bytes()),
            binary.unwrap_or_default(),
            [kernel.buffers, kernel.scalars].map(u32::to_le_bytes).as_flattened(),
            &order.collect::<Vec<_>>(),
        ]);
        // A loaded kernel remembers whether it starts early, and passes that on to its other blocks.
        let Some(positions) = &kernel.early_reads else { return Some(content) };
        let positions = positions.iter().flat_map(|position| position.to_le_bytes());
        Some(Self::of(&[&content.0, &positions.collect::<Vec<_>>()]))
    }

    /// This content, as one toolchain translates it for one device.
    pub fn translated(self, device: &DeviceInfo, toolchain: &str) -> Self {
        let [release, backend, name, toolchain] =
            [env!("CARGO_PKG_VERSION"), device.backend, &device.name, toolchain].map(str::as_bytes);
        Self::of(&[&self.0, release, backend, name, toolchain])
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn all_that_changes_a_translation_changes_its_key() {
        let base = || Kernel::new("k", Code::Cuda("source".into()), [1; 3], 1, 2);
        let binary = |cubin: Option<&[u8]>, ptx: Option<&str>| Kernel {
            code: Code::CudaBinary { cubin: cubin.map(Into::into), ptx: ptx.map(Into::into) },
            ..base()
        };
        let kernels = [
            base(),
            Kernel { name: "other".into(), ..base() },
            Kernel { name: "ks".into(), code: Code::Cuda("ource".into()), ..base() },
            Kernel { code: Code::Cuda("other".into()), ..base() },
            Kernel { code: Code::Wgsl("source".into()), ..base() },
            Kernel { buffers: 2, scalars: 1, ..base() },
            Kernel { parameters: Some([Parameter::Buffer, Parameter::Bits64].into()), ..base() },
            Kernel { parameters: Some([Parameter::Bits64, Parameter::Buffer].into()), ..base() },
            Kernel { early_reads: Some([].into()), ..base() },
            Kernel { early_reads: Some([0].into()), ..base() },
            binary(None, Some("source")),
            binary(Some(b"source"), None),
        ];
        let h100 = DeviceInfo::h100();
        let mut other = DeviceInfo::h100();
        other.name = "other".into();
        let mut keys = HashSet::new();
        for content in kernels.iter().map(|kernel| Key::content(kernel).unwrap()) {
            for (device, toolchain) in [(&h100, "a"), (&h100, "b"), (&other, "a")] {
                assert!(keys.insert(content.translated(device, toolchain)));
            }
        }
        let resized = Kernel { block: [64, 1, 1], shared_bytes: 8, ..base() };
        assert!(Key::content(&resized) == Key::content(&base()));
    }
}
