//! A fused formula at one shape, laid out to be evaluated a segment at a time, each term as one
//! vectorised loop.
//!
//! A segment is up to a few hundred points along the innermost axis, so its terms stay in the
//! first-level cache. A term that is the same all along a segment is computed once.

use streamloom_graph::{DType, Literal, Reduction, Term, TermId};

use super::{Shape, Strided};
use crate::fused::{needed, reductions};
use crate::problem::{Kind, Problem};
use crate::{Leaf, Result};

const SEGMENT: usize = 512;
/// A row up to this long is one segment, so its terms are computed once for all its reductions.
const WHOLE_ROW: usize = 2048;

/// The store's position in [`Epilogue::walks`].
pub(super) const STORE: usize = 0;

/// A [`Leaf`] in numbers. Each `walk` is a position in [`Epilogue::walks`].
pub(super) enum Input {
    Load {
        buffer: usize,
        walk: usize,
    },
    Gather {
        buffer: usize,
        walk: usize,
        index: TermId,
        extent: i64,
        stride: isize,
        status: StatusWord,
    },
    Position {
        walk: usize,
    },
    Reduced,
    Core,
}

/// Where a gather reports an index that is out of range.
#[derive(Clone, Copy)]
pub(super) struct StatusWord {
    pub buffer: usize,
    pub word: usize,
}

pub(super) struct Instruction {
    pub term: Term<Input>,
    pub dtype: DType,
    /// Whether it is the same all along a segment, and so has one lane.
    pub uniform: bool,
}

/// A pass over a row that computes `steps` and reduces the last into `into`.
pub(super) struct Pass {
    pub steps: Vec<TermId>,
    pub of: TermId,
    pub reduction: Reduction,
    pub into: TermId,
}

pub(super) struct Epilogue {
    /// The space, with axes merged wherever every walk allows.
    pub sizes: Vec<usize>,
    /// That of the [store](STORE), and then those of the leaves.
    pub walks: Vec<Strided>,
    pub steps: Vec<Instruction>,
    pub passes: Vec<Pass>,
    pub last_pass: Vec<TermId>,
    pub result: TermId,
    /// The buffer that it is stored to.
    pub target: usize,
    pub segment: usize,
    pub row_len: usize,
    pub stores_once_per_row: bool,
}

impl Epilogue {
    pub fn new(problem: &Problem, shape: Shape) -> Result<Self> {
        let formula = &problem.formula;
        let layouts =
            [&problem.store.layout].into_iter().chain(formula.leaves().filter_map(Leaf::layout));
        let mut walks: Vec<Strided> = layouts.map(|it| shape.strided(it)).collect::<Result<_>>()?;
        let full = shape.sizes(&problem.shape)?;
        let first = if let Kind::Rows { first } = problem.kind { first } else { 0 };
        let mut sizes = merge_axes(&full, first, &mut walks);
        // A segment lies along the last axis, so a short one, as in interleaving, gives way to a longer.
        // A core's results come in row-major order.
        if let (Kind::Pointwise, Some(&last @ ..=16)) = (&problem.kind, sizes.last())
            && !formula.leaves().any(|leaf| *leaf == Leaf::Core)
            && let Some(long) = sizes.iter().rposition(|size| *size >= 4 * last)
        {
            sizes[long..].rotate_left(1);
            walks.iter_mut().for_each(|walk| walk.strides[long..].rotate_left(1));
        }

        let mut steps: Vec<Instruction> = Vec::new();
        let mut walk = STORE;
        for (term, dtype) in formula.terms() {
            let mut uniform = term.operands().all(|operand| steps[operand.0].uniform);
            let term = match term {
                Term::Leaf(leaf) => {
                    if leaf.layout().is_some() {
                        walk += 1;
                        uniform = walks[walk].strides.last() == Some(&0);
                    }
                    match leaf {
                        Leaf::Gather { index, .. } => uniform &= steps[index.0].uniform,
                        Leaf::Core => uniform = false,
                        _ => {}
                    }
                    Term::Leaf(input(leaf, walk, shape)?)
                }
                Term::Dim(dim) => Term::Literal(Literal::Int(shape.signed(dim)? as i64)),
                Term::Literal(value) => Term::Literal(*value),
                Term::Unary(op, a) => Term::Unary(*op, *a),
                Term::Binary(op, a, b) => Term::Binary(*op, *a, *b),
                Term::Select(a, b, c) => Term::Select(*a, *b, *c),
                Term::Cast(a) => Term::Cast(*a),
                Term::StoreAs(a) => Term::StoreAs(*a),
            };
            steps.push(Instruction { term, dtype: *dtype, uniform });
        }

        let row_len: usize = full[first..].iter().product();
        let whole = matches!(problem.kind, Kind::Rows { .. })
            && (1..=WHOLE_ROW).contains(&row_len)
            && sizes.last() == Some(&row_len);
        let mut kept = vec![false; steps.len()];
        let mut steps_for = |target| {
            let mut ids = needed(formula, target);
            ids.retain(|id| !std::mem::replace(&mut kept[id.0], whole));
            ids
        };
        let passes = reductions(formula).into_iter();
        let passes = passes
            .map(|(into, reduction, of)| Pass { steps: steps_for(of), of, reduction, into })
            .collect();
        Ok(Self {
            sizes,
            walks,
            steps,
            passes,
            last_pass: steps_for(problem.result),
            result: problem.result,
            target: shape.buffer(problem.store.operand),
            segment: if whole { row_len.next_multiple_of(8) } else { SEGMENT },
            row_len,
            stores_once_per_row: problem.stores_once_per_row(),
        })
    }
}

fn input(leaf: &Leaf, walk: usize, shape: Shape) -> Result<Input> {
    Ok(match leaf {
        Leaf::Load(view) => Input::Load { buffer: shape.buffer(view.operand), walk },
        Leaf::Gather { view, index, extent, stride, status: (words, word) } => Input::Gather {
            buffer: shape.buffer(view.operand),
            walk,
            index: *index,
            extent: shape.signed(extent)? as i64,
            stride: shape.signed(stride)?,
            status: StatusWord { buffer: shape.buffer(*words), word: *word as usize },
        },
        Leaf::Position(_) => Input::Position { walk },
        Leaf::Reduce(..) => Input::Reduced,
        Leaf::Core => Input::Core,
    })
}

/// Merges neighbouring axes that every walk steps through evenly, but not across `boundary`. There
/// is always at least one axis from the boundary on.
fn merge_axes(full: &[usize], boundary: usize, walks: &mut [Strided]) -> Vec<usize> {
    struct Axis {
        size: usize,
        /// One for each walk.
        strides: Vec<isize>,
    }

    let mut axes: Vec<Axis> = Vec::new();
    for part in [0..boundary, boundary..full.len()] {
        let start = axes.len();
        let empty = full[part.clone()].contains(&0);
        for axis in part.filter(|axis| full[*axis] != 1 && !empty) {
            let size = full[axis];
            let strides = walks.iter().map(|walk| walk.strides[axis]).collect::<Vec<_>>();
            let continues = |last: &Axis| {
                last.strides
                    .iter()
                    .zip(&strides)
                    .all(|(outer, inner)| *outer == inner * size as isize)
            };
            match axes[start..].last_mut() {
                Some(last) if continues(last) => *last = Axis { size: last.size * size, strides },
                _ => axes.push(Axis { size, strides }),
            }
        }
        if axes.len() == start {
            axes.push(Axis { size: 1, strides: vec![0; walks.len()] });
        }
    }
    for (index, walk) in walks.iter_mut().enumerate() {
        walk.strides = axes.iter().map(|axis| axis.strides[index]).collect();
    }
    axes.into_iter().map(|axis| axis.size).collect()
}
