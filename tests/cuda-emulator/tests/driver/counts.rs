//! The counts of sectors and bank conflicts, on patterns whose costs are known.

use streamloom_cuda_emulator::Emulator;

use crate::Case;
use crate::cuda::*;

pub fn cases() -> Vec<Case> {
    vec![case!(sectors_and_banks)]
}

/// The bytes of an element, the element of each lane, the sectors touched and the least possible, the
/// passes and conflicts of the shared load, and the conflicts of the shared store.
type Pattern = (usize, fn(u32) -> u32, [u64; 2], [u64; 2], u64);

const PATTERNS: [Pattern; 12] = [
    (4, |lane| lane, [4, 4], [1, 0], 0),
    (4, |lane| lane + 1, [5, 4], [1, 0], 0),
    (4, |_| 7, [1, 1], [1, 0], 31),
    (4, |lane| 2 * lane, [8, 4], [2, 1], 1),
    (4, |lane| 32 * lane, [32, 4], [32, 31], 31),
    (4, |lane| 33 * lane, [32, 4], [1, 0], 0),
    (8, |lane| lane, [8, 8], [2, 0], 0),
    (8, |lane| lane / 2, [4, 4], [1, 0], 2),
    (16, |lane| lane, [16, 16], [4, 0], 0),
    (16, |lane| 2 * lane, [32, 16], [8, 4], 4),
    (16, |lane| lane % 8, [4, 4], [4, 0], 0),
    (16, |lane| lane / 4 * 2 + lane % 2, [8, 8], [2, 0], 4),
];

fn sectors_and_banks() {
    let [stream] = start();
    let emulator = Emulator::find().unwrap();
    let from = upload(&[0f32; 4096]);
    let to = allocate(512);
    for (index, (bytes, place, sectors, load, store)) in PATTERNS.into_iter().enumerate() {
        let places = upload(&Vec::from_iter((0..32).map(place)));
        let ((), counts) = emulator.count(|| {
            let kernel = kernel("counts", &format!("move{bytes}"));
            assert_eq!(
                try_launch(kernel, [1, 1], 32, 0, stream, &[places, from, to]),
                CUDA_SUCCESS
            );
            assert_eq!(synchronize(stream), CUDA_SUCCESS);
        });
        let [counts] = &counts[..] else { panic!("{counts:?}") };
        let loads = &counts.loads;
        let shared = &counts.shared_loads;
        // The places themselves take one request of four sectors.
        let actual = (
            [loads.sectors - 4, loads.least_sectors - 4],
            [shared.passes, shared.conflicts],
            counts.shared_stores.conflicts,
        );
        assert_eq!(actual, (sectors, load, store), "pattern {index}: {counts:?}");
        assert_eq!((counts.blocks, counts.threads, loads.requests.iter().sum()), (1, 32, 2u64));
        assert_eq!(counts.stores.bytes[bytes.ilog2() as usize], 32 * bytes as u64);
        assert_eq!(counts.stores.coalescing(), 1.0);
    }
}
