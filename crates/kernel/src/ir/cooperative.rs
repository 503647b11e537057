//! What the threads of a warp, the blocks of a launch, or two launches do together. Only CUDA has these.

use std::array::from_fn;

use streamloom_graph::DType;

use super::{ArrayId, Builder, Caching, CudaExpr, CudaStmt, Expr, Offset, Stmt, Type, Val};

impl Val<'_> {
    pub fn shuffle_xor(self, bits: u32) -> Self {
        self.builder.fresh(Expr::Cuda(CudaExpr::ShuffleXor(self.id, bits)), self.ty())
    }

    pub fn quick_exp2(self) -> Self {
        self.builder.pure(Expr::Cuda(CudaExpr::QuickExp2(self.id)), Type::F32)
    }

    pub fn quick_erf(self) -> Self {
        self.builder.pure(Expr::Cuda(CudaExpr::QuickErf(self.id)), Type::F32)
    }

    pub fn quick_div(self, divisor: Self) -> Self {
        self.builder.pure(Expr::Cuda(CudaExpr::QuickDiv(self.id, divisor.id)), Type::F32)
    }

    pub fn max_number(self, other: Self) -> Self {
        self.builder.pure(Expr::Cuda(CudaExpr::MaxNumber(self.id, other.id)), Type::F32)
    }

    pub fn round_to_tf32(self) -> Self {
        self.builder.pure(Expr::Cuda(CudaExpr::RoundToTf32(self.id)), Type::U32)
    }

    pub fn as_float(self) -> Self {
        self.builder.pure(Expr::Cuda(CudaExpr::AsFloat(self.id)), Type::F32)
    }

    /// See [`CudaExpr::MaskedFloat`].
    pub fn masked_float(self, mask: u32, others: u32) -> Self {
        let masked = CudaExpr::MaskedFloat { word: self.id, mask, others };
        self.builder.pure(Expr::Cuda(masked), Type::F32)
    }

    /// See [`CudaExpr::DotBytes`].
    pub fn add_byte_products(self, factors: [DType; 2], words: [Self; 2]) -> Self {
        let dot = CudaExpr::DotBytes { factors, words: words.map(|it| it.id), sum: self.id };
        self.builder.pure(Expr::Cuda(dot), Type::I32)
    }

    pub(super) fn lanes(self, ty: Type) -> [Self; 4] {
        from_fn(|lane| self.builder.pure(Expr::Lane(self.id, lane), ty))
    }
}

impl From<Offset<Val<'_>>> for Offset {
    fn from(Offset { varying, constant }: Offset<Val>) -> Self {
        Self { varying: varying.id, constant }
    }
}

impl Builder {
    /// Takes `bytes` more of the staging memory, and returns where they start.
    pub fn reserve_staging(&self, bytes: u32) -> u32 {
        self.edit(|function| {
            function.staging_bytes += bytes;
            function.staging_bytes - bytes
        })
    }

    /// See [`CudaStmt::StartCopy`].
    pub fn start_copy(
        &self,
        offset: Offset<Val>,
        array: ArrayId,
        index: Offset<Val>,
        bytes: Val,
        caching: Caching,
    ) {
        self.touch(array, 4, false);
        let copy = CudaStmt::StartCopy {
            offset: offset.into(),
            array,
            index: index.into(),
            bytes: bytes.id,
            caching,
        };
        self.push(Stmt::Cuda(copy));
    }

    pub fn commit_copies(&self) {
        self.push(Stmt::Cuda(CudaStmt::CommitCopies));
    }

    pub fn await_copies(&self, unfinished: u32) {
        self.push(Stmt::Cuda(CudaStmt::AwaitCopies(unfinished)));
    }

    /// See [`CudaStmt::StoreWords`].
    pub fn store_words(&self, offset: Offset<Val>, words: &[Val]) {
        self.push(Stmt::Cuda(CudaStmt::StoreWords {
            offset: offset.into(),
            words: words.iter().map(|it| it.id).collect(),
        }));
    }

    /// See [`CudaExpr::LoadStaged`].
    pub fn load_staged<'b>(&'b self, offset: Offset<Val>, count: u32) -> Vec<Val<'b>> {
        let load = CudaExpr::LoadStaged { offset: offset.into(), count };
        let words = self.fresh(Expr::Cuda(load), Type::U32x4);
        (0..count as usize).map(|lane| self.pure(Expr::Lane(words.id, lane), Type::U32)).collect()
    }

    /// See [`CudaExpr::Pack`].
    pub fn pack<'b>(&'b self, dtype: DType, values: &[Val<'b>]) -> Val<'b> {
        let values = values.iter().map(|value| value.id).collect();
        self.pure(Expr::Cuda(CudaExpr::Pack(dtype, values)), Type::U32)
    }

    /// See [`CudaExpr::LoadMatrices`].
    pub fn load_matrices<'b>(&'b self, offset: Offset<Val>, transposed: bool) -> [Val<'b>; 4] {
        let load = CudaExpr::LoadMatrices { offset: offset.into(), transposed };
        self.fresh(Expr::Cuda(load), Type::U32x4).lanes(Type::U32)
    }

    /// See [`CudaExpr::MatrixMulAdd`].
    pub fn matrix_mul_add<'b>(
        &'b self,
        factors: [DType; 2],
        a: [Val<'b>; 4],
        b: [Val<'b>; 2],
        sums: [Val<'b>; 4],
    ) -> [Val<'b>; 4] {
        let id = |value: Val| value.id;
        let product =
            CudaExpr::MatrixMulAdd { factors, a: a.map(id), b: b.map(id), sums: sums.map(id) };
        let sum = sums[0].ty();
        self.fresh(Expr::Cuda(product), sum.four()).lanes(sum)
    }

    /// See [`CudaExpr::IsLastBlock`]. All of the block's threads must take part.
    pub fn is_last_block<'b>(&'b self, counters: ArrayId, index: Val, count: Val) -> Val<'b> {
        self.edit(|function| {
            function.arrays.iter_mut().for_each(|array| array.between_blocks = array.written);
            function.arrays[counters.0].atomic = true;
        });
        self.touch(counters, 1, true);
        let arrival = CudaExpr::IsLastBlock { counters, index: index.id, count: count.id };
        self.fresh(Expr::Cuda(arrival), Type::Bool)
    }

    /// See [`Array::loads_early`](super::Array::loads_early).
    pub fn load_early(&self, array: ArrayId) {
        self.edit(|function| function.arrays[array.0].loads_early = true);
    }

    /// See [`Function::resident_blocks`](super::Function::resident_blocks).
    pub fn fit_blocks(&self, count: u32) {
        self.edit(|function| function.resident_blocks = Some(count));
    }

    /// Makes this a kernel that may start early. Whatever it has touched so far counts as read early.
    pub fn await_earlier_launches(&self) {
        self.edit(|function| {
            let arrays = function.arrays.iter().enumerate();
            let touched = arrays.filter(|(_, it)| it.shared.is_none() && (it.narrow || it.wide));
            function.early_reads = Some(touched.map(|(index, _)| ArrayId(index)).collect());
        });
        self.push(Stmt::Cuda(CudaStmt::AwaitEarlierLaunches));
    }
}
