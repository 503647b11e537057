//! Packs whose CUDA code was built elsewhere, and code that does not match its pack.

use std::fs;

use libtest_mimic::Trial;
use serde_json::{Value, json};
use streamloom::Backend;
use streamloom::pack::Pack;
use streamloom::plan::{Code, Kernel};
use streamloom_backend_cuda::Compiler;
use streamloom_cuda_emulator::Emulator;
use streamloom_runtime_tests::{Outcome, is_present, trial, when};

use crate::support::{builder, check_axpy, example_folder, graph_of, refused};

pub fn trials() -> Vec<Trial> {
    // The cubin is built for the emulator's architecture.
    let emulated = is_present(Backend::Cuda) && Emulator::find().is_some();
    vec![
        when(emulated, trial(Backend::Cuda, "binaries::PTX and cubins", binaries)),
        trial(Backend::Cuda, "binaries::mismatched code is refused", mismatched),
        trial(Backend::Vulkan, "binaries::mismatched code is refused", mismatched),
        trial(Backend::Wgpu, "binaries::mismatched code is refused", mismatched),
    ]
}

/// The example pack with `fields` set in each variant, in a folder that also holds `files`.
fn edited(fields: &Value, files: &[(&str, &[u8])]) -> Outcome<Pack> {
    let folder = tempfile::tempdir()?;
    for name in ["axpy.cu", "axpy.wgsl"] {
        fs::copy(example_folder().join(name), folder.path().join(name))?;
    }
    files.iter().try_for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes))?;
    let mut pack: Value = serde_json::from_slice(&fs::read(example_folder().join("axpy.json"))?)?;
    for variant in pack["variants"].as_array_mut().into_iter().flatten() {
        for (name, value) in fields.as_object().into_iter().flatten() {
            variant[name] = value.clone();
        }
    }
    fs::write(folder.path().join("axpy.json"), pack.to_string())?;
    // SAFETY: the code is the example's, and the edits that would break it are refused.
    Ok(unsafe { Pack::load(folder.path().join("axpy.json")) }?)
}

fn binaries(backend: Backend) -> Outcome {
    let source = Code::Cuda(fs::read_to_string(example_folder().join("axpy.cu"))?.into());
    let built =
        Compiler::find()?.compile(&Kernel::new("axpy_long", source, [1; 3], 3, 2), (9, 0))?;
    let cut = &built.cubin[..built.cubin.len() / 2];
    let files = [("k.ptx", built.ptx.as_bytes()), ("k.cubin", &built.cubin), ("cut.cubin", cut)];
    let session = |ptx: Option<&str>, cubin: Option<&str>| -> Outcome<_> {
        let [ptx, cubin] = [ptx, cubin].map(|name| name.map(|name| json!({ "file": name })));
        let pack = edited(&json!({ "cuda": null, "ptx": ptx, "cubin": cubin }), &files)?;
        Ok(builder(backend).build(graph_of(&pack)?)?)
    };
    for cubin in [None, Some("k.cubin")] {
        let session = session(Some("k.ptx"), cubin)?;
        [5, 100, 1000].into_iter().try_for_each(|n| check_axpy(&session, n, 1.0))?;
        assert_eq!(session.stats().compiles, 0);
    }
    let shapes = [("x", [5]), ("y", [5])];
    refused(session(Some("k.ptx"), Some("cut.cubin"))?.plan(shapes), "its cubin is cut short");
    refused(session(None, Some("k.ptx"))?.plan(shapes), "its cubin is not a CUDA ELF file");
    // The emulator checks a cubin and then declines it, as a GPU of another architecture would. It
    // expects that thread's next PTX to match, so this has a thread of its own.
    let alone = session(None, Some("k.cubin"))?;
    let planned = std::thread::spawn(move || alone.plan(shapes)).join().expect("no panic");
    refused(planned, "can run, and no PTX");
    Ok(())
}

fn mismatched(backend: Backend) -> Outcome {
    let cuda = backend == Backend::Cuda;
    let wide = if cuda { "the arguments have [64, 64, 64, 64, 32]" } else { "the scalars have 12" };
    for (fields, expected) in [
        (json!({ "entry": "absent" }), "function called `absent`"),
        (json!({ "arguments": ["x", "y", "z", "u64(n)", "f32(alpha)"] }), wide),
        (
            json!({ "cuda": { "text": "\nTHREADS" }, "wgsl": { "text": "\nTHREADS" } }),
            if cuda { ".cu(2)" } else { "wgsl:2:" },
        ),
    ] {
        let session = builder(backend).build(graph_of(&edited(&fields, &[])?)?)?;
        refused(session.plan([("x", [5]), ("y", [5])]), expected);
    }
    Ok(())
}
