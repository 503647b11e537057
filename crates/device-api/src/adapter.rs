//! What Vulkan and wgpu do not tell of a device, and has to be assumed from its kind and its driver.

use crate::{DeviceClass, DeviceInfo, Rates};

/// Makes `info` that of a device which runs on this machine's cores.
pub fn assume_software(info: &mut DeviceInfo) {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    info.class = DeviceClass::Software;
    info.limits.compute_units = cores;
    info.limits.units_per_kernel = cores;
    info.rates = Rates::typical(DeviceClass::Software, cores);
}

/// Makes `info` that of a GPU which shares the host's memory.
pub fn assume_integrated(info: &mut DeviceInfo) {
    info.limits.compute_units = 12;
    info.limits.units_per_kernel = 12;
    info.rates.flops_per_us = 1e6;
    info.rates.bytes_per_us = 50e3;
}

/// Mesa's llvmpipe, which lavapipe runs on, silently leaves a shader's loops after 65,535 trips. Mesa 26.2
/// is known not to.
pub fn max_loop_trips(device_name: &str, driver_info: &str) -> Option<u32> {
    let is_mended = mesa_version(driver_info).is_some_and(|version| version >= (26, 2));
    (device_name.contains("llvmpipe") && !is_mended).then_some(65_535)
}

fn mesa_version(driver_info: &str) -> Option<(u32, u32)> {
    let (_, version) = driver_info.split_once("Mesa ")?;
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_good_llvmpipe_has_no_loop_limit() {
        for (name, driver, expected) in [
            ("llvmpipe (LLVM 15.0.6, 256 bits)", "Mesa 22.3.6 (LLVM 15.0.6)", Some(65_535)),
            ("llvmpipe", "Mesa 26.1.9-1", Some(65_535)),
            ("llvmpipe", "", Some(65_535)),
            ("llvmpipe", "Mesa 26.2.0 (LLVM 21.1.0)", None),
            ("llvmpipe", "Mesa 27.0.0-devel", None),
            ("AMD Radeon (RADV)", "Mesa 22.3.6", None),
        ] {
            assert_eq!(max_loop_trips(name, driver), expected, "{name}, {driver}");
        }
    }
}
