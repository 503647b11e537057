//! What handles and work in flight keep alive.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use streamloom_device_api::{Device, Event, MemoryKind, Result, Stream};

use crate::rig::{copy, mix, read, words};
use crate::{Loaded, Mode, Outcome, Rig, Sample, Sketch, mixed};

pub(super) fn work_outlives_its_handles<D: Device>(rig: Rig<D>) -> Outcome {
    let mut first = rig.device.create_stream()?;
    let mut second = rig.device.create_stream()?;
    let staging = rig.device.allocate(MemoryKind::Download, 1024)?;
    {
        let kernel = rig.compile(Sample::Mix)?;
        let event = rig.device.create_event()?;
        let from = rig.upload(&mut first, &words(1, 256))?;
        let to = rig.blank(256)?;
        mix(&mut first, &kernel, [&from, &to], 3000, 7)?;
        first.record(&event)?;
        second.wait(&event)?;
        copy(&mut second, &to, &staging)?;
    }
    // These would take the place of anything that was freed early.
    let mut third = rig.device.create_stream()?;
    for _ in 0..4 {
        rig.upload(&mut third, &[0; 256])?;
    }
    third.synchronize()?;
    drop(rig);
    second.synchronize()?;
    assert_eq!(
        read(&staging)?,
        Vec::from_iter(words(1, 256).into_iter().map(|x| mixed(x, 3000, 7)))
    );
    Ok(())
}

pub(super) fn dropping_a_stream_waits<D: Device>(rig: Rig<D>) -> Outcome {
    let kernel = rig.compile(Sample::Mix)?;
    let mut stream = rig.device.create_stream()?;
    let from = rig.upload(&mut stream, &[1])?;
    let to = rig.blank(1)?;
    let staging = rig.device.allocate(MemoryKind::Download, 4)?;
    let event = rig.device.create_event()?;
    stream.record(&event)?;
    mix(&mut stream, &kernel, [&from, &to], 30_000, 7)?;
    copy(&mut stream, &to, &staging)?;
    drop(stream);
    assert_eq!(read(&staging)?, [mixed(1, 30_000, 7)]);
    assert!(event.is_complete()?);
    Ok(())
}

pub(super) fn a_replay_holds_what_it_needs<D: Device>(rig: Rig<D>) -> Outcome {
    let (sketch, input, output) = Sketch::diamond(rig.device.info(), 100);
    let loaded = sketch.load(&rig, Mode::Replay)?;
    loaded.write(input, &words(1, 100))?;
    let Loaded { kernels, slots, events, mut streams, replay, .. } = loaded;
    let staging = slots[output.slot.index()].clone();
    streams.truncate(1);
    drop((rig, kernels, slots, events));
    // SAFETY: the diamond orders its accesses, and this is its stream 0.
    unsafe { streams[0].replay(replay.as_ref().ok_or("no replay")?) }?;
    drop(replay);
    streams[0].synchronize()?;
    assert_eq!(read(&staging)?, Sketch::diamond_of(&words(1, 100)));
    Ok(())
}

/// Drops events, memory, streams and a replay in each of their 24 orders, with a run in flight.
pub(super) fn drops_in_every_order<D: Device>(rig: Rig<D>) -> Outcome {
    let compiled = vec![rig.compile(Sample::Mix)?, rig.compile(Sample::Combine)?];
    for order in 0..24 {
        let (sketch, input, output) = Sketch::diamond(rig.device.info(), 64);
        let mut loaded = sketch.load_with(&rig, compiled.clone(), Mode::Direct)?;
        loaded.write(input, &words(order, 64))?;
        loaded.start(&rig)?;
        loaded.streams.iter_mut().try_for_each(Stream::synchronize)?;
        loaded.prepare(&rig)?;
        loaded.write(input, &words(order + 24, 64))?;
        loaded.start(&rig)?;
        let Loaded { slots, events, streams, replay, .. } = loaded;
        let staging = slots[output.slot.index()].clone();
        let mut handles: Vec<Box<dyn Any>> =
            vec![Box::new(events), Box::new(slots), Box::new(streams), Box::new(replay)];
        let mut digits = order as usize;
        for left in (1..=4).rev() {
            handles.remove(digits % left);
            digits /= left;
        }
        assert_eq!(read(&staging)?, Sketch::diamond_of(&words(order + 24, 64)), "order {order}");
    }
    Ok(())
}

pub(super) fn preparing_beside_loads_and_drops<D: Device>(rig: Rig<D>) -> Outcome {
    let done = AtomicBool::new(false);
    let churn = || -> Result<()> {
        for seed in 0..4 {
            let (sketch, input, output) = Sketch::diamond(rig.device.info(), 64);
            let got =
                sketch.load(&rig, Mode::Replay)?.run(&rig, [input, output], &words(seed, 64))?;
            assert_eq!(got, Sketch::diamond_of(&words(seed, 64)));
        }
        Ok(())
    };
    let (sketch, input, output) = Sketch::diamond(rig.device.info(), 64);
    let mut loaded = sketch.load(&rig, Mode::Direct)?;
    std::thread::scope(|scope| {
        let preparer = scope.spawn(|| -> Result<()> {
            loop {
                loaded.prepare(&rig)?;
                if done.load(SeqCst) {
                    return Ok(());
                }
                std::thread::yield_now();
            }
        });
        let churned = scope.spawn(churn).join();
        done.store(true, SeqCst);
        churned.unwrap().and(preparer.join().unwrap())
    })?;
    assert_eq!(
        loaded.run(&rig, [input, output], &words(9, 64))?,
        Sketch::diamond_of(&words(9, 64))
    );
    Ok(())
}
