//! The one way to give an engine work. A blocking run, a queue and a pipeline all submit, and then wait.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use streamloom_device_api::Device;
use streamloom_graph::flow::Flow;
use streamloom_graph::{Bindings, Tensor};

use super::context::RunContext;
use super::{Backup, Engine};
use crate::device_tensor::{BufferId, byte_len};
use crate::flight::{AnyFlight, Flight, Receiver};
use crate::in_flight::InFlight;
use crate::observe::RunTrace;
use crate::oversight::Oversight;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Result};

/// Work for an engine, and what that must follow.
pub(crate) struct Request<'a> {
    pub job: Job<'a>,
    /// Flights that come first on the device, whether or not they succeed.
    pub after: Vec<Arc<dyn AnyFlight>>,
    /// Present if the caller orders every use of the variables itself, and decides which changes stand.
    /// Backups are added here even if the request fails, and must be held until its work is over.
    pub changes: Option<&'a mut Vec<Backup>>,
    /// Whether the caller may do other things before it waits.
    pub is_detached: bool,
    pub receiver: Receiver,
}

pub(crate) enum Job<'a> {
    Run(Run<'a>),
    /// Gives a copy on the device of a tensor that is on the host, or on another engine's device.
    Upload(AnyTensor),
    Download(DeviceTensor),
    GetVariable(usize),
    /// The value has the variable's type and shape.
    SetVariable(usize, Tensor),
}

/// A run of a graph, as its owner has checked it.
#[derive(Default)]
pub(crate) struct Run<'a> {
    pub number: u64,
    /// In the signature's order, with any optional ones last, and of its types.
    pub inputs: Vec<(&'a str, AnyTensor)>,
    /// Present if the engine's graphs are parts of one: which to run, and the sizes that are known so
    /// far. The run adds those that it finds.
    pub part: Option<(usize, &'a mut Bindings)>,
    /// For each output, whether it stays on the device, and the caller's memory that it is copied to.
    pub kept: Vec<bool>,
    pub destinations: Vec<(usize, DeviceTensor)>,
    /// The buffers of the inputs after which the run may write.
    pub appendable: Vec<BufferId>,
    /// A stream of the caller's whose work comes first.
    pub after_stream: Option<u64>,
    pub trace: Option<Arc<RunTrace>>,
    pub oversight: Oversight,
}

pub(crate) struct Submitted {
    pub flight: Arc<dyn AnyFlight>,
    /// For each output that stays on the device, the tensor that receives it.
    pub kept: Vec<Option<DeviceTensor>>,
}

impl<D: Device> Engine<D> {
    /// Queues a request. Only where shapes or paths depend on data does it wait, for all but the last
    /// segment. If it fails, now or later, no variable has changed.
    pub(super) fn submit_request(&self, request: Request) -> Result<Submitted> {
        let Request { job, after, mut changes, is_detached, receiver } = request;
        self.pool.make_way(is_detached);
        let mut cx = RunContext { after, ..RunContext::new(0) };
        let started = match job {
            Job::Run(run) => self.start_run(run, is_detached, &mut cx),
            Job::Upload(tensor) => self.start_upload(&tensor, &mut cx),
            Job::Download(tensor) => {
                cx.sources.extend(tensor.source.clone());
                self.start_download(&tensor, &mut cx)
            }
            Job::GetVariable(variable) => self.start_reading_variable(variable, &mut cx),
            Job::SetVariable(variable, value) => {
                self.start_setting_variable(variable, &value, changes.is_some(), &mut cx)
            }
        };
        changes.iter_mut().for_each(|changes| changes.append(&mut cx.backups));
        let in_flight = match started {
            Ok(in_flight) => in_flight,
            Err(error) => {
                self.undo(cx);
                return Err(error);
            }
        };

        let kept = in_flight.outputs.iter().map(|output| output.on_device().cloned()).collect();
        let backups = mem::take(&mut cx.backups);
        let unrestored = self.unrestored.clone();
        let receiver = Box::new(move |result: Result<_>| {
            match result {
                Ok(_) => drop(backups),
                Err(_) => unrestored.lock().extend(backups),
            }
            receiver(result);
        });
        // The flight is listed before the variables are unlocked, so that their next user waits for it.
        let flight = Flight::new(in_flight, receiver, &self.pool, is_detached);
        Ok(Submitted { flight, kept })
    }

    /// Starts the graph, or the variant that the inputs need.
    fn start_run<'e>(
        &'e self,
        mut run: Run,
        is_detached: bool,
        cx: &mut RunContext<'e, 'e, D>,
    ) -> Result<InFlight<D>> {
        for (_, input) in &mut run.inputs {
            let AnyTensor::Device(DeviceTensor { source, .. }) = input else { continue };
            let is_new = |it: &_| !cx.sources.iter().any(|known| Arc::ptr_eq(known, it));
            let source = source.take().filter(is_new);
            cx.sources.extend(source);
        }
        cx.number = run.number;
        cx.after_stream = run.after_stream;
        cx.appendable = mem::take(&mut run.appendable);
        cx.oversight = run.oversight.clone();
        cx.trace = run.trace.take();
        if let Some((flow, bindings)) = run.part.take() {
            cx.segments = &self.segments;
            return self.start_and_place(&self.flows[flow], bindings, &run, is_detached, cx);
        }

        let given = Vec::from_iter(run.inputs.iter().map(|(name, input)| (*name, input.shape())));
        self.with_suitable_graph(&given, |graph, mut bindings| {
            let mut own = cx.fork(graph.segments);
            let started =
                self.start_and_place(graph.flow, &mut bindings, &run, is_detached, &mut own);
            let Ok(mut in_flight) = started else {
                // Another variant may be tried, which must find everything as it was.
                self.undo(own);
                return started;
            };
            cx.lock = own.lock;
            cx.backups = own.backups;
            if let Some(work) = &mut in_flight.work {
                work.variant = graph.variant.map(|it| it.clone() as Arc<dyn Any + Send + Sync>);
            }
            Ok(in_flight)
        })
    }

    /// Starts a flow, with each output on its way to where `run` wants it.
    fn start_and_place<'e>(
        &'e self,
        flow: &Flow,
        bindings: &mut Bindings,
        run: &Run,
        is_detached: bool,
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<InFlight<D>> {
        let inputs = run.inputs.iter().map(|(_, input)| input.clone()).collect();
        let mut in_flight = self.start_flow(flow, bindings, inputs, &run.kept, cx)?;
        let outputs = || in_flight.outputs.iter().zip(&run.kept);
        let for_host = outputs().filter(|(_, kept)| !**kept);
        cx.oversight.reserve(for_host.map(|(it, _)| byte_len(it.dtype(), it.shape())).sum())?;

        let is_misplaced = outputs().any(|(output, kept)| output.on_device().is_some() != *kept);
        // A caller who waits anyway has its memory written only by a run that has succeeded.
        if is_misplaced || !(is_detached || run.destinations.is_empty()) {
            let place = |(output, kept): (AnyTensor, &bool)| match kept {
                true => self.on_device(output, cx).map(AnyTensor::Device),
                false => self.on_host(output, cx).map(AnyTensor::Host),
            };
            let placed = in_flight.finish()?.into_iter().zip(&run.kept).map(place);
            in_flight = InFlight::finished(placed.collect::<Result<_>>()?);
        }
        for (position, destination) in &run.destinations {
            let name = &flow.signature.outputs[*position].name;
            let output = in_flight.outputs[*position].on_device().expect("it is kept").clone();
            if (output.dtype(), output.shape()) != (destination.dtype(), destination.shape()) {
                let message =
                    format!("output `{name}` is {output:?}, and cannot go into {destination:?}");
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            let work = match &mut in_flight.work {
                Some(work) => work,
                none => none.insert(self.start_copying(0, 0, cx)?),
            };
            self.queue_join(work, &[output], destination)?;
        }
        // If nothing was queued, an output may be an input that is still being written.
        cx.sources.drain(..).try_for_each(|source| source.land().map_err(Error::of_source))?;
        cx.after.drain(..).for_each(|flight| _ = flight.land());
        Ok(in_flight)
    }
}
