//! Modules, functions and launches.

use std::mem::MaybeUninit;

use super::cu_result;
use super::pointers::{In, Out, Text, truncated};
use crate::config::MAX_SHARED_OPT_IN;
use crate::driver::{Driver, Guard, Handle, Work, read_pageable};
use crate::ptx::Launch;
use crate::status::{Result, Status, require, valid};
use crate::{cubin, fault};

const JIT_ERROR_LOG_BUFFER: u32 = 5;
const JIT_ERROR_LOG_BUFFER_SIZE: u32 = 6;
const MAX_DYNAMIC_SHARED: u32 = 8;
const SHARED_CARVEOUT: u32 = 9;
const IGNORED_ATTRIBUTE: u32 = 0;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

/// `CUDA_KERNEL_NODE_PARAMS`, up to the fields that serve the library API.
#[repr(C)]
pub struct KernelParameters {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    arguments: In<In<u8>>,
    extra: In<usize>,
}

impl KernelParameters {
    /// The launch, with its arguments copied, and the context that it belongs to.
    pub fn work(&self, driver: &mut Driver, programmatic: bool) -> Result<(Work, Handle)> {
        let Self { grid, block, dynamic_shared, .. } = *self;
        let function = driver.function(self.function)?.clone();
        if !self.extra.is_null() {
            valid(self.arguments.is_null())?;
            return Err(fault::unsupported("kernel arguments passed through `extra`"));
        }
        let layout = &function.kernel.parameters;
        let mut arguments = vec![0; layout.last().map_or(0, |last| last.end)];
        // SAFETY: there is a pointer for each of the kernel's parameters.
        for (pointer, place) in unsafe { self.arguments.slice(layout.len()) }?.iter().zip(layout) {
            // SAFETY: it points to a value of the parameter's size.
            arguments[place.clone()].copy_from_slice(unsafe { pointer.slice(place.len()) }?);
        }
        let launch = Launch { grid, block, dynamic_shared, arguments, programmatic };
        function.check(&launch)?;
        let context = function.context;
        Ok((Work::Kernel(function, launch), context))
    }

    fn launch(&self, driver: &mut Guard, stream: Handle, programmatic: bool) -> Result {
        let stream = driver.open(stream)?;
        let (work, context) = self
            .work(driver, programmatic)
            .inspect_err(|_| _ = driver.invalidate_stream(stream))?;
        let at_home =
            context == driver.streams.get(stream)?.context && context == driver.bound()?;
        require(at_home, Status::INVALID_HANDLE)?;
        driver.submit(stream, work)
    }
}

/// `CUlaunchConfig`
#[repr(C)]
struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    stream: Handle,
    attributes: In<LaunchAttribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`. Its value is a union of 64 bytes, of which a caller may set only the first int.
#[repr(C, align(8))]
struct LaunchAttribute {
    id: u32,
    padding: MaybeUninit<u32>,
    value: u32,
    rest_of_value: MaybeUninit<[u8; 60]>,
}

impl LaunchConfig {
    fn is_programmatic(&self, driver: &Guard) -> Result<bool> {
        let mut programmatic = false;
        // SAFETY: the count is that of the attributes.
        for attribute in unsafe { self.attributes.slice(self.attribute_count as usize) }? {
            match attribute.id {
                IGNORED_ATTRIBUTE => {}
                PROGRAMMATIC_STREAM_SERIALIZATION => programmatic = attribute.value != 0,
                id => return Err(fault::unsupported(format!("launch attribute {id}"))),
            }
        }
        if programmatic && driver.config.capability < 90 {
            return Err(fault::unsupported("a programmatic launch below compute capability 9.0"));
        }
        Ok(programmatic)
    }
}

fn load(driver: &mut Guard, image: &Text, log: &mut String) -> Result<Handle> {
    driver.current()?;
    // An ELF header has a NUL soon after its magic number, so any image can be read as a string.
    if !image.bytes()?.starts_with(cubin::MAGIC) {
        return driver.load_ptx(image.get().map_err(|_| Status::INVALID_IMAGE)?, log);
    }
    // SAFETY: an ELF image is as long as its header, and as long as that header says.
    let read = |len| unsafe { read_pageable(image.address(), len) };
    let parsed = cubin::length(&read(cubin::HEADER_BYTES)).and_then(|len| cubin::parse(&read(len)));
    Err(parsed.map_or(Status::INVALID_IMAGE, |cubin| driver.refuse_cubin(cubin)))
}

entry_points! {
    cu_result;

    fn cuModuleLoadData(driver, module: Out<Handle>, image: Text) {
        module.set_with(|| load(driver, &image, &mut String::new()))
    }

    fn cuModuleLoadDataEx(
        driver, module: Out<Handle>, image: Text, count: u32, options: In<u32>, values: In<Out<u8>>,
    ) {
        // SAFETY: both arrays have `count` entries.
        let (options, values) =
            unsafe { (options.slice(count as usize)?, values.slice(count as usize)?) };
        let value = |wanted| options.iter().position(|&option| option == wanted).map(|i| &values[i]);
        let mut log = String::new();
        let result = module.set_with(|| load(driver, &image, &mut log));
        if let Some((buffer, room)) = value(JIT_ERROR_LOG_BUFFER).zip(value(JIT_ERROR_LOG_BUFFER_SIZE)) {
            // SAFETY: the one option gives the size of the other's buffer, in place of a pointer.
            _ = unsafe { buffer.set_all(truncated(&log, room.address() as u32 as usize)) };
        }
        result
    }

    fn cuModuleUnload(driver, module: Handle) {
        driver.unload(module)
    }

    fn cuModuleGetFunction(driver, function: Out<Handle>, module: Handle, name: Text) {
        function.set(driver.find_function(module, name.get()?)?)
    }

    fn cuFuncGetAttribute(driver, value: Out<u32>, attribute: u32, function: Handle) {
        let capability = driver.config.capability;
        let function = driver.function(function)?;
        value.set(match attribute {
            0 => function.max_threads(),
            1 => function.kernel.shared_bytes,
            3 => function.kernel.local_bytes,
            // The version of the binary.
            6 => capability,
            MAX_DYNAMIC_SHARED => function.max_dynamic_shared,
            _ => return Err(fault::unsupported(format!("function attribute {attribute}"))),
        })
    }

    fn cuFuncSetAttribute(driver, function: Handle, attribute: u32, value: i32) {
        let function = driver.function(function)?;
        if attribute == SHARED_CARVEOUT {
            return valid((-1..=100).contains(&value));
        }
        let room = MAX_SHARED_OPT_IN - function.kernel.shared_bytes;
        valid(attribute == MAX_DYNAMIC_SHARED && (0..=room as i32).contains(&value))?;
        function.max_dynamic_shared = value as u32;
        Ok(())
    }

    fn cuLaunchKernel(
        driver, function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, dynamic_shared: u32, stream: Handle, arguments: In<In<u8>>, extra: In<usize>,
    ) {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let parameters = KernelParameters { function, grid, block, dynamic_shared, arguments, extra };
        parameters.launch(driver, stream, false)
    }

    fn cuLaunchKernelEx(
        driver, config: In<LaunchConfig>, function: Handle, arguments: In<In<u8>>, extra: In<usize>,
    ) {
        let config = config.get()?;
        let programmatic = config.is_programmatic(driver)?;
        let LaunchConfig { grid, block, dynamic_shared, stream, .. } = *config;
        let parameters = KernelParameters { function, grid, block, dynamic_shared, arguments, extra };
        parameters.launch(driver, stream, programmatic)
    }
}
