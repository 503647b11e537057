//! Picks among the templates in which each block computes a tile of a product.

use super::context::{Context, Geometry};
use super::tiles::Sequel;
use super::{shared_tiles, streamed, tensor_cores};
use crate::problem::Product;

/// Each block stores its tile, and `then` goes on.
pub(super) fn build<'b>(cx: Context<'b>, product: &'b Product, then: Sequel<'_, 'b>) -> Geometry {
    match (product.tiling, product.streaming) {
        (Some(tiling), _) => tensor_cores::product(cx, product, tiling, then),
        (_, Some(streaming)) => streamed::build(cx, product, streaming, then),
        _ => shared_tiles::build(cx, product, then),
    }
}
