use std::sync::Arc;

use streamloom_plan::{Options, Profile, Streams, WeightSlot};

use crate::{Error, ErrorKind, Listener, Result};

/// How a session plans and runs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// How kernels are assigned to streams.
    pub streams: Streams,
    /// Measured kernel times to plan with.
    pub profile: Option<Profile>,
    /// Whether a shape that recurs is recorded and replayed.
    pub replay: bool,
    /// The most bytes of weights, arenas and staging.
    pub memory_budget: Option<u64>,
    /// Who hears of runs and kernels.
    pub listeners: Vec<Arc<dyn Listener>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            streams: Streams::Auto,
            profile: None,
            replay: true,
            memory_budget: None,
            listeners: Vec::new(),
        }
    }
}

impl Config {
    /// The planner's options for a model with these weights.
    pub fn options(&self, weights: &[WeightSlot]) -> Result<Options> {
        let weights: u64 = weights.iter().map(|slot| slot.bytes).sum();
        let left = |budget: u64| {
            budget.checked_sub(weights).ok_or_else(|| {
                Error::new(
                    ErrorKind::OutOfMemory,
                    format!("the weights take {weights} bytes, and the memory budget is {budget}"),
                )
            })
        };
        let mut options = Options::default();
        options.streams = self.streams.clone();
        options.profile.clone_from(&self.profile);
        options.frame_budget = self.memory_budget.map(left).transpose()?;
        Ok(options)
    }
}
