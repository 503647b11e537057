//! What one kernel computes, over symbolic sizes.

use streamloom_graph::{
    Coding, DType, Dim, Formula, IndexMap, Panels, Reduction, Term, TermId, Window, ZeroedRows,
};

use crate::Layout;

/// A primitive with its neighbours: for each point of a space, a formula whose result is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fused {
    /// The element type of each buffer that it touches. No two buffers overlap.
    pub operands: Vec<DType>,
    /// The operands that no launch ever writes.
    pub constants: Vec<usize>,
    /// The space.
    pub shape: Vec<Dim>,
    /// The part that is not element by element.
    pub core: Core,
    /// What is computed at each point.
    pub formula: Formula<Leaf>,
    /// The term that is stored.
    pub result: TermId,
    /// Where. If the formula loads from the same operand, it does so through this very view or
    /// from elements that are not stored to.
    pub store: View,
}

/// Elements of an operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// A position in [`Fused::operands`].
    pub operand: usize,
    /// Where they lie.
    pub layout: Layout,
}

/// A value that a fused formula takes from outside. Layouts are over the kernel's space.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Leaf {
    /// An element of an operand.
    Load(View),
    /// An element at an index that the formula computed. An index out of range is clamped, and
    /// reported by raising a status word to its bits as an int32.
    Gather {
        /// The element at index 0.
        view: View,
        /// The index. Negative ones count from the end.
        index: TermId,
        /// The number of indices.
        extent: Dim,
        /// The distance between indices.
        stride: Dim,
        /// The int32 operand that holds the status words, and which of them to raise.
        status: (usize, u32),
    },
    /// The position that a layout gives, as an int32.
    Position(Layout),
    /// A term reduced over the row. See [`Core::Rows`].
    Reduce(Reduction, TermId),
    /// The result of the [`Core`].
    Core,
}

/// The part of a [`Fused`] that looks at more than one point.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Core {
    /// There is none.
    None,
    /// These axes form rows, over which the formula reduces any number of times. This is softmax
    /// and every normalisation, however it is spelled. If the store does not move along the rows,
    /// the result is the same all along them, and is stored once.
    Rows(Vec<usize>),
    /// A matrix product. The space is `[batch.., m, n]`. The formula may reduce along `n`, as in
    /// [`Rows`](Self::Rows), if it stores every point.
    MatMul {
        /// Over `[batch.., m, k]`.
        a: View,
        /// Over `[batch.., k, n]`.
        b: View,
        /// The inner size.
        k: Dim,
    },
    /// A product with coded weights. The space is `[batch.., m, n]`.
    CodedMatMul(Box<CodedMatMul>),
    /// A product with weights in panels, which only the CPU has. The space is `[.., n]`.
    Panels(Box<PanelProduct>),
    /// A convolution. The space is `[batch, filters, spatial..]`.
    Conv {
        /// The input.
        x: View,
        /// The input's shape.
        input: Vec<Dim>,
        /// Over `[filters, channels / groups, taps..]`.
        weights: View,
        /// The number of groups.
        groups: u32,
        /// One for each spatial axis.
        windows: Vec<Window>,
        /// The scalar that the padding reads as, unless that is zero.
        padding: Option<View>,
    },
    /// See [`Op::Winograd`](streamloom_graph::Op::Winograd). The space is `[batch, filters, height, width]`.
    Winograd {
        /// The input.
        x: View,
        /// The input's shape.
        input: Vec<Dim>,
        /// Over `[16, filters, channels]`.
        weights: View,
        /// The padding above and to the left.
        pads: [Dim; 2],
    },
    /// See [`Op::Attention`](streamloom_graph::Op::Attention). The space is `[batch.., m, n]`.
    Attention(Box<Attention>),
    /// A reduction over windows. The space is `[batch, channels, spatial..]`.
    Pool {
        /// The input.
        x: View,
        /// The input's shape.
        input: Vec<Dim>,
        /// How it reduces.
        reduction: Reduction,
        /// One for each spatial axis.
        windows: Vec<Window>,
    },
}

/// See [`Op::CodedMatMul`](streamloom_graph::Op::CodedMatMul).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CodedMatMul {
    /// Over `[batch.., m, k]`.
    pub a: View,
    /// The inner size, which like `n` is a constant.
    pub k: Dim,
    /// What the codes stand for.
    pub coding: Coding,
    /// Over `[n, bytes]`.
    pub codes: View,
    /// Over `[n, blocks]`.
    pub scales: View,
    /// Over `[n, blocks]`.
    pub zeros: Option<View>,
}

/// See [`Op::Panels`](streamloom_graph::Op::Panels).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PanelProduct {
    /// What the panels hold.
    pub panels: Panels,
    /// The input.
    pub x: View,
    /// The input's shape.
    pub input: Vec<Dim>,
    /// Over `[panels, elements]`.
    pub weights: View,
    /// The further inputs that `panels` names.
    pub further: Vec<View>,
}

impl PanelProduct {
    /// How many products make one sum.
    pub(crate) fn depth(&self) -> Dim {
        self.panels.depth(&self.input[self.input.len() - 1])
    }

    /// How many multiplications one sum takes.
    pub(crate) fn multiplications(&self) -> Dim {
        match self.panels {
            Panels::Winograd { side, .. } => {
                self.panels.line_len(&self.depth()).floor_div(side * side)
            }
            _ => self.depth(),
        }
    }

    /// As [`Core::views`].
    pub(crate) fn views(&self, shape: &[Dim]) -> Vec<(&View, Vec<Dim>)> {
        let depth = self.depth();
        let count = self.panels.count(&shape[shape.len() - 1]);
        let in_panels = |line: Dim| vec![count.clone(), line * Panels::LINES];
        let further = match self.panels {
            Panels::Codes(coding) => in_panels(coding.blocks(&depth)),
            _ => Vec::new(),
        };
        let mut views = vec![
            (&self.x, self.input.clone()),
            (&self.weights, in_panels(self.panels.line_len(&depth))),
        ];
        views.extend(self.further.iter().map(|view| (view, further.clone())));
        views
    }
}

/// `softmax(scores(q × k)) × v`, with float32 sums.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// Over `[batch.., m, depth]`.
    pub q: View,
    /// Over `[batch.., depth, keys]`.
    pub k: View,
    /// Over `[batch.., keys, n]`.
    pub v: View,
    /// The inner size of the first product, which like `n` is a constant.
    pub depth: u32,
    /// That of the second.
    pub keys: Dim,
    /// Over `[batch.., m, keys]`. Its leaves are loads, positions, and the first product as the core.
    pub scores: Formula<Leaf>,
    /// The term that is the score.
    pub result: TermId,
    /// Which queries give zeros.
    pub zeroed: ZeroedRows,
    /// If the scores are causal: they are minus infinity wherever `key > query + lookahead`.
    pub lookahead: Option<Dim>,
    /// How many neighbouring heads share their keys and values. The last axis of the batch is shorter
    /// by this factor in `k` and `v`.
    pub group: u32,
}

impl Attention {
    /// The shape of the scores, given that of the result.
    pub(crate) fn score_shape(&self, shape: &[Dim]) -> Vec<Dim> {
        [&shape[..shape.len() - 1], std::slice::from_ref(&self.keys)].concat()
    }
}

impl Core {
    /// Each view that it reads, with the shape that the view spans when the space is `shape`.
    pub fn views(&self, shape: &[Dim]) -> Vec<(&View, Vec<Dim>)> {
        let matrix = |rows: &Dim, columns: &Dim| {
            [&shape[..shape.len() - 2], &[rows.clone(), columns.clone()]].concat()
        };
        let sides = || (&shape[shape.len() - 2], &shape[shape.len() - 1]);
        match self {
            Self::None | Self::Rows(_) => Vec::new(),
            Self::MatMul { a, b, k } => vec![(a, matrix(sides().0, k)), (b, matrix(k, sides().1))],
            Self::CodedMatMul(it) => {
                let (m, n) = sides();
                let per_block = [&it.scales].into_iter().chain(&it.zeros);
                let per_block =
                    per_block.map(|view| (view, vec![n.clone(), it.coding.blocks(&it.k)]));
                let codes = (&it.codes, vec![n.clone(), it.coding.bytes(&it.k)]);
                [(&it.a, matrix(m, &it.k)), codes].into_iter().chain(per_block).collect()
            }
            Self::Panels(it) => it.views(shape),
            Self::Conv { x, input, weights, groups, windows, padding } => {
                let taps = windows.iter().map(|window| window.size.into());
                let sizes = [shape[1].clone(), input[1].floor_div(*groups)].into_iter().chain(taps);
                let mut views = vec![(x, input.clone()), (weights, sizes.collect())];
                views.extend(padding.iter().map(|view| (view, Vec::new())));
                views
            }
            Self::Winograd { x, input, weights, .. } => {
                vec![
                    (x, input.clone()),
                    (weights, vec![16.into(), shape[1].clone(), input[1].clone()]),
                ]
            }
            Self::Attention(it) => {
                let (m, n) = sides();
                let depth = &it.depth.into();
                let shared = |mut sizes: Vec<Dim>| {
                    if let [.., heads, _, _] = &mut sizes[..] {
                        *heads = heads.floor_div(it.group);
                    }
                    sizes
                };
                let factors = [
                    (&it.q, matrix(m, depth)),
                    (&it.k, shared(matrix(depth, &it.keys))),
                    (&it.v, shared(matrix(&it.keys, n))),
                ];
                let extras = loads(&it.scores).map(|view| (view, matrix(m, &it.keys)));
                factors.into_iter().chain(extras).collect()
            }
            Self::Pool { x, input, .. } => vec![(x, input.clone())],
        }
    }
}

/// The views that a formula loads through.
pub(crate) fn loads(formula: &Formula<Leaf>) -> impl Iterator<Item = &View> {
    formula.leaves().filter_map(|leaf| if let Leaf::Load(view) = leaf { Some(view) } else { None })
}

impl View {
    pub(crate) fn through(&self, map: &IndexMap, rank: usize) -> Self {
        Self { operand: self.operand, layout: self.layout.through(map, rank) }
    }
}

impl Leaf {
    /// The operand whose elements it reads.
    pub fn operand(&self) -> Option<usize> {
        match self {
            Self::Load(view) | Self::Gather { view, .. } => Some(view.operand),
            Self::Position(_) | Self::Reduce(..) | Self::Core => None,
        }
    }

    /// The layout by which it moves through the space.
    pub(crate) fn layout(&self) -> Option<&Layout> {
        match self {
            Self::Load(view) | Self::Gather { view, .. } => Some(&view.layout),
            Self::Position(layout) => Some(layout),
            Self::Reduce(..) | Self::Core => None,
        }
    }

    /// This leaf in a space of `rank` axes that `map` leads from, and in a formula where earlier
    /// terms went to `ids`.
    pub(crate) fn moved(&self, map: &IndexMap, rank: usize, ids: &[TermId]) -> Self {
        let mut leaf = self.clone();
        match &mut leaf {
            Self::Load(view) => *view = view.through(map, rank),
            Self::Gather { view, index, .. } => {
                (*view, *index) = (view.through(map, rank), ids[index.0])
            }
            Self::Position(layout) => *layout = layout.through(map, rank),
            Self::Reduce(_, term) => *term = ids[term.0],
            Self::Core => {}
        }
        leaf
    }
}

/// The terms that computing `target` at one point takes, in order. A reduction counts as given.
pub(crate) fn needed(formula: &Formula<Leaf>, target: TermId) -> Vec<TermId> {
    let mut needed = vec![false; target.0 + 1];
    needed[target.0] = true;
    for id in (0..=target.0).rev() {
        match &formula.terms()[id].0 {
            _ if !needed[id] => {}
            Term::Leaf(Leaf::Gather { index, .. }) => needed[index.0] = true,
            term => term.operands().for_each(|operand| needed[operand.0] = true),
        }
    }
    (0..=target.0).filter(|id| needed[*id]).map(TermId).collect()
}

/// Each reduction of the formula, in order: its own term, how it reduces, and what.
pub(crate) fn reductions(formula: &Formula<Leaf>) -> Vec<(TermId, Reduction, TermId)> {
    let terms = formula.terms().iter().enumerate();
    terms
        .filter_map(|(id, (term, _))| match term {
            Term::Leaf(Leaf::Reduce(reduction, of)) => Some((TermId(id), *reduction, *of)),
            _ => None,
        })
        .collect()
}
