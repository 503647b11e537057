//! The nodes of a recorded graph whose arguments can be changed: kernels and copies.
//!
//! What a cuBLAS call adds to a graph is the library's secret, so a product cannot be changed.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{
    CUDA_MEMCPY3D, CUgraphExec, CUgraphNode, CUmemorytype, CUstream, CUstreamCaptureStatus,
};
use streamloom_device_api::{Command, Resources, Result, Slice, Work, check};

use crate::context::call;
use crate::handle::Handle;
use crate::kernel::Setting;
use crate::ledger::Ledger;
use crate::{CudaDevice, CudaMemory};

pub(crate) struct Node {
    raw: CUgraphNode,
    /// What it has used since it was last changed.
    uses: Ledger,
    /// If it is a kernel's and has been changed, what to. Setting the same again takes no call.
    setting: Option<Setting>,
}

// SAFETY: a node belongs to no thread, and its graph is used by one at a time.
unsafe impl Send for Node {}

impl Node {
    /// Whether `command` is one node that can be changed. A copy of nothing adds none.
    pub(crate) fn can_stand_for(command: &Command) -> bool {
        match command {
            Command::Launch(launch) => matches!(launch.work, Work::Kernel { .. }),
            Command::Copy { to, .. } => to.len > 0,
            _ => false,
        }
    }

    /// The node that a capturing stream has just added, which is all that its next would depend on.
    pub(crate) fn just_captured(stream: &Handle<CUstream>) -> Result<Option<Self>> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut nodes = null();
        let mut count = 0;
        // SAFETY: the stream is live, and each pointer is valid or may be null.
        unsafe {
            call!(
                stream.context(),
                cuStreamGetCaptureInfo_v2(
                    stream.raw(),
                    &mut status,
                    null_mut(),
                    null_mut(),
                    &mut nodes,
                    &mut count
                )
            )
        }?;
        if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE || count != 1 {
            return Ok(None);
        }
        // SAFETY: the array has one entry, and lasts until the next call on the stream.
        Ok(Some(Self { raw: unsafe { *nodes }, uses: Ledger::default(), setting: None }))
    }

    /// Makes it do `command` in later launches of `graph`.
    ///
    /// # Safety
    ///
    /// - It is a node of the live graph that `graph` was instantiated from, and of the command's kind.
    /// - The graph is not in flight, and its context is current.
    pub(crate) unsafe fn set(
        &mut self,
        graph: &Handle<CUgraphExec>,
        command: &Command,
        resources: &Resources<'_, CudaDevice>,
    ) -> Result<()> {
        let context = graph.context();
        let uses = Ledger::default();
        let hold = |slice: &Slice<'_, CudaMemory>| {
            uses.hold(&slice.memory().0);
            context.owns(slice.memory().context(), "the memory")
        };
        match command {
            Command::Launch(launch)
                if let Work::Kernel { kernel, grid, scalars } = &launch.work =>
            {
                let kernel = resources.kernel(*kernel)?;
                let buffers = resources.slices(&launch.buffers)?;
                buffers.iter().try_for_each(hold)?;
                uses.hold(&kernel.function);
                let setting = kernel.setting(context, *grid, &buffers, scalars)?;
                if self.setting.as_ref() != Some(&setting) {
                    // SAFETY: the caller's promise, and the node keeps what it uses.
                    unsafe { setting.assign_to(graph, self.raw) }?;
                    self.setting = Some(setting);
                }
            }
            Command::Copy { from, to } => {
                let from = resources.slice(*from)?;
                let to = resources.slice(*to)?;
                check::copy(from, to)?;
                [from, to].iter().try_for_each(hold)?;
                let copy = one_row(from, to);
                // SAFETY: as above, and both ranges lie in their allocations.
                unsafe {
                    call!(
                        context,
                        cuGraphExecMemcpyNodeSetParams(graph.raw(), self.raw, &copy, context.raw())
                    )
                }?;
            }
            _ => unreachable!("only a command that a node can stand for is set"),
        }
        self.uses = uses;
        Ok(())
    }
}

/// The copy that `cuMemcpyAsync` makes, in which the addresses say what kind of memory each end is.
fn one_row(from: Slice<'_, CudaMemory>, to: Slice<'_, CudaMemory>) -> CUDA_MEMCPY3D {
    CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        srcHost: null(),
        srcDevice: CudaMemory::start(from),
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: 0,
        srcHeight: 0,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        dstHost: null_mut(),
        dstDevice: CudaMemory::start(to),
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: 0,
        dstHeight: 0,
        WidthInBytes: to.size() as usize,
        Height: 1,
        Depth: 1,
    }
}
