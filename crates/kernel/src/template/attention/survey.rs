//! Finds the heads in which no key may be skipped.
//!
//! A causal mask adds minus infinity to a score, and then multiplies a value by zero. Both come to nothing
//! only if the numbers are finite. So before keys are skipped, blocks share out each head's queries, keys,
//! values and biases, and each stores 1 if it finds any that could leave NaN.

use streamloom_graph::{BinaryOp, Dim, UnaryOp};

use super::super::context::{Geometry, THREADS};
use super::super::hooks::{Given, Point};
use super::super::join::Teams;
use super::Heads;
use crate::fused::loads;
use crate::ir::{Type, Val};
use crate::problem::SURVEY_PARTS;

/// No sum of products of numbers below this comes near overflowing.
const HARMLESS: f32 = (1_u64 << 40) as f32;

pub(super) fn build<'b>(heads: Heads<'b>) -> Geometry {
    let Heads { cx, it, m, batch, .. } = heads;
    let b = cx.b;
    cx.launch(THREADS, heads.count() * SURVEY_PARTS, |block| {
        let head = block / SURVEY_PARTS;
        let doubt = b.var(b.float(0.0));
        let for_each = |count: Dim, visit: &dyn Fn(Val<'b>)| {
            let first = block % SURVEY_PARTS * THREADS + b.thread();
            b.repeat(first, &count, SURVEY_PARTS * THREADS, visit);
        };
        // NaN is not less than anything.
        let require_less = |value: Val<'b>| {
            doubt.set(value.less(b.float(HARMLESS)).select(doubt.get(), b.float(1.0)))
        };

        for (lines, count) in heads.factors(head).into_iter().zip([m, &it.keys, &it.keys]) {
            let fours = lines.len.div_ceil(4);
            for_each(count * fours, &|item| {
                let four = lines.four(item / fours, item % fours * 4, None);
                four.into_iter().for_each(|element| require_less(element.unary(UnaryOp::Abs)));
            });
        }

        // A bias that is the same for every query needs to be tried for only one.
        let biases: Vec<_> =
            loads(&it.scores).filter(|view| cx.element(view) == Type::F32).collect();
        let varies = biases.iter().any(|view| view.layout.strides[batch] != 0);
        if !biases.is_empty() {
            for_each(if varies { m * &it.keys } else { it.keys.clone() }, &|item| {
                let point = heads.point(head, item / &it.keys, item % &it.keys);
                let no_product = Given { core: &[b.float(0.0)], ..Given::default() };
                require_less(heads.scores.evaluate(it.result, &point, no_product)[0]);
            });
        }

        let mut doubt = [doubt.get()];
        Teams { threads: THREADS, size: THREADS, interleaved: false }.join(
            cx,
            BinaryOp::Max,
            &mut doubt,
        );
        b.when(Some(b.thread().less(1)), || {
            let point = Point::new([(0..batch, head)]);
            let store = &cx.problem.store;
            let address = cx.address(&store.layout, &point) + block % SURVEY_PARTS;
            b.store(cx.array(store.operand), address, &doubt);
        });
    })
}
