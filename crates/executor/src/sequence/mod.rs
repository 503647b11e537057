//! State that one step of a model hands to the next, on the device.

mod start;
mod step;

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use streamloom_graph::{Carry, Tensor};

pub use self::step::Step;
use crate::device_tensor::BufferId;
use crate::flight::AnyFlight;
use crate::inputs::check_type;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Outputs, Result, Session};

/// One tensor for each thing that is carried, with any axis that grows first. There is none at the start.
type States = Vec<Option<DeviceTensor>>;

/// The steps of one text, stream or other sequence, with the state that they carry.
///
/// State stays on the device, and counts against the session's memory budget. What grows is appended to
/// where it lies. A clone is cheap: it shares the state, and the first of the two to take a step copies it.
pub struct Sequence {
    session: Arc<Session>,
    /// As the last step that was submitted will leave them.
    states: States,
    /// The steps that are not known to have succeeded, the oldest first, each with the states before it.
    unsettled: VecDeque<(Arc<dyn AnyFlight>, States)>,
    /// A token for each buffer of its own making that it can still reach. Clones share the tokens, so
    /// whoever alone has one may write after the state in that buffer.
    claims: HashMap<BufferId, Arc<()>>,
}

impl Sequence {
    /// One that has taken no step.
    #[doc(hidden)]
    pub fn new(session: Arc<Session>) -> Self {
        let states = vec![None; session.signature().carried.len()];
        Self { session, states, unsettled: VecDeque::new(), claims: HashMap::new() }
    }

    /// Takes a step. It is given every input that is not carried, and gives every output that is not.
    ///
    /// State starts as zeros, and empty along the axis that grows. If the step fails, it is as it was.
    pub fn run(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyTensor>)>,
    ) -> Result<Outputs> {
        self.step().inputs(inputs).run()
    }

    /// Starts putting together a step that is submitted with no wait, or that leaves outputs on the device.
    pub fn step(&mut self) -> Step<'_> {
        Step::new(self)
    }

    /// How far the state has grown: the least length of all that grows, or 0 if nothing does. Steps that
    /// are still under way count.
    pub fn len(&self) -> usize {
        let states = self.carried().iter().zip(self.standing(false));
        let growing = states.filter(|(carry, _)| carry.axis.is_some());
        growing.map(|(_, state)| state.as_ref().map_or(0, |it| it.shape[0])).min().unwrap_or(0)
    }

    /// Whether [`len`](Self::len) is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Cuts the state back to its first `len` entries, so that the next step continues from there.
    ///
    /// It is an error if there are fewer, or if any state does not grow, since that keeps no past.
    pub fn truncate(&mut self, len: usize) -> Result<()> {
        if let Some(Carry { input, .. }) = self.carried().iter().find(|it| it.axis.is_none()) {
            return Err(invalid(format!(
                "`{input}` does not grow, so it cannot be cut back; keep a clone of the sequence instead"
            )));
        }
        self.settle(true);
        if len > self.len() {
            return Err(invalid(format!("a sequence of {} cannot be cut to {len}", self.len())));
        }
        self.states.iter_mut().flatten().for_each(|state| state.shape[0] = len);
        Ok(())
    }

    /// Forgets every step, and gives the state's memory back to the session.
    pub fn reset(&mut self) {
        self.settle(true);
        self.states.fill(None);
        self.claims.clear();
    }

    /// What the next step will get as the carried input `name`, unless it is yet to start as zeros.
    pub fn state(&self, name: &str) -> Result<Option<Tensor>> {
        let position = self.find(name)?;
        let Some(state) = &self.standing(true)[position] else { return Ok(None) };
        let axis = self.carried()[position].axis.unwrap_or(0);
        Ok(Some(self.session.download(state)?.with_axis_moved(0, axis)?))
    }

    /// Sets what the next step will get as the carried input `name`.
    pub fn set_state(&mut self, name: &str, value: &Tensor) -> Result<()> {
        let position = self.find(name)?;
        let carry = &self.carried()[position];
        let port = self.session.signature().port(name).expect("what is carried is an input");
        check_type(port, value.dtype())?;
        let axis = carry.axis.unwrap_or(0);
        let mut declared = port.clone();
        if carry.axis.is_some() {
            declared.shape[..=axis].rotate_left(1);
        }
        declared.check(value.shape())?;
        let state = self.session.upload(&value.with_axis_moved(axis, 0)?)?;
        self.settle(true);
        let id = state.buffer_id();
        self.states[position] = Some(state);
        self.claims.insert(id, Arc::default());
        self.release_claims();
        Ok(())
    }

    fn carried(&self) -> &[Carry] {
        &self.session.signature().carried
    }

    fn find(&self, name: &str) -> Result<usize> {
        let position = self.carried().iter().position(|carry| carry.input == name);
        position.ok_or_else(|| invalid(format!("no input called `{name}` is carried")))
    }

    /// The states before the first step whose failure has been reported, or else the latest. If it `waits`,
    /// any failure counts.
    fn standing(&self, waits: bool) -> &States {
        // A step that has been waited for has landed all those before it.
        let heard_of = self.unsettled.iter().rposition(|(flight, _)| waits || flight.is_heard_of());
        let mut landed = self.unsettled.iter().take(heard_of.map_or(0, |last| last + 1));
        let failed = landed.find(|(flight, _)| flight.land().is_err());
        failed.map_or(&self.states, |(_, before)| before)
    }

    /// Forgets the steps that have succeeded, and goes back before any whose failure has been waited for.
    /// If it `waits`, none is left.
    ///
    /// A failure that nobody has heard of yet stays, so that the steps after it fail too.
    fn settle(&mut self, waits: bool) {
        let count = self.unsettled.len();
        while let Some((flight, _)) = self.unsettled.front() {
            let Some(outcome) = (if waits { Some(flight.land()) } else { flight.outcome() }) else {
                break;
            };
            let is_heard_of = self.unsettled.iter().any(|(flight, _)| flight.is_heard_of());
            if outcome.is_err() && !waits && !is_heard_of {
                break;
            }
            let (_, before) = self.unsettled.pop_front().expect("it was just seen");
            if outcome.is_err() {
                // The later steps fail too, but may still be writing where the next will.
                self.unsettled.drain(..).for_each(|(flight, _)| _ = flight.land());
                self.states = before;
            }
        }
        if self.unsettled.len() < count {
            self.release_claims();
        }
    }

    /// Gives up the buffers that it can no longer reach.
    fn release_claims(&mut self) {
        let all = self.unsettled.iter().map(|(_, states)| states).chain([&self.states]);
        let mut held = Vec::from_iter(all.flatten().flatten().map(DeviceTensor::buffer_id));
        held.sort_unstable();
        self.claims.retain(|buffer, _| held.binary_search(buffer).is_ok());
    }
}

/// It first waits for the steps that are under way.
impl Clone for Sequence {
    fn clone(&self) -> Self {
        let mut clone = Self {
            session: self.session.clone(),
            states: self.standing(true).clone(),
            unsettled: VecDeque::new(),
            claims: self.claims.clone(),
        };
        clone.release_claims();
        clone
    }
}

/// It waits for the steps that are under way, which may be reading state that a clone would then overwrite.
impl Drop for Sequence {
    fn drop(&mut self) {
        self.settle(true);
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sequence").field("len", &self.len()).finish_non_exhaustive()
    }
}
