use fastrand::Rng;

use super::*;

type Packer = fn(&[Item], u64) -> Vec<u64>;

const PACKERS: [Packer; 2] =
    [sweep::pack, |items, capacity| greedy::pack(items, capacity, |a, b| a.life[1] < b.life[0])];

fn items(sizes_and_lives: impl IntoIterator<Item = (u64, [usize; 2])>) -> Vec<Item> {
    let item = |(value, (size, life))| Item { value, size, life };
    sizes_and_lives.into_iter().enumerate().map(item).collect()
}

#[test]
fn live_values_never_overlap_or_straddle_arenas() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let items = items((0..rng.usize(..50)).map(|_| {
            let start = rng.usize(..40);
            (rng.u64(1..=8), [start, start + rng.usize(..12)])
        }));
        let capacity = [8, 13, 32, u64::MAX][seed as usize % 4];
        for pack in PACKERS {
            let offsets = pack(&items, capacity);
            assert_eq!(offsets.len(), items.len());
            let placed = || items.iter().zip(&offsets);
            for (index, (a, at)) in placed().enumerate() {
                assert!(at % capacity + a.size <= capacity, "seed {seed}");
                for (b, other) in placed().take(index) {
                    let apart = a.life[1] < b.life[0] || b.life[1] < a.life[0];
                    assert!(apart || at + a.size <= *other || other + b.size <= *at, "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn the_sweep_takes_the_smallest_gap_that_fits() {
    let items =
        items([(4, [0, 1]), (1, [0, 9]), (2, [0, 1]), (1, [0, 9]), (2, [2, 9]), (4, [3, 9])]);
    assert_eq!(sweep::pack(&items, u64::MAX), [0, 4, 5, 7, 5, 0]);
}

#[test]
fn the_sweep_merges_gaps_but_not_across_arenas() {
    let items =
        items([(2, [0, 1]), (2, [0, 3]), (2, [0, 2]), (2, [0, 9]), (4, [4, 9]), (2, [5, 9])]);
    assert_eq!(sweep::pack(&items, u64::MAX), [0, 2, 4, 6, 0, 4]);
    let items = self::items([(2, [0, 9]), (2, [0, 1]), (2, [0, 1]), (2, [0, 9]), (4, [2, 9])]);
    assert_eq!(sweep::pack(&items, u64::MAX)[4], 2);
    assert_eq!(sweep::pack(&items, 4)[4], 8);
}
