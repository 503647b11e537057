//! Kernels that are sized together, so that they can share launches.

use streamloom_graph::{DType, Dim, Symbol};

use crate::problem::{Kind, Problem, Sequel};
use crate::{Core, Fused, Layout, Leaf};

/// A product with at most this many rows is bound by the reading of its weights, and by its launch.
pub const FEW_ROWS: i64 = 8;

/// Kernels with one table of operands, none of which overwrites what any of them reads.
///
/// If the product has [few rows](FEW_ROWS), as in text generation, all are one launch. Otherwise they run
/// in this order, and the maps side by side. Only CUDA has bundles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bundle {
    /// What computes the product's input, which nothing else reads. See [`Fused::can_precede`].
    pub prelude: Option<Fused>,
    /// See [`Fused::can_lead`].
    pub product: Option<Fused>,
    /// Kernels with no core, which do not depend on one another. If there is a product, each
    /// [can follow](Fused::can_follow) it.
    pub maps: Vec<Fused>,
}

impl Bundle {
    /// Its kernels, in order.
    pub fn members(&self) -> impl Iterator<Item = &Fused> {
        self.prelude.iter().chain(&self.product).chain(&self.maps)
    }

    /// As [`Fused::for_each_symbol`].
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        self.members().for_each(|member| member.for_each_symbol(visit));
    }
}

impl Fused {
    /// If this is a product of one matrix and what may be few rows, stored densely: the operand that
    /// holds those rows.
    pub fn can_lead(&self) -> Option<usize> {
        matches!(self.core, Core::MatMul { .. } | Core::CodedMatMul(_)).then_some(())?;
        let Kind::Product(product) = Problem::new(self).kind else { return None };
        let [batch, rows, columns, _] = product.extents(&self.shape);
        let suits = batch == 1
            && rows.constant().is_none_or(|rows| rows <= FEW_ROWS)
            && columns.constant().is_some_and(|columns| columns > FEW_ROWS)
            && self.store.layout == Layout::dense(&self.shape)
            && !self.formula.leaves().any(|leaf| matches!(leaf, Leaf::Reduce(..)));
        suits.then_some(product.a.view.operand)
    }

    /// Whether this normalises just the rows that `product`, which can lead, multiplies.
    pub fn can_precede(&self, product: &Fused) -> bool {
        let Core::Rows(axes) = &self.core else { return false };
        let input = &product.core.views(&product.shape)[0].1;
        let (depth, rows) = input.split_last().expect("a factor is a matrix");
        let first = self.shape.len() - axes.len();
        axes.iter().copied().eq(first..self.shape.len())
            && Dim::product(&self.shape[first..]) == *depth
            && Dim::product(&self.shape[..first]) == Dim::product(rows)
            && depth.constant().is_some_and(|depth| depth > 0)
            && self.store.layout == Layout::dense(&self.shape)
            && (self.operands[self.store.operand].is_half()
                || self.operands[self.store.operand] == DType::F32)
            && !self.formula.leaves().any(|leaf| matches!(leaf, Leaf::Gather { .. }))
    }

    /// Whether each of its points reads, of the result of `product` in its `operand`, only a few
    /// neighbouring columns of one row.
    pub fn can_follow(&self, product: &Fused, operand: usize) -> bool {
        self.core == Core::None
            && Sequel::of(&Problem::new(self), &product.shape, operand).is_some()
    }
}
