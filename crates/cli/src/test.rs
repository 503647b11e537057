//! Runs folders that hold a `model.onnx` and `test_data_set_N/{input,output}_N.pb`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use streamloom::{ErrorKind, Session, SessionBuilder, Tensor, onnx};

use crate::args::Runtime;
use crate::devices;
use crate::inputs::values;

/// The tolerances of ONNX's own runner.
const RELATIVE: f64 = 1e-3;
const ABSOLUTE: f64 = 1e-7;

/// The variable that the importer gives to a model with random operators, and to no other.
const RANDOM_STEP: &str = "random_step";

/// How a test ended, if it did not fail.
enum Outcome {
    Passed,
    /// Its outputs have the right types and shapes. The standard leaves the numbers to each runtime.
    Random,
}

#[derive(clap::Args)]
pub struct Args {
    /// Test folders, or folders of them. A test that is refused as unsupported counts as skipped, as does one that draws other random numbers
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
    let mut passed = 0;
    let mut failed = 0;
    let mut skipped = 0;
    for test in &tests {
        let name = test.file_name().unwrap_or(test.as_os_str()).display();
        let is_refusal = |error: &anyhow::Error| {
            let error = error.downcast_ref::<streamloom::Error>();
            error.is_some_and(|it| it.kind() == ErrorKind::Unsupported)
        };
        let (count, line) = match run(&builder, test) {
            Ok(Outcome::Passed) => (&mut passed, format!("passed   {name}")),
            Ok(Outcome::Random) => (
                &mut skipped,
                format!(
                    "skipped  {name}: its outputs are random, and have the right types and shapes"
                ),
            ),
            Err(error) if is_refusal(&error) => {
                (&mut skipped, format!("skipped  {name}: {error:#}"))
            }
            Err(error) => (&mut failed, format!("FAILED   {name}: {error:#}")),
        };
        *count += 1;
        writeln!(out, "{line}")?;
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

fn run(builder: &SessionBuilder, test: &Path) -> Result<Outcome> {
    let session = builder.load(test.join("model.onnx"))?;
    let sets = subfolders(test)?;
    ensure!(!sets.is_empty(), "it has no data sets");
    let mut outcome = Outcome::Passed;
    for set in sets {
        let outputs = session.run(inputs(&session, &set)?)?;
        for (index, (name, output)) in outputs.iter().enumerate() {
            let expected = onnx::load_tensor(set.join(format!("output_{index}.pb")))?;
            ensure!(
                (output.dtype(), output.shape()) == (expected.dtype(), expected.shape()),
                "output `{name}`: it is {output:?}, not {expected:?}"
            );
            match compare(output, &expected) {
                Err(_) if session.variable(RANDOM_STEP).is_ok() => outcome = Outcome::Random,
                result => result.with_context(|| format!("output `{name}`"))?,
            }
        }
    }
    Ok(outcome)
}

/// A data set's inputs: the required ones in order, and then optional ones, each by its name if it has one.
fn inputs(session: &Session, set: &Path) -> Result<Vec<(String, Tensor)>> {
    let paths = (0..).map(|index| set.join(format!("input_{index}.pb")));
    let required = session.inputs().len();
    let paths = paths.enumerate().take_while(|(index, path)| *index < required || path.exists());
    let ports = || session.inputs().iter().chain(session.optional_inputs());
    let mut inputs = Vec::new();
    for (index, path) in paths {
        let name = onnx::tensor_name(&path)?;
        let is_by_name = !session.optional_inputs().is_empty();
        let named = ports().find(|port| is_by_name && port.name == name);
        let Some(port) = named.or_else(|| ports().nth(index)) else {
            bail!("`{}` is one input more than the model takes", path.display())
        };
        // An optional input's file holds a tensor, or else an optional around one.
        let tensor = match onnx::load_tensor(&path) {
            Err(error) if session.optional_inputs().contains(port) => {
                onnx::load_optional(&path).map_err(|_| error)?
            }
            tensor => Some(tensor?),
        };
        inputs.extend(tensor.map(|tensor| (port.name.clone(), tensor)));
    }
    Ok(inputs)
}

fn compare(actual: &Tensor, expected: &Tensor) -> Result<()> {
    let actual_bytes = actual.as_bytes().chunks(actual.dtype().size());
    let expected_bytes = expected.as_bytes().chunks(actual.dtype().size());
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
