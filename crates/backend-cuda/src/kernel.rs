//! Loaded kernels, and launching them.

use std::ffi::{CString, c_int, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUfunction, CUgraphExec, CUgraphNode, CUlaunchAttribute,
    CUlaunchAttributeID, CUlaunchAttributeValue, CUlaunchConfig, CUmodule, CUresult, CUstream,
};
use streamloom_device_api::check::Signature;
use streamloom_device_api::{Error, Kernel, Parameter, Result, Slice};

use crate::context::{Context, call};
use crate::driver::cu;
use crate::handle::Handle;
use crate::{CudaMemory, module};

/// A kernel loaded on a [`CudaDevice`](crate::CudaDevice).
#[derive(Clone, Debug)]
pub struct CudaKernel {
    pub(crate) function: Arc<Function>,
    block: [u32; 3],
    shared_bytes: u32,
}

/// What kernels that differ only in their blocks share.
#[derive(Debug)]
pub(crate) struct Function {
    raw: CUfunction,
    module: Handle<CUmodule>,
    /// The kernel that it was loaded for.
    kernel: Kernel,
    signature: Signature,
    parameters: Arc<[Parameter]>,
    /// The most threads in a block that its registers and launch bounds allow.
    max_threads: u32,
    static_shared_bytes: u32,
}

// SAFETY: a function may be launched from any thread, for as long as its module is loaded.
unsafe impl Send for Function {}
// SAFETY: as for `Send`.
unsafe impl Sync for Function {}

impl CudaKernel {
    pub(crate) fn load(
        context: &Arc<Context>,
        kernel: &Kernel,
        cubin: Option<&[u8]>,
        ptx: Option<&str>,
    ) -> Result<Self> {
        let signature = Signature::of(kernel, &context.info.limits)?;
        let name = CString::new(&*kernel.name)
            .map_err(|_| Error::Invalid("a kernel's name contains a NUL character".into()))?;
        let module = module::load(context, kernel, cubin, ptx)?;
        let mut raw = null_mut();
        // SAFETY: the pointer is valid, the module is loaded, and the name is a C string.
        let found = unsafe {
            cu!(context.driver, cuModuleGetFunction(&mut raw, module.raw(), name.as_ptr()))
        };
        if found.is(CUresult::CUDA_ERROR_NOT_FOUND) {
            let log = "its cubin has no function of that name".into();
            return Err(Error::Compile { kernel: kernel.name.clone(), log });
        }
        context.check(found)?;
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the pointer is valid, and the function's module is loaded.
            unsafe { call!(context, cuFuncGetAttribute(&mut value, which, raw)) }
                .map(|()| value as u32)
        };
        let function = Function {
            max_threads: attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            static_shared_bytes: attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            parameters: kernel.parameter_list(),
            kernel: kernel.clone(),
            raw,
            module,
            signature,
        };
        Self::new(Arc::new(function), kernel.block, kernel.shared_bytes)
    }

    pub(crate) fn new(function: Arc<Function>, block: [u32; 3], shared_bytes: u32) -> Result<Self> {
        let context = function.module.context();
        let name = &function.kernel.name;
        let limits = &context.info.limits;
        Signature::of(&Kernel { block, shared_bytes, ..function.kernel.clone() }, limits)?;
        let room = limits.max_dynamic_shared_bytes.saturating_sub(function.static_shared_bytes);
        for (what, count, limit) in [
            ("threads in a block", block.iter().product(), function.max_threads),
            ("bytes of dynamic shared memory", shared_bytes, room),
        ] {
            if count > limit {
                return Err(Error::Unsupported(format!(
                    "kernel `{name}` has {count} {what}, but its code allows {limit} on this device"
                )));
            }
        }
        if function.static_shared_bytes + shared_bytes > limits.max_shared_bytes {
            // The setting is the function's, so asking for all there is suits every user of it.
            let which = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            context.enter()?;
            // SAFETY: the function's module is loaded.
            unsafe { call!(context, cuFuncSetAttribute(function.raw, which, room as c_int)) }?;
        }
        Ok(Self { function, block, shared_bytes })
    }

    /// Checks a launch in `context`, and gives the value of each parameter.
    fn arguments(
        &self,
        context: &Arc<Context>,
        grid: [u32; 3],
        buffers: &[Slice<'_, CudaMemory>],
        scalars: &[u32],
    ) -> Result<Vec<u64>> {
        let function = &*self.function;
        context.owns(function.module.context(), "the kernel")?;
        function.signature.check_launch(&context.info.limits, grid, buffers, scalars)?;
        let mut buffers = buffers.iter().copied();
        let mut scalars = scalars.iter().copied();
        let mut word = || scalars.next().map(u64::from);
        let values = function.parameters.iter().map_while(|parameter| match parameter {
            Parameter::Buffer => buffers.next().map(CudaMemory::start),
            Parameter::Bits32 => word(),
            Parameter::Bits64 => Some(word()? | word()? << 32),
        });
        Ok(values.collect())
    }

    /// Checks a launch in `context`, and gives all that a graph's node needs to make it.
    pub(crate) fn setting(
        &self,
        context: &Arc<Context>,
        grid: [u32; 3],
        buffers: &[Slice<'_, CudaMemory>],
        scalars: &[u32],
    ) -> Result<Setting> {
        Ok(Setting {
            function: self.function.raw.expose_provenance(),
            grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
            values: self.arguments(context, grid, buffers, scalars)?,
        })
    }

    /// Checks a launch, and queues it on `stream`. A kernel that can start early does so only if it
    /// `follows_kernel`. Otherwise it starts in its turn, and its own wait returns at once.
    ///
    /// # Safety
    ///
    /// - The conditions of `Stream::launch` hold.
    /// - The stream's context is current.
    /// - The kernel and the buffers are kept alive until the launch is done.
    pub(crate) unsafe fn launch(
        &self,
        stream: &Handle<CUstream>,
        follows_kernel: bool,
        grid: [u32; 3],
        buffers: &[Slice<'_, CudaMemory>],
        scalars: &[u32],
    ) -> Result<()> {
        let function = &*self.function;
        let context = stream.context();
        let values = self.arguments(context, grid, buffers, scalars)?;
        let mut arguments = pointers_to(&values);
        let arguments = arguments.as_mut_ptr();
        let raw = function.raw;
        let stream = stream.raw();
        let shared = self.shared_bytes;
        let [gx, gy, gz] = grid;
        let [bx, by, bz] = self.block;
        let launched = if follows_kernel && function.kernel.early_reads.is_some() {
            let mut attribute = early_start();
            let config = CUlaunchConfig {
                gridDimX: gx,
                gridDimY: gy,
                gridDimZ: gz,
                blockDimX: bx,
                blockDimY: by,
                blockDimZ: bz,
                sharedMemBytes: shared,
                hStream: stream,
                attrs: &raw mut attribute,
                numAttrs: 1,
            };
            // SAFETY: as for the other launch, and the one attribute outlives the call.
            unsafe { call!(context, cuLaunchKernelEx(&config, raw, arguments, null_mut())) }
        } else {
            // SAFETY: the signature has an argument for each of the code's parameters, and the driver
            // copies them before it returns. The rest is the caller's promise.
            unsafe {
                call!(
                    context,
                    cuLaunchKernel(
                        raw,
                        gx,
                        gy,
                        gz,
                        bx,
                        by,
                        bz,
                        shared,
                        stream,
                        arguments,
                        null_mut()
                    )
                )
            }
        };
        launched.map_err(|error| match error {
            Error::Driver(why) => {
                Error::Driver(format!("kernel `{}`: {why}", function.signature.name()))
            }
            other => other,
        })
    }
}

/// A launch as a graph's node has it.
#[derive(PartialEq)]
pub(crate) struct Setting {
    function: usize,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    values: Vec<u64>,
}

impl Setting {
    /// Makes this what `node` does in later launches of `graph`.
    ///
    /// # Safety
    ///
    /// - `node` is a kernel's node of the live graph that `graph` was instantiated from.
    /// - The graph's context is current.
    /// - The kernel and the buffers are kept alive for as long as the node has them.
    pub(crate) unsafe fn assign_to(
        &self,
        graph: &Handle<CUgraphExec>,
        node: CUgraphNode,
    ) -> Result<()> {
        let context = graph.context();
        let grid = self.grid;
        let mut arguments = pointers_to(&self.values);
        let parameters = CUDA_KERNEL_NODE_PARAMS {
            func: with_exposed_provenance_mut(self.function),
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared_bytes,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        // SAFETY: the caller's promise. There is an argument for each of the code's parameters, and the
        // driver copies them before it returns.
        unsafe { call!(context, cuGraphExecKernelNodeSetParams_v2(graph.raw(), node, &parameters)) }
    }
}

/// CUDA's hosts are little-endian, so a 32-bit argument is the start of its 64-bit cell.
fn pointers_to(values: &[u64]) -> Vec<*mut c_void> {
    values.iter().map(|value| (&raw const *value).cast_mut().cast()).collect()
}

/// The attribute that lets a launch overlap the kernel before it on its stream.
fn early_start() -> CUlaunchAttribute {
    let mut value = CUlaunchAttributeValue { pad: [0; 64] };
    value.programmaticStreamSerializationAllowed = 1;
    let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    CUlaunchAttribute { id, pad: [0; 4], value }
}
