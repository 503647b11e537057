//! The Vulkan backend under Khronos' validation layer, with its synchronisation checks on.
//!
//! The loader reads the layer's variables from the environment, so each test starts this program again.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use libtest_mimic::{Failed, Trial};
use streamloom_backend_vulkan::VulkanDevice;
use streamloom_conformance::{Mode, Outcome, Rig, Sketch, words};
use streamloom_device_api::{self as device, Device, Stream};

/// How each of the layer's errors and warnings starts.
const REPORT: &str = "Validation ";

/// The folder of the layer's manifest.
fn layer() -> Option<PathBuf> {
    env::var_os("STREAMLOOM_TEST_VALIDATION").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Runs the trials of this program that `arguments` select, under the layer. Gives all that was
/// printed, which includes the layer's reports.
fn run_validated(arguments: &[&str]) -> Result<String, Failed> {
    let mut child = Command::new(env::current_exe()?);
    child.args(arguments).env("VK_LAYER_PATH", layer().ok_or("there is no validation layer")?);
    child.envs([
        ("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation"),
        ("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true"),
        // Without this it does not look at what kernels touch.
        ("VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "true"),
        ("VK_KHRONOS_VALIDATION_REPORT_FLAGS", "error,warn"),
    ]);
    let output = child.output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if !output.status.success() || text.contains(" 0 passed") {
        return Err(format!("{arguments:?} ended with {}\n{text}", output.status).into());
    }
    Ok(text)
}

/// A trial that the layer has nothing to say of this program's trials whose names hold `filter`.
pub fn clean_under_validation(filter: &'static str) -> Trial {
    let name = format!("validation of {}", filter.replace("::", " ").trim_end());
    let test = move || match run_validated(&[filter])? {
        text if text.contains(REPORT) => Err(text.into()),
        _ => Ok(()),
    };
    Trial::test(name, test).with_ignored_flag(layer().is_none())
}

/// Runs two kernels, of which the first does not declare its write, so that no barrier follows it.
fn without_a_barrier(mode: Mode) -> Outcome {
    let rig = Rig::new(VulkanDevice::open(0)?);
    let mut sketch = Sketch::new(rig.device.info(), 1);
    let (input, first) = sketch.input(64);
    let second = sketch.mix(0, first, 1, 1);
    let Some(device::Command::Launch(launch)) = sketch.program.streams[0].last_mut() else {
        return Err("no launch".into());
    };
    launch.accesses.clear();
    let third = sketch.mix(0, second, 1, 2);
    let output = sketch.output(third);
    sketch.load(&rig, mode)?.run(&rig, [input, output], &words(0, 64))?;
    Ok(())
}

/// Reads an upload on a second stream, which does not wait for it.
fn without_a_wait() -> Outcome {
    let rig = Rig::new(VulkanDevice::open(0)?);
    let mut first = rig.device.create_stream()?;
    let mut second = rig.device.create_stream()?;
    let memory = rig.upload(&mut first, &words(0, 64))?;
    first.flush()?;
    rig.download(&mut second, &memory)?;
    Ok(())
}

/// The planted faults are ignored trials, which run only under the layer.
pub(crate) fn trials() -> Vec<Trial> {
    let planted = |what: &str, fault: fn() -> Outcome| {
        let name = format!("planted: {what}");
        let run = Trial::test(&name, fault).with_ignored_flag(true);
        let check = Trial::test(format!("validation reports {what}"), move || {
            let text = run_validated(&["--ignored", "--exact", &name])?;
            let is_reported =
                text.contains(REPORT) && text.contains("SYNC-HAZARD-READ-AFTER-WRITE");
            if is_reported { Ok(()) } else { Err(text.into()) }
        });
        [run, check.with_ignored_flag(layer().is_none())]
    };
    let mut trials = vec![clean_under_validation("vulkan::")];
    trials.extend(planted("a missing barrier", || without_a_barrier(Mode::Direct)));
    trials.extend(planted("a missing barrier in a replay", || without_a_barrier(Mode::Replay)));
    trials.extend(planted("a missing wait", without_a_wait));
    trials
}
