//! Copies outside any plan: between the host, tensors on the device, and variables.

use std::sync::Arc;

use streamloom_device_api::{ByteRange, Device, Memory, Slice, Stream};
use streamloom_graph::{DType, Tensor};
use streamloom_plan::Staging;

use super::Engine;
use super::context::RunContext;
use crate::device_tensor::byte_len;
use crate::frame::Needs;
use crate::in_flight::{InFlight, Output, Work};
use crate::pool::TensorMemory;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Result};

impl<D: Device> Engine<D> {
    /// A tensor whose contents are yet to be written.
    pub(super) fn allocate(&self, dtype: DType, shape: Vec<usize>) -> Result<DeviceTensor> {
        let bytes = byte_len(dtype, &shape);
        self.allocate_within(bytes, dtype, shape)
    }

    /// The same, at the start of a buffer of at least `bytes`.
    pub(super) fn allocate_within(
        &self,
        bytes: u64,
        dtype: DType,
        shape: Vec<usize>,
    ) -> Result<DeviceTensor> {
        let buffer = self.pool.buffer(&self.heap, bytes)?;
        let address = buffer.memory.address();
        Ok(DeviceTensor { dtype, shape, address, buffer: Arc::new(buffer), source: None })
    }

    pub(super) fn slice<'t>(&self, tensor: &'t DeviceTensor) -> Result<Slice<'t, D::Memory>> {
        Ok(Slice::new(&*self.buffer_of(tensor)?.memory, 0, tensor.bytes())?)
    }

    pub(super) fn buffer_of<'t>(&self, tensor: &'t DeviceTensor) -> Result<&'t TensorMemory<D>> {
        let buffer = tensor.buffer.downcast_ref::<TensorMemory<D>>();
        buffer.filter(|buffer| buffer.belongs_to(&self.pool)).ok_or_else(|| foreign(tensor))
    }

    pub(super) fn on_host(&self, tensor: AnyTensor, cx: &mut RunContext<D>) -> Result<Tensor> {
        let tensor = match tensor {
            AnyTensor::Device(tensor) => self.start_download(&tensor, cx)?.finish()?.remove(0),
            on_host => on_host,
        };
        Ok(tensor.into_host())
    }

    pub(super) fn on_device(
        &self,
        tensor: AnyTensor,
        cx: &mut RunContext<D>,
    ) -> Result<DeviceTensor> {
        let tensor = match tensor {
            AnyTensor::Host(_) => self.start_upload(&tensor, cx)?.finish()?.remove(0),
            on_device => on_device,
        };
        Ok(tensor.into_device())
    }

    /// A frame for copies that pass this many bytes up and down, and that follow what `cx` must.
    pub(super) fn start_copying(
        &self,
        up: u64,
        down: u64,
        cx: &mut RunContext<D>,
    ) -> Result<Work<D>> {
        // A session's copies take turns with its runs, but a pipeline's go on beside them.
        let mut work = Work::on(match self.is_shared || up + down > 0 {
            true => self.lease(&Needs::to_copy(up, down))?,
            false => self.pool.courier(&self.heap)?,
        });
        cx.begin(&mut work)?;
        Ok(work)
    }

    pub(super) fn start_download(
        &self,
        tensor: &DeviceTensor,
        cx: &mut RunContext<D>,
    ) -> Result<InFlight<D>> {
        let memory = self.slice(tensor)?.memory();
        let mut work = self.start_copying(0, tensor.bytes(), cx)?;
        work.tensors.push(tensor.clone());
        // SAFETY: a tensor is written only by its source, which the work follows.
        unsafe { read(work, memory, tensor.dtype, tensor.shape.clone()) }
    }

    pub(super) fn start_upload(
        &self,
        tensor: &AnyTensor,
        cx: &mut RunContext<D>,
    ) -> Result<InFlight<D>> {
        let copy = self.allocate(tensor.dtype(), tensor.shape().to_vec())?;
        let to = self.slice(&copy)?;
        let staged = if matches!(tensor, AnyTensor::Host(_)) { copy.bytes() } else { 0 };
        let mut work = self.start_copying(staged, 0, cx)?;
        work.tensors.push(copy.clone());
        match tensor {
            // SAFETY: nothing else has the new tensor.
            AnyTensor::Host(tensor) => unsafe { write(&mut work, tensor, to.memory()) }?,
            AnyTensor::Device(tensor) => {
                let buffer = tensor.buffer.downcast_ref::<TensorMemory<D>>();
                let from =
                    Slice::new(&*buffer.ok_or_else(|| foreign(tensor))?.memory, 0, to.size())?;
                work.tensors.push(tensor.clone());
                // SAFETY: the same, and the work follows whatever writes the old one.
                unsafe { queue_copies(&mut work, [(from, to)]) }?;
            }
        }
        Ok(InFlight { work: Some(work), outputs: vec![Output::Tensor(copy.into())] })
    }

    /// Adds to `work` the filling of `whole`, which nothing else uses meanwhile, with `parts` one after another.
    pub(super) fn queue_join(
        &self,
        work: &mut Work<D>,
        parts: &[DeviceTensor],
        whole: &DeviceTensor,
    ) -> Result<()> {
        let memory = self.slice(whole)?.memory();
        let mut copies = Vec::new();
        let mut offset = 0;
        for part in parts {
            copies.push((self.slice(part)?, Slice::new(memory, offset, part.bytes())?));
            offset += part.bytes();
        }
        work.tensors.extend(parts.iter().chain([whole]).cloned());
        // SAFETY: the parts are written only by earlier work, and the caller answers for the whole.
        unsafe { queue_copies(work, copies) }
    }
}

fn foreign(tensor: &DeviceTensor) -> Error {
    Error::new(ErrorKind::Invalid, format!("{tensor:?} belongs to another session"))
}

/// Ends `work` with a copy to the host of the tensor at the start of `memory`.
///
/// # Safety
///
/// Every write to the memory is ordered against the work.
pub(super) unsafe fn read<D: Device>(
    mut work: Work<D>,
    memory: &D::Memory,
    dtype: DType,
    shape: Vec<usize>,
) -> Result<InFlight<D>> {
    let len = byte_len(dtype, &shape);
    if len > 0 {
        let staging = work.lease.frame().own(Staging::DOWNLOAD).clone();
        let copy = (Slice::new(memory, 0, len)?, Slice::new(&staging, 0, len)?);
        // SAFETY: the caller's promise, and the frame is the work's alone.
        unsafe { queue_copies(&mut work, [copy]) }?;
    }
    let place = ByteRange { slot: Staging::DOWNLOAD, offset: 0, len };
    Ok(InFlight { work: Some(work), outputs: vec![Output::Staged { dtype, shape, place }] })
}

/// Adds to `work` a copy of `tensor` to the start of `memory`.
///
/// # Safety
///
/// Every other use of the memory is ordered against the work, which has not used its staging yet.
pub(super) unsafe fn write<D: Device>(
    work: &mut Work<D>,
    tensor: &Tensor,
    memory: &D::Memory,
) -> Result<()> {
    let len = tensor.as_bytes().len() as u64;
    // A frame that stages nothing has no memory for it.
    if len == 0 {
        return Ok(());
    }
    let staging = work.lease.frame().upload().clone();
    // SAFETY: the caller's promise, and the frame is the work's alone.
    unsafe {
        staging.write(&[(0, tensor.as_bytes())])?;
        queue_copies(work, [(Slice::new(&staging, 0, len)?, Slice::new(memory, 0, len)?)])
    }
}

/// # Safety
///
/// Every access that conflicts with the copies is ordered against the work.
pub(super) unsafe fn queue_copies<'a, D: Device>(
    work: &mut Work<D>,
    copies: impl IntoIterator<Item = (Slice<'a, D::Memory>, Slice<'a, D::Memory>)>,
) -> Result<()> {
    let stream = work.stream();
    for (from, to) in copies.into_iter().filter(|(from, _)| from.size() > 0) {
        // SAFETY: the caller's promise.
        unsafe { stream.copy(from, to) }?;
    }
    Ok(stream.flush()?)
}
