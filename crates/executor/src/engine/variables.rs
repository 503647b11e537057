//! Orders the uses of variables, and keeps a run that fails from changing any.
//!
//! Kernels update variables in place, and the host learns of a failure only afterwards. So a variable is
//! copied on the device just before it is changed, and the copy is put back if the run does not succeed.
//!
//! A run holds a lock only while it is being queued. So whoever would change the variables, or see what has
//! changed them, takes the lock alone and then lands every flight.

use std::mem;

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use streamloom_device_api::{Device, Memory, Slice};
use streamloom_graph::Tensor;

use super::Engine;
use super::backup::Backup;
use super::context::RunContext;
use super::transfer::{queue_copies, read, write};
use crate::Result;
use crate::in_flight::{InFlight, Work};
use crate::pool::buffer_len;

pub(super) enum Lock<'e> {
    Shared { _guard: RwLockReadGuard<'e, ()> },
    Sole { _guard: RwLockWriteGuard<'e, ()> },
}

impl<D: Device> Engine<D> {
    /// Keeps the variables for a session's run until it is queued. Runs that change nothing share them.
    pub(super) fn lock_variables<'e>(&'e self, cx: &mut RunContext<'e, '_, D>) -> Result<()> {
        if !self.is_shared || cx.lock.is_some() {
            return Ok(());
        }
        let assigns = self.segments.iter().any(|segment| !segment.assigned.is_empty());
        cx.lock = Some(match assigns {
            true => self.settled_variables()?,
            false => Lock::Shared { _guard: self.variables_lock.read() },
        });
        Ok(())
    }

    /// Locks the variables, once no flight that the pool lists uses them and they hold nothing of a failed one.
    pub(super) fn settled_variables(&self) -> Result<Lock<'_>> {
        let lock = Lock::Sole { _guard: self.variables_lock.write() };
        self.pool.land_all();
        let backups = mem::take(&mut *self.unrestored.lock());
        if !backups.is_empty() {
            // They stay until a copy succeeds, so the next use of the variables tries again.
            self.restore(&backups).inspect_err(|_| *self.unrestored.lock() = backups)?;
        }
        Ok(lock)
    }

    fn restore(&self, backups: &[Backup]) -> Result<()> {
        let mut copies = Vec::new();
        // Newest first, so that a variable which changed several times ends with its oldest value.
        for backup in backups.iter().rev().filter(|backup| backup.is_taken) {
            copies.push((self.slice(&backup.copy)?, self.variable_of(backup)?));
        }
        let mut work = self.start_copying(0, 0, &mut RunContext::new(0))?;
        // SAFETY: the variables are locked, and all that used them is over.
        unsafe { queue_copies(&mut work, copies) }?;
        InFlight { work: Some(work), outputs: Vec::new() }.finish().map(drop)
    }

    /// Ends a run that has failed, and whose work is over.
    pub(super) fn undo(&self, mut cx: RunContext<D>) {
        self.unrestored.lock().append(&mut cx.backups);
        drop(cx);
        self.try_to_restore();
    }

    /// The caller has an error of its own to report.
    pub(super) fn try_to_restore(&self) {
        if self.unrestored.lock().is_empty() {
            return;
        }
        if let Err(error) = self.settled_variables() {
            tracing::debug!("the variables are not restored yet: {error}");
        }
    }

    pub(super) fn start_reading_variable<'e>(
        &'e self,
        variable: usize,
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<InFlight<D>> {
        let like = &self.flows[0].signature.variables[variable].initial;
        cx.lock = Some(self.settled_variables()?);
        let work = self.start_copying(0, like.as_bytes().len() as u64, cx)?;
        // SAFETY: the lock, or else the owner, orders every write against this.
        unsafe { read(work, &self.variables[variable], like.dtype(), like.shape().to_vec()) }
    }

    pub(super) fn start_setting_variable<'e>(
        &'e self,
        variable: usize,
        value: &Tensor,
        may_be_undone: bool,
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<InFlight<D>> {
        cx.lock = Some(self.settled_variables()?);
        cx.backups.extend(may_be_undone.then(|| self.new_backup(variable)).transpose()?);
        let mut work = self.start_copying(value.as_bytes().len() as u64, 0, cx)?;
        // SAFETY: the lock, or else the owner, orders every other use against this, and holds the backup.
        unsafe {
            self.take_backups(&mut work, &mut cx.backups)?;
            write(&mut work, value, &self.variables[variable])?;
        }
        let in_flight = InFlight { work: Some(work), outputs: Vec::new() };
        // Runs that share the lock land nothing, so this must be over before they can have it.
        if self.is_shared { in_flight.finish().map(InFlight::finished) } else { Ok(in_flight) }
    }

    /// The least memory that backups of `variables` take.
    pub(super) fn backup_bytes(&self, variables: &[usize]) -> u64 {
        variables.iter().map(|variable| buffer_len(self.variables[*variable].size())).sum()
    }

    /// Room for a variable's value. The caller holds no lease.
    pub(super) fn new_backup(&self, variable: usize) -> Result<Backup> {
        let like = &self.flows[0].signature.variables[variable].initial;
        let copy = self.allocate(like.dtype(), like.shape().to_vec())?;
        Ok(Backup { variable, copy, is_taken: false })
    }

    /// Adds to `work` the copies that fill `backups`.
    ///
    /// # Safety
    ///
    /// Every write to their variables is ordered against the copies, and they are held until those are over.
    pub(super) unsafe fn take_backups(
        &self,
        work: &mut Work<D>,
        backups: &mut [Backup],
    ) -> Result<()> {
        if backups.is_empty() {
            return Ok(());
        }
        let copy = |backup| Ok((self.variable_of(backup)?, self.slice(&backup.copy)?));
        let copies = backups.iter().map(copy).collect::<Result<Vec<_>>>()?;
        // SAFETY: the caller's promise, and nothing else has the new tensors. They are flushed, since work
        // that a stream holds back is lost if a later call fails.
        unsafe { queue_copies(work, copies) }?;
        backups.iter_mut().for_each(|backup| backup.is_taken = true);
        Ok(())
    }

    fn variable_of(&self, backup: &Backup) -> Result<Slice<'_, D::Memory>> {
        Ok(Slice::new(&self.variables[backup.variable], 0, backup.copy.bytes())?)
    }
}
