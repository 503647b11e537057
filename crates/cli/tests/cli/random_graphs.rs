//! The graphs of `tests/python/random_graphs`. None may be refused, and each output must be what ONNX
//! Runtime gives, with `onnx.reference` deciding where the two differ.

use std::panic::catch_unwind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use streamloom::{Backend, DType, Session, Tensor, bf16, f16, onnx};

use crate::{Folder, backends, python};

/// How many graphs there are, and one in how many of them runs on a backend that compiles its kernels.
struct Extent {
    graphs: usize,
    sample: usize,
}

const QUICK: Extent = Extent { graphs: 60, sample: 10 };
const FULL: Extent = Extent { graphs: 2000, sample: 20 };

#[test]
fn none_is_wrong_or_refused() {
    let is_full = std::env::var_os("STREAMLOOM_TEST_FULL").is_some_and(|it| it == "1");
    let extent = if is_full { FULL } else { QUICK };
    let folder = Folder::new();
    let options = ["--count", &extent.graphs.to_string()];
    let Some(graphs) = python::write_cases("random_graphs", &folder.path("graphs"), &options)
    else {
        return;
    };
    let mut faults = Vec::new();
    for (position, name) in backends().into_iter().enumerate() {
        let backend: Backend = name.parse().unwrap();
        // Each backend takes a sample of its own.
        let (first, step) =
            if backend == Backend::Cpu { (0, 1) } else { (position, extent.sample) };
        for graph in graphs.iter().skip(first).step_by(step) {
            let outcome = catch_unwind(|| check(backend, graph));
            if let Err(fault) = outcome.unwrap_or_else(|_| bail!("it panicked")) {
                faults.push(format!(
                    "{backend}: {}: {fault:#}",
                    graph.file_name().unwrap().display()
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{} failed:\n{}", faults.len(), faults.join("\n"));
}

/// One session makes all the runs, whose shapes differ.
fn check(backend: Backend, graph: &Path) -> Result<()> {
    let session = Session::builder().backend(backend).load(graph.join("model.onnx"))?;
    let sets = (0..).map(|run| graph.join(format!("test_data_set_{run}")));
    for (run, set) in sets.take_while(|set| set.exists()).enumerate() {
        check_run(&session, &set).with_context(|| format!("run {run}"))?;
    }
    Ok(())
}

fn check_run(session: &Session, set: &Path) -> Result<()> {
    let file = |role: &str, index: usize| set.join(format!("{role}_{index}.pb"));
    let mut inputs = Vec::new();
    for (index, port) in session.inputs().iter().enumerate() {
        inputs.push((&port.name, onnx::load_tensor(file("input", index))?));
    }
    for (index, (name, actual)) in session.run(inputs)?.iter().enumerate() {
        let expected = onnx::load_tensor(file("output", index))?;
        compare(actual, &expected).with_context(|| format!("output `{name}`"))?;
    }
    Ok(())
}

fn compare(actual: &Tensor, expected: &Tensor) -> Result<()> {
    let is_alike = actual.dtype() == expected.dtype() && actual.shape() == expected.shape();
    ensure!(is_alike, "it is {actual:?}, not {expected:?}");
    let dtype = actual.dtype();
    let [ours, theirs] = [actual, expected].map(|it| it.as_bytes().chunks(dtype.size()));
    for (index, (ours, theirs)) in ours.zip(theirs).enumerate().filter(|(_, (a, b))| a != b) {
        ensure!(dtype.is_float(), "element {index} has the bytes {ours:?}, not {theirs:?}");
        let [ours, theirs] = [ours, theirs].map(|bytes| float(dtype, bytes));
        // Most operands are near 1, so that is the scale of what a cancellation leaves.
        let allowed = tolerance(dtype) * (theirs.abs() + 1.0);
        let is_close = theirs.is_finite() && (ours - theirs).abs() <= allowed;
        let are_nan = ours.is_nan() && theirs.is_nan();
        ensure!(is_close || are_nan, "element {index} is {ours:?}, not {theirs:?}");
    }
    Ok(())
}

/// A few roundings, since the oracles round after every operator.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1.6e-2,
        DType::F16 => 2e-3,
        DType::F32 => 1e-5,
        // The oracles hold attributes and constants as float32.
        _ => 1e-6,
    }
}

fn float(dtype: DType, bytes: &[u8]) -> f64 {
    match dtype {
        DType::BF16 => bf16::from_le_bytes(bytes.try_into().unwrap()).into(),
        DType::F16 => f16::from_le_bytes(bytes.try_into().unwrap()).into(),
        DType::F32 => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
        _ => f64::from_le_bytes(bytes.try_into().unwrap()),
    }
}
