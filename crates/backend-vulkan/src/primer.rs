//! Gets lavapipe to compile on several cores.
//!
//! lavapipe makes a kernel's machine code at its first dispatch, on the one thread of the queue, and
//! keeps it in Mesa's shader cache. So threads that translate kernels side by side each dispatch
//! theirs over an empty grid, on a device of their own. The real device then finds the code made.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use streamloom_device_api::{Kernel, MemoryKind, Result, Stream};

use crate::context::Context;
use crate::memory::WIDEST_ELEMENT;
use crate::op::{Dispatch, Op, Span};
use crate::{VulkanKernel, VulkanMemory, VulkanStream};

pub(crate) struct Primer {
    /// The device's entry in [`devices`](crate::devices).
    index: usize,
    translating: AtomicUsize,
    idle: Mutex<Vec<Arc<Context>>>,
}

impl Primer {
    pub(crate) fn new(index: usize) -> Self {
        Self { index, translating: AtomicUsize::new(0), idle: Mutex::default() }
    }

    /// Passes on what `translate` gives. If another thread is here too, it is compiled first.
    ///
    /// # Safety
    ///
    /// `translate` gives the SPIR-V of `kernel`.
    pub(crate) unsafe fn around(
        &self,
        kernel: &Kernel,
        translate: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let others_before = self.translating.fetch_add(1, Relaxed);
        let spirv = translate();
        let has_company = others_before > 0 || self.translating.load(Relaxed) > 1;
        if has_company && let Ok(spirv) = &spirv {
            // SAFETY: the caller's promise.
            if let Err(error) = unsafe { self.prime(kernel, spirv) } {
                tracing::debug!(%error, "a kernel is left to be compiled at its first launch");
            }
        }
        self.translating.fetch_sub(1, Relaxed);
        spirv
    }

    /// # Safety
    ///
    /// `spirv` is that of `kernel`.
    unsafe fn prime(&self, kernel: &Kernel, spirv: &[u8]) -> Result<()> {
        let idle = self.idle.lock().pop();
        let context = idle.map_or_else(|| Context::open(self.index).map(Arc::new), Ok)?;
        // SAFETY: the caller's promise, and both devices are of one physical device.
        let pipeline = unsafe { VulkanKernel::new(&context, kernel, spirv, None) }?.0;
        let memory = VulkanMemory::new(&context, MemoryKind::Device, WIDEST_ELEMENT)?;
        let span = |_| Span { memory: memory.clone(), offset: 0, len: WIDEST_ELEMENT };
        let buffers = (0..kernel.buffers).map(span).collect();
        let scalars = vec![0; 4 * kernel.scalars as usize];
        let mut stream = VulkanStream::new(&context)?;
        stream.hold([Op::Dispatch(Dispatch { pipeline, buffers, scalars, grid: [0; 3] })])?;
        stream.synchronize()?;
        self.idle.lock().push(context);
        Ok(())
    }

    /// Closes the extra devices, which makes Mesa finish writing its cache.
    pub(crate) fn finish(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        drop(idle);
    }
}
