//! Finds adapters, ranks them and describes them.

use streamloom_device_api::adapter::{assume_integrated, assume_software, max_loop_trips};
use streamloom_device_api::{DeviceInfo, Error, Result};
use wgpu::{Adapter, AdapterInfo, DeviceType, Features};

/// Lists the usable devices, best first: discrete, integrated, then software.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(adapters()?.iter().map(describe).collect())
}

pub(crate) fn adapters() -> Result<Vec<Adapter>> {
    let mut adapters = Vec::new();
    if !wgpu::Instance::enabled_backend_features().is_empty() {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.backends = wgpu::Backends::PRIMARY;
        // wgpu's default turns the validation layers on in debug builds.
        descriptor.flags = wgpu::InstanceFlags::empty();
        let instance = wgpu::Instance::new(descriptor.with_env());
        adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    }
    adapters.retain(|adapter| adapter.features().contains(Features::IMMEDIATES));
    let infos: Vec<_> = adapters.iter().map(Adapter::get_info).collect();
    if infos.is_empty() {
        return Err(Error::Unavailable(
            "no Vulkan, Metal or Direct3D 12 device found; install your GPU's driver, or on Linux \
             the packages `libvulkan1` and `mesa-vulkan-drivers`"
                .into(),
        ));
    }
    Ok(rank(&infos).into_iter().map(|index| adapters[index].clone()).collect())
}

/// The indices of `infos`, best first, with each card once.
fn rank(infos: &[AdapterInfo]) -> Vec<usize> {
    let mut kept: Vec<usize> = Vec::new();
    for (index, info) in infos.iter().enumerate() {
        if !kept.iter().any(|&other| same_card(info, &infos[other])) {
            kept.push(index);
        }
    }
    kept.sort_by_key(|&index| match infos[index].device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    kept
}

/// Whether two adapters are one card, seen through two drivers or two APIs.
fn same_card(a: &AdapterInfo, b: &AdapterInfo) -> bool {
    let same_model = (a.vendor, a.device) == (b.vendor, b.device);
    let same_slot = !a.device_pci_bus_id.is_empty() && a.device_pci_bus_id == b.device_pci_bus_id;
    same_model && (same_slot || a.backend != b.backend)
}

pub(crate) fn describe(adapter: &Adapter) -> DeviceInfo {
    let identity = adapter.get_info();
    let real = adapter.limits();
    let mut info = DeviceInfo::webgpu();
    let limits = &mut info.limits;
    limits.max_allocation = real.max_buffer_size & !15;
    limits.max_binding = real.max_storage_buffer_binding_size.min(real.max_buffer_size) & !15;
    limits.max_bindings = (real.max_storage_buffers_per_shader_stage)
        .min(real.max_bindings_per_bind_group)
        .min(real.max_buffers_and_acceleration_structures_per_shader_stage);
    limits.max_scalars = real.max_immediate_size / 4;
    limits.alignment = real.min_storage_buffer_offset_alignment.max(16).into();
    limits.max_grid = [real.max_compute_workgroups_per_dimension; 3];
    limits.max_block_threads =
        real.max_compute_invocations_per_workgroup.min(real.max_compute_workgroup_size_x);
    limits.max_block = [
        real.max_compute_workgroup_size_x,
        real.max_compute_workgroup_size_y,
        real.max_compute_workgroup_size_z,
    ];
    limits.max_shared_bytes = real.max_compute_workgroup_storage_size;
    limits.max_loop_trips = max_loop_trips(&identity.name, &identity.driver_info);
    limits.int64 = adapter.features().contains(Features::SHADER_INT64);
    // The functions of float64 that WGSL lacks work on its bits.
    limits.float64 = limits.int64 && adapter.features().contains(Features::SHADER_F64);
    limits.float_controls = crate::float_controls::are_present(adapter, limits.float64);

    // No API tells a GPU's size, so the baseline stands for a discrete one.
    match identity.device_type {
        DeviceType::Cpu => assume_software(&mut info),
        DeviceType::IntegratedGpu => assume_integrated(&mut info),
        _ => {}
    }
    info.name = identity.name;
    info
}

#[cfg(test)]
mod tests {
    use wgpu::Backend;

    use super::*;

    #[test]
    fn each_card_is_listed_once_and_the_best_first() {
        let card = |device_type, backend, device, slot: &str| AdapterInfo {
            device,
            device_pci_bus_id: slot.into(),
            ..AdapterInfo::new(device_type, backend)
        };
        let infos = [
            card(DeviceType::Cpu, Backend::Vulkan, 0, ""),
            card(DeviceType::IntegratedGpu, Backend::Vulkan, 1, "00:02"),
            card(DeviceType::DiscreteGpu, Backend::Vulkan, 2, "01:00"),
            card(DeviceType::DiscreteGpu, Backend::Vulkan, 2, "02:00"),
            card(DeviceType::DiscreteGpu, Backend::Vulkan, 2, "01:00"),
            card(DeviceType::DiscreteGpu, Backend::Dx12, 2, ""),
        ];
        assert_eq!(rank(&infos), [2, 3, 1, 0]);
    }
}
