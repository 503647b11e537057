//! Whole programs, issued directly and replayed.

use streamloom_device_api::{
    ByteRange, Command, Device, EventId, KernelId, MemoryKind, Resources, Result, Slice, Stream,
    Work, watchdog,
};

use crate::rig::words;
use crate::sketch::combined;
use crate::{Loaded, Mode, Outcome, Rig, Sketch, mixed};

pub(super) fn an_empty_program<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    let mut loaded = Sketch::new(rig.device.info(), 2).load(&rig, mode)?;
    let memory = rig.upload(&mut loaded.streams[0], &[4])?;
    loaded.start(&rig)?;
    assert_eq!(rig.download(&mut loaded.streams[0], &memory)?, [4]);
    Ok(())
}

pub(super) fn changed_inputs<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    let (sketch, input, output) = Sketch::diamond(rig.device.info(), 301);
    let mut loaded = sketch.load(&rig, mode)?;
    for seed in 0..4 {
        let words = words(seed, 301);
        assert_eq!(loaded.run(&rig, [input, output], &words)?, Sketch::diamond_of(&words));
    }
    Ok(())
}

pub(super) fn several_submissions<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    const WORDS: u32 = 1 << 20;
    let info = rig.device.info();
    // A faster device needs a longer chain before it is cut twice.
    let kernels = std::iter::repeat_n(8 * u64::from(WORDS), 100_000);
    let links = 2 * watchdog::submission_lengths(&info.rates, kernels)[0] as u32 + 1;

    let mut sketch = Sketch::new(info, 1);
    let (input, even) = sketch.input(WORDS);
    let odd = sketch.slot(MemoryKind::Device, even.len);
    for link in 0..links {
        sketch.mix_into(0, if link % 2 == 0 { [even, odd] } else { [odd, even] }, 1, link);
    }
    let output = sketch.output(odd);
    let mut loaded = sketch.load(&rig, mode)?;
    for seed in 0..2 {
        let words = words(seed, WORDS);
        let expected = words.iter().map(|&x| (0..links).fold(x, |x, link| mixed(x, 1, link)));
        assert!(loaded.run(&rig, [input, output], &words)?.into_iter().eq(expected));
    }
    Ok(())
}

/// A program that advances a state of 70 words, zero at first, by way of a second stream.
fn stateful<D: Device>(rig: &Rig<D>) -> Result<(Loaded<D>, D::Memory)> {
    let mut sketch = Sketch::new(rig.device.info(), 2);
    let state = sketch.slot(MemoryKind::Device, 280);
    sketch.order(0, 1);
    let next = sketch.mix(1, state, 50, 1);
    sketch.order(1, 0);
    sketch.mix_into(0, [next, state], 1, 1);
    let mut loaded = sketch.load(rig, Mode::Direct)?;
    let state: D::Memory = Clone::clone(&loaded.slots[state.slot.index()]);
    // SAFETY: nothing else is in flight.
    unsafe { loaded.streams[0].fill_zero(Slice::whole(&state)) }?;
    loaded.streams[0].synchronize()?;
    Ok((loaded, state))
}

fn state_after(runs: u32) -> [u32; 70] {
    [mixed(0, 51 * runs, 1); 70]
}

pub(super) fn runs_queue_up<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    let (mut loaded, state) = stateful(&rig)?;
    if mode == Mode::Replay {
        loaded.prepare(&rig)?;
    }
    (0..50).try_for_each(|_| loaded.start(&rig))?;
    assert_eq!(rig.download(&mut loaded.streams[0], &state)?, state_after(50));
    Ok(())
}

pub(super) fn preparing_runs_nothing<D: Device>(rig: Rig<D>) -> Outcome {
    let (mut loaded, state) = stateful(&rig)?;
    loaded.prepare(&rig)?;
    assert_eq!(rig.download(&mut loaded.streams[1], &state)?, state_after(0));
    Ok(())
}

/// Two replays and direct runs share one set of streams and events.
pub(super) fn replays_take_turns<D: Device>(rig: Rig<D>) -> Outcome {
    let (mut loaded, state) = stateful(&rig)?;
    let mut ways = [None, None, None];
    for way in &mut ways[..2] {
        loaded.prepare(&rig)?;
        *way = loaded.replay.take();
    }
    for turn in [0, 1, 2, 0, 0, 2, 2, 1, 0] {
        loaded.replay = ways[turn].take();
        loaded.start(&rig)?;
        ways[turn] = loaded.replay.take();
    }
    assert_eq!(rig.download(&mut loaded.streams[0], &state)?, state_after(9));
    Ok(())
}

/// An update changes a launch's length, key and memory, and the length of a copy.
pub(super) fn an_update_is_whole_or_nothing<D: Device>(rig: Rig<D>) -> Outcome {
    let sketch = |len: u32, key| {
        let mut sketch = Sketch::new(rig.device.info(), 2);
        let (input, first) = sketch.input(len);
        sketch.order(0, 1);
        let second = sketch.mix(1, first, 1, key);
        sketch.order(1, 0);
        let output = sketch.output(second);
        (sketch, [input, output], second.slot)
    };
    let (first, ends, result) = sketch(200, 0);
    let mut loaded = first.load(&rig, Mode::Replay)?;
    let mut recorded = (200, 0);
    for (len, key) in [(70, 1), (200, 2), (1, 3)] {
        loaded.program = sketch(len, key).0.load(&rig, Mode::Direct)?.program;
        loaded.slots[result.index()] = rig.device.allocate(MemoryKind::Device, 800)?;
        let Loaded { program, kernels, slots, events, streams, replay } = &mut loaded;
        let mut changed = program.issue_order()?;
        changed.retain(|at| program.command(*at).accesses().next().is_some());
        let resources = Resources { kernels, slots, events, streams: streams.iter_mut().collect() };
        let replay = replay.as_mut().ok_or("it was prepared")?;
        // SAFETY: the last run is over, and only the arguments of these commands have changed.
        if unsafe { rig.device.update(replay, program, &changed, &resources) }? {
            recorded = (len, key);
        }

        let (len, key) = recorded;
        let words = words(key.into(), 200);
        let expected = words[..len as usize].iter().map(|&x| mixed(x, 1, key));
        assert!(loaded.run(&rig, ends, &words)?.into_iter().take(len as usize).eq(expected));
    }
    Ok(())
}

/// Random graphs over four streams, in which every value reaches the output.
pub(super) fn random_programs<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sketch = Sketch::new(rig.device.info(), 4);
        let (input, first) = sketch.input(130);
        (1..4).for_each(|stream| sketch.order(0, stream));
        let mut latest = vec![(first, words(seed, 130)); 4];
        let merge = |sketch: &mut Sketch, latest: &mut [(ByteRange, Vec<u32>)], from, to| {
            sketch.order(from, to);
            let (a, left) = &latest[to];
            let (b, right) = &latest[from];
            let values = left.iter().zip(right).map(|(&a, &b)| combined(a, b)).collect();
            latest[to] = (sketch.combine(to, *a, *b), values);
        };
        for key in 0..60 {
            let stream = random.usize(..4);
            let other = random.usize(..4);
            if stream != other && random.bool() {
                merge(&mut sketch, &mut latest, other, stream);
            } else {
                let (range, values) = &mut latest[stream];
                let rounds = 1 << random.u32(..9);
                *range = sketch.mix(stream, *range, rounds, key);
                values.iter_mut().for_each(|x| *x = mixed(*x, rounds, key));
            }
        }
        (1..4).for_each(|stream| merge(&mut sketch, &mut latest, stream, 0));
        let output = sketch.output(latest[0].0);
        let got = sketch.load(&rig, mode)?.run(&rig, [input, output], &words(seed, 130))?;
        assert_eq!(got, latest[0].1, "seed {seed}");
    }
    Ok(())
}

/// Each fault lies in the middle of the side stream, so the streams are forked when it is met.
pub(super) fn bad_programs_are_refused<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    let (sketch, input, output) = Sketch::diamond(rig.device.info(), 64);
    let mut loaded = sketch.load(&rig, Mode::Direct)?;
    let good = loaded.program.clone();
    let Command::Launch(launch) = &good.streams[1][1] else { return Err("no launch".into()) };
    let with_work = |kernel, scalars| {
        let mut launch = launch.clone();
        launch.work = Work::Kernel { kernel: KernelId(kernel), grid: [1; 3], scalars };
        Command::Launch(launch)
    };
    let attempt = |loaded: &mut Loaded<D>| match mode {
        Mode::Direct => loaded.start(&rig),
        Mode::Replay => loaded.prepare(&rig),
    };
    loaded.write(input, &words(0, 64))?;
    for fault in [
        Command::Wait(EventId(1)),
        Command::Record(EventId(9)),
        Command::FillZero(ByteRange { len: 260, ..launch.buffers[1] }),
        Command::FillZero(input),
        with_work(9, vec![0, 0, 0]),
        with_work(0, vec![0]),
    ] {
        loaded.program.streams[1][1] = fault;
        refused!(attempt(&mut loaded), Invalid);
        loaded.streams.iter_mut().try_for_each(Stream::synchronize)?;
    }
    loaded.program = good;
    let spare = loaded.streams.pop();
    refused!(attempt(&mut loaded), Invalid);
    loaded.streams.extend(spare);

    assert_eq!(
        loaded.run(&rig, [input, output], &words(1, 64))?,
        Sketch::diamond_of(&words(1, 64))
    );
    loaded.prepare(&rig)?;
    assert_eq!(
        loaded.run(&rig, [input, output], &words(2, 64))?,
        Sketch::diamond_of(&words(2, 64))
    );
    Ok(())
}

/// Each program is loaded on this thread, and run and dropped on another.
pub(super) fn many_threads<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    let rig = &rig;
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for thread in 0..8 {
            let (sketch, input, output) = Sketch::diamond(rig.device.info(), 150);
            let loaded = sketch.load(rig, mode)?;
            threads.push((thread, loaded, [input, output]));
        }
        let spawn = |(thread, mut loaded, ends): (u64, Loaded<D>, _)| {
            scope.spawn(move || -> Result<()> {
                for run in 0..20 {
                    let words = words(100 * thread + run, 150);
                    assert_eq!(loaded.run(rig, ends, &words)?, Sketch::diamond_of(&words));
                }
                Ok(())
            })
        };
        let threads: Vec<_> = threads.into_iter().map(spawn).collect();
        Ok(threads.into_iter().try_for_each(|thread| thread.join().unwrap())?)
    })
}
