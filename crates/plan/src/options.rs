use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use streamloom_kernel::Picks;

use crate::Profile;

/// The most streams that a plan may use.
pub const MAX_STREAMS: usize = 256;

/// The picks for each [class](crate::Tunable::class) of kernel. One that is not listed makes its own choices.
pub type Winners = HashMap<String, Picks>;

/// How to plan.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// How kernels are assigned to streams.
    pub streams: Streams,
    /// The most bytes of arena and staging that one run may take. To stay within it, the planner
    /// gives up concurrency before it gives up.
    pub frame_budget: Option<u64>,
    /// Measured times, which take the place of modelled ones for the kernels that they cover.
    pub profile: Option<Profile>,
    /// What tuning has picked, in place of the kernels' own choices.
    pub winners: Arc<Winners>,
    /// Which inputs and outputs are on the device.
    pub placement: Placement,
}

/// For each input and output, whether it is on the device. Those not listed pass through the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// The inputs.
    pub inputs_on_device: Vec<bool>,
    /// The outputs.
    pub outputs_on_device: Vec<bool>,
    /// Whether it is run many times on the same tensors with no wait between, as a loop's body is. It then
    /// uses even small ones where they lie, and [keeps its status](crate::Staging::lasting_status).
    pub repeats: bool,
}

impl Placement {
    pub(crate) fn has_input(&self, position: usize) -> bool {
        self.inputs_on_device.get(position) == Some(&true)
    }

    pub(crate) fn has_output(&self, position: usize) -> bool {
        self.outputs_on_device.get(position) == Some(&true)
    }
}

/// How kernels are assigned to streams. No choice changes a single bit of the results.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Streams {
    /// One stream, unless more are predicted to be clearly faster.
    #[default]
    Auto,
    /// At most this many, filled by a scheduler that puts the critical path first. One stream is
    /// ordered for low peak memory.
    AtMost(usize),
    /// As many as it takes for every two independent kernels to be on different streams, with the
    /// fewest waits that allow that.
    Full,
    /// The caller's own choice. See [`Streams::custom`].
    Custom(Partition),
}

impl Streams {
    /// Uses `count` streams, and asks `assign` which of them each kernel goes on. Any answer below
    /// `count` is safe: the planner adds the waits.
    pub fn custom(
        count: usize,
        assign: impl Fn(&KernelInfo<'_>) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self::Custom(Partition { count, assign: Arc::new(assign) })
    }
}

/// A function from kernel to stream.
#[derive(Clone)]
pub struct Partition {
    pub(crate) count: usize,
    pub(crate) assign: Arc<dyn Fn(&KernelInfo<'_>) -> usize + Send + Sync>,
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("count", &self.count).finish_non_exhaustive()
    }
}

/// A kernel that is about to be given a stream.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KernelInfo<'a> {
    /// Its position among the kernels, in the order in which one stream would run them.
    pub index: usize,
    /// The name of its product, convolution or pool, or else of the last node fused into it.
    pub label: &'a str,
    /// Its predicted time, in microseconds.
    pub time_us: f64,
}
