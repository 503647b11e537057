//! What tuning has chosen, for a session and for the processes that come after it.

use std::path::Path;

use streamloom_plan::{Picks, Winners};

use super::disk::Disk;
use super::key::Key;

const HEADER: &[u8] = b"streamloom tuning 1\n";
const MAX_DISK_BYTES: u64 = 4 << 20;

/// A class keeps its first picks for as long as the session lasts, whatever becomes of the disk, so
/// a shape that is planned again gives the same bits.
pub(crate) struct WinnerCache {
    known: Winners,
    disk: Option<Disk>,
}

impl WinnerCache {
    /// With no directory, nothing outlives the cache.
    pub fn new(directory: Option<&Path>) -> Self {
        let disk = directory.map(|it| Disk::new(it.join("tuning"), HEADER, MAX_DISK_BYTES));
        Self { known: Winners::new(), disk }
    }

    /// The picks for `class`, if this session or an earlier one has made them.
    pub fn get(&mut self, class: &str) -> Option<Picks> {
        if !self.known.contains_key(class) {
            let entry = self.disk.as_ref()?.read(key(class))?;
            self.hold(class, serde_json::from_slice(&entry).ok()?);
        }
        self.known.get(class).cloned()
    }

    /// Settles `class` for this session alone.
    pub fn hold(&mut self, class: &str, picks: Picks) {
        self.known.insert(class.into(), picks);
    }

    /// Settles `class` for later sessions too.
    pub fn keep(&mut self, class: &str, picks: Picks) {
        if let Some(disk) = &self.disk {
            disk.write(key(class), &serde_json::to_vec(&picks).expect("names and numbers"));
            disk.prune();
        }
        self.hold(class, picks);
    }
}

/// Another release may have other kernels behind the same choices.
fn key(class: &str) -> Key {
    Key::of(&[env!("CARGO_PKG_VERSION").as_bytes(), class.as_bytes()])
}
