//! cuBLAS's product, computed natively with every access shown to the detectors.

use half::f16;

use crate::fault::Fault;
use crate::memory::{Memory, POISON};
use crate::shadow::{Access, Actor};
use crate::status::Status;

/// A batch of column-major matrices.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: u64,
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
    pub workspace: Option<(u64, usize)>,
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
        (batch, column): (usize, usize),
        rows: usize,
        access: Access,
        by: &Actor,
    ) -> Result<&'m mut [[u8; 4]], Fault> {
        if !self.address.is_multiple_of(4) {
            return Err(Fault::new(Status::MISALIGNED_ADDRESS, "misaligned matrix"));
        }
        let element =
            self.stride.wrapping_mul(batch as i64).wrapping_add((column * self.leading) as i64);
        let address = self.address.wrapping_add_signed(element.wrapping_mul(4));
        let allocation = memory.reach(self.address, by.context)?;
        Ok(allocation.access(address, rows * 4, access, by)?.as_chunks_mut().0)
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
        self.column(memory, (batch, count - 1), length, Access::Read, by)?;
        let mut dense = vec![0.0; rows * columns];
        for j in 0..count {
            let stored = self.column(memory, (batch, j), length, Access::Read, by)?;
            for (i, bytes) in stored.iter().enumerate() {
                let position = if self.transposed { i * rows + j } else { j * rows + i };
                dense[position] = f32::from_le_bytes(*bytes);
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
            allocation.access(address, len, Access::Scramble, by)?.fill(POISON);
        }
        // A factor of zero means that what it multiplies is not read.
        let k = if alpha == 0.0 { 0 } else { self.k };
        for batch in 0..self.batch {
            let (mut a, mut b) = (Vec::new(), Vec::new());
            if k > 0 {
                a = self.a.read(memory, batch, [m, k], by)?;
                b = self.b.read(memory, batch, [k, n], by)?;
            }
            a.iter_mut().chain(&mut b).for_each(|x| *x = self.factors.round(*x));
            for j in 0..n {
                if beta != 0.0 {
                    self.c.column(memory, (batch, j), m, Access::Read, by)?;
                }
                let column = self.c.column(memory, (batch, j), m, Access::Write, by)?;
                let mut sums = vec![0.0; m];
                for (a, b) in a.chunks_exact(m).zip(&b[j * k..][..k]) {
                    sums.iter_mut().zip(a).for_each(|(sum, a)| *sum += a * b);
                }
                for (bytes, sum) in column.iter_mut().zip(sums) {
                    let old = if beta == 0.0 { 0.0 } else { beta * f32::from_le_bytes(*bytes) };
                    *bytes = (alpha * sum + old).to_le_bytes();
                }
            }
        }
        Ok(())
    }
}
