//! A caller's own memory and streams.

use std::sync::Arc;

use streamloom_device_api::{Device, Dialect, Memory, MemoryKind, Slice, Stream};

use crate::rig::{mix, words};
use crate::{Outcome, Rig, Sample, mixed};

pub(super) fn borrowed_memory_is_used_and_returned<D: Device>(rig: Rig<D>) -> Outcome {
    let device = &rig.device;
    let mut stream = rig.device.create_stream()?;
    let owner = Arc::new(rig.upload(&mut stream, &words(1, 64))?);
    let Some(address) = owner.address() else {
        // SAFETY: there are no bytes.
        let borrowed = unsafe { device.borrow_memory(16, 0, Box::new(owner.clone())) };
        let error = borrowed.err().ok_or("borrowing needs addresses")?;
        assert!(error.to_string().contains(device.info().backend), "{error}");
        refused!(Err::<(), _>(error), Unsupported);
        assert_eq!(Arc::strong_count(&owner), 1);
        return Ok(());
    };
    // SAFETY: the case stays inside the owner's 256 bytes, or is refused, and has one stream.
    let borrow =
        |address, bytes| unsafe { device.borrow_memory(address, bytes, Box::new(owner.clone())) };
    refused!(borrow(0, 4), Invalid);
    refused!(borrow(u64::MAX, 4), Invalid);
    let kernel = rig.compile(Sample::Mix)?;
    let odd = borrow(address + 4, 8)?;
    assert_eq!(rig.download(&mut stream, &odd)?, words(1, 3)[1..]);
    refused!(mix(&mut stream, &kernel, [&odd, &odd], 0, 0), Invalid);
    drop(odd);

    let from = borrow(address, 128)?;
    let to = borrow(address + 128, 128)?;
    assert_eq!(
        (to.kind(), to.size(), to.address()),
        (MemoryKind::Device, 128, Some(address + 128))
    );
    // The gate keeps the kernel in flight while its handles go. On CUDA it would be a deadlock: the
    // launch may be stuck behind another thread's free, which waits for the whole device. There the
    // backend lets go of nothing until the host has waited, so none is needed.
    let (open, gate) = std::sync::mpsc::channel::<()>();
    if device.info().dialect != Dialect::Cuda {
        stream.callback(Box::new(move || _ = gate.recv()))?;
    }
    mix(&mut stream, &kernel, [&from, &to], 3, 7)?;
    drop((from, to));
    let holders = Arc::strong_count(&owner);
    drop(open);
    assert!(holders >= 3);
    let expected = words(1, 32).into_iter().map(|x| mixed(x, 3, 7));
    assert_eq!(rig.download(&mut stream, &owner)?[32..], Vec::from_iter(expected));
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

pub(super) fn waiting_for_the_default_stream<D: Device>(rig: Rig<D>) -> Outcome {
    let mut stream = rig.device.create_stream()?;
    let memory = rig.blank(1)?;
    // SAFETY: the default stream is always live.
    let waited = unsafe { stream.wait_foreign(0) };
    match rig.device.info().dialect {
        Dialect::Cuda => waited?,
        _ => refused!(waited, Unsupported),
    }
    // SAFETY: nothing else uses the memory.
    unsafe { stream.fill_zero(Slice::whole(&memory)) }?;
    assert_eq!(rig.download(&mut stream, &memory)?, [0]);
    Ok(())
}
