//! Puts one run of a pipeline together.

use super::callbacks::{Callbacks, Hook, Source};
use super::{Pipeline, Progress, Stopped, Turn, schedule};
use crate::{Outputs, Result};

/// A run of a [`Pipeline`] that is being put together. All its functions are called on
/// the thread that calls [`run`](Self::run), and nothing is queued while one of them blocks.
#[must_use = "nothing happens until `run`"]
pub struct Feed<'a> {
    pipeline: &'a mut Pipeline,
    source: Source<'a>,
    count: u64,
    before: Option<Hook<'a>>,
    after: Option<Hook<'a>>,
}

impl<'a> Feed<'a> {
    pub(super) fn new(pipeline: &'a mut Pipeline, source: Source<'a>) -> Self {
        Self { pipeline, source, count: u64::MAX, before: None, after: None }
    }

    /// Stops after this many iterations, unless the sequence ends first.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// Calls `hook` each time a stage is free to be queued. Its transfers and fences hold back that
    /// very iteration of the stage.
    pub fn before_stage(self, hook: impl FnMut(&mut Turn<'_>) -> Result<()> + 'a) -> Self {
        Self { before: Some(Box::new(hook)), ..self }
    }

    /// Calls `hook` each time a stage has been queued. Its transfers follow that work, and they and its
    /// fences hold back the stage's next iteration.
    pub fn after_stage(self, hook: impl FnMut(&mut Turn<'_>) -> Result<()> + 'a) -> Self {
        Self { after: Some(Box::new(hook)), ..self }
    }

    /// Runs the iterations, and gives `sink` the number and outputs of each, in order. Nothing is in
    /// flight when this returns.
    pub fn run(self, sink: impl FnMut(u64, Outputs) -> Result<()>) -> Result<Progress, Stopped> {
        let Self { pipeline, mut source, count, mut before, mut after } = self;
        fn lend<'h>(hook: &'h mut Hook<'_>) -> Hook<'h> {
            Box::new(hook)
        }
        let Pipeline { layout, engines, next_run } = pipeline;
        schedule::run(
            layout,
            engines,
            next_run,
            Callbacks {
                source: Box::new(&mut source),
                count,
                before: before.as_mut().map(lend),
                after: after.as_mut().map(lend),
                sink: Box::new(sink),
            },
        )
    }
}
