//! Reading runs of a factor's elements. 16-bit floats are widened on the way, so they stay narrow in memory.

use std::slice;

use streamloom_device_api::HostBuffer;
use streamloom_graph::{DType, bf16, f16};

use super::Room;
use super::halves::Half;
use super::matrix::Matrix;

/// A place in a buffer. It may lie outside until it is read.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    at: *const u8,
    dtype: DType,
    /// The bytes in an element.
    size: isize,
}

impl Cursor {
    pub fn new(buffer: HostBuffer, dtype: DType) -> Self {
        Self { at: buffer.ptr, dtype, size: dtype.size() as isize }
    }

    #[inline(always)]
    pub fn moved(self, elements: isize) -> Self {
        Self { at: self.at.wrapping_offset(elements * self.size), ..self }
    }

    pub fn address(self) -> *const u8 {
        self.at
    }

    /// Fills `out` with the elements that lie `step` apart from here on.
    ///
    /// # Safety
    ///
    /// They can be read, and `T` is their type, or `f32` if they are 16-bit floats.
    #[inline(always)]
    pub unsafe fn read<T: bytemuck::Pod>(self, out: &mut [T], step: isize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.dtype {
                DType::F16 => widen::<f16>(bytemuck::cast_slice_mut(out), self.at.cast(), step),
                DType::BF16 => widen::<bf16>(bytemuck::cast_slice_mut(out), self.at.cast(), step),
                _ => read_run(out, self.at.cast(), step),
            }
        }
    }

    /// The matrix that starts here, with these distances between its rows and between its columns. It
    /// is used where it lies, unless it must be widened into `room`.
    ///
    /// # Safety
    ///
    /// As for [`read`](Self::read), for all its elements.
    pub unsafe fn matrix<T: bytemuck::Pod>(
        self,
        [rows, columns]: [usize; 2],
        [down, across]: [isize; 2],
        room: &mut Room,
    ) -> Matrix<T> {
        if !self.dtype.is_half() {
            return Matrix { first: self.at.cast(), down, across };
        }
        if down == 1 && across != 1 {
            // SAFETY: these are the same elements.
            return unsafe { self.matrix([columns, rows], [across, down], room) }.transposed();
        }
        let widened = room.take::<T>(rows * columns);
        for (row, out) in (0..).zip(widened.chunks_exact_mut(columns.max(1))) {
            // SAFETY: the caller's promise.
            unsafe { self.moved(row * down).read(out, across) };
        }
        Matrix::rows(widened.as_ptr(), columns)
    }
}

/// # Safety
///
/// `out.len()` elements, `step` apart, can be read from `from`.
pub(super) unsafe fn widen<H: Half>(out: &mut [f32], from: *const H, step: isize) {
    if step == 1 && !out.is_empty() {
        // SAFETY: the caller's promise.
        return H::widen(unsafe { slice::from_raw_parts(from, out.len()) }, out);
    }
    // Vector conversions take adjacent elements, so scattered ones are collected first.
    let mut collected = [H::default(); 64];
    for (done, out) in (0..).step_by(collected.len()).zip(out.chunks_mut(collected.len())) {
        let collected = &mut collected[..out.len()];
        // SAFETY: the caller's promise.
        unsafe { read_run(collected, from.offset(done * step), step) };
        H::widen(collected, out);
    }
}

/// # Safety
///
/// `out.len()` elements, `step` apart, can be read from `from`.
#[inline(always)]
pub(super) unsafe fn read_run<T>(out: &mut [T], from: *const T, step: isize) {
    // SAFETY: the caller's promise.
    let read = |index: isize| unsafe { from.offset(index).read() };
    // Constant steps let the compiler use vector loads.
    match step {
        1 => (0..).zip(out).for_each(|(index, out)| *out = read(index)),
        2 => (0..).zip(out).for_each(|(index, out)| *out = read(index * 2)),
        _ => (0..).zip(out).for_each(|(index, out)| *out = read(index * step)),
    }
}
