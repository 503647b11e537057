//! Epilogues that are done in registers, on a kernel's sums as they leave it.
//!
//! Most layers end by adding a bias and perhaps a shortcut, and keeping the result within bounds. That takes
//! a few instructions for each vector, where an [`Epilogue`](super::Epilogue) takes a pass for each term.

use streamloom_device_api::HostBuffer;
use streamloom_graph::{BinaryOp, DType, Formula, Term, TermId};

use super::strips::Strips;
use super::vectors::{LANES, Vectors};
use super::{Shape, even_stride};
use crate::problem::Problem;
use crate::{Leaf, Result, View};

/// `min(max(core + first + second, least), most)` in float32, or any part of that. Each operand is a matrix,
/// with a column for each place along the last axis of the space.
pub(super) struct Ending {
    store: Place,
    addends: [Option<Place>; 2],
    least: Option<f32>,
    most: Option<f32>,
    columns: usize,
}

/// A matrix of float32 whose columns are adjacent.
#[derive(Clone, Copy)]
struct Place {
    buffer: usize,
    offset: isize,
    pitch: isize,
}

impl Place {
    fn of(view: &View, rows: &[usize], numbers: Shape) -> Result<Option<Self>> {
        let layout = numbers.strided(&view.layout)?;
        let suits = numbers.dtype(view.operand) == DType::F32 && layout.strides[rows.len()] == 1;
        let pitch = even_stride(rows, &layout.strides[..rows.len()]).filter(|_| suits);
        let buffer = numbers.buffer(view.operand);
        Ok(pitch.map(|pitch| Self { buffer, offset: layout.offset, pitch }))
    }

    fn strips(self, buffers: &[HostBuffer]) -> Strips {
        let first = buffers[self.buffer].ptr.cast::<f32>().wrapping_offset(self.offset);
        Strips { first: first.cast(), pitch: self.pitch * size_of::<f32>() as isize }
    }
}

/// If term `id` is `op` of something and a term that `pick` accepts, moves `id` on to that something.
fn peel<'f, T>(
    formula: &'f Formula<Leaf>,
    id: &mut TermId,
    op: BinaryOp,
    pick: impl Fn(&'f Term<Leaf>) -> Option<T>,
) -> Option<T> {
    let (Term::Binary(own, a, b), DType::F32) = formula.terms()[id.0] else { return None };
    let mut orders = [(a, b), (b, a)].into_iter().filter(|_| own == op);
    let (rest, picked) = orders.find_map(|(a, b)| Some((a, pick(&formula.terms()[b.0].0)?)))?;
    *id = rest;
    Some(picked)
}

impl Ending {
    /// The epilogue of `problem`, if it has this form.
    pub fn of(problem: &Problem, numbers: Shape) -> Result<Option<Self>> {
        let formula = &problem.formula;
        let bound = |term: &Term<Leaf>| match term {
            Term::Literal(value) => Some(value.as_f64() as f32),
            _ => None,
        };
        let mut id = problem.result;
        let most = peel(formula, &mut id, BinaryOp::Min, bound);
        let least = peel(formula, &mut id, BinaryOp::Max, bound);
        let [second, first] = [(); 2].map(|()| {
            peel(formula, &mut id, BinaryOp::Add, |term| match term {
                Term::Leaf(Leaf::Load(view)) => Some(view),
                _ => None,
            })
        });
        if !matches!(formula.terms()[id.0], (Term::Leaf(Leaf::Core), DType::F32)) {
            return Ok(None);
        }

        let mut rows = numbers.sizes(&problem.shape)?;
        let columns = rows.pop().expect("a core's space has columns");
        let mut addends = [None; 2];
        for (addend, view) in addends.iter_mut().zip([first, second].into_iter().flatten()) {
            let Some(place) = Place::of(view, &rows, numbers)? else { return Ok(None) };
            *addend = Some(place);
        }
        let store = Place::of(&problem.store, &rows, numbers)?;
        Ok(store.map(|store| Self { store, addends, least, most, columns }))
    }

    /// For the whole space, in the buffers of one run.
    pub fn outlet(&self, buffers: &[HostBuffer]) -> Outlet {
        Outlet {
            to: self.store.strips(buffers),
            addends: self.addends.map(|addend| addend.map(|place| place.strips(buffers))),
            least: self.least,
            most: self.most,
            columns: self.columns,
        }
    }
}

/// Where sums go, and what is done to them on the way.
#[derive(Clone, Copy)]
pub(super) struct Outlet {
    to: Strips,
    addends: [Option<Strips>; 2],
    least: Option<f32>,
    most: Option<f32>,
    /// The lanes past these are dropped.
    pub columns: usize,
}

impl Outlet {
    /// Stores the sums as they are, in rows of `columns` that follow each other.
    pub fn plain(to: *mut f32, columns: usize) -> Self {
        let to = Strips::dense(to, columns);
        Self { to, addends: [None; 2], least: None, most: None, columns }
    }

    /// The part of it from this row and column on.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> Self {
        let moved = |strips: Strips| strips.skip(row).past::<f32>(column);
        let [first, second] = self.addends;
        Self {
            to: moved(self.to),
            addends: [first.map(moved), second.map(moved)],
            columns: self.columns - column,
            ..self
        }
    }

    /// The part of it before this column.
    pub fn until(self, columns: usize) -> Self {
        Self { columns: self.columns.min(columns), ..self }
    }

    /// Finishes and stores the first `P` vectors of the first `R` rows.
    ///
    /// # Safety
    ///
    /// Those rows exist, each vector has at least one column, and no other thread has these points.
    #[inline(always)]
    pub unsafe fn put<V: Vectors, const R: usize, const P: usize>(
        &self,
        v: V,
        mut sums: [[V::Floats; P]; R],
    ) {
        let [first, second] = self.addends;
        // SAFETY: the caller's promise, and no vector reaches past the columns.
        unsafe {
            self.add(v, &mut sums, first);
            self.add(v, &mut sums, second);
        }
        if let Some(least) = self.least {
            for sum in sums.as_flattened_mut() {
                *sum = v.max(*sum, v.splat(least));
            }
        }
        if let Some(most) = self.most {
            for sum in sums.as_flattened_mut() {
                *sum = v.min(*sum, v.splat(most));
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            for (place, sum) in sums.iter().enumerate() {
                let to = self.to.skip(row).past::<f32>(place * LANES).first;
                // SAFETY: as above.
                unsafe { v.store(to.cast_mut().cast(), self.lanes::<P>(place), *sum) };
            }
        }
    }

    /// How many lanes count, in the vector at this `place` among `P`.
    #[inline(always)]
    fn lanes<const P: usize>(&self, place: usize) -> usize {
        if place + 1 < P { LANES } else { LANES.min(self.columns - place * LANES) }
    }

    /// # Safety
    ///
    /// As for [`put`](Self::put).
    #[inline(always)]
    unsafe fn add<V: Vectors, const R: usize, const P: usize>(
        &self,
        v: V,
        sums: &mut [[V::Floats; P]; R],
        addend: Option<Strips>,
    ) {
        let Some(addend) = addend else { return };
        for (row, sums) in sums.iter_mut().enumerate() {
            for (place, sum) in sums.iter_mut().enumerate() {
                let from = addend.skip(row).past::<f32>(place * LANES).first;
                // SAFETY: the caller's promise.
                *sum = v.add(*sum, unsafe { v.load(from.cast(), self.lanes::<P>(place)) });
            }
        }
    }
}
