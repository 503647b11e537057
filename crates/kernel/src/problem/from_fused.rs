//! Finds the loop nest, and the space that it runs over, for each core of a [`Fused`].

use std::cmp::Ordering;

use streamloom_graph::{DType, Dim, Formula, IndexMap, Reduction, Term, Window};

use super::factor::{Codes, Factor, sliding};
use super::nests::{Phase, Product, Stencil, Winograd, matmul};
use super::{Kind, Problem, Sweep, computed_as};
use crate::{Attention, Core, Fused, View};

/// A convolution with fewer filters than this in a group has too little reuse to be tiled.
const FEWEST_TILED_FILTERS: i64 = 4;

impl Problem {
    pub fn new(fused: &Fused) -> Self {
        let Fused { shape, formula, result, store, .. } = fused.clone();
        let plain = Self { shape, kind: Kind::Pointwise, formula, result, store };
        let shape = &plain.shape;
        match &fused.core {
            Core::None => plain,
            Core::Rows(axes) => {
                let outer = (0..shape.len()).filter(|axis| !axes.contains(axis));
                let order: Vec<usize> = outer.chain(axes.iter().copied()).collect();
                let moved: Vec<Dim> = order.iter().map(|axis| shape[*axis].clone()).collect();
                let map = IndexMap::along(&moved, shape.len(), |axis| Some(order[axis]));
                plain.over(moved, &map, Kind::Rows { first: shape.len() - axes.len() })
            }
            Core::MatMul { a, b, k } => {
                let kind = Kind::Product(matmul(shape, a, b, k));
                Self { kind, ..plain }
            }
            Core::CodedMatMul(it) => {
                let mut b = it.codes.clone();
                b.layout.strides.resize(shape.len(), Dim::ZERO);
                b.layout.strides.reverse();
                let mut product = matmul(shape, &it.a, &b, &it.k);
                product.b.codes = Some(Codes::of(it, shape.len()).into());
                Self { kind: Kind::Product(product), ..plain }
            }
            Core::Panels(it) => Self { kind: Kind::Panels(it.clone()), ..plain },
            Core::Conv { x, input, weights, groups, windows, padding } => {
                let in_float32 = computed_as(fused.operands[x.operand]) == DType::F32;
                let mut problem = plain.conv(x, input, weights, *groups, windows, in_float32);
                if let Kind::Product(product) = &mut problem.kind {
                    product.b.padding.clone_from(padding);
                }
                problem
            }
            Core::Winograd { x, input, weights, pads } => {
                let x = x.clone();
                let weights = weights.clone();
                let pads = pads.clone();
                let phase = Phase::Whole;
                let input = input.clone();
                let output = shape.clone();
                let winograd = Winograd { phase, x, weights, input, output, pads };
                Self { kind: Kind::Winograd(winograd.into()), ..plain }
            }
            Core::Attention(attention) => plain.attention(attention),
            Core::Pool { x, input, reduction, windows } => {
                let depth = windows.iter().map(|window| window.size.into()).collect();
                let x = sliding(x, input, windows, x.layout.strides[..2].to_vec(), Vec::new());
                let stencil = Stencil { reduction: *reduction, depth, x, weights: None };
                Self { kind: Kind::Stencil(stencil), ..plain }
            }
        }
    }

    /// The space becomes `[groups, filters in a group, batch, spatial..]`. A stencil takes only float32.
    fn conv(
        &self,
        x: &View,
        input: &[Dim],
        weights: &View,
        groups: u32,
        windows: &[Window],
        in_float32: bool,
    ) -> Self {
        let filters = self.shape[1].floor_div(groups);
        let channels = input[1].floor_div(groups);
        let leading = [groups.into(), filters.clone(), self.shape[0].clone()];
        let shape = [&leading, &self.shape[2..]].concat();
        let map = IndexMap::new(&shape, vec![Dim::ZERO; self.shape.len()], |axis| match axis {
            0 => Some((1, filters.clone())),
            1 => Some((1, Dim::ONE)),
            2 => Some((0, Dim::ONE)),
            _ => Some((axis - 1, Dim::ONE)),
        });
        let taps = windows.iter().map(|window| window.size.into());
        let depth: Vec<Dim> = [channels.clone()].into_iter().chain(taps).collect();
        let of_x = &x.layout.strides;
        let of_weights = &weights.layout.strides;
        let grouped = i64::from(groups > 1);
        let leading = vec![&of_x[1] * channels * grouped, Dim::ZERO, of_x[0].clone()];
        let b = sliding(x, input, windows, leading, vec![of_x[1].clone()]);
        let mut strides = vec![Dim::ZERO; shape.len()];
        strides[0] = &of_weights[0] * &filters * grouped;
        strides[1] = of_weights[0].clone();
        let a = Factor::plain(weights, strides, of_weights[1..].to_vec());
        let kind = match filters.constant() {
            Some(..FEWEST_TILED_FILTERS) if in_float32 => {
                Kind::Stencil(Stencil { reduction: Reduction::Sum, depth, x: b, weights: Some(a) })
            }
            _ => Kind::Product(Product::new(1..2, 2..shape.len(), depth, a, b)),
        };
        self.over(shape, &map, kind)
    }

    /// Heads that share their keys and values get an axis of their own, along which those do not move.
    fn attention(self, it: &Attention) -> Self {
        if it.group == 1 {
            return Self { kind: Kind::Attention(it.clone().into(), Sweep::Whole), ..self };
        }
        let heads = self.shape.len() - 3;
        let mut shape = self.shape.clone();
        shape.splice(heads..=heads, [self.shape[heads].floor_div(it.group), it.group.into()]);
        let step = |axis: usize| match axis.cmp(&heads) {
            Ordering::Less => Some((axis, Dim::ONE)),
            Ordering::Equal => Some((axis, it.group.into())),
            Ordering::Greater => Some((axis - 1, Dim::ONE)),
        };
        let origin = vec![Dim::ZERO; self.shape.len()];
        // The queries and the scores have other sizes than the result along the last two axes, so the
        // map must move along those whatever the result's are.
        let any_sides = [&shape[..heads + 2], &[Dim::from(2), Dim::from(2)]].concat();
        let map = IndexMap::new(&any_sides, origin, step);
        let repeat = |view: &View| {
            let mut view = view.clone();
            view.layout.strides.insert(heads + 1, Dim::ZERO);
            view
        };
        let mut scores = Formula::default();
        let ids = scores.inline(&it.scores, |scores, leaf, dtype, ids| {
            scores.push(Term::Leaf(leaf.moved(&map, shape.len(), ids)), dtype)
        });
        let ungrouped = Attention {
            q: it.q.through(&map, shape.len()),
            k: repeat(&it.k),
            v: repeat(&it.v),
            scores,
            result: ids[it.result.0],
            zeroed: it.zeroed.moved(&ids),
            group: 1,
            ..it.clone()
        };
        self.over(shape, &map, Kind::Attention(ungrouped.into(), Sweep::Whole))
    }
}
