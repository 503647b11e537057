//! ONNX Runtime's own operators, which its optimiser, its quantisers and onnxruntime-genai write.
//!
//! `docs/ContribOperators.md` in ONNX Runtime specifies them. Where that is silent, they do what its CPU kernels do.

mod activation;
mod blocks;
mod integer_products;
mod qlinear;

use super::table::Table;

/// Those of the domain `com.microsoft`.
#[rustfmt::skip]
pub(super) const TABLES: &[Table] = &[
    activation::TABLE,
    blocks::TABLE,
    integer_products::TABLE,
    qlinear::TABLE,
];
