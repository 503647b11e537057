//! Running a graph in stages, with several iterations under way at once.
//!
//! ```
//! use streamloom::graph::Builder;
//! use streamloom::pipeline::Stages;
//! use streamloom::{DType, Session, Tensor};
//!
//! let mut g = Builder::new();
//! let x = g.input("x", DType::F32, [0; 0])?;
//! let doubled = g.map([x], |[x]| x * 2.0)?;
//! g.next_stage();
//! let y = g.map([doubled], |[doubled]| doubled + 1.0)?;
//! g.output("y", y)?;
//!
//! let mut pipeline = Session::builder().pipeline(g.finish(), &Stages::marked())?;
//! let mut results = Vec::new();
//! pipeline.feed(|i| Ok(Some([("x", Tensor::scalar(i as f32))]))).count(3).run(|_, outputs| {
//!     results.push(outputs["y"].as_slice::<f32>()?[0]);
//!     Ok(())
//! })?;
//! assert_eq!(results, [1.0, 3.0, 5.0]);
//! # Ok::<(), streamloom::Error>(())
//! ```

use std::any::Any;

use streamloom_executor::Config;
pub use streamloom_executor::pipeline::{Feed, Fence, Pipeline, Progress, Stages, Stopped, Turn};

use crate::device::{Device, WithDevice};
use crate::graph::Graph;
use crate::{Backend, Error, ErrorKind, Result};

/// A pipeline that is about to be loaded.
pub(crate) struct Load<'a> {
    pub graph: Graph,
    pub stages: &'a Stages,
    pub config: &'a Config,
    pub default_device: usize,
    pub threads: Option<u32>,
}

impl Load<'_> {
    pub fn on_backend(self, backend: Backend) -> Result<Pipeline> {
        backend.open_with_threads(self.first_device()?, self.threads, self)?
    }

    pub fn on_given<D: Device>(self, devices: impl IntoIterator<Item = D>) -> Result<Pipeline> {
        let mut devices = Vec::from_iter(devices.into_iter().map(Some));
        let count = devices.len();
        let mut take = |index: usize| {
            devices.get_mut(index).and_then(Option::take).ok_or_else(|| {
                let message =
                    format!("a stage is on device {index}, but {count} devices are given");
                Error::new(ErrorKind::Invalid, message)
            })
        };
        let first = take(self.first_device()?)?;
        self.on(first, take)
    }

    fn first_device(&self) -> Result<usize> {
        Ok(self.stages.placement(&self.graph, self.default_device)?[0])
    }

    /// `first` is the device of the first stage, and `other` gives the rest by index.
    fn on<D: Device>(
        self,
        first: D,
        mut other: impl FnMut(usize) -> Result<D>,
    ) -> Result<Pipeline> {
        let backend = first.info().backend;
        let crosses_devices = first.info().limits.crosses_devices;
        let mut first = Some(first);
        let open = |index| match first.take() {
            Some(device) => Ok(device),
            None if crosses_devices => other(index),
            None => Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "the {backend} backend cannot copy between devices; put every stage on one"
                ),
            )),
        };
        Pipeline::new(self.graph, self.stages, self.config, self.default_device, open)
    }
}

impl WithDevice for Load<'_> {
    type Output = Result<Pipeline>;

    fn with<D: Device>(self, first: D) -> Result<Pipeline> {
        // The user may have asked for `Auto`, so only the device tells its backend.
        let backend: Backend = first.info().backend.parse()?;
        let threads = self.threads;
        self.on(first, |index| {
            let device = backend.open_with_threads(index, threads, Keep)?;
            Ok(*device.downcast().expect("a backend has one type of device"))
        })
    }
}

/// Hands the device back.
struct Keep;

impl WithDevice for Keep {
    type Output = Box<dyn Any>;

    fn with<D: Device>(self, device: D) -> Box<dyn Any> {
        Box::new(device)
    }
}
