//! Runs a graph in stages, with several iterations under way at once.
//!
//! Stages on one device share an engine, so they run on the same frames, plans and recordings as a
//! session does. The thread that calls [`Feed::run`] does all the queueing.

mod changes;
mod cut;
mod feed;
mod iteration;
mod lanes;
mod schedule;
mod turn;

use streamloom_device_api::{Device, DeviceInfo};
use streamloom_graph::flow::Register;
use streamloom_graph::stages::{self, Home};
use streamloom_graph::{Bindings, Graph, Signature, Tensor, Variable};

pub use self::cut::Stages;
use self::feed::Calls;
pub use self::feed::{Feed, Progress, Stopped};
use self::lanes::Lanes;
pub use self::turn::{Fence, Turn};
use crate::engine::Engine;
use crate::{Config, Error, ErrorKind, Listener, Result, Stats};

/// A graph in stages, on one device or several.
///
/// Stage `s` of iteration `i` follows stage `s - 1` of that iteration and stage `s` of the one before.
/// Everything else may overlap, up to the pipeline's depth.
pub struct Pipeline {
    ring: Box<dyn Erased>,
}

/// A [`Ring`] whose devices' type is erased.
trait Erased: Send {
    fn layout(&self) -> &Layout;
    fn engines(&self) -> Vec<&dyn crate::engine::Erased>;
    fn run(&mut self, calls: Calls<'_>) -> Result<Progress, Stopped>;
}

/// What a pipeline knows of its graph.
struct Layout {
    signature: Signature,
    stages: Vec<Stage>,
    registers: usize,
    outputs: Vec<Register>,
    variables: Vec<Home>,
    depth: usize,
    listeners: Vec<std::sync::Arc<dyn Listener>>,
}

impl Layout {
    /// Checks the inputs of an iteration, and gives the symbols their values.
    fn bind(&self, inputs: &[Tensor]) -> Result<Bindings> {
        let mut pairs = self.signature.inputs.iter().zip(inputs);
        if let Some((port, input)) = pairs.find(|(port, input)| port.dtype != input.dtype()) {
            let name = &port.name;
            let given = input.dtype();
            let taken = port.dtype;
            let message = format!("input `{name}` is {given}, but the model takes {taken}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(self.signature.bind(&inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?)
    }

    /// The last stage of earlier iterations on whose results `stage` may depend.
    fn last_followed(&self, stage: usize) -> usize {
        let mut last = stage;
        for (position, earlier) in self.stages.iter().enumerate() {
            if position <= last {
                last = earlier.follows.iter().copied().fold(last, usize::max);
            }
        }
        last
    }

    /// Finds a variable, and checks that it could hold `value`.
    fn home(&self, name: &str, value: Option<&Tensor>) -> Result<&Home> {
        let mut variables = self.signature.variables.iter().zip(&self.variables);
        let message = match (variables.find(|(variable, _)| variable.name == name), value) {
            (None, _) => format!("there is no variable called `{name}`"),
            (Some((Variable { initial: like, .. }, _)), Some(value))
                if (like.dtype(), like.shape()) != (value.dtype(), value.shape()) =>
            {
                format!("variable `{name}` is a {like:?}, and cannot be set to a {value:?}")
            }
            (Some((_, home)), _) => return Ok(home),
        };
        Err(Error::new(ErrorKind::Invalid, message))
    }
}

struct Stage {
    engine: usize,
    /// Its position among that engine's flows.
    flow: usize,
    /// Whether it can be queued without the host looking at any data.
    is_static: bool,
    inputs: Vec<Register>,
    outputs: Vec<Register>,
    /// For each output, whether it stays on the device.
    kept: Vec<bool>,
    /// The later stages whose previous iteration it follows.
    follows: Vec<usize>,
}

struct Ring<D: Device> {
    lanes: Lanes<D>,
    engines: Vec<Engine<D>>,
    layout: Layout,
    /// The number by which listeners will know the next iteration.
    next_run: u64,
}

impl<D: Device> Erased for Ring<D> {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn engines(&self) -> Vec<&dyn crate::engine::Erased> {
        self.engines.iter().map(|engine| engine as _).collect()
    }

    fn run(&mut self, calls: Calls<'_>) -> Result<Progress, Stopped> {
        schedule::run(self, calls)
    }
}

impl Pipeline {
    /// Cuts `graph` into `stages`, and loads each. `open` gives the device of an index, and is asked
    /// once for each that is used. Stages for which none is chosen go on `default_device`.
    #[doc(hidden)]
    pub fn new<D: Device>(
        graph: Graph,
        stages: &Stages,
        config: &Config,
        default_device: usize,
        mut open: impl FnMut(usize) -> Result<D>,
    ) -> Result<Self> {
        let mut indices = Vec::new();
        let mut places = Vec::new();
        for index in stages.placement(&graph, default_device)? {
            if !indices.contains(&index) {
                indices.push(index);
            }
            places.extend(indices.iter().position(|known| *known == index));
        }
        if indices.len() > 1 && config.allocator.is_some() {
            let message = "an allocator serves one device, and these stages are on several";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let devices = indices.into_iter().map(&mut open).collect::<Result<Vec<_>>>()?;
        let starts = stages.starts(&graph, devices[0].info(), config)?;
        let split = stages::split(&graph, &starts, &places)?;

        let mut graphs = vec![Vec::new(); devices.len()];
        let mut layout = Layout {
            signature: graph.into_signature(),
            stages: Vec::new(),
            registers: split.registers,
            outputs: split.outputs,
            variables: split.variables,
            depth: stages.depth.unwrap_or(places.len() + 1),
            listeners: config.listeners.clone(),
        };
        for (stage, engine) in split.stages.into_iter().zip(places) {
            let (outputs, kept) = stage.outputs.into_iter().unzip();
            layout.stages.push(Stage {
                engine,
                flow: graphs[engine].len(),
                is_static: stage.graph.is_static(),
                inputs: stage.inputs,
                outputs,
                kept,
                follows: stage.follows.into_iter().collect(),
            });
            graphs[engine].push(stage.graph);
        }
        let load = |(device, graphs)| Engine::for_stages(device, graphs, config);
        let engines = devices.into_iter().zip(graphs).map(load).collect::<Result<_>>()?;
        Ok(Self { ring: Box::new(Ring { lanes: Lanes::new(), engines, layout, next_run: 0 }) })
    }

    /// Starts putting a run together. `source` is asked for the inputs of iterations 0, 1 and so on,
    /// by name, and gives `None` at the end of its sequence.
    pub fn feed<'a, I, N>(
        &'a mut self,
        mut source: impl FnMut(u64) -> Result<Option<I>> + 'a,
    ) -> Feed<'a>
    where
        I: IntoIterator<Item = (N, Tensor)>,
        N: AsRef<str>,
    {
        let source = move |iteration, signature: &Signature| {
            source(iteration)?
                .map(|inputs| crate::inputs::arrange_required(signature, inputs))
                .transpose()
        };
        Feed::new(self, Box::new(source))
    }

    /// The number of stages.
    pub fn stages(&self) -> usize {
        self.ring.layout().stages.len()
    }

    /// The most iterations that are under way at once.
    pub fn depth(&self) -> usize {
        self.ring.layout().depth
    }

    /// The device that a stage runs on, if there is such a stage.
    pub fn device(&self, stage: usize) -> Option<&DeviceInfo> {
        Some(self.ring.engines()[self.ring.layout().stages.get(stage)?.engine].device())
    }

    /// A variable's value.
    pub fn variable(&self, name: &str) -> Result<Tensor> {
        let home = self.ring.layout().home(name, None)?;
        self.ring.engines()[home.device].variable(home.index)
    }

    /// Sets a variable to a value of its type and shape.
    pub fn set_variable(&mut self, name: &str, value: &Tensor) -> Result<()> {
        let home = self.ring.layout().home(name, Some(value))?;
        self.ring.engines()[home.device].set_variable(home.index, value)
    }

    /// What it has done and what it holds, for each device in the order of first use. Each stage of an
    /// iteration counts as a run.
    pub fn stats(&self) -> Vec<Stats> {
        self.ring.engines().into_iter().map(|engine| engine.stats()).collect()
    }

    /// Frees the memory that iterations have used. The weights and variables stay.
    pub fn trim(&mut self) {
        self.ring.engines().into_iter().for_each(|engine| engine.trim());
    }
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pipeline")
            .field("stages", &self.stages())
            .field("depth", &self.depth())
            .finish_non_exhaustive()
    }
}
