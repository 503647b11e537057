//! Messages about a faulty pack, which gain their place on the way up: pack, variant, field.

use std::fmt::Display;

use streamloom_graph::Error;

/// Returns a formatted message as the error, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use ensure;

/// A result whose error is a message that does not yet say where the fault lies.
pub(crate) type Checked<T> = Result<T, String>;

/// Puts `place` before a message.
pub(crate) fn at(place: impl Display) -> impl FnOnce(String) -> String {
    move |why| format!("{place}: {why}")
}

/// Puts `place` before an error, which stays unsupported if it was.
pub(crate) fn within(place: impl Display) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Unsupported(why) => Error::Unsupported(format!("{place}: {why}")),
        other => Error::Invalid(format!("{place}: {other}")),
    }
}
