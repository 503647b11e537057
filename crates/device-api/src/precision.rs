/// How exactly float32 products and convolutions are computed. Sums are float32 in every case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// In float32 throughout.
    #[default]
    Float32,
    /// Tensor cores may round the factors to TF32, which has float32's range and 11 significant bits.
    Tf32,
    /// Tensor cores may round the factors to float16.
    Float16,
}
