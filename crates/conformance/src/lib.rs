//! Holds a backend to the traits of `streamloom::device`, command by command and by replay.
//!
//! A case is a function that is generic over the device and names no backend. To run them all on a
//! device of yours, make this a test with `harness = false`:
//!
//! ```no_run
//! # use streamloom_backend_cpu::CpuDevice as MyDevice;
//! fn main() -> std::process::ExitCode {
//!     streamloom_conformance::run("mine", || MyDevice::open(None))
//! }
//! ```
//!
//! [`run`] and [`suite`] keep to semantic versioning, though any release may add cases.

mod cases;
mod kernels;
mod rig;
mod sketch;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};
use streamloom_device_api::{Device, DeviceInfo, Error, Result};

// The built-in backends' own tests are written with these too.
#[doc(hidden)]
pub use {
    kernels::{Sample, mixed},
    rig::{Outcome, Rig, words},
    sketch::{Loaded, Mode, Sketch},
};

/// Whether the absence of `backend` is a failure.
#[doc(hidden)]
pub fn is_required(backend: &str) -> bool {
    let required = std::env::var("STREAMLOOM_TEST_REQUIRE").unwrap_or_default();
    required.split(',').any(|name| name.trim() == backend)
}

/// Runs the [`suite`] as the command line asks, with the options of any Rust test program.
pub fn run<D: Device>(label: &str, open: fn() -> Result<D>) -> ExitCode {
    libtest_mimic::run(&Arguments::from_args(), suite(label, open)).exit_code()
}

/// Every case, as a trial of `libtest-mimic`. Each calls `open` for a device of its own, since some
/// lose theirs on purpose. `label` is the backend's name, and may go on after a slash.
///
/// A case is ignored if the device's [`DeviceInfo`] lacks what it needs. All are ignored if `open` gives
/// [`Error::Unavailable`], unless the variable `STREAMLOOM_TEST_REQUIRE` lists the backend's name.
pub fn suite<D: Device>(label: &str, open: fn() -> Result<D>) -> Vec<Trial> {
    let backend = label.split('/').next().unwrap_or(label);
    let info: Option<DeviceInfo> = match open() {
        Ok(device) => Some(device.info().clone()),
        Err(Error::Unavailable(why)) if !is_required(backend) => {
            eprintln!("skipping {label}: {why}");
            None
        }
        Err(error) => {
            return vec![Trial::test(format!("{label}::open"), move || Err(Failed::from(error)))];
        }
    };
    let trial = |case: cases::Case<D>| {
        let applies = info.as_ref().is_some_and(case.applies);
        Trial::test(format!("{label}::{}", case.name), move || (case.run)(Rig::new(open()?)))
            .with_ignored_flag(!applies)
    };
    cases::all().into_iter().map(trial).collect()
}
