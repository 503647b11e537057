//! The conformance suite on the built-in backends, and the checks that suit only one of them.

mod validation;

use libtest_mimic::Trial;
use streamloom_backend_cpu::CpuDevice;
use streamloom_conformance::suite;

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
