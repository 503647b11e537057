//! Keeps a run that fails from changing any variable.
//!
//! Kernels update variables in place, and the host learns of a failure only afterwards. So a variable is
//! copied on the device just before it is changed, and the copy is put back if the run does not succeed.

use parking_lot::RwLockWriteGuard;
use streamloom_device_api::{Device, Memory, Slice, Stream};

use super::Engine;
use super::backup::{Backup, Lock, VariableUse};
use super::context::RunContext;
use crate::Result;
use crate::frame::Needs;
use crate::pool::buffer_len;

impl<D: Device> Engine<D> {
    /// Keeps the variables for a session's run until it ends, since only then is it known whether the
    /// next may see its changes. Runs that change nothing share them.
    pub(super) fn lock_variables<'e>(&'e self, usage: &mut VariableUse<'e>) -> Result<()> {
        if usage.lock.is_some() {
            return Ok(());
        }
        let assigns = self.segments.iter().any(|segment| !segment.assigned.is_empty());
        usage.lock = Some(match assigns {
            true => Lock::Changing(self.restored_variables()?),
            false => Lock::Reading { _guard: self.unrestored.read() },
        });
        Ok(())
    }

    /// Locks the variables, once they hold nothing of a failed run.
    pub fn restored_variables(&self) -> Result<RwLockWriteGuard<'_, Vec<Backup>>> {
        let mut unrestored = self.unrestored.write();
        if unrestored.is_empty() {
            return Ok(unrestored);
        }
        let mut copies = Vec::new();
        // Newest first, so that a variable which changed several times ends with its oldest value.
        for backup in unrestored.iter().rev().filter(|backup| backup.is_taken) {
            copies.push((self.slice(&backup.copy)?, self.variable_of(backup)?));
        }
        let mut lease = self.lease(&Needs::to_copy(0, 0))?;
        self.copy(&mut lease.frame().streams[0], copies, &mut RunContext::new(0))?;
        lease.give_back();
        unrestored.clear();
        Ok(unrestored)
    }

    /// Puts `backups` back, which are oldest first, and whose work is over.
    pub fn roll_back(&self, backups: Vec<Backup>) {
        if backups.is_empty() {
            return;
        }
        self.unrestored.write().extend(backups);
        self.try_to_restore();
    }

    /// Ends a run that has failed, and whose work is over.
    pub(super) fn undo(&self, usage: VariableUse<'_>) {
        let has_changed = !usage.backups.is_empty();
        drop(usage);
        if has_changed {
            self.try_to_restore();
        }
    }

    /// The caller has an error of its own to report. The backups stay until a copy succeeds, so the next
    /// use of the variables tries again, and fails if it cannot.
    fn try_to_restore(&self) {
        if let Err(error) = self.restored_variables() {
            tracing::debug!("the variables are not restored yet: {error}");
        }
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

    /// Queues the copies that fill `backups`.
    ///
    /// # Safety
    ///
    /// Every write to their variables is ordered against the copies, and they are held until those are over.
    pub(super) unsafe fn take_backups(
        &self,
        stream: &mut D::Stream,
        backups: &mut [Backup],
    ) -> Result<()> {
        if backups.is_empty() {
            return Ok(());
        }
        for backup in backups.iter().filter(|backup| backup.copy.bytes() > 0) {
            // SAFETY: the caller's promise, and nothing else has the new tensor.
            unsafe { stream.copy(self.variable_of(backup)?, self.slice(&backup.copy)?) }?;
        }
        // Work that a stream holds back is lost if a later call fails.
        stream.flush()?;
        backups.iter_mut().for_each(|backup| backup.is_taken = true);
        Ok(())
    }

    fn variable_of(&self, backup: &Backup) -> Result<Slice<'_, D::Memory>> {
        Ok(Slice::new(&self.variables[backup.variable], 0, backup.copy.bytes())?)
    }
}
