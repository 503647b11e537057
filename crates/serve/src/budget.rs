//! Bounds the memory that requests and answers hold.
//!
//! ```text
//! 0                                    3/4        15/16     all
//! |-- large requests -------------------|
//! |-- large answers --------------------------------|
//! |-- small requests and answers -----------------------------|
//! ```
//!
//! So requests that wait cannot take the room that their answers need, and large clients cannot shut
//! small ones out. Nothing waits for room: requests that each held a part could then wait for each other
//! for ever, whereas one that is refused frees its part for the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::http::StatusCode;
use parking_lot::Mutex;

use crate::failure::Failure;

/// A claim is small if the budget holds this many like it.
const SMALL_CLAIMS: usize = 256;

/// A body's buffer grows by this factor, so a client holds at most so many times what it has sent.
const GROWTH: usize = 4;

/// How many bytes are granted between two returns of freed memory to the system.
const TRIM_INTERVAL: usize = 128 << 20;

pub struct Budget {
    limit: usize,
    held: AtomicUsize,
    granted_since_trim: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A body, and the tensors that are made of it.
    Request,
    /// Outputs, and the text that is made of them.
    Answer,
}

/// A part of the budget, which goes back when this is dropped.
pub struct Claim {
    budget: Arc<Budget>,
    purpose: Purpose,
    bytes: Mutex<usize>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, held: 0.into(), granted_since_trim: 0.into() })
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// A claim on nothing yet.
    pub fn claim(self: &Arc<Self>, purpose: Purpose) -> Claim {
        Claim { budget: self.clone(), purpose, bytes: Mutex::new(0) }
    }

    /// The most that all claims together may hold when one grows to `bytes`.
    fn ceiling(&self, purpose: Purpose, bytes: usize) -> usize {
        match purpose {
            _ if bytes <= self.limit / SMALL_CLAIMS => self.limit,
            Purpose::Request => self.limit / 4 * 3,
            Purpose::Answer => self.limit / 16 * 15,
        }
    }

    fn note_grant(&self, bytes: usize) {
        if self.granted_since_trim.fetch_add(bytes, Relaxed).saturating_add(bytes) > TRIM_INTERVAL {
            self.granted_since_trim.store(0, Relaxed);
            return_freed_memory();
        }
    }
}

impl Claim {
    /// Takes `bytes` more, before they are allocated.
    pub fn grow(&self, bytes: usize) -> Result<(), Failure> {
        let own = *self.bytes.lock();
        self.grow_to(own.saturating_add(bytes))
    }

    /// Makes sure of `total` bytes in all.
    pub fn grow_to(&self, total: usize) -> Result<(), Failure> {
        let mut own = self.bytes.lock();
        let Some(more) = total.checked_sub(*own).filter(|more| *more > 0) else { return Ok(()) };
        let ceiling = self.budget.ceiling(self.purpose, total);
        let add = |held: usize| held.checked_add(more).filter(|sum| *sum <= ceiling);
        if self.budget.held.try_update(Relaxed, Relaxed, add).is_err() {
            return Err(self.refusal(total, ceiling));
        }
        *own = total;
        self.budget.note_grant(more);
        Ok(())
    }

    /// Gives `bytes` back, after they are freed.
    pub fn shrink(&self, bytes: usize) {
        let mut own = self.bytes.lock();
        let bytes = bytes.min(*own);
        *own -= bytes;
        self.budget.held.fetch_sub(bytes, Relaxed);
    }

    /// Gives `vector` room for `capacity` elements in all, at this claim's expense.
    pub fn reserve<T>(&self, vector: &mut Vec<T>, capacity: usize) -> Result<(), Failure> {
        self.grow(capacity.saturating_sub(vector.capacity()).saturating_mul(size_of::<T>()))?;
        let reserved = vector.try_reserve_exact(capacity.saturating_sub(vector.len()));
        reserved.map_err(|_| Failure::unavailable("the machine is out of memory"))
    }

    /// Appends to a body that is not expected to pass `most` bytes, at this claim's expense.
    pub fn append(&self, body: &mut Vec<u8>, bytes: &[u8], most: usize) -> Result<(), Failure> {
        let needed = body.len() + bytes.len();
        if needed > body.capacity() {
            self.reserve(body, body.capacity().saturating_mul(GROWTH).min(most).max(needed))?;
        }
        body.extend_from_slice(bytes);
        Ok(())
    }

    fn refusal(&self, total: usize, ceiling: usize) -> Failure {
        let (subject, status) = match self.purpose {
            Purpose::Request => ("request", StatusCode::PAYLOAD_TOO_LARGE),
            Purpose::Answer => ("answer", StatusCode::SERVICE_UNAVAILABLE),
        };
        if total <= ceiling {
            return Failure::unavailable(format!(
                "other requests hold the memory that this {subject} needs; try again later"
            ));
        }
        let message = format!(
            "the {subject} needs at least {total} bytes of memory, and this server's --max-memory allows it {ceiling}"
        );
        Failure::new(status, message)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink(usize::MAX);
    }
}

/// glibc keeps freed blocks of up to 32 MiB for reuse. Clients that filled the budget with those, and then
/// with larger ones, would make the process hold it twice.
fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
