//! The loader, and an instance made with it.

use ash::vk;
use streamloom_device_api::{Error, Result};

pub(crate) struct Instance {
    pub(crate) raw: ash::Instance,
    /// Keeps the library loaded.
    _loader: ash::Entry,
}

/// The error for a machine with nothing to run on.
pub(crate) fn unavailable(why: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!(
        "no Vulkan 1.2 device found ({why}); install your GPU's driver, or on Linux the packages \
         `libvulkan1` and `mesa-vulkan-drivers`"
    ))
}

impl Instance {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: the system's loader is trusted to initialise soundly, and outlives all that it makes.
        let loader = unsafe { ash::Entry::load() }.map_err(unavailable)?;
        // The highest version whose structures are used. A device may have an earlier one.
        let application = vk::ApplicationInfo::default()
            .engine_name(c"Streamloom")
            .api_version(vk::API_VERSION_1_3);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: no layer or extension is asked for. A loader for Vulkan 1.0 refuses the version.
        let raw = unsafe { loader.create_instance(&info, None) }.map_err(|code| match code {
            vk::Result::ERROR_INCOMPATIBLE_DRIVER => unavailable("the loader has no driver"),
            code => unavailable(format_args!("{code:?}")),
        })?;
        Ok(Self { raw, _loader: loader })
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: a context owns its instance, and destroys its device first.
        unsafe { self.raw.destroy_instance(None) };
    }
}
