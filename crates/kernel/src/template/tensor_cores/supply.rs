//! One factor of a product on its way to tensor cores: a feed, and a decoder if it feeds codes.

use std::ops::Range;

use streamloom_graph::{DType, Dim};

use super::decoder::{Decoder, FetchedScale};
use super::feed::{Feed, Fetched, Slices};
use super::fragments::{Fragment, Role};
use super::source::{Item, Source};
use crate::ir::Val;
use crate::problem::Factor;
use crate::template::context::Context;

pub(super) struct Supply<'b> {
    pub feed: Feed<'b>,
    decoder: Option<Decoder<'b>>,
    /// Whether no launch ever writes it.
    pub is_constant: bool,
}

/// What is left to do of fetching a slice.
#[must_use]
pub(super) struct Pending<'s, 'b> {
    supply: &'s Supply<'b>,
    pieces: Fetched<'s, 'b>,
    scales: Vec<FetchedScale<'b>>,
}

/// What reaches shared memory of `factor`, where tensor cores take `factors`. Integers and codes stay as they lie.
pub(super) fn source<'b>(
    cx: Context<'b>,
    factor: &Factor,
    axes: Range<usize>,
    depth: &[Dim],
    factors: DType,
) -> Source<'b> {
    let Some(codes) = &factor.codes else {
        return Source::new(
            cx,
            factor.clone(),
            axes,
            depth.to_vec(),
            taken_as(cx, factor, factors),
        );
    };
    let bytes = depth[0].ceil_div(8 / codes.coding.bits);
    Source::new(cx, Factor { codes: None, ..factor.clone() }, axes, vec![bytes], DType::U8)
}

/// The type of the fragments of `factor`. Integers keep their sign.
pub(super) fn taken_as(cx: Context, factor: &Factor, factors: DType) -> DType {
    if factors.is_float() { factors } else { cx.stored_type(&factor.view) }
}

impl<'b> Supply<'b> {
    /// `source` is that of `factor`, whose `depth` and `slices` count its elements.
    pub fn new(
        factor: &'b Factor,
        source: Source<'b>,
        depth: &'b [Dim],
        factors: DType,
        item: Item<'b>,
        slices: Slices,
    ) -> Self {
        let cx = source.cx;
        let codes = factor.codes.as_deref();
        let decoder = codes.map(|codes| Decoder::new(cx, codes, factors, &depth[0], slices));
        let depth = slices.depth / decoder.as_ref().map_or(1, Decoder::per_byte);
        let feed = Feed::new(source, item, Slices { depth, ..slices });
        Self { feed, decoder, is_constant: cx.is_constant(factor) }
    }

    /// As [`Feed::fetch`].
    pub fn fetch(
        &self,
        slot: Val<'b>,
        first_line: Val<'b>,
        first_step: Val<'b>,
    ) -> Pending<'_, 'b> {
        let Self { feed, decoder, .. } = self;
        let per_element = decoder.as_ref().map_or(1, Decoder::per_byte);
        let pieces = feed.fetch(slot, first_line, first_step / per_element);
        let scales = decoder.iter().flat_map(|it| it.fetch(feed, slot, first_line, first_step));
        Pending { supply: self, pieces, scales: scales.collect() }
    }

    /// As [`Feed::fragment`].
    pub fn fragment(
        &self,
        slot: Val<'b>,
        first: Val<'b>,
        line: u32,
        step: u32,
        role: Role,
    ) -> Fragment<'b> {
        match &self.decoder {
            Some(decoder) => decoder.fragment(&self.feed, slot, first, line, step, role),
            None => self.feed.fragment(slot, first, line, step, role),
        }
    }
}

impl Pending<'_, '_> {
    pub fn finish(self) {
        self.pieces.finish();
        if let Some(decoder) = &self.supply.decoder {
            self.scales.into_iter().for_each(|pair| decoder.store(pair));
        }
    }
}
