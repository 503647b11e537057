use super::*;

fn symbols() -> [Dim; 3] {
    let mut index = 0..;
    ["a", "b", "c"].map(|name| {
        Symbol { index: index.next().unwrap(), name: name.into(), range: (0, crate::MAX_ELEMENTS) }
            .into()
    })
}

#[test]
fn algebra_is_canonical() {
    let [a, b, c] = symbols();
    assert_eq!((&a + &b) * &c, &c * &b + &a * &c);
    assert_eq!((&a * (&b + &c) * 64).floor_div((&c + &b) * 8), &a * 8);
    assert_eq!((&a * 4 + 5).floor_div(2), &a * 2 + 2);
    assert_eq!(a.minimum(i64::MAX), a);
    assert_eq!(a.minimum(512).minimum(&a), a.minimum(512));
    assert_eq!(a.is_equal(-1), 0);
    assert_eq!((&a * &b * 2 - &c + 1).to_string(), "2*a*b - c + 1");
}

#[test]
fn overflow_and_blow_up_fail_on_evaluation() {
    let [a, b, _] = symbols();
    let bindings = Bindings::of_parameters(&[1 << 30, 0, 0]);
    assert!((Dim::from(i64::MAX) + 1).eval(&bindings).is_err());
    assert!((&a * &a * &a).eval(&bindings).is_err());
    assert!(a.floor_div(&b).eval(&bindings).is_err());
    assert!((0..64).fold(a + b, |x, _| &x * &x).overflowed());
}

#[test]
fn random_expressions_agree_with_integers() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let values = [(); 3].map(|()| rng.i64(0..9));
        let bindings = Bindings::of_parameters(&values);
        let mut pool: Vec<_> = symbols().into_iter().zip(values).collect();
        pool.extend((0..3).map(|_| rng.i64(-6..7)).map(|value| (value.into(), value)));
        for _ in 0..6 {
            let [(a, x), (b, y)] = [(); 2].map(|()| pool[rng.usize(..pool.len())].clone());
            let (dim, value) = match rng.u8(..10) {
                0 => (a + b, x + y),
                1 => (a - b, x - y),
                2 if x.abs().max(y.abs()) < 1000 => (a * b, x * y),
                3 if y != 0 => (a.floor_div(b), (x as f64 / y as f64).floor() as i64),
                4 if y != 0 => (a.ceil_div(b), (x as f64 / y as f64).ceil() as i64),
                5 => (a.minimum(b), x.min(y)),
                6 => (a.maximum(b), x.max(y)),
                7 => (a.is_less(b), i64::from(x < y)),
                8 => (a.select(b, 7), if x != 0 { y } else { 7 }),
                _ => (a.is_equal(b), i64::from(x == y)),
            };
            if !dim.overflowed() {
                assert_eq!(dim.eval(&bindings), Ok(value), "{dim} at {bindings:?}");
                assert!((dim.bounds().0..=dim.bounds().1).contains(&value), "{dim}");
                pool.push((dim, value));
            }
        }
    }
}
