//! Runs loops.
//!
//! Where the host must see each trip, it waits for each. But if the trips are counted beforehand and the
//! body is one segment that keeps its shapes, they are all queued on one frame:
//!
//! ```text
//! stream 0    body | next state -> state, item -> its place in the stack | body | ...
//! ```

use streamloom_device_api::{Device, Slice};
use streamloom_graph::flow::{Action, Flow, Loop};
use streamloom_graph::{Bindings, DType, Dim, Literal, Trips};
use streamloom_plan::Placement;

use super::context::RunContext;
use super::transfer::queue_copies;
use super::{Engine, Segment};
use crate::device_tensor::byte_len;
use crate::in_flight::InFlight;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Result};

/// A tensor up to this size may be one whose integers the host reads, so a loop leaves it where it is.
const SMALL_BYTES: u64 = 4 << 10;

/// The host waits after so many queued trips. That bounds the device's queue, and how long a loop goes on
/// once it has failed. A run that its owner may abandon looks up more often.
const TRIPS_AT_ONCE: u64 = 1024;
const TRIPS_AT_ONCE_IF_OVERSEEN: u64 = 16;

/// A body that is one segment, at sizes that every trip has.
struct SteadyBody<'a, D: Device> {
    segment: &'a Segment<D>,
    bindings: Bindings,
    /// The position of each of the segment's inputs among the body's.
    inputs: &'a [usize],
    /// The position of each of the body's outputs among the segment's, with its shape.
    outputs: Vec<(usize, Vec<usize>)>,
}

impl<D: Device> Engine<D> {
    /// Runs a loop to its end, and gives the carried values and then the collected ones.
    pub(super) fn run_loop<'e>(
        &'e self,
        the_loop: &Loop,
        mut arguments: Vec<AnyTensor>,
        bindings: &Bindings,
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<Vec<AnyTensor>> {
        let Loop { trips, body, state, invocation } = the_loop;
        let first = trips.size().eval(bindings)?.max(0) as u64;
        let count = matches!(trips, Trips::Counted(_)).then_some(first);
        if let Some(count) = count {
            self.check_trips(count)?;
            if count > 1
                && !self.is_observed(cx)
                && let Some(steady) = SteadyBody::of(the_loop, &arguments, cx.segments)?
            {
                return self.queue_trips(&steady, count, *state, arguments, cx)?.finish();
            }
        }

        // The host reads only the flag, so the other values stay on the device from trip to trip.
        let flags = usize::from(count.is_none());
        let kept: Vec<bool> = (0..body.outputs.len()).map(|position| position >= flags).collect();
        let mut collected = vec![Vec::new(); invocation.results.len() - state];
        let mut goes_on = first != 0;
        let mut done = 0;
        // What every trip reads goes to the device once.
        for outer in arguments[*state..].iter_mut().filter(|_| goes_on) {
            if byte_len(outer.dtype(), outer.shape()) > SMALL_BYTES {
                *outer = self.on_device(outer.clone(), cx)?.into();
            }
        }
        while goes_on {
            cx.oversight.check_wanted()?;
            done += 1;
            self.check_trips(done)?;
            let mut outputs = self.start_body(body, arguments.clone(), &kept, cx)?.finish()?;
            for (list, value) in collected.iter_mut().zip(outputs.split_off(flags + state)) {
                list.push(self.on_device(value, cx)?);
            }
            arguments.splice(..state, outputs.drain(flags..));
            goes_on = match outputs.pop() {
                Some(flag) => {
                    Literal::from_bytes(DType::Bool, self.on_host(flag, cx)?.as_bytes()).as_i64()
                        != 0
                }
                None => done < first,
            };
        }
        arguments.truncate(*state);
        for (parts, (_, dtype, shape)) in collected.iter().zip(&invocation.results[*state..]) {
            arguments.push(self.stack(parts, *dtype, shape, bindings, cx)?.into());
        }
        Ok(arguments)
    }

    fn check_trips(&self, trips: u64) -> Result<()> {
        let limit = self.max_trips;
        if trips <= limit {
            return Ok(());
        }
        let message =
            format!("the loop has not ended after {limit} trips, which is the session's limit");
        Err(Error::new(ErrorKind::Invalid, message))
    }

    /// The values of all trips along a new first axis.
    fn stack(
        &self,
        parts: &[DeviceTensor],
        dtype: DType,
        declared: &[Dim],
        bindings: &Bindings,
        cx: &mut RunContext<D>,
    ) -> Result<DeviceTensor> {
        if let Some(other) = parts.iter().find(|part| part.shape != parts[0].shape) {
            let message =
                format!("a collected value is {:?} in one trip and {other:?} in another", parts[0]);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        // With no trips, a size that only a trip could tell is 0.
        let unseen =
            || declared[1..].iter().map(|dim| dim.eval(bindings).unwrap_or(0) as usize).collect();
        let each = parts.first().map_or_else(unseen, |part| part.shape.clone());
        let whole = self.allocate(dtype, [vec![parts.len()], each].concat())?;
        let mut work = self.start_copying(0, 0, cx)?;
        self.queue_join(&mut work, parts, &whole)?;
        InFlight { work: Some(work), outputs: Vec::new() }.finish().map(|_| whole)
    }

    /// Queues `count` trips, of which the first `state` arguments are carried.
    fn queue_trips<'e>(
        &'e self,
        body: &SteadyBody<D>,
        count: u64,
        state: usize,
        arguments: Vec<AnyTensor>,
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<InFlight<D>> {
        // Each trip overwrites the state, so that is a copy of the loop's own.
        let own = |(position, argument): (usize, AnyTensor)| match argument {
            AnyTensor::Device(tensor) if position >= state => Ok(tensor),
            argument => {
                argument.as_device().map(|tensor| self.buffer_of(tensor)).transpose()?;
                Ok(self.start_upload(&argument, cx)?.finish()?.remove(0).into_device())
            }
        };
        let arguments = arguments.into_iter().enumerate().map(own).collect::<Result<Vec<_>>>()?;
        let ports = &body.segment.planner.signature().outputs;
        let mut results = arguments[..state].to_vec();
        for (position, shape) in &body.outputs[state..] {
            let shape = [&[count as usize], &shape[..]].concat();
            results.push(self.allocate(ports[*position].dtype, shape)?);
        }

        let inputs = Vec::from_iter(body.inputs.iter().map(|at| arguments[*at].clone().into()));
        let placement = Placement {
            inputs_on_device: vec![true; inputs.len()],
            outputs_on_device: vec![true; ports.len()],
            repeats: true,
        };
        let mut run = self.prepare_segment(body.segment, &body.bindings, &inputs, placement, cx)?;
        run.work.tensors.extend_from_slice(&results);
        run.clear_status()?;
        let given = body.outputs.iter().map(|(at, _)| run.tensors.kept[*at].clone());
        let given: Vec<DeviceTensor> = given.collect::<Option<_>>().expect("all are kept");
        let is_overseen = cx.oversight.abandoned.is_some();
        let at_once = if is_overseen { TRIPS_AT_ONCE_IF_OVERSEEN } else { TRIPS_AT_ONCE };

        for trip in 0..count {
            if trip > 0 && trip.is_multiple_of(at_once) && run.work.wait()?.is_err() {
                // Finishing finds the same fault.
                break;
            }
            self.queue_segment(&mut run, &inputs)?;
            let mut copies = Vec::new();
            for (position, (from, to)) in given.iter().zip(&results).enumerate() {
                let offset = if position < state { 0 } else { trip * from.bytes() };
                let to = Slice::new(self.slice(to)?.memory(), offset, from.bytes())?;
                copies.push((self.slice(from)?, to));
            }
            // SAFETY: only this loop has these tensors, and each trip forks from this stream and joins it.
            unsafe { queue_copies(&mut run.work, copies) }?;
        }
        let results = results.into_iter().map(AnyTensor::Device).collect();
        Ok(InFlight { work: run.into_flight().work, ..InFlight::finished(results) })
    }
}

impl<'a, D: Device> SteadyBody<'a, D> {
    fn of(
        the_loop: &'a Loop,
        arguments: &[AnyTensor],
        segments: &'a [Segment<D>],
    ) -> Result<Option<Self>> {
        let Flow { signature, actions, outputs: registers, .. } = &*the_loop.body;
        let [(Action::Run { segment, inputs, outputs }, _)] = &actions[..] else { return Ok(None) };
        let shapes = Vec::from_iter(arguments.iter().map(AnyTensor::shape));
        let bindings = signature.bind(&shapes)?;
        let segment = &segments[*segment];
        let mut found = Vec::new();
        for register in registers {
            let Some(position) = outputs.iter().position(|(it, _)| it == register) else {
                return Ok(None);
            };
            let shape = segment.planner.signature().outputs[position].sizes(&bindings)?;
            found.push((position, shape));
        }
        let is_steady =
            found.iter().zip(&shapes[..the_loop.state]).all(|((_, new), old)| new == old);
        let suits = is_steady && segment.assigned.is_empty();
        Ok(suits.then_some(Self { segment, bindings, inputs, outputs: found }))
    }
}
