//! Ownership of driver objects.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUstream, CUstream_flags};
use streamloom_device_api::Result;

use crate::context::{Context, call};

/// A driver object that is destroyed on drop, and keeps its context alive until then.
#[derive(Debug)]
pub(crate) struct Handle<T: Copy> {
    raw: T,
    destroy: unsafe extern "C" fn(T) -> u32,
    context: Arc<Context>,
}

// SAFETY: the driver's objects belong to no thread. Those that are not thread-safe, graphs, are
// used by one thread at a time.
unsafe impl<T: Copy> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Copy> Sync for Handle<T> {}

impl<T: Copy> Handle<T> {
    /// # Safety
    ///
    /// `raw` is a live object of `context` that nothing else owns, and `destroy` destroys it.
    pub(crate) unsafe fn new(
        context: &Arc<Context>,
        raw: T,
        destroy: unsafe extern "C" fn(T) -> u32,
    ) -> Self {
        Self { raw, destroy, context: context.clone() }
    }

    pub(crate) fn raw(&self) -> T {
        self.raw
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

impl Handle<CUstream> {
    /// Creates a stream that is not ordered against the legacy default stream.
    pub(crate) fn stream(context: &Arc<Context>) -> Result<Self> {
        context.enter()?;
        let mut raw = null_mut();
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is valid, and the stream is new.
        unsafe {
            call!(context, cuStreamCreate(&mut raw, flags))?;
            Ok(Self::new(context, raw, context.driver.api.cuStreamDestroy_v2))
        }
    }
}

impl Handle<CUevent> {
    pub(crate) fn event(context: &Arc<Context>, flags: CUevent_flags) -> Result<Self> {
        context.enter()?;
        let mut raw = null_mut();
        // SAFETY: the pointer is valid, and the event is new.
        unsafe {
            call!(context, cuEventCreate(&mut raw, flags as u32))?;
            Ok(Self::new(context, raw, context.driver.api.cuEventDestroy_v2))
        }
    }
}

impl<T: Copy> Drop for Handle<T> {
    fn drop(&mut self) {
        self.context.clean_up(|| {
            // SAFETY: the promise made to `new`.
            let code = unsafe { (self.destroy)(self.raw) };
            self.context.check(crate::driver::Status { function: "a release", code })
        });
    }
}
