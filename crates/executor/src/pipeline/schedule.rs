//! Decides what the host does next: queue a stage, take in an iteration, or wait for one.
//!
//! It queues all that it can before it waits. Work can only follow what has been submitted,
//! so a stage behind a fence is simply not queued yet.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use super::callbacks::Callbacks;
use super::changes::Changes;
use super::iteration::{Fault, Iteration, Point};
use super::layout::Layout;
use super::turn::Signal;
use super::{Progress, Stopped, Turn};
use crate::engine::AnyEngine;
use crate::listener::tell;
use crate::{Error, ErrorKind, Result};

/// No one call waits for both the device and a fence, so while a fence is up the device is polled.
const POLL: Duration = Duration::from_micros(200);

/// What a stage's next iteration must follow.
#[derive(Default)]
struct Gate {
    /// The iterations that have been queued.
    runs: u64,
    /// The end of the last of those, if the stage is static.
    computed: Option<Point>,
    /// The end of the transfers that have been queued since.
    transferred: Option<Point>,
    fences: usize,
    /// Why a fence failed.
    broken: Option<Error>,
}

/// The first point, in the serial order, at which the run failed or was told to end.
struct Stop {
    iteration: u64,
    stage: Option<usize>,
    error: Option<Error>,
}

/// Something for which the host may have to wait, with the iteration's position among those under way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    /// A hook's download.
    Receive(usize),
    /// A stage that is not static, which the host runs to its end.
    RunDynamic(usize),
    /// The outputs of the oldest iteration.
    Deliver,
}

struct Run<'r, 'c> {
    layout: &'r Layout,
    engines: &'r [Box<dyn AnyEngine>],
    next_run: &'r mut u64,
    callbacks: Callbacks<'c>,
    /// The oldest first.
    iterations: VecDeque<Iteration<'r>>,
    changes: Changes,
    gates: Vec<Gate>,
    /// Each fence gets a clone, with which any thread can signal it.
    signal_sender: Sender<Signal>,
    signals: Receiver<Signal>,
    begun: u64,
    delivered: u64,
    /// Iterations from this one on are not begun, or go no further.
    limit: u64,
    stop: Option<Stop>,
}

pub(super) fn run(
    layout: &Layout,
    engines: &[Box<dyn AnyEngine>],
    next_run: &mut u64,
    callbacks: Callbacks<'_>,
) -> Result<Progress, Stopped> {
    let _span = tracing::info_span!("pipeline").entered();
    let (signal_sender, signals) = channel();
    let mut run = Run {
        layout,
        engines,
        next_run,
        limit: callbacks.count,
        callbacks,
        iterations: VecDeque::new(),
        changes: Changes::default(),
        gates: layout.stages.iter().map(|_| Gate::default()).collect(),
        signal_sender,
        signals,
        begun: 0,
        delivered: 0,
        stop: None,
    };
    // An earlier run's roll-back may itself have failed.
    if let Err(error) = run.engines.iter().try_for_each(|it| it.check_variables()) {
        run.halt(0, None, Some(error));
    }
    while run.delivered < run.limit {
        run.step();
    }
    run.discard();
    let standing = run.standing();
    let stage_runs = run.gates.iter().map(|gate| gate.runs.min(standing)).collect();
    let progress = Progress { delivered: run.delivered, stage_runs };
    match run.stop.take() {
        Some(Stop { iteration, stage, error: Some(error) }) => {
            Err(Stopped { error, iteration, stage, progress })
        }
        _ => Ok(progress),
    }
}

impl Run<'_, '_> {
    fn step(&mut self) {
        while let Ok(signal) = self.signals.try_recv() {
            self.take_signal(signal);
        }
        let needs_no_wait = |at: &usize| {
            let iteration = &self.iterations[*at];
            self.is_free(iteration)
                && (!iteration.is_announced
                    || self.layout.stages[iteration.next].is_static
                    || self.gates[iteration.next].broken.is_some())
        };
        if let Some(at) = (0..self.iterations.len()).find(needs_no_wait) {
            return self.advance(at);
        }
        if self.iterations.len() < self.layout.depth && self.begun < self.limit {
            // The source may block, and should not keep back outputs that are there already.
            let is_done = self.is_queued() && self.is_ready(Wait::Deliver);
            return if is_done { self.deliver() } else { self.begin() };
        }
        let waits = self.waits();
        let is_fenced = self.gates.iter().any(|gate| gate.fences > 0);
        match waits.iter().find(|wait| !is_fenced || self.is_ready(**wait)) {
            Some(Wait::Deliver) => self.deliver(),
            Some(Wait::RunDynamic(at)) => self.advance(*at),
            Some(Wait::Receive(at)) => self.receive(*at),
            None => {
                let patience = if waits.is_empty() { Duration::MAX } else { POLL };
                if let Ok(signal) = self.signals.recv_timeout(patience) {
                    self.take_signal(signal);
                }
            }
        }
    }

    /// The iterations below this number keep their effects, as far as is known yet. One that a hook ended
    /// has not failed, so it keeps those of the stages that it ran.
    fn standing(&self) -> u64 {
        let is_ended = self.stop.as_ref().is_some_and(|stop| stop.error.is_none());
        self.limit.saturating_add(u64::from(is_ended))
    }

    /// Hands a download over, unless it may come from a stage that failed.
    fn receive(&mut self, at: usize) {
        let Some((stage, _)) = self.iterations[at].awaited() else { return };
        for earlier in 0..=at {
            let last = if earlier == at { stage } else { self.layout.last_followed(stage) };
            let waited = self.iterations[earlier].wait_through(last);
            self.halt_on_fault(self.iterations[earlier].number, waited);
        }
        let number = self.iterations[at].number;
        let is_wanted = number < self.standing();
        let received = self.iterations[at].receive(is_wanted);
        self.halt_on_fault(number, received);
    }

    fn take_signal(&mut self, signal: Signal) {
        let gate = &mut self.gates[signal.stage];
        gate.fences -= 1;
        gate.broken = gate.broken.take().or(signal.outcome.err());
    }

    /// Whether all that an iteration's next stage follows has been queued, and no fence is in its way.
    fn is_free(&self, iteration: &Iteration) -> bool {
        let Some(gate) = self.gates.get(iteration.next) else { return false };
        let has_run = |stage: &usize| self.gates[*stage].runs == iteration.number;
        iteration.number < self.limit
            && has_run(&iteration.next)
            && self.layout.stages[iteration.next].follows.iter().all(has_run)
            && (gate.fences == 0 || gate.broken.is_some())
    }

    /// Whether every stage of the oldest iteration has been queued.
    fn is_queued(&self) -> bool {
        self.iterations.front().is_some_and(|oldest| oldest.next == self.gates.len())
    }

    /// In the order in which they would come due if all stages took equal time.
    fn waits(&self) -> Vec<Wait> {
        let mut waits = Vec::new();
        for (at, iteration) in self.iterations.iter().enumerate() {
            waits.extend(iteration.awaited().map(|(stage, _)| (at + stage, Wait::Receive(at))));
            if self.is_free(iteration) {
                waits.push((at + iteration.next, Wait::RunDynamic(at)));
            }
        }
        waits.extend(self.is_queued().then(|| (self.gates.len() - 1, Wait::Deliver)));
        waits.sort();
        waits.into_iter().map(|(_, wait)| wait).collect()
    }

    /// A failure counts as ready, since waiting will meet it again and report it.
    fn is_ready(&self, wait: Wait) -> bool {
        let point = match wait {
            Wait::Deliver => self.iterations[0].frontier(),
            Wait::RunDynamic(at) => self.iterations[at].frontier(),
            Wait::Receive(at) => self.iterations[at].awaited().map(|(_, end)| end),
        };
        point.is_none_or(|point| point.is_over())
    }

    fn begin(&mut self) {
        let number = self.begun;
        let inputs = match (self.callbacks.source)(number, &self.layout.signature) {
            Ok(Some(inputs)) => inputs,
            ended => return self.halt(number, None, ended.err()),
        };
        match Iteration::new(self.layout, self.engines, number, *self.next_run, inputs) {
            Ok(iteration) => {
                tell(&self.layout.listeners, |listener| listener.run_started(iteration.run));
                self.iterations.push_back(iteration);
                self.begun += 1;
                *self.next_run += 1;
            }
            Err(error) => self.halt(number, None, Some(error)),
        }
    }

    /// Calls the hook before an iteration's next stage, or if that is done, queues the stage.
    fn advance(&mut self, at: usize) {
        let iteration = &mut self.iterations[at];
        let number = iteration.number;
        let stage = iteration.next;
        if let Some(error) = self.gates[stage].broken.take() {
            return self.halt(number, Some(stage), Some(error));
        }
        if !std::mem::replace(&mut iteration.is_announced, true) {
            return self.call_hook(at, stage);
        }
        let followed = self.layout.stages[stage].follows.iter().chain([&stage]);
        let computed = followed.filter_map(|stage| self.gates[*stage].computed.clone());
        let points = computed.chain(self.gates[stage].transferred.clone()).collect();
        let is_static = self.layout.stages[stage].is_static;
        let mut backups = Vec::new();
        let queued = match is_static {
            true => iteration
                .queue(points, &mut backups)
                .map(Some)
                .map_err(|error| Fault { stage, error }),
            false => iteration.run_dynamic(points, &mut backups).map(|()| None),
        };
        self.changes.add(number, self.layout.stages[stage].engine, backups);
        let computed = match queued {
            Ok(computed) => computed,
            Err(fault) => return self.halt_on_fault(number, Err(fault)),
        };
        iteration.next = stage + 1;
        iteration.is_announced = false;
        let gate = &mut self.gates[stage];
        gate.runs += 1;
        gate.computed = computed;
        gate.transferred = None;
        self.call_hook(at, stage);
    }

    /// Calls the hook before or after a stage, whichever is due, and does what it asks.
    fn call_hook(&mut self, at: usize, stage: usize) {
        let iteration = &mut self.iterations[at];
        let gate = &mut self.gates[stage];
        let Callbacks { before, after, .. } = &mut self.callbacks;
        let Some(hook) = (if iteration.next == stage { before } else { after }) else { return };
        let number = iteration.number;
        let mut turn = Turn::new(self.layout, &self.signal_sender, stage, number);
        let mut outcome = hook(&mut turn);
        let Turn { transfers, fences, ends, .. } = turn;
        gate.fences += fences;
        let mut backups = Vec::new();
        // Only this stage uses the variables, and the gate makes all its work and transfers follow one another.
        let transfer = |transfer| {
            let points = gate.computed.iter().chain(&gate.transferred).cloned().collect();
            gate.transferred = Some(iteration.transfer(stage, transfer, points, &mut backups)?);
            Ok(())
        };
        outcome = outcome.and_then(|()| transfers.into_iter().try_for_each(transfer));
        self.changes.add(number, self.layout.stages[stage].engine, backups);
        if ends || outcome.is_err() {
            self.halt(number, Some(stage), outcome.err());
        }
    }

    /// Waits for the oldest iteration, which frees its executor, and hands its outputs over.
    fn deliver(&mut self) {
        let oldest = &mut self.iterations[0];
        let number = oldest.number;
        let finished = oldest.finish(true);
        if finished.is_err() {
            return self.halt_on_fault(number, finished);
        }
        let Some(oldest) = self.iterations.pop_front() else { return };
        tell(&self.layout.listeners, |listener| listener.run_finished(oldest.run, None));
        match (self.callbacks.sink)(number, oldest.into_outputs()) {
            Ok(()) => {
                self.changes.commit(number);
                self.delivered += 1;
            }
            Err(error) => self.halt(number, None, Some(error)),
        }
    }

    fn halt_on_fault(&mut self, iteration: u64, outcome: Result<(), Fault>) {
        if let Err(Fault { stage, error }) = outcome {
            self.halt(iteration, Some(stage), Some(error));
        }
    }

    fn halt(&mut self, iteration: u64, stage: Option<usize>, error: Option<Error>) {
        self.limit = self.limit.min(iteration);
        // A failure of the device is reported even if it came after the end of the sequence.
        let is_of_device = error
            .as_ref()
            .is_some_and(|it| matches!(it.kind(), ErrorKind::Device | ErrorKind::DeviceLost));
        let is_first = |stop: &Stop| {
            (iteration, stage, error.is_none()) < (stop.iteration, stop.stage, stop.error.is_none())
                || (is_of_device && stop.error.is_none())
        };
        if self.stop.as_ref().is_none_or(is_first) {
            self.stop = Some(Stop { iteration, stage, error });
        }
    }

    /// Waits for the iterations that will not be delivered, and undoes them. One may hide an earlier cause.
    fn discard(&mut self) {
        for at in 0..self.iterations.len() {
            let number = self.iterations[at].number;
            let is_wanted = number < self.standing();
            let finished = self.iterations[at].finish(is_wanted);
            self.halt_on_fault(number, finished);
        }
        if let Some(Stop { iteration, error: None, .. }) = self.stop {
            self.changes.commit(iteration);
        }
        self.forget();
    }

    /// Drops the iterations, which waits for their work, and undoes what they did.
    fn forget(&mut self) {
        let discarded = Error::new(ErrorKind::Invalid, "the iteration was discarded");
        while let Some(iteration) = self.iterations.pop_front() {
            let run = iteration.run;
            let number = iteration.number;
            drop(iteration);
            let stop = self.stop.as_ref().filter(|stop| stop.iteration == number);
            let error = stop.and_then(|stop| stop.error.as_ref()).unwrap_or(&discarded);
            tell(&self.layout.listeners, |listener| listener.run_finished(run, Some(error)));
        }
        self.changes.roll_back(self.engines);
    }
}

impl Drop for Run<'_, '_> {
    /// Iterations or their changes are left only if one of the caller's functions has panicked.
    fn drop(&mut self) {
        self.forget();
    }
}
