use std::time::Duration;

/// What a session has done, and what it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Runs that were issued command by command. Where shapes or paths depend on data, each static
    /// stretch of a run counts as one.
    pub issued_runs: u64,
    /// Runs that replayed a recording.
    pub replayed_runs: u64,
    /// The host's time in handing all those runs to the device.
    pub submit_time: Duration,
    /// Plans made, each for one shape or for a range of them.
    pub plans: u64,
    /// Plans held now.
    pub cached_plans: usize,
    /// Variants of the graph held now, for inputs that broke what was assumed at load.
    pub variants: usize,
    /// Kernels compiled from source.
    pub compiles: u64,
    /// Kernels whose alternatives were timed. One whose winner was in the cache does not count.
    pub tuned_kernels: u64,
    /// Plans recorded for replay, counting once for each frame.
    pub recordings: u64,
    /// Replays whose recording was first given other sizes or tensors.
    pub updates: u64,
    /// Recordings that failed. Their plans run without replay.
    pub failed_recordings: u64,
    /// Frames held now: one for each run that has been under way at the same time.
    pub frames: usize,
    /// How many times memory has been allocated for a frame or a tensor. A warm run adds none.
    pub allocations: u64,
    /// Bytes of weights, variables, arenas, staging and tensors held now.
    pub device_bytes: u64,
    /// The most that those have been.
    pub peak_device_bytes: u64,
}
