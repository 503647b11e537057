//! Copies outside any plan: between the host, tensors on the device, and variables.

use std::sync::Arc;

use streamloom_device_api::{Device, Memory, Slice, Stream};
use streamloom_graph::{DType, Tensor};

use super::Engine;
use super::context::RunContext;
use crate::device_tensor::byte_len;
use crate::frame::Needs;
use crate::pool::TensorMemory;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Result};

impl<D: Device> Engine<D> {
    /// A tensor whose contents are yet to be written.
    pub fn allocate(&self, dtype: DType, shape: Vec<usize>) -> Result<DeviceTensor> {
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
        Ok(DeviceTensor {
            dtype,
            shape,
            address: buffer.memory.address(),
            buffer: Arc::new(buffer),
        })
    }

    pub fn slice<'t>(&self, tensor: &'t DeviceTensor) -> Result<Slice<'t, D::Memory>> {
        Ok(Slice::new(&*self.buffer_of(tensor)?.memory, 0, tensor.bytes())?)
    }

    pub(super) fn buffer_of<'t>(&self, tensor: &'t DeviceTensor) -> Result<&'t TensorMemory<D>> {
        let buffer = tensor.buffer.downcast_ref::<TensorMemory<D>>();
        buffer.filter(|buffer| buffer.belongs_to(&self.pool)).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format!("{tensor:?} belongs to another session"))
        })
    }

    pub(super) fn on_host(&self, tensor: AnyTensor, cx: &mut RunContext<D>) -> Result<Tensor> {
        match tensor {
            AnyTensor::Host(tensor) => Ok(tensor),
            AnyTensor::Device(tensor) => {
                self.read(self.slice(&tensor)?.memory(), tensor.dtype, &tensor.shape, cx)
            }
        }
    }

    pub(super) fn on_device(
        &self,
        tensor: AnyTensor,
        cx: &mut RunContext<D>,
    ) -> Result<DeviceTensor> {
        match tensor {
            AnyTensor::Device(tensor) => Ok(tensor),
            AnyTensor::Host(tensor) => {
                let copy = self.allocate(tensor.dtype(), tensor.shape().to_vec())?;
                self.write(&tensor, self.slice(&copy)?.memory(), cx).map(|()| copy)
            }
        }
    }

    /// The tensor at the start of `memory`, which nothing writes meanwhile.
    pub(super) fn read(
        &self,
        memory: &D::Memory,
        dtype: DType,
        shape: &[usize],
        cx: &mut RunContext<D>,
    ) -> Result<Tensor> {
        let len = byte_len(dtype, shape);
        let mut lease = self.lease(&Needs::to_copy(0, len))?;
        let frame = lease.frame();
        let staging = frame.download().clone();
        self.copy(
            &mut frame.streams[0],
            [(Slice::new(memory, 0, len)?, Slice::new(&staging, 0, len)?)],
            cx,
        )?;
        let tensor = Tensor::filled_by(dtype, shape, |bytes| {
            // SAFETY: the copy is over, and the frame is still this caller's alone.
            unsafe { staging.read(&mut [(0, bytes)]) }.map_err(Error::from)
        });
        lease.give_back();
        tensor
    }

    /// Puts `tensor` at the start of `memory`, which nothing else uses meanwhile.
    pub(super) fn write(
        &self,
        tensor: &Tensor,
        memory: &D::Memory,
        cx: &mut RunContext<D>,
    ) -> Result<()> {
        let len = tensor.as_bytes().len() as u64;
        let mut lease = self.lease(&Needs::to_copy(len, 0))?;
        let frame = lease.frame();
        let staging = frame.upload().clone();
        // SAFETY: the frame is idle, and is this caller's alone.
        unsafe { staging.write(&[(0, tensor.as_bytes())]) }?;
        self.copy(
            &mut frame.streams[0],
            [(Slice::new(&staging, 0, len)?, Slice::new(memory, 0, len)?)],
            cx,
        )?;
        lease.give_back();
        Ok(())
    }

    /// Fills `whole`, which nothing else uses meanwhile, with `parts` one after another.
    pub(super) fn join(
        &self,
        parts: &[DeviceTensor],
        whole: &DeviceTensor,
        cx: &mut RunContext<D>,
    ) -> Result<()> {
        let memory = self.slice(whole)?.memory();
        let mut copies = Vec::new();
        let mut offset = 0;
        for part in parts {
            copies.push((self.slice(part)?, Slice::new(memory, offset, part.bytes())?));
            offset += part.bytes();
        }
        let mut lease = self.lease(&Needs::to_copy(0, 0))?;
        self.copy(&mut lease.frame().streams[0], copies, cx)?;
        lease.give_back();
        Ok(())
    }

    /// Makes copies with which nothing conflicts, and waits for them.
    pub(super) fn copy<'a>(
        &self,
        stream: &mut D::Stream,
        copies: impl IntoIterator<Item = (Slice<'a, D::Memory>, Slice<'a, D::Memory>)>,
        cx: &mut RunContext<D>,
    ) -> Result<()> {
        cx.begin(stream)?;
        for (from, to) in copies.into_iter().filter(|(from, _)| from.size() > 0) {
            // SAFETY: each caller says why nothing conflicts, and this waits for the copies.
            unsafe { stream.copy(from, to) }?;
        }
        Ok(stream.synchronize()?)
    }
}
