//! Allocation, copies and memsets.

use super::cu_result;
use super::pointers::Out;
use super::stream::synchronize;
use crate::driver::{Driver, Guard, Handle, Place, Work, read_pageable};
use crate::memory::Kind;
use crate::status::{Result, valid};

/// How a function takes one of its addresses.
type Side = fn(&mut Driver, u64, usize) -> Result<Place>;

const DEVICE: Side = Driver::device_place;
const HOST: Side = Driver::host_place;
const EITHER: Side = Driver::place;

/// Copies on `stream`, or without one, as the functions that lack `Async` do. The host waits no
/// longer than the documentation promises: an upload from pageable memory returns once it is staged.
fn copy(
    driver: &mut Guard,
    to_side: Side,
    to: u64,
    from_side: Side,
    from: u64,
    len: usize,
    stream: Option<Handle>,
) -> Result {
    let blocking = stream.is_none();
    let stream = driver.open(stream.unwrap_or(0))?;
    if len == 0 {
        return Ok(());
    }
    let to = to_side(driver, to, len)?;
    let from = from_side(driver, from, len)?;
    if driver.streams.get(stream)?.is_capturing() {
        return driver.submit(stream, Work::Copy { to, from, len });
    }
    let waits = match (from, to) {
        (_, Place::Pageable(_)) => true,
        (Place::Pageable(_), _) => to.is_on_host(),
        _ => blocking && (from.is_on_host() || to.is_on_host()),
    };
    if waits || blocking {
        driver.forbid_during_capture()?;
    }
    let work = match from {
        Place::Pageable(address) => {
            // SAFETY: the source has `len` bytes.
            Work::Upload { to, bytes: unsafe { read_pageable(address, len) } }
        }
        Place::Allocated { .. } => Work::Copy { to, from, len },
    };
    driver.submit(stream, work)?;
    if waits {
        let (context, points) = driver.queued_on(stream)?;
        synchronize(driver, context, &points)?;
    }
    Ok(())
}

fn fill(driver: &mut Guard, address: u64, pattern: &[u8], count: usize, stream: Handle) -> Result {
    let stream = driver.open(stream)?;
    if count == 0 {
        return Ok(());
    }
    let work = driver.fill(address, pattern, count)?;
    driver.submit(stream, work)
}

entry_points! {
    cu_result;

    fn cuMemGetInfo_v2(driver, free: Out<u64>, total: Out<u64>) {
        free.set(driver.available(Kind::Device)?)?;
        total.set(driver.config.memory)
    }

    fn cuMemAlloc_v2(driver, address: Out<u64>, bytes: usize) {
        address.set_with(|| driver.allocate(Kind::Device, bytes))
    }

    fn cuMemFree_v2(driver, address: u64) {
        driver.free(Kind::Device, address)
    }

    fn cuMemHostAlloc(driver, address: Out<u64>, bytes: usize, flags: u32) {
        // Portable, mapped and write-combined, none of which shows under unified addressing.
        valid(flags < 8)?;
        address.set_with(|| driver.allocate(Kind::Pinned, bytes))
    }

    fn cuMemAllocHost_v2(driver, address: Out<u64>, bytes: usize) {
        address.set_with(|| driver.allocate(Kind::Pinned, bytes))
    }

    fn cuMemFreeHost(driver, address: u64) {
        driver.free(Kind::Pinned, address)
    }

    fn cuMemcpyHtoD_v2(driver, to: u64, from: u64, len: usize) {
        copy(driver, DEVICE, to, HOST, from, len, None)
    }

    fn cuMemcpyDtoH_v2(driver, to: u64, from: u64, len: usize) {
        copy(driver, HOST, to, DEVICE, from, len, None)
    }

    fn cuMemcpyDtoD_v2(driver, to: u64, from: u64, len: usize) {
        copy(driver, DEVICE, to, DEVICE, from, len, None)
    }

    fn cuMemcpyHtoDAsync_v2(driver, to: u64, from: u64, len: usize, stream: Handle) {
        copy(driver, DEVICE, to, HOST, from, len, Some(stream))
    }

    fn cuMemcpyDtoHAsync_v2(driver, to: u64, from: u64, len: usize, stream: Handle) {
        copy(driver, HOST, to, DEVICE, from, len, Some(stream))
    }

    fn cuMemcpyDtoDAsync_v2(driver, to: u64, from: u64, len: usize, stream: Handle) {
        copy(driver, DEVICE, to, DEVICE, from, len, Some(stream))
    }

    fn cuMemcpyAsync(driver, to: u64, from: u64, len: usize, stream: Handle) {
        copy(driver, EITHER, to, EITHER, from, len, Some(stream))
    }

    fn cuMemcpyPeerAsync(
        driver, to: u64, to_context: Handle, from: u64, from_context: Handle, len: usize,
        stream: Handle,
    ) {
        for (address, context) in [(to, to_context), (from, from_context)] {
            driver.healthy(context)?;
            valid(driver.memory.find(address).is_none_or(|found| found.context == context))?;
        }
        copy(driver, DEVICE, to, DEVICE, from, len, Some(stream))
    }

    fn cuMemsetD8_v2(driver, address: u64, value: u8, count: usize) {
        fill(driver, address, &[value], count, 0)
    }

    fn cuMemsetD32_v2(driver, address: u64, value: u32, count: usize) {
        fill(driver, address, &value.to_le_bytes(), count, 0)
    }

    fn cuMemsetD8Async(driver, address: u64, value: u8, count: usize, stream: Handle) {
        fill(driver, address, &[value], count, stream)
    }

    fn cuMemsetD16Async(driver, address: u64, value: u16, count: usize, stream: Handle) {
        fill(driver, address, &value.to_le_bytes(), count, stream)
    }

    fn cuMemsetD32Async(driver, address: u64, value: u32, count: usize, stream: Handle) {
        fill(driver, address, &value.to_le_bytes(), count, stream)
    }
}
