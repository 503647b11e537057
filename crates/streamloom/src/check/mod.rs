//! Finding the first node whose result is not finite, or differs from the CPU backend's.
//!
//! ```
//! use streamloom::graph::Builder;
//! use streamloom::{DType, Session, Tensor};
//!
//! let mut g = Builder::new();
//! let x = g.input("x", DType::F32, [2])?;
//! let centred = g.name("centre").map([x], |[x]| x - 2.0)?;
//! let root = g.name("root").map([centred], |[x]| x.sqrt())?;
//! let y = g.name("double").map([root], |[x]| x * 2.0)?;
//! g.output("y", y)?;
//!
//! let report = Session::builder().check(g.finish(), [("x", Tensor::new([2], vec![1.0f32, 6.0])?)], None)?;
//! let finding = report.finding.unwrap();
//! assert_eq!(finding.node, "root");
//! assert_eq!(finding.inputs[0].1.finite, Some([-1.0, 4.0]));
//! # Ok::<(), streamloom::Error>(())
//! ```

mod search;
mod values;

use std::fmt;

use streamloom_executor::{Config, arrange};

use self::search::Search;
pub use self::values::Range;
use crate::graph::Graph;
use crate::{Backend, DeviceInfo, Error, Result, SessionBuilder, Tensor};

/// What a check did, and what it found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The device that was checked.
    pub device: DeviceInfo,
    /// How many nodes the inputs reach. A branch or a loop counts as one.
    pub nodes: usize,
    /// If results were compared with the CPU backend's, the relative L2 error that they were allowed.
    pub tolerance: Option<f64>,
    /// Why the CPU backend could not run the model, if it was needed and could not.
    pub not_compared: Option<Error>,
    /// The first node that is wrong, if any is.
    pub finding: Option<Finding>,
}

/// A node whose result is wrong.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    /// Its name.
    pub node: String,
    /// Its ONNX operator, or for a graph that was built in Rust, its kind.
    pub operator: String,
    /// The name of the result.
    pub value: String,
    /// What the result holds.
    pub range: Range,
    /// What is wrong with that.
    pub problem: Problem,
    /// The name and the range of each of the node's inputs.
    pub inputs: Vec<(String, Range)>,
    /// Whether it is right when every value is stored, so that the fault is in a kernel which fuses it with others.
    pub only_when_fused: bool,
}

/// What is wrong with a result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Problem {
    /// It holds a NaN or an infinity, as it does on the CPU if that was compared.
    NotFinite,
    /// It is not what the CPU backend gives.
    Differs {
        /// The relative L2 error.
        error: f64,
        /// What it holds there.
        on_the_cpu: Range,
    },
}

impl SessionBuilder {
    /// Runs `graph` on these inputs, and [finds](crate::check) the first node whose result is not finite, or differs
    /// from the CPU backend's by a relative L2 error over `tolerance`. By default that is 1e-3, or 5e-2 if anything is
    /// rounded to 16 bits or fewer.
    ///
    /// The graph is loaded several times, with inner values among its outputs. So it needs a compiler, and not
    /// [precompiled](Self::precompiled) kernels.
    pub fn check(
        &self,
        graph: Graph,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
        tolerance: Option<f64>,
    ) -> Result<Report> {
        self.check_nothing_is_carried("a check")?;
        let inputs = arrange(graph.signature(), inputs)?;
        let inputs = Vec::from_iter(inputs.into_iter().map(|(port, it)| (port.name.clone(), it)));
        let given = Vec::from_iter(inputs.iter().map(|(name, it)| (name.as_str(), it.shape())));
        let mut builder = self.clone();
        builder.config.precompiled = None;
        // Every run must draw the same numbers, and be on the same device.
        builder.random_seed.get_or_insert(0);
        let device = builder.build(graph.clone())?.device().clone();
        builder.backend = device.backend.parse()?;
        Search::new(&builder, &device, graph.suited_to(&given)?, &inputs, tolerance).run(device)
    }

    /// With the same packs and seed, and none of the options that are a device's.
    fn on_the_cpu(&self) -> Self {
        let mut builder = self.clone().backend(Backend::Cpu).device(0);
        builder.config = Config::default();
        builder.config.max_trips = self.config.max_trips;
        builder
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, operator, value, range, .. } = self;
        let fused =
            if self.only_when_fused { ", but only when it is fused with other nodes" } else { "" };
        write!(f, "node     `{node}` ({operator}) ")?;
        match &self.problem {
            Problem::NotFinite => write!(f, "is not finite{fused}\nresult   {value}: {range}")?,
            Problem::Differs { error, on_the_cpu } => {
                writeln!(
                    f,
                    "differs from the CPU backend's by a relative error of {error:.2e}{fused}"
                )?;
                write!(f, "result   {value}: {range}\non cpu   {value}: {on_the_cpu}")?;
            }
        }
        self.inputs.iter().try_for_each(|(name, range)| write!(f, "\ninput    {name}: {range}"))
    }
}
