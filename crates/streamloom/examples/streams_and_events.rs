//! Drives a device directly, with no graph: a kernel on each of two streams, ordered by events.
//!
//! `cargo run --example streams_and_events [cuda|vulkan|wgpu|cpu]`
//!
//! ```text
//! main: upload, record `uploaded`, scale `left`, wait `scaled`, download both
//! side:         wait `uploaded`,   scale `right`, record `scaled`
//! ```

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use streamloom::Backend;
use streamloom::device::{
    Code, Device, Dialect, Event, HostBuffer, HostKernel, Kernel, Memory, MemoryKind, Slice,
    Stream, WithDevice,
};

const WORDS: u32 = 256;
const BYTES: u64 = 4 * WORDS as u64;

// The kernel, in each dialect. A block has one thread, which multiplies one word by `factor`.

const CUDA: &str = r#"extern "C" __global__ void scale(unsigned* words, unsigned factor) {
    words[blockIdx.x] *= factor;
}"#;

const WGSL: &str = "@group(0) @binding(0) var<storage, read_write> words: array<u32>;
struct Scalars { factor: u32 }
var<immediate> scalars: Scalars;
@compute @workgroup_size(1) fn scale(@builtin(workgroup_id) block: vec3u) {
    words[block.x] *= scalars.factor;
}";

struct HostScale;

impl HostKernel for HostScale {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], scalars: &[u32]) {
        // SAFETY: the buffer is aligned and has a word for each block, which no other block touches.
        unsafe { *buffers[0].ptr.cast::<u32>().add(block[0] as usize) *= scalars[0] };
    }
}

fn scale_kernel(dialect: Dialect) -> Result<Kernel> {
    let code = match dialect {
        Dialect::Cuda => Code::Cuda(CUDA.into()),
        Dialect::Wgsl => Code::Wgsl(WGSL.into()),
        Dialect::Host => Code::Host(Arc::new(HostScale)),
        _ => bail!("the kernel is not written in {dialect:?}"),
    };
    Ok(Kernel::new("scale", code, [1, 1, 1], 1, 1))
}

/// Runs the work in the picture above, and checks its results.
pub struct ForkAndJoin;

impl WithDevice for ForkAndJoin {
    type Output = Result<()>;

    fn with<D: Device>(self, device: D) -> Result<()> {
        let scale = device.compile(&scale_kernel(device.info().dialect)?)?;
        let upload = device.allocate(MemoryKind::Upload, BYTES)?;
        let left = device.allocate(MemoryKind::Device, BYTES)?;
        let right = device.allocate(MemoryKind::Device, BYTES)?;
        let download = device.allocate(MemoryKind::Download, 2 * BYTES)?;
        let mut main = device.create_stream()?;
        let mut side = device.create_stream()?;
        let uploaded = device.create_event()?;
        let scaled = device.create_event()?;
        let downloaded = device.create_event()?;

        let input = Vec::from_iter((0..WORDS).flat_map(u32::to_le_bytes));
        // SAFETY: nothing is in flight yet, and one stream orders the copies.
        unsafe {
            upload.write(&[(0, &input)])?;
            main.copy(Slice::whole(&upload), Slice::whole(&left))?;
            main.copy(Slice::whole(&upload), Slice::whole(&right))?;
        }
        main.record(&uploaded)?;
        side.wait(&uploaded)?;

        // SAFETY: the grid has a block for each word. Both kernels follow the upload, and they share no memory.
        unsafe {
            main.launch(&scale, [WORDS, 1, 1], &[Slice::whole(&left)], &[2])?;
            side.launch(&scale, [WORDS, 1, 1], &[Slice::whole(&right)], &[3])?;
        }
        side.record(&scaled)?;
        main.wait(&scaled)?;

        // SAFETY: `main` now follows both kernels.
        unsafe {
            main.copy(Slice::whole(&left), Slice::new(&download, 0, BYTES)?)?;
            main.copy(Slice::whole(&right), Slice::new(&download, BYTES, BYTES)?)?;
        }
        main.record(&downloaded)?;
        downloaded.synchronize()?;

        let mut output = vec![0; 2 * input.len()];
        // SAFETY: the host has waited for the copies.
        unsafe { download.read(&mut [(0, &mut output)]) }?;
        let times = |factor| (0..WORDS).map(move |word| word * factor);
        let expected = Vec::from_iter(times(2).chain(times(3)).flat_map(u32::to_le_bytes));
        ensure!(output == expected, "the results are wrong");
        println!("right on {}", device.info().name);
        Ok(())
    }
}

fn main() -> Result<()> {
    let backend = std::env::args().nth(1).map_or(Ok(Backend::Auto), |name| name.parse())?;
    backend.open(0, ForkAndJoin)?
}
