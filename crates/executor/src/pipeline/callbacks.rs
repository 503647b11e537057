//! The caller's functions, which a run calls.

use streamloom_graph::{Signature, Tensor};

use super::Turn;
use crate::{Outputs, Result};

pub(super) type Source<'a> = Box<dyn FnMut(u64, &Signature) -> Result<Option<Vec<Tensor>>> + 'a>;
pub(super) type Hook<'a> = Box<dyn FnMut(&mut Turn<'_>) -> Result<()> + 'a>;

/// The caller's part in a run.
pub(super) struct Callbacks<'a> {
    pub source: Source<'a>,
    pub count: u64,
    pub before: Option<Hook<'a>>,
    pub after: Option<Hook<'a>>,
    pub sink: Box<dyn FnMut(u64, Outputs) -> Result<()> + 'a>,
}
