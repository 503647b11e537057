use std::fmt;
use std::sync::Arc;

use crate::plan::Plan;
use crate::{DeviceInfo, Outputs, Port, Result, SessionBuilder, Stats, Tensor, Trace};

/// A model on a device. It runs at any shape, from any number of threads at once.
///
/// The first run at a shape plans it and compiles any kernel not yet seen. The second records it, and
/// later ones replay that. Clones share everything.
#[derive(Clone)]
pub struct Session(pub(crate) Arc<streamloom_executor::Session>);

impl Session {
    /// The default options: the best device at hand, automatic streams, and replay.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    /// Runs the model on inputs given by name, and waits for its outputs.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
    ) -> Result<Outputs> {
        Ok(self.0.run(inputs, false)?.0)
    }

    /// Like [`run`](Self::run), but times every kernel on the device. Such a run is never a replay.
    pub fn trace(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
    ) -> Result<(Outputs, Trace)> {
        let (outputs, trace) = self.0.run(inputs, true)?;
        Ok((outputs, trace.expect("a traced run has a trace")))
    }

    /// The plan for inputs of these shapes. It is made and compiled now if it is not cached, so this
    /// also warms a shape up without running it.
    pub fn plan(
        &self,
        shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Arc<Plan>> {
        self.0.plan(shapes)
    }

    /// What the model takes.
    pub fn inputs(&self) -> &[Port] {
        &self.0.signature().inputs
    }

    /// What the model gives.
    pub fn outputs(&self) -> &[Port] {
        &self.0.signature().outputs
    }

    /// The device that it runs on.
    pub fn device(&self) -> &DeviceInfo {
        self.0.device()
    }

    /// What it has done, and what it holds.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// Frees the memory that runs used and no run is using now. The weights stay.
    pub fn trim(&self) {
        self.0.trim();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("device", &self.device().name)
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish()
    }
}
