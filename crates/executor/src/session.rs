use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use streamloom_device_api::{Device, DeviceInfo};
use streamloom_graph::{Graph, Signature, Tensor};
use streamloom_plan::Plan;

use crate::engine::{Engine, Erased};
use crate::listener::tell;
use crate::{Config, Error, ErrorKind, Listener, Outputs, Result, Trace};

/// A graph on a device, ready to run at any shape from any number of threads.
pub struct Session {
    engine: Box<dyn Erased>,
    listeners: Vec<Arc<dyn Listener>>,
    next_run: AtomicU64,
}

/// What a session has done, and what it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Runs that were issued command by command.
    pub issued_runs: u64,
    /// Runs that replayed a recording.
    pub replayed_runs: u64,
    /// The host's time in handing all those runs to the device.
    pub submit_time: Duration,
    /// Plans made.
    pub plans: u64,
    /// Plans held now.
    pub cached_plans: usize,
    /// Kernels compiled from source.
    pub compiles: u64,
    /// Plans recorded for replay, counting once for each frame.
    pub recordings: u64,
    /// Recordings that failed. Their plans run without replay.
    pub failed_recordings: u64,
    /// Frames held now: one for each run that has been under way at the same time.
    pub frames: usize,
    /// Bytes of weights, arenas and staging held now.
    pub device_bytes: u64,
    /// The most that those have been.
    pub peak_device_bytes: u64,
}

/// Puts things that are named after a graph's inputs in the order of those inputs.
pub fn arrange<T>(
    signature: &Signature,
    named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
) -> Result<Vec<T>> {
    let ports = &signature.inputs;
    let refuse = |fault: String| {
        let takes: Vec<String> = ports.iter().map(ToString::to_string).collect();
        let takes = if takes.is_empty() { "no inputs".into() } else { takes.join(", ") };
        Error::new(ErrorKind::Invalid, format!("{fault}; the model takes {takes}"))
    };
    let mut found: Vec<Option<T>> = ports.iter().map(|_| None).collect();
    for (name, value) in named {
        let name = name.as_ref();
        let position = ports.iter().position(|port| port.name == name);
        let position =
            position.ok_or_else(|| refuse(format!("there is no input called `{name}`")))?;
        if found[position].replace(value).is_some() {
            return Err(refuse(format!("input `{name}` is given twice")));
        }
    }
    let given = found.into_iter().zip(ports);
    given
        .map(|(value, port)| {
            value.ok_or_else(|| refuse(format!("input `{}` is missing", port.name)))
        })
        .collect()
}

impl Session {
    /// Fuses `graph` for `device`, and uploads its weights.
    pub fn new<D: Device>(device: D, graph: Graph, config: &Config) -> Result<Self> {
        let engine = Box::new(Engine::new(device, graph, config)?);
        Ok(Self { engine, listeners: config.listeners.clone(), next_run: AtomicU64::new(0) })
    }

    /// The device.
    pub fn device(&self) -> &DeviceInfo {
        self.engine.device()
    }

    /// What the graph takes and gives.
    pub fn signature(&self) -> &Signature {
        self.engine.signature()
    }

    /// The plan for inputs of these shapes, with its kernels compiled.
    pub fn plan(
        &self,
        shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Arc<Plan>> {
        let shapes = arrange(self.signature(), shapes)?;
        self.engine
            .plan(&self.signature().bind(&shapes.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    /// Runs once, and waits for the outputs. If `traced`, it also times each kernel.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
        traced: bool,
    ) -> Result<(Outputs, Option<Trace>)> {
        let run = self.next_run.fetch_add(1, Ordering::Relaxed);
        let _span = tracing::info_span!("run", run).entered();
        let inputs = arrange(self.signature(), inputs);
        tell(&self.listeners, |listener| listener.run_started(run));
        let result = inputs.and_then(|inputs| self.run_arranged(run, &inputs, traced));
        tell(&self.listeners, |listener| listener.run_finished(run, result.as_ref().err()));
        result
    }

    fn run_arranged(
        &self,
        run: u64,
        inputs: &[Tensor],
        traced: bool,
    ) -> Result<(Outputs, Option<Trace>)> {
        let signature = self.signature();
        if let Some((port, input)) =
            signature.inputs.iter().zip(inputs).find(|(port, input)| port.dtype != input.dtype())
        {
            let message = format!(
                "input `{}` is {}, but the model takes {}",
                port.name,
                input.dtype(),
                port.dtype
            );
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let bindings = signature.bind(&inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        let (outputs, trace) = self.engine.run(run, &bindings, inputs, traced)?;
        Ok((
            Outputs(signature.outputs.iter().map(|port| port.name.clone()).zip(outputs).collect()),
            trace,
        ))
    }

    /// What it has done, and what it holds.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Frees the frames that no run is using.
    pub fn trim(&self) {
        self.engine.trim();
    }
}
