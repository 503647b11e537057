//! Computes small tensors while the graph is built, so that arithmetic on shapes launches nothing.

use crate::{BinaryOp, DType, Dim, Formula, IndexMap, Literal, Node, Op, Term, UnaryOp, Value};

/// The most elements in a tensor that is computed here.
pub(crate) const MAX_LEN: usize = 64;

/// An element that is known without running anything.
#[derive(Clone, Debug)]
pub(crate) enum Known {
    /// An integer or a bool.
    Int(Dim),
    Float(f64),
}

impl Known {
    pub(crate) fn int(&self) -> Option<&Dim> {
        match self {
            Self::Int(dim) => Some(dim),
            Self::Float(_) => None,
        }
    }

    pub(crate) fn literal(&self) -> Option<Literal> {
        match self {
            Self::Int(dim) => dim.constant().map(Literal::Int),
            Self::Float(value) => Some(Literal::float(*value)),
        }
    }
}

impl From<Literal> for Known {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::Int(value) => Self::Int(value.into()),
            Literal::Float(_) => Self::Float(literal.as_f64()),
        }
    }
}

fn small_sizes(shape: &[Dim]) -> Option<Vec<usize>> {
    let size = |dim: &Dim| usize::try_from(dim.constant()?).ok().filter(|size| *size <= MAX_LEN);
    let sizes: Vec<_> = shape.iter().map(size).collect::<Option<_>>()?;
    let len = sizes.iter().try_fold(1usize, |len, size| len.checked_mul(*size))?;
    (len <= MAX_LEN).then_some(sizes)
}

/// The elements of a node that holds them itself, if they are few.
pub(crate) fn elements(node: &Node) -> Option<Vec<Known>> {
    match &node.op {
        Op::Dims(dims) => Some(dims.iter().cloned().map(Known::Int).collect()),
        Op::Constant(bytes) if bytes.len() <= MAX_LEN * node.dtype.size() => {
            let items = bytes.chunks_exact(node.dtype.size());
            items
                .map(|item| wrap(Literal::from_bytes(node.dtype, item).into(), node.dtype))
                .collect()
        }
        _ => None,
    }
}

/// The elements of `node`, if they are few and follow from those of its inputs among `nodes`.
pub(crate) fn evaluate(node: &Node, nodes: &[Node]) -> Option<Vec<Known>> {
    small_sizes(&node.shape)?;
    let known = |input: &Value| elements(&nodes[input.0]);
    let inputs: Vec<Vec<Known>> = node.inputs.iter().map(known).collect::<Option<_>>()?;
    apply(node, nodes, inputs, &|dim| Some(dim.clone()))
}

/// The elements of `node`, given those of its `inputs`. `resolve` says what each size in a formula is.
pub(crate) fn apply(
    node: &Node,
    nodes: &[Node],
    inputs: Vec<Vec<Known>>,
    resolve: &dyn Fn(&Dim) -> Option<Dim>,
) -> Option<Vec<Known>> {
    let sizes = small_sizes(&node.shape)?;
    let sources: Vec<&Node> = node.inputs.iter().map(|input| &nodes[input.0]).collect();
    let positions = 0..sizes.iter().product::<usize>();
    match &node.op {
        Op::Iota => Some(positions.map(|position| Known::Int(position.into())).collect()),
        Op::Reshape => inputs.into_iter().next(),
        Op::View(map) => positions
            .map(|position| pick(&inputs[0], sources[0], &through(map, &sizes, position)?))
            .collect(),
        Op::Gather { axis, map } => positions
            .map(|position| {
                let mut at = through(map, &sizes, position)?;
                let index = inputs[1][position].int()?.constant()?;
                at[*axis] =
                    index + if index < 0 { sources[0].shape[*axis].constant()? } else { 0 };
                pick(&inputs[0], sources[0], &at)
            })
            .collect(),
        Op::Concat(axis) => {
            let rows: usize = sizes[..*axis].iter().product();
            let parts = (0..rows).flat_map(|row| {
                inputs
                    .iter()
                    .flat_map(move |x| x.iter().skip(row * x.len() / rows).take(x.len() / rows))
            });
            Some(parts.cloned().collect())
        }
        Op::Map { formula, result } => positions
            .map(|position| {
                let input = |input: usize| inputs[input][position].clone();
                Some(run(formula, input, resolve)?.swap_remove(result.0))
            })
            .collect(),
        Op::Reduce { reduction, .. } if positions.len() == 1 => {
            let op = reduction.operator();
            let dtype = node.dtype;
            let start = wrap(reduction.identity(dtype).into(), dtype)?;
            let join = |a, b: &Known| wrap(binary(op, &a, b, dtype)?, dtype);
            Some(vec![inputs[0].iter().try_fold(start, join)?])
        }
        _ => None,
    }
}

/// The inner coordinates of the element at `position` of the outer space.
fn through(map: &IndexMap, sizes: &[usize], mut position: usize) -> Option<Vec<i64>> {
    let mut at: Vec<i64> = map.start().iter().map(Dim::constant).collect::<Option<_>>()?;
    for (axis, size) in sizes.iter().enumerate().rev() {
        if let Some((inner, step)) = map.step(axis) {
            at[*inner] = (step * (position % size) + at[*inner]).constant()?;
        }
        position /= size;
    }
    Some(at)
}

fn pick(elements: &[Known], node: &Node, at: &[i64]) -> Option<Known> {
    let position = at.iter().zip(&node.shape).try_fold(0, |position, (index, size)| {
        let size = size.constant()?;
        (0..size).contains(index).then(|| position * size + index)
    })?;
    elements.get(position as usize).cloned()
}

fn run(
    formula: &Formula<usize>,
    input: impl Fn(usize) -> Known,
    resolve: &dyn Fn(&Dim) -> Option<Dim>,
) -> Option<Vec<Known>> {
    let mut values: Vec<Known> = Vec::new();
    for (term, dtype) in formula.terms() {
        let value = match term {
            Term::Leaf(index) => input(*index),
            Term::Literal(literal) => (*literal).into(),
            Term::Dim(dim) => Known::Int(resolve(dim)?),
            Term::Unary(op, a) => unary(*op, &values[a.0], *dtype)?,
            Term::Binary(op, a, b) => binary(*op, &values[a.0], &values[b.0], *dtype)?,
            Term::Select(condition, a, b) => match (values[condition.0].int()?, a.0, b.0) {
                (flag, a, _) if *flag == 1 => values[a].clone(),
                (flag, _, b) if *flag == 0 => values[b].clone(),
                (flag, a, b) => Known::Int(flag.select(values[a].int()?, values[b].int()?)),
            },
            Term::Cast(a) | Term::StoreAs(a) => match values[a.0].literal() {
                Some(literal) => literal.cast(*dtype).into(),
                None if dtype.is_integer() => values[a.0].clone(),
                None if dtype.is_float() => return None,
                None => Known::Int(Dim::ONE - values[a.0].int()?.is_equal(0)),
            },
        };
        values.push(wrap(value, *dtype)?);
    }
    Some(values)
}

/// Rounds or wraps a constant to its type. What may not fit in a size is left to the device, whose
/// arithmetic wraps.
fn wrap(value: Known, dtype: DType) -> Option<Known> {
    match (value.literal().map(|literal| literal.cast(dtype)), &value) {
        (Some(Literal::Int(..0)), _) if dtype == DType::U64 => None,
        (Some(literal), _) => Some(literal.into()),
        (None, Known::Int(dim)) if dim.overflowed() => None,
        (None, _) => matches!(dtype, DType::Bool | DType::I32 | DType::I64).then_some(value),
    }
}

fn unary(op: UnaryOp, a: &Known, dtype: DType) -> Option<Known> {
    Some(match (a, op) {
        (Known::Int(a), UnaryOp::Neg) => Known::Int(a * -1),
        (Known::Int(a), UnaryOp::Abs) => Known::Int(a.maximum(a * -1)),
        (Known::Int(a), UnaryOp::Not) if dtype == DType::Bool => Known::Int(Dim::ONE - a),
        (Known::Float(a), UnaryOp::Neg) => Known::Float(-a),
        (Known::Float(a), UnaryOp::Abs) => Known::Float(a.abs()),
        (Known::Float(a), UnaryOp::Sqrt) => Known::Float(a.sqrt()),
        (Known::Float(a), UnaryOp::Exp) => Known::Float(a.exp()),
        (Known::Float(a), UnaryOp::Log) => Known::Float(a.ln()),
        (Known::Float(a), UnaryOp::Floor) => Known::Float(a.floor()),
        (Known::Float(a), UnaryOp::Ceil) => Known::Float(a.ceil()),
        (Known::Float(a), UnaryOp::Round) => Known::Float(a.round_ties_even()),
        _ => return None,
    })
}

fn binary(op: BinaryOp, a: &Known, b: &Known, dtype: DType) -> Option<Known> {
    let flag = |flag: bool| Known::Int(i64::from(flag).into());
    Some(match (a, b) {
        (Known::Int(a), Known::Int(b)) => Known::Int(match op {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Div | BinaryOp::Rem if b.constant() == Some(0) => Dim::ZERO,
            BinaryOp::Div => quotient(a, b),
            BinaryOp::Rem => a - quotient(a, b) * b,
            BinaryOp::And | BinaryOp::Or if dtype != DType::Bool => return None,
            BinaryOp::Min | BinaryOp::And => a.minimum(b),
            BinaryOp::Max | BinaryOp::Or => a.maximum(b),
            BinaryOp::Equal => a.is_equal(b),
            BinaryOp::Less => a.is_less(b),
            BinaryOp::LessOrEqual => Dim::ONE - b.is_less(a),
            _ => return None,
        }),
        (&Known::Float(a), &Known::Float(b)) => match op {
            BinaryOp::Min | BinaryOp::Max if a.is_nan() || b.is_nan() => Known::Float(f64::NAN),
            BinaryOp::Add => Known::Float(a + b),
            BinaryOp::Sub => Known::Float(a - b),
            BinaryOp::Mul => Known::Float(a * b),
            BinaryOp::Div => Known::Float(a / b),
            BinaryOp::Pow => Known::Float(a.powf(b)),
            BinaryOp::Min => Known::Float(a.min(b)),
            BinaryOp::Max => Known::Float(a.max(b)),
            BinaryOp::Equal => flag(a == b),
            BinaryOp::Less => flag(a < b),
            BinaryOp::LessOrEqual => flag(a <= b),
            BinaryOp::Rem => Known::Float(a % b),
            _ => return None,
        },
        _ => return None,
    })
}

/// Rounded towards zero.
fn quotient(a: &Dim, b: &Dim) -> Dim {
    a.is_less(0).is_equal(b.is_less(0)).select(a.floor_div(b), a.ceil_div(b))
}
