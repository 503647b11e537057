//! NVIDIA GPUs that can be planned and compiled for by name.

use crate::{DeviceInfo, Precision};

/// What sets a card apart. The rates are its peaks.
struct Gpu {
    name: &'static str,
    capability: (u32, u32),
    multiprocessors: u32,
    /// The most that one block may opt in to.
    shared_kib: u32,
    memory_gib: u64,
    /// In float32, and on tensor cores with 16-bit factors and the instructions of a single warp.
    teraflops: [f64; 2],
    gigabytes_a_second: f64,
}

const fn gpu(
    name: &'static str,
    capability: (u32, u32),
    [multiprocessors, shared_kib, memory_gib]: [u32; 3],
    teraflops: [f64; 2],
    gigabytes_a_second: f64,
) -> Gpu {
    let memory_gib = memory_gib as u64;
    Gpu { name, capability, multiprocessors, shared_kib, memory_gib, teraflops, gigabytes_a_second }
}

/// All but the H100, from which they are made.
const OTHERS: [Gpu; 8] = [
    gpu("t4", (7, 5), [40, 64, 16], [8.1, 65.0], 320.0),
    gpu("a100", (8, 0), [108, 163, 80], [19.5, 312.0], 2039.0),
    gpu("a10", (8, 6), [72, 99, 24], [31.2, 125.0], 600.0),
    gpu("l4", (8, 9), [58, 99, 24], [30.3, 121.0], 300.0),
    gpu("l40s", (8, 9), [142, 99, 48], [91.6, 362.0], 864.0),
    gpu("rtx4090", (8, 9), [128, 99, 24], [82.6, 165.0], 1008.0),
    gpu("b200", (10, 0), [148, 227, 180], [75.0, 750.0], 8000.0),
    gpu("rtx5090", (12, 0), [170, 99, 32], [104.8, 209.0], 1792.0),
];

impl DeviceInfo {
    /// The names that [`gpu`](Self::gpu) knows, from Turing to Blackwell.
    pub const GPUS: &[&str] =
        &["t4", "a100", "a10", "l4", "l40s", "rtx4090", "h100", "b200", "rtx5090"];

    /// One of the [`GPUS`](Self::GPUS), with cuBLAS.
    pub fn gpu(name: &str) -> Option<Self> {
        let mut info = Self::h100();
        if name == "h100" {
            return Some(info);
        }
        let gpu = OTHERS.iter().find(|gpu| gpu.name == name)?;
        info.name = format!("NVIDIA {} (described)", name.to_uppercase());
        info.compute_capability = Some(gpu.capability);
        let limits = &mut info.limits;
        limits.max_allocation = gpu.memory_gib << 30;
        limits.max_binding = limits.max_allocation;
        limits.max_dynamic_shared_bytes = gpu.shared_kib << 10;
        limits.compute_units = gpu.multiprocessors;
        limits.units_per_kernel = gpu.multiprocessors;
        if gpu.capability < (9, 0) {
            limits.gemm_workspace = Some(4 << 20);
            limits.early_launch = false;
        }
        if gpu.capability < (8, 0) {
            limits.gemm_precisions = &[Precision::Float16];
            limits.matrix_shapes = &[];
        }
        // These are the shares of its peaks that the H100's rates are.
        info.rates.flops_per_us = 0.6e6 * gpu.teraflops[0];
        info.rates.matrix_flops_per_us = 2e6 / 3.0 * gpu.teraflops[1];
        info.rates.bytes_per_us = 0.75e3 * gpu.gigabytes_a_second;
        Some(info)
    }

    /// Whether kernels that were generated for `target`, and compiled for its compute capability, run on this GPU.
    #[doc(hidden)]
    pub fn runs_kernels_of(&self, target: &Self) -> bool {
        self.compute_capability >= target.compute_capability
            && self.limits.max_dynamic_shared_bytes >= target.limits.max_dynamic_shared_bytes
    }

    /// This GPU, described so that it gets the kernels of a `target` whose kernels it [runs](Self::runs_kernels_of).
    #[doc(hidden)]
    pub fn posing_as(&self, target: &Self) -> Self {
        let mut info = self.clone();
        let limits = &mut info.limits;
        info.compute_capability = target.compute_capability;
        limits.units_per_kernel = target.limits.units_per_kernel;
        limits.max_dynamic_shared_bytes = target.limits.max_dynamic_shared_bytes;
        if target.limits.matrix_shapes.is_empty() {
            limits.matrix_shapes = &[];
            if limits.gemm_workspace.is_some() {
                limits.gemm_precisions = target.limits.gemm_precisions;
            }
        }
        info
    }

    /// All that decides which kernels it gets and which of their alternatives win. NVIDIA GPUs of one kind have
    /// the same, whatever their names and memories.
    #[doc(hidden)]
    pub fn kind(&self) -> String {
        let Some(capability) = self.compute_capability else { return format!("{self:?}") };
        let limits = &self.limits;
        let cores =
            (limits.units_per_kernel, limits.max_dynamic_shared_bytes, limits.matrix_shapes);
        let library = (limits.gemm_workspace.is_some(), limits.gemm_precisions);
        format!(
            "{capability:?} {cores:?} {library:?} {:?} {}",
            self.precision, self.overlaps_launches
        )
    }
}
