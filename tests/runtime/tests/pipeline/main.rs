//! The stage pipeline, on every backend and across the emulator's two devices.
//!
//! The emulator's state belongs to the process, so each test that looks at it starts this program again
//! to play one scenario alone. Nothing may be live when a scenario ends.

mod cuts;
mod driver;
mod links;
mod rig;
mod runs;
#[path = "../cuda/scenario.rs"]
mod scenario;

use std::process::ExitCode;

use libtest_mimic::Trial;
use streamloom::Backend;

use streamloom_runtime_tests::{
    BACKENDS, Outcome, has_zoo, on_every_backend, path_from, run, trial, when,
};

use crate::rig::Rig;
use crate::scenario::{Scenario, play_if_child, play_in_child};

type Tests<T> = &'static [(&'static str, T)];

macro_rules! named {
    ($($module:ident::$name:ident),* $(,)?) => {
        &[$((concat!(stringify!($module), "::", stringify!($name)), $module::$name)),*]
    };
}

/// These run in every place, with and without a NonZero.
const EVERYWHERE: Tests<fn(Rig) -> Outcome> = named![
    runs::counts_exactly_and_equals_the_serial_run,
    runs::stops_at_each_stage_and_iteration,
    runs::the_first_of_several_causes_is_reported,
    runs::survives_a_panic_in_the_sink,
    runs::listeners_hear_each_iteration_once,
    links::a_fence_holds_back_only_the_next_iteration_of_its_stage,
    links::a_fence_that_fails_or_is_dropped_stops_the_run,
    links::transfers_are_ordered_against_their_stage,
    links::transfers_need_no_fence,
    links::transfers_of_a_failed_iteration_leave_no_trace,
];

const EVERY_PLACE: Tests<fn(Rig) -> Outcome> =
    named![links::a_shared_variable_adds_an_order_or_is_refused, cuts::a_stage_may_hold_a_loop];

const EVERY_BACKEND: Tests<fn(Rig) -> Outcome> =
    named![runs::memory_is_flat, runs::a_budget_that_is_too_small_fails_and_never_waits];

const SCENARIOS: Tests<Scenario> = named![
    driver::no_host_wait_lies_between_static_stages,
    driver::any_order_of_the_streams_is_right,
    driver::each_call_of_a_run_fails,
    driver::each_call_of_a_sessions_run_fails,
    driver::a_lost_device_ends_the_run,
];

fn is_emulated() -> bool {
    path_from("STREAMLOOM_TEST_EMULATOR").is_some()
}

fn trials_on(rig: Rig, tests: Tests<fn(Rig) -> Outcome>) -> impl Iterator<Item = Trial> {
    let is_spread = rig.devices != [0; 3];
    let place = if is_spread { ", on two devices" } else { "" };
    let nonzero = rig.nonzero.map_or(String::new(), |stage| format!(", NonZero in stage {stage}"));
    tests.iter().map(move |&(name, test)| {
        let trial = trial(rig.backend, &format!("{name}{place}{nonzero}"), move |_| test(rig));
        when(!is_spread || is_emulated(), trial)
    })
}

fn main() -> ExitCode {
    if play_if_child(SCENARIOS) {
        return ExitCode::SUCCESS;
    }
    let mut trials = Vec::new();
    let spread = Rig { devices: [0, 1, 0], ..Rig::on(Backend::Cuda) };
    for rig in BACKENDS.map(Rig::on).into_iter().chain([spread]) {
        let with_nonzero = |stage| Rig { nonzero: Some(stage), ..rig };
        trials.extend(trials_on(rig, EVERY_PLACE).chain(trials_on(rig, EVERYWHERE)));
        trials.extend(trials_on(with_nonzero(1), EVERYWHERE));
        for stage in [0, 2] {
            let counts: Tests<fn(Rig) -> Outcome> =
                named![runs::counts_exactly_and_equals_the_serial_run];
            trials.extend(trials_on(with_nonzero(stage), counts));
        }
    }
    trials.extend(BACKENDS.into_iter().flat_map(|it| trials_on(Rig::on(it), EVERY_BACKEND)));
    trials.extend(on_every_backend("cuts::refusals", cuts::what_cannot_work_is_refused));
    trials.push(trial(Backend::Cpu, "cuts::balance", cuts::stages_are_balanced_by_cost));
    let model = trial(Backend::Cpu, "cuts::minilm", cuts::a_model_in_three_stages_is_right);
    trials.push(when(has_zoo(), model));
    trials.extend(SCENARIOS.iter().map(|&(name, _)| {
        when(is_emulated(), trial(Backend::Cuda, name, move |_| play_in_child(name)))
    }));
    run(trials)
}
