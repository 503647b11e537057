//! Kernels, as a device is handed them.

use std::fmt;
use std::sync::Arc;

use crate::{DType, Precision};

/// A kernel that a device can compile.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The entry point's name. Different kernels may share one.
    pub name: String,
    /// The code.
    pub code: Code,
    /// The threads in a block. WGSL must declare the same; a host function has `[1, 1, 1]`.
    pub block: [u32; 3],
    /// How many buffers a launch passes.
    pub buffers: u32,
    /// How many 32-bit scalars a launch passes. A 64-bit parameter takes two, the low half first.
    pub scalars: u32,
    /// The dynamic shared memory of a block, in bytes, on a device that has any.
    pub shared_bytes: u32,
    /// The order in which CUDA code takes the buffers and the scalars, if not all the buffers first
    /// and then each scalar. Other dialects take the two apart, and have no use for this.
    pub parameters: Option<Arc<[Parameter]>>,
    /// Present if the kernel may start while the launches before it on its stream are still running.
    /// Until it has waited for them, which every thread does, it only reads the buffers at these
    /// positions. It needs [`Limits::early_launch`](crate::Limits::early_launch).
    pub early_reads: Option<Arc<[u32]>>,
}

/// A parameter of a CUDA entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    /// A pointer to the next buffer.
    Buffer,
    /// The next scalar.
    Bits32,
    /// The next two scalars.
    Bits64,
}

impl Kernel {
    /// A kernel with no dynamic shared memory, which takes its buffers and then its scalars.
    pub fn new(
        name: impl Into<String>,
        code: Code,
        block: [u32; 3],
        buffers: u32,
        scalars: u32,
    ) -> Self {
        Self {
            name: name.into(),
            code,
            block,
            buffers,
            scalars,
            shared_bytes: 0,
            parameters: None,
            early_reads: None,
        }
    }

    /// The parameters in order, whether that is given or implied.
    pub fn parameter_list(&self) -> Arc<[Parameter]> {
        self.parameters.clone().unwrap_or_else(|| {
            let buffers = (0..self.buffers).map(|_| Parameter::Buffer);
            buffers.chain((0..self.scalars).map(|_| Parameter::Bits32)).collect()
        })
    }
}

/// A kernel's code, in one of the dialects.
#[derive(Clone)]
#[non_exhaustive]
pub enum Code {
    /// CUDA C that includes no header. The entry point is `extern "C" __global__`, and takes
    /// a pointer to each buffer and then the scalars, unless the kernel gives another order.
    Cuda(Arc<str>),
    /// CUDA code that was compiled elsewhere, with the same convention. At least one is given.
    CudaBinary {
        /// Machine code, which is tried first. Its parameters cannot be checked.
        cubin: Option<Arc<[u8]>>,
        /// PTX, for a GPU that the cubin does not suit.
        ptx: Option<Arc<str>>,
    },
    /// WGSL. Buffer `i` is `@group(0) @binding(i) var<storage, read_write>`. The scalars, if there
    /// are any, are the `u32` fields of one `var<immediate>` struct.
    Wgsl(Arc<str>),
    /// A function of this process.
    Host(Arc<dyn HostKernel>),
}

impl Code {
    /// The source text, which a host function and compiled code do not have.
    #[doc(hidden)]
    pub fn source(&self) -> Option<&Arc<str>> {
        match self {
            Self::Cuda(source) | Self::Wgsl(source) => Some(source),
            Self::CudaBinary { .. } | Self::Host(_) => None,
        }
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(source) => write!(f, "Cuda({} bytes)", source.len()),
            Self::Wgsl(source) => write!(f, "Wgsl({} bytes)", source.len()),
            Self::CudaBinary { .. } => f.write_str("CudaBinary"),
            Self::Host(_) => f.write_str("Host"),
        }
    }
}

/// A kernel that runs on the CPU. The device calls it once for each block of the grid, from any
/// number of threads at once.
pub trait HostKernel: Send + Sync {
    /// Does the work of one block.
    ///
    /// # Safety
    ///
    /// - `block` lies in the grid, and `buffers` and `scalars` are those that the kernel was built for.
    /// - Each buffer is valid for its length and aligned to 16 bytes.
    /// - Nothing but other blocks of this launch touches the bytes that the kernel writes, and
    ///   nothing else writes those that it reads.
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], scalars: &[u32]);
}

/// A buffer argument of a [`HostKernel`].
#[derive(Clone, Copy, Debug)]
pub struct HostBuffer {
    /// The first byte.
    pub ptr: *mut u8,
    /// The length in bytes.
    pub len: usize,
}

// SAFETY: this is only an address; whoever dereferences it answers for the access.
unsafe impl Send for HostBuffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostBuffer {}

/// A batch of products `c = a × b` with float32 sums, done by the device's library.
///
/// Its buffers are `a`, `b`, `c`, and a workspace of
/// [`Limits::gemm_workspace`](crate::Limits::gemm_workspace) bytes whose contents do not matter.
/// `c` is dense and row-major, `[batch, m, n]`, and is not read. No size is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    /// The number of products.
    pub batch: u32,
    /// The rows of `a` and `c`.
    pub m: u32,
    /// The columns of `b` and `c`.
    pub n: u32,
    /// The columns of `a` and the rows of `b`.
    pub k: u32,
    /// Where the elements of `a` lie.
    pub a: Matrix,
    /// Where the elements of `b` lie.
    pub b: Matrix,
    /// The type of `a` and `b`: float32, float16 or bfloat16.
    pub factors: DType,
    /// The type of `c`: that of the factors, or float32.
    pub result: DType,
    /// How far float32 factors may be rounded.
    pub precision: Precision,
}

/// The layout of a [`Gemm`] operand in its buffer, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    /// The position of the first element.
    pub offset: u64,
    /// Whether neighbours in a column, and not in a row, are adjacent.
    pub column_major: bool,
    /// The distance between rows, or between columns if column-major. At least their length.
    pub leading: u32,
    /// The distance between the matrices of a batch. Zero shares one matrix.
    pub batch_stride: u64,
}
