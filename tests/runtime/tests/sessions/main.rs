//! One session under many callers, many shapes, a memory budget and bad inputs.

mod ahead;
#[path = "../../../../crates/plan/src/tests/changing.rs"]
mod changing;
mod devices;
mod model;
mod ranges;
mod sequences;
mod submit;
mod tuning;

use std::process::ExitCode;
use std::sync::Barrier;

use model::{WEIGHT_BYTES, WORDS, check, graph, inputs};
use streamloom::graph::{Builder, Graph, Reduction, Value};
use streamloom::{Backend, DType, ErrorKind, Session, SessionBuilder, Streams, Tensor};
use streamloom_runtime_tests::{Outcome, on_every_backend, run, trial};
use tuning::{a_class_is_tuned_once_and_its_winner_is_kept, tuning_stays_within_the_budget};

macro_rules! trials {
    ($($test:path,)*) => { [$(on_every_backend(stringify!($test), $test)),*].into_iter().flatten() };
}

fn main() -> ExitCode {
    let trials = trials![
        threads_at_mixed_shapes_get_their_own_answers,
        threads_that_meet_a_new_shape_plan_it_once,
        threads_that_take_turns_share_one_frame,
        threads_each_have_their_own_scratch,
        a_shape_is_recorded_when_it_recurs,
        replay_can_be_turned_off,
        a_replay_survives_other_shapes,
        a_new_shape_compiles_only_unseen_variants,
        memory_and_plans_level_off,
        callers_wait_their_turn_within_a_budget,
        what_exceeds_the_budget_is_refused,
        trimming_leaves_only_the_weights,
        errors_leave_the_session_usable,
        a_bad_index_fails_only_its_own_run,
        a_class_is_tuned_once_and_its_winner_is_kept,
        tuning_stays_within_the_budget,
        ahead::a_prepared_shape_plans_and_compiles_nothing,
        ahead::preparing_touches_no_variable,
        ahead::models_share_one_budget,
        ranges::a_shape_gives_the_bits_of_its_exact_plan,
        ranges::changing_shapes_share_plans_and_recordings,
        ranges::a_frequent_shape_gets_its_own_plan,
        ranges::large_tensors_are_used_where_they_lie,
        sequences::state_is_appended_to_cut_back_cloned_and_reset,
        sequences::a_failed_step_leaves_the_state_as_it_was,
        sequences::state_of_any_form_is_carried,
        sequences::threads_have_their_own_state_within_a_budget,
        sequences::room_to_grow_gives_way_to_the_budget,
        sequences::what_cannot_be_carried_is_refused,
        sequences::steps_follow_one_another_with_no_wait,
        submit::outputs_feed_the_next_run_before_they_are_done,
        submit::a_task_is_woken_and_a_poll_ends,
        submit::a_failure_passes_down_a_chain,
        submit::a_budget_lands_earlier_runs,
        submit::handles_may_go_in_any_order,
        submit::only_runs_that_succeed_change_variables,
    ];
    let precompiled = trial(
        Backend::Cuda,
        "ahead::precompiled_kernels_are_all_that_it_needs",
        ahead::precompiled_kernels_are_all_that_it_needs,
    );
    run(trials.chain([precompiled]).chain(devices::trials()).collect())
}

fn builder(backend: Backend) -> SessionBuilder {
    Session::builder().backend(backend).streams(Streams::Full).kernel_cache(None)
}

fn load(backend: Backend) -> Outcome<Session> {
    Ok(builder(backend).build(graph()?)?)
}

/// Runs `work` on `count` threads that start together.
fn together(count: u64, work: impl Fn(u64) -> Outcome + Sync) -> Outcome {
    let start = &Barrier::new(count as usize);
    let work = &work;
    std::thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a caller panicked"))
    })
}

/// The bytes that a session holds after one run at `len`.
fn footprint(backend: Backend, len: usize) -> Outcome<u64> {
    let session = load(backend)?;
    check(&session, len, 0)?;
    Ok(session.stats().device_bytes)
}

fn threads_at_mixed_shapes_get_their_own_answers(backend: Backend) -> Outcome {
    let session = load(backend)?;
    together(8, |thread| {
        let mut rng = fastrand::Rng::with_seed(thread);
        (0..20).try_for_each(|_| check(&session, [0, 1, 7, 40, 120][rng.usize(..5)], rng.u64(..)))
    })?;
    let stats = session.stats();
    // The fifth shape to arrive runs in a range, and gets a plan of its own too if it proves frequent.
    assert!((5..=6).contains(&stats.plans), "{stats:?}");
    assert_eq!(stats.issued_runs + stats.replayed_runs, 160);
    assert!(stats.frames <= 8 && stats.replayed_runs > 0, "{stats:?}");
    Ok(())
}

fn threads_that_meet_a_new_shape_plan_it_once(backend: Backend) -> Outcome {
    let alone = load(backend)?;
    let shared = load(backend)?;
    check(&alone, 9, 0)?;
    together(8, |thread| check(&shared, 9, thread))?;
    assert_eq!((shared.stats().plans, shared.stats().compiles), (1, alone.stats().compiles));
    Ok(())
}

fn threads_that_take_turns_share_one_frame(backend: Backend) -> Outcome {
    let session = load(backend)?;
    (0..64).try_for_each(|seed| together(1, |_| check(&session, 5, seed)))?;
    let stats = session.stats();
    assert_eq!((stats.frames, stats.recordings, stats.replayed_runs), (1, 1, 63));
    assert_eq!(stats.peak_device_bytes, stats.device_bytes);
    Ok(())
}

/// A deep product with a small result is summed in parts, which wait in scratch memory.
fn threads_each_have_their_own_scratch(backend: Backend) -> Outcome {
    const DEPTH: usize = 1024;
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [1, DEPTH])?;
    let ones = g.constant(Tensor::new([DEPTH, 2], vec![1.0f32; 2 * DEPTH])?)?;
    let y = g.matmul(x, ones)?;
    g.output("y", y)?;
    let session = builder(backend).threads(4).build(g.finish())?;
    if session.device().limits.units_per_kernel > 1 {
        assert_eq!(session.plan([("x", [1, DEPTH])])?.summary().kernels, 2);
    }
    together(8, |thread| {
        for value in (0..3).map(|run| (thread * 3 + run) as f32) {
            let outputs = session.run([("x", Tensor::new([1, DEPTH], vec![value; DEPTH])?)])?;
            assert_eq!(outputs["y"].as_slice::<f32>()?, [value * DEPTH as f32; 2]);
        }
        Ok(())
    })
}

fn a_shape_is_recorded_when_it_recurs(backend: Backend) -> Outcome {
    let session = load(backend)?;
    for (seed, (len, counts)) in
        (0..).zip([(9, [1, 0, 0]), (8, [2, 0, 0]), (9, [2, 1, 1]), (9, [2, 1, 2]), (7, [3, 1, 2])])
    {
        check(&session, len, seed)?;
        let stats = session.stats();
        assert_eq!([stats.issued_runs, stats.recordings, stats.replayed_runs], counts);
    }
    Ok(())
}

fn replay_can_be_turned_off(backend: Backend) -> Outcome {
    let session = builder(backend).replay(false).build(graph()?)?;
    (0..3).try_for_each(|seed| check(&session, 9, seed))?;
    assert_eq!((session.stats().issued_runs, session.stats().recordings), (3, 0));
    Ok(())
}

/// The longer shapes replace the frame's memory, under the recordings of the shorter ones.
fn a_replay_survives_other_shapes(backend: Backend) -> Outcome {
    let session = load(backend)?;
    let lens = [5, 5, 3, 3, 5, 100, 5, 100, 3, 120, 5, 100];
    (0..).zip(lens).try_for_each(|(seed, len)| check(&session, len, seed))?;
    assert_eq!(session.stats().replayed_runs, 8);
    Ok(())
}

fn a_new_shape_compiles_only_unseen_variants(backend: Backend) -> Outcome {
    let session = load(backend)?;
    check(&session, 9, 0)?;
    let first = session.stats().compiles;
    assert_eq!(first == 0, backend == Backend::Cpu, "{first} compiles");
    [11, 17, 33, 101].into_iter().try_for_each(|len| check(&session, len, 0))?;
    assert_eq!((session.stats().plans, session.stats().compiles), (5, first));
    // Only the sum of a column, now too long for one thread or one warp, changes.
    check(&session, 5001, 0)?;
    let new = session.stats().compiles - first;
    assert!(backend == Backend::Cpu || (1..first).contains(&new), "{new} more than {first}");
    Ok(())
}

fn memory_and_plans_level_off(backend: Backend) -> Outcome {
    let longest = if backend == Backend::Cpu { 2048 } else { 128 };
    let session = load(backend)?;
    let mut lens = (1..=longest).collect::<Vec<usize>>();
    fastrand::Rng::with_seed(0).shuffle(&mut lens);
    lens.into_iter().try_for_each(|len| check(&session, len, 0))?;
    let stats = session.stats();
    // On the CPU the longest result is just large enough to need no copy, so the one before it needs the most.
    let needed = footprint(backend, longest)?.max(footprint(backend, longest - 1)?);
    assert!(stats.frames == 1 && stats.cached_plans < longest.min(256), "{stats:?}");
    assert!(stats.peak_device_bytes <= needed * 3 / 2, "{stats:?} where {needed} bytes are needed");
    Ok(())
}

fn callers_wait_their_turn_within_a_budget(backend: Backend) -> Outcome {
    let budget = footprint(backend, 120)?;
    let session = builder(backend).memory_budget(budget).build(graph()?)?;
    together(6, |thread| {
        (0..8).try_for_each(|run| check(&session, [120, 3, 50][(thread + run) as usize % 3], run))
    })?;
    assert!(session.stats().peak_device_bytes <= budget, "{:?} over {budget}", session.stats());
    Ok(())
}

fn what_exceeds_the_budget_is_refused(backend: Backend) -> Outcome {
    let error = builder(backend).memory_budget(WEIGHT_BYTES - 1).build(graph()?).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.to_string().contains("weights"), "{error}");

    let session = builder(backend).memory_budget(32 << 10).build(graph()?)?;
    let error = session.run(inputs(&[0; 1000])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.to_string().contains("budget"), "{error}");
    check(&session, 9, 0)?;
    assert!(session.stats().peak_device_bytes <= 32 << 10);
    Ok(())
}

fn trimming_leaves_only_the_weights(backend: Backend) -> Outcome {
    let session = load(backend)?;
    let weights = session.stats().device_bytes;
    assert!((WEIGHT_BYTES..2 * WEIGHT_BYTES).contains(&weights), "{weights}");
    [9, 9, 2000].into_iter().try_for_each(|len| check(&session, len, 0))?;
    let before = session.stats();
    session.trim();
    assert_eq!((session.stats().device_bytes, session.stats().frames), (weights, 0));
    check(&session, 9, 1)?;
    assert!(session.stats().device_bytes < before.device_bytes / 10);
    assert_eq!(session.stats().compiles, before.compiles);
    Ok(())
}

fn errors_leave_the_session_usable(backend: Backend) -> Outcome {
    let session = load(backend)?;
    let [(_, good)] = inputs(&[1, 2, 3]);
    let bad = [
        (vec![], "`ids` is missing"),
        (vec![("id", good.clone())], "no input called `id`"),
        (vec![("ids", good.clone()), ("ids", good)], "given twice"),
        (vec![("ids", Tensor::new([1], vec![1i32])?)], "is int32, but the model takes int64"),
        (vec![("ids", Tensor::new([1, 1], vec![1i64])?)], "shape [1, 1]"),
        (inputs(&[0, WORDS as i64, 1]).into(), "`ids` holds the index 50"),
        (inputs(&[0, 1, -51]).into(), "index -51"),
        // Narrowed to 32 bits, these would be in range.
        (inputs(&[1 << 32, 1, 2]).into(), "out of range"),
        (inputs(&[i64::MIN, 1, 2]).into(), "out of range"),
    ];
    for (seed, (inputs, message)) in (0..).zip(bad) {
        let error = session.run(inputs).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.to_string().contains(message), "no `{message}` in: {error}");
        check(&session, 3, seed)?;
    }
    assert_eq!(session.stats().frames, 1);
    Ok(())
}

fn a_bad_index_fails_only_its_own_run(backend: Backend) -> Outcome {
    let session = load(backend)?;
    together(6, |thread| {
        (0..10).try_for_each(|run| {
            let index = 100 + thread as i64;
            let error = session.run(inputs(&[0, index, 1])).unwrap_err().to_string();
            assert!(error.contains(&format!("index {index}")), "{error}");
            check(&session, 3, thread * 10 + run)
        })
    })
}
