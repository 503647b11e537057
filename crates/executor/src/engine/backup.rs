//! The copies of variables that a run holds until it is known to have succeeded.

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};

use crate::DeviceTensor;

/// A variable's value from before a change. Whoever drops it has waited for the work that fills it.
pub(crate) struct Backup {
    pub(super) variable: usize,
    pub(super) copy: DeviceTensor,
    /// Whether the device has been handed the copy. Until then, the change has not been queued either.
    pub(super) is_taken: bool,
}

/// One run's use of the variables. Dropping it leaves its backups to be put back.
#[derive(Default)]
pub(super) struct VariableUse<'e> {
    /// Nothing in a pipeline, which orders its iterations itself.
    pub lock: Option<Lock<'e>>,
    /// The oldest first.
    pub backups: Vec<Backup>,
}

pub(super) enum Lock<'e> {
    Reading { _guard: RwLockReadGuard<'e, Vec<Backup>> },
    Changing(RwLockWriteGuard<'e, Vec<Backup>>),
}

impl Drop for VariableUse<'_> {
    fn drop(&mut self) {
        if let Some(Lock::Changing(unrestored)) = &mut self.lock {
            unrestored.append(&mut self.backups);
        }
    }
}
