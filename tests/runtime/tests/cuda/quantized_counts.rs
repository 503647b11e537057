//! Holds the kernels for coded weights and 8-bit integers on an H100 to what can be counted.

use streamloom::{Backend, DType, Session, Streams};
use streamloom_cuda_emulator::{Counts, Emulator};
use streamloom_runtime_tests::{Outcome, is_full};

use crate::quantized_graphs::{
    EIGHT_BITS, FOUR_BITS, Product, SHORT_BLOCKS, coded, convolution, of_bytes,
};

const MULTIPROCESSORS: u64 = 132;
const SECTOR: u64 = 32;
/// What a thread may run for each weight. A multiprocessor starts 128 of those instructions in a cycle, in
/// which its share of the bandwidth brings 23 weights.
const INSTRUCTIONS_PER_WEIGHT: f64 = 5.5;

/// The counts of a product's one launch.
fn counted(emulator: &Emulator, Product { graph, input }: Product) -> Outcome<Counts> {
    let name = format!("{}{:?}", input.dtype(), input.shape());
    let builder = Session::builder().backend(Backend::Cuda).streams(Streams::AtMost(1));
    let session = builder.build(graph)?;
    let (outputs, launches) = emulator.count(|| session.run([("x", input)]));
    outputs?;
    let [launch] = &launches[..] else { return Err(format!("{name} takes {launches:#?}").into()) };
    let Counts { blocks, threads, loads, stores, .. } = launch;
    eprintln!(
        "{name:24} {blocks:4} x {threads:3}, coalescing {:.2} and {:.2}, wide {:.2}, conflicts {}",
        loads.coalescing(),
        stores.coalescing(),
        loads.wide_share(),
        conflicts(launch),
    );
    Ok(launch.clone())
}

fn conflicts(counts: &Counts) -> u64 {
    counts.shared_loads.conflicts + counts.shared_stores.conflicts
}

/// Every sector that any load touches counts: the vector's, and those of the parts' sums too.
pub fn a_vector_reads_little_but_its_weights(emulator: &Emulator) -> Outcome {
    let quick = [[576, 1536], [1536, 576], [4096, 4096]];
    let others = [[896, 4864], [960, 2560], [2048, 8192], [11_008, 4096], [576, 49_152]];
    for [k, n] in quick.into_iter().chain(others.into_iter().filter(|_| is_full())) {
        for dtype in [DType::F32, DType::F16] {
            let counts = counted(emulator, coded(FOUR_BITS, dtype, false, [1, k, n])?)?;
            let codes = (n * k / 2) as u64;
            let packed = codes + (n * k / 32 * dtype.size()) as u64;
            let ratio = (counts.loads.sectors * SECTOR) as f64 / packed as f64;
            let per_weight = (counts.instructions * 32) as f64 / (n * k) as f64;
            eprintln!("  {n} lines: {ratio:.3} of the weights, {per_weight:.2} instructions each");
            assert!(ratio <= 1.1, "{k} x {n} of {dtype} reads {ratio} of its weights: {counts:#?}");
            assert!(counts.loads.bytes[4] >= codes, "the codes must move 16 bytes at a time");
            // A smaller one takes less time than its launch does.
            if n * k >= 1 << 24 {
                assert!(counts.blocks >= MULTIPROCESSORS, "{counts:#?}");
                assert!(per_weight <= INSTRUCTIONS_PER_WEIGHT, "{counts:#?}");
            }
            // A short line's team need not be a whole number of eights, and then two teams meet in a bank.
            assert!(k < 1024 || conflicts(&counts) == 0, "{counts:#?}");
        }
    }
    Ok(())
}

pub fn codes_on_tensor_cores(emulator: &Emulator) -> Outcome {
    for (coding, [m, k, n]) in [
        (FOUR_BITS, [1536, 128, 1408]),
        (FOUR_BITS, [16, 128, 384]),
        (SHORT_BLOCKS, [768, 128, 704]),
        (EIGHT_BITS, [128, 128, 384]),
    ] {
        let counts = counted(emulator, coded(coding, DType::F16, false, [m, k, n])?)?;
        assert_eq!(counts.matrix_products as usize * (16 * 8 * 16), m * k * n);
        assert_eq!(conflicts(&counts), 0);
        // All but the scales.
        assert!(counts.loads.wide_share() >= 0.9, "{counts:#?}");
    }
    Ok(())
}

pub fn integers(emulator: &Emulator) -> Outcome {
    for [m, k, n] in [[1536, 128, 1408], [128, 384, 384], [1, 1024, 1024]] {
        let counts = counted(emulator, of_bytes([m, k, n])?)?;
        assert_eq!([counts.loads.wide_share(), counts.loads.coalescing()], [1.0; 2]);
        assert_eq!(conflicts(&counts), 0);
        let on_tensor_cores = if m == 1 { 0 } else { m * k * n };
        assert_eq!(counts.matrix_products as usize * (16 * 8 * 32), on_tensor_cores);
    }
    let counts = counted(emulator, convolution(16, 128, 64)?)?;
    assert!(counts.matrix_products > 0 && counts.loads.wide_share() >= 0.99, "{counts:#?}");
    assert_eq!(counts.stores.coalescing(), 1.0);
    assert_eq!(conflicts(&counts), 0);
    Ok(())
}
