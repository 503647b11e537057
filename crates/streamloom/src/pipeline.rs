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

use streamloom_device_api::Device;
use streamloom_executor::Config;
pub use streamloom_executor::pipeline::{Feed, Fence, Pipeline, Progress, Stages, Stopped, Turn};

use crate::backend::WithDevice;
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
    pub fn open(self, backend: Backend) -> Result<Pipeline> {
        let first = self.stages.placement(&self.graph, self.default_device)?[0];
        backend.open(first, self.threads, self)
    }
}

impl WithDevice for Load<'_> {
    type Output = Pipeline;

    fn with<D: Device>(self, first: D) -> Result<Pipeline> {
        let (name, mut first) = (first.info().backend, Some(first));
        let open = |index| match first.take() {
            Some(device) => Ok(device),
            None if name == Backend::Cuda.name() => {
                let device = Backend::Cuda.open(index, self.threads, Keep)?;
                Ok(*device.downcast().expect("a backend has one type of device"))
            }
            None => Err(Error::new(
                ErrorKind::Unsupported,
                format!("the {name} backend cannot copy between devices; put every stage on one"),
            )),
        };
        Pipeline::new(self.graph, self.stages, self.config, self.default_device, open)
    }
}

/// Hands the device back.
struct Keep;

impl WithDevice for Keep {
    type Output = Box<dyn Any>;

    fn with<D: Device>(self, device: D) -> Result<Box<dyn Any>> {
        Ok(Box::new(device))
    }
}
