//! What a run carries from one action of its flow to the next.

use std::sync::Arc;

use streamloom_device_api::{Device, Stream};

use super::Segment;
use super::backup::Backup;
use super::variables::Lock;
use crate::Result;
use crate::device_tensor::BufferId;
use crate::flight::{AnyFlight, Flight};
use crate::in_flight::Work;
use crate::observe::RunTrace;
use crate::oversight::Oversight;

/// What the parts of one run share.
pub(super) struct RunContext<'e, 'g, D: Device> {
    pub number: u64,
    /// Those of the graph, or the variant, whose flow is being run.
    pub segments: &'g [Segment<D>],
    /// These three are taken by the first work that the run queues. The host waits for each part before
    /// the next.
    pub after_stream: Option<u64>,
    pub after: Vec<Arc<dyn AnyFlight>>,
    /// The flights that write its inputs.
    pub sources: Vec<Arc<dyn AnyFlight>>,
    /// The buffers of inputs that may be appended to. Each is taken by the first segment that does.
    pub appendable: Vec<BufferId>,
    /// Held from the first use of the variables, unless the run's owner orders their uses itself.
    pub lock: Option<Lock<'e>>,
    /// The oldest first.
    pub backups: Vec<Backup>,
    pub oversight: Oversight,
    pub trace: Option<Arc<RunTrace>>,
}

impl<'e, D: Device> RunContext<'e, '_, D> {
    pub fn new(number: u64) -> Self {
        Self {
            number,
            segments: &[],
            after_stream: None,
            after: Vec::new(),
            sources: Vec::new(),
            appendable: Vec::new(),
            lock: None,
            backups: Vec::new(),
            oversight: Oversight::default(),
            trace: None,
        }
    }

    /// The same, with nothing done yet, for a try at the graph that has these `segments`.
    pub fn fork<'g>(&self, segments: &'g [Segment<D>]) -> RunContext<'e, 'g, D> {
        self.trace.iter().for_each(|run| run.trace.lock().clear());
        RunContext {
            segments,
            after_stream: self.after_stream,
            after: self.after.clone(),
            sources: self.sources.clone(),
            appendable: self.appendable.clone(),
            oversight: self.oversight.clone(),
            trace: self.trace.clone(),
            ..RunContext::new(self.number)
        }
    }

    /// Makes `work`, of which nothing is queued yet, wait for whatever this run must follow.
    pub fn begin(&mut self, work: &mut Work<D>) -> Result<()> {
        let stream = work.stream();
        if let Some(foreign) = self.after_stream.take() {
            // SAFETY: whoever named the stream has vouched for it.
            unsafe { stream.wait_foreign(foreign) }?;
        }
        for flight in self.after.iter().chain(&self.sources) {
            Flight::<D>::precede(flight, stream)?;
        }
        self.after.clear();
        work.sources.append(&mut self.sources);
        Ok(())
    }
}
