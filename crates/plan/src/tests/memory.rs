//! Where values lie, and what a budget does.

use expect_test::expect;
use streamloom_device_api::{AccessKind, Region};

use super::*;
use crate::Error;

/// The bytes of a matrix of side 64.
const VALUE: u64 = 64 * 64 * 4;

fn regions(plan: &Plan, label: &str, kind: AccessKind) -> Vec<Region> {
    let accesses = launch(plan, label).1.accesses.iter();
    accesses.filter(|access| access.kind == kind).map(|access| access.region).collect()
}

fn written(plan: &Plan, label: &str) -> Region {
    regions(plan, label, AccessKind::Write)[0]
}

fn overwrites_its_input(plan: &Plan, label: &str) -> bool {
    regions(plan, label, AccessKind::Read).contains(&written(plan, label))
}

fn normalise(net: &mut Net, x: Value) -> Value {
    let sums = net.g.name("normalise").reduce(x, Reduction::Sum, &[1]).unwrap();
    net.g.map([x, sums], |[x, sum]| x / sum).unwrap()
}

#[test]
fn a_chain_needs_room_for_two_values() {
    let plan = plan(arms(64, 1, 20), Streams::Auto);
    assert_eq!([plan.summary().arena_bytes, plan.summary().peak_live_bytes], [2 * VALUE; 2]);
}

#[test]
fn one_stream_finishes_a_branch_before_it_starts_the_next() {
    // Built breadth first, which would keep all eight ends alive.
    let (mut net, x) = Net::new(64);
    let starts = [(); 8].map(|()| net.layer("start", x));
    let ends = starts.map(|start| net.layer("end", start));
    let all = ends.into_iter().reduce(|a, b| net.product("join", a, b)).unwrap();
    assert_eq!(plan(net.finish(&[all]), Streams::AtMost(1)).summary().arena_bytes, 4 * VALUE);
}

#[test]
fn a_kernel_overwrites_an_input_that_nothing_else_needs() {
    let (mut net, x) = Net::new(64);
    let y = normalise(&mut net, x);
    let plan = plan(net.finish(&[y]), Streams::Auto);
    assert!(overwrites_its_input(&plan, "normalise"));
    assert_eq!(plan.summary().arena_bytes, VALUE);
}

#[test]
fn an_input_that_is_still_needed_or_is_read_elsewhere_is_not_overwritten() {
    let cases: [fn(&mut Net, Value) -> Vec<Value>; 4] = [
        |net, x| vec![normalise(net, x), x],
        |net, x| vec![normalise(net, x), net.layer("later", x)],
        |net, x| vec![net.layer("beside", x), normalise(net, x)],
        |net, x| {
            let turned = net.g.transpose(x, &[1, 0]).unwrap();
            vec![normalise(net, turned)]
        },
    ];
    for (index, case) in cases.into_iter().enumerate() {
        let (mut net, x) = Net::new(64);
        let outputs = case(&mut net, x);
        let plan = plan(net.finish(&outputs), Streams::Full);
        assert!(!overwrites_its_input(&plan, "normalise"), "case {index}");
    }
}

#[test]
fn views_take_no_kernel_and_no_memory() {
    let (mut net, x) = Net::new(64);
    let flat = net.g.reshape(x, [64 * 64]).unwrap();
    let square = net.g.reshape(flat, [64, 64]).unwrap();
    let turned = net.g.transpose(square, &[1, 0]).unwrap();
    let reversed = net.g.slice(turned, 0, -1, i64::MIN, -1).unwrap();
    let a = net.layer("a", reversed);
    let y = net.g.reshape(a, [8, 512]).unwrap();
    let plan = plan(net.finish(&[y]), Streams::Auto);
    assert_eq!((plan.summary().kernels, plan.summary().arena_bytes), (1, 2 * VALUE));
}

#[test]
fn producers_write_into_a_concatenation_side_by_side() {
    let (mut net, x) = Net::new(64);
    let parts = ["a", "b"].map(|name| net.layer(name, x));
    let both = net.g.concat(&parts, 1).unwrap();
    let weights = net.g.constant(Tensor::new([128, 64], vec![1.0f32; 128 * 64]).unwrap()).unwrap();
    let c = net.product("c", both, weights);
    let plan = plan(net.finish(&[c]), Streams::Full);
    expect![[r#"
        s0: upload x, record e0, b, wait e1, c, download y0
        s1: wait e0, a, record e1
    "#]]
    .assert_eq(&listing(&plan));
    let a = written(&plan, "a");
    let b = written(&plan, "b");
    assert_eq!((a.count, a.first.len, a.stride), (64, 256, 512));
    assert_eq!(b.first.offset, a.first.offset + 256);
    assert_eq!(plan.summary().arena_bytes, 3 * VALUE);
}

#[test]
fn streams_reuse_each_others_memory_where_they_are_ordered_anyway() {
    let (mut net, x) = Net::new(64);
    let end = (0..10).fold(x, |x, _| {
        let left = net.layer("left", x);
        let right = net.layer("right", x);
        net.product("join", left, right)
    });
    let plan = plan(net.finish(&[end]), Streams::Full);
    let summary = plan.summary();
    assert_eq!((summary.streams, summary.waits, summary.arena_bytes), (2, 20, 3 * VALUE));
}

#[test]
fn library_calls_that_may_overlap_have_workspaces_of_their_own() {
    let plan = plan(arms(512, 2, 1), Streams::Full);
    let [a, b] = ["a0", "b0"].map(|label| launch(&plan, label).1.buffers[3]);
    assert_eq!(Some(a.len), DeviceInfo::h100().limits.gemm_workspace);
    assert!(a.offset.abs_diff(b.offset) >= a.len, "{a:?} and {b:?}");
}

#[test]
fn a_small_limit_on_allocations_gives_several_arenas() {
    // It holds two values and a half, and is no multiple of the alignment.
    let limit = 5 * VALUE / 2 + 100;
    let mut device = DeviceInfo::h100();
    device.limits.max_allocation = limit;
    for streams in [Streams::AtMost(1), Streams::Full] {
        let plan = plan_with(&device, arms(64, 4, 3), &options(streams)).unwrap();
        let slots = &plan.program().slots[crate::Staging::SLOTS as usize..];
        assert!(slots.iter().all(|slot| slot.bytes <= limit), "{slots:?}");
        assert!(slots.iter().filter(|slot| !slot.initialized).count() > 1, "{slots:?}");
    }
    let (net, x) = Net::new(128);
    let error = plan_with(&device, net.finish(&[x]), &Options::default()).unwrap_err();
    expect!["`x` takes 65536 bytes, and this device allocates at most 41060 at once"]
        .assert_eq(&error.to_string());
}

#[test]
fn thousands_of_values_are_still_packed_tightly() {
    for (streams, values) in [(1, 4), (4, 12)] {
        let plan = plan(arms(16, 4, 1100), Streams::AtMost(streams));
        let summary = plan.summary();
        assert!(summary.arena_bytes <= values * 16 * 16 * 4, "{summary}");
        assert!(summary.makespan_us <= summary.bound_us * 1.2, "{summary}");
    }
}

fn frame_bytes(plan: &Plan) -> u64 {
    plan.summary().arena_bytes + plan.summary().staging_bytes
}

fn within(budget: u64, streams: &Streams) -> Result<Plan> {
    let options = Options { frame_budget: Some(budget), ..options(streams.clone()) };
    plan_with(&DeviceInfo::h100(), arms(64, 6, 4), &options)
}

#[test]
fn a_budget_costs_concurrency_before_it_is_an_error() {
    let least = frame_bytes(&plan(arms(64, 6, 4), Streams::AtMost(1)));
    for streams in [Streams::Auto, Streams::AtMost(6), Streams::Full] {
        let free = plan(arms(64, 6, 4), streams.clone());
        assert_eq!(within(frame_bytes(&free), &streams).unwrap().summary(), free.summary());
        let mut steps = Vec::new();
        for budget in (least..=frame_bytes(&free)).step_by(VALUE as usize) {
            let plan = within(budget, &streams).unwrap();
            assert!(frame_bytes(&plan) <= budget);
            steps.push(plan.summary().streams);
        }
        steps.dedup();
        assert!(steps.is_sorted() && steps.len() >= 3 && steps[0] == 1, "{streams:?}: {steps:?}");
        let error = within(least - 1, &streams).unwrap_err();
        assert_eq!(error, Error::OverBudget { needed: least, allowed: least - 1 });
    }
}

#[test]
fn a_partition_keeps_its_streams_under_a_budget_and_waits_more() {
    let stream =
        |label: &str| if label.starts_with("join") { 0 } else { label.as_bytes()[0] - b'a' };
    let streams = Streams::custom(6, move |kernel| stream(kernel.label).into());
    let least = frame_bytes(&plan(arms(64, 6, 4), Streams::AtMost(1)));
    let free = plan(arms(64, 6, 4), streams.clone());
    let tight = within(least, &streams).unwrap();
    assert!(frame_bytes(&free) > least && frame_bytes(&tight) == least);
    assert!(tight.summary().makespan_us > free.summary().makespan_us);
    for label in ["a0", "c2", "f3", "join d"] {
        assert_eq!(launch(&tight, label).0, StreamId(stream(label).into()));
    }
    let error = within(least - 1, &streams).unwrap_err();
    assert_eq!(error, Error::OverBudget { needed: least, allowed: least - 1 });
}

#[test]
fn several_streams_do_not_cross_a_wide_tree_breadth_first() {
    let (mut net, x) = Net::new(64);
    let mut level: Vec<Value> = (0..512).map(|_| net.layer("leaf", x)).collect();
    while level.len() > 1 {
        level = level.chunks(2).map(|pair| net.product("join", pair[0], pair[1])).collect();
    }
    let summary = plan(net.finish(&level), Streams::AtMost(4)).summary().clone();
    assert!(summary.arena_bytes <= 4 * summary.peak_live_bytes, "{summary:?}");
    assert!(summary.makespan_us <= 1.1 * summary.bound_us, "{summary:?}");
}

#[test]
fn the_parts_of_a_concatenation_share_their_kernel() {
    let (mut net, x) = Net::new(64);
    let parts: Vec<Value> = (0..20).map(|_| net.layer("part", x)).collect();
    let all = net.g.concat(&parts, 0).unwrap();
    let plan = plan(net.finish(&[all]), Streams::AtMost(1));
    let sources = plan.program().kernels.iter().map(|kernel| kernel.code.source());
    assert_eq!(
        sources.collect::<std::collections::HashSet<_>>().len(),
        2,
        "offset 0, and any other"
    );
}
