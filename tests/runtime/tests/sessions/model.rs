//! A model whose answers are known exactly, at any length and for any caller.

use streamloom::graph::{Builder, Graph, Reduction};
use streamloom::{DType, Session, Tensor};
use streamloom_runtime_tests::Outcome;

pub const WORDS: usize = 50;
const WIDTH: usize = 16;
pub const WEIGHT_BYTES: u64 = (WORDS * WIDTH * 4) as u64;

/// Small whole numbers, whose sums float32 holds exactly.
fn entry(word: usize, column: usize) -> f32 {
    ((word * 7 + column * 3) % 23) as f32 - 11.0
}

/// Looks `ids` up in a table. Two branches, whose results pass through the arena, then take each
/// column's sum and each row's maximum away.
pub fn graph() -> Outcome<Graph> {
    let mut g = Builder::new();
    let len = g.symbol("len");
    let ids = g.input("ids", DType::I64, [len])?;
    let table = (0..WORDS * WIDTH).map(|at| entry(at / WIDTH, at % WIDTH)).collect();
    let table = g.constant(Tensor::new([WORDS, WIDTH], table)?)?;
    let rows = g.name("lookup").gather(table, ids, 0)?;
    let sums = g.name("sums").reduce(rows, Reduction::Sum, &[0])?;
    let maxima = g.name("maxima").reduce(rows, Reduction::Max, &[1])?;
    let y =
        g.name("join").map([rows, sums, maxima], |[rows, sums, maxima]| rows - sums - maxima)?;
    g.output("y", y)?;
    Ok(g.finish())
}

pub fn inputs(ids: &[i64]) -> [(&'static str, Tensor); 1] {
    [("ids", Tensor::new([ids.len()], ids.to_vec()).expect("a vector"))]
}

/// Runs `session` on `len` ids drawn from `seed`, and checks its answer.
pub fn check(session: &Session, len: usize, seed: u64) -> Outcome {
    let mut rng = fastrand::Rng::with_seed(seed);
    let ids: Vec<i64> = (0..len).map(|_| rng.i64(0..WORDS as i64)).collect();
    let rows: Vec<[f32; WIDTH]> =
        ids.iter().map(|id| std::array::from_fn(|column| entry(*id as usize, column))).collect();
    let sums: [f32; WIDTH] = std::array::from_fn(|column| rows.iter().map(|row| row[column]).sum());
    let expected = rows.iter().flat_map(|row| {
        let most = row.iter().copied().fold(f32::MIN, f32::max);
        row.iter().zip(sums).map(move |(value, sum)| value - sum - most)
    });
    let expected = expected.collect::<Vec<f32>>();
    let outputs = session.run(inputs(&ids))?;
    match outputs["y"].shape() == [len, WIDTH] && outputs["y"].as_slice::<f32>()? == expected {
        true => Ok(()),
        false => Err(format!("a wrong answer at length {len}, with seed {seed}").into()),
    }
}
