//! Proves that attention's scores are minus infinity beyond a diagonal, however the mask is spelled.

use streamloom_graph::rewrite::OldGraph;
use streamloom_graph::{
    BinaryOp, DType, Dim, Formula, IndexMap, Literal, Op, Term, TermId, UnaryOp,
};

/// The most nodes that are looked at for one attention.
const MOST_NODES: usize = 64;

/// A node that the scores read, seen through a map from their space.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Extra {
    pub node: usize,
    pub map: IndexMap,
}

/// What is known of a value at each query and key.
#[derive(Clone)]
enum Fact {
    Unknown,
    Always(Literal),
    /// An integer that is `query × per_query + key × per_key + offset`.
    Line {
        per_query: i64,
        per_key: i64,
        offset: Dim,
    },
    /// It has this value wherever `key > query + lookahead`.
    Beyond {
        lookahead: Dim,
        value: Literal,
    },
}

/// A lookahead beyond which `score` is minus infinity, if the product is finite. The leaves of `scores`
/// from 3 on are the `extras`, and their space has `rank` axes.
pub(super) fn lookahead(
    old: &OldGraph,
    scores: &Formula<usize>,
    score: TermId,
    extras: &[Extra],
    rank: usize,
) -> Option<Dim> {
    let mut prover = Prover { old, rank, budget: MOST_NODES };
    let fact = of_formula(scores, score, |position| match position.checked_sub(3) {
        Some(extra) => prover.of_node(extras[extra].node, &extras[extra].map),
        None => Fact::Unknown,
    });
    match fact {
        Fact::Beyond { lookahead, value } if value.as_f64() == f64::NEG_INFINITY => Some(lookahead),
        _ => None,
    }
}

struct Prover<'a> {
    old: &'a OldGraph<'a>,
    /// That of the scores, whose last two axes are the queries and the keys.
    rank: usize,
    budget: usize,
}

impl Prover<'_> {
    /// For a node that the scores see through `map`.
    fn of_node(&mut self, index: usize, map: &IndexMap) -> Fact {
        let Some(budget) = self.budget.checked_sub(1) else { return Fact::Unknown };
        self.budget = budget;
        let old = self.old;
        let fact = match (&old[index].op, old.literal(index)) {
            (_, Some(value)) => Some(Fact::Always(value)),
            (Op::View(view), _) => Some(self.of_node(old.input(index, 0), &map.then(view))),
            (Op::Map { formula, result }, _) => {
                Some(of_formula(formula, *result, |at| self.of_node(old.input(index, at), map)))
            }
            (Op::Dims(dims), _) if dims.len() == 1 => Some(size(dims[0].clone())),
            (Op::Iota, _) => self.of_positions(map),
            (Op::Constant(bytes), _) => self.of_matrix(index, bytes, map),
            _ => None,
        };
        fact.unwrap_or(Fact::Unknown)
    }

    fn is_same_for_every_head(&self, map: &IndexMap) -> bool {
        (0..self.rank - 2).all(|axis| map.step(axis).is_none())
    }

    fn of_positions(&self, map: &IndexMap) -> Option<Fact> {
        self.is_same_for_every_head(map).then_some(())?;
        let step = |axis| map.step(axis).map_or(Some(0), |(_, step)| step.constant());
        let offset = map.start()[0].clone();
        Some(Fact::Line { per_query: step(self.rank - 2)?, per_key: step(self.rank - 1)?, offset })
    }

    /// For a constant matrix whose upper right corner holds one value.
    fn of_matrix(&self, index: usize, bytes: &[u8], map: &IndexMap) -> Option<Fact> {
        let node = &self.old[index];
        let [outer @ .., _, width] = &node.shape[..] else { return None };
        let [rows, columns] = [outer.len(), outer.len() + 1];
        let suits = outer.iter().all(|size| *size == 1)
            && !bytes.is_empty()
            && map.step(self.rank - 2) == Some(&(rows, Dim::ONE))
            && map.step(self.rank - 1) == Some(&(columns, Dim::ONE));
        (suits && self.is_same_for_every_head(map)).then_some(())?;
        let size = node.dtype.size();
        let line = width.constant()? as usize * size;
        let corner = &bytes[line - size..line];
        // In each row, how far right of the diagonal the last other value is.
        let reach = |(row, elements): (i64, &[u8])| {
            Some(elements.chunks(size).rposition(|element| element != corner)? as i64 - row)
        };
        let furthest = (0..).zip(bytes.chunks(line)).filter_map(reach).max()?;
        let lookahead = &map.start()[rows] - &map.start()[columns] + furthest;
        Some(Fact::Beyond { lookahead, value: Literal::from_bytes(node.dtype, corner) })
    }
}

fn size(offset: Dim) -> Fact {
    Fact::Line { per_query: 0, per_key: 0, offset }
}

fn of_formula(
    formula: &Formula<usize>,
    result: TermId,
    mut leaf: impl FnMut(usize) -> Fact,
) -> Fact {
    let mut facts: Vec<Fact> = Vec::new();
    for (term, dtype) in &formula.terms()[..=result.0] {
        let of = |id: &TermId| &facts[id.0];
        let fact = match term {
            Term::Leaf(position) => Some(leaf(*position)),
            Term::Literal(value) => Some(Fact::Always(*value)),
            Term::Dim(dim) => Some(size(dim.clone())),
            Term::Cast(a) if matches!(of(a), Fact::Line { .. }) => {
                holds_positions(*dtype).then(|| of(a).clone())
            }
            Term::Cast(a) | Term::StoreAs(a) => of(a).changed(|value| Some(value.cast(*dtype))),
            Term::Unary(UnaryOp::Not, a) if *dtype == DType::Bool => {
                of(a).changed(|value| Some(Literal::Int(1 - value.as_i64())))
            }
            Term::Unary(..) => None,
            Term::Binary(op, a, b) => {
                let operands = formula.dtype(*a);
                let on_lines = holds_positions(operands).then(|| of_lines(*op, of(a), of(b)));
                on_lines.flatten().or_else(|| of_values(*op, operands, of(a), of(b)))
            }
            Term::Select(condition, a, b) => select(of(condition), of(a), of(b)),
        };
        facts.push(fact.unwrap_or(Fact::Unknown));
    }
    facts.swap_remove(result.0)
}

fn holds_positions(dtype: DType) -> bool {
    matches!(dtype, DType::I32 | DType::I64)
}

impl Fact {
    /// The same region with another value.
    fn changed(&self, change: impl FnOnce(Literal) -> Option<Literal>) -> Option<Self> {
        match self {
            Self::Always(value) => Some(Self::Always(change(*value)?)),
            Self::Beyond { lookahead, value } => {
                Some(Self::Beyond { lookahead: lookahead.clone(), value: change(*value)? })
            }
            _ => None,
        }
    }

    /// The steps for each query and key, and the offset.
    fn line(&self) -> Option<([i64; 2], Dim)> {
        // Sums of larger numbers could wrap.
        let is_small = |value: i64| value.unsigned_abs() < 1 << 24;
        let (steps, offset) = match self {
            Self::Always(Literal::Int(value)) => ([0; 2], Dim::from(*value)),
            Self::Line { per_query, per_key, offset } => ([*per_query, *per_key], offset.clone()),
            _ => return None,
        };
        steps.into_iter().chain(offset.constant()).all(is_small).then_some((steps, offset))
    }
}

fn of_lines(op: BinaryOp, a: &Fact, b: &Fact) -> Option<Fact> {
    let (left, left_offset) = a.line()?;
    let (right, right_offset) = b.line()?;
    if op == BinaryOp::Mul && right == [0; 2] && right_offset == 1 {
        return Some(a.clone());
    }
    let sign = if op == BinaryOp::Add { 1 } else { -1 };
    let [per_query, per_key] = [0, 1].map(|axis| left[axis] + sign * right[axis]);
    let offset = left_offset + right_offset * sign;
    let beyond =
        |lookahead, holds: bool| Fact::Beyond { lookahead, value: Literal::Int(holds.into()) };
    Some(match (op, per_query, per_key) {
        (BinaryOp::Add | BinaryOp::Sub, ..) => Fact::Line { per_query, per_key, offset },
        // `key - query + offset < 0`, and then the same with the query and the key exchanged.
        (BinaryOp::Less, -1, 1) => beyond(offset * -1 - 1, false),
        (BinaryOp::LessOrEqual, -1, 1) => beyond(offset * -1, false),
        (BinaryOp::Less, 1, -1) => beyond(offset, true),
        (BinaryOp::LessOrEqual, 1, -1) => beyond(offset - 1, true),
        _ => return None,
    })
}

fn of_values(op: BinaryOp, dtype: DType, a: &Fact, b: &Fact) -> Option<Fact> {
    let hidden = Literal::float(f64::NEG_INFINITY);
    // A value that decides the result whatever the other operand is.
    let decisive = match op {
        BinaryOp::And if dtype == DType::Bool => Some(Literal::Int(0)),
        BinaryOp::Or if dtype == DType::Bool => Some(Literal::Int(1)),
        BinaryOp::Add | BinaryOp::Min if dtype.is_float() => Some(hidden),
        _ => None,
    };
    if let Some(decisive) = decisive {
        return [a, b].into_iter().find_map(|it| it.changed(|it| (it == decisive).then_some(it)));
    }
    let (varying, fixed) = match (a, b) {
        (_, Fact::Always(fixed)) => (a, *fixed),
        (Fact::Always(fixed), _) if op != BinaryOp::Div => (b, *fixed),
        _ => return None,
    };
    let is_scale = fixed.as_f64() > 0.0 && fixed.as_f64().is_finite();
    varying.changed(|value| match op {
        BinaryOp::Mul | BinaryOp::Div if value == hidden && is_scale => Some(hidden),
        BinaryOp::Equal if dtype.is_float() => {
            Some(Literal::Int((value.as_f64() == fixed.as_f64()).into()))
        }
        BinaryOp::Equal => Some(Literal::Int((value == fixed).into())),
        _ => None,
    })
}

fn select(condition: &Fact, then: &Fact, otherwise: &Fact) -> Option<Fact> {
    let taken = |value: &Literal| if value.as_i64() != 0 { then } else { otherwise };
    match condition {
        Fact::Always(value) => Some(taken(value).clone()),
        Fact::Beyond { value, .. } if let Fact::Always(taken) = taken(value) => {
            condition.changed(|_| Some(*taken))
        }
        // Where both branches have the value, the condition does not matter.
        _ => match (then, otherwise) {
            (Fact::Always(fixed), other) | (other, Fact::Always(fixed)) => {
                other.changed(|value| (value == *fixed).then_some(value))
            }
            _ => None,
        },
    }
}
