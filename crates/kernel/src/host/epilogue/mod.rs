//! A fused formula at one shape, evaluated a segment at a time, each term as one vectorised loop.
//!
//! A segment is up to a few hundred points, so its terms stay in the first-level cache. It is part of a
//! line along the innermost axis, or several whole lines if those are short:
//!
//! ```text
//! one long line    [ segment 0 | segment 1 | segment 2 ]
//!
//! short lines      [ segment 0 ]
//!                  [ segment 0 ]
//!                  [ segment 1 ]
//! ```
//!
//! The formula is compiled to a list of [routines](routine), so a run asks nothing about types or
//! operators. A term that is the same all through a segment has one lane. A term that is the same from
//! line to line, as a bias is, is computed once.
//!
//! Reductions go through one row at a time. But rows that are very short, or whose neighbours are adjacent in
//! memory, go abreast: a segment then has one point of each, and a lane holds each one's total.

mod arithmetic;
mod compile;
mod functions;
mod memory;
mod routine;
mod space;
mod steps;
mod totals;

use std::ops::Range;

use streamloom_device_api::HostBuffer;

use self::routine::{Routine, Segment};
use self::space::Space;
use super::{Room, Shape};
use crate::Result;
use crate::problem::Problem;

pub(super) struct Epilogue {
    space: Space,
    /// The terms that have one value for the whole space, and those that vary only along a line.
    constant: Vec<Routine>,
    per_column: Vec<Routine>,
    passes: Vec<Pass>,
    /// What is left to compute, and the store.
    last_pass: Vec<Routine>,
    /// The number of terms, and the bytes that their lanes take.
    terms: usize,
    storage: usize,
}

/// One reduction over a row.
struct Pass {
    start: Routine,
    each_segment: Vec<Routine>,
    finish: Routine,
}

/// What a thread keeps between runs, so that it allocates nothing.
#[derive(Default)]
pub(super) struct Registers {
    storage: Room,
    lanes: Vec<*const u8>,
    positions: Vec<isize>,
}

/// Lines of points that a core has computed, in the row-major order of the space.
pub(super) struct Lines<T> {
    /// The points of the first line.
    pub first: Range<usize>,
    pub count: usize,
    /// The points from one line to the next.
    pub pitch: usize,
    /// The core's results, and the distance between their lines.
    pub core: *const T,
    pub core_pitch: usize,
}

impl Epilogue {
    pub fn new(problem: &Problem, shape: Shape) -> Result<Self> {
        compile::compile(problem, Space::new(problem, shape)?, shape)
    }

    /// Computes and stores the points at these row-major positions, given the core's result at each.
    ///
    /// # Safety
    ///
    /// As for `HostKernel::run`, and no other thread has any of these points. If there is a core,
    /// `core` is valid for as many elements, which are of its type.
    pub unsafe fn points<T>(
        &self,
        points: Range<usize>,
        core: *const T,
        buffers: &[HostBuffer],
        registers: &mut Registers,
    ) {
        // SAFETY: the caller's promise.
        unsafe { Machine::new(self, buffers, registers) }.finish(points, core);
    }

    /// As [`points`](Self::points), for each of the `lines`.
    ///
    /// # Safety
    ///
    /// The same, for each.
    pub unsafe fn lines<T>(
        &self,
        lines: Lines<T>,
        buffers: &[HostBuffer],
        registers: &mut Registers,
    ) {
        let Lines { first, count, pitch, core, core_pitch } = lines;
        // SAFETY: the caller's promise.
        let mut machine = unsafe { Machine::new(self, buffers, registers) };
        if first.len() == pitch && core_pitch == pitch {
            return machine.finish(first.start..first.start + count * pitch, core);
        }
        // Going down before going across, neighbouring segments share their columns.
        for left in (0..first.len()).step_by(self.space.segment) {
            let width = self.space.segment.min(first.len() - left);
            for line in 0..count {
                let start = first.start + line * pitch + left;
                machine.finish(start..start + width, core.wrapping_add(line * core_pitch + left));
            }
        }
    }

    /// How `count` rows are dealt out: the number of items, and the points in each.
    pub fn row_items(&self, count: usize) -> [usize; 2] {
        let Space { abreast, segment, row_len, .. } = self.space;
        match abreast {
            Some(line) => [count / line * line.div_ceil(segment), row_len * segment.min(line)],
            None => [count, row_len],
        }
    }

    /// Computes and stores these [items of rows](Self::row_items).
    ///
    /// # Safety
    ///
    /// As for [`points`](Self::points).
    pub unsafe fn rows(
        &self,
        rows: Range<usize>,
        buffers: &[HostBuffer],
        registers: &mut Registers,
    ) {
        let len = self.space.row_len;
        // SAFETY: the caller's promise.
        let mut machine = unsafe { Machine::new(self, buffers, registers) };
        if let Some(line) = self.space.abreast {
            return rows.for_each(|item| machine.rows_abreast(item, line));
        }
        for row in rows {
            let points = row * len..(row + 1) * len;
            self.passes.iter().for_each(|pass| machine.reduce(pass, points.clone()));
            // An empty row counts as one point long in the space, so it still has a place to store to.
            let first = row * len.max(1);
            let stored = if self.space.stores_once_per_row { first..first + 1 } else { points };
            machine.finish(stored, std::ptr::null::<u8>());
        }
    }
}

/// An epilogue at work.
struct Machine<'a> {
    epilogue: &'a Epilogue,
    segment: Segment<'a>,
    /// The segment for which the terms that vary only along a line were computed.
    computed: Option<Columns>,
}

#[derive(Clone, Copy)]
struct Columns {
    first: usize,
    width: usize,
    height: usize,
}

impl Columns {
    /// Whether the lanes for these begin with the lanes for `other`.
    fn cover(self, other: Self) -> bool {
        let fits = match other.height {
            1 => other.width <= self.width,
            height => other.width == self.width && height <= self.height,
        };
        fits && self.first == other.first
    }
}

impl<'a> Machine<'a> {
    /// # Safety
    ///
    /// As [`Segment::new`] says, for every point that it will be given.
    unsafe fn new(
        epilogue: &'a Epilogue,
        buffers: &'a [HostBuffer],
        registers: &'a mut Registers,
    ) -> Self {
        let Registers { storage, lanes, positions } = registers;
        lanes.resize(epilogue.terms, std::ptr::null());
        positions.resize(epilogue.space.walks.len(), 0);
        // SAFETY: the caller's promise, and the room is what the routines were compiled for.
        let segment =
            unsafe { Segment::new(buffers, storage.take(epilogue.storage), lanes, positions) };
        Self { epilogue, segment, computed: None }
    }

    fn run(&mut self, routines: &[Routine]) {
        routines.iter().for_each(|routine| routine(&mut self.segment));
    }

    /// Moves to the segment at the start of `points`, which loses those points.
    fn advance(&mut self, points: &mut Range<usize>) {
        let columns = self.epilogue.space.locate(points.clone(), self.segment.positions);
        self.segment.width = columns.width;
        self.segment.height = columns.height;
        points.start += columns.width * columns.height;
        if self.computed.is_none() {
            self.run(&self.epilogue.constant);
        }
        if !self.computed.is_some_and(|computed| computed.cover(columns)) {
            self.run(&self.epilogue.per_column);
            self.computed = Some(columns);
        }
    }

    fn reduce(&mut self, pass: &Pass, mut points: Range<usize>) {
        (pass.start)(&mut self.segment);
        while !points.is_empty() {
            self.advance(&mut points);
            self.run(&pass.each_segment);
        }
        (pass.finish)(&mut self.segment);
    }

    /// Does a segment's worth of the rows that lie side by side, of which there are `line` together.
    fn rows_abreast(&mut self, item: usize, line: usize) {
        let Epilogue { space, passes, .. } = self.epilogue;
        let across = line.div_ceil(space.segment);
        let left = item % across * space.segment;
        let width = space.segment.min(line - left);
        let points = |step: usize| {
            let first = (item / across * space.row_len + step) * line + left;
            first..first + width
        };
        for pass in passes {
            for step in 0..space.row_len {
                self.advance(&mut points(step));
                if step == 0 {
                    (pass.start)(&mut self.segment);
                }
                self.run(&pass.each_segment);
            }
            (pass.finish)(&mut self.segment);
        }
        for step in 0..if space.stores_once_per_row { 1 } else { space.row_len } {
            self.finish(points(step), std::ptr::null::<u8>());
        }
    }

    fn finish<T>(&mut self, mut points: Range<usize>, core: *const T) {
        let first = points.start;
        while !points.is_empty() {
            self.segment.core = core.wrapping_add(points.start - first).cast();
            self.advance(&mut points);
            self.run(&self.epilogue.last_pass);
        }
    }
}
