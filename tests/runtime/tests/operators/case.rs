//! Runs the folder of one case. `Case` in `operator_cases/case.py` says what its `case.json` means.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use streamloom::{Backend, DType, DeviceInfo, Session, Tensor, npy, onnx};

/// What alignment may add to a few weights.
const WEIGHT_PADDING: u64 = 1024;
/// Of this many integers, one may have been rounded from so near a tie that it is off.
const INTEGERS_PER_TIE: usize = 500;

pub fn check(backend: Backend, folder: &Path) -> Result<()> {
    let description: Value = serde_json::from_slice(&std::fs::read(folder.join("case.json"))?)?;
    let model = folder.join("model.onnx");
    let arrays = |run: usize, role: &str| folder.join(format!("{run}.{role}.npz"));
    let first_inputs = npy::read_npz(arrays(0, "inputs"))?;
    let loaded = Session::builder().backend(backend).load(&model);
    if !description["refusal"].is_null() {
        let ran = loaded.and_then(|session| session.run(first_inputs));
        return check_refused(ran.err(), &description["refusal"]);
    }
    let session = loaded?;
    for run in (0..).take_while(|run| arrays(*run, "inputs").exists()) {
        let inputs = npy::read_npz(arrays(run, "inputs"))?;
        let outputs = session.run(inputs).with_context(|| format!("run {run}"))?;
        for (name, expected) in npy::read_npz(arrays(run, "expected"))? {
            let actual = outputs.get(&name).with_context(|| format!("there is no `{name}`"))?;
            compare(actual, &expected, &description)
                .with_context(|| format!("run {run}, `{name}`"))?;
        }
    }
    match description["arena_limit"].as_u64() {
        Some(limit) if backend == Backend::Cpu => check_plans(&model, &first_inputs, limit),
        _ => Ok(()),
    }
}

fn check_refused(error: Option<streamloom::Error>, refusal: &Value) -> Result<()> {
    let error = error.context("it was not refused")?;
    let part = refusal["message_part"].as_str().context("the refusal has no message")?;
    ensure!(error.to_string().contains(part), "there is no \"{part}\" in: {error}");
    let kind = format!("{:?}", error.kind());
    let is_as_wanted = refusal["kind"].as_str().is_none_or(|wanted| wanted == kind);
    ensure!(is_as_wanted, "it is {kind}: {error}");
    Ok(())
}

fn check_plans(model: &Path, inputs: &[(String, Tensor)], arena_limit: u64) -> Result<()> {
    let weight_limit = model.metadata()?.len() + WEIGHT_PADDING;
    for device in [DeviceInfo::cpu(8, 8), DeviceInfo::h100()] {
        let shapes = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.shape()));
        let plan = Session::builder().plan_for(&device, onnx::load(model)?, shapes)?;
        let arena = plan.summary().arena_bytes;
        let weights = plan.summary().weight_bytes;
        ensure!(arena < arena_limit, "its arena has {arena} bytes on {}", device.name);
        ensure!(weights <= weight_limit, "its weights take {weights} bytes on {}", device.name);
    }
    Ok(())
}

fn compare(actual: &Tensor, expected: &Tensor, description: &Value) -> Result<()> {
    let is_alike = actual.dtype() == expected.dtype() && actual.shape() == expected.shape();
    ensure!(is_alike, "it is {actual:?}, not {expected:?}");
    let number = |key: &str| description[key].as_f64().with_context(|| format!("no `{key}`"));
    let is_float = expected.dtype().is_float();
    let [actual, expected] = [actual, expected].map(|tensor| tensor.cast(DType::F64));
    let [actual, expected] = [actual?, expected?];
    let expected: &[f64] = expected.as_slice()?;
    let (relative, absolute) = match is_float {
        true => (number("tolerance")?, number("tolerance")? * root_mean_square(expected)),
        false => (0.0, number("integer_tolerance")?),
    };
    let actual: &[f64] = actual.as_slice()?;
    for (index, (ours, theirs)) in actual.iter().zip(expected).enumerate() {
        let is_same = ours == theirs || (ours.is_nan() && theirs.is_nan());
        let is_close =
            theirs.is_finite() && (ours - theirs).abs() <= absolute + relative * theirs.abs();
        if !is_same && !is_close {
            bail!("element {index} is {ours}, not {theirs}");
        }
    }
    let off = actual.iter().zip(expected).filter(|(ours, theirs)| ours != theirs).count();
    let ties = expected.len().div_ceil(INTEGERS_PER_TIE);
    ensure!(is_float || off <= ties, "{off} of {} integers are off", expected.len());
    Ok(())
}

/// Of the values that are finite.
fn root_mean_square(values: &[f64]) -> f64 {
    let squares: f64 = values.iter().filter(|it| it.is_finite()).map(|it| it * it).sum();
    (squares / values.len().max(1) as f64).sqrt()
}
