use std::any::Any;
use std::fmt;
use std::sync::Arc;

use streamloom_graph::{DType, Tensor};

use crate::flight::AnyFlight;

/// A dense, row-major array in a session's device memory. It is immutable, and cheap to clone.
///
/// It can be an input of any later run of the same session, so that data such as a decoder's cache
/// never passes through the host. Its memory is reused once the last clone is dropped.
#[derive(Clone)]
pub struct DeviceTensor {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) address: Option<u64>,
    /// A `TensorMemory` of the session's type of device.
    pub(crate) buffer: Arc<dyn Any + Send + Sync>,
    /// The run that writes it, if it was taken from one that had not been waited for.
    pub(crate) source: Option<Arc<dyn AnyFlight>>,
}

impl DeviceTensor {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The address of the first element, on CUDA and the CPU. It may be read while the tensor lives.
    pub fn address(&self) -> Option<u64> {
        self.address
    }

    pub(crate) fn bytes(&self) -> u64 {
        byte_len(self.dtype, &self.shape)
    }

    pub(crate) fn buffer_id(&self) -> BufferId {
        BufferId(Arc::as_ptr(&self.buffer).addr())
    }
}

/// Tells a tensor's buffer from those of all other tensors that are alive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BufferId(usize);

/// Saturates, so that an absurd shape fails as an allocation does.
pub(crate) fn byte_len(dtype: DType, shape: &[usize]) -> u64 {
    shape.iter().fold(dtype.size() as u64, |len, size| len.saturating_mul(*size as u64))
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTensor({}{:?})", self.dtype, self.shape)
    }
}

/// A tensor on the host or on the device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AnyTensor {
    /// On the host.
    Host(Tensor),
    /// On the device.
    Device(DeviceTensor),
}

impl AnyTensor {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Host(tensor) => tensor.dtype(),
            Self::Device(tensor) => tensor.dtype(),
        }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(tensor) => tensor.shape(),
            Self::Device(tensor) => tensor.shape(),
        }
    }

    pub(crate) fn as_device(&self) -> Option<&DeviceTensor> {
        if let Self::Device(tensor) = self { Some(tensor) } else { None }
    }

    /// For the result of a download.
    pub(crate) fn into_host(self) -> Tensor {
        let Self::Host(tensor) = self else { unreachable!("{self:?} was downloaded") };
        tensor
    }

    /// For the result of an upload.
    pub(crate) fn into_device(self) -> DeviceTensor {
        let Self::Device(tensor) = self else { unreachable!("{self:?} was uploaded") };
        tensor
    }
}

impl From<Tensor> for AnyTensor {
    fn from(tensor: Tensor) -> Self {
        Self::Host(tensor)
    }
}

impl From<DeviceTensor> for AnyTensor {
    fn from(tensor: DeviceTensor) -> Self {
        Self::Device(tensor)
    }
}
