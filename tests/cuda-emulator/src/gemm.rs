//! cuBLAS's product, computed natively with every access shown to the detectors.

use half::{bf16, f16};

use crate::fault::Fault;
use crate::memory::Memory;
use crate::shadow::{Access, Actor};
use crate::status::Status;

/// A batch of column-major matrices.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: u64,
    pub element: Element,
    pub transposed: bool,
    pub leading: usize,
    pub stride: i64,
}

/// `c = alpha * a * b + beta * c`, with `c` of `m` by `n`.
pub struct Gemm {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    pub alpha: f32,
    pub beta: f32,
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub factors: Format,
    /// Whether the two halves of the depth are each rounded to the type of `c` before they are added.
    pub rounds_partial_sums: bool,
    pub workspace: Option<(u64, usize)>,
}

/// How a matrix is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Float32,
    Float16,
    BFloat16,
}

impl Element {
    fn bytes(self) -> usize {
        if self == Self::Float32 { 4 } else { 2 }
    }

    fn get(self, bytes: &[u8]) -> f32 {
        match self {
            Self::Float32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
            Self::Float16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Self::BFloat16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        }
    }

    fn put(self, value: f32, bytes: &mut [u8]) {
        match self {
            Self::Float32 => bytes.copy_from_slice(&value.to_le_bytes()),
            Self::Float16 => bytes.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
            Self::BFloat16 => bytes.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
        }
    }

    fn round(self, value: f32) -> f32 {
        let bytes = &mut [0; 4][..self.bytes()];
        self.put(value, bytes);
        self.get(bytes)
    }
}

/// What the factors are rounded to, with ties going to even. Their products are summed in float32.
#[derive(Clone, Copy)]
pub enum Format {
    Single,
    /// The range of a single, with ten bits of fraction.
    Tf32,
    Half,
}

impl Format {
    fn round(self, x: f32) -> f32 {
        match self {
            Self::Tf32 if x.is_finite() => {
                f32::from_bits((x.to_bits() + 0xfff + (x.to_bits() >> 13 & 1)) & !0x1fff)
            }
            Self::Single | Self::Tf32 => x,
            Self::Half => f16::from_f32(x).to_f32(),
        }
    }
}

impl Matrix {
    fn column<'m>(
        &self,
        memory: &'m mut Memory,
        batch: usize,
        column: usize,
        rows: usize,
        access: Access,
        by: &Actor,
    ) -> Result<&'m mut [u8], Fault> {
        let size = self.element.bytes();
        if !self.address.is_multiple_of(size as u64) {
            return Err(Fault::new(Status::MISALIGNED_ADDRESS, "misaligned matrix"));
        }
        let element =
            self.stride.wrapping_mul(batch as i64).wrapping_add((column * self.leading) as i64);
        let address = self.address.wrapping_add_signed(element.wrapping_mul(size as i64));
        let allocation = memory.reach(self.address, by.context)?;
        allocation.access(address, rows * size, access, by)
    }

    /// One matrix of the batch, transposed if asked, as dense columns.
    fn read(
        &self,
        memory: &mut Memory,
        batch: usize,
        [rows, columns]: [usize; 2],
        by: &Actor,
    ) -> Result<Vec<f32>, Fault> {
        let (length, count) = if self.transposed { (columns, rows) } else { (rows, columns) };
        // The far end comes first, so that a wild size faults before it is allocated.
        self.column(memory, batch, count - 1, length, Access::Read, by)?;
        let mut dense = vec![0.0; rows * columns];
        for j in 0..count {
            let stored = self.column(memory, batch, j, length, Access::Read, by)?;
            for (i, bytes) in stored.chunks_exact(self.element.bytes()).enumerate() {
                let position = if self.transposed { i * rows + j } else { j * rows + i };
                dense[position] = self.element.get(bytes);
            }
        }
        Ok(dense)
    }
}

impl Gemm {
    pub fn run(&self, memory: &mut Memory, by: &Actor) -> Result<(), Fault> {
        let Self { m, n, alpha, beta, .. } = *self;
        if let Some((address, len)) = self.workspace {
            let allocation = memory.reach(address, by.context)?;
            // The bytes now count as never written, so nothing can see that they are left as they were.
            allocation.access(address, len, Access::Scramble, by)?;
        }
        // A factor of zero means that what it multiplies is not read.
        let k = if alpha == 0.0 { 0 } else { self.k };
        for batch in 0..self.batch {
            let mut a = Vec::new();
            let mut b = Vec::new();
            if k > 0 {
                a = self.a.read(memory, batch, [m, k], by)?;
                b = self.b.read(memory, batch, [k, n], by)?;
            }
            a.iter_mut().chain(&mut b).for_each(|x| *x = self.factors.round(*x));
            for j in 0..n {
                if beta != 0.0 {
                    self.c.column(memory, batch, j, m, Access::Read, by)?;
                }
                let column = self.c.column(memory, batch, j, m, Access::Write, by)?;
                let sums = self.sums(&a, &b[j * k..][..k]);
                let element = self.c.element;
                for (bytes, sum) in column.chunks_exact_mut(element.bytes()).zip(sums) {
                    let old = if beta == 0.0 { 0.0 } else { beta * element.get(bytes) };
                    element.put(alpha * sum + old, bytes);
                }
            }
        }
        Ok(())
    }

    /// The product of the dense columns `a` with one column of the other factor.
    fn sums(&self, a: &[f32], b: &[f32]) -> Vec<f32> {
        let sum = |a: &[f32], b: &[f32]| {
            let mut sums = vec![0.0; self.m];
            for (a, b) in a.chunks_exact(self.m).zip(b) {
                sums.iter_mut().zip(a).for_each(|(sum, a)| *sum += a * b);
            }
            sums
        };
        if !self.rounds_partial_sums {
            return sum(a, b);
        }
        let half = b.len() / 2;
        let first = sum(&a[..half * self.m], &b[..half]);
        let second = sum(&a[half * self.m..], &b[half..]);
        let element = self.c.element;
        first.into_iter().zip(second).map(|(x, y)| element.round(x) + element.round(y)).collect()
    }
}
