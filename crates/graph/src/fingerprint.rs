//! Finds a weight by its contents.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use twox_hash::XxHash3_128;

/// The length and a hash of a constant's bytes, by which an equal one is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Fingerprint {
    hash: u128,
    len: usize,
}

impl Fingerprint {
    /// That of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: XxHash3_128::oneshot(bytes), len: bytes.len() }
    }

    /// That of the next `len` bytes of `reader`, which are never in memory all at once.
    pub fn of_next(mut reader: impl Read, len: usize) -> io::Result<Self> {
        const PIECE: usize = 64 << 10;
        let mut hasher = XxHash3_128::new();
        let mut buffer = vec![0; PIECE.min(len)];
        for start in (0..len).step_by(PIECE) {
            let piece = &mut buffer[..PIECE.min(len - start)];
            reader.read_exact(piece)?;
            hasher.write(piece);
        }
        Ok(Self { hash: hasher.finish_128(), len })
    }

    /// The constant's size in bytes.
    pub fn bytes(self) -> usize {
        self.len
    }
}

/// Weights that are in the host's memory already, which a variant borrows in place of copies of its own.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct HostWeights(Arc<HashMap<Fingerprint, Bytes>>);

impl HostWeights {
    /// Whether there are none, as on a device that has memory of its own.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The weight that has this fingerprint.
    pub fn get(&self, fingerprint: Fingerprint) -> Option<Bytes> {
        self.0.get(&fingerprint).cloned()
    }
}

impl FromIterator<(Fingerprint, Bytes)> for HostWeights {
    fn from_iter<I: IntoIterator<Item = (Fingerprint, Bytes)>>(weights: I) -> Self {
        Self(Arc::new(weights.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_in_pieces_gives_the_same_fingerprint() {
        let bytes: Vec<u8> = (0..200_000).map(|at| (at % 251) as u8).collect();
        for len in [0, 100, 64 << 10, 199_999] {
            let read = Fingerprint::of_next(&bytes[..], len).unwrap();
            assert_eq!(read, Fingerprint::of(&bytes[..len]));
            assert_ne!(read, Fingerprint::of(&bytes));
        }
        assert!(Fingerprint::of_next(&bytes[..], 200_001).is_err());
    }
}
