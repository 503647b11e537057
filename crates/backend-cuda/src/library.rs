//! Tables of functions from a shared library.
//!
//! cudarc supplies the declarations, but its own loader will not do: it cannot be pointed at a
//! file, it panics at the first call of a missing symbol, and it returns status codes as Rust
//! enums, which have no room for the codes of a newer library.

use std::ffi::OsStr;

use libloading::Library;

/// Loads a library for good. NVIDIA's libraries start threads and register exit handlers, so
/// unloading one is never safe.
pub(crate) fn load(name: impl AsRef<OsStr>) -> Result<&'static Library, String> {
    // SAFETY: NVIDIA's libraries may be loaded at any time, and from any thread.
    match unsafe { Library::new(name.as_ref()) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(std::error::Error::source(&error).unwrap_or(&error).to_string()),
    }
}

/// Declares a struct of C functions that return a status code. Each is checked at compile time
/// against its namesake in the cudarc module `$sys`.
macro_rules! functions {
    ($table:ident from $sys:ident { $($name:ident($($parameter:ty),* $(,)?);)+ }) => {
        #[allow(non_snake_case)]
        #[derive(Debug)]
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($parameter),*) -> u32,)+
        }

        impl $table {
            /// Looks up every function, or names one that is missing.
            pub(crate) fn resolve(library: &'static libloading::Library) -> Result<Self, String> {
                $(let _: unsafe fn($($parameter),*) -> _ = $sys::$name;)+
                Ok(Self {$(
                    // SAFETY: the type is the declared one, and the library is never unloaded.
                    $name: *unsafe { library.get(stringify!($name)) }
                        .map_err(|_| concat!("it lacks ", stringify!($name)))?,
                )+})
            }
        }
    };
}

pub(crate) use functions;
