//! Attention that is not just one launch over all the keys.
//!
//! With a few queries, as in text generation, that would make one block for each head and leave most of its
//! threads idle. With many and a causal mask, it would spend half its time on keys that get no weight.

use streamloom_device_api::{DeviceClass, Dialect};
use streamloom_graph::{
    BinaryOp, DType, Dim, Formula, IndexMap, Literal, Reduction, Term, UnaryOp, ZeroedRows,
};

use super::Launches;
use crate::problem::{KeySplit, Kind, Meeting, Problem, SURVEY_PARTS, Sweep, matmul};
use crate::streaming::BLOCKS_PER_UNIT;
use crate::{Attention, Leaf, tensor_core_type};

/// Up to this many queries, each is taken by itself.
const FEW: i64 = 8;
/// Up to this many keys, the fused kernel makes one trip, which costs less than two more launches.
const ONE_TILE: i64 = 32;
/// From this many queries on, skipping keys saves more than the survey costs.
const MANY: i64 = 256;

pub(super) fn add(launches: &mut Launches, problem: &Problem, it: &Attention) -> Option<()> {
    (launches.device.class == DeviceClass::Gpu).then_some(())?;
    let sizes = launches.sizes;
    let last = problem.shape.len() - 1;
    if sizes.less(FEW, &problem.shape[last - 1]) {
        return skip_hidden_keys(launches, problem, it);
    }
    // WGSL has no way for one block to see what another has stored.
    let can_split = launches.device.dialect == Dialect::Cuda
        && it.k.layout.strides[last - 1] == 1
        && it.v.layout.strides[last] == 1;
    // A cache that grows keeps one kernel from its first key on.
    let has_many_keys =
        (can_split && it.keys.constant().is_none()) || sizes.less(ONE_TILE, &it.keys);
    (has_many_keys && sizes.choose("apart", 1, [0]) == 1).then_some(())?;
    match can_split {
        true => split_keys(launches, problem, it),
        false => store_scores(launches, problem, it),
    }
    Some(())
}

fn with_sweep(problem: &Problem, it: &Attention, sweep: Sweep) -> Problem {
    Problem { kind: Kind::Attention(it.clone().into(), sweep), ..problem.clone() }
}

fn skip_hidden_keys(launches: &mut Launches, problem: &Problem, it: &Attention) -> Option<()> {
    it.lookahead.as_ref()?;
    tensor_core_type(
        launches.device,
        &[&it.q, &it.k, &it.v].map(|it| launches.dtypes[it.operand]),
    )?;
    let (heads, sides) = problem.shape.split_at(problem.shape.len() - 2);
    (!launches.sizes.less(&sides[0], MANY)).then_some(())?;
    let mut findings =
        launches.dense(DType::F32, &[heads, &[1.into(), SURVEY_PARTS.into()]].concat());
    // A head's findings are addressed from its first.
    findings.layout.strides[heads.len() + 1] = Dim::ZERO;
    let survey = Kind::Attention(it.clone().into(), Sweep::Survey);
    launches.push_kernel(launches.plain(problem.shape.clone(), survey, findings.clone()));
    launches.push_kernel(with_sweep(problem, it, Sweep::Causal(findings)));
    Some(())
}

/// One launch, in which each query has enough blocks to fill the device.
fn split_keys(launches: &mut Launches, problem: &Problem, it: &Attention) {
    let (width, outer) = problem.shape.split_last().expect("attention gives a matrix");
    let width = width.constant().expect("attention is fused only at constant widths") as u32;
    let queries = Dim::product(outer);
    let mut split = KeySplit::new(it.depth.max(width));
    let tiles = it.keys.constant().map_or(u32::MAX, |keys| (keys as u32).div_ceil(split.tile()));
    // The last block has a team for each block's record.
    let parts = tiles.min(split.teams());
    let room = BLOCKS_PER_UNIT * launches.device.limits.units_per_kernel;
    if parts > 1 && launches.sizes.less(&queries, room) {
        let records = launches.buffer(DType::F32, &queries * (parts * split.record_len(width)));
        let counters = launches.buffer(DType::U32, queries);
        split.meeting = Some(Meeting { parts, records, counters });
    }
    launches.push_kernel(with_sweep(problem, it, Sweep::Split(split)));
}

/// Two matrix-vector products, and a softmax between them.
fn store_scores(launches: &mut Launches, problem: &Problem, it: &Attention) {
    let last = problem.shape.len() - 1;
    let shape = it.score_shape(&problem.shape);
    let [scores, weights] = [(); 2].map(|()| launches.dense(DType::F32, &shape));
    let kind = Kind::Product(matmul(&shape, &it.q, &it.k, &it.depth.into()));
    launches.add(&Problem { kind, ..problem.scores(it, scores.operand) });

    let mut formula = Formula::default();
    let mut push = |term| formula.push(term, DType::F32);
    let score = push(Term::Leaf(Leaf::Load(scores)));
    let greatest = push(Term::Leaf(Leaf::Reduce(Reduction::Max, score)));
    let shifted = push(Term::Binary(BinaryOp::Sub, score, greatest));
    let power = push(Term::Unary(UnaryOp::Exp, shifted));
    let total = push(Term::Leaf(Leaf::Reduce(Reduction::Sum, power)));
    let mut result = push(Term::Binary(BinaryOp::Div, power, total));
    let test = match it.zeroed {
        ZeroedRows::None => None,
        ZeroedRows::Masked(is_hidden) => {
            let same_space = IndexMap::identity(&shape);
            let ids = formula.inline(&it.scores, |formula, leaf, dtype, ids| match leaf {
                // The mask does not depend on the products, which are gone.
                Leaf::Core => score,
                leaf => formula.push(Term::Leaf(leaf.moved(&same_space, last + 1, ids)), dtype),
            });
            let mut push = |term| formula.push(term, DType::F32);
            let zero = push(Term::Literal(Literal::float(0.0)));
            let of_hidden = push(Term::Select(ids[is_hidden.0], score, zero));
            let greatest = push(Term::Leaf(Leaf::Reduce(Reduction::Max, of_hidden)));
            let masked = push(Term::Literal(Literal::float(f64::NEG_INFINITY)));
            Some(Term::Binary(BinaryOp::Equal, greatest, masked))
        }
        ZeroedRows::All => Some(Term::Unary(UnaryOp::IsNan, result)),
    };
    if let Some(test) = test {
        let zero = formula.push(Term::Literal(Literal::float(0.0)), DType::F32);
        let is_zeroed = formula.push(test, DType::Bool);
        result = formula.push(Term::Select(is_zeroed, zero, result), DType::F32);
    }
    let kind = Kind::Product(matmul(&problem.shape, &weights, &it.v, &it.keys));
    launches.add(&Problem {
        shape,
        kind: Kind::Rows { first: last },
        formula,
        result,
        store: weights,
    });
    launches.add(&Problem { kind, ..problem.clone() });
}
