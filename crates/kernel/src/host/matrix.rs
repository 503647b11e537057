//! One product of strided matrices, on one thread.

use super::vectorized;

/// The first element of a matrix, and the distances between its rows and between its columns.
#[derive(Clone, Copy)]
pub(super) struct Matrix<T> {
    pub first: *const T,
    pub down: isize,
    pub across: isize,
}

impl<T> Matrix<T> {
    /// Row-major, with rows `pitch` apart.
    pub fn rows(first: *const T, pitch: usize) -> Self {
        Self { first, down: pitch as isize, across: 1 }
    }

    pub fn transposed(self) -> Self {
        Self { down: self.across, across: self.down, ..self }
    }
}

/// A type of which matrices are multiplied.
pub(super) trait Number: bytemuck::Pod + Default + Send + Sync {
    /// Sets `out`, whose rows are `pitch` apart, to the product of `a`, which is `m` by `k`, and `b`,
    /// which is `k` by `n`.
    ///
    /// # Safety
    ///
    /// The three matrices are valid for those sizes, and nothing else touches `out`.
    unsafe fn multiply(
        sizes: [usize; 3],
        out: *mut Self,
        pitch: isize,
        a: Matrix<Self>,
        b: Matrix<Self>,
    );
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Number for $type {
            unsafe fn multiply([m, n, k]: [usize; 3], out: *mut Self, pitch: isize, a: Matrix<Self>, b: Matrix<Self>) {
                // SAFETY: the caller's promise.
                unsafe {
                    gemm::gemm(
                        m, n, k,
                        out, 1, pitch, false,
                        a.first, a.across, a.down,
                        b.first, b.across, b.down,
                        0.0, 1.0, false, false, false, gemm::Parallelism::None,
                    )
                }
            }
        }
    )*};
}
floats!(f32, f64);

/// The rows and columns whose sums stay in registers.
const ROWS: usize = 4;
const COLUMNS: usize = 32;

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            unsafe fn multiply([m, n, k]: [usize; 3], out: *mut Self, pitch: isize, a: Matrix<Self>, b: Matrix<Self>) {
                let at = |x: Matrix<Self>, row: usize, column: usize| {
                    x.first.wrapping_offset(row as isize * x.down + column as isize * x.across)
                };
                vectorized(#[inline(always)] || {
                    for left in (0..n).step_by(COLUMNS) {
                        let width = COLUMNS.min(n - left);
                        for top in (0..m).step_by(ROWS) {
                            let mut sums = [[0; COLUMNS]; ROWS];
                            // SAFETY: the caller's promise; places past an edge repeat the last one.
                            unsafe {
                                for step in 0..k {
                                    let line: [Self; COLUMNS] = match (b.across, width == COLUMNS) {
                                        (1, true) => *at(b, step, left).cast(),
                                        _ => std::array::from_fn(|lane| *at(b, step, left + lane.min(width - 1))),
                                    };
                                    for (row, sums) in sums.iter_mut().enumerate() {
                                        let factor = *at(a, (top + row).min(m - 1), step);
                                        for (sum, value) in sums.iter_mut().zip(line) {
                                            *sum = value.wrapping_mul(factor).wrapping_add(*sum);
                                        }
                                    }
                                }
                                for (row, sums) in (top..m).zip(sums) {
                                    out.offset(row as isize * pitch).add(left).copy_from(sums.as_ptr(), width);
                                }
                            }
                        }
                    }
                })
            }
        }
    )*};
}
integers!(i32, i64);
