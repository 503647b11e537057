//! What a device allows a program to do.

use crate::{DType, Dialect, Precision};

/// What a program may not exceed, and the optional features it may use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest allocation, in bytes.
    pub max_allocation: u64,
    /// The largest range that one kernel argument may cover, in bytes.
    pub max_binding: u64,
    /// The most buffers that one kernel may take.
    pub max_bindings: u32,
    /// The most scalars that one kernel may take.
    pub max_scalars: u32,
    /// What a binding's offset must be a multiple of: a power of two, 16 or more.
    pub alignment: u64,
    /// The most blocks along each axis of a grid.
    pub max_grid: [u32; 3],
    /// The most threads in a block.
    pub max_block_threads: u32,
    /// The most threads along each axis of a block.
    pub max_block: [u32; 3],
    /// The most shared memory that a kernel's code may declare, in bytes.
    pub max_shared_bytes: u32,
    /// The most dynamic shared memory in a block, in bytes. What the code declares comes out of it.
    pub max_dynamic_shared_bytes: u32,
    /// The most loop trips that one thread may make in all, where the driver stops after some number.
    pub max_loop_trips: Option<u32>,
    /// Multiprocessors on a GPU, or cores otherwise.
    pub compute_units: u32,
    /// How many of the compute units one kernel may use.
    pub units_per_kernel: u32,
    /// Whether work on different streams can overlap.
    pub concurrent_streams: bool,
    /// Whether kernels may use 64-bit integers.
    pub int64: bool,
    /// Whether kernels may use float64.
    pub float64: bool,
    /// Whether SPIR-V may ask the driver to keep signed zeros, infinities and NaN, in each float type
    /// that kernels may use.
    pub float_controls: bool,
    /// The workspace in bytes that a library GEMM call takes, if the device has such a library.
    pub gemm_workspace: Option<u64>,
    /// The precisions other than float32 in which that library can multiply.
    pub gemm_precisions: &'static [Precision],
    /// The products that a generated kernel can ask of a warp's tensor cores.
    pub matrix_shapes: &'static [MatrixShape],
    /// Whether a kernel can [start before the one before it ends](crate::Kernel::early_reads).
    pub early_launch: bool,
    /// Whether the host may [write](crate::Memory::write) some bytes of an allocation while the
    /// device copies others.
    pub writes_beside_copies: bool,
    /// Whether the host may [write](crate::Memory::write) and [read](crate::Memory::read) the memory that
    /// kernels use, as fast as its own.
    pub shares_memory: bool,
    /// Whether a stream may copy from and to the memory of another device of its backend, and wait for
    /// that device's events. A pipeline on several devices needs this.
    pub crosses_devices: bool,
}

impl Limits {
    /// Limits that any device which takes `dialect` can be expected to meet, with all that is optional
    /// turned off. Raise those that your device exceeds.
    pub fn new(dialect: Dialect) -> Self {
        // These are the least that WebGPU allows.
        let wgsl = Self {
            max_allocation: 256 << 20,
            max_binding: 128 << 20,
            max_bindings: 8,
            max_scalars: 16,
            alignment: 256,
            max_grid: [65_535; 3],
            max_block_threads: 256,
            max_block: [256, 256, 64],
            max_shared_bytes: 16 << 10,
            max_dynamic_shared_bytes: 0,
            max_loop_trips: None,
            compute_units: 1,
            units_per_kernel: 1,
            concurrent_streams: false,
            int64: false,
            float64: false,
            float_controls: false,
            gemm_workspace: None,
            gemm_precisions: &[],
            matrix_shapes: &[],
            early_launch: false,
            writes_beside_copies: false,
            shares_memory: false,
            crosses_devices: false,
        };
        // The other dialects have the 64-bit types, and take arguments as any function does.
        let native =
            Self { max_bindings: 64, max_scalars: 256, int64: true, float64: true, ..wgsl };
        match dialect {
            Dialect::Wgsl => wgsl,
            Dialect::Cuda => Self {
                max_grid: [i32::MAX as u32, 65_535, 65_535],
                max_block_threads: 1024,
                max_block: [1024, 1024, 64],
                max_shared_bytes: 48 << 10,
                max_dynamic_shared_bytes: 48 << 10,
                ..native
            },
            // A block is one call of a host function.
            Dialect::Host => Self {
                alignment: 64,
                max_grid: [i32::MAX as u32; 3],
                max_block_threads: 1,
                max_block: [1; 3],
                max_shared_bytes: 0,
                ..native
            },
        }
    }
}

/// A matrix product that tensor cores do in one instruction, with float32 sums, or int32 ones of integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixShape {
    /// The type of both factors. float32 is rounded to TF32. int8 stands for any mix of int8 and uint8.
    pub factors: DType,
    /// The rows of the result.
    pub rows: u32,
    /// Its columns.
    pub columns: u32,
    /// The terms of each sum.
    pub depth: u32,
}

impl MatrixShape {
    /// Those of NVIDIA's GPUs from compute capability 8.0 on. TF32 comes last.
    pub const SM_80: &[Self] = &[
        Self { factors: DType::F16, rows: 16, columns: 8, depth: 16 },
        Self { factors: DType::BF16, rows: 16, columns: 8, depth: 16 },
        Self { factors: DType::I8, rows: 16, columns: 8, depth: 32 },
        Self { factors: DType::F32, rows: 16, columns: 8, depth: 8 },
    ];
}
