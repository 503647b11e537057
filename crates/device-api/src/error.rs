/// A result whose error comes from a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a device could not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The backend cannot be used on this machine. The text says what to install.
    #[error("{0}")]
    Unavailable(String),
    /// An allocation failed. The device is still usable.
    #[error("out of device memory: could not allocate {bytes} bytes")]
    OutOfMemory {
        /// The size that was asked for.
        bytes: u64,
    },
    /// The device's compiler rejected a kernel.
    #[error("kernel `{kernel}` does not compile: {log}")]
    Compile {
        /// The kernel's name.
        kernel: String,
        /// What the compiler said.
        log: String,
    },
    /// The request is sound, but this device cannot serve it.
    #[error("{0}")]
    Unsupported(String),
    /// The request breaks a rule of the device traits.
    #[error("{0}")]
    Invalid(String),
    /// A driver call failed. The device is still usable.
    #[error("{0}")]
    Driver(String),
    /// The device is unusable from now on. Everything pending, and every later call, gets this.
    #[error("the device is lost: {0}")]
    Lost(String),
}
