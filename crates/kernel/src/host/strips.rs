//! Memory as the inner loops see it.

use std::ops::Range;

use super::prefetch;

const CACHE_LINE: usize = 64;

/// Stretches of memory that lie `pitch` bytes apart: rows, or panels.
#[derive(Clone, Copy)]
pub(super) struct Strips {
    pub first: *const u8,
    pub pitch: isize,
}

impl Strips {
    /// The strips of `len` elements that make up `all`.
    pub fn dense<T>(all: *const T, len: usize) -> Self {
        Self { first: all.cast(), pitch: (len * size_of::<T>()) as isize }
    }

    /// The strips from this one on.
    #[inline(always)]
    pub fn skip(self, strips: usize) -> Self {
        Self { first: self.first.wrapping_offset(strips as isize * self.pitch), ..self }
    }

    /// Each strip from its `T` of this index on.
    #[inline(always)]
    pub fn past<T>(self, index: usize) -> Self {
        Self { first: self.first.wrapping_add(index * size_of::<T>()), ..self }
    }

    /// For a tile of `P` strips that is reading entry `index` of `strip`, which takes `bytes`: asks for as
    /// much of the next `P` strips. Those are fetched in the order of their addresses, which memory serves best.
    #[inline(always)]
    pub fn prefetch_next<const P: usize>(self, strip: usize, index: usize, bytes: usize) {
        prefetch(self.skip(P).first.wrapping_add((index * P + strip) * bytes));
    }

    /// The memory of `count` strips, if they follow each other.
    pub fn span(self, count: usize) -> Span {
        Span { first: self.first, len: count * self.pitch.unsigned_abs() }
    }

    /// # Safety
    ///
    /// The strip holds a `T` of this index.
    #[inline(always)]
    pub unsafe fn read<T>(self, strip: usize, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.skip(strip).first.cast::<T>().wrapping_add(index).read_unaligned() }
    }

    /// # Safety
    ///
    /// As for [`read`](Self::read), and that memory is this thread's to write.
    #[inline(always)]
    pub unsafe fn write<T>(self, strip: usize, index: usize, value: T) {
        let first = self.skip(strip).first.cast::<T>().cast_mut();
        // SAFETY: the caller's promise.
        unsafe { first.wrapping_add(index).write_unaligned(value) }
    }
}

/// Memory that is only asked for ahead of its use, and so need not be valid.
#[derive(Clone, Copy)]
pub(super) struct Span {
    first: *const u8,
    len: usize,
}

impl Span {
    /// These parts of it, were it cut into `whole` equal ones.
    pub fn share(self, parts: Range<usize>, whole: usize) -> Self {
        let each = self.len.div_ceil(whole);
        Self { first: self.first.wrapping_add(parts.start * each), len: parts.len() * each }
    }

    /// It, spread over the `steps` of a tile's loop.
    #[inline(always)]
    pub fn over(self, steps: usize) -> Trickle {
        Trickle { first: self.first, pace: self.len.div_ceil(steps).min(CACHE_LINE) }
    }
}

/// Prefetches, at most one for each step of a loop. Many at once would stall it.
#[derive(Clone, Copy)]
pub(super) struct Trickle {
    first: *const u8,
    pace: usize,
}

impl Trickle {
    #[inline(always)]
    pub fn prefetch(self, step: usize) {
        prefetch(self.first.wrapping_add(step * self.pace));
    }
}
