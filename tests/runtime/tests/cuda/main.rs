//! Sessions on the emulated CUDA driver: the calls that they make, and what happens when those fail.
//!
//! The emulator's state belongs to the process, so each test starts this program again to play one
//! scenario alone. Nothing may be live when a scenario ends.

mod counts;
mod failures;
#[path = "../streams/graphs.rs"]
mod graphs;
#[path = "../streams/log.rs"]
mod log;
mod order;
mod overlap;
mod precision;
mod precompiled;
mod quantized_counts;
mod quantized_graphs;
#[path = "../../../../crates/plan/src/tests/random.rs"]
mod random;
#[expect(dead_code, reason = "only the CPU has host kernels to delay")]
#[path = "../streams/rig.rs"]
mod rig;
mod scenario;
mod slices;
mod tensor_counts;
mod tuning;
mod uploads;
mod waits;
mod warm;

use std::process::ExitCode;

use streamloom::graph::{Builder, Graph, Reduction, Value};
use streamloom::{Backend, DType, Tensor};

use streamloom_runtime_tests::{has_zoo, path_from, run, slow, trial, when};

use crate::scenario::{Scenario, play_if_child, play_in_child};

macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => {
        &[$((concat!(stringify!($module), "::", stringify!($name)), $module::$name)),*]
    };
}

const SCENARIOS: &[(&str, Scenario)] = scenarios![
    order::a_missing_wait_is_caught_when_issued,
    order::a_missing_wait_is_caught_when_replayed,
    order::a_graph_has_the_order_and_concurrency_of_its_plan,
    warm::a_replay_is_one_launch_at_any_size,
    warm::another_shape_changes_only_its_own_nodes,
    warm::an_issued_run_creates_nothing,
    warm::trimming_leaves_only_weights_and_kernels,
    waits::a_chain_and_a_stream_follow_with_no_wait,
    waits::counted_trips_add_no_waits,
    uploads::pieces_go_ahead_of_one_graph_launch,
    uploads::issued_and_traced_runs_upload_everything_once,
    uploads::an_input_that_reuses_memory_waits_its_turn,
    uploads::a_failed_piece_fails_only_its_run,
    slices::a_run_follows_the_work_on_its_slices,
    slices::views_and_host_tensors_mix,
    slices::what_does_not_fit_is_refused,
    overlap::no_bit_changes_when_issued_or_replayed,
    overlap::trials_overlap_too,
    tuning::all_trials_share_one_cublas_handle,
    precompiled::the_winners_of_tuning_travel_with_the_file,
    counts::products,
    counts::matrix_vector,
    counts::convolutions,
    counts::rows,
    counts::attention,
    tensor_counts::every_tile,
    tensor_counts::every_route,
    tensor_counts::attention,
    quantized_counts::a_vector_reads_little_but_its_weights,
    quantized_counts::codes_on_tensor_cores,
    quantized_counts::integers,
    precision::factors_are_rounded_only_when_asked,
    precision::what_cannot_give_it_says_why,
    failures::each_call_fails,
    failures::each_call_runs_out_of_memory,
    failures::each_call_loses_the_device,
    failures::each_call_fails_while_listeners_hear_kernels,
    failures::a_failed_recording_is_said_once,
];

const WITH_MODELS: &[(&str, Scenario)] = scenarios![
    precompiled::minilm_runs_at_every_length,
    waits::a_token_is_one_launch_and_a_few_calls
];

fn main() -> ExitCode {
    if play_if_child(&[SCENARIOS, WITH_MODELS].concat()) {
        return ExitCode::SUCCESS;
    }
    let emulated = path_from("STREAMLOOM_TEST_EMULATOR").is_some();
    let test = |&(name, _): &(&'static str, Scenario)| {
        when(emulated, trial(Backend::Cuda, name, move |_| play_in_child(name)))
    };
    let with_models = WITH_MODELS.iter().map(|it| when(emulated && has_zoo(), slow(test(it))));
    run(SCENARIOS.iter().map(test).chain(with_models).collect())
}
