//! The buffer from which the launches of a range read the sizes that change.
//!
//! In a step of text generation every layer has kernels whose grids stay the same, and whose scalars follow
//! the length of the text. To patch each in a recording would take a call to the driver. So they read their
//! scalars from one block, which a run uploads with its inputs. Repeated layers share an entry.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use streamloom_device_api::{Access, AccessKind, ByteRange, Launch};
use streamloom_graph::Dim;
use streamloom_kernel::{Indirect, SizedLaunch};

use crate::Room;

/// Where each kernel's scalars lie in the block.
#[derive(Default)]
pub(crate) struct SizesBlock {
    entries: HashMap<*const Indirect, Entry>,
    pub len: u64,
}

/// The bytes of the block that one launch reads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub offset: u64,
    pub len: u64,
}

impl SizesBlock {
    /// Gives an entry to each kernel whose scalars alone can change within `room`, if several launches
    /// share it. For one launch, a call to the driver costs less than compiling another form.
    pub fn new<'a>(
        launches: impl Iterator<Item = &'a SizedLaunch>,
        room: &Room,
        alignment: u64,
    ) -> Self {
        let changes = |sizes: &[Dim]| sizes.iter().any(|size| room.lets_change(size));
        let mut block = Self::default();
        let mut seen = HashSet::new();
        for indirect in launches.filter_map(|launch| launch.indirect.as_ref()) {
            let key = Arc::as_ptr(indirect);
            if seen.insert(key) || changes(&indirect.grid) || !changes(&indirect.scalars) {
                continue;
            }
            block.entries.entry(key).or_insert_with(|| {
                let len = (4 * indirect.scalars.len() as u64).next_multiple_of(alignment);
                block.len += len;
                Entry { offset: block.len - len, len }
            });
        }
        block
    }

    pub fn entry(&self, launch: &SizedLaunch) -> Option<Entry> {
        self.entries.get(&Arc::as_ptr(launch.indirect.as_ref()?)).copied()
    }
}

impl Entry {
    /// Puts `scalars` in their place in `block`, if they fit.
    pub fn write(self, scalars: &[u32], block: &mut [u8]) -> Option<()> {
        let words = block[self.offset as usize..][..self.len as usize].as_chunks_mut().0;
        let places = words.get_mut(..scalars.len())?;
        places.iter_mut().zip(scalars).for_each(|(place, scalar)| *place = scalar.to_le_bytes());
        Some(())
    }
}

/// Adds the buffer that holds its scalars to a launch.
pub(crate) fn bind_sizes(launch: &mut Launch, sizes: ByteRange) {
    launch.buffers.push(sizes);
    launch.accesses.push(Access { kind: AccessKind::Read, region: sizes.into() });
}
