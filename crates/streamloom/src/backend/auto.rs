//! How [`Backend::Auto`] chooses.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use streamloom_device_api::Dialect;

use crate::graph::Graph;
use crate::{Backend, DType, DeviceClass, DeviceInfo, Error, ErrorKind, Result};

/// A backend, and its best device.
pub(super) struct Choice {
    pub backend: Backend,
    device: DeviceInfo,
}

/// The best backend that is not among `refused`. A software device is slower than the CPU backend,
/// so it is the last resort.
pub(super) fn choose(refused: &[Backend]) -> Result<Choice> {
    let mut software: Option<Choice> = None;
    let mut reasons = Vec::new();
    for &backend in Backend::ALL.iter().filter(|backend| !refused.contains(backend)) {
        // Here wgpu has only Vulkan's devices to offer. Starting it also looks for a display, and
        // where there is none, Mesa's device selection prints an error.
        if backend == Backend::Wgpu
            && cfg!(target_os = "linux")
            && software.is_some()
            && !has_gpu(Backend::Vulkan)
        {
            continue;
        }
        match backend.devices().map(|devices| devices.into_iter().next()) {
            Ok(Some(device)) if device.class == DeviceClass::Software => {
                software.get_or_insert(Choice { backend, device });
            }
            Ok(Some(device)) => return Ok(Choice { backend, device }),
            Ok(None) => {}
            Err(error) => {
                // A GPU that is too old for the Vulkan backend is lost only if wgpu refuses it too.
                let witness = match backend {
                    Backend::Cuda => Some(Backend::Cuda),
                    Backend::Wgpu if !refused.contains(&Backend::Vulkan) => Some(Backend::Vulkan),
                    _ => None,
                };
                if witness.is_some_and(has_gpu) {
                    warn_once(format!("there is a GPU, but {backend} cannot use it: {error}"));
                }
                tracing::info!("passing over {backend}: {error}");
                reasons.push(format!("{backend}: {error}"));
            }
        }
    }
    software.ok_or_else(|| {
        let message = format!("no backend has a device. {}", reasons.join(". "));
        Error::new(ErrorKind::Unavailable, message)
    })
}

/// Calls `load` with the first backend from `choose` whose device has the 64-bit types that the
/// graph computes with.
///
/// Only loading shows that: most int64 values of a model are sizes, which never reach a kernel.
pub(super) fn load<T>(
    graph: Graph,
    choose: impl Fn(&[Backend]) -> Result<Choice>,
    load: impl Fn(Backend, Graph) -> Result<T>,
) -> Result<T> {
    let mut refused = Vec::new();
    let mut choice = choose(&refused)?;
    // A copy of the graph keeps its weights alive, so none is made unless it may be needed.
    while may_lack_a_type(&choice.device, &graph) {
        let refusal = match load(choice.backend, graph.clone()) {
            Err(error) if error.kind() == ErrorKind::Unsupported => error,
            outcome => return outcome,
        };
        refused.push(choice.backend);
        let Ok(next) = choose(&refused) else { return Err(refusal) };
        warn_once(format!(
            "{} cannot run the model, so {} is tried: {refusal}",
            choice.backend, next.backend
        ));
        choice = next;
    }
    load(choice.backend, graph)
}

fn may_lack_a_type(device: &DeviceInfo, graph: &Graph) -> bool {
    let may_lack = |dtype| match dtype {
        DType::I64 | DType::U64 => !device.limits.int64,
        // Even where WGSL has the type, it lacks some of its functions.
        DType::F64 => device.dialect == Dialect::Wgsl,
        _ => false,
    };
    // The nodes of branches and loops are not among the graph's own.
    let has_bodies = !graph.is_static();
    has_bodies && may_lack(DType::F64) || graph.nodes().iter().any(|node| may_lack(node.dtype))
}

/// Whether the backend's driver shows signs of a GPU, usable or not.
fn has_gpu(backend: Backend) -> bool {
    match backend {
        #[cfg(feature = "cuda")]
        Backend::Cuda => streamloom_backend_cuda::has_gpu(),
        #[cfg(feature = "vulkan")]
        Backend::Vulkan => streamloom_backend_vulkan::has_gpu(),
        _ => false,
    }
}

/// The choice is made anew for each session, and its reasons are worth hearing only once.
pub(super) fn warn_once(message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_new = SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone());
    if is_new {
        tracing::warn!("{message}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Session;
    use crate::graph::Builder;

    /// The backend that gets a graph which squares values of `dtype`, if `backends` are present and
    /// only CUDA has 64-bit types.
    fn chosen(backends: &[Backend], dtype: DType) -> Result<Backend> {
        let describe = |backend| match backend {
            Backend::Cuda => DeviceInfo::h100(),
            _ => {
                let mut device = DeviceInfo::webgpu();
                device.limits.int64 = false;
                device.limits.float64 = false;
                device
            }
        };
        let choose = |refused: &[Backend]| {
            let left = backends.iter().find(|backend| !refused.contains(backend));
            let &backend = left.ok_or(Error::new(ErrorKind::Unavailable, "none is left"))?;
            Ok(Choice { backend, device: describe(backend) })
        };
        let mut g = Builder::new();
        let x = g.input("x", dtype, [streamloom_graph::Dim::from(4)])?;
        let y = g.map([x], |[x]| x * x)?;
        g.output("y", y)?;
        load(g.finish(), choose, |backend, graph| {
            Session::builder().plan_for(&describe(backend), graph, [("x", [4])]).map(|_| backend)
        })
    }

    #[test]
    fn a_device_that_lacks_a_type_is_passed_over_only_for_a_model_that_needs_it() {
        let backends = [Backend::Vulkan, Backend::Wgpu, Backend::Cuda];
        assert_eq!(chosen(&backends, DType::F32), Ok(Backend::Vulkan));
        assert_eq!(chosen(&backends, DType::I64), Ok(Backend::Cuda));
        assert_eq!(chosen(&backends, DType::F64), Ok(Backend::Cuda));
    }

    #[test]
    fn if_no_device_has_the_type_the_error_names_it() {
        let error = chosen(&[Backend::Vulkan], DType::I64).unwrap_err();
        assert!(error.to_string().contains("it computes with int64"), "{error}");
    }
}
