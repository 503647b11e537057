//! Finds the physical devices, ranks them and describes them.

use std::cmp::Reverse;
use std::ffi::CStr;

use ash::vk::{self, PhysicalDeviceType as Type};
use streamloom_device_api::{DeviceInfo, Result, adapter};

use crate::instance::{Instance, unavailable};

/// Some drivers allow a million buffers in a kernel, far more than they compile in good time.
const MAX_BINDINGS: u32 = 64;
const MAX_SCALARS: u32 = 256;

/// A device that has all that the backend needs.
pub(crate) struct Physical {
    pub(crate) raw: vk::PhysicalDevice,
    pub(crate) info: DeviceInfo,
    /// The optional features that it has and kernels may use.
    pub(crate) features: vk::PhysicalDeviceFeatures,
    /// The index of the queue family to use.
    pub(crate) family: u32,
    pub(crate) queues: u32,
    /// How many bits of a timestamp count, which is none if there are no timestamps.
    pub(crate) tick_bits: u32,
    pub(crate) tick_ns: f64,
    /// Changes whenever the driver's pipeline caches stop being compatible.
    pub(crate) cache_id: u128,
    kind: Type,
    /// The same for one card under two drivers.
    card: [u8; vk::UUID_SIZE],
}

/// The usable devices, best first, with each card once.
pub(crate) fn list(instance: &Instance) -> Result<Vec<Physical>> {
    // SAFETY: the instance is live.
    let all = unsafe { instance.raw.enumerate_physical_devices() };
    let all = all.map_err(|code| unavailable(format_args!("{code:?}")))?;
    let mut usable: Vec<Physical> = Vec::new();
    for device in all.into_iter().filter_map(|raw| Physical::query(&instance.raw, raw)) {
        if !usable.iter().any(|known| known.card == device.card && known.card != [0; 16]) {
            usable.push(device);
        }
    }
    usable.sort_by_key(|device| match device.kind {
        Type::DISCRETE_GPU => 0,
        Type::INTEGRATED_GPU => 1,
        Type::CPU => 3,
        _ => 2,
    });
    if usable.is_empty() {
        return Err(unavailable("no driver has one"));
    }
    Ok(usable)
}

pub(crate) fn has_gpu(instance: &Instance) -> bool {
    // SAFETY: the instance is live.
    let all = unsafe { instance.raw.enumerate_physical_devices() }.unwrap_or_default();
    // SAFETY: the instance listed the device.
    let kind = |raw| unsafe { instance.raw.get_physical_device_properties(raw) }.device_type;
    all.into_iter().any(|raw| kind(raw) != Type::CPU)
}

impl Physical {
    fn query(instance: &ash::Instance, raw: vk::PhysicalDevice) -> Option<Self> {
        // SAFETY: the instance listed `raw`.
        let (core, features, families, memory) = unsafe {
            (
                instance.get_physical_device_properties(raw),
                instance.get_physical_device_features(raw),
                instance.get_physical_device_queue_family_properties(raw),
                instance.get_physical_device_memory_properties(raw),
            )
        };
        // Timeline semaphores are a required part of 1.2.
        if core.api_version < vk::API_VERSION_1_2 {
            return None;
        }
        let family = best_family(&families)?;

        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut v13 = vk::PhysicalDeviceVulkan13Properties::default().max_buffer_size(u64::MAX);
        let mut all =
            vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12);
        if core.api_version >= vk::API_VERSION_1_3 {
            all = all.push_next(&mut v13);
        }
        // SAFETY: the device's version has each structure of the chain.
        unsafe { instance.get_physical_device_properties2(raw, &mut all) };

        let heaps = memory.memory_heaps_as_slice().iter();
        let local = heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        let largest = local.map(|heap| heap.size).max()?;
        let max_allocation = largest.min(v11.max_memory_allocation_size).min(v13.max_buffer_size);
        let mut info = describe(&core, max_allocation);
        info.limits.max_loop_trips =
            adapter::max_loop_trips(&info.name, &text(v12.driver_info_as_c_str().ok()));
        info.limits.int64 = features.shader_int64 == vk::TRUE;
        // The functions of float64 that WGSL lacks work on its bits.
        info.limits.float64 = info.limits.int64 && features.shader_float64 == vk::TRUE;
        info.limits.float_controls = v12.shader_signed_zero_inf_nan_preserve_float32 == vk::TRUE
            && (v12.shader_signed_zero_inf_nan_preserve_float64 == vk::TRUE
                || !info.limits.float64);
        Some(Self {
            raw,
            features: vk::PhysicalDeviceFeatures::default()
                .shader_int64(info.limits.int64)
                .shader_float64(info.limits.float64),
            info,
            family: family as u32,
            queues: families[family].queue_count,
            tick_bits: families[family].timestamp_valid_bits,
            tick_ns: core.limits.timestamp_period.into(),
            cache_id: u128::from_be_bytes(core.pipeline_cache_uuid),
            kind: core.device_type,
            card: v11.device_uuid,
        })
    }
}

fn text(name: Option<&CStr>) -> String {
    name.unwrap_or_default().to_string_lossy().into()
}

/// Of the families that compute, one with timestamps, and then the first with the most queues.
fn best_family(families: &[vk::QueueFamilyProperties]) -> Option<usize> {
    let computes = |&index: &usize| families[index].queue_flags.contains(vk::QueueFlags::COMPUTE);
    (0..families.len()).filter(computes).min_by_key(|&index| {
        (families[index].timestamp_valid_bits == 0, Reverse(families[index].queue_count))
    })
}

fn describe(core: &vk::PhysicalDeviceProperties, max_allocation: u64) -> DeviceInfo {
    // Core Vulkan does not tell a GPU's size, so WebGPU's baseline stands for a discrete one.
    let real = &core.limits;
    let mut info = DeviceInfo::webgpu();
    info.backend = "vulkan";
    info.name = text(core.device_name_as_c_str().ok());
    let limits = &mut info.limits;
    limits.max_allocation = max_allocation & !15;
    limits.max_binding = max_allocation.min(real.max_storage_buffer_range.into()) & !15;
    limits.max_bindings = MAX_BINDINGS
        .min(real.max_per_stage_descriptor_storage_buffers)
        .min(real.max_descriptor_set_storage_buffers)
        .min(real.max_per_stage_resources);
    limits.max_scalars = MAX_SCALARS.min(real.max_push_constants_size / 4);
    limits.alignment = real.min_storage_buffer_offset_alignment.max(16);
    limits.max_grid = real.max_compute_work_group_count.map(|count| count.min(i32::MAX as u32));
    limits.max_block = real.max_compute_work_group_size;
    limits.max_block_threads = real.max_compute_work_group_invocations.min(limits.max_block[0]);
    limits.max_shared_bytes = real.max_compute_shared_memory_size;
    // A GPU overlaps the kernels between two barriers, even on one queue.
    limits.concurrent_streams = core.device_type != Type::CPU;
    match core.device_type {
        Type::CPU => adapter::assume_software(&mut info),
        Type::INTEGRATED_GPU => adapter::assume_integrated(&mut info),
        _ => {}
    }
    info
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_family_computes_and_has_timestamps_and_many_queues() {
        let family = |queue_flags, timestamp_valid_bits, queue_count| vk::QueueFamilyProperties {
            queue_flags,
            timestamp_valid_bits,
            queue_count,
            ..Default::default()
        };
        let compute = vk::QueueFlags::COMPUTE;
        let transfer = vk::QueueFlags::TRANSFER;
        let families = [
            family(transfer, 64, 9),
            family(compute, 0, 8),
            family(compute, 64, 1),
            family(compute, 64, 4),
        ];
        let best = [1, 2, 3, 4].map(|count| best_family(&families[..count]));
        assert_eq!(best, [None, Some(1), Some(2), Some(3)]);
    }
}
