use super::*;

fn tokens(g: &mut Builder, name: &str, length: &str) -> Value {
    let shape = [g.symbol("batch"), g.symbol(length)];
    g.input(name, DType::F32, shape).unwrap()
}

fn bind_error(g: Builder, shapes: &[&[usize]]) -> String {
    g.finish().signature().bind(shapes).unwrap_err().to_string()
}

#[test]
fn shape_arithmetic_is_symbolic() {
    let mut g = Builder::new();
    let x = tokens(&mut g, "x", "length");
    let shape = g.shape(x).to_vec();
    let shape = g.dims(&shape).unwrap();
    let order = g.constant(Tensor::new([2], vec![-1i64, 0]).unwrap()).unwrap();
    let swapped = g.gather(shape, order, 0).unwrap();
    let doubled = g.map([swapped], |[x]| x.equal(-1).select(x.constant(1), x * 4 / 2)).unwrap();
    let all = g.concat(&[doubled, order], 0).unwrap();
    assert_eq!(show_shape(&g.known_ints(all).unwrap()), "[2*length, 2*batch, -1, 0]");
}

#[test]
fn slices_follow_python() {
    let cases: [(i64, i64, i64, &[i64]); 6] = [
        (1, i64::MAX, 2, &[1, 3]),
        (-2, 100, 1, &[3, 4]),
        (-1, i64::MIN, -2, &[4, 2, 0]),
        (100, -4, -1, &[4, 3, 2]),
        (3, 1, 1, &[]),
        (0, 5, i64::MAX, &[0]),
    ];
    for (start, end, step, expected) in cases {
        let mut g = Builder::new();
        let x = g.iota(5).unwrap();
        let y = g.slice(x, 0, start, end, step).unwrap();
        assert_eq!(g.known_ints(y).unwrap(), expected, "{start}:{end}:{step}");
    }
}

#[test]
fn views_that_cancel_add_nothing() {
    let mut g = Builder::new();
    let x = tokens(&mut g, "x", "length");
    let y = g.transpose(x, &[1, 0]).unwrap();
    assert_eq!(g.transpose(y, &[1, 0]).unwrap(), x);
    let shape = g.shape(x).to_vec();
    let flat = g.reshape(x, [Dim::product(&shape)]).unwrap();
    assert_eq!(g.reshape(flat, shape).unwrap(), x);
}

#[test]
fn one_symbol_takes_one_value() {
    let mut g = Builder::new();
    tokens(&mut g, "input_ids", "sequence");
    tokens(&mut g, "attention_mask", "sequence");
    assert_eq!(
        bind_error(g, &[&[1, 16], &[1, 12]]),
        "input `attention_mask` has 12 along `sequence`, but `input_ids` has 16"
    );
}

#[test]
fn what_cannot_be_proved_is_checked_at_binding() {
    let mut g = Builder::new();
    let x = tokens(&mut g, "x", "n");
    let y = tokens(&mut g, "y", "m");
    g.name("sum").map([x, y], |[x, y]| x + y).unwrap();
    assert!(g.graph.signature().bind(&[&[1, 3], &[1, 3]]).is_ok());
    assert_eq!(
        bind_error(g, &[&[1, 3], &[1, 4]]),
        "the input shapes do not suit node `sum`: sizes that are broadcast together must be \
         equal, but 3 (n) differs from 4 (m)"
    );
}

#[test]
fn nonsense_is_refused() {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [2, 3]).unwrap();
    let i = g.input("i", DType::I64, [2, 3]).unwrap();
    assert!(g.input("x", DType::F32, [1]).is_err());
    assert!(g.input("huge", DType::F32, [1i64 << 40, 1 << 40]).is_err());
    assert!(g.map([x, i], |[x, i]| x + i).is_err());
    assert!(g.map([i], |[i]| i.exp()).is_err());
    assert!(g.matmul(x, x).is_err());
    assert!(g.reshape(x, [7]).is_err());
    assert!(g.reshape(x, [-2, -3]).is_err());
    assert!(g.transpose(x, &[0, 0]).is_err());
    assert!(g.gather(x, x, 0).is_err());
}
