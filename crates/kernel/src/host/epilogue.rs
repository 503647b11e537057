//! Evaluates a fused formula a segment at a time, each term as one vectorised loop.
//!
//! A segment is up to a few hundred points along the innermost axis, so its terms stay in the
//! first-level cache. A term that is the same all along a segment is computed once.

use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering};

use streamloom_device_api::HostBuffer;
use streamloom_graph::{DType, Literal, Reduction, Term, TermId, UnaryOp};

use super::{Shape, Strided, lanes, vectorized};
use crate::fused::{needed, reductions};
use crate::problem::{Kind, Problem};
use crate::{Leaf, Result};

const SEGMENT: usize = 512;
/// A row up to this long is one segment, so its terms are computed once for all its reductions.
const WHOLE_ROW: usize = 2048;

/// A [`Leaf`] in numbers. Each `walk` is a position in [`Epilogue::walks`].
enum Input {
    Load {
        buffer: usize,
        walk: usize,
    },
    Gather {
        buffer: usize,
        walk: usize,
        index: TermId,
        extent: i64,
        stride: isize,
        status: (usize, usize),
    },
    Position {
        walk: usize,
    },
    Reduced,
    Core,
}

struct Step {
    term: Term<Input>,
    dtype: DType,
    /// Whether it is the same all along a segment, and so has one lane.
    uniform: bool,
}

/// A pass over a row that computes `steps` and reduces the last into `into`.
struct Pass {
    steps: Vec<TermId>,
    of: TermId,
    reduction: Reduction,
    into: TermId,
}

pub(super) struct Epilogue {
    /// The space, with axes merged wherever every walk allows.
    sizes: Vec<usize>,
    /// The first is the store's.
    walks: Vec<Strided>,
    steps: Vec<Step>,
    passes: Vec<Pass>,
    last_pass: Vec<TermId>,
    result: TermId,
    segment: usize,
    row_len: usize,
    stores_once_per_row: bool,
}

#[derive(Default)]
pub(super) struct Registers {
    /// A segment of 8-byte lanes for each step.
    storage: Vec<i64>,
    /// Where each step's lanes are: in `storage`, or in place in a buffer.
    lanes: Vec<*const u8>,
    /// The position of each walk at the start of the segment.
    positions: Vec<isize>,
}

impl Epilogue {
    pub fn new(problem: &Problem, shape: Shape) -> Result<Self> {
        let formula = &problem.formula;
        let layouts =
            [&problem.store.layout].into_iter().chain(formula.leaves().filter_map(Leaf::layout));
        let mut walks: Vec<Strided> = layouts.map(|it| shape.strided(it)).collect::<Result<_>>()?;
        let full = shape.sizes(&problem.shape)?;
        let first = if let Kind::Rows { first } = problem.kind { first } else { 0 };
        let sizes = merge_axes(&full, first, &mut walks);

        let mut steps: Vec<Step> = Vec::new();
        let mut walk = 0;
        for (term, dtype) in formula.terms() {
            let mut uniform = term.operands().all(|operand| steps[operand.0].uniform);
            let term = match term {
                Term::Leaf(leaf) => {
                    if leaf.layout().is_some() {
                        walk += 1;
                        uniform = walks[walk].strides.last() == Some(&0);
                    }
                    match leaf {
                        Leaf::Gather { index, .. } => uniform &= steps[index.0].uniform,
                        Leaf::Core => uniform = false,
                        _ => {}
                    }
                    Term::Leaf(input(leaf, walk, shape)?)
                }
                Term::Dim(dim) => Term::Literal(Literal::Int(shape.signed(dim)? as i64)),
                Term::Literal(value) => Term::Literal(*value),
                Term::Unary(op, a) => Term::Unary(*op, *a),
                Term::Binary(op, a, b) => Term::Binary(*op, *a, *b),
                Term::Select(a, b, c) => Term::Select(*a, *b, *c),
                Term::Cast(a) => Term::Cast(*a),
            };
            steps.push(Step { term, dtype: *dtype, uniform });
        }

        let row_len: usize = full[first..].iter().product();
        let whole = matches!(problem.kind, Kind::Rows { .. })
            && (1..=WHOLE_ROW).contains(&row_len)
            && sizes.last() == Some(&row_len);
        let mut kept = vec![false; steps.len()];
        let mut steps_for = |target| {
            let mut ids = needed(formula, target);
            ids.retain(|id| !std::mem::replace(&mut kept[id.0], whole));
            ids
        };
        let passes = reductions(formula).into_iter();
        let passes = passes
            .map(|(into, reduction, of)| Pass { steps: steps_for(of), of, reduction, into })
            .collect();
        Ok(Self {
            sizes,
            walks,
            steps,
            passes,
            last_pass: steps_for(problem.result),
            result: problem.result,
            segment: if whole { row_len.next_multiple_of(8) } else { SEGMENT },
            row_len,
            stores_once_per_row: problem.stores_once_per_row(),
        })
    }

    /// Computes and stores the points at these row-major positions, given the core's result at each.
    ///
    /// # Safety
    ///
    /// As for `HostKernel::run`, and no other thread has any of these points.
    pub unsafe fn points(
        &self,
        points: Range<usize>,
        core: Option<&[f32]>,
        buffers: &[HostBuffer],
        registers: &mut Registers,
    ) {
        let mut machine = Machine::new(self, buffers, registers);
        vectorized(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe { machine.finish(points, core.unwrap_or_default()) },
        );
    }

    /// Computes and stores these rows.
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
        let mut machine = Machine::new(self, buffers, registers);
        vectorized(
            #[inline(always)]
            || {
                for row in rows {
                    let points = row * self.row_len..(row + 1) * self.row_len;
                    for pass in &self.passes {
                        // SAFETY: the caller's promise.
                        unsafe { machine.reduce(pass, points.clone()) };
                    }
                    // An empty row counts as one point long in `sizes`, so it still has a place to store to.
                    let first = row * self.row_len.max(1);
                    let stored = if self.stores_once_per_row { first..first + 1 } else { points };
                    // SAFETY: the caller's promise.
                    unsafe { machine.finish(stored, &[]) };
                }
            },
        );
    }
}

fn input(leaf: &Leaf, walk: usize, shape: Shape) -> Result<Input> {
    Ok(match leaf {
        Leaf::Load(view) => Input::Load { buffer: shape.buffer(view.operand), walk },
        Leaf::Gather { view, index, extent, stride, status } => Input::Gather {
            buffer: shape.buffer(view.operand),
            walk,
            index: *index,
            extent: shape.signed(extent)? as i64,
            stride: shape.signed(stride)?,
            status: (shape.buffer(status.0), status.1 as usize),
        },
        Leaf::Position(_) => Input::Position { walk },
        Leaf::Reduce(..) => Input::Reduced,
        Leaf::Core => Input::Core,
    })
}

/// Merges neighbouring axes that every walk steps through evenly, but not across `boundary`. There
/// is always at least one axis from the boundary on.
fn merge_axes(full: &[usize], boundary: usize, walks: &mut [Strided]) -> Vec<usize> {
    let mut axes: Vec<(usize, Vec<isize>)> = Vec::new();
    for part in [0..boundary, boundary..full.len()] {
        let start = axes.len();
        let empty = full[part.clone()].contains(&0);
        for axis in part.filter(|axis| full[*axis] != 1 && !empty) {
            let (size, strides) =
                (full[axis], walks.iter().map(|walk| walk.strides[axis]).collect::<Vec<_>>());
            match axes[start..].last_mut() {
                Some(last)
                    if last
                        .1
                        .iter()
                        .zip(&strides)
                        .all(|(outer, inner)| *outer == inner * size as isize) =>
                {
                    *last = (last.0 * size, strides);
                }
                _ => axes.push((size, strides)),
            }
        }
        if axes.len() == start {
            axes.push((1, vec![0; walks.len()]));
        }
    }
    for (index, walk) in walks.iter_mut().enumerate() {
        walk.strides = axes.iter().map(|axis| axis.1[index]).collect();
    }
    axes.into_iter().map(|axis| axis.0).collect()
}

/// An epilogue at work.
///
/// Its unsafe methods need the buffers to be those that the epilogue was built for, which
/// `Lowering::resize` has checked every walk to stay inside, and the points to lie in the space.
struct Machine<'a> {
    epilogue: &'a Epilogue,
    buffers: &'a [HostBuffer],
    storage: *mut i64,
    lanes: &'a mut [*const u8],
    positions: &'a mut [isize],
    /// The points in the present segment.
    len: usize,
}

impl<'a> Machine<'a> {
    fn new(
        epilogue: &'a Epilogue,
        buffers: &'a [HostBuffer],
        registers: &'a mut Registers,
    ) -> Self {
        let Registers { storage, lanes, positions } = registers;
        storage.resize(storage.len().max(epilogue.steps.len() * epilogue.segment + 8), 0);
        lanes.resize(epilogue.steps.len(), std::ptr::null());
        positions.resize(epilogue.walks.len(), 0);
        let skipped = storage.as_ptr().align_offset(64).min(8);
        Self {
            epilogue,
            buffers,
            storage: storage[skipped..].as_mut_ptr(),
            lanes,
            positions,
            len: 0,
        }
    }

    /// Moves to the segment at the start of `points`, which loses those points.
    #[inline(always)]
    fn advance(&mut self, points: &mut Range<usize>) {
        let Epilogue { sizes, walks, segment, .. } = self.epilogue;
        self.positions.iter_mut().zip(walks).for_each(|(position, walk)| *position = walk.offset);
        let mut rest = points.start;
        for (axis, size) in sizes.iter().enumerate().rev() {
            let coordinate = if rest < *size {
                std::mem::take(&mut rest)
            } else {
                (rest % size, rest /= size).0
            };
            if axis + 1 == sizes.len() {
                self.len = points.len().min(size - coordinate).min(*segment);
            }
            for (position, walk) in self.positions.iter_mut().zip(walks) {
                *position += coordinate as isize * walk.strides[axis];
            }
        }
        points.start += self.len;
    }

    #[inline(always)]
    fn width(&self, id: TermId) -> usize {
        if self.epilogue.steps[id.0].uniform { 1 } else { self.len }
    }

    /// The lanes of a step that has been computed for this segment, as `f32` or `i64` by its type.
    #[inline(always)]
    unsafe fn read<T>(&self, id: TermId) -> &'a [T] {
        // SAFETY: computing the step made `lanes` point at this many values of its type.
        unsafe { slice::from_raw_parts(self.lanes[id.0].cast(), self.width(id)) }
    }

    /// The step's own lanes, which no other slice may refer to.
    #[inline(always)]
    unsafe fn write<T>(&mut self, id: TermId) -> &'a mut [T] {
        // SAFETY: `storage` has a segment of 8-byte lanes for each step, and `len` is at most a segment.
        unsafe {
            let own = self.storage.add(id.0 * self.epilogue.segment);
            self.lanes[id.0] = own.cast();
            slice::from_raw_parts_mut(own.cast(), self.width(id))
        }
    }

    /// The first element of a walk in this segment, and the distance to the next.
    #[inline(always)]
    fn walk<T>(&self, buffer: usize, walk: usize) -> (*mut T, isize) {
        (
            self.buffers[buffer].ptr.cast::<T>().wrapping_offset(self.positions[walk]),
            self.stride(walk),
        )
    }

    #[inline(always)]
    fn stride(&self, walk: usize) -> isize {
        self.epilogue.walks[walk].strides[self.epilogue.sizes.len() - 1]
    }

    #[inline(always)]
    unsafe fn reduce(&mut self, pass: &Pass, mut points: Range<usize>) {
        let dtype = self.epilogue.steps[pass.into.0].dtype;
        let identity = pass.reduction.identity(dtype);
        let (mut float, mut int) = (identity.as_f64(), identity.as_i64());
        // SAFETY: the conditions on `Machine`; `pass.of` is computed before it is read.
        unsafe {
            while !points.is_empty() {
                self.advance(&mut points);
                pass.steps.iter().for_each(|id| self.compute(*id, &[]));
                for _ in 0..self.len / self.width(pass.of) {
                    match dtype.is_float() {
                        true => {
                            float = lanes::float_reduce(pass.reduction, float, self.read(pass.of))
                        }
                        false => int = lanes::int_reduce(pass.reduction, int, self.read(pass.of)),
                    }
                }
            }
            match dtype.is_float() {
                true => self.write(pass.into).fill(float as f32),
                false => self.write(pass.into).fill(Literal::Int(int).cast(dtype).as_i64()),
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(&mut self, mut points: Range<usize>, mut core: &[f32]) {
        let result = self.epilogue.result;
        while !points.is_empty() {
            self.advance(&mut points);
            // SAFETY: the conditions on `Machine`; the result is computed before it is stored.
            unsafe {
                for id in &self.epilogue.last_pass {
                    self.compute(*id, core);
                }
                match self.epilogue.steps[result.0].dtype {
                    DType::F32 if self.stride(0) == 1 && self.width(result) == self.len => {
                        self.lanes[result.0].cast::<f32>().copy_to(self.walk(0, 0).0, self.len);
                    }
                    DType::F32 => self.scatter(|value: f32| value),
                    DType::I64 => self.scatter(|value: i64| value),
                    DType::I32 => self.scatter(|value: i64| value as i32),
                    _ => self.scatter(|value: i64| value as u8),
                }
            }
            core = core.get(self.len..).unwrap_or_default();
        }
    }

    #[inline(always)]
    unsafe fn scatter<T: Copy, U>(&self, narrow: impl Fn(T) -> U) {
        let (result, (first, stride)) = (self.epilogue.result, self.walk::<U>(0, 0));
        let (values, last) = (self.lanes[result.0].cast::<T>(), self.width(result) - 1);
        for lane in 0..self.len {
            // SAFETY: the store's walk is inside buffer 0, and the result has `last + 1` lanes.
            unsafe {
                first
                    .offset(lane as isize * stride)
                    .write(narrow(values.add(lane.min(last)).read()))
            };
        }
    }

    /// Loads each lane of `id` from `extra(lane)` elements past its place on a walk.
    #[inline(always)]
    unsafe fn load(
        &mut self,
        id: TermId,
        buffer: usize,
        walk: usize,
        extra: impl Fn(usize) -> isize,
    ) {
        let (base, start, stride) =
            (self.buffers[buffer].ptr, self.positions[walk], self.stride(walk));
        let at = |lane: usize| start + lane as isize * stride + extra(lane);
        macro_rules! widen {
            ($from:ty => $to:ty) => {
                for (lane, out) in self.write::<$to>(id).iter_mut().enumerate() {
                    *out = base.cast::<$from>().offset(at(lane)).read().into();
                }
            };
        }
        // SAFETY: the walk, plus any index within its extent, is inside the buffer.
        unsafe {
            match self.epilogue.steps[id.0].dtype {
                DType::F32 => widen!(f32 => f32),
                DType::I64 => widen!(i64 => i64),
                DType::I32 => widen!(i32 => i64),
                _ => widen!(u8 => i64),
            }
        }
    }

    #[inline(always)]
    unsafe fn compute(&mut self, id: TermId, core: &[f32]) {
        let steps = &self.epilogue.steps;
        let Step { term, dtype, .. } = &steps[id.0];
        let (float, is_float) = (dtype.is_float(), |id: &TermId| steps[id.0].dtype.is_float());
        // SAFETY: the conditions on `Machine`. Operands come earlier, so they are computed and are not
        // the step being written, and each is read as the type that it has.
        unsafe {
            match term {
                Term::Leaf(Input::Reduced) => return,
                Term::Leaf(Input::Core) => {
                    return self.lanes[id.0] = core[..self.len].as_ptr().cast();
                }
                &Term::Leaf(Input::Load { buffer, walk }) => match self.walk::<f32>(buffer, walk) {
                    (first, 0 | 1) if float => self.lanes[id.0] = first.cast(),
                    _ => self.load(id, buffer, walk, |_| 0),
                },
                &Term::Leaf(Input::Gather { buffer, walk, index, extent, stride, status }) => {
                    let indices = self.read::<i64>(index);
                    let word =
                        AtomicU32::from_ptr(self.buffers[status.0].ptr.cast::<u32>().add(status.1));
                    let moved = |index: i64| {
                        if (-extent..extent).contains(&index) {
                            return (index + if index < 0 { extent } else { 0 }) as isize * stride;
                        }
                        word.fetch_max(
                            index.clamp(i32::MIN.into(), i32::MAX.into()) as u32,
                            Ordering::Relaxed,
                        );
                        0
                    };
                    match indices {
                        &[index] => {
                            let moved = moved(index);
                            self.load(id, buffer, walk, |_| moved);
                        }
                        _ => self.load(id, buffer, walk, |lane| moved(indices[lane])),
                    }
                }
                &Term::Leaf(Input::Position { walk }) => {
                    let (start, stride) = (self.positions[walk] as i64, self.stride(walk) as i64);
                    (0..).zip(self.write(id)).for_each(|(lane, out)| *out = start + lane * stride);
                }
                Term::Literal(value) if float => self.write(id).fill(value.as_f64() as f32),
                Term::Literal(value) => self.write(id).fill(value.as_i64()),
                Term::Dim(_) => unreachable!("sizes became literals"),
                Term::Unary(UnaryOp::IsNan, a) => {
                    lanes::map(self.write(id), self.read(*a), |a: f32| i64::from(a.is_nan()))
                }
                Term::Unary(op, a) if float => {
                    lanes::float_unary(*op, self.write(id), self.read(*a))
                }
                Term::Unary(op, a) => lanes::int_unary(*op, self.write(id), self.read(*a)),
                Term::Binary(op, a, b) => match (op.compares(), is_float(a)) {
                    (true, true) => {
                        lanes::compare::<f32>(*op, self.write(id), self.read(*a), self.read(*b))
                    }
                    (true, false) => {
                        lanes::compare::<i64>(*op, self.write(id), self.read(*a), self.read(*b))
                    }
                    (false, true) => {
                        lanes::float_binary(*op, self.write(id), self.read(*a), self.read(*b))
                    }
                    (false, false) => {
                        lanes::int_binary(*op, self.write(id), self.read(*a), self.read(*b))
                    }
                },
                Term::Select(a, b, c) if float => lanes::select::<f32>(
                    self.write(id),
                    self.read(*a),
                    self.read(*b),
                    self.read(*c),
                ),
                Term::Select(a, b, c) => lanes::select::<i64>(
                    self.write(id),
                    self.read(*a),
                    self.read(*b),
                    self.read(*c),
                ),
                Term::Cast(a) => match (is_float(a), float) {
                    (true, true) => lanes::map::<f32, f32>(self.write(id), self.read(*a), |a| a),
                    (true, false) => lanes::float_to_int(self.write(id), self.read(*a), *dtype),
                    (false, true) => lanes::map(self.write(id), self.read(*a), |a: i64| a as f32),
                    (false, false) => lanes::map::<i64, i64>(self.write(id), self.read(*a), |a| a),
                },
            }
            if !float {
                lanes::wrap(self.write(id), *dtype);
            }
        }
    }
}
