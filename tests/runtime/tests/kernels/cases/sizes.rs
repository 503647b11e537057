//! Seeded arithmetic on symbolic sizes, which the builder simplifies before any value is known.

use fastrand::Rng;
use streamloom::Tensor;

use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, Twin, Val, concat, map};

pub fn cases() -> Vec<Case> {
    let cases = (0..60).flat_map(|seed| {
        [
            case(format!("arithmetic, seed {seed}"), move |t| arithmetic(t, seed)),
            case(format!("slices, seed {seed}"), move |t| slices(t, seed)),
        ]
    });
    cases
        .map(|case| case.only(|target, form| target == Target::Cpu && form == Form::Plain))
        .collect()
}

fn matrix(t: &Twin) -> Val<'_> {
    t.floats([t.symbol("m", &[0, 1, 2, 3, 4, 5, 7, 8, 13]), t.symbol("n", &[3, 1, 0, 3, 9, 2, 6])])
}

fn arithmetic(t: &Twin, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let sizes = matrix(t).sizes();
    let mut values = vec![sizes.flip(0), sizes];
    for step in 0..6 {
        let number = rng.i64(-6..7);
        let [a, b] = [(); 2].map(|()| &values[rng.usize(..values.len())]);
        let constant = t.constant(Tensor::scalar(number));
        let inputs = [a, if rng.bool() { b } else { &constant }];
        let value = match rng.u8(..8) {
            0 => map(inputs, |[a, b]| a + b, |[a, b]: [i64; 2]| a + b),
            1 => map(inputs, |[a, b]| a - b, |[a, b]: [i64; 2]| a - b),
            2 => map(inputs, |[a, b]| a * b, |[a, b]: [i64; 2]| a * b),
            // What a size over a size of zero gives is unspecified.
            3 => map(inputs, |[a, b]| a / (b * 2 - 3), |[a, b]: [i64; 2]| a / (b * 2 - 3)),
            4 => map(inputs, |[a, b]| a.min(-b), |[a, b]: [i64; 2]| a.min(-b)),
            5 => map(inputs, |[a, b]| a.abs().max(b), |[a, b]: [i64; 2]| a.abs().max(b)),
            6 => map(
                inputs,
                |[a, b]| a.equal(b).select(b + 1, a),
                |[a, b]: [i64; 2]| a + i64::from(a == b),
            ),
            _ => map(
                inputs,
                |[a, b]| a.less(b).select(a, b * 2),
                |[a, b]: [i64; 2]| if a < b { a } else { b * 2 },
            ),
        };
        value.output(&format!("step {step}"));
        values.push(value);
    }
}

fn slices(t: &Twin, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut x = matrix(t);
    for index in 0..3 {
        let step = [1, 1, 2, 3, -1, -2][rng.usize(..6)];
        let [start, end] = [-step, step].map(|side: i64| match rng.u8(..3) {
            0 => rng.i64(-6..7),
            1 => -side.signum() * rng.i64(1..3),
            _ => side.signum() * i64::MAX,
        });
        let axis = rng.usize(..2);
        let part = x.slice(axis, start, end, step);
        x = if rng.u8(..3) == 0 { concat(&[&part, &x], axis) } else { part };
        x.output(&format!("step {index}"));
    }
}
