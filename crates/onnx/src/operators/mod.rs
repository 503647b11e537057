//! The operators, each as a composition of primitives.

mod activation;
mod attention;
mod compose;
mod control;
mod convolution;
mod creation;
mod detection;
mod einsum;
mod elementwise;
mod fourier;
mod heads;
mod indexing;
mod linear;
mod loops;
mod loss;
#[cfg(test)]
mod manual;
mod math;
mod microsoft;
mod normalization;
mod padding;
mod pooling;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod regions;
mod resize;
mod rules;
mod sampling;
mod scaled;
mod scatter;
mod selection;
mod sequences;
mod shape;
mod signal;
mod table;
mod transposed;
mod window;

pub(crate) use self::random::Generator;
pub(crate) use self::rules::apply;
pub(crate) use self::table::Operator;
use self::table::Table;
use crate::opset::MICROSOFT;

/// The tables of each domain. The standard one has the empty name.
const DOMAINS: &[(&str, &[Table])] =
    &[("", STANDARD), ("", microsoft::OF_STANDARD_DOMAIN), (MICROSOFT, microsoft::TABLES)];

const STANDARD: &[Table] = &[
    activation::TABLE,
    attention::TABLE,
    control::TABLE,
    convolution::TABLE,
    creation::TABLE,
    detection::TABLE,
    einsum::TABLE,
    elementwise::TABLE,
    indexing::TABLE,
    linear::TABLE,
    loss::TABLE,
    normalization::TABLE,
    padding::TABLE,
    pooling::TABLE,
    quantization::TABLE,
    random::TABLE,
    recurrent::TABLE,
    reduction::TABLE,
    regions::TABLE,
    resize::TABLE,
    sampling::TABLE,
    scatter::TABLE,
    selection::TABLE,
    sequences::TABLE,
    shape::TABLE,
    signal::TABLE,
    transposed::TABLE,
];

/// The operators of the standard domain. Another domain may use the same names.
pub(crate) fn standard() -> impl Iterator<Item = &'static Operator> {
    STANDARD.iter().copied().flatten()
}

/// Every operator, with its domain.
pub(crate) fn all() -> impl Iterator<Item = (&'static str, &'static Operator)> {
    DOMAINS
        .iter()
        .flat_map(|(domain, tables)| tables.iter().copied().flatten().map(|it| (*domain, it)))
}
