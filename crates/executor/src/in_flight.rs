//! Work that has been queued, and how its results are taken once it is over.

use std::any::Any;
use std::sync::Arc;

use streamloom_device_api::{ByteRange, Device, Memory, Stream};
use streamloom_graph::{DType, Tensor};
use streamloom_plan::Staging;

use crate::flight::AnyFlight;
use crate::observe::Observer;
use crate::oversight::Oversight;
use crate::pool::Lease;
use crate::{AnyTensor, DeviceTensor, Error, Result};

/// The results of something that has been started.
pub(crate) struct InFlight<D: Device> {
    /// What the device has yet to do for them, if anything.
    pub work: Option<Work<D>>,
    pub outputs: Vec<Output>,
}

/// A result that may not be there yet.
#[derive(Clone)]
pub(crate) enum Output {
    /// On the host, or in a tensor on the device that the work may still be writing.
    Tensor(AnyTensor),
    /// The work leaves it in its frame's staging.
    Staged { dtype: DType, shape: Vec<usize>, place: ByteRange },
}

/// What has been queued on one frame.
pub(crate) struct Work<D: Device> {
    /// First, so that after an error it waits for the streams before the rest is dropped.
    pub lease: Lease<D>,
    pub observer: Option<Observer<D>>,
    /// That of its plan, which tells what the status words mean.
    pub staging: Option<Arc<Staging>>,
    /// The tensors that it reads and writes, and the variant of the graph whose weights it does.
    pub tensors: Vec<DeviceTensor>,
    pub variant: Option<Arc<dyn Any + Send + Sync>>,
    /// The flights whose outputs it takes. It fails if any of them does.
    pub sources: Vec<Arc<dyn AnyFlight>>,
    /// The branches that it lies in, the innermost first.
    pub branches: Vec<Arc<str>>,
    pub oversight: Oversight,
    /// Whether the frame's last event has been recorded after it.
    is_marked: bool,
}

impl Output {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Tensor(tensor) => tensor.dtype(),
            Self::Staged { dtype, .. } => *dtype,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Tensor(tensor) => tensor.shape(),
            Self::Staged { shape, .. } => shape,
        }
    }

    pub fn on_device(&self) -> Option<&DeviceTensor> {
        if let Self::Tensor(tensor) = self { tensor.as_device() } else { None }
    }

    /// For a result of work that has been finished.
    pub fn into_tensor(self) -> AnyTensor {
        let Self::Tensor(tensor) = self else { unreachable!("finishing takes what is staged") };
        tensor
    }
}

impl<D: Device> InFlight<D> {
    /// Results that are there already.
    pub fn finished(outputs: Vec<AnyTensor>) -> Self {
        Self { work: None, outputs: outputs.into_iter().map(Output::Tensor).collect() }
    }

    /// Waits for it, and gives its frame back.
    pub fn finish(self) -> Result<Vec<AnyTensor>> {
        let Some(mut work) = self.work else {
            return Ok(self.outputs.into_iter().map(Output::into_tensor).collect());
        };
        let branches = std::mem::take(&mut work.branches);
        let results = work.finish(self.outputs);
        results.map_err(|error| branches.iter().fold(error, |error, name| error.in_node(name)))
    }
}

impl<D: Device> Work<D> {
    /// Nothing is queued yet.
    pub fn on(lease: Lease<D>) -> Self {
        Self {
            lease,
            observer: None,
            staging: None,
            tensors: Vec::new(),
            variant: None,
            sources: Vec::new(),
            branches: Vec::new(),
            oversight: Oversight::default(),
            is_marked: false,
        }
    }

    /// The stream on which it ends.
    pub fn stream(&mut self) -> &mut D::Stream {
        &mut self.lease.frame().streams[0]
    }

    /// An event after all of it. Nothing more is queued once this has been asked for.
    pub fn end(&mut self) -> Result<&D::Event> {
        let (stream, end) = self.lease.frame().ending();
        if !self.is_marked {
            stream.record(end)?;
            self.is_marked = true;
        }
        Ok(end)
    }

    /// Waits for what has been queued so far, and says whether that has given right results. An outer
    /// error is the device's, after which the frame is of no more use.
    pub fn wait(&mut self) -> Result<Result<()>> {
        let frame = self.lease.frame();
        // Stream 0 ends after all the others, but a timer wants each one synchronised.
        let waited = if self.observer.is_some() { frame.streams.len() } else { 1 };
        frame.streams[..waited].iter_mut().try_for_each(Stream::synchronize)?;

        let place = self.staging.as_ref().map(|it| it.status);
        let mut status = vec![0; place.map_or(0, |it| it.len as usize)];
        place.map_or(Ok(()), |place| self.read(place, &mut status))?;
        let verdict = self.oversight.check_wanted().and_then(|()| {
            self.sources.iter().try_for_each(|source| source.land().map_err(Error::of_source))?;
            Ok(self.staging.as_ref().map_or(Ok(()), |staging| staging.check(&status))?)
        });
        Ok(verdict)
    }

    /// Reads from the staging, once the work is over.
    fn read(&mut self, place: ByteRange, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the work is over, and the frame is still its alone.
        Ok(unsafe { self.lease.frame().own(place.slot).read(&mut [(place.offset, bytes)]) }?)
    }

    fn finish(mut self, outputs: Vec<Output>) -> Result<Vec<AnyTensor>> {
        let verdict = self.wait()?;
        if self.oversight.abandoned.is_some() {
            for stream in &mut self.lease.frame().streams {
                // SAFETY: without a flag, nothing is skipped.
                unsafe { stream.skip_kernels_when(None) };
            }
        }
        let take = |output| match output {
            Output::Tensor(tensor) => Ok(tensor),
            Output::Staged { dtype, shape, place } => {
                Tensor::filled_by(dtype, shape, |bytes| self.read(place, bytes)).map(Into::into)
            }
        };
        let results = match verdict {
            Ok(()) => Ok(outputs.into_iter().map(take).collect::<Result<_>>()?),
            Err(error) => Err(error),
        };
        // Whoever waits for the frame may need the tensors' memory too.
        self.tensors.clear();
        self.lease.give_back();
        let results = results?;
        self.observer.as_ref().map_or(Ok(()), Observer::add_to_trace)?;
        Ok(results)
    }
}
