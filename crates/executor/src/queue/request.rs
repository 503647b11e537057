use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Instant;

use streamloom_graph::Tensor;

use crate::oversight::Reserve;

/// The inputs of one run.
#[derive(Clone)]
pub struct Request {
    pub(super) inputs: Vec<(String, Tensor)>,
    pub(super) deadline: Option<Instant>,
    pub(super) reserve: Option<Arc<Reserve>>,
}

// A request never changes once it is made, so a panic cannot leave it half done.
impl UnwindSafe for Request {}
impl RefUnwindSafe for Request {}

impl Request {
    /// A request with these inputs, by name.
    pub fn new(inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>) -> Self {
        let inputs = inputs.into_iter().map(|(name, tensor)| (name.as_ref().into(), tensor));
        Self { inputs: inputs.collect(), deadline: None, reserve: None }
    }

    /// Answers it with [`Error::Expired`](super::Error::Expired) if its run has not begun by then. This
    /// also ends a wait for room.
    #[must_use]
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Lets `reserve` bound the memory of the answer. Its run calls it with the bytes that its outputs
    /// need at least, before it allocates them on the host, and fails with any error that it returns. It
    /// may be called several times, last with the size of all the outputs. It must not block.
    #[must_use]
    pub fn reserve_outputs(
        self,
        reserve: impl Fn(u64) -> crate::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { reserve: Some(Arc::new(reserve)), ..self }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("inputs", &self.inputs)
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}
