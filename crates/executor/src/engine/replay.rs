//! Decides whether a run replays, and makes or updates the recording for it.

use std::sync::atomic::Ordering::Relaxed;

use streamloom_device_api::{self as device, Device};

use super::{Engine, Segment};
use crate::Result;
use crate::frame::Frame;
use crate::plans::Runnable;
use crate::recording::{Arguments, Recording};

impl<D: Device> Engine<D> {
    /// The recording to replay, if there is or should be one. A plan is recorded only when it `recurs`,
    /// since some workloads never repeat one. `frame` is idle.
    pub(super) fn recording(
        &self,
        segment: &Segment<D>,
        frame: &mut Frame<D>,
        runnable: &Runnable<D>,
        arguments: Arguments<D>,
        slots: &[D::Memory],
        recurs: bool,
    ) -> Result<Option<Recording<D>>> {
        let unrecordable = &runnable.compiled.unrecordable;
        let outcome = match frame.take_recording(runnable) {
            Some(known) if known.arguments.equals(&arguments) => {
                return Ok(Some(Recording { refused: None, ..known }));
            }
            _ if !self.replay || !recurs || unrecordable.load(Relaxed) => return Ok(None),
            Some(known) => self.update(frame, known, runnable, arguments, slots),
            None => self.record(frame, runnable, arguments, slots).map(Some),
        };
        match outcome {
            Ok(recording) => {
                let is_refused = recording.is_none() && runnable.shape.is_some();
                segment.ranges.are_issued.fetch_or(is_refused, Relaxed);
                Ok(recording)
            }
            Err(lost @ device::Error::Lost(_)) => Err(lost.into()),
            Err(error) => {
                unrecordable.store(true, Relaxed);
                if self.counters.failed_recordings.fetch_add(1, Relaxed) == 0 {
                    tracing::warn!("recording a plan failed, so it runs without replay: {error}");
                }
                Ok(None)
            }
        }
    }

    fn record(
        &self,
        frame: &mut Frame<D>,
        runnable: &Runnable<D>,
        arguments: Arguments<D>,
        slots: &[D::Memory],
    ) -> device::Result<Recording<D>> {
        let _span = tracing::info_span!("record").entered();
        frame.recordings.retain(Recording::is_of_a_cached_plan);
        let resources = &mut frame.resources(runnable, slots);
        let replay = self.heap.device.prepare(runnable.program(), resources)?;
        self.counters.recordings.fetch_add(1, Relaxed);
        Ok(Recording::new(runnable, replay, arguments))
    }

    /// Gives a recording other `arguments`. If the device cannot, the run is issued, which costs less than
    /// to record it again, unless the same ones come twice in a row.
    fn update(
        &self,
        frame: &mut Frame<D>,
        mut recording: Recording<D>,
        runnable: &Runnable<D>,
        arguments: Arguments<D>,
        slots: &[D::Memory],
    ) -> device::Result<Option<Recording<D>>> {
        if recording.refused.as_ref().is_some_and(|refused| refused.equals(&arguments)) {
            drop(recording);
            return self.record(frame, runnable, arguments, slots).map(Some);
        }
        let changes = recording.changes(runnable, &arguments);
        let resources = &frame.resources(runnable, slots);
        // SAFETY: the frame is idle, and has the slots and streams that it recorded with. The two programs
        // are of one plan, so they differ only in `changes`, where the commands are alike.
        let is_updated = unsafe {
            self.heap.device.update(&mut recording.replay, runnable.program(), &changes, resources)
        }?;
        if !is_updated {
            frame.recordings.push(Recording { refused: Some(arguments), ..recording });
            return Ok(None);
        }
        self.counters.updates.fetch_add(1, Relaxed);
        Ok(Some(Recording { arguments, refused: None, ..recording }))
    }
}
