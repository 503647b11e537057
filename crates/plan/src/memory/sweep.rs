//! Packs any number of values in one pass through time, as a best-fit allocator would.

use std::collections::{BTreeMap, BTreeSet};

use super::{Item, within_arena};

#[derive(Default)]
struct Gaps {
    by_offset: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, u64)>,
    /// Nothing from here on is taken.
    top: u64,
}

pub(super) fn pack(items: &[Item], capacity: u64) -> Vec<u64> {
    let mut events: Vec<(usize, bool, usize)> = items
        .iter()
        .enumerate()
        .flat_map(|(index, item)| [(item.life[0], false, index), (item.life[1], true, index)])
        .collect();
    events.sort_unstable();
    let mut gaps = Gaps::default();
    let mut offsets = vec![0; items.len()];
    for (_, ends, index) in events {
        match ends {
            true => gaps.release(offsets[index], items[index].size, capacity),
            false => offsets[index] = gaps.take(items[index].size, capacity),
        }
    }
    offsets
}

impl Gaps {
    fn take(&mut self, size: u64, capacity: u64) -> u64 {
        if let Some(&(len, offset)) = self.by_size.range((size, 0)..).next() {
            self.remove(offset);
            self.insert(offset + size, len - size);
            return offset;
        }
        let offset = within_arena(self.top, size, capacity);
        self.insert(self.top, offset - self.top);
        self.top = offset + size;
        offset
    }

    fn release(&mut self, mut offset: u64, size: u64, capacity: u64) {
        let mut end = offset + size;
        if !end.is_multiple_of(capacity) {
            end += self.remove(end);
        }
        let before = self
            .by_offset
            .range(..offset)
            .next_back()
            .filter(|(start, len)| *start + *len == offset);
        if let Some((&start, _)) = before.filter(|_| !offset.is_multiple_of(capacity)) {
            offset -= self.remove(start);
        }
        if end == self.top { self.top = offset } else { self.insert(offset, end - offset) }
    }

    fn insert(&mut self, offset: u64, len: u64) {
        if len > 0 {
            self.by_offset.insert(offset, len);
            self.by_size.insert((len, offset));
        }
    }

    /// Returns the length of the gap that started at `offset`, or 0.
    fn remove(&mut self, offset: u64) -> u64 {
        let len = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(len, offset));
        len
    }
}
