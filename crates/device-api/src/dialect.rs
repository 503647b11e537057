/// A language for kernels. [`Code`](crate::Code) gives each one's calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// CUDA C.
    Cuda,
    /// WGSL.
    Wgsl,
    /// A function of this process.
    Host,
}
