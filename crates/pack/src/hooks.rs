//! The user's code that runs when a session or a frame comes and goes.

use streamloom_device_api::DeviceInfo;

/// A kernel's prologues and epilogues. Each prologue that succeeds gets its epilogue, even after an
/// error. One that fails fails the load or the run.
pub trait Hooks: Send + Sync {
    /// Called when a session that uses the kernel is loaded.
    fn session_prologue(&self, _device: &DeviceInfo) -> Result<(), String> {
        Ok(())
    }

    /// Called when that session goes.
    fn session_epilogue(&self) {}

    /// Called before the first run in each frame, which holds what one run at a time needs.
    fn frame_prologue(&self, _frame: u64) -> Result<(), String> {
        Ok(())
    }

    /// Called when that frame goes.
    fn frame_epilogue(&self, _frame: u64) {}
}
