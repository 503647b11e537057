use std::ops::Index;

use streamloom_graph::Tensor;

use crate::{AnyTensor, DeviceTensor};

/// The results of a run, by name and in the model's order. Indexing and iterating give those on the host.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    host: Vec<(String, Tensor)>,
    device: Vec<(String, DeviceTensor)>,
}

impl PartialEq for Outputs {
    /// Tensors on the device are equal only if they are clones of one another.
    fn eq(&self, other: &Self) -> bool {
        self.host == other.host
            && self.device.len() == other.device.len()
            && self.device.iter().zip(&other.device).all(|((name, tensor), (other_name, other))| {
                name == other_name && std::sync::Arc::ptr_eq(&tensor.buffer, &other.buffer)
            })
    }
}

impl Outputs {
    pub(crate) fn new(named: impl IntoIterator<Item = (String, AnyTensor)>) -> Self {
        let mut outputs = Self::default();
        for (name, tensor) in named {
            match tensor {
                AnyTensor::Host(tensor) => outputs.host.push((name, tensor)),
                AnyTensor::Device(tensor) => outputs.device.push((name, tensor)),
            }
        }
        outputs
    }

    /// The output called `name`, if the run kept it on the device.
    pub fn on_device(&self, name: &str) -> Option<&DeviceTensor> {
        self.device.iter().find(|(known, _)| known == name).map(|(_, tensor)| tensor)
    }

    /// Lets go of the outputs on the device.
    #[doc(hidden)]
    pub fn without_device_tensors(self) -> Self {
        Self { host: self.host, device: Vec::new() }
    }

    /// The output called `name`.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|(known, _)| *known == name).map(|(_, tensor)| tensor)
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.host.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}

/// # Panics
///
/// If no output has this name.
impl Index<&str> for Outputs {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("no output is called `{name}`: {:?}", self.host))
    }
}

impl IntoIterator for Outputs {
    type Item = (String, Tensor);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.host.into_iter()
    }
}
