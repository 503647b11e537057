//! Devices that can be planned for without being at hand. The backends start from these.

use crate::{
    DeviceClass, DeviceInfo, Dialect, Limits, MatrixShape, Precision, Rates, Requirements,
};

impl DeviceInfo {
    /// An NVIDIA H100 SXM with cuBLAS. The CUDA backend starts from this and overwrites what its
    /// driver reports.
    pub fn h100() -> Self {
        let limits = Limits {
            max_allocation: 80 << 30,
            max_binding: 80 << 30,
            max_dynamic_shared_bytes: 227 << 10,
            compute_units: 132,
            units_per_kernel: 132,
            concurrent_streams: true,
            gemm_workspace: Some(32 << 20),
            gemm_precisions: &[Precision::Tf32, Precision::Float16],
            matrix_shapes: MatrixShape::SM_80,
            early_launch: true,
            writes_beside_copies: true,
            crosses_devices: true,
            ..Limits::new(Dialect::Cuda)
        };
        Self {
            rates: Rates {
                flops_per_us: 40e6,
                matrix_flops_per_us: 450e6,
                bytes_per_us: 2.5e6,
                transfer_bytes_per_us: 50e3,
                launch_us: 2.5,
                wait_us: 0.5,
            },
            compute_capability: Some((9, 0)),
            requirements: Requirements {
                tf32: "it needs compute capability 8.0 or later, and NVIDIA_TF32_OVERRIDE must not be 0",
                float16: "it needs compute capability 8.0 or later, or else 7.0 and cuBLAS, which comes \
                          with the CUDA toolkit or `pip install nvidia-cublas-cu12`",
                early_launch: "it needs compute capability 9.0 or later, and a driver for CUDA 12.3 or later",
            },
            ..Self::new("cuda", "NVIDIA H100 (described)", DeviceClass::Gpu, Dialect::Cuda, limits)
        }
    }

    /// A small GPU with the least limits that WebGPU allows. The Vulkan and wgpu backends start from this.
    #[doc(hidden)]
    pub fn webgpu() -> Self {
        let limits =
            Limits { compute_units: 32, units_per_kernel: 32, ..Limits::new(Dialect::Wgsl) };
        Self::new("wgpu", "WebGPU baseline (described)", DeviceClass::Gpu, Dialect::Wgsl, limits)
    }

    /// A CPU with `cores` cores, of which one kernel may use `threads`.
    #[doc(hidden)]
    pub fn cpu(cores: u32, threads: u32) -> Self {
        let cores = cores.max(1);
        let limits = Limits {
            max_allocation: 1 << 40,
            max_binding: 1 << 40,
            compute_units: cores,
            units_per_kernel: threads.max(1),
            concurrent_streams: cores > 1,
            shares_memory: true,
            ..Limits::new(Dialect::Host)
        };
        Self::new("cpu", format!("CPU ({cores} cores)"), DeviceClass::Cpu, Dialect::Host, limits)
    }
}
