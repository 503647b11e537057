//! Gives each command a stream and a place in it.

mod chains;
mod list;
mod serial;
mod simulate;
mod waits;

use streamloom_device_api::Command;

use crate::hazards::CommandId;
use crate::workload::Workload;
use crate::{Error, KernelInfo, Partition, Result};

pub(crate) use serial::{StaticPlan, peak_live_bytes};
pub(crate) use simulate::{Timeline, critical_path_us, simulate};
pub(crate) use waits::Waits;

/// Commands spread over streams.
#[derive(Clone, Debug)]
pub(crate) struct MultiStreamPlan {
    /// Every command, each after its dependencies. A stream runs its own in this order.
    pub order: Vec<CommandId>,
    /// The stream of each command.
    pub stream_of: Vec<usize>,
    pub streams: usize,
}

impl From<&StaticPlan> for MultiStreamPlan {
    fn from(serial: &StaticPlan) -> Self {
        Self { order: serial.order.clone(), stream_of: vec![0; serial.order.len()], streams: 1 }
    }
}

impl MultiStreamPlan {
    /// Kernels go where the partition says. Copies and fills go with a kernel that they serve.
    pub fn partitioned(
        workload: &Workload,
        serial: &StaticPlan,
        partition: &Partition,
    ) -> Result<Self> {
        let mut streams = vec![None; serial.order.len()];
        let kernels = serial
            .order
            .iter()
            .filter(|command| matches!(workload.commands[**command].command, Command::Launch(_)));
        for (index, &id) in kernels.enumerate() {
            let label = &*workload.commands[id].label;
            let time_us = workload.commands[id].estimate.time_us;
            let stream = (partition.assign)(&KernelInfo { index, label, time_us });
            if stream >= partition.count {
                return Err(Error::Invalid(format!(
                    "the partition puts kernel `{label}` on stream {stream}, but its streams are 0 to {}",
                    partition.count - 1
                )));
            }
            streams[id] = Some(stream);
            workload.dependencies[id]
                .iter()
                .for_each(|earlier| _ = streams[*earlier].get_or_insert(stream));
        }
        let of_source = |id: CommandId| streams[*workload.dependencies[id].last()?];
        let stream_of = (0..streams.len())
            .map(|id| streams[id].or_else(|| of_source(id)).unwrap_or(0))
            .collect();
        Ok(Self { order: serial.order.clone(), stream_of, streams: partition.count })
    }
}
