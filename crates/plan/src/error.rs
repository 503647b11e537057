use crate::Violation;

/// A result whose error comes from planning.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The graph, the shapes or the options make no sense.
    #[error("{0}")]
    Invalid(String),
    /// They make sense, but this device cannot serve them.
    #[error("{0}")]
    Unsupported(String),
    /// Even on one stream, a run needs more memory than it may have.
    #[error("a run at this shape needs {needed} bytes, and the memory budget leaves it {allowed}")]
    #[non_exhaustive]
    OverBudget {
        /// The bytes of the smallest plan's arena and staging.
        needed: u64,
        /// The bytes allowed.
        allowed: u64,
    },
    /// The planner made a program that the verifier rejects. This is a fault in Streamloom.
    #[error("the planner made an unsound program, which is a bug: {0}")]
    Unsound(Box<Violation>),
}

impl From<streamloom_graph::Error> for Error {
    fn from(error: streamloom_graph::Error) -> Self {
        match error {
            streamloom_graph::Error::Unsupported(text) => Self::Unsupported(text),
            other => Self::Invalid(other.to_string()),
        }
    }
}

/// Names the node whose kernel an error concerns.
pub(crate) fn at_node(label: &str) -> impl Fn(streamloom_graph::Error) -> Error {
    move |error| match Error::from(error) {
        Error::Unsupported(text) => {
            Error::Unsupported(format!("cannot run node `{label}`: {text}"))
        }
        other => Error::Invalid(format!("cannot run node `{label}`: {other}")),
    }
}
