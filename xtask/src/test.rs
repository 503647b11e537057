//! The test environment, and the tasks that run in it.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::environment::{Environment, link_library};
use crate::process::{Run, command};
use crate::tools::{Tools, extra_model_names, python_command};
use crate::workspace::Workspace;
use crate::{gpu_kit, lint, outside, readme, snapshot};

/// Where tests cache compiled kernels, in place of the user's own folder.
const KERNEL_CACHE: &str = "kernel-cache";

const EMULATOR: &str = "streamloom-cuda-emulator";

/// `cargo test` does not build a cdylib. These flags resolve features as the tests will, development
/// dependencies included, so that both commands share every compiled crate.
const WITH_THE_TESTS_FEATURES: &[&str] = &["--workspace", "--all-features", "--lib", "--examples"];

/// cudarc tries the names without a version first, so a toolkit's would win if they were left out.
const EMULATED: &[&str] = &["libcuda.so", "libcuda.so.1", "libcublas.so", "libcublas.so.12"];

/// Further passes of the kernel tests on the emulator: whether each replays, and whether it has cuBLAS.
/// The ordinary pass has cuBLAS and does not replay.
const KERNEL_PASSES: [(bool, bool); 4] =
    [(true, false), (true, true), (false, false), (false, true)];
const QUICK_KERNEL_PASSES: usize = 1;

pub fn test(workspace: &Workspace, full: bool, cargo_args: &[OsString]) -> Result<()> {
    let tools = Tools::new()?;
    let mut environment = test_environment(workspace, &tools)?;
    snapshot::clear(&workspace.scratch(KERNEL_CACHE))?;
    if full {
        tools.extra_models(workspace, &extra_model_names())?;
        environment.set("STREAMLOOM_TEST_FULL", "1");
    }
    let mut test = workspace.cargo();
    test.args(["test", "--all-features"]);
    if cargo_args.is_empty() {
        test.arg("--no-fail-fast");
    }
    if selects_packages(cargo_args) {
        build_emulator(workspace, &["--package", EMULATOR])?;
    } else {
        build_emulator(workspace, WITH_THE_TESTS_FEATURES)?;
        test.arg("--workspace");
    }
    environment.apply(&mut test)?.args(cargo_args).run()?;
    if cargo_args.is_empty() {
        repeat_kernel_tests(workspace, &environment, full)?;
        readme::check(workspace, &tools, full)?;
        if full {
            // The dev profile reuses the programs that the tests built.
            let folder = Some(workspace.scratch("gpu-kit"));
            rehearse_gpu_kit(workspace, &gpu_kit::Options { profile: "dev".into(), folder })?;
            lint::each_feature(workspace)?;
            outside::check(workspace, &tools, &environment)?;
        }
    }
    Ok(())
}

fn repeat_kernel_tests(workspace: &Workspace, environment: &Environment, full: bool) -> Result<()> {
    let passes = if full { KERNEL_PASSES.len() } else { QUICK_KERNEL_PASSES };
    for (seed, &(replay, cublas)) in (1..).zip(&KERNEL_PASSES[..passes]) {
        let mut variables = vec![("CUDA_EMULATOR_SEED", format!("{seed}"))];
        variables.extend(replay.then(|| ("STREAMLOOM_TEST_REPLAY", "1".into())));
        variables.extend((!cublas).then(|| ("STREAMLOOM_CUBLAS", "none".into())));
        let shown = Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}")));
        let pass = format!("the kernel tests on cuda with {}", shown.join(" "));
        eprintln!("Running {pass}");
        let mut test = workspace.cargo();
        test.args("test --workspace --all-features --test kernels -- --quiet cuda::".split(' '));
        environment.apply(&mut test)?.envs(variables).run().context(pass)?;
    }
    Ok(())
}

/// Builds the GPU kit, and runs each of its parts on the emulator and lavapipe.
pub fn rehearse_gpu_kit(workspace: &Workspace, options: &gpu_kit::Options) -> Result<()> {
    let tools = Tools::new()?;
    let environment = test_environment(workspace, &tools)?;
    build_emulator(workspace, WITH_THE_TESTS_FEATURES)?;
    let kit = gpu_kit::build(workspace, options)?;
    let mut rehearsal = python_command(&tools.reference_python()?);
    rehearsal.arg("-B").arg(workspace.scripts().join("rehearsal.py"));
    rehearsal.arg(kit).arg(workspace.scratch("gpu-kit-results"));
    environment.apply(&mut rehearsal)?.run()
}

pub fn from_outside(workspace: &Workspace) -> Result<()> {
    let tools = Tools::new()?;
    let environment = test_environment(workspace, &tools)?;
    if !emulator_path(workspace)?.exists() {
        build_emulator(workspace, &["--package", EMULATOR])?;
    }
    outside::check(workspace, &tools, &environment)?;
    readme::check(workspace, &tools, true)
}

pub fn print_environment(workspace: &Workspace) -> Result<()> {
    print!("{}", test_environment(workspace, &Tools::new()?)?.exports()?);
    if !emulator_path(workspace)?.exists() {
        eprintln!("The CUDA emulator is not built yet: run `cargo build --package {EMULATOR}`");
    }
    Ok(())
}

/// Writes the slow tests' models that `names` lists, or all of them, and prints their folder.
pub fn write_models(workspace: &Workspace, names: &[String]) -> Result<()> {
    let names = match names {
        [] => extra_model_names(),
        _ => names.iter().map(String::as_str).collect(),
    };
    println!("{}", Tools::new()?.extra_models(workspace, &names)?.display());
    Ok(())
}

pub fn emulate(workspace: &Workspace, program: &OsStr, args: &[OsString]) -> Result<ExitCode> {
    let environment = cuda_environment(workspace, &Tools::new()?)?;
    build_emulator(workspace, &["--package", EMULATOR])?;
    environment.apply(command(program).args(args))?.exit_code()
}

fn cuda_environment(workspace: &Workspace, tools: &Tools) -> Result<Environment> {
    let mut environment = Environment::default();
    let emulator = emulator_path(workspace)?;
    let links = workspace.scratch("cuda");
    link_library(&emulator, &links, EMULATED)?;
    environment.add_libraries(links);
    environment.set("STREAMLOOM_TEST_EMULATOR", emulator);
    tools.add_nvrtc(&mut environment)?;
    Ok(environment)
}

fn test_environment(workspace: &Workspace, tools: &Tools) -> Result<Environment> {
    let mut environment = cuda_environment(workspace, tools)?;
    tools.add_lavapipe(&mut environment)?;
    tools.add_validation_layer(&mut environment)?;
    environment.set("STREAMLOOM_CACHE_DIR", workspace.scratch(KERNEL_CACHE));
    environment.set("STREAMLOOM_TEST_REQUIRE", "cpu,vulkan,wgpu,cuda");
    environment.set("STREAMLOOM_TEST_NVRTC12", tools.nvrtc12()?);
    environment.set("STREAMLOOM_TEST_NVRTC13", tools.nvrtc13()?);
    environment.set("STREAMLOOM_TEST_PTXAS", tools.ptxas()?);
    environment.set("STREAMLOOM_TEST_PYTHON", tools.reference_python()?);
    environment.set("STREAMLOOM_TEST_TRITON_PYTHON", tools.triton_python()?);
    environment.set("STREAMLOOM_TEST_TRITON_COMPILER", tools.triton_compiler()?);
    environment.set("STREAMLOOM_TEST_ONNX_DATA", tools.onnx_test_data()?);
    environment.set("STREAMLOOM_TEST_MODELS", tools.models(workspace)?);
    Ok(environment)
}

fn emulator_path(workspace: &Workspace) -> Result<PathBuf> {
    let name = workspace.package(EMULATOR)?.shared_library.as_ref();
    let name = name.with_context(|| format!("`{EMULATOR}` has no cdylib target"))?;
    Ok(workspace.target.join(format!("debug/lib{name}.so")))
}

fn build_emulator(workspace: &Workspace, selection: &[&str]) -> Result<()> {
    workspace.cargo().arg("build").args(selection).run_aside()?;
    let path = emulator_path(workspace)?;
    ensure!(path.exists(), "cargo did not write {}; is `build.target` set?", path.display());
    Ok(())
}

/// Whether the arguments name packages, a choice that `--workspace` would override.
fn selects_packages(cargo_args: &[OsString]) -> bool {
    let mut args = cargo_args.iter().take_while(|arg| *arg != "--").filter_map(|arg| arg.to_str());
    args.any(|arg| arg.starts_with("-p") || arg.starts_with("--package"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cargos_own_arguments_select_packages() {
        for (line, selects) in [
            ("", false),
            ("-p xtask", true),
            ("--lib --package=xtask", true),
            ("--profile test", false),
            ("--lib -- -p", false),
        ] {
            let args: Vec<_> = line.split_whitespace().map(OsString::from).collect();
            assert_eq!(selects_packages(&args), selects, "{line}");
        }
    }
}
