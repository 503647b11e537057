//! The primitives that the rest is built on. `tests/races.rs` compiles the rest against loom's instead.

pub(crate) use std::{thread, thread_local};

pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};

/// How often a worker with nothing to do yields before it sleeps. Waking costs more than many tasks.
pub(crate) const SPINS: u32 = 16;

pub(crate) fn wait<'a, T>(condvar: &Condvar, mut guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(&mut guard);
    guard
}
