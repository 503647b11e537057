//! Lowers commands to [`Op`]s, for a backend that holds work back and encodes it later.
//!
//! An op has been checked, and keeps alive all that it names.

use crate::check::{self, Signature};
use crate::{Command, Device, Error, Limits, Memory, MemoryKind, Resources, Result, Slice, Work};

/// What lowering needs of an open device.
pub trait Lowering {
    /// Its [`Device::Memory`].
    type Memory: Memory + PartialEq;
    /// Its [`Device::Kernel`].
    type Kernel;
    /// The driver's objects for one launch of a kernel.
    type Bound;
    /// The driver's objects for one entry of a timer.
    type Stamp;

    /// The device's limits.
    fn limits(&self) -> &Limits;

    /// Checks that `memory` is this device's.
    fn check_memory(&self, memory: &Self::Memory) -> Result<()>;

    /// The signature of `kernel`, if it is this device's.
    fn signature<'k>(&self, kernel: &'k Self::Kernel) -> Result<&'k Signature>;

    /// Binds a kernel to buffers that suit its signature.
    fn bind(&self, kernel: &Self::Kernel, buffers: &[Span<Self::Memory>]) -> Result<Self::Bound>;
}

/// Whole words of an allocation.
pub struct Span<M> {
    /// The allocation.
    pub memory: M,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u64,
}

impl<M: Memory> Span<M> {
    fn new(device: &impl Lowering<Memory = M>, slice: Slice<'_, M>) -> Result<Self> {
        device.check_memory(slice.memory())?;
        let len = slice.size().next_multiple_of(4);
        Ok(Self { memory: slice.memory().clone(), offset: slice.offset(), len })
    }
}

/// A kernel with its arguments.
pub struct Dispatch<L: Lowering> {
    /// What [`Lowering::bind`] gave.
    pub bound: L::Bound,
    /// The buffer arguments.
    pub buffers: Vec<Span<L::Memory>>,
    /// The bytes of the scalar arguments.
    pub scalars: Vec<u8>,
    /// The blocks along each axis.
    pub grid: [u32; 3],
}

/// Something to write into a command buffer.
pub enum Op<L: Lowering> {
    /// Runs a kernel.
    Dispatch(Dispatch<L>),
    /// Copies bytes.
    Copy {
        /// The source.
        from: Span<L::Memory>,
        /// The destination, of the same length.
        to: Span<L::Memory>,
    },
    /// Sets bytes to zero.
    FillZero(Span<L::Memory>),
    /// Writes the time.
    Stamp(L::Stamp),
    /// Orders all that comes after it against all that came before.
    Barrier,
}

impl<L: Lowering> Op<L> {
    /// Lowers [`Stream::launch`](crate::Stream::launch).
    pub fn launch(
        device: &L,
        kernel: &L::Kernel,
        grid: [u32; 3],
        buffers: &[Slice<'_, L::Memory>],
        scalars: &[u32],
    ) -> Result<Self> {
        device.signature(kernel)?.check_launch(device.limits(), grid, buffers, scalars)?;
        let buffers = buffers.iter().map(|&slice| Span::new(device, slice));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let bound = device.bind(kernel, &buffers)?;
        let scalars = scalars.iter().flat_map(|scalar| scalar.to_le_bytes()).collect();
        Ok(Self::Dispatch(Dispatch { bound, buffers, scalars, grid }))
    }

    /// Lowers [`Stream::copy`](crate::Stream::copy).
    pub fn copy(device: &L, from: Slice<'_, L::Memory>, to: Slice<'_, L::Memory>) -> Result<Self> {
        check::copy(from, to)?;
        Ok(Self::Copy { from: Span::new(device, from)?, to: Span::new(device, to)? })
    }

    /// Lowers [`Stream::fill_zero`](crate::Stream::fill_zero).
    pub fn fill_zero(device: &L, slice: Slice<'_, L::Memory>) -> Result<Self> {
        check::kind(slice.memory(), MemoryKind::Device, "a fill")?;
        Span::new(device, slice).map(Self::FillZero)
    }

    /// Lowers a launch, a copy or a fill. The order of the ops must stand in for records and waits.
    pub fn command<D>(device: &L, command: &Command, resources: &Resources<'_, D>) -> Result<Self>
    where
        D: Device<Memory = L::Memory, Kernel = L::Kernel>,
    {
        match command {
            Command::Launch(launch) => {
                let Work::Kernel { kernel, grid, scalars } = &launch.work else {
                    return Err(check::no_gemm_library());
                };
                let buffers = resources.slices(&launch.buffers)?;
                Self::launch(device, resources.kernel(*kernel)?, *grid, &buffers, scalars)
            }
            Command::Copy { from, to } => {
                Self::copy(device, resources.slice(*from)?, resources.slice(*to)?)
            }
            Command::FillZero(range) => Self::fill_zero(device, resources.slice(*range)?),
            Command::Record(_) | Command::Wait(_) => {
                Err(Error::Invalid(format!("{command:?} cannot go into a command buffer")))
            }
        }
    }

    /// The size of its buffers, from which the [`watchdog`](crate::watchdog) estimates its time.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Dispatch(dispatch) => dispatch.buffers.iter().map(|span| span.len).sum(),
            Self::Copy { to, .. } | Self::FillZero(to) => to.len,
            Self::Stamp(_) | Self::Barrier => 0,
        }
    }
}
