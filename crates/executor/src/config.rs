use std::path::PathBuf;
use std::sync::Arc;

use streamloom_plan::{Options, Profile, Provider, Streams};

use crate::{Allocator, Error, ErrorKind, Listener, Result};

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
    /// Who is asked for kernels before the built-in ones, in order.
    pub providers: Vec<Arc<dyn Provider>>,
    /// Who supplies device memory in place of the driver.
    pub allocator: Option<Arc<dyn Allocator>>,
    /// The folder in which compiled kernels outlive the process, if any.
    pub kernel_cache: Option<PathBuf>,
    /// The most trips that one loop may make.
    pub max_trips: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            streams: Streams::Auto,
            profile: None,
            replay: true,
            memory_budget: None,
            listeners: Vec::new(),
            providers: Vec::new(),
            allocator: None,
            kernel_cache: crate::kernels::default_directory(),
            max_trips: 1_000_000,
        }
    }
}

impl Config {
    /// The planner's options for a model with this many bytes of weights and variables.
    pub fn options(&self, weights: u64) -> Result<Options> {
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
