//! The routines that load leaves and store results.

use std::slice;
use std::sync::atomic::{AtomicU32, Ordering};

use streamloom_graph::{DType, bf16, f16};

use super::super::elements::widen;
use super::super::halves::{Half, narrow};
use super::routine::{Lane, Register, Routine, Segment, routine};
use super::space::Walk;

/// Elements of a buffer, along a walk.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub buffer: usize,
    pub walk: Walk,
}

/// Calls `$function` with the type of an element of `$dtype` and that of its lane.
macro_rules! with_types {
    ($dtype:expr, $function:ident $arguments:tt) => {
        match $dtype {
            DType::F16 => $function::<f16, f32> $arguments,
            DType::BF16 => $function::<bf16, f32> $arguments,
            DType::F32 | DType::I32 => $function::<u32, u32> $arguments,
            DType::U8 | DType::Bool => $function::<u8, i32> $arguments,
            DType::I8 => $function::<i8, i32> $arguments,
            DType::U16 => $function::<u16, i32> $arguments,
            DType::I16 => $function::<i16, i32> $arguments,
            DType::U32 => $function::<u32, i64> $arguments,
            _ => $function::<u64, u64> $arguments,
        }
    };
}

pub(super) fn load(out: Register, from: Place) -> Routine {
    match out.dtype {
        DType::F16 => load_halves::<f16>(out, from),
        DType::BF16 => load_halves::<bf16>(out, from),
        dtype => with_types!(dtype, load_as(out, from)),
    }
}

fn load_halves<H: Half>(out: Register, from: Place) -> Routine {
    // SAFETY: `load_runs` gives runs that lie in the buffer.
    load_runs(out, from, |out, first, step| unsafe { widen::<H>(out, first, step) })
}

fn load_as<E: Copy + 'static, L: From<E> + bytemuck::Pod>(out: Register, from: Place) -> Routine {
    load_runs(
        out,
        from,
        #[inline(always)]
        |out: &mut [L], first: *const E, step| {
            // SAFETY: `load_runs` gives runs that lie in the buffer.
            let read = |index: isize| L::from(unsafe { *first.wrapping_offset(index) });
            // Constant steps let the compiler use vector loads.
            match step {
                0 => out.fill(read(0)),
                1 => (0..).zip(out).for_each(|(index, out)| *out = read(index)),
                _ => (0..).zip(out).for_each(|(index, out)| *out = read(index * step)),
            }
        },
    )
}

/// `read` fills lanes from the elements that lie some step apart.
fn load_runs<E, L: bytemuck::Pod>(
    out: Register,
    Place { buffer, walk }: Place,
    read: impl Fn(&mut [L], *const E, isize) + Send + Sync + 'static,
) -> Routine {
    routine(
        #[inline(always)]
        move |segment| {
            let first = segment.first::<E>(buffer, walk).cast_const();
            let run = segment.run_len(walk);
            let is_one_run = out.is_uniform || (walk.along == 1 && run == segment.len());
            if size_of::<E>() == size_of::<L>() && is_one_run {
                // SAFETY: the elements are their own lanes, and only the store can change them.
                return unsafe { segment.borrow(out, first) };
            }
            for (line, lanes) in (0..).zip(segment.write(out).chunks_mut(run)) {
                read(lanes, first.wrapping_offset(line * walk.down), walk.along);
            }
        },
    )
}

pub(super) fn core(out: Register) -> Routine {
    // SAFETY: whoever runs an epilogue gives the core's result at each point, as its lanes hold it.
    routine(move |segment| unsafe { segment.borrow(out, segment.core) })
}

pub(super) fn position(out: Register, walk: Walk) -> Routine {
    routine(
        #[inline(always)]
        move |segment| {
            let first = segment.positions[walk.index];
            let run = segment.run_len(walk);
            for (line, lanes) in (0..).zip(segment.write::<i32>(out).chunks_mut(run)) {
                let start = (first + line * walk.down) as i32;
                (0..).zip(lanes).for_each(|(lane, out)| *out = start + lane * walk.along as i32);
            }
        },
    )
}

/// A load that an index moves along one more axis. Its segments are single lines.
#[derive(Clone, Copy)]
pub(super) struct Gather {
    pub from: Place,
    pub index: Register,
    pub extent: i64,
    pub stride: isize,
    /// The buffer and the word where it reports an index that is out of range.
    pub status: usize,
    pub word: usize,
}

impl Gather {
    /// Fills `lanes`, unless some index is negative or out of range. Looking for those first leaves the loop
    /// without a branch.
    #[inline(always)]
    fn read_if_plain<I, L>(self, indices: &[I], lanes: &mut [L], read: impl Fn(isize) -> L) -> bool
    where
        I: Copy + Ord + From<i32> + Into<i64>,
    {
        let end = I::from(self.extent.try_into().unwrap_or(i32::MAX));
        if !indices.iter().fold(true, |all, it| all & (*it >= 0.into()) & (*it < end)) {
            return false;
        }
        let pairs = lanes.iter_mut().zip(indices.iter().map(|index| (*index).into() as isize));
        match (self.from.walk.along, self.stride) {
            (0, 1) => pairs.for_each(|(out, index)| *out = read(index)),
            (along, stride) => (0..)
                .zip(pairs)
                .for_each(|(lane, (out, index))| *out = read(lane * along + index * stride)),
        }
        true
    }

    /// How far `index` moves the load.
    #[inline(always)]
    fn moved(&self, segment: &Segment, index: i64) -> isize {
        if (-self.extent..self.extent).contains(&index) {
            return (index + if index < 0 { self.extent } else { 0 }) as isize * self.stride;
        }
        // SAFETY: the status buffer has this word, and every kernel touches it atomically.
        let word =
            unsafe { AtomicU32::from_ptr(segment.buffer::<u32>(self.status).add(self.word)) };
        word.fetch_max(index.clamp(i32::MIN.into(), i32::MAX.into()) as u32, Ordering::Relaxed);
        0
    }
}

pub(super) fn gather(out: Register, gather: Gather) -> Routine {
    with_types!(out.dtype, gather_as(out, gather))
}

fn gather_as<E: Copy + 'static, L: From<E> + bytemuck::Pod>(
    out: Register,
    gather: Gather,
) -> Routine {
    let Gather { from: Place { buffer, walk }, index, .. } = gather;
    routine(
        #[inline(always)]
        move |segment| {
            let lanes = segment.write::<L>(out);
            let first = segment.first::<E>(buffer, walk);
            let moved = |lane: usize| match index.lane() {
                Lane::I32 => gather.moved(segment, segment.read::<i32>(index)[lane].into()),
                _ => gather.moved(segment, segment.read::<i64>(index)[lane]),
            };
            // SAFETY: the walk, moved by any index within its extent, is inside the buffer.
            let read = move |at: isize| L::from(unsafe { *first.wrapping_offset(at) });
            let is_done = match index.lane() {
                _ if index.is_uniform => false,
                Lane::I32 => gather.read_if_plain::<i32, L>(segment.read(index), lanes, read),
                _ => gather.read_if_plain::<i64, L>(segment.read(index), lanes, read),
            };
            if is_done {
                return;
            }
            let lanes = (0..).zip(lanes);
            match (index.is_uniform.then(|| moved(0)), walk.along) {
                (Some(moved), 1) => lanes.for_each(|(lane, out)| *out = read(lane + moved)),
                (Some(moved), along) => {
                    lanes.for_each(|(lane, out)| *out = read(lane * along + moved))
                }
                (None, along) => {
                    lanes.for_each(|(lane, out)| *out = read(lane * along + moved(lane as usize)))
                }
            }
        },
    )
}

pub(super) fn store(result: Register, to: Place) -> Routine {
    match result.dtype {
        DType::F16 if to.walk.along == 1 && !result.is_uniform => {
            store_runs(result, to, |first: *mut f16, lanes, len| {
                // SAFETY: `store_runs` gives runs that lie in the buffer, and are this thread's.
                narrow(lanes, unsafe { slice::from_raw_parts_mut(first, len) })
            })
        }
        DType::F16 => store_as(result, to, f16::from_f32),
        DType::BF16 => store_as(result, to, bf16::from_f32),
        DType::F32 | DType::I32 => store_as(result, to, |bits: u32| bits),
        DType::U16 | DType::I16 => store_as(result, to, |lane: i32| lane as u16),
        DType::U8 | DType::I8 | DType::Bool => store_as(result, to, |lane: i32| lane as u8),
        DType::U32 => store_as(result, to, |lane: i64| lane as u32),
        _ => store_as(result, to, |bits: u64| bits),
    }
}

fn store_as<L: bytemuck::Pod, E: Copy>(
    result: Register,
    to: Place,
    narrow: impl Fn(L) -> E + Send + Sync + 'static,
) -> Routine {
    store_runs(
        result,
        to,
        #[inline(always)]
        move |first: *mut E, lanes: &[L], len| {
            // SAFETY: `store_runs` gives runs that lie in the buffer, and are this thread's.
            let write = |at: isize, element| unsafe { *first.wrapping_offset(at) = element };
            match (lanes, to.walk.along) {
                (&[lane], along) => {
                    (0..len as isize).for_each(|at| write(at * along, narrow(lane)))
                }
                (_, 1) => (0..).zip(lanes).for_each(|(at, lane)| write(at, narrow(*lane))),
                (_, along) => {
                    (0..).zip(lanes).for_each(|(at, lane)| write(at * along, narrow(*lane)))
                }
            }
        },
    )
}

/// `write` stores a run of some length from its lanes, or from the one lane of a uniform result.
fn store_runs<E, L: bytemuck::Pod>(
    result: Register,
    Place { buffer, walk }: Place,
    write: impl Fn(*mut E, &[L], usize) + Send + Sync + 'static,
) -> Routine {
    routine(
        #[inline(always)]
        move |segment| {
            let first = segment.first::<E>(buffer, walk);
            let lanes = segment.read::<L>(result);
            // A result that was only loaded from where it goes is there already.
            if !result.is_uniform && std::ptr::addr_eq(first, lanes.as_ptr()) {
                return;
            }
            let run = segment.run_len(walk);
            let runs = if run == segment.width { segment.height } else { 1 };
            for line in 0..runs {
                let lanes = if result.is_uniform { lanes } else { &lanes[line * run..][..run] };
                write(first.wrapping_offset(line as isize * walk.down), lanes, run);
            }
        },
    )
}
