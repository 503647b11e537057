//! The table of cases.

use streamloom_device_api::{Device, DeviceInfo, Dialect};

use crate::{Mode, Outcome, Rig};

/// Asserts that a call fails with one of the named kinds of error.
macro_rules! refused {
    ($call:expr, $($kind:ident)|+) => {{
        let error = $call.err();
        assert!(
            matches!(error, Some($(streamloom_device_api::Error::$kind { .. })|+)),
            "`{}` gave {error:?}",
            stringify!($call)
        );
    }};
}

mod binaries;
mod early;
mod foreign;
mod gemm;
mod kernels;
mod lifetimes;
mod memory;
mod programs;
mod streams;

pub(crate) struct Case<D> {
    pub(crate) name: &'static str,
    /// Whether the device has what the case needs.
    pub(crate) applies: fn(&DeviceInfo) -> bool,
    pub(crate) run: fn(Rig<D>) -> Outcome,
}

pub(crate) fn all<D: Device>() -> Vec<Case<D>> {
    let mut cases = Vec::new();
    macro_rules! add {
        ($applies:expr; $($module:ident::$case:ident),+ $(,)?) => {$(
            let name = concat!(stringify!($module), "::", stringify!($case));
            cases.push(Case { name, applies: $applies, run: $module::$case });
        )+};
    }
    macro_rules! add_in_both_modes {
        ($applies:expr; $($module:ident::$case:ident),+ $(,)?) => {$(
            let name = concat!(stringify!($module), "::", stringify!($case), "::direct");
            cases.push(Case { name, applies: $applies, run: |rig| $module::$case(rig, Mode::Direct) });
            let name = concat!(stringify!($module), "::", stringify!($case), "::replay");
            cases.push(Case { name, applies: $applies, run: |rig| $module::$case(rig, Mode::Replay) });
        )+};
    }
    add! { |_| true;
        memory::parts_round_trip,
        memory::zero_sizes,
        memory::out_of_memory_is_survived,
        memory::misuse_is_refused,
        kernels::limits_are_coherent,
        kernels::every_block_runs_once,
        kernels::ranges_of_one_allocation,
        kernels::the_widest_signature,
        kernels::bad_kernels_are_refused,
        kernels::bad_launches_are_refused,
        binaries::a_translation_loads,
        binaries::bad_conventions_are_refused,
        foreign::borrowed_memory_is_used_and_returned,
        foreign::waiting_for_the_default_stream,
        streams::work_runs_in_order,
        streams::events_order_streams,
        streams::a_wait_takes_the_latest_record,
        streams::a_fresh_event,
        streams::the_host_waits_for_an_event,
        streams::callbacks_keep_their_place,
        streams::a_panicking_callback_loses_the_device,
        streams::timers,
        lifetimes::work_outlives_its_handles,
        lifetimes::dropping_a_stream_waits,
        lifetimes::a_replay_holds_what_it_needs,
        lifetimes::drops_in_every_order,
        lifetimes::preparing_beside_loads_and_drops,
        programs::preparing_runs_nothing,
        programs::replays_take_turns,
        programs::an_update_is_whole_or_nothing,
    }
    add! { |info| info.dialect == Dialect::Cuda;
        binaries::parameters_interleave,
        binaries::blocks_and_shared_memory_vary,
        binaries::ptx_from_elsewhere,
    }
    add!(|info| info.limits.int64; kernels::int64_is_exact);
    add!(|info| info.dialect == Dialect::Host; kernels::a_panicking_kernel_loses_the_device);
    add_in_both_modes! { |_| true;
        memory::odd_sizes,
        programs::an_empty_program,
        programs::changed_inputs,
        programs::runs_queue_up,
        programs::random_programs,
        programs::bad_programs_are_refused,
        programs::many_threads,
    }
    add_in_both_modes!(|info| info.dialect == Dialect::Wgsl; programs::several_submissions);
    add_in_both_modes! { |info| info.limits.gemm_workspace.is_some();
        gemm::layouts,
        gemm::full_precision,
        gemm::short_buffers_are_refused,
        gemm::other_types_are_refused,
    }
    add_in_both_modes! { |info| !info.limits.gemm_precisions.is_empty();
        gemm::half_layouts,
        gemm::half_sums_are_float32,
    }
    add_in_both_modes!(|info| info.limits.early_launch; early::a_chain_keeps_its_order);
    add!(|info| info.limits.early_launch; early::a_buffer_that_is_not_there_is_refused);
    add!(|info| !info.limits.early_launch; early::refused_where_there_is_none);
    add!(|info| info.limits.writes_beside_copies; memory::pieces_are_staged_beside_copies);
    add!(|info| info.limits.shares_memory; memory::the_host_reaches_shared_memory);
    add_in_both_modes!(|info| info.limits.gemm_workspace.is_none(); gemm::refused_with_no_library);
    cases
}
