//! The copies of variables that are held until a change is known to stand.

use crate::DeviceTensor;

/// A variable's value from before a change. Whoever drops it has waited for the work that fills it.
pub(crate) struct Backup {
    pub(super) variable: usize,
    pub(super) copy: DeviceTensor,
    /// Whether the device has been handed the copy. Until then, the change has not been queued either.
    pub(super) is_taken: bool,
}
