//! What a warp's load or store would cost on a GPU of compute capability 7.0 or later.

use super::lanes::{Mask, Registers, WARP, lanes};
use super::{Direction, Space, Transfer};
use crate::counts::{Banks, Counts, Traffic};

const SECTOR: u64 = 32;
const BANKS: usize = 32;
const WORD: usize = 4;

/// The address of each lane that takes part.
type Addresses = [Option<u64>; WARP];

impl Transfer {
    pub fn count(&self, file: &Registers, mask: Mask, counts: &mut Counts) {
        let (loads, traffic, banks) = match self.direction {
            Direction::Load => (true, &mut counts.loads, &mut counts.shared_loads),
            Direction::Store => (false, &mut counts.stores, &mut counts.shared_stores),
            Direction::Update(..) => return,
        };
        let mut global = [None; WARP];
        let mut shared = [None; WARP];
        for lane in lanes(mask) {
            let address = file[self.base][lane].wrapping_add(self.offset);
            match self.space.resolve(address) {
                Space::Global | Space::Generic => global[lane] = Some(address),
                Space::Shared => shared[lane] = Some(u64::from(address as u32)),
                Space::Local | Space::Parameter => {}
            }
        }
        count_sectors(&global, self.len(), traffic);
        count_passes(&shared, self.len(), loads, banks);
    }
}

/// A `cp.async` is a load from global memory and a store to shared memory.
pub fn async_copy(sources: &Addresses, targets: &Addresses, len: usize, counts: &mut Counts) {
    count_sectors(sources, len, &mut counts.loads);
    count_passes(targets, len, false, &mut counts.shared_stores);
}

/// An `ldmatrix` reads its rows of 16 bytes 8 at a time, even where neighbours are the same row.
pub fn matrix_load(rows: &[u64], counts: &mut Counts) {
    let addresses = std::array::from_fn(|lane| rows.get(lane).map(|&row| u64::from(row as u32)));
    count_passes(&addresses, 16, false, &mut counts.shared_loads);
}

fn distinct(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

/// An access is aligned to its length, so it lies in one sector.
fn count_sectors(addresses: &Addresses, len: usize, traffic: &mut Traffic) {
    let addresses = distinct(addresses.iter().flatten().copied());
    if addresses.is_empty() {
        return;
    }
    let class = len.ilog2().min(4) as usize;
    let bytes = (addresses.len() * len) as u64;
    traffic.requests[class] += 1;
    traffic.bytes[class] += bytes;
    traffic.sectors += addresses.chunk_by(|a, b| a / SECTOR == b / SECTOR).count() as u64;
    traffic.least_sectors += bytes.div_ceil(SECTOR);
}

/// Lanes are served in groups that move 128 bytes: the warp, its halves for 8-byte accesses, and its
/// quarters for 16-byte ones. Only lanes of one group can conflict. A load's groups are twice as
/// large if every lane wants the same address as the lane 1 away, or every lane as the one 2 away.
fn count_passes(addresses: &Addresses, len: usize, may_pair: bool, banks: &mut Banks) {
    if addresses.iter().all(Option::is_none) {
        return;
    }
    let paired = |distance: usize| {
        (0..WARP)
            .all(|lane| addresses[lane].zip(addresses[lane ^ distance]).is_none_or(|(a, b)| a == b))
    };
    let words = len.div_ceil(WORD);
    let group = (BANKS / words) << usize::from(may_pair && (paired(1) || paired(2)));
    banks.requests += 1;
    for group in addresses.chunks(group) {
        // Aligned accesses of one length share all their banks or none, so the first word tells.
        let mut wanted = [0; BANKS];
        let mut seen = [0; WARP];
        for (index, address) in group.iter().flatten().enumerate() {
            let word = address / WORD as u64;
            let bank = &mut wanted[word as usize % BANKS];
            *bank += u64::from(*bank == 0 || !seen[..index].contains(&word));
            seen[index] = word;
        }
        let passes: u64 = wanted.into_iter().fold(0, u64::max);
        banks.passes += passes;
        banks.conflicts += passes.saturating_sub(1);
    }
}
