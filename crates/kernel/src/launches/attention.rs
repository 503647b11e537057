//! Attention of a few queries on a GPU, as in text generation. The fused kernel would make one block
//! for each head and leave most of its threads idle, and the scores are small.

use streamloom_device_api::DeviceClass;
use streamloom_graph::{
    BinaryOp, DType, Formula, IndexMap, Literal, Reduction, Term, UnaryOp, ZeroedRows,
};

use super::Launches;
use crate::problem::{Kind, Problem, matmul};
use crate::{Attention, Leaf};

/// Up to this many queries, both products are by the matrix-vector variant.
const FEW: i64 = 8;
/// Up to this many keys, the fused kernel makes one trip, which costs less than two more launches.
const ONE_TILE: i64 = 32;

pub(super) fn add(launches: &mut Launches, problem: &Problem, it: &Attention) -> Option<()> {
    let sizes = launches.sizes;
    let last = problem.shape.len() - 1;
    let suits = launches.device.class == DeviceClass::Gpu
        && !sizes.less(FEW, &problem.shape[last - 1])
        && sizes.less(ONE_TILE, &it.keys)
        && sizes.choose("apart", 1, [0]) == 1;
    if !suits {
        return None;
    }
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
    Some(())
}
