//! What a run carries from one action of its flow to the next.

use std::time::Instant;

use streamloom_device_api::{Device, Stream};

use super::Segment;
use super::backup::VariableUse;
use crate::device_tensor::BufferId;
use crate::oversight::Oversight;
use crate::{Result, Trace};

/// The trace of a run so far.
pub(crate) struct RunTrace {
    /// When the run began, from which the spans are measured.
    pub origin: Instant,
    pub trace: Trace,
}

/// What the parts of one run share.
pub(super) struct RunContext<'e, D: Device> {
    pub number: u64,
    /// Those of the graph, or the variant, whose flow is being run.
    pub segments: &'e [Segment<D>],
    /// Taken by the first work that the run queues. The host waits for each part before the next.
    pub after: Option<u64>,
    pub waits: Vec<&'e D::Event>,
    /// The buffers of inputs that may be appended to. Each is taken by the first segment that does.
    pub appendable: Vec<BufferId>,
    pub variables: VariableUse<'e>,
    pub oversight: Oversight,
    pub trace: Option<RunTrace>,
}

impl<D: Device> RunContext<'_, D> {
    pub fn new(number: u64) -> Self {
        Self {
            number,
            segments: &[],
            after: None,
            waits: Vec::new(),
            appendable: Vec::new(),
            variables: VariableUse::default(),
            oversight: Oversight::default(),
            trace: None,
        }
    }

    /// Makes `stream` wait for whatever this run must follow.
    pub fn begin(&mut self, stream: &mut D::Stream) -> Result<()> {
        if let Some(foreign) = self.after.take() {
            // SAFETY: whoever named the stream has vouched for it.
            unsafe { stream.wait_foreign(foreign) }?;
        }
        Ok(self.waits.drain(..).try_for_each(|event| stream.wait(event))?)
    }
}
