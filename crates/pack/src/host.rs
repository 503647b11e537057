//! Running a pack on the CPU.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{DType, Element};

use crate::expr::Names;

#[derive(Clone)]
pub(crate) struct HostFunction(pub Arc<dyn Fn(&HostBlock<'_>) + Send + Sync>);

impl fmt::Debug for HostFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostFunction")
    }
}

/// A host function, resized for one shape.
pub(crate) struct HostLaunch {
    pub function: HostFunction,
    pub variant: String,
    /// Every integer that expressions may mention.
    pub names: Names<i64>,
    pub block: [u32; 3],
    pub floats: Names<f64>,
    /// In the order of the launch's buffers.
    pub buffers: Vec<Passed>,
}

pub(crate) struct Passed {
    pub name: String,
    pub dtype: DType,
    pub len: usize,
    pub writable: bool,
}

impl HostKernel for HostLaunch {
    unsafe fn run(&self, index: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        self.function.0(&HostBlock { launch: self, index, buffers });
    }
}

/// One block of a launch on the CPU. The host function does the work of all the block's threads.
///
/// # Panics
///
/// A method panics if given a name that the variant does not have or pass, or the wrong type. A panic
/// in a host function fails the run and loses the device.
pub struct HostBlock<'a> {
    launch: &'a HostLaunch,
    index: [u32; 3],
    buffers: &'a [HostBuffer],
}

impl HostBlock<'_> {
    /// The name of the variant that was chosen.
    pub fn variant(&self) -> &str {
        &self.launch.variant
    }

    /// This block's place in the grid: CUDA's `blockIdx`.
    pub fn index(&self) -> [usize; 3] {
        self.index.map(|it| it as usize)
    }

    /// The threads that this block stands for along `axis`, numbered across the whole grid and cut
    /// off at `end`.
    pub fn threads(&self, axis: usize, end: usize) -> Range<usize> {
        let index = self.index()[axis];
        let size = self.launch.block[axis] as usize;
        end.min(index * size)..end.min((index + 1) * size)
    }

    /// A symbol, an integer scalar, a tile, or a size such as `grid.x`.
    pub fn int(&self, name: &str) -> i64 {
        let value = self.launch.names.get(name);
        *value.unwrap_or_else(|| panic!("there is no integer `{name}`"))
    }

    /// A float scalar.
    pub fn float(&self, name: &str) -> f64 {
        *self.launch.floats.get(name).unwrap_or_else(|| panic!("there is no float `{name}`"))
    }

    /// All the elements of an input.
    pub fn input<T: Element>(&self, name: &str) -> &[T] {
        // SAFETY: the elements are `T`, and nothing writes an input during the launch.
        unsafe { self.elements(name, false, |dtype| dtype == T::DTYPE) }
    }

    /// All the elements of an output or a workspace.
    pub fn output<T: Element>(&self, name: &str) -> &[Cell<T>] {
        // SAFETY: a cell has its content's layout. Whoever attached the function vouched that no
        // two blocks race for an element, and that it reads none that is undefined.
        unsafe { self.elements(name, true, |dtype| dtype == T::DTYPE) }
    }

    /// The bits of a 32-bit output or workspace, for blocks to update at once.
    pub fn atomics(&self, name: &str) -> &[AtomicU32] {
        // SAFETY: the elements are words, and as for `output`.
        unsafe { self.elements(name, true, |dtype| dtype.size() == 4) }
    }

    /// # Safety
    ///
    /// The operand's elements may be shared as `T`, if their type `suits`.
    unsafe fn elements<T>(&self, name: &str, writable: bool, suits: fn(DType) -> bool) -> &[T] {
        let mut all = self.launch.buffers.iter().zip(self.buffers);
        let Some((passed, buffer)) = all.find(|(it, _)| it.name == name && it.writable == writable)
        else {
            let role = if writable { "output or workspace" } else { "input" };
            panic!("no {role} `{name}` is passed");
        };
        assert!(suits(passed.dtype), "`{name}` holds {}", passed.dtype);
        assert!(passed.len * size_of::<T>() <= buffer.len, "the buffer of `{name}` is too short");
        // SAFETY: the buffer is aligned, long enough, and valid for the call that lends `self`.
        unsafe { std::slice::from_raw_parts(buffer.ptr.cast(), passed.len) }
    }
}
