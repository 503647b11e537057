//! The few kinds of loop nest to which every [`Fused`] comes down.
//!
//! Matrix products and convolutions are one kind here: a convolution is a product whose second
//! factor is read through sliding windows.

use std::cmp::Ordering;
use std::ops::Range;

use streamloom_graph::{DType, Dim, Formula, IndexMap, Reduction, Term, TermId, Window};

use crate::fused::loads;
use crate::layout::collapse;
use crate::tiling::Tiling;
use crate::{Attention, Core, Fused, Layout, Leaf, View};

/// A convolution with fewer filters than this in a group has too little reuse to be tiled.
const FEWEST_TILED_FILTERS: i64 = 4;

/// One launch's worth of work.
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
    Stencil(Stencil),
    Joined(Box<Joined>),
    Attention(Box<Attention>),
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

/// A convolution by F(2x2, 3x3), or one end of it. Each 2x2 tile of the result comes from a 4x4 tile
/// of the input, by way of 16 products of `[filters, channels]` and `[channels, tiles]`.
///
/// The transforms subtract inputs from each other, so an infinite or huge one would leave NaN where the
/// plain sum has a value. A result that is not finite is therefore summed again plainly, with the 3x3
/// weights taken back out of the transformed ones.
#[derive(Clone, Debug)]
pub(crate) struct Winograd {
    pub phase: Phase,
    pub x: View,
    pub weights: View,
    /// The shapes of the whole convolution.
    pub input: Vec<Dim>,
    pub output: Vec<Dim>,
    pub pads: [Dim; 2],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Whole,
    /// The space is the transformed input, `[16, channels, tiles]`, with the tiles rounded up.
    Input,
    /// It reads these products, as `[16, filters, tiles]`.
    Output(View),
}

impl Winograd {
    /// The images, and the tiles down and across each.
    pub fn tiles(&self) -> [Dim; 3] {
        [self.output[0].clone(), self.output[2].ceil_div(2), self.output[3].ceil_div(2)]
    }
}

/// The sum over `depth` of `a × b`. The space's axes are the batch, then `m`, then `n`; `a` does not
/// move along `n`, nor `b` along `m`.
#[derive(Clone, Debug)]
pub(crate) struct Product {
    pub m: Range<usize>,
    pub n: Range<usize>,
    pub depth: Vec<Dim>,
    pub a: Factor,
    pub b: Factor,
    /// Present once it has been given to tensor cores.
    pub tiling: Option<Tiling>,
}

/// A reduction over `depth` of `x`, or of `x × weights`. The sliding axes come last in the space and
/// in the depth, and the weights do not move along the former.
#[derive(Clone, Debug)]
pub(crate) struct Stencil {
    pub reduction: Reduction,
    pub depth: Vec<Dim>,
    pub x: Factor,
    pub weights: Option<Factor>,
}

/// An operand that moves with the depth as well as with the space.
#[derive(Clone, Debug)]
pub(crate) struct Factor {
    /// Its offset counts the padding in, so it may be negative.
    pub view: View,
    pub depth_strides: Vec<Dim>,
    /// For the last axes of the space and of the depth, in order.
    pub slides: Vec<Slide>,
}

/// An input axis whose coordinate is `position × stride + tap × dilation - padding`.
#[derive(Clone, Debug)]
pub(crate) struct Slide {
    pub window: Window,
    /// The input's size and stride along it.
    pub size: Dim,
    pub pitch: Dim,
}

/// How a launch touches an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Use {
    /// A position in [`Fused::operands`], or past them, in [`Resized::scratch`](crate::Resized::scratch).
    pub operand: usize,
    /// Whether it reads.
    pub reads: bool,
    /// Whether it writes.
    pub writes: bool,
    /// Whether it updates atomically. A scratch buffer that is updated must start as zeros.
    pub atomic: bool,
    /// The first byte and the length of what is bound, if the operand is too large to bind whole.
    pub page: Option<[u64; 2]>,
}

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
            Core::Conv { x, input, weights, groups, windows } => {
                let in_float32 = computed_as(fused.operands[x.operand]) == DType::F32;
                plain.conv(x, input, weights, (*groups, in_float32), windows)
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
        (groups, in_float32): (u32, bool),
        windows: &[Window],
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
            _ => Kind::Product(Product { m: 1..2, n: 2..shape.len(), depth, a, b, tiling: None }),
        };
        self.over(shape, &map, kind)
    }

    /// Heads that share their keys and values get an axis of their own, along which those do not move.
    fn attention(self, it: &Attention) -> Self {
        if it.group == 1 {
            return Self { kind: Kind::Attention(it.clone().into()), ..self };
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
        self.over(shape, &map, Kind::Attention(ungrouped.into()))
    }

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
            Kind::Attention(it) => {
                [&it.q, &it.k, &it.v].into_iter().chain(loads(&it.scores)).collect()
            }
            Kind::Winograd(it) => match &it.phase {
                Phase::Whole => vec![&it.x, &it.weights],
                Phase::Input => vec![&it.x],
                Phase::Output(products) => vec![products, &it.x, &it.weights],
            },
            _ => self.factors().1.into_iter().map(|factor| &factor.view).collect(),
        };
        if let Kind::Joined(it) = &self.kind {
            Use::of(&mut uses, it.parts.store.operand).writes = true;
            Use::of(&mut uses, it.counters).atomic = true;
        }
        for view in read {
            Use::of(&mut uses, view.operand).reads = true;
        }
        for leaf in self.formula.leaves() {
            if let Leaf::Load(view) | Leaf::Gather { view, .. } = leaf {
                Use::of(&mut uses, view.operand).reads = true;
            }
            if let Leaf::Gather { status, .. } = leaf {
                Use::of(&mut uses, status.0).atomic = true;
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
            Kind::Stencil(Stencil { weights: None, .. }) => "pool",
            Kind::Stencil(_) => "depthwise",
            Kind::Joined(it) => it.parts.name(),
            Kind::Attention(_) => "attention",
            Kind::Winograd(_) => "winograd",
        }
    }
}

impl Use {
    /// An operand that is bound whole, and not touched.
    pub fn new(operand: usize) -> Self {
        Self { operand, reads: false, writes: false, atomic: false, page: None }
    }

    /// The entry for `operand`, added if it is missing.
    pub(crate) fn of(uses: &mut Vec<Use>, operand: usize) -> &mut Use {
        let index = uses.iter().position(|it| it.operand == operand).unwrap_or_else(|| {
            uses.push(Use::new(operand));
            uses.len() - 1
        });
        &mut uses[index]
    }
}

impl Product {
    /// The sizes of the whole batch, of `m`, of `n` and of the depth.
    pub fn extents(&self, shape: &[Dim]) -> [Dim; 4] {
        [&shape[..self.m.start], &shape[self.m.clone()], &shape[self.n.clone()], &self.depth]
            .map(Dim::product)
    }

    /// Whether `problem` stores neighbours along `m`, and not along `n`, side by side. The two sides are
    /// alike to a tile, so its columns are then `m`.
    pub fn is_turned(&self, problem: &Problem) -> bool {
        let [along_m, along_n] = [&self.m, &self.n].map(|axes| {
            let strides = &problem.store.layout.strides[axes.clone()];
            collapse(&problem.shape[axes.clone()], strides).last().is_some_and(|run| run.1 == 1)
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

impl Factor {
    pub fn plain(view: &View, strides: Vec<Dim>, depth_strides: Vec<Dim>) -> Self {
        let layout = Layout { offset: view.layout.offset.clone(), strides };
        Self { view: View { operand: view.operand, layout }, depth_strides, slides: Vec::new() }
    }

    /// Whether some taps may fall outside the input.
    pub fn is_padded(&self) -> bool {
        self.slides.iter().any(Slide::is_padded)
    }
}

impl Slide {
    pub fn is_padded(&self) -> bool {
        self.window.pads.iter().any(|pad| *pad != 0)
    }
}

/// The type in which kernels compute with elements of `dtype`, if it is a float.
pub(crate) fn computed_as(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

pub(crate) fn matmul(shape: &[Dim], a: &View, b: &View, k: &Dim) -> Product {
    let m = shape.len() - 2;
    let n = shape.len() - 1;
    let mut of_a = a.layout.strides.clone();
    let mut of_b = b.layout.strides.clone();
    let a_depth = of_a[n].clone();
    let b_depth = of_b[m].clone();
    of_a[n] = Dim::ZERO;
    of_b[m] = Dim::ZERO;
    // Batch axes that share `b` and continue the rows of `a` are just more rows.
    let joins =
        |axis: &usize| of_b[*axis] == 0 && collapse(&shape[*axis..n], &of_a[*axis..n]).len() <= 1;
    let first = (0..m).rev().take_while(joins).last().unwrap_or(m);
    Product {
        m: first..n,
        n: n..n + 1,
        depth: vec![k.clone()],
        a: Factor::plain(a, of_a, vec![a_depth]),
        b: Factor::plain(b, of_b, vec![b_depth]),
        tiling: None,
    }
}

/// `x` under `windows`, given its strides along the axes of the space and the depth that do not slide.
fn sliding(
    x: &View,
    input: &[Dim],
    windows: &[Window],
    space: Vec<Dim>,
    depth: Vec<Dim>,
) -> Factor {
    let mut factor = Factor::plain(x, space, depth);
    for ((window, size), pitch) in windows.iter().zip(&input[2..]).zip(&x.layout.strides[2..]) {
        let layout = &mut factor.view.layout;
        layout.offset = &layout.offset - pitch * &window.pads[0];
        layout.strides.push(pitch * window.stride);
        factor.depth_strides.push(pitch * window.dilation * i64::from(window.size > 1));
        let slide = Slide { window: window.clone(), size: size.clone(), pitch: pitch.clone() };
        factor.slides.push(slide);
    }
    factor
}
