//! The example pack, and shorthands.

use std::fmt::Display;
use std::path::PathBuf;

use streamloom::graph::{Builder, Graph};
use streamloom::pack::Pack;
use streamloom::{Backend, DType, Element, Session, SessionBuilder, Tensor};
use streamloom_runtime_tests::{Outcome, path_from};

/// Sessions that share no compiled kernel with any other.
pub fn builder(backend: Backend) -> SessionBuilder {
    Session::builder().backend(backend).kernel_cache(None)
}

/// This package's folder. The GPU kit names its own copy, since it runs far from the sources.
pub fn package_folder() -> PathBuf {
    path_from("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into())
}

pub fn example_folder() -> PathBuf {
    package_folder().join("../../crates/streamloom/examples/packs")
}

/// `z = alpha * x + y`.
pub fn axpy() -> Outcome<Pack> {
    // SAFETY: in each version, one thread writes each element of `z`, from those of `x` and `y`.
    Ok(unsafe {
        Pack::load(example_folder().join("axpy.json"))?.with_host(|block| {
            let x = block.input::<f32>("x");
            let y = block.input::<f32>("y");
            let z = block.output("z");
            assert_eq!(block.variant() == "axpy_short", block.int("n") <= 32);
            let alpha = block.float("alpha") as f32;
            block.threads(0, z.len()).for_each(|i| z[i].set(alpha * x[i] + y[i]));
        })
    })
}

/// `pack` on the vectors `x` and `y`, whose lengths the graph does not tie together, as `z`.
pub fn graph_of(pack: &Pack) -> Outcome<Graph> {
    let mut g = Builder::new();
    let a = g.symbol("a");
    let b = g.symbol("b");
    let inputs = [g.input("x", DType::F32, [a])?, g.input("y", DType::F32, [b])?];
    let z = g.call(pack, &inputs)?[0];
    g.output("z", z)?;
    Ok(g.finish())
}

/// Small whole numbers, on which arithmetic is exact.
pub fn numbers(n: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..n).map(|_| random.i8(..).into()).collect()
}

pub fn vector<T: Element>(values: &[T]) -> Tensor {
    Tensor::new([values.len()], values.to_vec()).expect("one value for each element")
}

/// Checks that `session` gives `z = alpha * x + y` at `n` elements.
pub fn check_axpy(session: &Session, n: usize, alpha: f32) -> Outcome {
    let x = numbers(n, 1);
    let y = numbers(n, 2);
    let outputs = session.run([("x", vector(&x)), ("y", vector(&y))])?;
    let expected = x.iter().zip(y).map(|(x, y)| alpha * x + y);
    assert!(outputs["z"].as_slice::<f32>()?.iter().copied().eq(expected), "wrong at {n} elements");
    Ok(())
}

#[track_caller]
pub fn refused<T>(outcome: Result<T, impl Display>, expected: &str) {
    let Err(error) = outcome else { panic!("nothing said `{expected}`") };
    assert!(error.to_string().contains(expected), "`{error}` lacks `{expected}`");
}

/// Runs `work` on eight threads at once, each with its number.
pub fn on_eight_threads(work: impl Fn(usize) -> Outcome + Sync) -> Outcome {
    let work = &work;
    let start = &std::sync::Barrier::new(8);
    std::thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let threads: Vec<_> = (0..8).map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("the thread panicked"))
    })
}
