//! The streams and events of the ring.
//!
//! Each executor has a lane for every stage, so that one stage's transfers never hold up another's. Its
//! compute streams are those of the frames that it borrows for an iteration.

use streamloom_device_api::{Device, Stream};

use crate::Result;

/// The position of a lane. An executor's are consecutive.
pub(super) type Lane = usize;

/// An event of the ring.
#[derive(Clone, Copy)]
pub(super) enum Point {
    /// The end of a lane's stage, if that is static. Any other is over by the time that it is queued.
    Computed(Lane),
    /// The end of the work on a lane's communication stream.
    Copied(Lane),
}

pub(super) struct Lanes<D: Device> {
    /// Each communication stream, and whether it has been given work since it was last waited for.
    streams: Vec<(D::Stream, bool)>,
    events: Vec<[D::Event; 2]>,
}

fn event<E>(events: &[[E; 2]], point: Point) -> &E {
    match point {
        Point::Computed(lane) => &events[lane][0],
        Point::Copied(lane) => &events[lane][1],
    }
}

impl<D: Device> Lanes<D> {
    pub fn new() -> Self {
        Self { streams: Vec::new(), events: Vec::new() }
    }

    /// Makes sure of a lane. Those before it exist.
    pub fn provide(&mut self, lane: Lane, device: &D) -> Result<()> {
        if lane == self.streams.len() {
            let events = [device.create_event()?, device.create_event()?];
            self.streams.push((device.create_stream()?, false));
            self.events.push(events);
        }
        Ok(())
    }

    /// Drops every lane, which waits for its work.
    pub fn clear(&mut self) {
        *self = Self::new();
    }

    pub fn event(&self, point: Point) -> &D::Event {
        event(&self.events, point)
    }

    /// A lane's communication stream, for work that follows `points`.
    pub fn begin(&mut self, lane: Lane, points: &[Point]) -> Result<&mut D::Stream> {
        let (stream, is_busy) = &mut self.streams[lane];
        *is_busy = true;
        points.iter().try_for_each(|point| stream.wait(event(&self.events, *point)))?;
        Ok(stream)
    }

    /// Marks the end of that work.
    pub fn end(&mut self, lane: Lane) -> Result<Point> {
        self.streams[lane].0.record(event(&self.events, Point::Copied(lane)))?;
        Ok(Point::Copied(lane))
    }

    /// Waits for it.
    pub fn settle(&mut self, lane: Lane) -> Result<()> {
        let (stream, is_busy) = &mut self.streams[lane];
        if *is_busy {
            stream.synchronize()?;
            *is_busy = false;
        }
        Ok(())
    }
}
