//! Steps through the segments of an [`Epilogue`]: loads, terms, reductions and stores.

use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering};

use half::slice::HalfFloatSliceExt;
use streamloom_device_api::HostBuffer;
use streamloom_graph::{DType, Literal, Term, TermId, UnaryOp, bf16, f16};

use super::elements::Cursor;
use super::epilogue::{Epilogue, Input, Instruction, Pass, STORE};
use super::{lanes, vectorized};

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
        unsafe {
            Machine::new(self, buffers, registers).points(points, core.cast(), size_of::<T>())
        }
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
                    unsafe { machine.finish(stored, std::ptr::null(), 0) };
                }
            },
        );
    }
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
                let coordinate = rest % size;
                rest /= size;
                coordinate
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

    /// The lanes of a step that has been computed for this segment, as [`lanes`] holds its type.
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

    /// The first element of a walk in this segment.
    #[inline(always)]
    fn first<T>(&self, buffer: usize, walk: usize) -> *mut T {
        self.buffers[buffer].ptr.cast::<T>().wrapping_offset(self.positions[walk])
    }

    /// The distance between a walk's elements in a segment.
    #[inline(always)]
    fn stride(&self, walk: usize) -> isize {
        self.epilogue.walks[walk].strides[self.epilogue.sizes.len() - 1]
    }

    #[inline(always)]
    unsafe fn reduce(&mut self, pass: &Pass, mut points: Range<usize>) {
        let dtype = self.epilogue.steps[pass.into.0].dtype;
        let reduction = pass.reduction;
        let identity = reduction.identity(dtype);
        let mut float = identity.as_f64();
        let mut int = identity.as_i64();
        // SAFETY: the conditions on `Machine`; `pass.of` is computed before it is read.
        unsafe {
            while !points.is_empty() {
                self.advance(&mut points);
                pass.steps.iter().for_each(|id| self.compute(*id, std::ptr::null()));
                for _ in 0..self.len / self.width(pass.of) {
                    match dtype {
                        DType::F32 => {
                            float = lanes::float_reduce(reduction, float, self.read(pass.of))
                        }
                        DType::F64 => {
                            float = lanes::double_reduce(reduction, float, self.read(pass.of))
                        }
                        DType::I32 => {
                            int =
                                lanes::word_reduce(reduction, int as i32, self.read(pass.of)).into()
                        }
                        _ => int = lanes::int_reduce(reduction, dtype, int, self.read(pass.of)),
                    }
                }
            }
            match dtype {
                DType::F32 => self.write(pass.into).fill(float as f32),
                DType::F64 => self.write(pass.into).fill(float),
                DType::I32 => self.write(pass.into).fill(int as i32),
                _ => self.write(pass.into).fill(Literal::Int(int).cast(dtype).as_i64()),
            }
        }
    }

    /// As [`finish`](Self::finish), compiled once for each width of vector.
    unsafe fn points(&mut self, points: Range<usize>, core: *const u8, size: usize) {
        vectorized(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe { self.finish(points, core, size) },
        );
    }

    /// Computes and stores `points`, whose results from the core are at `core` and take `size` bytes each.
    #[inline(always)]
    unsafe fn finish(&mut self, mut points: Range<usize>, mut core: *const u8, size: usize) {
        let result = self.epilogue.result;
        let target = self.epilogue.target;
        while !points.is_empty() {
            self.advance(&mut points);
            // SAFETY: the conditions on `Machine`; the result is computed before it is stored.
            unsafe {
                for id in &self.epilogue.last_pass {
                    self.compute(*id, core);
                }
                let is_run = self.stride(STORE) == 1 && self.width(result) == self.len;
                match self.epilogue.steps[result.0].dtype {
                    DType::F32 if is_run => {
                        self.lanes[result.0]
                            .cast::<f32>()
                            .copy_to(self.first(target, STORE), self.len);
                    }
                    DType::F32 => self.scatter(|value: f32| value),
                    DType::F16 if is_run => {
                        slice::from_raw_parts_mut(self.first::<f16>(target, STORE), self.len)
                            .convert_from_f32_slice(self.read(result))
                    }
                    DType::F16 => self.scatter(f16::from_f32),
                    DType::BF16 => self.scatter(bf16::from_f32),
                    DType::I32 => self.scatter(|value: i32| value),
                    DType::U16 | DType::I16 => self.scatter(|value: i32| value as u16),
                    DType::U8 | DType::I8 => self.scatter(|value: i32| value as u8),
                    DType::U32 => self.scatter(|value: i64| value as u32),
                    DType::Bool => self.scatter(|value: i64| value as u8),
                    _ => self.scatter(|bits: i64| bits),
                }
            }
            core = core.wrapping_add(self.len * size);
        }
    }

    #[inline(always)]
    unsafe fn scatter<T: Copy, U>(&self, narrow: impl Fn(T) -> U) {
        let result = self.epilogue.result;
        let first = self.first::<U>(self.epilogue.target, STORE);
        let stride = self.stride(STORE);
        let values = self.lanes[result.0].cast::<T>();
        let last = self.width(result) - 1;
        if stride == 1 && last + 1 == self.len {
            // SAFETY: the store's walk is inside its buffer, and the result has a lane for each point.
            return (0..self.len).for_each(|lane| unsafe {
                first.add(lane).write(narrow(values.add(lane).read()))
            });
        }
        for lane in 0..self.len {
            // SAFETY: the store's walk is inside its buffer, and the result has `last + 1` lanes.
            unsafe {
                first
                    .offset(lane as isize * stride)
                    .write(narrow(values.add(lane.min(last)).read()))
            };
        }
    }

    /// Loads each lane of `id` from `extra(lane)` elements past its place on a walk of this `stride`.
    #[inline(always)]
    unsafe fn load(
        &mut self,
        id: TermId,
        buffer: usize,
        walk: usize,
        stride: isize,
        extra: impl Fn(usize) -> isize,
    ) {
        let base = self.buffers[buffer].ptr;
        let start = self.positions[walk];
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
                DType::F16 => widen!(f16 => f32),
                DType::BF16 => widen!(bf16 => f32),
                DType::F64 | DType::I64 | DType::U64 => widen!(i64 => i64),
                DType::U32 => widen!(u32 => i64),
                DType::I32 => widen!(i32 => i32),
                DType::I16 => widen!(i16 => i32),
                DType::U16 => widen!(u16 => i32),
                DType::I8 => widen!(i8 => i32),
                DType::U8 => widen!(u8 => i32),
                _ => widen!(u8 => i64),
            }
        }
    }

    #[inline(always)]
    unsafe fn compute(&mut self, id: TermId, core: *const u8) {
        let steps = &self.epilogue.steps;
        let Instruction { term, dtype, .. } = &steps[id.0];
        // SAFETY: the conditions on `Machine`. Operands come earlier, so they are computed and are not
        // the step being written, and each is read as the type that it has.
        unsafe {
            match *term {
                Term::Leaf(Input::Reduced) => {}
                Term::StoreAs(a) => self.lanes[id.0] = self.lanes[a.0],
                Term::Cast(a) if *dtype == DType::F32 && steps[a.0].dtype.is_half() => {
                    self.lanes[id.0] = self.lanes[a.0]
                }
                Term::Leaf(Input::Load { buffer, walk }) if dtype.is_half() => {
                    let first =
                        Cursor::new(self.buffers[buffer], *dtype).moved(self.positions[walk]);
                    first.read::<f32>(self.write(id), self.stride(walk))
                }
                Term::Leaf(Input::Core) => self.lanes[id.0] = core,
                Term::Leaf(Input::Load { buffer, walk })
                    if matches!(dtype, DType::F32 | DType::I32)
                        && matches!(self.stride(walk), 0 | 1) =>
                {
                    self.lanes[id.0] = self.first::<u32>(buffer, walk).cast()
                }
                Term::Cast(a) if *dtype == DType::I32 && lanes::is_word(steps[a.0].dtype) => {
                    self.lanes[id.0] = self.lanes[a.0]
                }
                _ if *dtype != DType::F32 => self.compute_any(id),
                Term::Literal(value) => self.write(id).fill(value.as_f64() as f32),
                Term::Unary(op, a) => lanes::float_unary(op, self.write(id), self.read(a)),
                Term::Binary(op, a, b) => {
                    lanes::float_binary(op, self.write(id), self.read(a), self.read(b))
                }
                _ => self.compute_any(id),
            }
        }
    }

    /// Computes any term. It is kept apart so that the loops for float32 arithmetic stay small.
    unsafe fn compute_any(&mut self, id: TermId) {
        vectorized(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe { self.compute_here(id) },
        )
    }

    #[inline(always)]
    unsafe fn compute_here(&mut self, id: TermId) {
        let steps = &self.epilogue.steps;
        let Instruction { term, dtype, .. } = &steps[id.0];
        let of = |id: &TermId| steps[id.0].dtype;
        let dtype = *dtype;
        let is_single = |dtype| matches!(dtype, DType::F16 | DType::BF16 | DType::F32);
        // SAFETY: as in `compute`.
        unsafe {
            match term {
                &Term::Leaf(Input::Load { buffer, walk }) => match self.stride(walk) {
                    // A constant stride lets the compiler use vector loads.
                    1 => self.load(id, buffer, walk, 1, |_| 0),
                    stride => self.load(id, buffer, walk, stride, |_| 0),
                },
                &Term::Leaf(Input::Gather { buffer, walk, index, extent, stride, status }) => {
                    let is_word = lanes::is_word(of(&index));
                    let indices = self.lanes[index.0];
                    let index_at = |lane: usize| match is_word {
                        true => indices.cast::<i32>().add(lane).read().into(),
                        false => indices.cast::<i64>().add(lane).read(),
                    };
                    let words = self.buffers[status.buffer].ptr.cast::<u32>();
                    let word = AtomicU32::from_ptr(words.add(status.word));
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
                    let along = self.stride(walk);
                    match self.width(index) {
                        1 => {
                            let moved = moved(index_at(0));
                            self.load(id, buffer, walk, along, |_| moved);
                        }
                        _ => self.load(id, buffer, walk, along, |lane| moved(index_at(lane))),
                    }
                }
                &Term::Leaf(Input::Position { walk }) => {
                    let start = self.positions[walk] as i32;
                    let stride = self.stride(walk) as i32;
                    (0..).zip(self.write(id)).for_each(|(lane, out)| *out = start + lane * stride);
                }
                Term::Literal(value) if is_single(dtype) => {
                    self.write(id).fill(value.as_f64() as f32)
                }
                Term::Literal(value) if dtype.is_float() => self.write(id).fill(value.as_f64()),
                Term::Literal(value) if lanes::is_word(dtype) => {
                    self.write(id).fill(value.as_i64() as i32)
                }
                Term::Literal(value) => self.write(id).fill(value.as_i64()),
                Term::Leaf(Input::Reduced | Input::Core) | Term::StoreAs(_) => {
                    unreachable!("its lanes need no computing")
                }
                Term::Dim(_) => unreachable!("sizes became literals"),
                Term::Unary(UnaryOp::IsNan, a) => match is_single(of(a)) {
                    true => {
                        lanes::map(self.write(id), self.read(*a), |a: f32| i64::from(a.is_nan()))
                    }
                    false => {
                        lanes::map(self.write(id), self.read(*a), |a: f64| i64::from(a.is_nan()))
                    }
                },
                Term::Unary(op, a) => match dtype {
                    DType::F16 | DType::BF16 | DType::F32 => {
                        lanes::float_unary(*op, self.write(id), self.read(*a))
                    }
                    DType::F64 => lanes::double_unary(*op, self.write(id), self.read(*a)),
                    _ if lanes::is_word(dtype) => {
                        lanes::word_unary(*op, dtype, self.write(id), self.read(*a))
                    }
                    _ => lanes::int_unary(*op, dtype, self.write(id), self.read(*a)),
                },
                &Term::Binary(op, a, b) if op.compares() => match of(&a) {
                    DType::F16 | DType::BF16 | DType::F32 => {
                        lanes::compare::<f32>(op, self.write(id), self.read(a), self.read(b))
                    }
                    DType::F64 => {
                        lanes::compare::<f64>(op, self.write(id), self.read(a), self.read(b))
                    }
                    DType::U64 => {
                        lanes::compare::<u64>(op, self.write(id), self.read(a), self.read(b))
                    }
                    dtype if lanes::is_word(dtype) => {
                        lanes::compare::<i32>(op, self.write(id), self.read(a), self.read(b))
                    }
                    _ => lanes::compare::<i64>(op, self.write(id), self.read(a), self.read(b)),
                },
                &Term::Binary(op, a, b) => match dtype {
                    DType::F16 | DType::BF16 | DType::F32 => {
                        lanes::float_binary(op, self.write(id), self.read(a), self.read(b))
                    }
                    DType::F64 => {
                        lanes::double_binary(op, self.write(id), self.read(a), self.read(b))
                    }
                    DType::U64 => {
                        lanes::unsigned_binary(op, self.write(id), self.read(a), self.read(b))
                    }
                    _ if lanes::is_word(dtype) => {
                        lanes::word_binary(op, self.write(id), self.read(a), self.read(b))
                    }
                    _ => lanes::signed_binary(op, self.write(id), self.read(a), self.read(b)),
                },
                &Term::Select(a, b, c) => match is_single(dtype) || lanes::is_word(dtype) {
                    true => lanes::select::<u32>(
                        self.write(id),
                        self.read(a),
                        self.read(b),
                        self.read(c),
                    ),
                    false => lanes::select::<i64>(
                        self.write(id),
                        self.read(a),
                        self.read(b),
                        self.read(c),
                    ),
                },
                Term::Cast(a) => return self.cast(id, *a),
            }
            if matches!(term, Term::Unary(..) | Term::Binary(..)) {
                self.fit(id);
            }
        }
    }

    /// Rounds or wraps the lanes that a step has just computed, if they are wider than its type.
    #[inline(always)]
    unsafe fn fit(&mut self, id: TermId) {
        let dtype = self.epilogue.steps[id.0].dtype;
        // SAFETY: as in `compute`.
        unsafe {
            match dtype {
                DType::F16 | DType::BF16 => lanes::round_to_half(self.write(id), dtype),
                DType::Bool | DType::U32 => lanes::wrap(self.write(id), dtype),
                _ if dtype.size() < 4 => lanes::wrap_words(self.write(id), dtype),
                _ => {}
            }
        }
    }

    /// Computes step `id`, which is a cast of `a`.
    #[inline(always)]
    unsafe fn cast(&mut self, id: TermId, a: TermId) {
        let from = self.epilogue.steps[a.0].dtype;
        let to = self.epilogue.steps[id.0].dtype;
        macro_rules! convert {
            ($lane:ty) => {{
                let values = self.read::<$lane>(a);
                match to {
                    DType::F16 | DType::BF16 | DType::F32 => {
                        lanes::map(self.write(id), values, |a| a as f32)
                    }
                    DType::F64 => lanes::map(self.write(id), values, |a| a as f64),
                    DType::Bool => {
                        lanes::map(self.write(id), values, |a| i64::from(a != 0 as $lane))
                    }
                    DType::U64 => lanes::map(self.write(id), values, |a| a as u64),
                    DType::I64 => lanes::map(self.write(id), values, |a| a as i64),
                    DType::U32 => lanes::map(self.write(id), values, |a| i64::from(a as u32)),
                    DType::I32 => lanes::map(self.write(id), values, |a| a as i32),
                    DType::U16 => lanes::map(self.write(id), values, |a| i32::from(a as u16)),
                    DType::I16 => lanes::map(self.write(id), values, |a| i32::from(a as i16)),
                    DType::I8 => lanes::map(self.write(id), values, |a| i32::from(a as i8)),
                    _ => lanes::map(self.write(id), values, |a| i32::from(a as u8)),
                }
            }};
        }
        // SAFETY: as in `compute`.
        unsafe {
            match from {
                DType::F16 | DType::BF16 | DType::F32 if to.is_integer() && to.size() < 4 => {
                    lanes::saturate_to_words(self.write(id), self.read(a), to)
                }
                DType::F16 | DType::BF16 | DType::F32 => convert!(f32),
                DType::F64 => convert!(f64),
                DType::U64 => convert!(u64),
                _ if lanes::is_word(from) => convert!(i32),
                _ => convert!(i64),
            }
            if to.is_half() {
                lanes::round_to_half(self.write(id), to);
            }
        }
    }
}
