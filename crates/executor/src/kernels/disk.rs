//! Entries kept in a folder that any number of processes share: translations, or what tuning picked.
//!
//! An entry is a file named after its key: a header that names the format and its version, a checksum
//! of the key and the contents, and the contents. Nothing here fails: what cannot be read is a miss,
//! and what cannot be written is made again next time.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use super::key::Key;

/// A process that is suspended while it holds a lock must not stop the others for ever.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Disk {
    folder: PathBuf,
    header: &'static [u8],
    max_bytes: u64,
    grown: AtomicBool,
    warning: Once,
}

impl Disk {
    pub fn new(folder: PathBuf, header: &'static [u8], max_bytes: u64) -> Self {
        Self { folder, header, max_bytes, grown: false.into(), warning: Once::new() }
    }

    pub fn read(&self, key: Key) -> Option<Vec<u8>> {
        let path = self.folder.join(key.to_string());
        fs::metadata(&path).ok().filter(|it| it.is_file() && it.len() <= self.max_bytes)?;
        let entry = fs::read(&path).ok()?;
        let parts = entry.strip_prefix(self.header).and_then(<[u8]>::split_first_chunk);
        let Some((_, contents)) = parts.filter(|(sum, rest)| **sum == checksum(key, rest)) else {
            tracing::debug!("{} is damaged, or of another version", path.display());
            return None;
        };
        // Pruning goes by this time.
        _ = File::options()
            .write(true)
            .open(path)
            .and_then(|it| it.set_modified(SystemTime::now()));
        Some(contents.into())
    }

    /// Readers see all of the entry or none. After a crash it may be torn, and fails its checksum.
    pub fn write(&self, key: Key, contents: &[u8]) {
        let draft = self.folder.join(format!("{key}.{:x}", RandomState::new().hash_one(())));
        let written = create_folder(&self.folder)
            .and_then(|()| {
                fs::write(&draft, [self.header, &checksum(key, contents), contents].concat())
            })
            .and_then(|()| fs::rename(&draft, self.folder.join(key.to_string())));
        match written {
            Ok(()) => self.grown.store(true, Relaxed),
            Err(error) => {
                _ = fs::remove_file(draft);
                self.warning.call_once(|| {
                    let folder = self.folder.display();
                    tracing::warn!("cannot keep compiled kernels in {folder}: {error}");
                });
            }
        }
    }

    /// Waits for whoever else is compiling `key`. The turn lasts until the file is dropped, or the
    /// process dies. Keys share 256 files, so that none ever needs removing.
    pub fn take_turn(&self, key: Key) -> Option<File> {
        let locks = self.folder.join("locks");
        create_folder(&locks).ok()?;
        let file = File::create(locks.join(format!("{:02x}", key.0[0]))).ok()?;
        let started = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Some(file),
                Err(TryLockError::WouldBlock) if started.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(2));
                }
                Err(_) => return None,
            }
        }
    }

    /// If anything was written, removes the entries and abandoned drafts that were used longest ago,
    /// until the rest fit.
    pub fn prune(&self) {
        if !self.grown.swap(false, Relaxed) {
            return;
        }
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            let name = entry.file_name();
            let ours = name.as_encoded_bytes().get(..64)?.iter().all(u8::is_ascii_hexdigit);
            let metadata = entry.metadata().ok().filter(|it| ours && it.is_file())?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut entries: Vec<_> =
            fs::read_dir(&self.folder).into_iter().flatten().filter_map(describe).collect();
        entries.sort_unstable();
        let mut total = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            total += bytes;
            if total > self.max_bytes {
                _ = fs::remove_file(path);
            }
        }
    }
}

fn checksum(key: Key, contents: &[u8]) -> [u8; 32] {
    Key::of(&[&key.0, contents]).0
}

/// Entries are code that will run, so they are their owner's alone.
fn create_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damage_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::new(folder.path().into(), b"test 1\n", 1000);
        let key = Key([1; 32]);
        let other = Key([2; 32]);
        disk.write(key, b"code");
        assert_eq!(disk.read(key).unwrap(), b"code");
        let path = disk.folder.join(key.to_string());
        let whole = fs::read(&path).unwrap();
        fs::write(disk.folder.join(other.to_string()), &whole).unwrap();
        assert_eq!(disk.read(other), None);
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(disk.read(key), None);
            }
        }
    }

    #[test]
    fn pruning_keeps_what_was_used_last_and_what_is_not_ours() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::new(folder.path().into(), b"test 1\n", 2500);
        let keys = [1, 2, 3, 4].map(|n| Key([n; 32]));
        for (key, age) in keys.into_iter().zip(1..) {
            disk.write(key, &[0; 1000]);
            let file = File::options().write(true).open(disk.folder.join(key.to_string())).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(age * 100)).unwrap();
        }
        fs::write(disk.folder.join("notes"), [0; 5000]).unwrap();
        disk.read(keys[0]).unwrap();
        disk.prune();
        assert_eq!(keys.map(|key| disk.read(key).is_some()), [true, false, false, true]);
        assert!(disk.folder.join("notes").exists());
    }
}
