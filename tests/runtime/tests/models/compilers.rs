//! Every kernel that the models need on an H100, through NVIDIA's own compilers.

#[path = "../cuda/quantized_graphs.rs"]
mod quantized_graphs;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use libtest_mimic::Trial;
use streamloom::graph::Error;
use streamloom::plan::Plan;
use streamloom::{Backend, DType, DeviceInfo, Precision, Session};
use streamloom_backend_cuda::Compiler;
use streamloom_runtime_tests::{MODELS, Outcome, is_full, is_present, path_from, when};

use self::quantized_graphs::{
    EIGHT_BITS, FOUR_BITS, Product, SHORT_BLOCKS, coded, convolution, of_bytes,
};
use crate::halves::plan_at;
use crate::plan_for;

/// The models that ptxas checks in every run. Between them they have every template.
const QUICK: [&str; 2] = ["minilm", "resnet18"];
/// The compute capabilities for which tensor-core kernels are checked.
const WITH_TENSOR_CORES: [(u32, u32); 3] = [(8, 0), (9, 0), (12, 0)];

/// Some kernels to compile.
struct Subject {
    name: String,
    plan: Box<dyn Fn() -> Outcome<Plan> + Send + Sync>,
    target: (u32, u32),
    /// Whether a quick run compiles them, and whether it also asks ptxas for their spills.
    is_compiled: bool,
    is_assembled: bool,
}

fn subjects() -> Vec<Subject> {
    let mut all = Vec::new();
    for (model, target) in MODELS.into_iter().flat_map(|it| [(it, (7, 5)), (it, (9, 0))]) {
        let plan = Box::new(move || plan_for(&DeviceInfo::h100(), model));
        let is_assembled = QUICK.contains(&model);
        all.push(Subject { name: model.into(), plan, target, is_compiled: true, is_assembled });
    }
    for (model, batch, precision) in [
        ("minilm_f16", 1, Precision::Float32),
        ("minilm_f16", 32, Precision::Float32),
        ("resnet50_f16", 1, Precision::Float32),
        ("resnet50_f16", 64, Precision::Float32),
        ("minilm", 32, Precision::Float16),
        ("minilm", 32, Precision::Tf32),
        ("resnet18", 1, Precision::Float16),
        ("resnet18", 1, Precision::Tf32),
    ] {
        for target in WITH_TENSOR_CORES {
            let plan =
                Box::new(move || plan_at(&Session::builder().precision(precision), model, batch));
            let name = format!("{model} at batch {batch} and {precision:?}");
            let is_quick = (model, target) == ("minilm_f16", (9, 0));
            all.push(Subject { name, plan, target, is_compiled: is_quick, is_assembled: is_quick });
        }
    }
    all.extend(quantized_subjects());
    all
}

/// Products of coded weights and of 8-bit integers, in the shapes that take the most registers.
fn quantized_subjects() -> Vec<Subject> {
    type Make = fn() -> Result<Product, Error>;
    const F16: DType = DType::F16;
    const F32: DType = DType::F32;
    const LARGE: [usize; 3] = [2048, 512, 2048];
    let quick: [(&str, Make); 3] = [
        ("a 4-bit matrix-vector product", || coded(FOUR_BITS, F32, false, [1, 4096, 512])),
        ("a 4-bit product of short lines", || coded(FOUR_BITS, F16, false, [1, 576, 512])),
        ("4-bit codes on tensor cores", || coded(FOUR_BITS, F16, false, LARGE)),
    ];
    let slow: [(&str, Make); 11] = [
        ("the longest lines of one slice", || coded(SHORT_BLOCKS, F32, true, [1, 992, 512])),
        ("short lines with zeros", || coded(FOUR_BITS, F32, true, [1, 576, 512])),
        ("two rows by codes", || coded(FOUR_BITS, F32, false, [2, 4096, 512])),
        ("four rows by codes", || coded(SHORT_BLOCKS, F16, true, [4, 4096, 512])),
        ("eight rows by codes", || coded(SHORT_BLOCKS, F32, true, [8, 4096, 512])),
        ("codes in shared tiles", || coded(FOUR_BITS, F32, true, [4096, 512, 2048])),
        ("short blocks on tensor cores", || coded(SHORT_BLOCKS, F16, true, LARGE)),
        ("8-bit codes on tensor cores", || coded(EIGHT_BITS, DType::BF16, true, LARGE)),
        ("a product of bytes", || of_bytes(LARGE)),
        ("a product of bytes that are not aligned", || of_bytes([2048, 100, 2048])),
        ("a convolution of bytes", || convolution(224, 64, 128)),
    ];
    let products = quick.map(|it| (it, true)).into_iter().chain(slow.map(|it| (it, false)));
    let subject = |((name, make), is_quick): ((&str, Make), bool), target| {
        let plan = Box::new(move || {
            let Product { graph, input } = make()?;
            Ok(Session::builder().plan_for(&DeviceInfo::h100(), graph, [("x", input.shape())])?)
        });
        let is_quick = is_quick && target == (9, 0);
        Subject { name: name.into(), plan, target, is_compiled: is_quick, is_assembled: is_quick }
    };
    products.flat_map(|it| WITH_TENSOR_CORES.map(|target| subject(it, target))).collect()
}

pub fn trials() -> Vec<Trial> {
    // NVRTC needs no driver, so it may be there when the backend is not.
    let has_nvrtc = Compiler::find().is_ok() || is_present(Backend::Cuda);
    let mut trials = Vec::new();
    for Subject { name, plan, target, is_compiled, is_assembled } in subjects() {
        let name = format!("{name} for sm_{}{}", target.0, target.1);
        let compiled = Arc::new(LazyLock::new(move || compile(&plan()?, target)));
        let shared = compiled.clone();
        let ptxas = path_from("STREAMLOOM_TEST_PTXAS");
        let assembles = ptxas.is_some() && (is_assembled || is_full());
        let compiles = Trial::test(format!("nvrtc::{name}"), move || (**shared).clone().map(drop));
        let spills = Trial::test(format!("ptxas::{name} has no spills"), move || {
            let ptxas = ptxas.ok_or("STREAMLOOM_TEST_PTXAS is not set")?;
            for (source, ptx) in (**compiled).clone()? {
                let report = assemble(&ptxas, &ptx, target)?;
                let clean = report.contains(" 0 bytes spill stores, 0 bytes spill loads");
                assert!(clean, "a kernel spills:\n{report}\n{source}");
            }
            Ok(())
        });
        trials.push(when(has_nvrtc && (is_compiled || is_full()), compiles));
        trials.push(when(has_nvrtc && assembles, spills));
    }
    trials
}

/// The PTX of each distinct source.
fn compile(plan: &Plan, target: (u32, u32)) -> Outcome<BTreeMap<Arc<str>, String>> {
    let compiler = Compiler::find()?;
    let mut all = BTreeMap::new();
    for kernel in &plan.program().kernels {
        let source = kernel.code.source().ok_or("a kernel for a GPU has no source")?;
        if !all.contains_key(source) {
            let compiled = compiler.compile(kernel, target)?;
            assert_eq!(compiled.target, target);
            assert!(compiled.cubin.starts_with(b"\x7fELF"), "`{}` has no cubin", kernel.name);
            all.insert(source.clone(), compiled.ptx);
        }
    }
    assert!(!all.is_empty());
    Ok(all)
}

/// What ptxas says of the resources that `ptx` uses.
fn assemble(ptxas: &Path, ptx: &str, (major, minor): (u32, u32)) -> Outcome<String> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("kernel.ptx"), ptx)?;
    let arguments = ["--verbose", &format!("--gpu-name=sm_{major}{minor}"), "kernel.ptx"];
    let output = Command::new(ptxas).args(arguments).current_dir(&folder).output()?;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    if output.status.success() { Ok(report) } else { Err(report.into()) }
}
