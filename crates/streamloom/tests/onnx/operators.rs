//! What the standard's own cases leave out: symbolic sizes, constants, old opsets and extremes.

use streamloom::{
    Backend, DType, ErrorKind, Outputs, Result, Session, SessionBuilder, Tensor, bf16, f16, onnx,
};

use crate::writer::{self, Message, graph, input, model, node, tensor};
use crate::{check_refused, load};

const TYPES: [(&str, DType, i64); 8] = [
    ("bool", DType::Bool, writer::BOOL),
    ("u8", DType::U8, writer::UINT8),
    ("i8", DType::I8, writer::INT8),
    ("i32", DType::I32, writer::INT32),
    ("i64", DType::I64, writer::INT64),
    ("f16", DType::F16, writer::FLOAT16),
    ("bf16", DType::BF16, writer::BFLOAT16),
    ("f32", DType::F32, writer::FLOAT),
];

/// Reads a tensor that is written as `f32 2 2: 1 2 3 4`.
fn parse(text: &str) -> Tensor {
    let (head, values) = text.split_once(':').unwrap();
    let mut head = head.split_whitespace();
    let name = head.next().unwrap();
    let dtype = TYPES.iter().find(|row| row.0 == name).unwrap().1;
    let bytes = values.split_whitespace().flat_map(|value| match dtype {
        DType::F16 => f16::from_f32(value.parse().unwrap()).to_le_bytes().to_vec(),
        DType::BF16 => bf16::from_f32(value.parse().unwrap()).to_le_bytes().to_vec(),
        DType::F32 => value.parse::<f32>().unwrap().to_le_bytes().to_vec(),
        _ => value.parse::<i64>().unwrap().to_le_bytes()[..dtype.size()].to_vec(),
    });
    let shape: Vec<usize> = head.map(|size| size.parse().unwrap()).collect();
    Tensor::from_bytes(dtype, shape, &bytes.collect::<Vec<_>>()).unwrap()
}

/// How a model holds the operands `a`, `b`, `c` and so on.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Inputs,
    /// The first is an input whose sizes are symbols, and the others are constants.
    Exported,
}

fn apply(opset: i64, node: &Message, operands: &[&str], form: Form) -> Result<Outputs> {
    let mut inputs = Vec::new();
    let mut constants = Vec::new();
    let mut given = Vec::new();
    for (name, value) in ["a", "b", "c", "d"].into_iter().zip(operands.iter().map(|it| parse(it))) {
        let code = TYPES.iter().find(|row| row.1 == value.dtype()).unwrap().2;
        if form == Form::Exported && name != "a" {
            let shape: Vec<i64> = value.shape().iter().map(|size| *size as i64).collect();
            constants.push(tensor(name, code, &shape).field(9, value.as_bytes()));
            continue;
        }
        let sizes = value.shape().iter().enumerate().map(|(axis, size)| match form {
            Form::Exported if *size != 1 => format!("size{axis} "),
            _ => format!("{size} "),
        });
        inputs.push(input(name, code, &sizes.collect::<String>()));
        given.push((name, value));
    }
    load(model(opset, &inputs, &constants, std::slice::from_ref(node), "y"))?.run(given)
}

#[track_caller]
fn check(opset: i64, node: Message, operands: &[&str], expected: &str) {
    for form in [Form::Inputs, Form::Exported] {
        let outputs = apply(opset, &node, operands, form).unwrap();
        let expected = parse(expected);
        match (outputs["y"].as_slice::<f32>(), expected.as_slice::<f32>()) {
            (Ok(actual), Ok(values)) => {
                let close = |(a, b): (&f32, &f32)| a == b || (a / b - 1.0).abs() < 2e-6;
                assert_eq!(outputs["y"].shape(), expected.shape(), "{form:?}");
                assert!(actual.iter().zip(values).all(close), "{form:?}: {actual:?}");
            }
            _ => assert!(outputs["y"] == expected, "{form:?}: {:?}", outputs["y"].as_bytes()),
        }
    }
}

#[track_caller]
fn check_fails(opset: i64, node: Message, operands: &[&str], part: &str) {
    for form in [Form::Inputs, Form::Exported] {
        let Err(error) = apply(opset, &node, operands, form) else { panic!("{form:?}: it ran") };
        assert!(error.to_string().contains(part), "{form:?}: {error}");
    }
}

#[test]
fn functions_are_accurate_for_small_and_large_arguments() {
    type Case = (&'static str, fn(f64) -> f64, &'static [f32]);
    let cases: [Case; 9] = [
        ("Sinh", f64::sinh, &[1e-20, -1e-4, 0.99, -1.01, 89.0, -100.0]),
        ("Cosh", f64::cosh, &[0.0, -0.5, 89.0, f32::NEG_INFINITY]),
        ("Asinh", f64::asinh, &[1e-20, -1e-4, 0.22, 0.23, -1e5, 1e30]),
        ("Acosh", f64::acosh, &[1.0, 1.000001, 2.0, 1e30]),
        ("Atanh", f64::atanh, &[1e-20, -1e-4, 0.999999, -1.0]),
        ("Asin", f64::asin, &[1e-20, -0.5, 0.999999, -1.0]),
        ("Acos", f64::acos, &[1.0, 0.999999, 0.0, -1.0]),
        ("Softplus", |x| x.exp().ln_1p(), &[-60.0, -10.0, -1.4, 0.0, 200.0]),
        ("Elu", f64::exp_m1, &[-1e-20, -1e-4, -1.0, -200.0]),
    ];
    for (operator, function, arguments) in cases {
        let text = |function: fn(f64) -> f64| {
            let values = arguments.iter().map(|x| format!(" {:e}", function(f64::from(*x)) as f32));
            format!("f32 {}:{}", arguments.len(), values.collect::<String>())
        };
        check(22, node(operator, "a", "y"), &[&text(|x| x)], &text(function));
    }
    let rows = "f32 3 2: 1000 1000 -inf -inf inf 0";
    let reduce = node("ReduceLogSumExp", "a", "y").with_list("axes", &[1]);
    check(13, reduce, &[rows], "f32 3 1: 1000.6931 -inf inf");
}

#[test]
fn gelu_does_not_overflow() {
    for approximation in ["none", "tanh"] {
        let gelu = node("Gelu", "a", "y").with_text("approximate", approximation);
        check(20, gelu, &["f32 2: 3e38 -3e38"], "f32 2: 3e38 0");
    }
}

#[test]
fn float16_is_rounded_once() {
    check(13, node("Sum", "a b b", "y"), &["f16 1: 2048", "f16 1: 1"], "f16 1: 2050");
    check(13, node("ReduceL2", "a", "y"), &["f16 2: 3000 4000"], "f16 1: 5000");
    let widen = node("Cast", "a", "y").with("to", writer::FLOAT);
    check(13, widen, &["f16 1: 0.5"], "f32 1: 0.5");
    check(15, node("Pow", "a b", "y"), &["f32 1: 9", "f16: 0.5"], "f32 1: 3");
}

#[test]
fn bfloat16_is_rounded_once_and_has_the_range_of_float32() {
    check(13, node("Sum", "a b b", "y"), &["bf16 1: 256", "bf16 1: 1"], "bf16 1: 258");
    let narrow = node("Cast", "a", "y").with("to", writer::BFLOAT16);
    check(13, narrow.clone(), &["f32 3: 257 259 1e30"], "bf16 3: 256 260 1e30");
    check(13, narrow, &["f16 1: 65504"], "bf16 1: 65536");
    check(14, node("CumSum", "a b", "y"), &["bf16 3: 256 1 1", "i64: 0"], "bf16 3: 256 256 258");
    let values = "bf16 4: -1 1e30 0.5 -3";
    check(24, node("TopK", "a b", "y places"), &[values, "i64 1: 3"], "bf16 3: 1e30 0.5 -1");
    let add = node("ScatterElements", "a b c", "y").with_text("reduction", "add");
    check(18, add, &["bf16 2: 256 0.25", "i64 3: 0 0 1", "bf16 3: 1 1 0.5"], "bf16 2: 258 0.75");
    // The quotient is 100.67, but in bfloat16 it is 100.5, which rounds to even.
    check(23, node("QuantizeLinear", "a b", "y"), &["bf16 1: 302", "bf16: 3"], "u8 1: 100");
    let reinterpret = node("BitCast", "a", "y").with("to", writer::FLOAT16);
    check_fails(26, reinterpret, &["bf16 1: 1"], "the bits of bfloat16 as float16");
}

#[test]
fn a_loop_collects_bfloat16_whole() {
    let body = graph(
        &[input("row", writer::BFLOAT16, "")],
        &[],
        &[node("Neg", "row", "negated")],
        "negated",
    );
    let scan = node("Scan", "a", "y").with("num_scan_inputs", 1).with_graph("body", body);
    check(16, scan, &["bf16 3: 0.25 -1e30 3"], "bf16 3: -0.25 1e30 -3");
}

#[test]
fn uniform_bfloat16_never_rounds_up_to_its_bound() {
    let uniform = node("RandomUniformLike", "x", "narrow").with("dtype", writer::BFLOAT16);
    let nodes = [uniform, node("Cast", "narrow", "wide").with("to", writer::FLOAT)];
    let x = Tensor::new([5000, 2], vec![0f32; 10_000]).unwrap();
    let drawn = draw(&drawing(&nodes, "wide"), &x).concat();
    assert_eq!(drawn.into_iter().reduce(f32::max), Some(255.0 / 256.0));
}

#[test]
fn integer_arithmetic_is_exact() {
    let pow = || node("Pow", "a b", "y");
    let bases = "i64 5: 3 -1 -1 2 0";
    let exponents = "i64 5: 39 101 -4 -1 64";
    check(15, pow(), &[bases, exponents], "i64 5: 4052555153018976267 -1 1 0 0");
    check(15, pow(), &["i32 3: 4 10 3", "f32 3: 0.5 9 1.5"], "i32 3: 2 1000000000 5");
    let operands = ["i8 4: -7 7 -128 6", "i8 4: 3 -3 127 -3"];
    check(13, node("Mod", "a b", "y"), &operands, "i8 4: 2 -2 126 0");
    check(13, node("Mod", "a b", "y").with("fmod", 1), &operands, "i8 4: -1 1 -1 0");
    let operands = ["u8 2 2: 255 0 1 2", "i8 2 1: -128 127", "u8 2: 0 1"];
    check(10, node("MatMulInteger", "a b c", "y"), &operands, "i32 2 1: -32640 127");
}

#[test]
fn operators_follow_their_opset() {
    let square = "f32 1 2 2: -1 -2 -4 -3";
    let pair = "f32 2: 10 100";
    check(11, node("Hardmax", "a", "y"), &[square], "f32 1 2 2: 1 0 0 0");
    check(13, node("Hardmax", "a", "y"), &[square], "f32 1 2 2: 1 0 0 1");
    check(6, node("PRelu", "a b", "y"), &[square, pair], "f32 1 2 2: -10 -20 -400 -300");
    check(7, node("PRelu", "a b", "y"), &[square, pair], "f32 1 2 2: -10 -200 -40 -300");
    let add = node("Add", "a b", "y").with("broadcast", 1).with("axis", 1);
    check(6, add.clone(), &[square, pair], "f32 1 2 2: 9 8 96 97");
    check_fails(7, add, &[square, pair], "is not supported");
    let operands = ["i64 2: -1 5", "i64: 2", "i32 2: 0 7"];
    check(9, node("OneHot", "a b c", "y"), &operands, "i32 2 2: 0 0 0 0");
    check(11, node("OneHot", "a b c", "y"), &operands, "i32 2 2: 0 7 0 0");
    check(1, node("Abs", "a", "y").with_list("consumed_inputs", &[0]), &["f32: -1"], "f32: 1");
    check_fails(5, node("Selu", "a", "y"), &[pair], "before opset 6");
}

#[test]
fn padding_may_crop_and_may_exceed_the_axis() {
    for (mode, pads, expected) in [
        ("reflect", "i64 2: 5 1", "i32 9: 2 1 2 3 2 1 2 3 2"),
        ("reflect", "i64 2: -2 2", "i32 3: 3 3 3"),
        ("wrap", "i64 2: 4 -1", "i32 6: 1 2 1 2 1 2"),
        ("edge", "i64 2: -1 2", "i32 4: 2 3 3 3"),
        ("constant", "i64 2: 1 -3", "i32 1: 0"),
    ] {
        check(
            19,
            node("Pad", "a b", "y").with_text("mode", mode),
            &["i32 3: 1 2 3", pads],
            expected,
        );
    }
    check_fails(19, node("Pad", "a b", "y"), &["i32 3: 1 2 3", "i64 2: -2 -2"], "negative padding");
}

#[test]
fn running_sums_take_any_axis_and_length() {
    let sum = || node("CumSum", "a b", "y").with("exclusive", 1).with("reverse", 1);
    check(14, sum(), &["i32 2 3 1: 1 2 3 4 5 6", "i64: -2"], "i32 2 3 1: 5 3 0 11 6 0");
    check(14, sum(), &["i32 2 0:", "i64: 1"], "i32 2 0:");
    check(20, node("ReduceMin", "a b", "y"), &["bool 2 0:", "i64 1: 1"], "bool 2 1: 1 1");
}

#[test]
fn einsum_takes_diagonals_broadcasts_and_chains() {
    let einsum = |inputs, equation| node("Einsum", inputs, "y").with_text("equation", equation);
    let cube = "i32 2 2 2: 0 1 2 3 4 5 6 7";
    let square = "i32 2 2: 1 2 3 4";
    let pair = "i32 2: 1 10";
    check(12, einsum("a", "iji->ji"), &[cube], "i32 2 2: 0 5 2 7");
    check(12, einsum("a", "iii"), &[cube], "i32: 7");
    check(12, einsum("a", "aB"), &[square], "i32 2 2: 1 3 2 4");
    check(12, einsum("a b c", "i, j, ij"), &[pair, pair, square], "i32: 451");
    check(12, einsum("a b", "...i,...i"), &[cube, "i32 1 2: 1 10"], "i32 2 2: 10 32 54 76");
    check(12, einsum("a b", "ij,jk"), &["f32 1 0:", "f32 0 2:"], "f32 1 2: 0 0");
    check_fails(12, einsum("a b", "ij,j"), &[square, "i32 3: 1 2 3"], "one size");
    check_fails(12, einsum("a", "ij->k"), &[square], "each letter");
    check_fails(12, einsum("a", "i..j"), &[square], "ellipsis");
}

#[test]
fn each_coordinate_of_an_index_is_checked() {
    let square = "i32 2 2: 1 2 3 4";
    let add = node("ScatterND", "a b c", "y").with_text("reduction", "add");
    check(16, add.clone(), &[square, "i64 2 2: 0 -1 -2 1", "i32 2: 10 20"], "i32 2 2: 1 32 3 4");
    // Flattened, each of these would be in range.
    check_fails(16, add, &[square, "i64 1 2: 0 2", "i32 1: 9"], "range");
    check_fails(13, node("GatherND", "a b", "y"), &[square, "i64 2: 0 2"], "range");
    let scatter = node("ScatterElements", "a b c", "y").with("axis", 1);
    check_fails(13, scatter, &[square, "i64 1 1: 2", "i32 1 1: 9"], "range");
    let cache = node("TensorScatter", "a b c", "y").with("axis", 1);
    check_fails(24, cache, &[square, "i32 2 1: 8 9", "i64 2: 2 0"], "range");
}

#[test]
fn the_last_block_of_a_quantized_axis_may_be_short() {
    let quantize = node("QuantizeLinear", "a b c", "y").with("axis", 0).with("block_size", 2);
    check(21, quantize, &["f32 3: 2.5 -900 35", "f32 2: 1 10", "i8 2: 0 1"], "i8 3: 2 -128 5");
}

fn drawing(nodes: &[Message], outputs: &str) -> Session {
    load(model(22, &[input("x", writer::FLOAT, "rows columns")], &[], nodes, outputs)).unwrap()
}

fn draw(session: &Session, x: &Tensor) -> Vec<Vec<f32>> {
    let outputs = session.run([("x", x.clone())]).unwrap();
    outputs.iter().map(|(_, output)| output.as_slice().unwrap().to_vec()).collect()
}

#[test]
fn random_numbers_change_with_each_run_and_repeat_only_with_a_seed() {
    let uniform = |output| node("RandomUniformLike", "x", output);
    let nodes = [uniform("seeded").with_float("seed", 0.0), uniform("one"), uniform("other")];
    let file = model(22, &[input("x", writer::FLOAT, "1 2")], &[], &nodes, "seeded one other");
    let graph = onnx::from_bytes(file).unwrap();
    let builder = Session::builder().backend(Backend::Cpu);
    let x = parse("f32 1 2: 0 0");
    let first_run = |builder: SessionBuilder| draw(&builder.build(graph.clone()).unwrap(), &x);

    let session = builder.clone().random_seed(7).build(graph.clone()).unwrap();
    let first = draw(&session, &x);
    let second = draw(&session, &x);
    // Threefry's published answer for a key and a counter of zeros begins with this word.
    assert_eq!(first[0][0], (0x6b20_0159 >> 8) as f32 / (1 << 24) as f32);
    let mut all = [first.concat(), second.concat()].concat();
    all.sort_by(f32::total_cmp);
    assert!(all.is_sorted_by(|a, b| a < b), "{all:?}");
    session.set_variable("random_step", &Tensor::scalar(1i64)).unwrap();
    assert_eq!(draw(&session, &x), second);

    assert_eq!(first_run(builder.clone().random_seed(7)), first);
    assert_ne!(first_run(builder.clone().random_seed(8))[1], first[1]);
    let [one, other] = [builder.clone(), builder].map(first_run);
    assert_eq!([&one[0], &other[0]], [&first[0]; 2]);
    assert_ne!(one[1], other[1]);
}

#[test]
fn random_numbers_have_their_distributions() {
    let nodes = [
        node("RandomUniformLike", "x", "uniform").with_float("low", -1.0).with_float("high", 5.0),
        node("RandomNormalLike", "x", "normal").with_float("mean", 3.0).with_float("scale", 2.0),
        node("Bernoulli", "x", "flips"),
        node("Log", "x", "logits"),
        node("Multinomial", "logits", "classes").with("sample_size", 2),
        node("Cast", "classes", "picks").with("to", writer::FLOAT),
        node("Constant", "", "on")
            .with_tensor("value", tensor("", writer::BOOL, &[]).ints(5, &[1])),
        node("Dropout", "x - on", "dropped"),
    ];
    let x = Tensor::new([20_000, 2], [0.2f32, 0.6].repeat(20_000)).unwrap();
    let outputs = draw(&drawing(&nodes, "uniform normal flips picks dropped"), &x);
    let moments = [(2.0, 3.0), (3.0, 4.0), (0.4, 0.24), (0.75, 0.1875), (0.4, 0.24)];
    for (values, (mean, variance)) in outputs.iter().zip(moments) {
        let count = values.len() as f32;
        let found = values.iter().sum::<f32>() / count;
        let spread = values.iter().map(|x| (x - found).powi(2)).sum::<f32>() / count;
        let is_close = (found / mean - 1.0).abs() < 0.03 && (spread / variance - 1.0).abs() < 0.03;
        assert!(is_close, "{found} and {spread} are not {mean} and {variance}");
    }
}

#[test]
fn random_numbers_are_refused_in_a_branch() {
    let branch = graph(&[], &[], &[node("RandomUniform", "", "r").with_list("shape", &[1])], "r");
    let choice = node("If", "a", "y").with_graph("then_branch", branch.clone());
    let result = apply(22, &choice.with_graph("else_branch", branch), &["bool: 1"], Form::Inputs);
    check_refused(result, ErrorKind::Unsupported, &["RandomUniform", "inside a branch"]);
}
