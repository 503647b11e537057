//! Programs resolved once, so that a run is one message to each stream.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use streamloom_device_api::{
    Command, Error, Limits, Position, Program, Resources, Result, Work, check,
};

use crate::CpuDevice;
use crate::counter::Counter;
use crate::device::Shared;
use crate::op::Op;
use crate::worker::{Message, Worker};

enum ResolvedCommand {
    Op(Op),
    Record(usize),
    Wait(usize),
}

/// What the streams' threads share of a replay.
pub(crate) struct Script {
    /// A stream's thread holds the lock on its commands while it plays them.
    streams: Vec<Mutex<Vec<ResolvedCommand>>>,
    /// How many runs have recorded each event. Counting spares resetting them between runs.
    events: Vec<Counter>,
}

impl Script {
    /// Plays one stream's part of run number `run`.
    ///
    /// # Safety
    ///
    /// The conditions of `Stream::replay` hold.
    pub(crate) unsafe fn play(
        &self,
        device: &Shared,
        stream: usize,
        run: u64,
        skip: Option<&AtomicBool>,
    ) {
        for command in &*self.streams[stream].lock() {
            match command {
                // SAFETY: the caller's promise, and the waits before this command are over.
                ResolvedCommand::Op(op) => unsafe { device.run(op, skip) },
                ResolvedCommand::Record(event) => self.events[*event].advance(),
                ResolvedCommand::Wait(event) => self.events[*event].spin_until(run),
            }
        }
    }
}

/// A program prepared by a [`CpuDevice`]. It keeps the threads of its streams running.
pub struct CpuReplay {
    script: Arc<Script>,
    workers: Vec<Arc<Worker>>,
    /// The streams that have any commands.
    busy: Vec<usize>,
    runs: Cell<u64>,
}

impl CpuReplay {
    pub(crate) fn new(
        limits: &Limits,
        program: &Program,
        resources: &Resources<'_, CpuDevice>,
    ) -> Result<Self> {
        resources.check(program)?;
        let mut streams: Vec<Vec<ResolvedCommand>> =
            program.streams.iter().map(|_| Vec::new()).collect();
        for position in program.issue_order()? {
            let resolved = resolve(limits, program.command(position), resources)?;
            streams[position.stream.index()].push(resolved);
        }
        let events = (0..program.events).map(|_| Counter::default()).collect();
        let workers = &resources.streams[..streams.len().max(1)];
        let busy = (0..streams.len()).filter(|stream| !streams[*stream].is_empty()).collect();
        let streams = streams.into_iter().map(Mutex::new).collect();
        Ok(Self {
            busy,
            workers: workers.iter().map(|stream| stream.worker.clone()).collect(),
            script: Arc::new(Script { streams, events }),
            runs: Cell::new(0),
        })
    }

    /// Resolves the `changed` commands afresh.
    pub(crate) fn update(
        &mut self,
        limits: &Limits,
        program: &Program,
        changed: &[Position],
        resources: &Resources<'_, CpuDevice>,
    ) -> Result<()> {
        resources.check(program)?;
        for position in changed {
            let resolved = resolve(limits, program.command(*position), resources)?;
            self.script.streams[position.stream.index()].lock()[position.index] = resolved;
        }
        Ok(())
    }

    /// Queues one run, whose first stream must be `main`.
    pub(crate) fn send(&self, main: &Arc<Worker>) -> Result<()> {
        if !Arc::ptr_eq(main, &self.workers[0]) {
            return Err(Error::Invalid("the replay was prepared for another stream".into()));
        }
        let run = self.runs.get() + 1;
        self.runs.set(run);
        let _turn = (self.workers.len() > 1).then(|| main.device().replay_turn.lock());
        for &stream in &self.busy {
            self.workers[stream].send(Message::Replay { script: self.script.clone(), stream, run });
        }
        Ok(())
    }
}

fn resolve(
    limits: &Limits,
    command: &Command,
    resources: &Resources<'_, CpuDevice>,
) -> Result<ResolvedCommand> {
    Ok(ResolvedCommand::Op(match command {
        Command::Record(event) => return Ok(ResolvedCommand::Record(event.index())),
        Command::Wait(event) => return Ok(ResolvedCommand::Wait(event.index())),
        Command::Copy { from, to } => Op::copy(resources.slice(*from)?, resources.slice(*to)?)?,
        Command::FillZero(range) => Op::fill_zero(resources.slice(*range)?)?,
        Command::Launch(launch) => {
            let Work::Kernel { kernel, grid, scalars } = &launch.work else {
                return Err(check::no_gemm_library());
            };
            let kernel = resources.kernel(*kernel)?;
            Op::launch(limits, kernel, *grid, &resources.slices(&launch.buffers)?, scalars)?
        }
        _ => return Err(Error::Unsupported(format!("the CPU backend cannot run {command:?}"))),
    }))
}
