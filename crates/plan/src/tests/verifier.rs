//! The verifier, on programs written by hand.

use std::ops::Range;
use std::sync::Arc;

use expect_test::expect;
use streamloom_device_api::AccessKind::{self, Atomic, Read, Write};
use streamloom_device_api::{
    Access, ByteRange, Code, EventId, Kernel, KernelId, MemoryKind, Program, Region, Slot, SlotId,
    Work,
};

use super::*;
use crate::{Violation, verify};

const ARENA: u32 = 0;
const WEIGHTS: u32 = 1;
const UPLOAD: u32 = 2;
const DOWNLOAD: u32 = 3;

fn bytes(slot: u32, range: Range<u64>) -> ByteRange {
    ByteRange { slot: SlotId(slot), offset: range.start, len: range.end - range.start }
}

fn strided(label: &str, kind: AccessKind, first: ByteRange, count: u64, stride: u64) -> Command {
    Command::Launch(Launch {
        label: label.into(),
        work: Work::Kernel { kernel: KernelId(0), grid: [1; 3], scalars: Vec::new() },
        buffers: vec![bytes(first.slot.0, 0..256)],
        accesses: vec![Access { kind, region: Region { first, count, stride } }],
    })
}

fn kernel(label: &str, kind: AccessKind, range: Range<u64>) -> Command {
    strided(label, kind, bytes(ARENA, range), 1, 0)
}

/// A kernel that reads `before` ahead of its wait, and `after` once it has waited.
fn early(label: &str, before: ByteRange, after: ByteRange) -> Command {
    let buffers = vec![after, before];
    let read = |range: &ByteRange| Access { kind: Read, region: (*range).into() };
    Command::Launch(Launch {
        label: label.into(),
        work: Work::Kernel { kernel: KernelId(1), grid: [1; 3], scalars: Vec::new() },
        accesses: buffers.iter().map(read).collect(),
        buffers,
    })
}

fn record(event: u32) -> Command {
    Command::Record(EventId(event))
}

fn wait(event: u32) -> Command {
    Command::Wait(EventId(event))
}

fn program(streams: Vec<Vec<Command>>) -> Program {
    let mut program = Program::default();
    program.kernels.push(Arc::new(Kernel::new("kernel", Code::Cuda("".into()), [1; 3], 1, 0)));
    let early = Kernel::new("early", Code::Cuda("".into()), [1; 3], 2, 0);
    program.kernels.push(Arc::new(Kernel { early_reads: Some([1].into()), ..early }));
    program.slots.extend(
        [
            (MemoryKind::Device, false),
            (MemoryKind::Device, true),
            (MemoryKind::Upload, true),
            (MemoryKind::Download, false),
        ]
        .map(|(kind, initialized)| Slot { kind, bytes: 256, initialized }),
    );
    program.events = 4;
    program.streams = streams;
    program
}

/// Two commands that nothing orders, after bytes 0 to 128 of the arena have been written.
fn side_by_side(left: Command, right: Command) -> Vec<Vec<Command>> {
    let fill = Command::FillZero(bytes(ARENA, 0..128));
    vec![vec![fill, record(0), left, wait(1)], vec![wait(0), right, record(1)]]
}

fn verdict(streams: Vec<Vec<Command>>) -> String {
    verify(&program(streams)).map_or_else(|violation| violation.to_string(), |()| "sound".into())
}

#[track_caller]
fn check(streams: Vec<Vec<Command>>, expected: Expect) {
    expected.assert_eq(&verdict(streams));
}

#[test]
fn a_race_names_both_kernels_and_the_bytes() {
    let streams = side_by_side(kernel("conv", Write, 0..64), kernel("pool", Read, 48..96));
    check(
        streams.clone(),
        expect![
            "`conv` (stream 0, command 2) and `pool` (stream 1, command 1) race on bytes 48..64 of slot 0"
        ],
    );
    let Err(Violation::Race { first, second, bytes: shared }) = verify(&program(streams)) else {
        panic!("no race")
    };
    assert_eq!((&*first.label, &*second.label), ("conv", "pool"));
    assert_eq!(shared, bytes(ARENA, 48..64));
}

#[test]
fn only_two_reads_or_two_atomic_updates_may_overlap() {
    for left in [Read, Write, Atomic] {
        for right in [Read, Write, Atomic] {
            let run =
                |range| verdict(side_by_side(kernel("a", left, 0..64), kernel("b", right, range)));
            assert_eq!(run(64..128), "sound");
            let conflict = left != right || left == Write;
            let expected = if conflict { "race on bytes 63..64 of slot 0" } else { "sound" };
            assert!(run(63..128).ends_with(expected), "{left:?}, {right:?}: {}", run(63..128));
        }
    }
}

#[test]
fn strided_regions_race_only_where_their_runs_meet() {
    let rows = |label, first| strided(label, Write, bytes(ARENA, first), 4, 32);
    check(side_by_side(rows("a", 0..16), rows("b", 16..32)), expect!["sound"]);
    check(
        side_by_side(rows("a", 0..16), kernel("b", Read, 80..100)),
        expect![
            "`a` (stream 0, command 2) and `b` (stream 1, command 1) race on bytes 96..100 of slot 0"
        ],
    );
}

#[test]
fn copies_and_fills_write_whole_words() {
    let copy = Command::Copy { from: bytes(UPLOAD, 0..5), to: bytes(ARENA, 0..5) };
    check(
        side_by_side(copy, kernel("b", Read, 7..12)),
        expect![
            "`copy` (stream 0, command 2) and `b` (stream 1, command 1) race on bytes 7..8 of slot 0"
        ],
    );
    let fill = Command::FillZero(bytes(ARENA, 0..5));
    check(
        side_by_side(fill, kernel("b", Read, 7..12)),
        expect![
            "`fill` (stream 0, command 2) and `b` (stream 1, command 1) race on bytes 7..8 of slot 0"
        ],
    );
}

#[test]
fn a_reader_that_is_reached_before_its_writer_still_names_it() {
    check(
        side_by_side(kernel("b", Read, 128..192), kernel("a", Write, 128..192)),
        expect![
            "`a` (stream 1, command 1) and `b` (stream 0, command 2) race on bytes 128..192 of slot 0"
        ],
    );
}

#[test]
fn a_later_reader_does_not_hide_an_earlier_one() {
    let streams = vec![
        vec![kernel("a", Write, 0..64), record(0), wait(2), kernel("reuse", Write, 0..64), wait(1)],
        vec![wait(0), kernel("slow", Read, 0..64), record(1)],
        vec![wait(0), kernel("quick", Read, 0..64), record(2)],
    ];
    let message = verdict(streams);
    assert!(message.contains("`slow`") && message.contains("`reuse`"), "{message}");
}

#[test]
fn an_event_covers_only_what_precedes_its_record() {
    let [write, read] = [kernel("a", Write, 0..64), kernel("b", Read, 0..64)];
    let relay = vec![wait(0), record(1)];
    let reader = vec![wait(1), read, record(2)];
    let streams = vec![vec![write.clone(), record(0), wait(2)], relay.clone(), reader.clone()];
    check(streams, expect!["sound"]);
    check(
        vec![vec![record(0), write, wait(2)], relay, reader],
        expect![
            "`a` (stream 0, command 1) and `b` (stream 2, command 1) race on bytes 0..64 of slot 0"
        ],
    );
}

#[test]
fn every_read_needs_a_write_before_it() {
    let half = kernel("a", Write, 0..32);
    check(
        vec![vec![half, kernel("b", Read, 0..64)]],
        expect![
            "`b` (stream 0, command 1) reads bytes 32..64 of slot 0, which nothing has written before it"
        ],
    );
    check(
        vec![vec![kernel("count", Atomic, 0..4)]],
        expect![
            "`count` (stream 0, command 0) reads bytes 0..4 of slot 0, which nothing has written before it"
        ],
    );
    let late = vec![wait(0), kernel("late", Write, 0..4), record(1)];
    check(
        vec![vec![kernel("b", Read, 0..4), record(0), wait(1)], late],
        expect![
            "`b` (stream 0, command 0) reads bytes 0..4 of slot 0, which nothing has written before it"
        ],
    );
    check(vec![vec![strided("b", Read, bytes(WEIGHTS, 0..256), 1, 0)]], expect!["sound"]);
}

#[test]
fn an_early_read_must_not_need_the_kernel_before_it() {
    let constant = bytes(WEIGHTS, 0..64);
    let value = bytes(ARENA, 32..96);
    let producer = || kernel("a", Write, 0..96);
    check(vec![vec![producer(), early("b", constant, value)]], expect!["sound"]);
    check(
        vec![vec![producer(), early("b", value, constant)]],
        expect![
            "`b` (stream 0, command 1) reads bytes 32..96 of slot 0 early, while `a` (stream 0, command 0) may still be writing them"
        ],
    );
    let count = strided("count", Atomic, bytes(WEIGHTS, 60..68), 1, 0);
    check(
        vec![vec![count, early("b", constant, constant)]],
        expect![
            "`b` (stream 0, command 1) reads bytes 60..64 of slot 1 early, while `count` (stream 0, command 0) may still be writing them"
        ],
    );
}

#[test]
fn an_early_read_follows_only_what_an_ordinary_command_has_waited_for() {
    let constant = bytes(WEIGHTS, 0..64);
    let value = bytes(ARENA, 0..64);
    let fill = Command::FillZero(value);
    for (between, is_sound) in [
        (early("early", constant, constant), false),
        (record(0), false),
        (kernel("ordinary", Write, 128..192), true),
        (Command::FillZero(bytes(ARENA, 128..192)), true),
    ] {
        let commands = vec![kernel("a", Write, 0..64), between, early("b", value, constant)];
        let verdict = verdict(vec![commands]);
        let expected = if is_sound { "sound" } else { "early, while `a`" };
        assert!(verdict.contains(expected), "{verdict}");
    }
    check(vec![vec![fill, early("b", value, constant)]], expect!["sound"]);
}

#[test]
fn an_early_read_is_checked_against_other_streams() {
    let constant = bytes(WEIGHTS, 0..64);
    let value = bytes(ARENA, 0..64);
    let side = vec![wait(0), kernel("a", Write, 0..64), record(1)];
    let main = |reader| vec![record(0), kernel("other", Write, 128..192), wait(1), reader];
    check(vec![main(early("b", constant, value)), side.clone()], expect!["sound"]);
    check(
        vec![main(early("b", value, constant)), side],
        expect![
            "`b` (stream 0, command 3) reads bytes 0..64 of slot 0 early, while `a` (stream 1, command 1) may still be writing them"
        ],
    );

    let Command::Launch(mut undeclared) = early("b", value, constant) else { unreachable!() };
    undeclared.accesses.truncate(1);
    check(
        side_by_side(Command::Launch(undeclared), kernel("a", Write, 0..64)),
        expect![
            "`b` (stream 0, command 2) and `a` (stream 1, command 1) race on bytes 0..64 of slot 0"
        ],
    );
}

#[test]
fn an_early_read_must_be_of_a_buffer() {
    let constant = bytes(WEIGHTS, 0..64);
    let mut program = program(vec![vec![early("b", constant, constant)]]);
    Arc::make_mut(&mut program.kernels[1]).early_reads = Some([2].into());
    expect!["`b` (stream 0, command 0) reads early from a buffer that it does not have"]
        .assert_eq(&verify(&program).unwrap_err().to_string());
}

#[test]
fn a_wait_must_be_able_to_end() {
    check(
        vec![vec![wait(0)]],
        expect![
            "`wait 0` (stream 0, command 0) never ends: its event is not recorded, or only after something that follows it"
        ],
    );
    check(
        vec![vec![wait(1), record(0)], vec![wait(0), record(1)]],
        expect![
            "`wait 1` (stream 0, command 0) never ends: its event is not recorded, or only after something that follows it"
        ],
    );
    check(
        vec![vec![], vec![wait(1), record(0)], vec![wait(0), record(1)]],
        expect![
            "`wait 1` (stream 1, command 0) never ends: its event is not recorded, or only after something that follows it"
        ],
    );
}

#[test]
fn streams_fork_from_stream_0_and_join_it() {
    let work = || kernel("a", Write, 0..4);
    check(
        vec![vec![wait(0)], vec![work(), record(0)]],
        expect!["stream 1 does not begin with a wait, so it does not fork from stream 0"],
    );
    check(
        vec![vec![record(0)], vec![wait(0), work()]],
        expect!["stream 0 can end before stream 1 does"],
    );
    check(
        vec![vec![record(0), wait(1)], vec![wait(0), record(1), work()]],
        expect!["stream 0 can end before stream 1 does"],
    );
    check(vec![vec![work()], vec![]], expect!["sound"]);
    check(vec![], expect!["sound"]);
}

#[test]
fn malformed_commands_are_named() {
    let launch = |edit: fn(&mut Launch)| {
        let Command::Launch(mut launch) = kernel("a", Write, 0..4) else { unreachable!() };
        edit(&mut launch);
        Command::Launch(launch)
    };
    fn work(kernel: u32, grid: [u32; 3], scalars: &[u32]) -> Work {
        Work::Kernel { kernel: KernelId(kernel), grid, scalars: scalars.into() }
    }
    let copy = |from, to| Command::Copy { from, to };
    let commands = [
        record(0),
        record(4),
        wait(u32::MAX),
        Command::FillZero(bytes(9, 0..4)),
        Command::FillZero(bytes(ARENA, 252..260)),
        Command::FillZero(ByteRange { len: u64::MAX, ..bytes(ARENA, 4..8) }),
        Command::FillZero(bytes(ARENA, 2..6)),
        Command::FillZero(bytes(UPLOAD, 0..4)),
        copy(bytes(DOWNLOAD, 0..4), bytes(ARENA, 0..4)),
        copy(bytes(UPLOAD, 0..4), bytes(ARENA, 0..8)),
        copy(bytes(WEIGHTS, 0..4), bytes(WEIGHTS, 4..8)),
        launch(|it| it.buffers[0].len = 0),
        launch(|it| it.buffers.push(bytes(ARENA, 0..4))),
        launch(|it| it.work = work(2, [1; 3], &[])),
        launch(|it| it.work = work(0, [1, 0, 1], &[])),
        launch(|it| it.work = work(0, [1; 3], &[7])),
        launch(|it| it.accesses[0].region.count = 0),
        launch(|it| it.accesses[0].region.count = u64::MAX),
        launch(|it| it.accesses[0].region.first.slot = SlotId(WEIGHTS)),
        strided("a", Write, bytes(ARENA, 0..4), 3, 128),
        strided("a", Write, bytes(ARENA, 0..4), 3, u64::MAX / 2 + 1),
    ];
    let verdicts = commands.map(|command| verdict(vec![vec![record(0), command]]) + "\n");
    expect![[r#"
        `record 0` (stream 0, command 1) records event 0 a second time
        `record 4` (stream 0, command 1) names an event that does not exist
        `wait 4294967295` (stream 0, command 1) names an event that does not exist
        `fill` (stream 0, command 1) names slot 9, which does not exist
        `fill` (stream 0, command 1) names bytes 252..260 of slot 0, which has 256
        `fill` (stream 0, command 1) names bytes 4..18446744073709551615 of slot 0, which has 256
        `fill` (stream 0, command 1) names an offset that is not a multiple of 4
        `fill` (stream 0, command 1) names a slot of the wrong kind
        `copy` (stream 0, command 1) names a slot of the wrong kind
        `copy` (stream 0, command 1) copies between ranges of different lengths
        `copy` (stream 0, command 1) copies within one slot
        `a` (stream 0, command 1) has an empty buffer
        `a` (stream 0, command 1) passes the wrong number of buffers
        `a` (stream 0, command 1) names a kernel that does not exist
        `a` (stream 0, command 1) has an empty grid
        `a` (stream 0, command 1) passes the wrong number of scalars
        `a` (stream 0, command 1) declares a region with no runs, or too many
        `a` (stream 0, command 1) declares a region with no runs, or too many
        `a` (stream 0, command 1) declares an access outside its buffers
        `a` (stream 0, command 1) declares an access outside its buffers
        `a` (stream 0, command 1) declares an access outside its buffers
    "#]]
    .assert_eq(&verdicts.concat());
}
