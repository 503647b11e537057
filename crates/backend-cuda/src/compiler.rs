//! CUDA C to a cubin and PTX, with NVRTC. No driver is needed.

use std::ffi::{CString, c_char, c_int};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram};
use libloading::Library;
use streamloom_device_api::{Code, Error, Kernel, Result};

use crate::image::check_entry;
use crate::library::functions;
use crate::search::{MAJORS, Miss, Search, Wanted};

functions!(Api from sys {
    nvrtcVersion(*mut c_int, *mut c_int);
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcCreateProgram(
        *mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char,
        *const *const c_char,
    );
    nvrtcDestroyProgram(*mut nvrtcProgram);
    nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
    nvrtcGetPTXSize(nvrtcProgram, *mut usize);
    nvrtcGetPTX(nvrtcProgram, *mut c_char);
});

const NVRTC: Wanted = Wanted {
    variable: "STREAMLOOM_NVRTC",
    wheel: "cuda_nvrtc",
    file: if cfg!(windows) { "nvrtc64_#0_0.dll" } else { "libnvrtc.so.#" },
    companion: if cfg!(windows) { "nvrtc-builtins64_#" } else { "libnvrtc-builtins.so.#" },
};

/// NVIDIA's run-time compiler, version 12 or 13.
#[derive(Debug)]
pub struct Compiler {
    api: Api,
    version: (u32, u32),
    /// The compute capabilities that it compiles for.
    targets: Vec<(u32, u32)>,
}

/// A kernel compiled for one compute capability.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The compute capability that it was compiled for.
    pub target: (u32, u32),
    /// Machine code, which runs on GPUs of the same major capability.
    pub cubin: Vec<u8>,
    /// Portable code, which a driver compiles if the cubin does not suit its GPU.
    pub ptx: String,
}

impl Compiled {
    /// What a [`CudaDevice`](crate::CudaDevice) takes as a kernel's translation.
    pub fn to_bytes(&self) -> Vec<u8> {
        let header = [self.target.0.into(), self.target.1.into(), self.cubin.len() as u64];
        [header.map(u64::to_le_bytes).as_flattened(), &self.cubin, self.ptx.as_bytes()].concat()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (header, rest) = bytes.split_at_checked(24)?;
        let [major, minor, len] = [0, 1, 2].map(|i| u64::from_le_bytes(header.as_chunks().0[i]));
        let (cubin, ptx) = rest.split_at_checked(len.try_into().ok()?)?;
        let ptx = str::from_utf8(ptx).ok()?.into();
        Some(Self { target: (major as u32, minor as u32), cubin: cubin.into(), ptx })
    }
}

impl Compiler {
    /// Finds NVRTC: where `STREAMLOOM_NVRTC` says, or else on the library path, in a toolkit or in
    /// a pip wheel.
    pub fn find() -> Result<Self> {
        check_not_turned_off()?;
        Search::new().find(&NVRTC, &MAJORS, Self::new).map_err(|miss| not_found(miss, MAJORS[0]))
    }

    /// Finds an NVRTC whose output suits a driver for CUDA `driver_major` and a GPU of `capability`.
    pub(crate) fn find_for(
        search: &Search,
        driver_major: u32,
        capability: (u32, u32),
    ) -> Result<Self> {
        check_not_turned_off()?;
        let accept = |library| {
            let compiler = Self::new(library)?;
            let major = compiler.version.0;
            if major > driver_major {
                return Err(format!(
                    "NVRTC {major} needs a newer driver than one for CUDA {driver_major}"
                ));
            }
            compiler.target(capability).map_err(|error| error.to_string())?;
            Ok(compiler)
        };
        let advice = if supported_by_cuda_13(capability) { driver_major } else { 12 };
        search.find(&NVRTC, &MAJORS, accept).map_err(|miss| not_found(miss, advice))
    }

    fn new(library: &'static Library) -> Result<Self, String> {
        let api = Api::resolve(library)?;
        let mut major = 0;
        let mut minor = 0;
        let mut count = 0;
        // SAFETY: the pointers are valid, and the list has the room that NVRTC asked for.
        let targets = unsafe {
            check("nvrtcVersion", (api.nvrtcVersion)(&mut major, &mut minor))?;
            check("nvrtcGetNumSupportedArchs", (api.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut targets = vec![0; count as usize];
            check("nvrtcGetSupportedArchs", (api.nvrtcGetSupportedArchs)(targets.as_mut_ptr()))?;
            targets
        };
        let targets = targets.into_iter().map(|n| (n as u32 / 10, n as u32 % 10)).collect();
        Ok(Self { api, version: (major as u32, minor as u32), targets })
    }

    /// NVRTC's version, as major and minor.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The newest target whose code runs on a GPU of `capability`.
    pub(crate) fn target(&self, capability @ (major, minor): (u32, u32)) -> Result<(u32, u32)> {
        self.targets.iter().copied().filter(|&target| target <= capability).max().ok_or_else(|| {
            let version = self.version.0;
            Error::Unsupported(format!(
                "NVRTC {version} does not support compute capability {major}.{minor}"
            ))
        })
    }

    /// Compiles `kernel` for a compute capability, such as `(7, 5)`. One that this NVRTC does not
    /// know is served by the nearest older one.
    pub fn compile(&self, kernel: &Kernel, capability: (u32, u32)) -> Result<Compiled> {
        let name = &kernel.name;
        let Code::Cuda(source) = &kernel.code else {
            return Err(Error::Unsupported(format!("kernel `{name}` is not written in CUDA C")));
        };
        let target = self.target(capability)?;
        let compiled = self.run(name, source, target);
        let compiled = compiled.and_then(|done| check_entry(kernel, &done.ptx).map(|()| done));
        compiled.map_err(|log| Error::Compile { kernel: name.clone(), log })
    }

    /// Everything but the source that decides what [`compile`](Self::compile) gives.
    pub(crate) fn toolchain(&self, capability: (u32, u32)) -> Result<String> {
        let (major, minor) = self.version;
        let options = self.options(self.target(capability)?);
        Ok(format!("NVRTC {major}.{minor} {}", options.join(" ")))
    }

    fn options(&self, (major, minor): (u32, u32)) -> Vec<String> {
        let mut options = vec![format!("--gpu-architecture=sm_{major}{minor}")];
        // Only an explicit multiply-add may fuse. If `x * s - max` did, the greatest score of a softmax
        // would keep its product's rounding error, which for the lowest float is vast.
        options.push("--fmad=false".into());
        if self.version >= (12, 9) {
            // Caching is the caller's job, and NVRTC's own cache would start the driver.
            options.push("--no-cache".into());
        }
        options
    }

    fn run(&self, name: &str, source: &str, target: (u32, u32)) -> Result<Compiled, String> {
        let text = |text: &str| CString::new(text).map_err(|_| "it contains a NUL character");
        let source = text(source)?;
        let file = text(&format!("{name}.cu"))?;
        let options = self.options(target).into_iter().map(|option| text(&option));
        let options = options.collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let api = &self.api;
        let mut program = Program { api, raw: null_mut() };
        // SAFETY: the strings outlive the calls, and there are no headers.
        let code = unsafe {
            let source = source.as_ptr();
            let file = file.as_ptr();
            let code = (api.nvrtcCreateProgram)(&mut program.raw, source, file, 0, null(), null());
            check("nvrtcCreateProgram", code)?;
            (api.nvrtcCompileProgram)(program.raw, options.len() as c_int, options.as_ptr())
        };
        if let Err(failure) = check("nvrtcCompileProgram", code) {
            let log =
                into_text(&program.output(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog)?);
            return Err(if log.trim().is_empty() { failure } else { log.trim_end().into() });
        }
        Ok(Compiled {
            target,
            cubin: program.output(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)?,
            ptx: into_text(&program.output(api.nvrtcGetPTXSize, api.nvrtcGetPTX)?),
        })
    }
}

/// CUDA 13 dropped the GPUs before Turing.
pub(crate) fn supported_by_cuda_13(capability: (u32, u32)) -> bool {
    capability >= (7, 5)
}

fn check_not_turned_off() -> Result<()> {
    match std::env::var_os(NVRTC.variable).is_some_and(|value| value == "none") {
        true => Err(Error::Unavailable(format!(
            "there is no CUDA compiler, since {}=none",
            NVRTC.variable
        ))),
        false => Ok(()),
    }
}

fn not_found(miss: Miss, major: u32) -> Error {
    let package = if major == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
    let advice = format!("install the CUDA toolkit or `pip install {package}`");
    Error::Unavailable(match miss {
        Miss::Named(why) => why,
        Miss::Searched(reasons) => match reasons.first() {
            None => format!("no CUDA compiler found; {advice}"),
            Some(why) => format!("no usable CUDA compiler found ({why}); {advice}"),
        },
    })
}

fn check(function: &str, code: u32) -> Result<(), String> {
    if code == 0 { Ok(()) } else { Err(format!("{function} failed with code {code}")) }
}

fn into_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}

struct Program<'a> {
    api: &'a Api,
    raw: nvrtcProgram,
}

impl Program<'_> {
    /// One of the outputs, through its pair of functions.
    fn output(
        &self,
        size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> u32,
        get: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> u32,
    ) -> Result<Vec<u8>, String> {
        let mut len = 0;
        // SAFETY: the program is live, and the buffer has the size that NVRTC asked for.
        unsafe {
            check("sizing NVRTC's output", size(self.raw, &mut len))?;
            let mut bytes = vec![0_u8; len];
            check("reading NVRTC's output", get(self.raw, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: the program is live, and is not used again.
            unsafe { (self.api.nvrtcDestroyProgram)(&mut self.raw) };
        }
    }
}
