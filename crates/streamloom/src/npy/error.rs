use crate::{Error, ErrorKind};

pub(super) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// Says in which file or entry `error` arose.
pub(super) fn within(place: &str, error: &Error) -> Error {
    Error::new(error.kind(), format!("{place}: {error}"))
}
