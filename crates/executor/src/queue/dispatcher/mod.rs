//! A request's way through the three pools: `intake`, `route`, `run` and `deliver`, unless `cancel` or
//! `timers` ends it early.
//!
//! A request can leave the ledger whenever that is unlocked, so each step looks its ids up again.

mod cancel;
mod deliver;
mod intake;
mod route;
mod run;
mod timers;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::{Condvar, Mutex};
use streamloom_tasks::{Manager, Pool};

pub use self::cancel::Stop;
use super::check::Rules;
use super::ledger::Ledger;
use super::options::Options;
use super::warm::WarmShapes;
use crate::Session;

/// What a queue, its tickets, its workers and its timer thread share.
pub(super) struct Dispatcher {
    session: Arc<Session>,
    options: Options,
    rules: Rules,
    record: Pool,
    generate: Pool,
    run: Pool,
    warm: WarmShapes,
    /// How many runs are under way.
    running: AtomicUsize,
    pub ledger: Mutex<Ledger>,
    /// Wakes a caller who waits for the queue to have room.
    has_room: Condvar,
    /// Wakes those who wait for a stop to end.
    delivered: Condvar,
    /// Wakes the timer thread.
    pub timers_changed: Condvar,
}

impl Dispatcher {
    pub fn new(session: Arc<Session>, options: Options, rules: Rules, pools: &Manager) -> Self {
        Self {
            session,
            options,
            rules,
            record: pools.record().clone(),
            generate: pools.generate().clone(),
            run: pools.run().clone(),
            warm: WarmShapes::default(),
            running: AtomicUsize::new(0),
            ledger: Mutex::new(Ledger { accepting: true, ..Ledger::default() }),
            has_room: Condvar::new(),
            delivered: Condvar::new(),
            timers_changed: Condvar::new(),
        }
    }

    fn spawn(self: &Arc<Self>, pool: &Pool, step: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let dispatcher = self.clone();
        pool.spawn(move || step(&dispatcher));
    }

    fn input_names(&self) -> impl Iterator<Item = &str> {
        self.session.signature().inputs.iter().map(|port| port.name.as_str())
    }
}
