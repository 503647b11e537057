//! Finds the maps after a convolution that only scale and shift each filter's result, as a bias and a
//! batch normalisation do.

use streamloom_graph::rewrite::OldGraph;
use streamloom_graph::{BinaryOp, DType, Op, Term, Value};

use super::floats;

/// `scale × x + shift`, where `x` is the convolution's result.
#[derive(Clone, Copy)]
struct Line {
    /// There is none if it does not depend on `x`.
    scale: Option<f64>,
    shift: f64,
}

/// What such maps come down to.
pub(super) struct Affine {
    /// The last of them.
    pub last: usize,
    /// For each filter.
    pub scales: Vec<f64>,
    pub shifts: Vec<f32>,
}

/// The maps after `conv`, if they scale.
pub(super) fn find(old: &OldGraph, conv: usize, filters: usize) -> Option<Affine> {
    let mut last = conv;
    let mut lines = vec![Line { scale: Some(1.0), shift: 0.0 }; filters];
    while let Some(user) = old.sole_user(last)
        && let Some(next) = through(old, user, last, &lines)
    {
        last = user;
        lines = next;
    }
    let scales: Vec<f64> = lines.iter().filter_map(|line| line.scale).collect();
    let shifts = lines.iter().map(|line| line.shift as f32).collect();
    scales.iter().any(|scale| *scale != 1.0).then_some(Affine { last, scales, shifts })
}

/// What node `index` gives for each filter, if its input `from` is `lines`.
fn through(old: &OldGraph, index: usize, from: usize, lines: &[Line]) -> Option<Vec<Line>> {
    let node = &old[index];
    let Op::Map { formula, result } = &node.op else { return None };
    let input = |input: &Value| match input.index() == from {
        true => Some(lines.to_vec()),
        false => per_filter(old, input.index(), lines.len()),
    };
    let inputs: Vec<Vec<Line>> = node.inputs.iter().map(input).collect::<Option<_>>()?;
    // A scale far from 1 could take weights out of float32's range, where the results are not.
    let is_tame = |line: &Line| {
        line.scale.is_some_and(|it| it == 0.0 || (1e-18..1e18).contains(&it.abs()))
            && line.shift.abs() < 1e18
    };
    let of_filter = |filter: usize| {
        let mut terms: Vec<Line> = Vec::new();
        for (term, dtype) in formula.terms() {
            terms.push(match term {
                _ if *dtype != DType::F32 => return None,
                Term::Leaf(position) => inputs[*position][filter],
                Term::Literal(value) => Line { scale: None, shift: value.as_f64() },
                Term::Binary(op, a, b) => combine(*op, terms[a.0], terms[b.0])?,
                _ => return None,
            });
        }
        Some(terms[result.0]).filter(is_tame)
    };
    (0..lines.len()).map(of_filter).collect()
}

fn combine(op: BinaryOp, a: Line, b: Line) -> Option<Line> {
    let times = |line: Line, factor: f64| Line {
        scale: line.scale.map(|it| it * factor),
        shift: line.shift * factor,
    };
    Some(match (op, a.scale, b.scale) {
        (BinaryOp::Add, _, None) | (BinaryOp::Add, None, _) => {
            Line { scale: a.scale.or(b.scale), shift: a.shift + b.shift }
        }
        (BinaryOp::Sub, ..) => combine(BinaryOp::Add, a, times(b, -1.0))?,
        (BinaryOp::Mul, _, None) => times(a, b.shift),
        (BinaryOp::Mul, None, _) => times(b, a.shift),
        (BinaryOp::Div, _, None) => times(a, b.shift.recip()),
        _ => return None,
    })
}

/// The value for each filter of a view of a constant that varies along no other axis.
fn per_filter(old: &OldGraph, index: usize, filters: usize) -> Option<Vec<Line>> {
    let node = &old[index];
    let Op::View(map) = &node.op else { return None };
    let source = &old[old.input(index, 0)];
    let (Op::Constant(bytes), DType::F32) = (&source.op, source.dtype) else { return None };
    let layout = streamloom_kernel::Layout::dense(&source.shape).through(map, node.shape.len());
    if layout.strides.iter().enumerate().any(|(axis, stride)| axis != 1 && *stride != 0) {
        return None;
    }
    let offset = layout.offset.constant()?;
    let stride = layout.strides[1].constant()?;
    let value = |filter: i64| {
        let shift = floats(bytes).nth(usize::try_from(offset + filter * stride).ok()?)?.into();
        Some(Line { scale: None, shift })
    };
    (0..filters as i64).map(value).collect()
}
