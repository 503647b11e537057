//! Which of a warp's threads holds which element of a tensor core's operands.
//!
//! One instruction multiplies 16 rows by 8 columns, over one step: 32 bytes of the depth. The thread
//! with the number `4g + q` holds four of its sums:
//!
//! ```text
//!              column 2q   2q + 1
//! row g            0         1
//! row g + 8        2         3
//! ```

use std::array::from_fn;

use streamloom_graph::DType;

use crate::ir::{Builder, Val, Var};
use crate::template::context::WARP;

/// The rows or columns in a fragment.
pub(in crate::template) const STRIP: u32 = 16;
/// The columns of one instruction, and the rows between a thread's two.
pub(in crate::template) const HALF_STRIP: u32 = 8;

/// A thread's words of one step of a strip. As columns, the first two are for the strip's first half.
pub(in crate::template) type Fragment<'b> = [Val<'b>; 4];

/// What a fragment is for.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::template) enum Role {
    Left,
    Right,
    /// As `Right`, but a thread's two sums are those of the columns `q` and `q + 4`. That is how it
    /// holds a left factor of TF32, so the sums can become one.
    RightSpread,
}

/// The elements in a step.
pub(in crate::template) fn step_depth(factors: DType) -> u32 {
    32 / factors.size() as u32
}

/// This thread's `g` and `q`.
pub(in crate::template) fn seat(b: &Builder) -> [Val<'_>; 2] {
    [b.thread() % WARP / 4, b.thread() % 4]
}

/// The column that a place among a warp's columns stands for, if they are paired. A thread's two sums in
/// each half of a strip are then four neighbours, which it can store at once.
pub(super) fn paired_line(place: Val<'_>) -> Val<'_> {
    let half = place / HALF_STRIP % 2;
    place / STRIP * STRIP + place % HALF_STRIP / 2 * 4 + half * 2 + place % 2
}

/// A warp's sums.
pub(in crate::template) struct Sums<'b> {
    b: &'b Builder,
    /// The types of the left factor and of the right one.
    factors: [DType; 2],
    /// For each strip of rows, and each half strip of columns.
    vars: Vec<Vec<[Var<'b>; 4]>>,
}

/// Sums that lie side by side in a row.
pub(in crate::template) struct Run<'b> {
    pub row: Val<'b>,
    pub column: Val<'b>,
    /// Which of the thread's two rows of the strip it is in.
    pub half: usize,
    pub sums: Vec<Val<'b>>,
}

impl<'b> Sums<'b> {
    /// Zeros, for whole strips of rows and of columns.
    pub fn new(b: &'b Builder, factors: [DType; 2], [rows, columns]: [u32; 2]) -> Self {
        let zeros = |_| from_fn(|_| b.var(b.zero(factors[0].into())));
        let strip = |_| (0..columns / HALF_STRIP).map(zeros).collect();
        Self { b, factors, vars: (0..rows / STRIP).map(strip).collect() }
    }

    /// Adds one step's product.
    pub fn add_product(&self, left: &[Fragment<'b>], right: &[Fragment<'b>]) {
        for (strip, right) in right.iter().enumerate() {
            self.add_to_columns(strip, left, *right);
        }
    }

    /// The same for one strip of the columns.
    pub fn add_to_columns(&self, strip: usize, left: &[Fragment<'b>], right: Fragment<'b>) {
        for (half, right) in right.as_chunks::<2>().0.iter().enumerate() {
            for (vars, left) in self.vars.iter().zip(left) {
                let vars = vars[2 * strip + half];
                let sums = self.b.matrix_mul_add(self.factors, *left, *right, vars.map(Var::get));
                vars.iter().zip(sums).for_each(|(var, sum)| var.set(sum));
            }
        }
    }

    /// The sums that this thread has in one of its two rows of a strip, from left to right.
    pub fn row(&self, strip: u32, half: usize) -> impl Iterator<Item = Var<'b>> {
        self.vars[strip as usize].iter().flat_map(move |vars| [vars[2 * half], vars[2 * half + 1]])
    }

    /// The number of that row.
    pub fn row_number(&self, strip: u32, half: usize) -> Val<'b> {
        seat(self.b)[0] + (strip * STRIP + half as u32 * HALF_STRIP)
    }

    /// This thread's sums in a strip of rows, one at a time.
    pub fn singles(&self, strip: u32) -> Vec<Run<'b>> {
        let [_, q] = seat(self.b);
        let of_half = |half: usize| {
            (0..).zip(self.row(strip, half)).map(move |(index, var): (u32, Var<'b>)| Run {
                row: self.row_number(strip, half),
                column: q * 2 + (index / 2 * HALF_STRIP + index % 2),
                half,
                sums: vec![var.get()],
            })
        };
        (0..2).flat_map(of_half).collect()
    }

    /// The same, four at a time, if the columns are [paired](paired_line).
    pub fn paired_fours(&self, strip: u32) -> Vec<Run<'b>> {
        let [_, q] = seat(self.b);
        let mut runs = Vec::new();
        for half in 0..2 {
            let row = self.row_number(strip, half);
            let held: Vec<Val> = self.row(strip, half).map(Var::get).collect();
            for (index, sums) in (0..).zip(held.chunks(4)) {
                runs.push(Run { row, column: q * 4 + index * STRIP, half, sums: sums.to_vec() });
            }
        }
        runs
    }

    /// Four at a time if they are not. Each even thread trades its pair in the second half of a strip of
    /// columns for its neighbour's pair in the first.
    pub fn fours(&self, strip: u32) -> Vec<Run<'b>> {
        let [_, q] = seat(self.b);
        let is_even = (q % 2).equal(0);
        let first_column = q % 2 * HALF_STRIP + q / 2 * 4;
        let mut runs = Vec::new();
        for half in 0..2 {
            let held: Vec<Val> = self.row(strip, half).map(Var::get).collect();
            for (index, own) in (0..).zip(held.as_chunks::<4>().0) {
                let got = [0, 1].map(|at| is_even.select(own[2 + at], own[at]).shuffle_xor(1));
                let low = [0, 1].map(|at| is_even.select(own[at], got[at]));
                let high = [0, 1].map(|at| is_even.select(got[at], own[2 + at]));
                let row = self.row_number(strip, half);
                let column = first_column + index * STRIP;
                runs.push(Run { row, column, half, sums: [low, high].concat() });
            }
        }
        runs
    }
}
