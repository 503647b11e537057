//! Tuning. Which alternative wins depends on the machine, so nothing here asserts that.

use std::fs;
use std::path::Path;

use streamloom::graph::{Builder, Graph};
use streamloom::{Backend, DType, Session, Tensor};
use streamloom_runtime_tests::{Outcome, check_close, seeded};

use crate::{builder, together};

const DEPTH: usize = 512;
const WIDTH: usize = 8;

/// A product whose depth can be split on any device, and a variable that counts the runs.
fn graph() -> Outcome<Graph> {
    let mut g = Builder::new();
    let rows = g.symbol("rows");
    let x = g.input("x", DType::F32, [rows, DEPTH.into()])?;
    let weights = g.constant(seeded(&[DEPTH, WIDTH], 1))?;
    let y = g.matmul(x, weights)?;
    g.output("y", y)?;
    let runs = g.variable("runs", Tensor::scalar(0f32))?;
    let more = g.map([runs], |[runs]| runs + 1.0)?;
    g.assign(runs, more)?;
    Ok(g.finish())
}

fn load(backend: Backend, folder: &Path) -> Outcome<Session> {
    Ok(builder(backend).tune(true).kernel_cache(Some(folder.into())).build(graph()?)?)
}

/// The result at `rows`, once it is known to be right.
fn answer(session: &Session, rows: usize) -> Outcome<Vec<f32>> {
    let x = seeded(&[rows, DEPTH], 2);
    let weights = seeded(&[DEPTH, WIDTH], 1);
    let left = x.as_slice::<f32>()?;
    let right = weights.as_slice::<f32>()?;
    let element = |at: usize| {
        let term = |step| {
            f64::from(left[at / WIDTH * DEPTH + step]) * f64::from(right[step * WIDTH + at % WIDTH])
        };
        (0..DEPTH).map(term).sum::<f64>() as f32
    };
    let expected = Tensor::new([rows, WIDTH], (0..rows * WIDTH).map(element).collect())?;
    let outputs = session.run([("x", x)])?;
    check_close("y", &outputs["y"], &expected, 1e-5)?;
    Ok(outputs["y"].as_slice()?.to_vec())
}

pub fn a_class_is_tuned_once_and_its_winner_is_kept(backend: Backend) -> Outcome {
    let folder = tempfile::tempdir()?;
    let first = load(backend, folder.path())?;
    // Both sizes round up to 4.
    together(2, |thread| answer(&first, 3 + thread as usize).map(drop))?;
    assert_eq!(first.stats().tuned_kernels, 1);
    assert_eq!(first.variable("runs")?.as_slice::<f32>()?, [2.0], "no trial touches a variable");

    let second = load(backend, folder.path())?;
    let expected = answer(&first, 3)?;
    assert_eq!(answer(&second, 3)?, expected);
    assert_eq!(second.stats().tuned_kernels, 0);

    let entries: Vec<_> = fs::read_dir(folder.path().join("tuning"))?.collect::<Result<_, _>>()?;
    assert_eq!(entries.len(), 1);
    let whole = fs::read(entries[0].path())?;
    fs::write(entries[0].path(), &whole[..whole.len() - 1])?;
    // A session that plans again holds to its winners, and a new one mends the entry.
    second.reload_kernels();
    assert_eq!((answer(&second, 3)?, second.stats().tuned_kernels), (expected, 0));
    for tuned in [1, 0] {
        let session = load(backend, folder.path())?;
        answer(&session, 3)?;
        assert_eq!(session.stats().tuned_kernels, tuned);
    }
    Ok(())
}

pub fn tuning_stays_within_the_budget(backend: Backend) -> Outcome {
    let plain = builder(backend).build(graph()?)?;
    let expected = answer(&plain, 1)?;
    let budget = plain.stats().peak_device_bytes;
    assert_eq!(plain.stats().tuned_kernels, 0);
    // A trial would need room for a second copy of the weights.
    let session = builder(backend).tune(true).memory_budget(budget).build(graph()?)?;
    assert_eq!(answer(&session, 1)?, expected);
    let stats = session.stats();
    assert!(stats.tuned_kernels == 0 && stats.peak_device_bytes <= budget, "{stats:?}");
    Ok(())
}
