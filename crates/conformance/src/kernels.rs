//! The suite's kernels, each in every dialect.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use streamloom_device_api::{Code, Dialect, HostBuffer, HostKernel, Kernel};

/// The elements that one block covers.
const TILE: u32 = 64;

/// What [`Sample::Mix`] makes of `x`. Applications with different keys do not commute.
pub fn mixed(x: u32, rounds: u32, key: u32) -> u32 {
    (0..rounds).fold(x, |x, _| (x ^ (x >> 7)).wrapping_mul(1_664_525).wrapping_add(key))
}

/// [`Sample::Combine`] as a kernel that reads `a` early. Only CUDA has such kernels.
pub(crate) fn early_combine() -> Kernel {
    // The loads are volatile so that the compiler keeps each on its own side of the wait.
    let source = r#"extern "C" __global__ void sample(
        const volatile unsigned* a, const volatile unsigned* b, unsigned* to, unsigned n) {
        unsigned i = blockIdx.x * 64 + threadIdx.x;
        unsigned first = i < n ? a[i] : 0;
        asm volatile("griddepcontrol.wait;" ::: "memory");
        asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
        if (i < n) to[i] = first + 3 * b[i];
    }"#;
    let kernel = Kernel::new("sample", Code::Cuda(source.into()), [TILE, 1, 1], 3, 1);
    Kernel { early_reads: Some([0].into()), ..kernel }
}

/// A kernel of the suite. Elements are `u32` unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    /// `(from, to; n, rounds, key)`: `to[i] = mixed(from[i], rounds, key)`. Rounds make it slow.
    Mix,
    /// `(a, b, to; n)`: `to[i] = a[i] + 3 * b[i]`.
    Combine,
    /// `(unused, counts)`: each block of a 3 by 4 by 5 grid atomically adds its index, plus one, to
    /// the count at that index. It has no scalars, and declares `unused` as vectors.
    Census,
    /// `(values; n)`: squares `i64` values in place.
    Square,
}

impl Sample {
    /// The grid that covers `n` elements.
    pub fn grid(n: u32) -> [u32; 3] {
        [n.div_ceil(TILE), 1, 1]
    }

    /// This kernel in `dialect`.
    pub fn kernel(self, dialect: Dialect) -> Kernel {
        let (buffers, scalars, threads) = match self {
            Self::Mix => (2, 3, TILE),
            Self::Combine => (3, 1, TILE),
            Self::Census => (2, 0, 1),
            Self::Square => (1, 1, TILE),
        };
        let (code, threads) = match dialect {
            Dialect::Cuda => (Code::Cuda(self.cuda().into()), threads),
            Dialect::Wgsl => (Code::Wgsl(self.wgsl().into()), threads),
            Dialect::Host => (Code::Host(Arc::new(self)), 1),
            _ => panic!("the suite has no kernels in {dialect:?}"),
        };
        // They share a name, as the traits allow.
        Kernel::new("sample", code, [threads, 1, 1], buffers, scalars)
    }

    fn cuda(self) -> &'static str {
        match self {
            Self::Mix => {
                r#"extern "C" __global__ void sample(
                    const unsigned* from, unsigned* to, unsigned n, unsigned rounds, unsigned key) {
                    unsigned i = blockIdx.x * 64 + threadIdx.x;
                    if (i >= n) return;
                    unsigned x = from[i];
                    for (unsigned r = 0; r < rounds; r++) x = (x ^ (x >> 7)) * 1664525u + key;
                    to[i] = x;
                }"#
            }
            Self::Combine => {
                r#"extern "C" __global__ void sample(
                    const unsigned* a, const unsigned* b, unsigned* to, unsigned n) {
                    unsigned i = blockIdx.x * 64 + threadIdx.x;
                    if (i < n) to[i] = a[i] + 3 * b[i];
                }"#
            }
            Self::Census => {
                r#"extern "C" __global__ void sample(float4* unused, unsigned* counts) {
                    unsigned i = (blockIdx.z * 4 + blockIdx.y) * 3 + blockIdx.x;
                    atomicAdd(counts + i, i + 1);
                }"#
            }
            Self::Square => {
                r#"extern "C" __global__ void sample(long long* values, unsigned n) {
                    unsigned i = blockIdx.x * 64 + threadIdx.x;
                    if (i < n) values[i] *= values[i];
                }"#
            }
        }
    }

    fn wgsl(self) -> &'static str {
        match self {
            Self::Mix => {
                "@group(0) @binding(0) var<storage, read_write> source: array<u32>;
                @group(0) @binding(1) var<storage, read_write> to: array<u32>;
                struct Scalars { n: u32, rounds: u32, key: u32 }
                var<immediate> s: Scalars;
                @compute @workgroup_size(64) fn sample(@builtin(global_invocation_id) id: vec3u) {
                    if id.x >= s.n { return; }
                    var x = source[id.x];
                    for (var r = 0u; r < s.rounds; r++) { x = (x ^ (x >> 7)) * 1664525u + s.key; }
                    to[id.x] = x;
                }"
            }
            Self::Combine => {
                "@group(0) @binding(0) var<storage, read_write> a: array<u32>;
                @group(0) @binding(1) var<storage, read_write> b: array<u32>;
                @group(0) @binding(2) var<storage, read_write> to: array<u32>;
                struct Scalars { n: u32 }
                var<immediate> s: Scalars;
                @compute @workgroup_size(64) fn sample(@builtin(global_invocation_id) id: vec3u) {
                    if id.x < s.n { to[id.x] = a[id.x] + 3 * b[id.x]; }
                }"
            }
            Self::Census => {
                "@group(0) @binding(0) var<storage, read_write> unused: array<vec4<f32>>;
                @group(0) @binding(1) var<storage, read_write> counts: array<atomic<u32>>;
                @compute @workgroup_size(1) fn sample(@builtin(workgroup_id) block: vec3u) {
                    let i = (block.z * 4 + block.y) * 3 + block.x;
                    atomicAdd(&counts[i], i + 1);
                }"
            }
            Self::Square => {
                "@group(0) @binding(0) var<storage, read_write> values: array<i64>;
                struct Scalars { n: u32 }
                var<immediate> s: Scalars;
                @compute @workgroup_size(64) fn sample(@builtin(global_invocation_id) id: vec3u) {
                    if id.x < s.n { values[id.x] *= values[id.x]; }
                }"
            }
        }
    }
}

impl HostKernel for Sample {
    unsafe fn run(&self, [x, y, z]: [u32; 3], buffers: &[HostBuffer], scalars: &[u32]) {
        let at = |buffer: usize, index: u32| {
            let HostBuffer { ptr, len } = buffers[buffer];
            assert!(ptr.addr().is_multiple_of(16) && (index as usize) < len / 4);
            ptr.cast::<u32>().wrapping_add(index as usize)
        };
        let tile = || x * TILE..scalars[0].min((x + 1) * TILE);
        // SAFETY: `at` checks range and alignment, and each element has one block that writes it.
        unsafe {
            match self {
                Self::Mix => {
                    tile().for_each(|i| *at(1, i) = mixed(*at(0, i), scalars[1], scalars[2]))
                }
                Self::Combine => tile().for_each(|i| {
                    *at(2, i) = (*at(0, i)).wrapping_add((*at(1, i)).wrapping_mul(3));
                }),
                Self::Census => {
                    let i = (z * 4 + y) * 3 + x;
                    AtomicU32::from_ptr(at(1, i)).fetch_add(i + 1, Relaxed);
                }
                Self::Square => tile().for_each(|i| {
                    let value = at(0, 2 * i + 1).sub(1).cast::<i64>();
                    *value *= *value;
                }),
            }
        }
    }
}
