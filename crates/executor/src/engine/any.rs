//! What sessions and pipelines ask of an engine, whatever the type of its device.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use streamloom_device_api::{Device, DeviceInfo, Memory};
use streamloom_graph::{DType, Given, Signature, Tensor};
use streamloom_plan::{Placement, Plan, Planner};

use super::context::RunContext;
use super::variants::Variants;
use super::{Engine, RunRequest};
use crate::device_tensor::byte_len;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Result, Stats, Trace};

/// An [`Engine`] whose device's type is erased.
pub(crate) trait AnyEngine: Send + Sync {
    fn device(&self) -> &DeviceInfo;
    fn signature(&self) -> &Signature;
    fn plan(&self, given: &Given) -> Result<Arc<Plan>>;
    fn run(&self, request: RunRequest) -> Result<(Vec<AnyTensor>, Option<Trace>)>;
    fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor>;
    fn download(&self, tensor: &DeviceTensor) -> Result<Tensor>;
    /// # Safety
    ///
    /// As for [`Session::borrow`](crate::Session::borrow).
    unsafe fn borrow(&self, address: u64, dtype: DType, shape: Vec<usize>) -> Result<DeviceTensor>;
    fn variable(&self, index: usize) -> Result<Tensor>;
    /// `value` has the variable's type and shape.
    fn set_variable(&self, index: usize, value: &Tensor) -> Result<()>;
    fn frame_budget(&self) -> u64;
    fn stats(&self) -> Stats;
    fn trim(&self);
    fn reload_kernels(&self);
}

impl<D: Device> AnyEngine for Engine<D> {
    fn device(&self) -> &DeviceInfo {
        &self.info
    }

    fn signature(&self) -> &Signature {
        &self.flows[0].signature
    }

    fn plan(&self, given: &Given) -> Result<Arc<Plan>> {
        self.with_suitable_graph(given, |flow, segments, bindings| {
            let ([segment], 1) = (segments, flow.actions.len()) else {
                return Err(Error::new(ErrorKind::Unsupported, Planner::NOT_STATIC));
            };
            let Signature { inputs, outputs, .. } = segment.planner.signature();
            let placement = Placement {
                inputs_on_device: vec![false; inputs.len()],
                outputs_on_device: vec![false; outputs.len()],
            };
            Ok(self.exact_plan(segment, &segment.key(&bindings, placement))?.compiled.plan.clone())
        })
    }

    fn run(&self, request: RunRequest) -> Result<(Vec<AnyTensor>, Option<Trace>)> {
        self.run_request(request)
    }

    fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        self.on_device(tensor.clone().into(), &mut RunContext::new(0))
    }

    fn download(&self, tensor: &DeviceTensor) -> Result<Tensor> {
        self.on_host(tensor.clone().into(), &mut RunContext::new(0))
    }

    unsafe fn borrow(&self, address: u64, dtype: DType, shape: Vec<usize>) -> Result<DeviceTensor> {
        let bytes = byte_len(dtype, &shape);
        // SAFETY: the caller's promise.
        let memory = unsafe { self.heap.device.borrow_memory(address, bytes, Box::new(())) }?;
        Ok(DeviceTensor {
            dtype,
            shape,
            address: memory.address(),
            buffer: Arc::new(self.pool.borrowed(memory)),
        })
    }

    fn variable(&self, index: usize) -> Result<Tensor> {
        let like = &self.flows[0].signature.variables[index].initial;
        let _lock = self.restored_variables()?;
        self.read(&self.variables[index], like.dtype(), like.shape(), &mut RunContext::new(0))
    }

    fn set_variable(&self, index: usize, value: &Tensor) -> Result<()> {
        let _lock = self.restored_variables()?;
        self.write(value, &self.variables[index], &mut RunContext::new(0))
    }

    fn frame_budget(&self) -> u64 {
        self.options.frame_budget.unwrap_or(u64::MAX)
    }

    fn stats(&self) -> Stats {
        let counters = &self.counters;
        let usage = self.pool.usage();
        let mut cached_plans = 0;
        self.for_each_segment(|segment| cached_plans += segment.plans.len() + segment.ranges.len());
        Stats {
            issued_runs: counters.issued.load(Relaxed),
            replayed_runs: counters.replayed.load(Relaxed),
            submit_time: Duration::from_nanos(counters.submit_ns.load(Relaxed)),
            plans: counters.plans.load(Relaxed),
            cached_plans,
            variants: self.variants.as_ref().map_or(0, Variants::len),
            compiles: self.kernels.compiles(),
            tuned_kernels: counters.tuned.load(Relaxed),
            recordings: counters.recordings.load(Relaxed),
            updates: counters.updates.load(Relaxed),
            failed_recordings: counters.failed_recordings.load(Relaxed),
            frames: usage.frames,
            allocations: usage.allocations,
            device_bytes: self.fixed_bytes + usage.bytes,
            peak_device_bytes: self.fixed_bytes + usage.peak_bytes,
        }
    }

    fn trim(&self) {
        self.pool.trim();
    }

    fn reload_kernels(&self) {
        self.kernels.reload();
        self.for_each_segment(|segment| {
            segment.plans.clear();
            segment.ranges.clear();
        });
        self.pool.forget_recordings();
    }
}
