//! Places values one by one, each at the lowest offset clear of those that it must not overlap.
//!
//! The result depends on the order, so a few are tried. Then, while the arena is above the least
//! that the lives allow, the value that reaches highest moves to the front, and all are placed again.

use std::cmp::Reverse;

use super::{Item, within_arena};

/// Bounds the retries, in pairs of values compared.
const EFFORT: usize = 2_000_000;

/// `precedes` tells whether all uses of one item are over before the other is first used.
pub(super) fn pack(
    items: &[Item],
    capacity: u64,
    precedes: impl Fn(&Item, &Item) -> bool,
) -> Vec<u64> {
    let mut rivals = vec![Vec::new(); items.len()];
    for (index, item) in items.iter().enumerate() {
        for (earlier, other) in items[..index].iter().enumerate() {
            if !precedes(other, item) && !precedes(item, other) {
                rivals[index].push(earlier);
                rivals[earlier].push(index);
            }
        }
    }
    let sorted = |key: &dyn Fn(&Item) -> u64| {
        let mut order: Vec<usize> = (0..items.len()).collect();
        order.sort_by_key(|index| Reverse(key(&items[*index])));
        order
    };
    let span = |item: &Item| (item.life[1] - item.life[0] + 1) as u64;
    let mut orders = [
        sorted(&|item| item.size),
        sorted(&|item| item.size.saturating_mul(span(item))),
        sorted(&span),
    ];
    let least = most_alive(items);
    let pairs = items.len() + rivals.iter().map(Vec::len).sum::<usize>();
    let mut best = (u64::MAX, Vec::new());
    for round in 0..(EFFORT / pairs.max(1)).clamp(orders.len(), 48) {
        let order = &mut orders[round % 3];
        let offsets = place(items, &rivals, order, capacity);
        let ends = order
            .iter()
            .enumerate()
            .map(|(position, index)| (offsets[*index] + items[*index].size, position));
        let Some((top, highest)) = ends.max() else { break };
        order[..=highest].rotate_right(1);
        if top < best.0 {
            best = (top, offsets);
        }
        if best.0 <= least + least / 100 {
            break;
        }
    }
    best.1
}

fn place(items: &[Item], rivals: &[Vec<usize>], order: &[usize], capacity: u64) -> Vec<u64> {
    let mut offsets = vec![None; items.len()];
    let mut taken: Vec<(u64, u64)> = Vec::new();
    for &index in order {
        taken.clear();
        taken.extend(
            rivals[index].iter().filter_map(|rival| Some((offsets[*rival]?, items[*rival].size))),
        );
        taken.sort_unstable();
        let size = items[index].size;
        let mut offset = 0;
        for (start, len) in &taken {
            if offset + size <= *start {
                break;
            }
            offset = within_arena(offset.max(start + len), size, capacity);
        }
        offsets[index] = Some(offset);
    }
    offsets.into_iter().flatten().collect()
}

/// The most bytes alive at one tick, which no packing can beat.
fn most_alive(items: &[Item]) -> u64 {
    let mut changes: Vec<(usize, i64)> = items
        .iter()
        .flat_map(|it| [(it.life[0], it.size as i64), (it.life[1] + 1, -(it.size as i64))])
        .collect();
    changes.sort_unstable();
    changes
        .iter()
        .fold((0, 0), |(live, most), (_, change)| (live + change, most.max(live + change)))
        .1 as u64
}
