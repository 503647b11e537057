//! Finding the driver, NVRTC and cuBLAS on machines that are set up in different ways.

use std::path::Path;
use std::{env, io};

use libtest_mimic::Trial;

use crate::machine::Machine;
use crate::trial;

type Setup = fn(Machine) -> io::Result<Machine>;

const DRIVER_VERSION: &str = "CUDA_EMULATOR_DRIVER_VERSION";
const CAPABILITY: &str = "CUDA_EMULATOR_COMPUTE_CAPABILITY";
const CUBLAS_VERSION: &str = "CUDA_EMULATOR_CUBLAS_VERSION";
const INIT_ERROR: &str = "CUDA_EMULATOR_INIT_ERROR";

fn link_site(machine: Machine, relative: &str, major: u32) -> io::Result<Machine> {
    let site = machine.site(major);
    machine.link(relative, &site)
}

fn link_nvrtc(machine: Machine, relative: &str, major: u32) -> io::Result<Machine> {
    let folder = machine.nvrtc_folder(major);
    machine.link(relative, &folder)
}

fn both_wheels(machine: Machine) -> io::Result<Machine> {
    let sites = env::join_paths([machine.site(13), machine.site(12)]).map_err(io::Error::other)?;
    Ok(machine.set("PYTHONPATH", sites))
}

/// A `python3` that answers any question with one package folder.
fn python(machine: Machine) -> io::Result<Machine> {
    let site = machine.site(12);
    let bin = machine.path("bin");
    // A child writes it: a file that this process has open for writing cannot be run, and a
    // concurrent fork would keep it open.
    let write = r#"mkdir "$1" && printf '#!/bin/sh\necho "%s"\n' "$2" > "$1/python3" && chmod +x "$1/python3""#;
    let status =
        std::process::Command::new("sh").args(["-c", write, "sh"]).args([bin, site]).status()?;
    assert!(status.success());
    Ok(machine)
}

/// Each machine has the driver. With each, a part of what opening a device must report.
const MACHINES: &[(&str, Setup, &str)] = &[
    ("wheel_12", |m| Ok(m.with_nvrtc(12)), "ran with NVRTC 12, no cuBLAS"),
    ("wheel_13", |m| Ok(m.with_nvrtc(13)), "ran with NVRTC 13, no cuBLAS"),
    (
        "virtual_environment",
        |m| Ok(link_site(m, "env/lib/python3.12/site-packages", 13)?.point("VIRTUAL_ENV", "env")),
        "ran with NVRTC 13",
    ),
    (
        "conda",
        |m| Ok(link_nvrtc(m, "env/lib", 12)?.point("CONDA_PREFIX", "env")),
        "ran with NVRTC 12",
    ),
    (
        "toolkit",
        |m| Ok(link_nvrtc(m, "cuda/lib64", 13)?.point("CUDA_HOME", "cuda")),
        "ran with NVRTC 13",
    ),
    (
        "inside_pytorch",
        |m| Ok(link_nvrtc(m, "site/torch/lib", 12)?.point("PYTHONPATH", "site")),
        "ran with NVRTC 12",
    ),
    ("python_on_the_path", python, "ran with NVRTC 12"),
    (
        "library_path",
        |m| {
            let path =
                env::join_paths([m.path("lib"), m.nvrtc_folder(12)]).map_err(io::Error::other)?;
            Ok(m.with_nvrtc(13).set("LD_LIBRARY_PATH", path))
        },
        "ran with NVRTC 12",
    ),
    (
        "named_folder",
        |m| Ok(link_nvrtc(m, "own", 12)?.with_nvrtc(13).point("STREAMLOOM_NVRTC", "own")),
        "ran with NVRTC 12",
    ),
    (
        "named_file",
        |m| Ok(link_nvrtc(m, "own", 13)?.point("STREAMLOOM_NVRTC", "own/libnvrtc.so.13")),
        "ran with NVRTC 13",
    ),
    (
        "named_and_absent",
        |m| Ok(m.with_nvrtc(13).point("STREAMLOOM_NVRTC", "absent.so")),
        "cannot use STREAMLOOM_NVRTC",
    ),
    (
        "named_and_another_library",
        |m| Ok(m.point("STREAMLOOM_NVRTC", "lib/libcuda.so.1")),
        "it lacks nvrtcVersion",
    ),
    (
        "no_nvrtc",
        Ok,
        "no CUDA compiler found; install the CUDA toolkit or `pip install nvidia-cuda-nvrtc`",
    ),
    ("driver_11", |m| Ok(m.with_nvrtc(12).set(DRIVER_VERSION, "11080")), "for CUDA 11.8; install"),
    (
        "driver_12_prefers_nvrtc_12",
        |m| Ok(both_wheels(m)?.set(DRIVER_VERSION, "12090")),
        "ran with NVRTC 12",
    ),
    (
        "driver_12_with_nvrtc_13",
        |m| Ok(m.with_nvrtc(13).set(DRIVER_VERSION, "12090")),
        "`pip install nvidia-cuda-nvrtc-cu12`",
    ),
    // The emulator runs only PTX, as does a GPU that is newer than the compiler.
    (
        "ptx_too_new",
        |m| Ok(m.with_nvrtc(12).set(DRIVER_VERSION, "12020")),
        "install NVRTC 12.2 or older",
    ),
    (
        "old_gpu_prefers_nvrtc_12",
        |m| Ok(both_wheels(m)?.set(CAPABILITY, "70")),
        "ran with NVRTC 12",
    ),
    ("gpu_newer_than_nvrtc", |m| Ok(m.with_nvrtc(12).set(CAPABILITY, "150")), "ran with NVRTC 12"),
    ("no_gpu", |m| Ok(m.with_nvrtc(13).set("CUDA_EMULATOR_DEVICES", "0")), "finds no GPU"),
    ("mismatched_driver", |m| Ok(m.set(INIT_ERROR, "803")), "of different versions"),
    ("stub_driver", |m| Ok(m.set(INIT_ERROR, "34")), "is a toolkit's stub); install"),
    ("cublas_on_the_library_path", |m| m.with_nvrtc(13).with_cublas(), ", with cuBLAS"),
    (
        "cublas_wheel_12",
        |m| Ok(cublas_wheel(m, "cublas/lib/libcublas.so.12")?.with_nvrtc(12)),
        ", with cuBLAS",
    ),
    (
        "cublas_wheel_13",
        |m| Ok(cublas_wheel(m, "cu13/lib/libcublas.so.13")?.with_nvrtc(13)),
        ", with cuBLAS",
    ),
    (
        "cublas_too_new",
        |m| {
            Ok(cublas_wheel(m, "cu13/lib/libcublas.so.13")?
                .with_nvrtc(12)
                .set(DRIVER_VERSION, "12090"))
        },
        ", no cuBLAS",
    ),
    (
        "cublas_too_old",
        |m| m.with_nvrtc(13).set(CAPABILITY, "120").set(CUBLAS_VERSION, "12060").with_cublas(),
        ", no cuBLAS",
    ),
    (
        "cublas_just_new_enough",
        |m| m.with_nvrtc(13).set(CAPABILITY, "120").set(CUBLAS_VERSION, "12080").with_cublas(),
        ", with cuBLAS",
    ),
    (
        "cublas_off",
        |m| m.with_nvrtc(13).set("STREAMLOOM_CUBLAS", "none").with_cublas(),
        ", no cuBLAS",
    ),
    (
        "cublas_named_and_absent",
        |m| m.with_nvrtc(13).point("STREAMLOOM_CUBLAS", "bin").with_cublas(),
        "cannot use STREAMLOOM_CUBLAS",
    ),
];

/// A variable that changes an H100, its value, and what the GPU can then do.
const ABILITIES: &[(&str, &str, &str)] = &[
    (CAPABILITY, "61", "[] at 1x, early launch: false"),
    (CAPABILITY, "75", "[] at 9x, early launch: false"),
    (CAPABILITY, "80", "[F16, BF16, I8, F32] at 18x, early launch: false"),
    (CAPABILITY, "89", "[F16, BF16, I8, F32] at 4x, early launch: false"),
    (CAPABILITY, "90", "[F16, BF16, I8, F32] at 11x, early launch: true"),
    (CAPABILITY, "120", "[F16, BF16, I8, F32] at 4x, early launch: true"),
    (DRIVER_VERSION, "12020", "[F16, BF16, I8, F32] at 11x, early launch: false"),
    ("NVIDIA_TF32_OVERRIDE", "0", "[F16, BF16, I8] at 11x, early launch: true"),
];

fn cublas_wheel(machine: Machine, file: &str) -> io::Result<Machine> {
    let file = format!("env/lib/python3.12/site-packages/nvidia/{file}");
    machine.point("VIRTUAL_ENV", "env").link_emulator(&file)
}

pub fn trials() -> Vec<Trial> {
    let with_driver = MACHINES.iter().map(|&(name, setup, expected)| {
        trial(format!("discovery::{name}"), move |machine| {
            let report = setup(machine.with_driver()?)?.play("open")?;
            assert!(report.contains(expected), "{report}");
            Ok(())
        })
    });
    let abilities = ABILITIES.iter().map(|&(variable, value, expected)| {
        trial(format!("discovery::abilities::{variable}={value}"), move |machine| {
            let machine = machine.with_driver()?.with_nvrtc(12).set(variable, value);
            assert_eq!(machine.play("describe")?.trim_end(), expected);
            Ok(())
        })
    });
    let workspaces = [("89", 4 << 20), ("90", 32 << 20)].map(|(capability, bytes)| {
        trial(format!("discovery::workspace::sm_{capability}"), move |machine| {
            let machine = machine.with_driver()?.with_cublas()?.with_nvrtc(12);
            let report = machine.set(CAPABILITY, capability).play("workspace")?;
            assert_eq!(report, format!("Some({bytes})\n"));
            Ok(())
        })
    });
    let no_driver = trial("discovery::no_driver", |machine| {
        let report = machine.with_nvrtc(13).play("open")?;
        assert!(report.contains("no CUDA driver found") && report.contains("install"), "{report}");
        Ok(())
    });
    let compilers = [12, 13].map(|major| {
        trial(format!("discovery::nvrtc_{major}_needs_no_driver"), move |machine| {
            assert_eq!(machine.with_nvrtc(major).play("compile")?, format!("NVRTC {major}\n"));
            Ok(())
        })
    });
    // No variable hides what is installed for the whole system.
    let installed =
        ["/dev/nvidiactl", "/usr/local/cuda", "/opt/cuda"].map(Path::new).map(Path::exists);
    let skip = |trial: Trial| match installed.contains(&true) {
        true => trial.with_ignored_flag(true),
        false => trial,
    };
    let all = with_driver.chain(abilities).chain(workspaces).chain([no_driver]).chain(compilers);
    all.map(skip).collect()
}
