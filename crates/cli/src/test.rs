//! Runs folders that hold a `model.onnx` and `test_data_set_N/{input,output}_N.pb`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use streamloom::{ErrorKind, SessionBuilder, Tensor, onnx};

use crate::args::Runtime;
use crate::devices;
use crate::inputs::values;

/// The tolerances of ONNX's own runner.
const RELATIVE: f64 = 1e-3;
const ABSOLUTE: f64 = 1e-7;

#[derive(clap::Args)]
pub struct Args {
    /// Test folders, or folders of them. A test that is refused as unsupported counts as skipped
    #[arg(required = true, value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    #[command(flatten)]
    runtime: Runtime,
}

pub fn main(args: &Args, out: &mut impl Write) -> Result<()> {
    let mut tests = Vec::new();
    for folder in &args.folders {
        let before = tests.len();
        tests.extend(
            subfolders(folder)?
                .into_iter()
                .chain([folder.clone()])
                .filter(|it| it.join("model.onnx").exists()),
        );
        ensure!(
            tests.len() > before,
            "neither `{}` nor a folder in it has a model.onnx",
            folder.display()
        );
    }
    let builder = args.runtime.builder()?;
    writeln!(out, "{}", devices::line(&builder.device_info()?))?;
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for test in &tests {
        let name = test.file_name().unwrap_or(test.as_os_str()).display();
        let Err(error) = run(&builder, test) else {
            passed += 1;
            writeln!(out, "passed   {name}")?;
            continue;
        };
        let refused = error
            .downcast_ref::<streamloom::Error>()
            .is_some_and(|it| it.kind() == ErrorKind::Unsupported);
        *(if refused { &mut skipped } else { &mut failed }) += 1;
        writeln!(out, "{}  {name}: {error:#}", if refused { "skipped" } else { "FAILED " })?;
    }
    writeln!(out, "{passed} passed, {failed} failed, {skipped} skipped")?;
    ensure!(failed == 0, "{failed} of {} tests failed", tests.len());
    Ok(())
}

fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        folder.read_dir().with_context(|| format!("cannot read `{}`", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir());
    paths.sort();
    Ok(paths)
}

fn run(builder: &SessionBuilder, test: &Path) -> Result<()> {
    let session = builder.load(test.join("model.onnx"))?;
    let sets = subfolders(test)?;
    ensure!(!sets.is_empty(), "it has no data sets");
    for set in sets {
        let read =
            |role: &str, index: usize| onnx::load_tensor(set.join(format!("{role}_{index}.pb")));
        let inputs = session
            .inputs()
            .iter()
            .enumerate()
            .map(|(index, port)| Ok((&port.name, read("input", index)?)));
        let outputs = session.run(inputs.collect::<Result<Vec<_>>>()?)?;
        for (index, (name, output)) in outputs.iter().enumerate() {
            compare(output, &read("output", index)?).with_context(|| format!("output `{name}`"))?;
        }
    }
    Ok(())
}

fn compare(actual: &Tensor, expected: &Tensor) -> Result<()> {
    ensure!(
        (actual.dtype(), actual.shape()) == (expected.dtype(), expected.shape()),
        "it is {actual:?}, not {expected:?}"
    );
    let (actual_bytes, expected_bytes) = (
        actual.as_bytes().chunks(actual.dtype().size()),
        expected.as_bytes().chunks(actual.dtype().size()),
    );
    let pairs =
        values(actual)?.into_iter().zip(values(expected)?).zip(actual_bytes.zip(expected_bytes));
    for (index, ((a, b), (a_bytes, b_bytes))) in pairs.enumerate() {
        let close = (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).abs() <= ABSOLUTE + RELATIVE * b.abs());
        if a_bytes != b_bytes && !(actual.dtype().is_float() && close) {
            bail!("element {index} is {a}, not {b}");
        }
    }
    Ok(())
}
