//! The lengths of buffers, and the limits on them.

use streamloom_device_api::Limits;
use streamloom_graph::{Bindings, Dim, MAX_ELEMENTS};

use crate::{Error, Result};

/// The bytes in `len` elements of `size` bytes each, which belong to `name`.
pub(crate) fn byte_len(name: &str, len: &Dim, size: usize, bindings: &Bindings) -> Result<u64> {
    match len.eval(bindings)? {
        len @ 0..=MAX_ELEMENTS => Ok(len as u64 * size as u64),
        len => Err(Error::Unsupported(format!(
            "`{name}` would have {len} elements; the limit is {MAX_ELEMENTS}"
        ))),
    }
}

/// Devices take no empty binding, and one that holds vectors must hold a whole one.
pub(crate) fn binding_len(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(16)
}

pub(crate) fn check_fits(name: &str, bytes: u64, limits: &Limits) -> Result<()> {
    match limits.max_allocation {
        limit if bytes <= limit => Ok(()),
        limit => Err(Error::Unsupported(format!(
            "`{name}` takes {bytes} bytes, and this device allocates at most {limit} at once"
        ))),
    }
}
