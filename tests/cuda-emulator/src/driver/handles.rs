//! Opaque handles. None is ever reused, so a stale one is always known as such.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::fault;
use crate::status::{Result, Status};

pub type Handle = u64;

/// Handles are this far apart. Those between name the parts of an object, such as a graph's nodes.
const SPACING: u64 = 1 << 24;
/// Each table has a range of this size.
const RANGE: u64 = 1 << 59;

/// The handle of an object's `index`th part.
pub fn part(whole: Handle, index: usize) -> Handle {
    whole + 1 + index as u64
}

/// The object that a part belongs to, and its index there.
pub fn split(part: Handle) -> Result<(Handle, usize)> {
    let index = (part % SPACING).checked_sub(1).ok_or(Status::INVALID_HANDLE)?;
    Ok((part - part % SPACING, index as usize))
}

pub struct Table<T> {
    noun: &'static str,
    live: BTreeMap<Handle, T>,
    issued: std::ops::Range<Handle>,
}

impl<T> Table<T> {
    pub fn new(noun: &'static str) -> Self {
        static TABLES: AtomicU64 = AtomicU64::new(1);
        let first = TABLES.fetch_add(1, Ordering::Relaxed) * RANGE;
        Self { noun, live: BTreeMap::new(), issued: first..first }
    }

    pub fn insert(&mut self, object: T) -> Handle {
        let handle = self.reserve();
        self.fill(handle, object);
        handle
    }

    /// A handle for an object that is yet to be made.
    pub fn reserve(&mut self) -> Handle {
        self.issued.end += SPACING;
        self.issued.end - SPACING
    }

    pub fn fill(&mut self, reserved: Handle, object: T) {
        self.live.insert(reserved, object);
    }

    /// Looks up a handle that a caller passed. A destroyed one is undefined behaviour on hardware,
    /// and so is reported.
    pub fn get(&mut self, handle: Handle) -> Result<&mut T> {
        self.live.get_mut(&handle).ok_or_else(|| {
            if self.issued.contains(&handle) {
                fault::report(format!("use after free: a destroyed {} was passed", self.noun));
            }
            Status::INVALID_HANDLE
        })
    }

    /// Looks up a handle that is allowed to have gone.
    pub fn peek(&self, handle: Handle) -> Option<&T> {
        self.live.get(&handle)
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.get(handle)?;
        self.live.remove(&handle).ok_or(Status::INVALID_HANDLE)
    }

    pub fn len(&self) -> u64 {
        self.live.len() as u64
    }

    pub fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        self.live.iter().map(|(&handle, object)| (handle, object))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.live.values()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.live.values_mut()
    }
}
