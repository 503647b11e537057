//! Describes a GPU from its attributes.

use std::env;
use std::ffi::CStr;

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::{self, *};
use streamloom_device_api::{DeviceInfo, MatrixShape, Result};

use crate::driver::{Driver, cu};

/// The shares of the peak arithmetic rate and bandwidth that good kernels sustain.
const SUSTAINED_FLOPS: f64 = 0.6;
const SUSTAINED_MATRIX_FLOPS: f64 = 2.0 / 3.0;
const SUSTAINED_BANDWIDTH: f64 = 0.75;

/// The first driver whose graphs have the kind of edge that a captured early launch becomes.
const EARLY_LAUNCH_DRIVER: (u32, u32) = (12, 3);

fn attribute(driver: &Driver, device: CUdevice, which: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the pointer is valid.
    driver.check(unsafe { cu!(driver, cuDeviceGetAttribute(&mut value, which, device)) })?;
    Ok(value.max(0) as u32)
}

/// The compute capability, as major and minor.
pub(crate) fn capability(driver: &Driver, device: CUdevice) -> Result<(u32, u32)> {
    Ok((
        attribute(driver, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(driver, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    ))
}

/// Whether the user has turned TF32 off for all of NVIDIA's libraries. Generated kernels obey too.
pub(crate) fn forbids_tf32() -> bool {
    env::var_os("NVIDIA_TF32_OVERRIDE").is_some_and(|value| value == "0")
}

/// The products that a kernel can ask of tensor cores. Every NVRTC that is accepted knows their instructions.
fn matrix_shapes(capability: (u32, u32)) -> &'static [MatrixShape] {
    match MatrixShape::SM_80 {
        _ if capability < (8, 0) => &[],
        [others @ .., _tf32] if forbids_tf32() => others,
        all => all,
    }
}

/// The operations that one multiprocessor's tensor cores do in a cycle, on 16-bit factors with
/// float32 sums, if it has any.
fn matrix_flops_per_cycle(capability: (u32, u32), name: &str) -> Option<f64> {
    Some(match capability {
        (..=6, _) => return None,
        (8, 0 | 7) => 2048.0,
        // These have instructions for whole groups of warps. A single warp's reach 63% of an H100's 4096.
        (9..=11, _) => 2580.0,
        // Consumer cards run at half their rate when the sums are float32.
        _ if name.contains("GeForce") => 512.0,
        _ => 1024.0,
    })
}

/// Describes `device`, which has `capability`, as if it had an H100's GEMM library.
pub(crate) fn describe(
    driver: &Driver,
    device: CUdevice,
    capability: (u32, u32),
) -> Result<DeviceInfo> {
    let get = |which| attribute(driver, device, which);
    let mut name = [0_u8; 256];
    let mut memory = 0;
    // SAFETY: the pointers are valid, and the name's last byte is kept as a terminator.
    unsafe {
        driver.check(cu!(driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)))?;
        driver.check(cu!(driver, cuDeviceTotalMem_v2(&mut memory, device)))?;
    }
    let mut info = DeviceInfo::h100();
    info.name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
    info.compute_capability = Some(capability);

    let limits = &mut info.limits;
    limits.max_allocation = memory as u64;
    limits.max_binding = memory as u64;
    limits.max_grid = [
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
    ];
    limits.max_block_threads = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
    limits.max_shared_bytes = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?;
    limits.max_block = [
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
    ];
    limits.max_dynamic_shared_bytes =
        get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.max(limits.max_shared_bytes);
    limits.compute_units = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    limits.units_per_kernel = limits.compute_units;
    limits.concurrent_streams = get(CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS)? != 0;
    limits.matrix_shapes = matrix_shapes(capability);
    limits.early_launch = capability >= (9, 0) && driver.version >= EARLY_LAUNCH_DRIVER;

    // Clocks are in kHz. A lane does two operations a cycle, and the bus two transfers. Some GPUs
    // report zero for a clock, and keep the default.
    let per_us = |which| get(which).map(|khz| f64::from(khz) / 1e3);
    let lanes = if matches!(capability, (6, 0) | (7, _) | (8, 0)) { 64 } else { 128 };
    let cycles = f64::from(limits.compute_units) * per_us(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?;
    let bus_bytes = f64::from(get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 8);
    let bytes = 2.0 * bus_bytes * per_us(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
    if cycles > 0.0 {
        info.rates.flops_per_us = SUSTAINED_FLOPS * 2.0 * f64::from(lanes) * cycles;
        info.rates.matrix_flops_per_us = match matrix_flops_per_cycle(capability, &info.name) {
            Some(flops) => SUSTAINED_MATRIX_FLOPS * flops * cycles,
            None => info.rates.flops_per_us,
        };
    }
    if bytes > 0.0 {
        info.rates.bytes_per_us = SUSTAINED_BANDWIDTH * bytes;
    }
    // No attribute gives the link's speed, so it is taken to be the PCIe of the GPU's day.
    info.rates.transfer_bytes_per_us /= match capability.0 {
        ..=7 => 4.0,
        8 => 2.0,
        _ => 1.0,
    };
    Ok(info)
}
