//! Programmatic dependent launch, directly and in a graph.

use std::ffi::c_void;
use std::ptr::null_mut;

use crate::Case;
use crate::cuda::*;
use crate::graphs::{capture, instantiate};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_wait_orders_what_follows_it),
        case!(accesses_before_the_wait_race),
        case!(non_coherent_loads_race_wherever_they_stand),
        case!(each_thread_must_wait),
        case!(an_early_trigger_exposes_older_kernels),
        case!(a_kernel_that_never_waits_passes_nothing_on),
        case!(an_event_does_not_part_two_kernels),
        case!(copies_and_the_host_order_in_full),
        case!(capture_makes_programmatic_edges),
        case!(older_gpus_lack_it)
            .with(&[("CUDA_EMULATOR_COMPUTE_CAPABILITY", "80")])
            .reports("not emulated: a programmatic launch below"),
    ]
}

/// A launch that computes `words[to] = words[from] + 1`.
#[derive(Clone, Copy)]
struct Launch {
    programmatic: bool,
    /// `w`ait, `t`rigger, `l`oad, load `n`on-coherently, `c`opy asynchronously, `s`tore.
    script: &'static str,
    from: u64,
    to: u64,
}

const fn plain(script: &'static str, from: u64, to: u64) -> Launch {
    Launch { programmatic: false, script, from, to }
}

const fn early(script: &'static str, from: u64, to: u64) -> Launch {
    Launch { programmatic: true, script, from, to }
}

const PRODUCER: Launch = plain("tls", 0, 1);

impl Launch {
    fn try_queue(
        self,
        kernel: CUfunction,
        [blocks, threads]: [u32; 2],
        stream: CUstream,
        words: u64,
    ) -> CUresult {
        let script =
            self.script.bytes().rev().fold(0, |script, step| script << 8 | u64::from(step));
        let mut arguments = [words + 4 * self.from, words + 4 * self.to, script];
        let mut pointers = arguments.each_mut().map(|it| std::ptr::from_mut(it).cast::<c_void>());
        let mut attribute = CUlaunchAttribute {
            id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: CUlaunchAttributeValue {
                programmaticStreamSerializationAllowed: self.programmatic.into(),
            },
        };
        let config = CUlaunchConfig {
            gridDimX: blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream,
            attrs: &mut attribute,
            numAttrs: 1,
        };
        status!(cuLaunchKernelEx(&config, kernel, pointers.as_mut_ptr(), null_mut()))
    }
}

/// A stream, and four words that start at zero.
struct Bench {
    stream: CUstream,
    words: u64,
    kernel: CUfunction,
}

impl Bench {
    fn new() -> Self {
        let [stream] = start();
        Self { stream, words: upload(&[0u32; 4]), kernel: kernel("overlap", "scripted") }
    }

    fn queue(&self, steps: &[Launch]) {
        for step in steps {
            assert_eq!(step.try_queue(self.kernel, [1, 1], self.stream, self.words), CUDA_SUCCESS);
        }
    }

    fn replay(&self, steps: &[Launch]) {
        let executable = instantiate(capture(self.stream, || self.queue(steps)));
        ok!(cuGraphLaunch(executable, self.stream));
    }

    fn words(&self) -> Vec<u32> {
        download(self.stream, self.words, 4)
    }
}

#[track_caller]
fn check_sound(steps: &[Launch], expected: [u32; 4]) {
    for run in [Bench::queue, Bench::replay] {
        let bench = Bench::new();
        run(&bench, steps);
        assert_eq!(bench.words(), expected);
    }
}

#[track_caller]
fn check_race(steps: &[Launch], reason: &str) {
    for run in [Bench::queue, Bench::replay] {
        run(&Bench::new(), steps);
        expect_fault(&["unordered access", reason]);
    }
}

const BEFORE_THE_WAIT: &str = "has not passed `griddepcontrol.wait`";

fn a_wait_orders_what_follows_it() {
    check_sound(&[PRODUCER, early("twls", 1, 2), early("twcs", 2, 3)], [0, 1, 2, 3]);
    // What no kernel writes may be fetched early, in any way.
    check_sound(&[PRODUCER, early("lncwls", 0, 1)], [0, 1, 0, 0]);
    // With the attribute at zero, a launch is an ordinary one.
    check_sound(&[PRODUCER, plain("nws", 1, 2)], [0, 1, 2, 0]);
}

fn accesses_before_the_wait_race() {
    for step in [early("lws", 1, 2), early("cws", 1, 2), early("sw", 2, 0), early("sw", 2, 1)] {
        check_race(&[PRODUCER, step], BEFORE_THE_WAIT);
    }
    // Ending is a trigger too, and it does not make a kernel's writes visible.
    check_race(&[plain("ls", 0, 1), early("lws", 1, 2)], BEFORE_THE_WAIT);
}

fn non_coherent_loads_race_wherever_they_stand() {
    for script in ["wns", "wlns"] {
        check_race(&[PRODUCER, early(script, 1, 2)], "may be moved above");
    }
}

fn each_thread_must_wait() {
    for geometry in [[1, 2], [2, 1]] {
        let bench = Bench::new();
        let kernel = kernel("overlap", "first_thread_waits");
        bench.queue(&[PRODUCER]);
        let status = early("", 1, 2).try_queue(kernel, geometry, bench.stream, bench.words);
        assert_eq!(status, CUDA_SUCCESS);
        expect_fault(&[BEFORE_THE_WAIT]);
    }
}

fn an_early_trigger_exposes_older_kernels() {
    let prefetcher = early("lws", 1, 3);
    check_sound(&[PRODUCER, early("wtls", 0, 2), prefetcher], [0, 1, 1, 2]);
    check_sound(&[PRODUCER, early("wls", 0, 2), prefetcher], [0, 1, 1, 2]);
    check_sound(&[PRODUCER, plain("tls", 0, 2), prefetcher], [0, 1, 1, 2]);
    check_race(&[PRODUCER, early("twls", 0, 2), prefetcher], BEFORE_THE_WAIT);
    check_race(&[PRODUCER, early("tw", 0, 0), early("tw", 0, 0), prefetcher], BEFORE_THE_WAIT);
}

fn a_kernel_that_never_waits_passes_nothing_on() {
    let loner = early("ls", 0, 2);
    for consumer in [early("wls", 1, 3), plain("ls", 1, 3)] {
        check_race(&[PRODUCER, loner, consumer], "did not wait for it");
    }
    // The end of a graph follows all its nodes.
    let bench = Bench::new();
    bench.replay(&[PRODUCER, loner]);
    bench.replay(&[early("ls", 1, 3)]);
    assert_eq!(bench.words(), [0, 1, 1, 2]);
}

fn an_event_does_not_part_two_kernels() {
    let bench = Bench::new();
    bench.queue(&[PRODUCER]);
    order(bench.stream, stream());
    order(stream(), bench.stream);
    bench.queue(&[early("lws", 1, 2)]);
    expect_fault(&[BEFORE_THE_WAIT]);
}

fn copies_and_the_host_order_in_full() {
    let bench = Bench::new();
    bench.queue(&[PRODUCER]);
    assert_eq!(synchronize(bench.stream), CUDA_SUCCESS);
    bench.queue(&[early("ls", 1, 2)]);
    ok!(cuMemcpyDtoDAsync_v2(bench.words, bench.words + 8, 4, bench.stream));
    bench.queue(&[early("ls", 0, 3)]);
    assert_eq!(bench.words(), [2, 1, 2, 3]);
}

fn capture_makes_programmatic_edges() {
    let bench = Bench::new();
    let graph = capture(bench.stream, || {
        ok!(cuMemsetD8Async(bench.words, 0, 4, bench.stream));
        bench.queue(&[early("wls", 0, 1), early("wls", 1, 2), plain("ls", 2, 3)]);
    });
    let mut nodes = [[null_mut(); 3]; 2];
    let [from, to] = nodes.each_mut().map(|nodes| nodes.as_mut_ptr());
    let lossy = status!(cuGraphGetEdges_v2(graph, from, to, null_mut(), &mut 3));
    assert_eq!(lossy, CUDA_ERROR_LOSSY_QUERY);
    let mut data = [CUgraphEdgeData { from_port: 9, to_port: 9, type_: 9, reserved: [0; 5] }; 3];
    ok!(cuGraphGetEdges_v2(graph, from, to, data.as_mut_ptr(), &mut 3));
    assert_eq!(data.map(|it| [it.from_port, it.to_port, it.type_]), [[0; 3], [1, 0, 1], [0; 3]]);
    instantiate(graph);
    assert_eq!(emulator().last_graph().unwrap().programmatic_edges, [(1, 2)]);
}

fn older_gpus_lack_it() {
    let [stream] = start();
    let module = load(b".version 7.0\n.target sm_80\n.entry empty() { ret; }\0").unwrap();
    let status = early("", 0, 0).try_queue(function(module, "empty"), [1, 1], stream, 0);
    assert_eq!(status, CUDA_ERROR_NOT_SUPPORTED);
}
