//! Models as the usual exporters, optimisers and quantisers leave them.

use libtest_mimic::Trial;
use streamloom::{Backend, Session};
use streamloom_runtime_tests::{
    BACKENDS, Case, Outcome, TOLERANCE, check_close, slow, trial, values,
};

/// The relative L2 error that an output may have in float16, and where activations are quantised.
const FLOAT16: f64 = 2e-2;
const QUANTIZED: f64 = 8e-2;

/// The most that the device may hold, against the model's files.
const MOST_WEIGHTS: f64 = 1.15;

/// The cases of one model, which one session runs in turn. A decoder's `step` is the token after its prompt.
type Cases = &'static [&'static str];

const FULL_SIZE: [(Cases, f64); 13] = [
    (&["resnet50"], TOLERANCE),
    (&["resnet50_f16"], FLOAT16),
    (&["resnet18_qdq"], QUANTIZED),
    (&["minilm_q4"], TOLERANCE),
    (&["minilm_fused"], TOLERANCE),
    (&["smollm2", "smollm2.step"], TOLERANCE),
    (&["smollm2_int4", "smollm2_int4.step"], QUANTIZED),
    (&["smollm2_f16", "smollm2_f16.step"], FLOAT16),
    (&["smollm2_q4f16", "smollm2_q4f16.step"], FLOAT16),
    (&["whisper_decoder", "whisper_decoder.step"], TOLERANCE),
    (&["detr"], TOLERANCE),
    (&["ssdlite"], TOLERANCE),
    (&["unet"], TOLERANCE),
];

const TWO_LAYERS: [(Cases, f64); 3] = [
    (&["two_layers_int4", "two_layers_int4.step"], QUANTIZED),
    (&["two_layers_f16", "two_layers_f16.step"], FLOAT16),
    (&["two_layers_q4f16", "two_layers_q4f16.step"], FLOAT16),
];

const WEIGHED: [&str; 5] =
    ["smollm2_int4", "smollm2_f16", "whisper_decoder", "resnet18_qdq", "minilm_quantized"];

pub fn trials() -> impl Iterator<Item = Trial> {
    let mut trials = vec![
        trial(Backend::Cpu, "kokoro_quantized speaks", kokoro_speaks),
        trial(Backend::Cpu, "kokoro_stretches", kokoro_matches_in_stretches),
    ];
    for backend in BACKENDS {
        let models = match backend {
            Backend::Cpu | Backend::Vulkan => &FULL_SIZE[..],
            _ => &TWO_LAYERS[..],
        };
        for &(cases, tolerance) in models {
            trials.push(trial(backend, cases[0], move |it| matches(it, cases, tolerance)));
        }
        for model in WEIGHED {
            let name = format!("{model} keeps its size");
            trials.push(trial(backend, &name, move |it| keeps_its_size(it, model)));
        }
    }
    trials.into_iter().map(slow)
}

fn load(backend: Backend, case: &Case) -> Outcome<Session> {
    Ok(Session::builder().backend(backend).kernel_cache(None).load(&case.model)?)
}

fn matches(backend: Backend, cases: Cases, tolerance: f64) -> Outcome {
    let session = load(backend, &Case::read(cases[0])?)?;
    cases.iter().try_for_each(|name| {
        let case = Case::read(name)?;
        let checked = case.check_within(&session.run(case.inputs.clone())?, tolerance);
        checked.map_err(|failed| format!("in {name}, {}", failed.message().unwrap_or("")).into())
    })
}

fn keeps_its_size(backend: Backend, name: &str) -> Outcome {
    let case = Case::read(name)?;
    let external = case.model.with_extension("onnx.data").metadata().map_or(0, |file| file.len());
    let files = case.model.metadata()?.len() + external;
    // Before its first run, a session holds nothing else.
    let weights = load(backend, &case)?.stats().device_bytes;
    let ratio = weights as f64 / files as f64;
    assert!((0.5..=MOST_WEIGHTS).contains(&ratio), "the weights take {ratio} times the files");
    Ok(())
}

/// The samples cannot be compared, and their loudness only roughly: the model takes the phase of bins that hold
/// only rounding errors, and an exact STFT alone makes ONNX Runtime's own sound twice as loud. The length can,
/// and it follows from the whole of the text encoder.
fn kokoro_speaks(backend: Backend) -> Outcome {
    let case = Case::read("kokoro_quantized")?;
    let outputs = load(backend, &case)?.run(case.inputs.clone())?;
    let (name, expected) = &case.expected[0];
    let actual = &outputs[name.as_str()];
    assert_eq!(actual.shape(), expected.shape());
    let norm = |sound| values(sound).iter().map(|sample| sample * sample).sum::<f64>().sqrt();
    let loudness = norm(actual) / norm(expected);
    assert!((0.25..=4.0).contains(&loudness), "it is {loudness} times as loud");
    Ok(())
}

/// Every node of the model, in stretches that start from ONNX Runtime's values, so that no error grows.
fn kokoro_matches_in_stretches(backend: Backend) -> Outcome {
    let case = Case::read("kokoro_stretches")?;
    let outputs = load(backend, &case)?.run(case.inputs.clone())?;
    case.expected.iter().try_for_each(|(name, expected)| {
        // An LSTM quantises its state between steps, where no cut can reach.
        let tolerance = if name.ends_with("/LSTM_output_0") { QUANTIZED } else { TOLERANCE };
        check_close(name, &outputs[name.as_str()], expected, tolerance)
    })
}
