//! ONNX Runtime's own operators, which its optimiser, its quantisers and onnxruntime-genai write.
//!
//! `docs/ContribOperators.md` in ONNX Runtime specifies them. Where that is silent, they do what its CPU kernels do.

mod activation;
mod attention;
mod blocks;
mod cache;
mod grouped_query;
mod integer_products;
mod mask;
mod normalization;
mod operands;
mod products;
mod qlinear;
mod rotary;

use super::table::Table;

/// Those of the domain `com.microsoft`.
#[rustfmt::skip]
pub(super) const TABLES: &[Table] = &[
    activation::TABLE,
    attention::TABLE,
    grouped_query::TABLE,
    normalization::TABLE,
    products::TABLE,
    rotary::TABLE,
    blocks::TABLE,
    integer_products::TABLE,
    qlinear::TABLE,
];

/// Those that it adds to the standard domain.
pub(super) const OF_STANDARD_DOMAIN: &[Table] = &[normalization::OF_STANDARD_DOMAIN];
