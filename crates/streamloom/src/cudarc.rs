//! Runs on the slices and streams of a program that uses `cudarc`, with no `unsafe` and no copy to the host.
//!
//! ```no_run
//! use cudarc::driver::CudaContext;
//! use streamloom::{Backend, Session};
//!
//! let stream = CudaContext::new(0)?.new_stream()?;
//! let x = stream.clone_htod(&[1.0f32, 2.0, 3.0])?;
//! let mut y = stream.alloc_zeros::<f32>(3)?;
//!
//! let session = Session::builder().backend(Backend::Cuda).load("model.onnx")?;
//! session.call_after(&stream)?.input("x", x.as_view(), [3])?.output("y", y.as_view_mut(), [3])?.run()?;
//! println!("{:?}", stream.clone_dtoh(&y)?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Streamloom uses cudarc 0.19 with `dynamic-loading`, so your program cannot have it link the driver.

use std::sync::Arc;

use ::cudarc::driver::sys::CUstreamCaptureStatus;
use ::cudarc::driver::{CudaStream, CudaView, CudaViewMut, DeviceSlice, DriverError, SyncOnDrop};

use crate::{AnyTensor, Call, Element, Error, ErrorKind, Outputs, Result, Session};

/// A run that is being put together. It borrows its slices until the run is over.
#[must_use = "nothing happens until `run`"]
pub struct StreamCall<'a> {
    session: &'a Session,
    stream: &'a CudaStream,
    call: Call<'a>,
    /// When dropped, each tells cudarc that a slice has been used.
    uses: Vec<SyncOnDrop<'a>>,
}

impl Session {
    /// Starts putting together a run that follows, on the device, the work queued on `stream`. That must
    /// be a stream of the primary context of the session's GPU.
    pub fn call_after<'a>(&'a self, stream: &'a CudaStream) -> Result<StreamCall<'a>> {
        let device = self.device();
        let Some(ordinal) = device.cuda_ordinal else {
            let message = format!("the {} backend cannot use a CUDA stream", device.backend);
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let context = stream.context();
        if context.ordinal() != ordinal {
            let given = context.ordinal();
            return invalid(format!(
                "the stream is on GPU {given}, but the session is on GPU {ordinal}"
            ));
        }
        if !context.is_primary() {
            return invalid("the stream is not in the primary context; use `CudaContext::new`");
        }
        Ok(StreamCall { session: self, stream, call: self.call(), uses: Vec::new() })
    }
}

impl<'a> StreamCall<'a> {
    /// Gives `view` as an input, dense and row-major. The run follows the last write to it, on any stream.
    pub fn input<T: Element>(
        mut self,
        name: &str,
        view: CudaView<'a, T>,
        shape: impl Into<Vec<usize>>,
    ) -> Result<Self> {
        let shape = shape.into();
        self.check_view(name, &view, &shape)?;
        let (address, usage) = view.view_ptr(self.stream);
        self.uses.push(usage);
        // SAFETY: the view has this many elements, in the session's context. The tensor never leaves `self`,
        // which borrows the view, so no write to it can be queued meanwhile. `view_ptr` has put earlier
        // writes before the stream, which the run follows.
        let tensor = unsafe { self.session.borrow(address, T::DTYPE, shape) }?;
        self.call = self.call.input(name, tensor);
        Ok(self)
    }

    /// Gives an input as [`Call::input`] does: from the host, or as one of the session's own tensors.
    pub fn tensor(mut self, name: &str, tensor: impl Into<AnyTensor>) -> Self {
        self.call = self.call.input(name, tensor);
        self
    }

    /// Puts an output, which must have this shape, into `view`. The run follows every earlier use of it.
    pub fn output<T: Element>(
        mut self,
        name: &str,
        view: CudaViewMut<'a, T>,
        shape: impl Into<Vec<usize>>,
    ) -> Result<Self> {
        let shape = shape.into();
        self.check_view(name, &view, &shape)?;
        let (address, usage) = view.view_ptr_mut(self.stream);
        self.uses.push(usage);
        // SAFETY: as in `input`. This borrow is exclusive, and `view_ptr_mut` has put earlier reads before
        // the stream too, so nothing else uses the memory during the run.
        unsafe {
            let destination = self.session.borrow(address, T::DTYPE, shape)?;
            self.call = self.call.output_into(name, &destination);
        }
        Ok(self)
    }

    /// Runs, and waits, so any work may then use the slices. Gives the outputs that went into none, on the host.
    pub fn run(self) -> Result<Outputs> {
        let Self { stream, call, uses, .. } = self;
        // This also reports a wait that failed in `view_ptr`, which cudarc keeps for its next call.
        let capture = stream.capture_status().map_err(driver_error)?;
        if capture != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
            return invalid("a run cannot follow a stream that is being captured");
        }
        // SAFETY: the stream is borrowed, so it is live, and `call_after` checked its context.
        let call = unsafe { call.after_stream(stream.cu_stream().expose_provenance() as u64) };
        let outputs = call.run();
        drop(uses);
        // An output that is just an input would be the tensor over its view, and must not outlive the borrow.
        Ok(outputs?.without_device_tensors())
    }

    fn check_view<T>(&self, name: &str, view: &impl DeviceSlice<T>, shape: &[usize]) -> Result<()> {
        // Each `CudaContext` orders only its own slices, even where two stand for one GPU.
        if !Arc::ptr_eq(view.stream().context(), self.stream.context()) {
            return invalid(format!("the slice for `{name}` is not of the stream's `CudaContext`"));
        }
        let len = view.len();
        if shape.iter().fold(1, |count: usize, size| count.saturating_mul(*size)) != len {
            return invalid(format!(
                "the slice for `{name}` has {len} elements, but the shape {shape:?}"
            ));
        }
        Ok(())
    }
}

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::new(ErrorKind::Invalid, message))
}

fn driver_error(error: DriverError) -> Error {
    Error::new(ErrorKind::Device, format!("cudarc: {error}"))
}
