//! Runs a graph in stages, with several iterations under way at once.
//!
//! Stages on one device share an engine, and are submitted to it as a session's runs
//! are. The thread that calls [`Feed::run`] does all the queueing.
//!
//! ```text
//! time -->
//! iteration 0   stage 0 | stage 1 | stage 2
//! iteration 1           | stage 0 | stage 1 | stage 2
//! iteration 2                     | stage 0 | stage 1 | stage 2
//! ```

mod callbacks;
mod changes;
mod cut;
mod feed;
mod iteration;
mod layout;
mod progress;
mod schedule;
mod turn;

use streamloom_device_api::{Device, DeviceInfo};

use streamloom_graph::stages;
use streamloom_graph::{Graph, Signature, Tensor};

pub use self::cut::Stages;
pub use self::feed::Feed;
use self::layout::{Layout, Stage};
pub use self::progress::{Progress, Stopped};
pub use self::turn::{Fence, Turn};
use crate::engine::{AnyEngine, Engine, Job};
use crate::{Config, Error, ErrorKind, Pending, Result, Stats};

/// A graph in stages, on one device or several.
///
/// Stage `s` of iteration `i` follows stage `s - 1` of that iteration and stage `s` of the one before.
/// Everything else may overlap, up to the pipeline's depth.
pub struct Pipeline {
    layout: Layout,
    /// One for each device.
    engines: Vec<Box<dyn AnyEngine>>,
    /// The number by which listeners will know the next iteration.
    next_run: u64,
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
        let load =
            |(device, graphs)| Ok(Box::new(Engine::for_stages(device, graphs, config)?) as _);
        let engines = devices.into_iter().zip(graphs).map(load).collect::<Result<_>>()?;
        Ok(Self { layout, engines, next_run: 0 })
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
        self.layout.stages.len()
    }

    /// The most iterations that are under way at once.
    pub fn depth(&self) -> usize {
        self.layout.depth
    }

    /// The device that a stage runs on, if there is such a stage.
    pub fn device(&self, stage: usize) -> Option<&DeviceInfo> {
        Some(self.engines[self.layout.stages.get(stage)?.engine].device())
    }

    /// A variable's value.
    pub fn variable(&self, name: &str) -> Result<Tensor> {
        let home = self.layout.home(name, None)?;
        let job = Job::GetVariable(home.index);
        let pending = Pending::of(&*self.engines[home.device], job, Vec::new(), None)?;
        Ok(pending.results()?.remove(0).into_host())
    }

    /// Sets a variable to a value of its type and shape.
    pub fn set_variable(&mut self, name: &str, value: &Tensor) -> Result<()> {
        let home = self.layout.home(name, Some(value))?;
        let job = Job::SetVariable(home.index, value.clone());
        Pending::of(&*self.engines[home.device], job, Vec::new(), None)?.results().map(drop)
    }

    /// What it has done and what it holds, for each device in the order of first use. Each stage of an
    /// iteration counts as a run.
    pub fn stats(&self) -> Vec<Stats> {
        self.engines.iter().map(|engine| engine.stats()).collect()
    }

    /// Frees the memory that iterations have used. The weights and variables stay.
    pub fn trim(&mut self) {
        self.engines.iter().for_each(|engine| engine.trim());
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
