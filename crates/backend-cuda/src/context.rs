//! A GPU's primary context, which is shared with any other CUDA user in the process.

use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{CUcontext, CUdevice};
use streamloom_device_api::{DeviceInfo, Error, Result};

use crate::driver::{Driver, Status, cu};

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) driver: Driver,
    pub(crate) info: DeviceInfo,
    /// Why the device is lost. Callbacks share it, since they must not own the context.
    pub(crate) lost: Arc<OnceLock<Error>>,
    device: CUdevice,
    raw: CUcontext,
}

// SAFETY: a context may be current on any number of threads at once.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

/// Calls a driver function in a [`Context`] that is current, giving a `Result<()>`.
macro_rules! call {
    ($context:expr, $($call:tt)+) => {
        $context.check($crate::driver::cu!($context.driver, $($call)+))
    };
}

pub(crate) use call;

impl Context {
    pub(crate) fn retain(driver: Driver, device: CUdevice, info: DeviceInfo) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: the pointer is valid.
        driver.check(unsafe { cu!(driver, cuDevicePrimaryCtxRetain(&mut raw, device)) })?;
        Ok(Self { driver, info, lost: Arc::default(), device, raw })
    }

    pub(crate) fn raw(&self) -> CUcontext {
        self.raw
    }

    pub(crate) fn check_not_lost(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Turns a status into a result. A sticky one loses the device.
    pub(crate) fn check(&self, status: Status) -> Result<()> {
        if status.is_sticky() {
            self.lost.get_or_init(|| Error::Lost(self.driver.describe(status)));
        }
        self.driver.check(status).map_err(|error| self.lost.get().cloned().unwrap_or(error))
    }

    /// Makes this the calling thread's context, unless the device is lost. Other code may change
    /// the thread's context at any time, so every entry point starts here.
    pub(crate) fn enter(&self) -> Result<()> {
        self.check_not_lost()?;
        self.enter_even_if_lost()
    }

    pub(crate) fn enter_even_if_lost(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(self, cuCtxSetCurrent(self.raw)) }
    }

    /// Runs `destroy` in this context. A drop has nobody to tell, so a failure is only logged.
    pub(crate) fn clean_up(&self, destroy: impl FnOnce() -> Result<()>) {
        // Entering can be tried again. Destroying cannot, since a call that fails may have worked.
        let entered = self.enter_even_if_lost().or_else(|_| self.enter_even_if_lost());
        if let Err(error) = entered.and(self.driver.beside_captures(destroy))
            && self.lost.get().is_none()
        {
            tracing::warn!(%error, "could not release a CUDA resource");
        }
    }

    /// Whether `other` is a context of the same GPU, and so the same primary context.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.raw == other.raw
    }

    /// Checks that a handle made by `owner` may be used here.
    pub(crate) fn owns(&self, owner: &Self, what: &str) -> Result<()> {
        if self.is(owner) {
            return Ok(());
        }
        Err(Error::Invalid(format!("{what} belongs to another CUDA device")))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this balances the retain, and every object of the context holds `self`.
        if let Err(error) = unsafe { call!(self, cuDevicePrimaryCtxRelease_v2(self.device)) } {
            tracing::debug!(%error, "could not release a CUDA context");
        }
    }
}
