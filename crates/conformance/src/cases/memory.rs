//! Allocations, copies and fills.

use streamloom_device_api::MemoryKind::{self, Download, Upload};
use streamloom_device_api::{ByteRange, Command, Device, Error, Memory, Slice, Stream};

use crate::rig::{copy, to_bytes, words};
use crate::{Mode, Outcome, Rig, Sketch};

const KINDS: [MemoryKind; 3] = [Upload, MemoryKind::Device, Download];

pub(super) fn parts_round_trip<D: Device>(rig: Rig<D>) -> Outcome {
    let mut stream = rig.device.create_stream()?;
    let [upload, middle, download] = KINDS.map(|kind| rig.device.allocate(kind, 11));
    let upload = upload?;
    let middle = middle?;
    let download = download?;
    assert_eq!([&upload, &middle, &download].map(|m| (m.kind(), m.size())), KINDS.map(|k| (k, 11)));
    let mut head = [0; 3];
    let mut tail = [0; 6];
    // SAFETY: nothing is in flight.
    unsafe { upload.write(&[(5, b" world"), (0, b"hello"), (11, b"")]) }?;
    copy(&mut stream, &upload, &middle)?;
    copy(&mut stream, &middle, &download)?;
    stream.synchronize()?;
    // SAFETY: the stream is idle.
    unsafe { download.read(&mut [(1, &mut head), (5, &mut tail)]) }?;
    assert_eq!((&head, &tail), (b"ell", b" world"));

    // A write leaves the other bytes alone, and staging may be copied straight to staging.
    // SAFETY: the stream is idle.
    unsafe { upload.write(&[(2, b"LL")]) }?;
    copy(&mut stream, &upload, &download)?;
    stream.synchronize()?;
    // SAFETY: the stream is idle.
    unsafe { download.read(&mut [(0, &mut tail)]) }?;
    assert_eq!(&tail, b"heLLo ");
    Ok(())
}

pub(super) fn zero_sizes<D: Device>(rig: Rig<D>) -> Outcome {
    let mut stream = rig.device.create_stream()?;
    let empty = rig.upload(&mut stream, &[])?;
    let full = rig.upload(&mut stream, &[7, 8])?;
    // SAFETY: no byte is touched.
    unsafe {
        stream.fill_zero(Slice::whole(&empty))?;
        stream.fill_zero(Slice::new(&full, 4, 0)?)?;
        stream.copy(Slice::whole(&empty), Slice::new(&full, 8, 0)?)?;
    }
    assert_eq!(rig.download(&mut stream, &empty)?, []);
    assert_eq!(rig.download(&mut stream, &full)?, [7, 8]);
    Ok(())
}

pub(super) fn odd_sizes<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    let lengths = [1, 2, 3, 4, 5, 7, 9, 255, 257];
    let mut sketch = Sketch::new(rig.device.info(), 1);
    let (source, from) = sketch.input(160);
    let mut ends = Vec::new();
    for len in lengths {
        let (background, to) = sketch.input(160);
        let part = |range, offset| ByteRange { offset, len, ..range };
        sketch.push(0, Command::Copy { from: part(from, 12), to: part(to, 4) });
        sketch.push(0, Command::FillZero(part(to, 324)));
        ends.push((background, sketch.output(to)));
    }
    let mut loaded = sketch.load(&rig, mode)?;
    loaded.write(source, &words(1, 160))?;
    ends.iter().try_for_each(|&(background, _)| loaded.write(background, &words(2, 160)))?;
    loaded.start(&rig)?;
    for (len, (_, output)) in lengths.map(|len| len as usize).into_iter().zip(ends) {
        let got = to_bytes(&loaded.finish(output)?);
        let mut expected = to_bytes(&words(2, 160));
        expected[4..][..len].copy_from_slice(&to_bytes(&words(1, 160))[12..][..len]);
        expected[324..][..len].fill(0);
        for start in [4, 324] {
            let may_change = start + len..start + len.next_multiple_of(4);
            expected[may_change.clone()].copy_from_slice(&got[may_change]);
        }
        assert_eq!(got, expected, "{len} bytes");
    }
    Ok(())
}

pub(super) fn out_of_memory_is_survived<D: Device>(rig: Rig<D>) -> Outcome {
    let just_over = rig.device.info().limits.max_allocation + 1;
    for kind in KINDS {
        // A device's limit says nothing of how much host memory can be pinned.
        let least = if kind == MemoryKind::Device { just_over } else { 1 << 56 };
        for bytes in [least, 1 << 62, u64::MAX] {
            assert_eq!(rig.device.allocate(kind, bytes).err(), Some(Error::OutOfMemory { bytes }));
        }
    }
    let mut stream = rig.device.create_stream()?;
    let memory = rig.upload(&mut stream, &[1, 2, 3])?;
    assert_eq!(rig.download(&mut stream, &memory)?, [1, 2, 3]);
    Ok(())
}

pub(super) fn misuse_is_refused<D: Device>(rig: Rig<D>) -> Outcome {
    let mut stream = rig.device.create_stream()?;
    let upload = rig.device.allocate(Upload, 8)?;
    let download = rig.device.allocate(Download, 8)?;
    let memory = rig.upload(&mut stream, &[1, 2])?;
    // SAFETY: no call races, whether or not it is refused.
    unsafe {
        refused!(upload.write(&[(5, &[0; 4])]), Invalid);
        refused!(upload.write(&[(u64::MAX, &[0; 4])]), Invalid);
        refused!(download.read(&mut [(5, &mut [0; 4])]), Invalid);
        refused!(download.write(&[(0, &[0; 4])]), Invalid);
        refused!(upload.read(&mut [(0, &mut [0; 4])]), Invalid);
        if !rig.device.info().limits.shares_memory {
            refused!(rig.blank(1)?.write(&[(0, &[0; 4])]), Invalid);
        }
        refused!(stream.fill_zero(Slice::whole(&upload)), Invalid);
        refused!(stream.copy(Slice::new(&memory, 0, 4)?, Slice::new(&memory, 4, 4)?), Invalid);
    }
    refused!(copy(&mut stream, &memory, &rig.blank(3)?), Invalid);
    refused!(copy(&mut stream, &memory, &upload), Invalid);
    refused!(copy(&mut stream, &download, &memory), Invalid);
    assert_eq!(rig.download(&mut stream, &memory)?, [1, 2]);
    Ok(())
}

pub(super) fn the_host_reaches_shared_memory<D: Device>(rig: Rig<D>) -> Outcome {
    let mut stream = rig.device.create_stream()?;
    let first = rig.blank(2)?;
    let second = rig.blank(2)?;
    // SAFETY: nothing is in flight.
    unsafe { first.write(&[(0, b"in place")]) }?;
    copy(&mut stream, &first, &second)?;
    stream.synchronize()?;
    let mut bytes = [0; 5];
    // SAFETY: the stream is idle.
    unsafe { second.read(&mut [(3, &mut bytes)]) }?;
    assert_eq!(&bytes, b"place");
    Ok(())
}

pub(super) fn pieces_are_staged_beside_copies<D: Device>(rig: Rig<D>) -> Outcome {
    const PIECE: usize = 4096;
    let values = words(1, 8 * PIECE as u32);
    let bytes = to_bytes(&values);
    let staging = rig.device.allocate(MemoryKind::Upload, bytes.len() as u64)?;
    let memory = rig.blank(values.len() as u32)?;
    let mut stream = rig.device.create_stream()?;
    for (offset, piece) in (0..).step_by(PIECE).zip(bytes.chunks(PIECE)) {
        let from = Slice::new(&staging, offset, PIECE as u64)?;
        let to = Slice::new(&memory, offset, PIECE as u64)?;
        // SAFETY: the copies in flight are of other pieces.
        unsafe {
            staging.write(&[(offset, piece)])?;
            stream.copy(from, to)?;
        }
        stream.flush()?;
    }
    assert!(rig.download(&mut stream, &memory)? == values);
    Ok(())
}
