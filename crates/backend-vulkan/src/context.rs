//! The logical device and its queues, which every handle keeps alive.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ash::prelude::VkResult;
use ash::vk;
use gpu_allocator::AllocationSizes;
use gpu_allocator::vulkan::{Allocator, AllocatorCreateDesc};
use parking_lot::Mutex;
use streamloom_device_api::callbacks::Callbacks;
use streamloom_device_api::{Error, Result};

use crate::instance::Instance;
use crate::physical::{self, Physical};

/// Each queue costs memory and time to open, and few GPUs run more than this many at once.
const MAX_QUEUES: usize = 4;

/// Plans ask for a few large buffers, which get blocks of their own. Larger shared blocks would
/// only be slack.
const DEVICE_BLOCK: u64 = 16 << 20;
const HOST_BLOCK: u64 = 4 << 20;

/// Its fields are dropped in order: the memory, then the device, then the instance.
pub(crate) struct Context {
    pub(crate) allocator: Mutex<Allocator>,
    pub(crate) device: Logical,
    _instance: Instance,
    pub(crate) physical: Physical,
    pub(crate) callbacks: Callbacks,
    queues: Vec<Mutex<vk::Queue>>,
    next_queue: AtomicUsize,
    lost: OnceLock<Error>,
}

pub(crate) struct Logical(ash::Device);

impl std::ops::Deref for Logical {
    type Target = ash::Device;

    fn deref(&self) -> &ash::Device {
        &self.0
    }
}

impl Drop for Logical {
    fn drop(&mut self) {
        // SAFETY: every object of the device holds the context, and so does all work in flight.
        unsafe { self.0.destroy_device(None) };
    }
}

impl Context {
    pub(crate) fn open(index: usize) -> Result<Self> {
        let instance = Instance::new()?;
        let all = physical::list(&instance)?;
        let count = all.len();
        let physical = all.into_iter().nth(index).ok_or_else(|| {
            Error::Unavailable(format!("there is no Vulkan device {index}; found {count}"))
        })?;
        let refused =
            |why| Error::Unavailable(format!("cannot open {}: {why}", physical.info.name));

        let priorities = &[1.0; MAX_QUEUES][..MAX_QUEUES.min(physical.queues as usize)];
        let families = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(physical.family)
            .queue_priorities(priorities)];
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);
        // Robust buffer access stays off: whoever launches a kernel vouches for its accesses.
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&families)
            .enabled_features(&physical.features)
            .push_next(&mut v12);
        // SAFETY: the physical device is this instance's, and has these queues and features.
        let device = unsafe { instance.raw.create_device(physical.raw, &info, None) };
        let device = Logical(device.map_err(|code| refused(format!("{code:?}")))?);
        // SAFETY: the device was created with this many queues of the family.
        let queue = |index| Mutex::new(unsafe { device.get_device_queue(physical.family, index) });
        let queues = (0..priorities.len() as u32).map(queue).collect();
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: instance.raw.clone(),
            device: device.0.clone(),
            physical_device: physical.raw,
            debug_settings: Default::default(),
            buffer_device_address: false,
            allocation_sizes: AllocationSizes::new(DEVICE_BLOCK, HOST_BLOCK),
        });
        Ok(Self {
            allocator: Mutex::new(allocator.map_err(|error| refused(error.to_string()))?),
            device,
            _instance: instance,
            physical,
            callbacks: Callbacks::default(),
            queues,
            next_queue: AtomicUsize::new(0),
            lost: OnceLock::new(),
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Loses the device, and returns the first cause.
    pub(crate) fn lose(&self, error: Error) -> Error {
        self.lost.get_or_init(|| error).clone()
    }

    /// Turns the result of the Vulkan function `name` into ours, and notes a loss.
    pub(crate) fn outcome<T>(&self, name: &str, result: VkResult<T>) -> Result<T> {
        result.map_err(|code| {
            let text = format!("{name} failed with {code:?}");
            match code {
                vk::Result::ERROR_DEVICE_LOST => self.lose(Error::Lost(text)),
                _ => Error::Driver(text),
            }
        })
    }

    /// Checks that a handle made by `owner` may be used here.
    pub(crate) fn owns(&self, owner: &Self, what: &str) -> Result<()> {
        if std::ptr::eq(self, owner) {
            return Ok(());
        }
        Err(Error::Unsupported(format!("a Vulkan device cannot use {what} of another device")))
    }

    /// The queue that `choice` names, which is first made the next one in turn if it names none.
    pub(crate) fn queue(&self, choice: &mut Option<usize>) -> &Mutex<vk::Queue> {
        let next = || self.next_queue.fetch_add(1, Relaxed) % self.queues.len();
        &self.queues[*choice.get_or_insert_with(next)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loss_is_sticky() {
        let Ok(context) = Context::open(0) else {
            return eprintln!("skipped: there is no Vulkan device");
        };
        let fail = |code| context.outcome::<()>("vkQueueSubmit", Err(code));
        assert!(matches!(fail(vk::Result::ERROR_OUT_OF_HOST_MEMORY), Err(Error::Driver(_))));
        assert_eq!(context.check(), Ok(()));
        let lost = Err(Error::Lost("vkQueueSubmit failed with ERROR_DEVICE_LOST".into()));
        assert_eq!(fail(vk::Result::ERROR_DEVICE_LOST), lost);
        assert_eq!(context.check(), lost);
    }
}
