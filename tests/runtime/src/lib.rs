//! What the tests of whole graphs and models share.
//!
//! A test whose backend or files are absent is reported as ignored. The absence of a backend that
//! `STREAMLOOM_TEST_REQUIRE` lists is a failure instead.

mod tensors;
mod trials;
mod zoo;

pub use tensors::{check_close, relative_error, seeded, values};
pub use trials::{
    BACKENDS, Outcome, is_full, is_present, on_every_backend, path_from, run, slow, trial, when,
};
pub use zoo::{Case, MODELS, TOLERANCE, has_zoo};

/// Runs the examples of the manual's page on graphs.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/graphs.md")]
struct Manual;
