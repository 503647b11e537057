//! Small schedules, written out.

use expect_test::expect;

use super::*;
use crate::{Error, MAX_STREAMS};

#[test]
fn one_stream_has_no_events() {
    check_plan(
        diamond(),
        Streams::AtMost(1),
        expect![[r#"
        s0: upload x, a, b, c, d, download y0
    "#]],
    );
}

#[test]
fn a_diamond_takes_two_streams_and_two_waits() {
    for streams in [Streams::AtMost(2), Streams::AtMost(8)] {
        let expected = expect![[r#"
            s0: upload x, a, record e0, b, wait e1, d, download y0
            s1: wait e0, c, record e1
        "#]];
        check_plan(diamond(), streams, expected);
    }
    check_plan(
        diamond(),
        Streams::Full,
        expect![[r#"
        s0: upload x, a, record e0, c, wait e1, d, download y0
        s1: wait e0, b, record e1
    "#]],
    );
}

#[test]
fn a_chain_stays_on_one_stream() {
    for streams in [Streams::Auto, Streams::AtMost(4), Streams::Full] {
        check_plan(
            arms(64, 1, 3),
            streams,
            expect![[r#"
            s0: upload x, a0, a1, a2, download y0
        "#]],
        );
    }
}

#[test]
fn unrelated_parts_fork_from_stream_0_and_join_it() {
    let (mut net, x) = Net::new(64);
    let other = net.input("other");
    let outputs = [net.layer("a", x), net.layer("b", other)];
    check_plan(
        net.finish(&outputs),
        Streams::Full,
        expect![[r#"
        s0: record e0, upload x, a, download y0, wait e1
        s1: wait e0, upload other, b, download y1, record e1
    "#]],
    );
}

#[test]
fn the_longest_path_starts_first() {
    let (mut net, x) = Net::new(64);
    let [a, b] = ["short a", "short b"].map(|name| net.layer(name, x));
    let long = (0..4).fold(x, |x, step| net.layer(&format!("long {step}"), x));
    let short = net.product("short c", a, b);
    let end = net.product("end", short, long);
    check_plan(
        net.finish(&[end]),
        Streams::AtMost(2),
        expect![[r#"
        s0: upload x, record e0, long 0, record e1, long 1, long 2, long 3, wait e2, end, download y0
        s1: wait e0, short a, short b, wait e1, short c, record e2
    "#]],
    );
}

#[test]
fn a_wait_that_another_implies_is_left_out() {
    let (mut net, x) = Net::new(64);
    let a = net.layer("a", x);
    let b = net.layer("b", a);
    let c = net.product("c", a, b);
    check_plan(
        net.finish(&[c]),
        Streams::custom(3, |kernel| kernel.index),
        expect![[r#"
        s0: upload x, a, record e0, wait e2
        s1: wait e0, b, record e1
        s2: wait e1, c, download y0, record e2
    "#]],
    );
}

#[test]
fn a_partition_may_leave_streams_empty() {
    check_plan(
        diamond(),
        Streams::custom(3, |_| 2),
        expect![[r#"
        s0: record e0, wait e1
        s1:
        s2: wait e0, upload x, a, b, c, d, download y0, record e1
    "#]],
    );
}

#[test]
fn a_graph_may_have_no_kernels() {
    for streams in [Streams::Auto, Streams::AtMost(2), Streams::Full] {
        assert_eq!(listing(&plan(Net::new(4).0.finish(&[]), streams.clone())), "s0:\n");
        let (net, x) = Net::new(4);
        assert_eq!(listing(&plan(net.finish(&[x]), streams)), "s0: upload x, download y0\n");
    }
}

fn refusal(graph: Graph, streams: Streams) -> Error {
    plan_with(&DeviceInfo::h100(), graph, &options(streams)).unwrap_err()
}

#[test]
fn a_bad_stream_number_names_the_kernel() {
    let streams = Streams::custom(2, |kernel| if kernel.label == "c" { 2 } else { 0 });
    let message = "the partition puts kernel `c` on stream 2, but its streams are 0 to 1";
    assert_eq!(refusal(diamond(), streams), Error::Invalid(message.into()));
}

#[test]
fn a_bad_number_of_streams_is_refused() {
    for count in [0, MAX_STREAMS + 1, usize::MAX] {
        for streams in [Streams::AtMost(count), Streams::custom(count, |_| 0)] {
            let message = format!("a plan takes 1 to 256 streams, not {count}");
            assert_eq!(refusal(diamond(), streams), Error::Invalid(message));
        }
    }
    let (mut net, x) = Net::new(16);
    let outputs = Vec::from_iter((0..=MAX_STREAMS).map(|_| net.layer("wide", x)));
    let error = refusal(net.finish(&outputs), Streams::Full).to_string();
    assert!(error.contains("257 streams") && error.contains("cap the streams"), "{error}");
}

#[test]
fn auto_spreads_small_branches() {
    let plan = plan(arms(64, 4, 16), Streams::Auto);
    let summary = plan.summary();
    assert_eq!(summary.streams, 4);
    assert!(summary.makespan_us < summary.serial_us / 2.5, "{summary}");
    assert!(summary.makespan_us < summary.bound_us * 1.1, "{summary}");
}

#[test]
fn branches_that_each_fill_the_device_gain_nothing() {
    for streams in [Streams::AtMost(4), Streams::Full] {
        let plan = plan(arms(2048, 4, 1), streams);
        let summary = plan.summary();
        assert!(summary.streams > 1 && summary.makespan_us > summary.serial_us * 0.98, "{summary}");
    }
    assert_eq!(plan(arms(2048, 4, 1), Streams::Auto).summary().streams, 1);
}

#[test]
fn auto_keeps_one_stream_where_streams_cannot_overlap() {
    for device in [DeviceInfo::webgpu(), DeviceInfo::cpu(1, 1)] {
        let plan = plan_with(&device, arms(64, 4, 16), &Options::default()).unwrap();
        assert_eq!(plan.summary().streams, 1);
    }
}

#[test]
fn a_kernel_that_a_profile_shows_to_be_slow_gets_a_stream_to_itself() {
    let modelled = plan(arms(64, 4, 1), Streams::AtMost(2));
    for slow in ["a0", "c0", "d0"] {
        let (at, _) = modelled.labels().find(|(_, label)| ***label == *slow).unwrap();
        let profile = Some(modelled.profile(|position| if position == at { 500.0 } else { 3.0 }));
        let options = Options { profile, ..options(Streams::AtMost(2)) };
        let measured = plan_with(&DeviceInfo::h100(), arms(64, 4, 1), &options).unwrap();

        let company = |plan: &Plan| {
            let streams = ["a0", "b0", "c0", "d0"].map(|label| launch(plan, label).0);
            streams.iter().filter(|stream| **stream == launch(plan, slow).0).count() - 1
        };
        assert!(company(&modelled) > 0, "{}", listing(&modelled));
        assert_eq!(company(&measured), 0, "{}", listing(&measured));
        assert_eq!(measured.summary().profiled_kernels, measured.summary().kernels);
        assert!(measured.summary().makespan_us > 500.0);
    }
}

#[test]
fn a_profile_of_another_shape_is_not_applied() {
    let profile = Some(plan(arms(32, 2, 1), Streams::Auto).profile(|_| 500.0));
    let options = Options { profile, ..Options::default() };
    let with = plan_with(&DeviceInfo::h100(), arms(64, 2, 1), &options).unwrap();
    assert_eq!(with.summary(), plan(arms(64, 2, 1), Streams::Auto).summary());
}
