//! The few kinds of loop nest to which every [`Fused`](crate::Fused) comes down.
//!
//! Matrix products and convolutions are one kind here: a convolution is a product whose second
//! factor is read through sliding windows.

mod ensemble;
mod factor;
mod from_fused;
mod nests;
mod sweep;

use std::ops::Range;

use streamloom_graph::{DType, Dim, Formula, IndexMap, Term, TermId};

pub(crate) use self::ensemble::{Ensemble, Sequel};
pub(crate) use self::factor::{Codes, Factor};
pub(crate) use self::nests::{Phase, Product, Stencil, Winograd, matmul};
pub(crate) use self::sweep::{KeySplit, Meeting, SURVEY_PARTS, Sweep};
use crate::fused::loads;
use crate::layout::ends_adjacent;
use crate::{Attention, Layout, Leaf, PanelProduct, Use, View};

/// The problems of a [`Bundle`](crate::Bundle). A kernel that is alone is the main one.
#[derive(Debug)]
pub(crate) struct Steps {
    pub prelude: Option<Problem>,
    pub main: Option<Problem>,
    pub maps: Vec<Problem>,
}

impl Steps {
    pub fn all(&self) -> impl Iterator<Item = &Problem> {
        self.prelude.iter().chain(&self.main).chain(&self.maps)
    }
}

/// A loop nest, and the formula that is stored at each of its points.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub shape: Vec<Dim>,
    pub kind: Kind,
    pub formula: Formula<Leaf>,
    pub result: TermId,
    pub store: View,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Pointwise,
    /// The axes from `first` on form the rows.
    Rows {
        first: usize,
    },
    Product(Product),
    Panels(Box<PanelProduct>),
    Stencil(Stencil),
    Joined(Box<Joined>),
    Attention(Box<Attention>, Sweep),
    Winograd(Box<Winograd>),
}

/// A product whose blocks leave their sums in scratch, from where the formula loads them. The last block
/// to finish each region of the result computes the formula there, so one launch does it all.
///
/// A region is a tile, or if the formula reduces along the last axis, a band of whole rows.
#[derive(Clone, Debug)]
pub(crate) struct Joined {
    /// The product, over the space with one more axis in front: the parts of the depth.
    pub parts: Problem,
    /// The operand that counts, for each region, the blocks that have finished.
    pub counters: usize,
}

impl Problem {
    /// The same formula over another space, from which `map` leads to this one.
    pub fn over(&self, shape: Vec<Dim>, map: &IndexMap, kind: Kind) -> Self {
        self.over_with_core(shape, map, kind, |formula, dtype| {
            formula.push(Term::Leaf(Leaf::Core), dtype)
        })
    }

    /// As [`over`](Self::over), with `core` supplying what stands for [`Leaf::Core`].
    pub fn over_with_core(
        &self,
        shape: Vec<Dim>,
        map: &IndexMap,
        kind: Kind,
        core: impl Fn(&mut Formula<Leaf>, DType) -> TermId,
    ) -> Self {
        let mut formula = Formula::default();
        let ids = formula.inline(&self.formula, |formula, leaf, dtype, ids| match leaf {
            Leaf::Core => core(formula, dtype),
            leaf => formula.push(Term::Leaf(leaf.moved(map, shape.len(), ids)), dtype),
        });
        let store = self.store.through(map, shape.len());
        Self { shape, kind, formula, result: ids[self.result.0], store }
    }

    /// The 16-bit type in which the core's result may wait in memory, if the formula gives it one.
    pub fn core_storage(&self) -> Option<DType> {
        let terms = self.formula.terms();
        terms.iter().find_map(|(term, dtype)| match term {
            Term::StoreAs(of) if terms[of.0].0 == Term::Leaf(Leaf::Core) => Some(*dtype),
            _ => None,
        })
    }

    /// The same formula, with its core loaded from `view`, whose elements are of `stored` type.
    pub fn loading_core(&self, view: &View, stored: DType, kind: Kind) -> Self {
        let same = IndexMap::identity(&self.shape);
        self.over_with_core(self.shape.clone(), &same, kind, |formula, dtype| {
            let loaded = formula.push(Term::Leaf(Leaf::Load(view.clone())), stored);
            if stored == dtype { loaded } else { formula.push(Term::Cast(loaded), dtype) }
        })
    }

    /// Whether the result is the core's, at most rounded to the type that is stored.
    pub fn only_rounds_core(&self) -> bool {
        let terms = self.formula.terms();
        match terms[self.result.0].0 {
            Term::StoreAs(of) => terms[of.0].0 == Term::Leaf(Leaf::Core),
            _ => self.stores_core(),
        }
    }

    /// Whether the result is the core's, unchanged.
    pub fn stores_core(&self) -> bool {
        self.formula.terms()[self.result.0].0 == Term::Leaf(Leaf::Core)
    }

    /// Whether this reduces each row to one stored element.
    pub fn stores_once_per_row(&self) -> bool {
        matches!(self.kind, Kind::Rows { first }
            if self.store.layout.strides[first..].iter().all(|stride| *stride == 0))
    }

    /// The number of elements stored.
    pub fn stored(&self) -> Dim {
        match self.kind {
            Kind::Rows { first } if self.stores_once_per_row() => {
                Dim::product(&self.shape[..first])
            }
            _ => Dim::product(&self.shape),
        }
    }

    /// The depth, and the operands that move with it.
    pub fn factors(&self) -> (&[Dim], Vec<&Factor>) {
        match &self.kind {
            Kind::Product(product) => (&product.depth, vec![&product.a, &product.b]),
            Kind::Joined(it) => it.parts.factors(),
            Kind::Stencil(it) => (&it.depth, [&it.x].into_iter().chain(&it.weights).collect()),
            _ => (&[], Vec::new()),
        }
    }

    /// The operands that a launch takes, in order. The first is the one stored to.
    pub fn uses(&self) -> Vec<Use> {
        let mut uses = Vec::new();
        Use::of(&mut uses, self.store.operand).writes = true;
        let read: Vec<&View> = match &self.kind {
            Kind::Attention(it, _) => {
                [&it.q, &it.k, &it.v].into_iter().chain(loads(&it.scores)).collect()
            }
            Kind::Winograd(it) => match &it.phase {
                Phase::Whole => vec![&it.x, &it.weights],
                Phase::Input => vec![&it.x],
                Phase::Output(products) => vec![products, &it.x, &it.weights],
            },
            Kind::Panels(it) => it.views(&self.shape).into_iter().map(|(view, _)| view).collect(),
            _ => self.factors().1.into_iter().flat_map(Factor::views).collect(),
        };
        match &self.kind {
            Kind::Joined(it) => {
                Use::of(&mut uses, it.parts.store.operand).writes = true;
                Use::of(&mut uses, it.counters).atomic = true;
            }
            Kind::Attention(_, Sweep::Causal(findings)) => {
                Use::of(&mut uses, findings.operand).reads = true;
            }
            Kind::Attention(_, Sweep::Split(KeySplit { meeting: Some(meeting), .. })) => {
                Use::of(&mut uses, meeting.records).writes = true;
                Use::of(&mut uses, meeting.counters).atomic = true;
            }
            _ => {}
        }
        for view in read {
            Use::of(&mut uses, view.operand).reads = true;
        }
        for leaf in self.formula.leaves() {
            if let Leaf::Load(view) | Leaf::Gather { view, .. } = leaf {
                Use::of(&mut uses, view.operand).reads = true;
            }
            if let Leaf::Gather { status: (words, _), .. } = leaf {
                Use::of(&mut uses, *words).atomic = true;
            }
        }
        uses
    }

    /// The scores of `attention`, which is this problem's kind, as a problem that stores them densely
    /// to `operand`.
    pub fn scores(&self, attention: &Attention, operand: usize) -> Self {
        let shape = attention.score_shape(&self.shape);
        let store = View { operand, layout: Layout::dense(&shape) };
        let formula = attention.scores.clone();
        let result = attention.result;
        Self { shape, kind: Kind::Pointwise, formula, result, store }
    }

    /// A word for the kernel's name.
    pub fn name(&self) -> &'static str {
        match &self.kind {
            Kind::Pointwise => "map",
            Kind::Rows { .. } => "rows",
            Kind::Product(product) if product.b.slides.is_empty() => "matmul",
            Kind::Product(_) => "conv",
            Kind::Panels(it) if it.panels.windows().is_empty() => "matmul",
            Kind::Panels(_) => "conv",
            Kind::Stencil(Stencil { weights: None, .. }) => "pool",
            Kind::Stencil(_) => "depthwise",
            Kind::Joined(it) => it.parts.name(),
            Kind::Attention(_, Sweep::Survey) => "survey",
            Kind::Attention(..) => "attention",
            Kind::Winograd(_) => "winograd",
        }
    }
}

impl Product {
    /// Whether `problem` stores neighbours along `m`, and not along `n`, side by side. The two sides are
    /// alike to a tile, so its columns are then `m`.
    pub fn is_turned(&self, problem: &Problem) -> bool {
        let [along_m, along_n] = [&self.m, &self.n].map(|axes| {
            let strides = &problem.store.layout.strides[axes.clone()];
            ends_adjacent(&problem.shape[axes.clone()], strides)
        });
        along_m && !along_n
    }

    /// The factor and the axes of a tile's rows, and those of its columns.
    pub fn sides(&self, problem: &Problem) -> [(&Factor, &Range<usize>); 2] {
        let mut sides = [(&self.a, &self.m), (&self.b, &self.n)];
        if self.is_turned(problem) {
            sides.reverse();
        }
        sides
    }
}

/// The type in which kernels compute with elements of `dtype`, if it is a float.
pub(crate) fn computed_as(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}
