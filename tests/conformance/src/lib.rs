//! One suite for the device traits, run on every backend.
//!
//! A case is a function that is generic over the device and names no backend. A backend that is
//! absent has its cases ignored, unless `STREAMLOOM_TEST_REQUIRE` lists it.

mod cases;
mod kernels;
mod rig;
mod sketch;
mod validation;

use libtest_mimic::{Failed, Trial};
use streamloom_backend_cpu::CpuDevice;
use streamloom_device_api::{Device, DeviceInfo, Error, Result};

pub use kernels::{Sample, mixed};
pub use rig::{Outcome, Rig};
pub use sketch::{Loaded, Mode, Sketch};
pub use validation::clean_under_validation;

/// Every case on every backend.
pub fn trials() -> Vec<Trial> {
    let mut trials = suite("cpu", || CpuDevice::open(None));
    trials.extend(suite("cpu/1-thread", || CpuDevice::open(Some(1))));
    trials.extend(suite("cpu/5-threads", || CpuDevice::open(Some(5))));
    trials.extend(suite("vulkan", || streamloom_backend_vulkan::VulkanDevice::open(0)));
    trials.extend(validation::trials());
    trials.extend(suite("wgpu", || streamloom_backend_wgpu::WgpuDevice::open(0)));
    trials.extend(suite("cuda", || streamloom_backend_cuda::CudaDevice::open(0)));
    trials
}

/// Whether the absence of `backend` is a failure.
pub fn is_required(backend: &str) -> bool {
    let required = std::env::var("STREAMLOOM_TEST_REQUIRE").unwrap_or_default();
    required.split(',').any(|name| name.trim() == backend)
}

/// Every case on the device that `open` gives. `label` is the backend's name, and may go on
/// after a slash.
pub fn suite<D: Device>(label: &str, open: fn() -> Result<D>) -> Vec<Trial> {
    let backend = label.split('/').next().unwrap_or(label);
    let info: Option<DeviceInfo> = match open() {
        Ok(device) => Some(device.info().clone()),
        Err(Error::Unavailable(why)) if !is_required(backend) => {
            eprintln!("skipping {label}: {why}");
            None
        }
        Err(error) => {
            return vec![Trial::test(format!("{label}::open"), move || Err(Failed::from(error)))];
        }
    };
    let trial = |case: cases::Case<D>| {
        let applies = info.as_ref().is_some_and(case.applies);
        Trial::test(format!("{label}::{}", case.name), move || (case.run)(Rig::new(open()?)))
            .with_ignored_flag(!applies)
    };
    cases::all().into_iter().map(trial).collect()
}
