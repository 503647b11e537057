//! The standard operators, each as a composition of primitives.

mod control;
mod elementwise;
mod indexing;
mod linear;
mod normalization;
mod reduction;
mod selection;
mod shape;
mod window;

use streamloom_graph::Value;

use crate::Result;
use crate::node::Node;

/// Adds a node's computation to the graph, and returns its outputs.
pub(crate) type Operator = fn(&mut Node<'_, '_>) -> Result<Vec<Value>>;

type Table = &'static [(&'static str, Operator)];

pub(crate) fn all() -> impl Iterator<Item = &'static (&'static str, Operator)> {
    [
        control::TABLE,
        elementwise::TABLE,
        selection::TABLE,
        indexing::TABLE,
        linear::TABLE,
        normalization::TABLE,
        reduction::TABLE,
        shape::TABLE,
        window::TABLE,
    ]
    .into_iter()
    .flatten()
}
