//! A routine computes one term for a whole segment. It is compiled for the widest vectors of this CPU.

use std::slice;
use std::sync::Arc;

use streamloom_device_api::HostBuffer;
use streamloom_graph::{DType, Literal};

use super::space::Walk;

pub(super) type Routine = Arc<dyn Fn(&mut Segment) + Send + Sync>;

/// `body`, which must be `#[inline(always)]`, as a routine.
pub(super) fn routine(body: impl Fn(&mut Segment) + Send + Sync + 'static) -> Routine {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;

        #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq")]
        fn avx512(body: &impl Fn(&mut Segment), segment: &mut Segment) {
            body(segment);
        }
        #[target_feature(enable = "avx2")]
        fn avx2(body: &impl Fn(&mut Segment), segment: &mut Segment) {
            body(segment);
        }
        if has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq") {
            // SAFETY: the CPU has those features.
            return Arc::new(move |segment| unsafe { avx512(&body, segment) });
        }
        if has!("avx2") {
            // SAFETY: the CPU has that feature.
            return Arc::new(move |segment| unsafe { avx2(&body, segment) });
        }
    }
    Arc::new(body)
}

/// What holds one element of a type while it is computed with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    /// Also for the 16-bit floats.
    F32,
    F64,
    /// For bool, and every integer that fits.
    I32,
    /// Also for uint32.
    I64,
    U64,
}

impl Lane {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F16 | DType::BF16 | DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            DType::U32 | DType::I64 => Self::I64,
            DType::U64 => Self::U64,
            _ => Self::I32,
        }
    }

    pub fn size(self) -> usize {
        if matches!(self, Self::F32 | Self::I32) { 4 } else { 8 }
    }
}

/// The lanes of one term.
#[derive(Clone, Copy)]
pub(super) struct Register {
    pub term: usize,
    pub dtype: DType,
    /// Where its own room starts in the storage, in bytes.
    pub offset: usize,
    /// Whether it is the same all through a segment, and so has one lane.
    pub is_uniform: bool,
}

impl Register {
    pub fn lane(self) -> Lane {
        Lane::of(self.dtype)
    }
}

/// The segment that routines are working on.
///
/// Routines are safe to call because of how one is [made](Self::new). They run in the order that
/// `compile` gave them, so each finds its operands computed, and apart from its own room.
pub(super) struct Segment<'a> {
    buffers: &'a [HostBuffer],
    storage: *mut u8,
    /// Where each term's lanes are: in its room, or in place in a buffer.
    lanes: &'a mut [*const u8],
    /// The position of each walk at the first point.
    pub positions: &'a mut [isize],
    pub width: usize,
    pub height: usize,
    /// The core's result at the first point.
    pub core: *const u8,
    /// The reduction of the row so far.
    pub total: Literal,
}

impl<'a> Segment<'a> {
    /// # Safety
    ///
    /// Only one epilogue's routines will see it, at points of its space that no other thread has. The
    /// buffers are those that it was built for, which `Lowering::resize` has checked every walk to stay
    /// inside. `storage` is as long as it asks, and aligned for any lane.
    pub unsafe fn new(
        buffers: &'a [HostBuffer],
        storage: &'a mut [u8],
        lanes: &'a mut [*const u8],
        positions: &'a mut [isize],
    ) -> Self {
        let storage = storage.as_mut_ptr();
        let total = Literal::Int(0);
        Self {
            buffers,
            storage,
            lanes,
            positions,
            width: 0,
            height: 0,
            core: std::ptr::null(),
            total,
        }
    }

    /// The points in it.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.width * self.height
    }

    #[inline(always)]
    fn lanes_of(&self, register: Register) -> usize {
        if register.is_uniform { 1 } else { self.len() }
    }

    #[inline(always)]
    pub fn read<T: bytemuck::Pod>(&self, register: Register) -> &'a [T] {
        debug_assert_eq!(size_of::<T>(), register.lane().size());
        // SAFETY: computing the term made `lanes` point at this many values of that size.
        unsafe { slice::from_raw_parts(self.lanes[register.term].cast(), self.lanes_of(register)) }
    }

    /// The term's own room, which from now on holds its lanes.
    #[inline(always)]
    pub fn write<T: bytemuck::Pod>(&mut self, register: Register) -> &'a mut [T] {
        debug_assert_eq!(size_of::<T>(), register.lane().size());
        let room = self.storage.wrapping_add(register.offset);
        self.lanes[register.term] = room;
        // SAFETY: the room has a lane for each point of any segment, and no operand lies in it.
        unsafe { slice::from_raw_parts_mut(room.cast(), self.lanes_of(register)) }
    }

    /// Lets a term's lanes be read where they lie.
    ///
    /// # Safety
    ///
    /// They are all there, and stay until the segment is stored.
    #[inline(always)]
    pub unsafe fn borrow<T>(&mut self, register: Register, first: *const T) {
        self.lanes[register.term] = first.cast();
    }

    /// The start of a buffer.
    #[inline(always)]
    pub fn buffer<T>(&self, buffer: usize) -> *mut T {
        self.buffers[buffer].ptr.cast()
    }

    /// The element of a walk at the first point.
    #[inline(always)]
    pub fn first<T>(&self, buffer: usize, walk: Walk) -> *mut T {
        self.buffer::<T>(buffer).wrapping_offset(self.positions[walk.index])
    }

    /// How many points follow each other evenly on `walk`: all of them, or those of a line.
    #[inline(always)]
    pub fn run_len(&self, walk: Walk) -> usize {
        if walk.down == walk.along * self.width as isize { self.len() } else { self.width }
    }
}
