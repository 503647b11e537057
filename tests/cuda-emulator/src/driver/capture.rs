//! Stream capture, and what invalidates it.

use std::sync::Arc;

use super::handles::part;
use super::{Content, Driver, Graph, Handle, Stream, Work, thread_id};
use crate::status::{Result, Status, require};

/// `CUstreamCaptureMode`
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    pub fn from_raw(mode: u32) -> Result<Self> {
        let modes = [Self::Global, Self::ThreadLocal, Self::Relaxed];
        modes.get(mode as usize).copied().ok_or(Status::INVALID_VALUE)
    }
}

pub struct Capture {
    origin: Handle,
    mode: Mode,
    thread: u64,
    invalidated: bool,
    graph: Graph,
    /// What the graph will be called, since its nodes can be named before it is finished.
    handle: Handle,
    /// The dependencies that were last asked for, which the caller reads in place.
    asked: Vec<Handle>,
}

/// The nodes that the next captured work will follow.
#[derive(Clone)]
pub struct Frontier {
    pub capture: Handle,
    nodes: Vec<usize>,
}

impl Driver {
    pub fn begin_capture(&mut self, origin: Handle, mode: Mode) -> Result {
        let stream = self.streams.get(origin)?;
        require(!stream.is_legacy(), Status::STREAM_CAPTURE_UNSUPPORTED)?;
        require(!stream.is_capturing(), Status::ILLEGAL_STATE)?;
        let capture = Capture {
            origin,
            mode,
            thread: thread_id(),
            invalidated: false,
            graph: Graph::default(),
            handle: self.graphs.reserve(),
            asked: Vec::new(),
        };
        stream.capture =
            Some(Frontier { capture: self.captures.insert(capture), nodes: Vec::new() });
        Ok(())
    }

    /// Gives the graph that was captured.
    pub fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let Stream { context, ref capture, .. } = *self.streams.get(stream)?;
        let frontier = capture.clone().ok_or(Status::ILLEGAL_STATE)?;
        if self.captures.get(frontier.capture)?.origin != stream {
            return Err(self.invalidate(frontier.capture, Status::STREAM_CAPTURE_UNMATCHED));
        }
        let capture = self.close_capture(frontier.capture)?;
        let right_thread = capture.mode == Mode::Relaxed || capture.thread == thread_id();
        require(right_thread, Status::STREAM_CAPTURE_WRONG_THREAD)?;
        self.healthy(context)?;
        require(!capture.invalidated, Status::STREAM_CAPTURE_INVALIDATED)?;
        let joined = capture.graph.leaves().all(|leaf| frontier.nodes.contains(&leaf));
        require(joined, Status::STREAM_CAPTURE_UNJOINED)?;
        self.graphs.fill(capture.handle, capture.graph);
        Ok(capture.handle)
    }

    fn close_capture(&mut self, capture: Handle) -> Result<Capture> {
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|frontier| frontier.capture == capture);
        }
        self.captures.remove(capture)
    }

    /// For a stream that is being destroyed: ends a capture that began in it, and invalidates one
    /// that it joined.
    pub(super) fn abandon_capture(&mut self, stream: Handle) {
        self.invalidate_stream(stream);
        let begun = self.captures.iter().find(|(_, capture)| capture.origin == stream);
        if let Some((capture, _)) = begun {
            _ = self.close_capture(capture);
        }
    }

    /// `CUstreamCaptureStatus`
    pub fn capture_status(&mut self, stream: Handle) -> Result<u32> {
        let Some(frontier) = &self.streams.get(stream)?.capture else { return Ok(0) };
        Ok(1 + u32::from(self.captures.get(frontier.capture)?.invalidated))
    }

    /// The nodes that a capturing stream's next work will follow.
    pub fn capture_dependencies(&mut self, stream: Handle) -> Result<&[Handle]> {
        let frontier = self.streams.get(stream)?.capture.clone().ok_or(Status::ILLEGAL_STATE)?;
        let capture = self.active_capture(frontier.capture)?;
        capture.asked = frontier.nodes.iter().map(|node| part(capture.handle, *node)).collect();
        Ok(&capture.asked)
    }

    pub(super) fn active_capture(&mut self, capture: Handle) -> Result<&mut Capture> {
        require(self.captures.peek(capture).is_some(), Status::CAPTURED_EVENT)?;
        let capture = self.captures.get(capture)?;
        require(!capture.invalidated, Status::STREAM_CAPTURE_INVALIDATED)?;
        Ok(capture)
    }

    pub(super) fn capture_work(&mut self, stream: Handle, work: Work) -> Result {
        let Stream { context, ref capture, .. } = *self.streams.get(stream)?;
        let Frontier { capture, nodes } = capture.clone().ok_or(Status::ILLEGAL_STATE)?;
        let node = self
            .active_capture(capture)?
            .graph
            .add(Content::Work(Arc::new(work), Some(context)), nodes);
        self.streams.get(stream)?.capture = Some(Frontier { capture, nodes: vec![node] });
        Ok(())
    }

    /// Makes a stream wait for an event that was recorded in a capture.
    pub(super) fn join_capture(&mut self, stream: Handle, mut joined: Frontier) -> Result {
        self.active_capture(joined.capture)?;
        if self.streams.get(stream)?.is_legacy() {
            return Err(self.invalidate(joined.capture, Status::STREAM_CAPTURE_IMPLICIT));
        }
        if let Some(own) = self.streams.get(stream)?.capture.clone() {
            if own.capture != joined.capture {
                self.invalidate(own.capture, Status::STREAM_CAPTURE_MERGE);
                return Err(self.invalidate(joined.capture, Status::STREAM_CAPTURE_MERGE));
            }
            joined.nodes.extend(own.nodes);
            joined.nodes.sort_unstable();
            joined.nodes.dedup();
        }
        self.streams.get(stream)?.capture = Some(joined);
        Ok(())
    }

    /// Invalidates a capture, if it is still going on, and passes `error` through.
    pub(super) fn invalidate(&mut self, capture: Handle, error: Status) -> Status {
        if let Ok(capture) = self.active_capture(capture) {
            capture.invalidated = true;
        }
        error
    }

    /// Invalidates the capture that a stream takes part in, and says whether there is one.
    pub fn invalidate_stream(&mut self, stream: Handle) -> bool {
        let frontier = self.streams.peek(stream).and_then(|stream| stream.capture.clone());
        frontier.map(|frontier| self.invalidate(frontier.capture, Status::UNKNOWN)).is_some()
    }

    /// Invalidates the captures of the chosen streams, and says whether there were any.
    pub(super) fn invalidate_captures_in(&mut self, chosen: impl Fn(&Stream) -> bool) -> bool {
        let streams =
            self.streams.iter().filter(|(_, stream)| stream.is_capturing() && chosen(stream));
        let streams: Vec<Handle> = streams.map(|(handle, _)| handle).collect();
        streams.iter().for_each(|&stream| _ = self.invalidate_stream(stream));
        !streams.is_empty()
    }

    /// Invalidates the captures that the calling thread began.
    pub fn invalidate_own_captures(&mut self) {
        self.captures
            .values_mut()
            .for_each(|capture| capture.invalidated |= capture.thread == thread_id());
    }

    /// Guards a call that cannot be captured.
    pub fn refuse_if_capturing(&mut self, stream: Handle) -> Result {
        require(!self.invalidate_stream(stream), Status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// Guards what the header calls a potentially unsafe call: one that allocates, frees, waits or
    /// queries outside any stream.
    pub fn forbid_during_capture(&mut self) -> Result {
        let mode = self.thread().mode;
        let mut allowed = true;
        for capture in self.captures.values_mut() {
            let forbids = if capture.thread == thread_id() {
                capture.mode != Mode::Relaxed && mode != Mode::Relaxed
            } else {
                capture.mode == Mode::Global && mode == Mode::Global
            };
            capture.invalidated |= forbids;
            allowed &= !forbids;
        }
        require(allowed, Status::STREAM_CAPTURE_UNSUPPORTED)
    }
}
