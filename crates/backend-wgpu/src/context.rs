//! The wgpu device and queue, behind calls that return errors where wgpu would panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use streamloom_device_api::callbacks::Callbacks;
use streamloom_device_api::{DeviceInfo, Error, Result, check};
use wgpu::{ErrorFilter, Features, PollError, PollType};

use crate::adapter;

/// A batch that the queue has accepted. Batches finish in the order of their serial numbers.
#[derive(Clone)]
pub(crate) struct Submission {
    pub(crate) serial: u64,
    index: wgpu::SubmissionIndex,
}

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) info: DeviceInfo,
    /// wgpu runs its own callbacks only inside a poll, and a caller may never poll.
    pub(crate) callbacks: Callbacks,
    submitted: Mutex<u64>,
    lost: Arc<OnceLock<Error>>,
}

impl Context {
    pub(crate) fn open(adapter: &wgpu::Adapter) -> Result<Self> {
        let info = adapter::describe(adapter);
        let mut wanted = Features::IMMEDIATES
            | Features::SHADER_INT64
            | Features::SHADER_F64
            | Features::TIMESTAMP_QUERY;
        // Only SPIR-V keeps its bindings when it is passed through.
        wanted.set(
            Features::PASSTHROUGH_SHADERS,
            adapter.get_info().backend == wgpu::Backend::Vulkan,
        );
        let (device, queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
            required_features: adapter.features() & wanted,
            required_limits: adapter.limits(),
            // Plans ask for a few large buffers, so large blocks would only be slack.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        }))
        .map_err(|error| Error::Unavailable(format!("cannot open {}: {error}", info.name)))?;

        let lost = Arc::new(OnceLock::new());
        let cell = lost.clone();
        device.set_device_lost_callback(move |_, message| {
            cell.get_or_init(|| Error::Lost(message));
        });
        // An error outside every scope has no call to blame, so nothing after it can be trusted.
        let cell = lost.clone();
        device.on_uncaptured_error(Arc::new(move |error| {
            cell.get_or_init(|| Error::Lost(error.to_string()));
        }));
        Ok(Self {
            device,
            queue,
            info,
            callbacks: Callbacks::default(),
            submitted: Mutex::new(0),
            lost,
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(crate) fn takes_spirv(&self) -> bool {
        self.device.features().contains(Features::PASSTHROUGH_SHADERS)
    }

    /// Loses the device, and returns the first cause.
    pub(crate) fn lose(&self, error: Error) -> Error {
        self.lost.get_or_init(|| error).clone()
    }

    /// Checks that a handle made by `owner` may be used here.
    pub(crate) fn owns(&self, owner: &Self, what: &str) -> Result<()> {
        if std::ptr::eq(self, owner) {
            return Ok(());
        }
        Err(Error::Unsupported(format!("a wgpu device cannot use {what} of another device")))
    }

    /// Runs wgpu calls, and gives the first error that they raise to `blame`.
    pub(crate) fn catch<T>(
        &self,
        calls: impl FnOnce() -> T,
        blame: impl FnOnce(wgpu::Error) -> Error,
    ) -> Result<T> {
        self.check()?;
        let validation = self.device.push_error_scope(ErrorFilter::Validation);
        let internal = self.device.push_error_scope(ErrorFilter::Internal);
        let memory = self.device.push_error_scope(ErrorFilter::OutOfMemory);
        let value = calls();
        let errors = [memory, internal, validation].map(|scope| pollster::block_on(scope.pop()));
        self.check()?;
        errors.into_iter().flatten().next().map_or(Ok(value), |error| Err(blame(error)))
    }

    /// Submits the commands that `encode` writes as one batch.
    pub(crate) fn submit(
        &self,
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<Submission> {
        let calls = || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encode(&mut encoder);
            let commands = encoder.finish();
            let mut submitted = self.submitted.lock();
            *submitted += 1;
            self.queue.submit([commands]).map(|index| Submission { serial: *submitted, index })
        };
        let submission = self.catch(calls, driver_error)?;
        submission.ok_or_else(|| Error::Driver("wgpu refused a submission".into()))
    }

    /// Whether `submission` is done, after waiting at most `timeout` for it.
    pub(crate) fn wait(&self, submission: &Submission, timeout: Option<Duration>) -> Result<bool> {
        self.poll(PollType::Wait { submission_index: Some(submission.index.clone()), timeout })
    }

    /// Lets wgpu retire finished work and map buffers. False means that a wait timed out.
    pub(crate) fn poll(&self, how: PollType) -> Result<bool> {
        self.check()?;
        // wgpu's only way to report a device lost during a poll is to panic.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.device.poll(how)))
            .map_err(|panic| self.lose(check::panicked("wgpu", &*panic)))?;
        self.check()?;
        match outcome {
            Ok(_) => Ok(true),
            Err(PollError::Timeout) => Ok(false),
            Err(error) => Err(driver_error(error)),
        }
    }
}

pub(crate) fn driver_error(error: impl std::fmt::Display) -> Error {
    Error::Driver(format!("wgpu: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_returned_and_a_loss_is_sticky() {
        let Ok(adapters) = adapter::adapters() else {
            return eprintln!("skipped: there is no wgpu device");
        };
        let context = Context::open(&adapters[0]).unwrap();
        let unusable = wgpu::BufferDescriptor {
            label: None,
            size: 16,
            usage: wgpu::BufferUsages::empty(),
            mapped_at_creation: false,
        };
        let buffer = context.catch(|| context.device.create_buffer(&unusable), driver_error);
        assert!(matches!(buffer, Err(Error::Driver(_))), "{buffer:?}");

        let submission = context.submit(|_| {}).unwrap();
        assert_eq!(context.wait(&submission, None), Ok(true));
        context.device.destroy();
        assert!(matches!(context.wait(&submission, None), Err(Error::Lost(_))));
        assert!(matches!(context.submit(|_| {}), Err(Error::Lost(_))));
    }
}
