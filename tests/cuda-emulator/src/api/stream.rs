//! Streams, events, host functions and capture.

use std::ffi::c_void;

use super::cu_result;
use super::pointers::Out;
use crate::driver::{
    Event, Guard, Handle, HostFunction, Mode, Point, Stream, StreamKind, Work, wait,
};
use crate::fault;
use crate::status::{Result, Status, valid};

const EVENT_BLOCKING_SYNC: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

pub fn synchronize(driver: &mut Guard, context: Handle, points: &[Point]) -> Result {
    points.iter().for_each(|point| wait(driver, point));
    driver.healthy(context)
}

fn create_stream(driver: &mut Guard, flags: u32) -> Result<Handle> {
    valid(flags <= 1)?;
    let kind = if flags == 1 { StreamKind::NonBlocking } else { StreamKind::Blocking };
    let stream = Stream::new(driver.current()?, kind);
    Ok(driver.streams.insert(stream))
}

fn elapsed(driver: &mut Guard, start: Handle, end: Handle) -> Result<f32> {
    let start = driver.event_time(start)?;
    let end = driver.event_time(end)?;
    Ok(1e3 * (end.duration_since(start).as_secs_f32() - start.duration_since(end).as_secs_f32()))
}

entry_points! {
    cu_result;

    fn cuStreamCreate(driver, stream: Out<Handle>, flags: u32) {
        stream.set_with(|| create_stream(driver, flags))
    }

    fn cuStreamCreateWithPriority(driver, stream: Out<Handle>, flags: u32, _priority: i32) {
        stream.set_with(|| create_stream(driver, flags))
    }

    fn cuStreamDestroy_v2(driver, stream: Handle) {
        driver.destroy_stream(stream)
    }

    fn cuStreamQuery(driver, stream: Handle) {
        let (context, points) = driver.stream_points(stream)?;
        driver.query(context, &points)
    }

    fn cuStreamSynchronize(driver, stream: Handle) {
        let (context, points) = driver.stream_points(stream)?;
        synchronize(driver, context, &points)
    }

    fn cuStreamWaitEvent(driver, stream: Handle, event: Handle, flags: u32) {
        if flags != 0 {
            return Err(fault::unsupported("an external event wait"));
        }
        let stream = driver.open(stream)?;
        driver.wait_for_event(stream, event)
    }

    fn cuLaunchHostFunc(
        driver, stream: Handle, function: Option<unsafe extern "C" fn(*mut c_void)>, data: usize,
    ) {
        let stream = driver.open(stream)?;
        let function = function.ok_or(Status::INVALID_VALUE)?;
        driver.submit(stream, Work::Host(HostFunction { function, data }))
    }

    fn cuEventCreate(driver, event: Out<Handle>, flags: u32) {
        valid(flags & !(EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING) == 0)?;
        let created = Event::new(driver.current()?, flags & EVENT_DISABLE_TIMING == 0);
        event.set_with(|| Ok(driver.events.insert(created)))
    }

    fn cuEventDestroy_v2(driver, event: Handle) {
        let context = driver.events.remove(event)?.context;
        driver.healthy(context)
    }

    fn cuEventRecord(driver, event: Handle, stream: Handle) {
        let stream = driver.open(stream)?;
        driver.record(event, stream)
    }

    fn cuEventQuery(driver, event: Handle) {
        let (context, points) = driver.event_points(event)?;
        driver.query(context, &points)
    }

    fn cuEventSynchronize(driver, event: Handle) {
        let (context, points) = driver.event_points(event)?;
        synchronize(driver, context, &points)
    }

    fn cuEventElapsedTime(driver, milliseconds: Out<f32>, start: Handle, end: Handle) {
        milliseconds.set(elapsed(driver, start, end)?)
    }

    fn cuEventElapsedTime_v2(driver, milliseconds: Out<f32>, start: Handle, end: Handle) {
        milliseconds.set(elapsed(driver, start, end)?)
    }

    fn cuStreamBeginCapture_v2(driver, stream: Handle, mode: u32) {
        let stream = driver.open(stream)?;
        driver.begin_capture(stream, Mode::from_raw(mode)?)
    }

    fn cuStreamEndCapture(driver, stream: Handle, graph: Out<Handle>) {
        let stream = driver.resolve(stream)?;
        graph.set(0)?;
        graph.set(driver.end_capture(stream)?)
    }

    fn cuStreamIsCapturing(driver, stream: Handle, status: Out<u32>) {
        let stream = driver.resolve(stream)?;
        status.set(driver.capture_status(stream)?)
    }

    fn cuStreamGetCaptureInfo_v2(
        driver, stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>,
        dependencies: Out<*const Handle>, count: Out<usize>,
    ) {
        const ACTIVE: u32 = 1;
        if !id.is_null() || !graph.is_null() {
            return Err(crate::fault::unsupported("a query of a capture's id or graph"));
        }
        let stream = driver.resolve(stream)?;
        let present = driver.capture_status(stream)?;
        status.set(present)?;
        if present != ACTIVE || dependencies.is_null() {
            return Ok(());
        }
        let nodes = driver.capture_dependencies(stream)?;
        dependencies.set(nodes.as_ptr())?;
        count.set(nodes.len())
    }

    fn cuThreadExchangeStreamCaptureMode(driver, mode: Out<u32>) {
        // SAFETY: it holds the new mode.
        let new = Mode::from_raw(unsafe { mode.get() }?)?;
        mode.set(std::mem::replace(&mut driver.thread().mode, new) as u32)
    }
}
