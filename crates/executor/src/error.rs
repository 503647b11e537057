use streamloom_device_api as device;

/// A result whose error is Streamloom's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. The message names the cause, and says what to do where it can.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Cause,
}

/// What the engine may yet do something about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Final,
    /// The inputs only broke an assumption, so a variant of the graph may take them.
    Unforeseen,
    /// A precompiled file lacks a kernel, and there is no compiler. The inputs tell why.
    MissingKernel,
}

/// The kinds of [`Error`]. After any but [`DeviceLost`](Self::DeviceLost), a session is still usable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A model, an input or an option is wrong.
    Invalid,
    /// It is sound, but Streamloom or this device cannot serve it.
    Unsupported,
    /// A file cannot be read or written.
    Io,
    /// A backend cannot be used on this machine.
    Unavailable,
    /// The device, or the memory budget, has too little memory.
    OutOfMemory,
    /// A call to the device's driver or compiler failed.
    Device,
    /// The device is unusable until every session on it is dropped.
    DeviceLost,
    /// Streamloom caught a fault of its own. Please report it.
    Internal,
}

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: Cause::Final }
    }

    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn is_unforeseen(&self) -> bool {
        self.cause == Cause::Unforeseen
    }

    /// Says that this failure to find a compiler came of a kernel that was not precompiled.
    pub(crate) fn for_a_missing_kernel(self) -> Self {
        Self { cause: Cause::MissingKernel, ..self }
    }

    /// If a kernel was missing, says `why` first.
    pub(crate) fn explained(self, why: impl FnOnce() -> String) -> Self {
        match self.cause {
            Cause::MissingKernel => Self::new(self.kind, format!("{} ({})", why(), self.message)),
            _ => self,
        }
    }

    /// Says that it is that of another run, whose output was an input of this one.
    pub(crate) fn of_source(self) -> Self {
        const PREFACE: &str = "an input comes from a run that failed: ";
        // The failure may have passed down a long chain of runs.
        let cause = self.message.trim_start_matches(PREFACE);
        Self::new(self.kind, format!("{PREFACE}{cause}"))
    }

    /// Says that it arose in a branch or loop.
    pub(crate) fn in_node(self, name: &str) -> Self {
        Self { message: format!("in node `{name}`: {}", self.message), ..self }
    }
}

impl From<streamloom_graph::Error> for Error {
    fn from(error: streamloom_graph::Error) -> Self {
        let is_unforeseen = matches!(error, streamloom_graph::Error::Unforeseen(_));
        let cause = if is_unforeseen { Cause::Unforeseen } else { Cause::Final };
        Self { cause, ..streamloom_plan::Error::from(error).into() }
    }
}

impl From<streamloom_plan::Error> for Error {
    fn from(error: streamloom_plan::Error) -> Self {
        let kind = match error {
            streamloom_plan::Error::Invalid(_) => ErrorKind::Invalid,
            streamloom_plan::Error::Unsupported(_) => ErrorKind::Unsupported,
            streamloom_plan::Error::OverBudget { .. } => ErrorKind::OutOfMemory,
            _ => ErrorKind::Internal,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<device::Error> for Error {
    fn from(error: device::Error) -> Self {
        let kind = match error {
            device::Error::Unavailable(_) => ErrorKind::Unavailable,
            device::Error::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            device::Error::Unsupported(_) => ErrorKind::Unsupported,
            device::Error::Invalid(_) => ErrorKind::Invalid,
            device::Error::Lost(_) => ErrorKind::DeviceLost,
            _ => ErrorKind::Device,
        };
        Self::new(kind, error.to_string())
    }
}
