//! What a hook may do between two iterations of a stage.

use std::fmt;
use std::sync::mpsc::Sender;

use streamloom_graph::Tensor;
use streamloom_graph::stages::Home;

use super::layout::Layout;
use crate::{Error, ErrorKind, Result};

/// How a fence ended.
pub(super) struct Signal {
    pub stage: usize,
    pub outcome: Result<()>,
}

/// A copy to or from a variable, which is given by its position on its device.
pub(super) enum Transfer {
    Up(usize, Tensor),
    Down(usize, Box<dyn FnOnce(Tensor)>),
}

/// A stage of one iteration, just before or just after it is queued.
///
/// Transfers run on streams of their own, in the order in which they are asked for. They
/// take only a variable that no other stage touches.
pub struct Turn<'a> {
    layout: &'a Layout,
    signals: &'a Sender<Signal>,
    stage: usize,
    iteration: u64,
    pub(super) transfers: Vec<Transfer>,
    pub(super) fences: usize,
    pub(super) ends: bool,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        layout: &'a Layout,
        signals: &'a Sender<Signal>,
        stage: usize,
        iteration: u64,
    ) -> Self {
        Self { layout, signals, stage, iteration, transfers: Vec::new(), fences: 0, ends: false }
    }

    /// The stage, from 0.
    pub fn stage(&self) -> usize {
        self.stage
    }

    /// The iteration, from 0 in each run.
    pub fn iteration(&self) -> u64 {
        self.iteration
    }

    /// Copies `value` into a variable.
    pub fn upload(&mut self, variable: &str, value: Tensor) -> Result<()> {
        let home = self.own(variable, Some(&value))?;
        self.transfers.push(Transfer::Up(home, value));
        Ok(())
    }

    /// Copies a variable to the host, and gives it to `then` when it arrives, on the run's thread. If
    /// the iteration is by then known to be undone, `then` is dropped instead.
    pub fn download(&mut self, variable: &str, then: impl FnOnce(Tensor) + 'static) -> Result<()> {
        let home = self.own(variable, None)?;
        self.transfers.push(Transfer::Down(home, Box::new(then)));
        Ok(())
    }

    /// Keeps this stage from being queued again until the fence is signalled. Other stages go on, as far
    /// as they can without it. A fence lapses when the run ends.
    pub fn fence(&mut self) -> Fence {
        self.fences += 1;
        Fence { stage: self.stage, signals: Some(self.signals.clone()) }
    }

    /// Ends the sequence, which is not an error. Earlier iterations are delivered. This one goes no
    /// further, and later ones are undone.
    pub fn end(&mut self) {
        self.ends = true;
    }

    fn own(&self, name: &str, value: Option<&Tensor>) -> Result<usize> {
        let Home { index, users, .. } = self.layout.home(name, value)?;
        let stage = self.stage;
        if users.iter().eq([&stage]) {
            return Ok(*index);
        }
        let users = Vec::from_iter(users);
        let message = format!(
            "stage {stage} can transfer only a variable of its own, and `{name}` is used by stages {users:?}"
        );
        Err(Error::new(ErrorKind::Invalid, message))
    }
}

/// Holds a stage back until work outside the pipeline is done. It can be sent to any thread, and
/// signalling it never blocks. Dropping it unsignalled fails the iteration that it holds back.
#[must_use = "a fence that is dropped fails the run"]
pub struct Fence {
    stage: usize,
    signals: Option<Sender<Signal>>,
}

impl Fence {
    /// Lets the stage go on.
    pub fn signal(mut self) {
        self.send(Ok(()));
    }

    /// Fails the iteration that it holds back.
    pub fn fail(mut self, error: Error) {
        self.send(Err(error));
    }

    fn send(&mut self, outcome: Result<()>) {
        if let Some(signals) = self.signals.take() {
            // Nobody listens once the run is over.
            let _ = signals.send(Signal { stage: self.stage, outcome });
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        self.send(Err(Error::new(
            ErrorKind::Invalid,
            "a fence was dropped before it was signalled",
        )));
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fence").field("stage", &self.stage).finish_non_exhaustive()
    }
}
