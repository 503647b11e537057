//! Plays a test alone in a child process, since the emulator's state belongs to the process.

use std::env;
use std::process::Command;

use streamloom_cuda_emulator::Emulator;
use streamloom_runtime_tests::Outcome;

/// The variable that tells a child which scenario to play.
const SCENARIO: &str = "STREAMLOOM_TEST_SCENARIO";

pub type Scenario = fn(&Emulator) -> Outcome;

pub fn play_in_child(name: &str) -> Outcome {
    let output = Command::new(env::current_exe()?).env(SCENARIO, name).output()?;
    let report = || format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    if output.status.success() { Ok(()) } else { Err(report().into()) }
}

/// In a child, plays the scenario that it was started for. Says whether this process is one.
pub fn play_if_child(scenarios: &[(&str, Scenario)]) -> bool {
    let Ok(name) = env::var(SCENARIO) else { return false };
    let emulator = Emulator::find().expect("the emulator is not on the library path");
    let (_, scenario) = scenarios.iter().find(|(known, _)| *known == name).expect(&name);
    scenario(&emulator).unwrap();
    assert_eq!(emulator.live().handles(), 0, "{:?}", emulator.live());
    true
}
