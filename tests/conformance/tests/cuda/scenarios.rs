//! What a child process does.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use libtest_mimic::Arguments;
use streamloom_backend_cuda::{Compiler, CudaDevice, CudaKernel, devices};
use streamloom_conformance::{Mode, Outcome, Rig, Sample, Sketch, mixed, suite};
use streamloom_cuda_emulator::{Emulator, ILLEGAL_ADDRESS, NodeKind, OUT_OF_MEMORY, UNKNOWN};
use streamloom_device_api::{
    ByteRange, DType, Device, Dialect, Error, Event, Gemm, Kernel, Matrix, Result, Slice, Stream,
    Timer,
};

use crate::captures;

type Check = fn(&Emulator) -> Outcome;

/// Scenarios that need every library. Nothing may be live after one.
pub const CHECKS: &[(&str, Check)] = &[
    ("two_devices", two_devices),
    ("waiting_for_a_foreign_stream", foreign_stream),
    ("a_sticky_error_loses_the_device", sticky_error),
    ("a_graph_keeps_order_and_concurrency", graph_edges),
    ("a_warm_replay_is_one_launch", warm_replay),
    ("only_a_kernel_is_overlapped", early_launches),
    ("side_streams_release_memory", side_streams_release_memory),
    ("recording_beside_another_device_handle", recording_beside_drops),
    ("another_librarys_capture_survives", captures::a_foreign_one_survives),
    ("a_spoiled_capture_is_made_again", captures::a_spoiled_one_is_made_again),
    ("each_call_fails_in_turn", failures),
];

pub fn play(scenario: &str) -> ExitCode {
    match scenario {
        "open" => println!("{}", open().unwrap_or_else(|error| error.to_string())),
        "describe" => describe().unwrap(),
        "workspace" => println!("{:?}", devices().unwrap()[0].limits.gemm_workspace),
        "compile" => compile().unwrap(),
        _ => {
            let emulator = Emulator::find().expect("the emulator is not on the library path");
            if let Some((_, check)) = CHECKS.iter().find(|(name, _)| *name == scenario) {
                check(&emulator).unwrap();
            } else {
                assert_eq!(scenario, "suite");
                let trials = suite("cuda", || CudaDevice::open(0));
                let conclusion = libtest_mimic::run(&Arguments::default(), trials);
                assert!(!conclusion.has_failed() && conclusion.num_passed > 0);
            }
            assert_eq!(emulator.live().handles(), 0, "{:?}", emulator.live());
        }
    }
    ExitCode::SUCCESS
}

pub fn rig(index: usize) -> Result<Rig<CudaDevice>> {
    CudaDevice::open(index).map(Rig::new)
}

pub fn kernels(rig: &Rig<CudaDevice>) -> Result<Vec<CudaKernel>> {
    [Sample::Mix, Sample::Combine].into_iter().map(|sample| rig.compile(sample)).collect()
}

/// Opens a device, runs a program on it, and says with what.
fn open() -> Result<String> {
    let listed = devices();
    let opened = rig(0);
    let described = opened.as_ref().map(|rig| rig.device.info());
    assert_eq!(listed.as_ref().map(|all| &all[0]).ok(), described.ok());
    assert!(matches!(described, Ok(_) | Err(Error::Unavailable(_))), "{described:?}");
    let rig = opened?;
    let (sketch, input, output) = Sketch::diamond(rig.device.info(), 2);
    let got = sketch.load(&rig, Mode::Replay)?.run(&rig, [input, output], &[3, 4])?;
    assert_eq!(got, Sketch::diamond_of(&[3, 4]));
    let cublas = if rig.device.info().limits.gemm_workspace.is_some() { "with" } else { "no" };
    Ok(format!("ran with NVRTC {}, {cublas} cuBLAS", rig.device.compiler()?.version().0))
}

/// Says what the first device's tensor cores and launches can do.
fn describe() -> Result<()> {
    let info = devices()?.swap_remove(0);
    let factors = Vec::from_iter(info.limits.matrix_shapes.iter().map(|shape| shape.factors));
    let speedup = info.rates.matrix_flops_per_us / info.rates.flops_per_us;
    println!("{factors:?} at {speedup:.0}x, early launch: {}", info.limits.early_launch);
    Ok(())
}

fn compile() -> Result<()> {
    let compiler = Compiler::find()?;
    let kernel = Sample::Mix.kernel(Dialect::Cuda);
    for (major, minor) in [(7, 5), (9, 0)] {
        let compiled = compiler.compile(&kernel, (major, minor))?;
        assert!(compiled.cubin.starts_with(b"\x7fELF"));
        assert!(compiled.ptx.contains(&format!(".target sm_{major}{minor}")));
    }
    assert!(matches!(compiler.compile(&kernel, (3, 5)), Err(Error::Unsupported(_))));
    println!("NVRTC {}", compiler.version().0);
    Ok(())
}

fn two_devices(emulator: &Emulator) -> Outcome {
    assert!(matches!(CudaDevice::open(devices()?.len()), Err(Error::Unavailable(_))));
    let here = rig(0)?;
    let there = rig(1)?;
    let mix_here = here.compile(Sample::Mix)?;
    let mix_there = there.compile(Sample::Mix)?;
    for seed in 0..8 {
        emulator.set_seed(seed);
        let mut near = here.device.create_stream()?;
        let mut far = there.device.create_stream()?;
        let event = here.device.create_event()?;
        let a = here.upload(&mut near, &[5])?;
        let b = here.blank(1)?;
        let c = there.blank(1)?;
        let d = there.blank(1)?;
        let [a, b, c, d] = [&a, &b, &c, &d].map(Slice::whole);
        // SAFETY: each buffer is one word, and the event orders the two streams.
        unsafe {
            near.launch(&mix_here, [1; 3], &[a, b], &[1, 9, 1])?;
            near.record(&event)?;
            far.wait(&event)?;
            far.copy(b, c)?;
            far.launch(&mix_there, [1; 3], &[c, d], &[1, 9, 2])?;
            // Only copies and waits may cross.
            for refused in [
                far.launch(&mix_here, [1; 3], &[c, d], &[0; 3]),
                far.launch(&mix_there, [1; 3], &[b, d], &[0; 3]),
                far.fill_zero(a),
                far.record(&event),
            ] {
                assert!(matches!(refused, Err(Error::Invalid(_))), "{refused:?}");
            }
        }
        assert_eq!(here.download(&mut far, d.memory())?, [mixed(mixed(5, 9, 1), 9, 2)]);
    }
    Ok(())
}

/// The emulator reports the copy as unordered if the wait is missing.
fn foreign_stream(emulator: &Emulator) -> Outcome {
    let rig = rig(0)?;
    let mut theirs = rig.device.create_stream()?;
    let mut ours = rig.device.create_stream()?;
    for seed in 0..8 {
        emulator.set_seed(seed.into());
        let memory = rig.upload(&mut theirs, &[seed])?;
        let before = emulator.calls();
        // SAFETY: the stream is live.
        unsafe { ours.wait_foreign(theirs.raw()) }?;
        assert_eq!(emulator.calls().since(&before).of("cuEventCreate") > 0, seed == 0);
        assert_eq!(rig.download(&mut ours, &memory)?, [seed]);
    }
    Ok(())
}

fn sticky_error(emulator: &Emulator) -> Outcome {
    {
        let [rig, other] = [rig(0)?, rig(1)?];
        let mix = rig.compile(Sample::Mix)?;
        let event = rig.device.create_event()?;
        let mut stream = rig.device.create_stream()?;
        let mut waiter = rig.device.create_stream()?;
        let from = rig.upload(&mut stream, &[1])?;
        let to = rig.blank(1)?;
        let called = Arc::new(AtomicBool::new(false));
        let flag = called.clone();
        // SAFETY: the kernel overruns its buffers, which on the emulator stops it harmlessly.
        unsafe { stream.launch(&mix, [1; 3], &[&from, &to].map(Slice::whole), &[64, 1, 1]) }?;
        let queued = (stream.callback(Box::new(move || flag.store(true, SeqCst))))
            .and_then(|()| stream.record(&event))
            .and_then(|()| waiter.wait(&event));
        let lost = queued.and_then(|()| waiter.synchronize()).err();
        assert!(
            matches!(&lost, Some(Error::Lost(why)) if why.contains("ILLEGAL_ADDRESS")),
            "{lost:?}"
        );
        assert_eq!(emulator.take_faults().len(), 1);
        assert_eq!(stream.synchronize().err(), lost);
        assert_eq!(event.is_complete().err(), lost);
        assert_eq!(rig.blank(1).err(), lost);
        assert_eq!(rig.compile(Sample::Mix).err(), lost);
        assert!(!called.load(SeqCst) && Arc::strong_count(&called) == 1);

        let mut unharmed = other.device.create_stream()?;
        let memory = other.upload(&mut unharmed, &[8])?;
        assert_eq!(other.download(&mut unharmed, &memory)?, [8]);
    }
    // Releasing the context reset it.
    Ok(open().map(drop)?)
}

fn graph_edges(emulator: &Emulator) -> Outcome {
    let rig = rig(0)?;
    Sketch::diamond(rig.device.info(), 8).0.load(&rig, Mode::Replay)?;
    let graph = emulator.last_graph().ok_or("no graph")?;
    let copy = NodeKind::Memcpy;
    let kernel = NodeKind::Kernel;
    let kinds = Vec::from_iter(graph.nodes.iter().map(|node| node.kind));
    assert_eq!(kinds, [copy, kernel, kernel, kernel, copy]);
    for first in 0..5 {
        for second in first + 1..5 {
            let arms = (first, second) == (1, 2);
            assert_eq!(graph.orders(first, second), !arms, "{first} and {second} in {graph:?}");
        }
    }
    Ok(())
}

/// `[x]` to `mixed(x * x)`, by way of cuBLAS and `links` kernels on a second stream.
fn chain(rig: &Rig<CudaDevice>, links: u32) -> (Sketch, [ByteRange; 2]) {
    let mut sketch = Sketch::new(rig.device.info(), 2);
    let (input, x) = sketch.input(1);
    let matrix = Matrix { offset: 0, column_major: false, leading: 1, batch_stride: 0 };
    sketch.order(0, 1);
    let square = sketch.gemm(
        1,
        Gemm {
            batch: 1,
            m: 1,
            n: 1,
            k: 1,
            a: matrix,
            b: matrix,
            factors: DType::F32,
            result: DType::F32,
            precision: Default::default(),
        },
        x,
        x,
    );
    let last = (0..links).fold(square, |value, _| sketch.mix(1, value, 1, 1));
    sketch.order(1, 0);
    let output = sketch.output(last);
    (sketch, [input, output])
}

pub fn run_chain(rig: &Rig<CudaDevice>, kernels: &[CudaKernel], mode: Mode) -> Result<()> {
    let (sketch, ends) = chain(rig, 1);
    let got = sketch.load_with(rig, kernels.to_vec(), mode)?.run(rig, ends, &[3_f32.to_bits()])?;
    assert_eq!(got, [mixed(9_f32.to_bits(), 1, 1)]);
    Ok(())
}

fn warm_replay(emulator: &Emulator) -> Outcome {
    let rig = rig(0)?;
    for links in [1, 100] {
        let (sketch, ends) = chain(&rig, links);
        let mut loaded = sketch.load(&rig, Mode::Replay)?;
        let before = emulator.calls();
        assert_eq!(loaded.run(&rig, ends, &[0])?, [mixed(0, links, 1)]);
        let calls = emulator.calls().since(&before).0;
        let calls = Vec::from_iter(calls.iter().map(|(name, count)| (name.as_str(), *count)));
        assert_eq!(
            calls,
            [
                ("cuCtxSetCurrent", 2),
                ("cuGraphLaunch", 1),
                ("cuStreamSynchronize", 1),
                ("cuThreadExchangeStreamCaptureMode", 2)
            ]
        );
    }
    Ok(())
}

/// Three of the chain's six early kernels follow a kernel. The others, and its two ordinary ones, are
/// launched in the usual way, whether directly or under capture.
fn early_launches(emulator: &Emulator) -> Outcome {
    let rig = rig(0)?;
    for mode in [Mode::Direct, Mode::Replay] {
        let (sketch, ends) = Sketch::early_chain(rig.device.info(), 2);
        // A kernel that is given a block of its own must still start early.
        let reblocked = |kernel: &Arc<Kernel>| {
            let compiled = rig.device.compile(kernel)?;
            Ok(rig.device.with_block(&compiled, kernel.block, 16)?.expect("CUDA can"))
        };
        let kernels = sketch.program.kernels.iter().map(reblocked).collect::<Result<_>>()?;
        let before = emulator.calls();
        let got = sketch.load_with(&rig, kernels, mode)?.run(&rig, ends, &[3, 4])?;
        assert_eq!(got, Sketch::early_chain_of(&[3, 4]));
        let calls = emulator.calls().since(&before);
        assert_eq!([calls.of("cuLaunchKernelEx"), calls.of("cuLaunchKernel")], [3, 5], "{mode:?}");
    }
    Ok(())
}

/// A stream that only others wait for must not hold dropped memory for ever.
fn side_streams_release_memory(emulator: &Emulator) -> Outcome {
    let rig = rig(0)?;
    let mut main = rig.device.create_stream()?;
    let mut side = rig.device.create_stream()?;
    let join = rig.device.create_event()?;
    let end = rig.device.create_event()?;
    for by_event in [false, true] {
        rig.upload(&mut side, &[1, 2, 3])?;
        side.record(&join)?;
        main.wait(&join)?;
        main.record(&end)?;
        assert_eq!(emulator.live().device_allocations, 1);
        if by_event { end.synchronize() } else { main.synchronize() }?;
        assert_eq!((emulator.live().device_allocations, emulator.live().host_allocations), (0, 0));
    }
    Ok(())
}

/// Two handles to one GPU share its context, so what one drops can disturb the other's capture.
fn recording_beside_drops(_: &Emulator) -> Outcome {
    let work = || {
        let rig = rig(0)?;
        let kernels = kernels(&rig)?;
        (0..200).try_for_each(|_| run_chain(&rig, &kernels, Mode::Replay))
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(work);
        Ok(work().and(other.join().unwrap())?)
    })
}

/// Fails the first call that `work` makes, then the second, and so on.
fn fail_in_turn(emulator: &Emulator, code: u32, work: impl Fn() -> Result<()>) -> Outcome {
    let live = emulator.live();
    for nth in 1.. {
        emulator.fail_call(nth, code);
        let outcome = work();
        let failed = emulator.failed_call();
        emulator.cancel_failure();
        assert_eq!(emulator.live(), live, "after call {nth}, {failed:?}, failed");
        let Some(failed) = failed else {
            assert!(nth > 10);
            return Ok(outcome?);
        };
        // Only a drop may keep a failure to itself.
        let of_drops = ["Destroy", "Free", "Unload", "Release", "SetCurrent", "StreamSynchronize"];
        // The capture mode is only a courtesy to other libraries, and a cuBLAS that cannot say its
        // version is passed over with a warning.
        let excused = of_drops.iter().any(|word| failed.contains(word))
            || ["cuThreadExchangeStreamCaptureMode", "cublasGetProperty"].contains(&&*failed);
        assert!(outcome.is_err() || excused, "call {nth}, {failed}, failed unnoticed");
    }
    unreachable!()
}

pub fn the_other_calls(rig: &Rig<CudaDevice>) -> Result<()> {
    let mut stream = rig.device.create_stream()?;
    let memory = rig.blank(1)?;
    let event = rig.device.create_event()?;
    let timer = rig.device.create_timer(2)?;
    stream.stamp(&timer, 0)?;
    // SAFETY: nothing else uses the memory.
    unsafe { stream.fill_zero(Slice::whole(&memory)) }?;
    // SAFETY: the default stream is always live.
    unsafe { stream.wait_foreign(0) }?;
    stream.stamp(&timer, 1)?;
    stream.callback(Box::new(|| ()))?;
    stream.record(&event)?;
    event.synchronize()?;
    assert!(event.is_complete()?);
    timer.read().map(drop)
}

fn failures(emulator: &Emulator) -> Outcome {
    fail_in_turn(emulator, UNKNOWN, || rig(0)?.compile(Sample::Census).map(drop))?;
    fail_in_turn(emulator, ILLEGAL_ADDRESS, || the_other_calls(&rig(0)?))?;
    let rig = rig(0)?;
    let kernels = kernels(&rig)?;
    for code in [UNKNOWN, OUT_OF_MEMORY] {
        fail_in_turn(emulator, code, || the_other_calls(&rig))?;
        fail_in_turn(emulator, code, || run_chain(&rig, &kernels, Mode::Direct))?;
        fail_in_turn(emulator, code, || run_chain(&rig, &kernels, Mode::Replay))?;
    }
    Ok(())
}
