//! Pairs each prologue of a user's kernel with its epilogue.

use std::sync::Arc;

use streamloom_device_api::DeviceInfo;
use streamloom_plan::Hooks;

use crate::{Error, ErrorKind, Result};

/// The hooks whose prologue has run, for a session or for one frame. Dropping it runs their epilogues,
/// last first.
#[derive(Default)]
pub(crate) struct ActiveHooks {
    hooks: Vec<Arc<dyn Hooks>>,
    frame: Option<u64>,
}

impl ActiveHooks {
    /// Hooks that several kernels share get one prologue.
    pub fn session(
        hooks: impl Iterator<Item = Arc<dyn Hooks>>,
        device: &DeviceInfo,
    ) -> Result<Self> {
        let mut active = Self::default();
        for hook in hooks {
            if !active.contains(&hook) {
                hook.session_prologue(device).map_err(failed)?;
                active.hooks.push(hook);
            }
        }
        Ok(active)
    }

    pub fn is_empty(&self) -> bool {
        self.hooks.is_empty()
    }

    pub fn contains(&self, hook: &Arc<dyn Hooks>) -> bool {
        self.hooks.iter().any(|other| Arc::ptr_eq(other, hook))
    }

    pub fn frame(&self, frame: u64) -> Result<Self> {
        let mut active = Self { hooks: Vec::new(), frame: Some(frame) };
        for hook in &self.hooks {
            hook.frame_prologue(frame).map_err(failed)?;
            active.hooks.push(hook.clone());
        }
        Ok(active)
    }
}

fn failed(cause: String) -> Error {
    Error::new(ErrorKind::Device, format!("a kernel's prologue failed: {cause}"))
}

impl Drop for ActiveHooks {
    fn drop(&mut self) {
        while let Some(hook) = self.hooks.pop() {
            self.frame.map_or_else(|| hook.session_epilogue(), |frame| hook.frame_epilogue(frame));
        }
    }
}
