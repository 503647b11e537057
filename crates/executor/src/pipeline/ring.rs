//! What a pipeline keeps from run to run.

use streamloom_device_api::Device;

use super::callbacks::Callbacks;
use super::lanes::Lanes;
use super::layout::Layout;
use super::{Progress, Stopped, schedule};
use crate::engine::{AnyEngine, Engine};

pub(super) struct Ring<D: Device> {
    pub lanes: Lanes<D>,
    pub engines: Vec<Engine<D>>,
    pub layout: Layout,
    /// The number by which listeners will know the next iteration.
    pub next_run: u64,
}

/// A [`Ring`] whose devices' type is erased.
pub(super) trait AnyRing: Send {
    fn layout(&self) -> &Layout;
    fn engines(&self) -> Vec<&dyn AnyEngine>;
    fn run(&mut self, callbacks: Callbacks<'_>) -> Result<Progress, Stopped>;
}

impl<D: Device> AnyRing for Ring<D> {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn engines(&self) -> Vec<&dyn AnyEngine> {
        self.engines.iter().map(|engine| engine as _).collect()
    }

    fn run(&mut self, callbacks: Callbacks<'_>) -> Result<Progress, Stopped> {
        schedule::run(&self.layout, &self.engines, &mut self.lanes, &mut self.next_run, callbacks)
    }
}
