//! Order within and between streams, callbacks and timers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use streamloom_device_api::{Device, Error, Event, MemoryKind, Result, Stream, Timer};

use crate::rig::{copy, mix, read, words};
use crate::{Outcome, Rig, Sample, mixed};

fn all_mixed(words: &[u32], rounds: u32, key: u32) -> Vec<u32> {
    words.iter().map(|&x| mixed(x, rounds, key)).collect()
}

pub(super) fn work_runs_in_order<D: Device>(rig: Rig<D>) -> Outcome {
    let kernel = rig.compile(Sample::Mix)?;
    let mut stream = rig.device.create_stream()?;
    let mut expected = words(1, 333);
    let a = rig.upload(&mut stream, &expected)?;
    let b = rig.blank(333)?;
    let c = rig.blank(333)?;
    for key in 0..100 {
        mix(&mut stream, &kernel, [&a, &b], 2, key)?;
        mix(&mut stream, &kernel, [&b, &c], 1, key + 1)?;
        copy(&mut stream, &c, &a)?;
        expected = all_mixed(&all_mixed(&expected, 2, key), 1, key + 1);
        if key % 30 == 0 {
            stream.flush()?;
        }
    }
    assert_eq!(rig.download(&mut stream, &a)?, expected);
    Ok(())
}

/// One event passes a value back and forth, so it is recorded again while waits on it are pending.
pub(super) fn events_order_streams<D: Device>(rig: Rig<D>) -> Outcome {
    let kernel = rig.compile(Sample::Mix)?;
    let event = rig.device.create_event()?;
    let mut here = rig.device.create_stream()?;
    let mut there = rig.device.create_stream()?;
    let mut expected = words(2, 200);
    let mut from = rig.upload(&mut here, &expected)?;
    let mut to = rig.blank(200)?;
    for key in 0..20 {
        mix(&mut here, &kernel, [&from, &to], 100, key)?;
        here.record(&event)?;
        there.wait(&event)?;
        expected = all_mixed(&expected, 100, key);
        (here, there, from, to) = (there, here, to, from);
    }
    assert_eq!(rig.download(&mut here, &from)?, expected);
    Ok(())
}

pub(super) fn a_wait_takes_the_latest_record<D: Device>(rig: Rig<D>) -> Outcome {
    let kernel = rig.compile(Sample::Mix)?;
    let event = rig.device.create_event()?;
    let mut idle = rig.device.create_stream()?;
    let mut busy = rig.device.create_stream()?;
    let mut reader = rig.device.create_stream()?;
    let from = rig.upload(&mut busy, &words(3, 256))?;
    let to = rig.blank(256)?;
    idle.record(&event)?;
    mix(&mut busy, &kernel, [&from, &to], 3000, 1)?;
    busy.record(&event)?;
    reader.wait(&event)?;
    // This record comes too late to free the reader, and a stream may wait for itself.
    idle.record(&event)?;
    idle.wait(&event)?;
    assert_eq!(rig.download(&mut reader, &to)?, all_mixed(&words(3, 256), 3000, 1));
    Ok(())
}

pub(super) fn a_fresh_event<D: Device>(rig: Rig<D>) -> Outcome {
    let event = rig.device.create_event()?;
    let mut stream = rig.device.create_stream()?;
    assert!(event.is_complete()?);
    event.synchronize()?;
    refused!(stream.wait(&event), Invalid);
    stream.record(&event)?;
    stream.synchronize()?;
    assert!(event.is_complete()?);
    Ok(())
}

pub(super) fn the_host_waits_for_an_event<D: Device>(rig: Rig<D>) -> Outcome {
    let kernel = rig.compile(Sample::Mix)?;
    let event = rig.device.create_event()?;
    let mut stream = rig.device.create_stream()?;
    let from = rig.upload(&mut stream, &words(4, 256))?;
    let to = rig.blank(256)?;
    let staging = rig.device.allocate(MemoryKind::Download, 1024)?;
    for (key, polls) in [(1, false), (2, true)] {
        mix(&mut stream, &kernel, [&from, &to], 2000, key)?;
        copy(&mut stream, &to, &staging)?;
        stream.record(&event)?;
        if !polls {
            event.synchronize()?;
        }
        while !event.is_complete()? {
            assert!(polls, "an event is incomplete after a wait for it");
            std::thread::yield_now();
        }
        assert_eq!(read(&staging)?, all_mixed(&words(4, 256), 2000, key));
    }
    Ok(())
}

pub(super) fn callbacks_keep_their_place<D: Device>(rig: Rig<D>) -> Outcome {
    let mut first = rig.device.create_stream()?;
    let mut second = rig.device.create_stream()?;
    let event = rig.device.create_event()?;
    let log = Arc::new(Mutex::new(Vec::new()));
    let note = |stream: &mut D::Stream, entry: u32, delay_ms| {
        let log = log.clone();
        stream.callback(Box::new(move || {
            // The delay only widens the window in which a wrong order would show.
            std::thread::sleep(Duration::from_millis(delay_ms));
            log.lock().unwrap().push(entry);
        }))
    };
    note(&mut first, 0, 20)?;
    let memory = rig.upload(&mut first, &[9])?;
    note(&mut first, 1, 10)?;
    first.record(&event)?;
    second.wait(&event)?;
    note(&mut second, 2, 5)?;
    second.record(&event)?;
    event.synchronize()?;
    assert_eq!(*log.lock().unwrap(), [0, 1, 2]);
    note(&mut second, 3, 10)?;
    second.synchronize()?;
    assert_eq!(*log.lock().unwrap(), [0, 1, 2, 3]);
    assert_eq!(Arc::strong_count(&log), 1, "a callback outlived its call");
    assert_eq!(rig.download(&mut second, &memory)?, [9]);
    Ok(())
}

pub(super) fn a_panicking_callback_loses_the_device<D: Device>(rig: Rig<D>) -> Outcome {
    let mut first = rig.device.create_stream()?;
    let mut second = rig.device.create_stream()?;
    let event = rig.device.create_event()?;
    // Unlike `panic!`, this prints nothing.
    first.callback(Box::new(|| std::panic::resume_unwind(Box::new("a planted fault"))))?;
    let waited = first.record(&event).and_then(|()| second.wait(&event));
    let lost = Some(Error::Lost("a callback panicked: a planted fault".into()));
    assert_eq!(waited.and_then(|()| second.synchronize()).err(), lost);
    assert_eq!(first.synchronize().err(), lost);
    assert_eq!(first.callback(Box::new(|| ())).err(), lost);
    assert_eq!(rig.blank(1).err(), lost);
    assert_eq!(rig.device.create_stream().err(), lost);
    Ok(())
}

pub(super) fn timers<D: Device>(rig: Rig<D>) -> Outcome {
    let timer = match rig.device.create_timer(3) {
        Err(Error::Unsupported(why)) => {
            assert!(why.contains("timestamps"), "{why}");
            return Ok(());
        }
        timer => timer?,
    };
    assert_eq!(rig.device.create_timer(0)?.read()?, []);
    let kernel = rig.compile(Sample::Mix)?;
    let mut stream = rig.device.create_stream()?;
    let from = rig.upload(&mut stream, &words(5, 256))?;
    let to = rig.blank(256)?;
    refused!(stream.stamp(&timer, 3), Invalid);
    refused!(timer.read(), Invalid);
    let mut time = |order: [usize; 3]| -> Result<Vec<Duration>> {
        for index in order {
            mix(&mut stream, &kernel, [&from, &to], 1000, 0)?;
            stream.stamp(&timer, index)?;
        }
        stream.synchronize()?;
        timer.read()
    };
    for order in [[0, 1, 2], [0, 2, 1]] {
        let times = time(order)?;
        let [zero, early, late] = order.map(|index| times[index]);
        assert!(times.len() == 3 && zero.is_zero() && zero < early && early < late, "{times:?}");
    }
    Ok(())
}
