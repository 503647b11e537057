//! Modules, their functions, and the limits on a launch.

use std::sync::Arc;

use super::handles::{part, split};
use super::{Driver, Handle};
use crate::config::{MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID, MAX_SHARED};
use crate::cubin::Cubin;
use crate::fault;
use crate::memory::Kind;
use crate::ptx::{self, Kernel, Launch};
use crate::status::{Result, Status, require, valid};

pub struct Module {
    context: Handle,
    functions: Vec<Function>,
    /// The address of each variable.
    pub(super) variables: Vec<u64>,
    /// The kernels of the cubin that hardware would have taken in place of this PTX.
    cubin_kernels: Option<Vec<String>>,
}

#[derive(Clone)]
pub struct Function {
    pub kernel: Arc<Kernel>,
    pub context: Handle,
    pub max_dynamic_shared: u32,
    pub(super) module: Handle,
}

impl Function {
    pub fn max_threads(&self) -> u32 {
        self.kernel.max_threads.unwrap_or(MAX_BLOCK_THREADS).min(MAX_BLOCK_THREADS)
    }

    pub fn check(&self, launch: &Launch) -> Result {
        let within =
            |sizes: [u32; 3], limits: [u32; 3]| (0..3).all(|i| (1..=limits[i]).contains(&sizes[i]));
        valid(within(launch.grid, MAX_GRID) && within(launch.block, MAX_BLOCK))?;
        valid(launch.block.iter().product::<u32>() <= self.max_threads())?;
        valid(self.kernel.required_block.is_none_or(|block| block == launch.block))?;
        valid(launch.dynamic_shared <= self.max_dynamic_shared)
    }
}

impl Driver {
    /// Machine code cannot run here. The caller's PTX then would, and hide a cubin that hardware
    /// refuses too, so that is reported.
    pub fn refuse_cubin(&mut self, cubin: Cubin) -> Status {
        let built = cubin.architecture;
        let device = self.config.capability;
        if built / 10 != device / 10 || built > device {
            fault::report(format!(
                "wrong cubin: it is for sm_{built}, and the device is sm_{device}"
            ));
        }
        self.thread().refused_kernels = Some(cubin.kernels);
        Status::NO_BINARY_FOR_GPU
    }

    /// On failure, `log` says why.
    pub fn load_ptx(&mut self, text: &str, log: &mut String) -> Result<Handle> {
        let cubin_kernels = self.thread().refused_kernels.take();
        let context = self.current()?;
        require(text.contains(".version"), Status::INVALID_IMAGE)?;
        let parsed = ptx::parse(text).map_err(|error| {
            *log = match error {
                ptx::Error::Invalid(problem) => problem,
                ptx::Error::Unsupported(what) => {
                    fault::unsupported(&what);
                    format!("not emulated: {what}")
                }
            };
            Status::INVALID_PTX
        })?;
        let (major, minor) = parsed.version;
        let target = parsed.target;
        if parsed.version > self.config.newest_ptx() {
            *log = format!("PTX {major}.{minor} is newer than this driver");
            return Err(Status::UNSUPPORTED_PTX_VERSION);
        }
        if target > self.config.capability {
            *log = format!("sm_{target} is newer than this device");
            return Err(Status::INVALID_PTX);
        }

        let allocate = |bytes: &Vec<u8>| {
            self.memory.allocate(Kind::Variable, context, bytes.len(), Some(bytes))
        };
        let variables = parsed.variables.iter().map(allocate).collect::<Result<_>>()?;
        let module = self.modules.insert(Module {
            context,
            functions: Vec::new(),
            variables,
            cubin_kernels,
        });
        self.modules.get(module)?.functions.extend(parsed.kernels.into_iter().map(|kernel| {
            Function {
                max_dynamic_shared: MAX_SHARED - kernel.shared_bytes,
                kernel: Arc::new(kernel),
                context,
                module,
            }
        }));
        Ok(module)
    }

    pub fn unload(&mut self, module: Handle) -> Result {
        let current = self.bound()?;
        self.forbid_during_capture()?;
        require(self.modules.get(module)?.context == current, Status::INVALID_CONTEXT)?;
        self.modules.remove(module)?.variables.into_iter().for_each(|base| self.memory.free(base));
        self.healthy(current)
    }

    pub fn find_function(&mut self, handle: Handle, name: &str) -> Result<Handle> {
        self.current()?;
        let module = self.modules.get(handle)?;
        let index = module.functions.iter().position(|function| &*function.kernel.name == name);
        let index = index.ok_or(Status::NOT_FOUND)?;
        if module.cubin_kernels.as_ref().is_some_and(|kernels| !kernels.iter().any(|k| k == name)) {
            fault::report(format!("wrong cubin: it lacks `{name}`, which the PTX after it has"));
            return Err(Status::NOT_FOUND);
        }
        Ok(part(handle, index))
    }

    pub fn function(&mut self, function: Handle) -> Result<&mut Function> {
        let (module, index) = split(function)?;
        self.modules.get(module)?.functions.get_mut(index).ok_or(Status::INVALID_HANDLE)
    }
}
