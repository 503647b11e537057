//! Vectors with a lane for each line of a panel, or for as many channels, on each instruction set.

#[cfg(target_arch = "aarch64")]
mod arm;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use streamloom_graph::Panels;

pub(super) const LANES: usize = Panels::LINES;

/// An instruction set. Having a value of the type proves that this CPU has it.
///
/// # Safety
///
/// `Floats` has the layout of `[f32; LANES]`, and `Words` that of `[u32; LANES]`.
pub(super) unsafe trait Vectors: Copy {
    type Floats: Copy;
    type Words: Copy;

    /// Whether the registers hold 32 vectors. Otherwise they hold 8.
    const IS_ROOMY: bool;

    /// Runs `body`, which must be `#[inline(always)]`, compiled for these instructions.
    fn enable(self, body: impl FnOnce());

    fn splat(self, value: f32) -> Self::Floats;
    fn splat_word(self, value: u32) -> Self::Words;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// NaN if either is.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// The floats for the bits of float16 values.
    fn widen_halves(self, bits: [u16; LANES]) -> Self::Floats;
    fn widen_bytes(self, bytes: [u8; LANES]) -> Self::Words;
    /// The floats nearest to signed words.
    fn to_floats(self, words: Self::Words) -> Self::Floats;
    /// `(words >> shift) & mask`.
    fn field(self, words: Self::Words, shift: u32, mask: u32) -> Self::Words;
    /// Adds to each of `sums` the four products of the bytes in its lane, exactly.
    fn dot(self, sums: Self::Words, unsigned: Self::Words, signed: Self::Words) -> Self::Words;

    #[inline(always)]
    fn lanes(self, floats: Self::Floats) -> [f32; LANES] {
        // SAFETY: the trait's promise.
        unsafe { std::mem::transmute_copy(&floats) }
    }

    /// The first `count` lanes, and zeros after them.
    ///
    /// # Safety
    ///
    /// That many floats can be read, and they are at most a vector.
    #[inline(always)]
    unsafe fn load(self, from: *const f32, count: usize) -> Self::Floats {
        // SAFETY: the caller's promise, and the trait's.
        unsafe {
            if count == LANES {
                return from.cast::<Self::Floats>().read_unaligned();
            }
            let mut lanes = [0.0; LANES];
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            std::mem::transmute_copy(&lanes)
        }
    }

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    ///
    /// That many floats can be written, and they are at most a vector.
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, count: usize, floats: Self::Floats) {
        // SAFETY: the caller's promise, and the trait's.
        unsafe {
            match count {
                LANES => to.cast::<Self::Floats>().write_unaligned(floats),
                _ => to.copy_from_nonoverlapping(self.lanes(floats).as_ptr(), count),
            }
        }
    }

    /// As [`dot`](Self::dot), where no unsigned byte is over 127.
    #[inline(always)]
    fn dot_small(self, sums: Self::Words, small: Self::Words, signed: Self::Words) -> Self::Words {
        self.dot(sums, small, signed)
    }
}

/// Work that can be compiled for any instruction set.
pub(super) trait Job {
    /// # Safety
    ///
    /// As the implementing type says.
    unsafe fn run<V: Vectors>(self, v: V);
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub(super) enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(x86::Avx512<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx2Vnni(x86::Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2<false>),
    #[cfg(target_arch = "aarch64")]
    NeonDot(portable::Arrays<arm::NeonDot>),
    Portable(portable::Arrays<portable::PlainDot>),
}

impl Instructions {
    const PORTABLE: Self = Self::Portable(portable::Arrays(portable::PlainDot));

    /// Each of them, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let all = [
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect().map(Self::Avx512Vnni),
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Self::Avx2Vnni),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            arm::NeonDot::detect().map(portable::Arrays).map(Self::NeonDot),
            Some(Self::PORTABLE),
        ];
        all.into_iter().flatten()
    }

    pub fn fastest() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    /// # Safety
    ///
    /// As for [`Job::run`].
    pub unsafe fn run(self, job: impl Job) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Avx512Vnni(v) => job.run(v),
                #[cfg(target_arch = "x86_64")]
                Self::Avx512(v) => job.run(v),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2Vnni(v) => job.run(v),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2(v) => job.run(v),
                #[cfg(target_arch = "aarch64")]
                Self::NeonDot(v) => job.run(v),
                Self::Portable(v) => job.run(v),
            }
        }
    }
}
