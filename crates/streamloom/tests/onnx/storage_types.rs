//! 4-bit integers and 8-bit floats, where the standard's cases leave off.

use streamloom::graph::{Builder, Reduction};
use streamloom::{DType, ErrorKind, Tensor};

use crate::writer::{
    BOOL, FLOAT, INT64, Message, floats, graph, input, integers, model, node, tensor,
};
use crate::{check, check_refused, load, open};

const UINT4: i64 = 21;
const INT4: i64 = 22;
const FLOAT8S: [(DType, i64); 4] =
    [(DType::F8E4M3FN, 17), (DType::F8E4M3FNUZ, 18), (DType::F8E5M2, 19), (DType::F8E5M2FNUZ, 20)];

fn apply(node: Message, x: Tensor, code: i64) -> Tensor {
    let session = load(model(21, &[input("x", code, "n")], &[], &[node], "y")).unwrap();
    session.run([("x", x)]).unwrap()["y"].clone()
}

/// The elements as text, in which all NaNs are alike and the zeros are not.
fn shown(tensor: &Tensor) -> String {
    format!("{:?}", tensor.cast(DType::F32).unwrap().as_slice::<f32>().unwrap())
}

#[test]
fn kernels_convert_every_8_bit_float_as_the_host_does() {
    let bytes = Vec::from_iter(0..=u8::MAX);
    let specials = [f32::NAN, f32::INFINITY, f32::MIN, f32::MIN_POSITIVE, -0.0];
    // Those with 4 bits of fraction hold each tie, and their neighbours lie just beside it.
    let ties = (0..=u32::MAX).step_by(1 << 19).map(f32::from_bits);
    let around = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
    let wide: Vec<f32> = around.chain(specials).collect();
    let wide = Tensor::new([wide.len()], wide).unwrap();
    for (dtype, code) in FLOAT8S {
        let narrow = Tensor::from_bytes(dtype, [256], &bytes).unwrap();
        let widened = apply(node("Cast", "x", "y").with("to", FLOAT), narrow.clone(), code);
        assert_eq!(shown(&widened), shown(&narrow), "{dtype}");
        let cast = node("Cast", "x", "y").with("to", code).with("saturate", 0);
        let narrowed = apply(cast, wide.clone(), FLOAT);
        assert_eq!(narrowed.dtype(), dtype);
        assert!(shown(&narrowed) == shown(&wide.cast(dtype).unwrap()), "{dtype}");
    }
}

#[test]
fn moving_8_bit_floats_keeps_their_bits() {
    let nodes = [
        node("Transpose", "x", "turned"),
        node("Concat", "turned turned", "both").with("axis", 0),
        node("Gather", "both at", "y"),
    ];
    let at = integers("at", &[3, 0]);
    for (dtype, code) in FLOAT8S {
        let file = model(21, &[input("x", code, "2 2")], std::slice::from_ref(&at), &nodes, "y");
        let x = Tensor::from_bytes(dtype, [2, 2], &[0xff, 0x80, 0x7d, 0x01]).unwrap();
        let y = Tensor::from_bytes(dtype, [2, 2], &[0x80, 0x01, 0xff, 0x7d]).unwrap();
        assert_eq!(load(file).unwrap().run([("x", x)]).unwrap()["y"], y);
    }
}

#[test]
fn a_graph_computes_with_them_and_narrows_each_result() {
    let mut g = Builder::new();
    let nibbles = g.input("nibbles", DType::I4, [3]).unwrap();
    let eighths = g.input("eighths", DType::F8E4M3FN, [3]).unwrap();
    let results = [
        ("wrapped", g.map([nibbles], |[x]| x + 3)),
        ("rounded", g.map([eighths], |[x]| x + 0.5)),
        ("sum", g.reduce(eighths, Reduction::Sum, &[0])),
        ("order", g.argsort(eighths, false)),
    ];
    for (name, result) in results {
        g.output(name, result.unwrap()).unwrap();
    }
    let values = Tensor::new([3], vec![7.0f32, -0.75, -8.0]).unwrap();
    let inputs = [("nibbles", DType::I4), ("eighths", DType::F8E4M3FN)];
    let inputs = inputs.map(|(name, dtype)| (name, values.cast(dtype).unwrap()));
    let outputs = open(g.finish()).unwrap().run(inputs).unwrap();
    assert_eq!(shown(&outputs["wrapped"]), "[-6.0, 3.0, -5.0]");
    assert_eq!(shown(&outputs["rounded"]), "[7.5, -0.25, -7.5]");
    assert_eq!(shown(&outputs["sum"]), "[-1.75]");
    assert_eq!(shown(&outputs["order"]), "[2.0, 1.0, 0.0]");
}

#[test]
fn nibbles_are_read_from_either_field_and_inside_a_branch() {
    let branch = graph(&[], &[], &[node("DequantizeLinear", "w scale", "z")], "z");
    let choice = node("If", "c", "y").with_graph("then_branch", branch.clone());
    let nodes = [choice.with_graph("else_branch", branch)];
    for (w, expected) in [
        (tensor("w", INT4, &[3, 1]).field(9, [0x8f, 0x07]), [-2.0, -16.0, 14.0]),
        (tensor("w", UINT4, &[3, 1]).ints(5, &[0x8f, 0x07]), [30.0, 16.0, 14.0]),
    ] {
        let weights = [w, floats("scale", &[], &[2.0])];
        let session = load(model(21, &[input("c", BOOL, "")], &weights, &nodes, "y")).unwrap();
        check(&session.run([("c", Tensor::scalar(true))]).unwrap()["y"], &[3, 1], &expected);
    }
    let unpacked = [tensor("w", INT4, &[3]).field(9, [1, 2, 3])];
    let result = load(model(21, &[], &unpacked, &[], "w"));
    check_refused(result, ErrorKind::Invalid, &["`w`", "int4[3] needs 2 bytes, not 3"]);
}

#[test]
fn a_table_of_nibbles_takes_half_a_byte_for_each() {
    let rows = 4096;
    let columns = 256;
    let packed = rows * columns / 2;
    let weights = [
        tensor("table", INT4, &[rows, columns]).field(9, vec![0x9a; packed as usize]),
        floats("scales", &[rows, 1], &vec![0.5; rows as usize]),
    ];
    let lookup = node("GatherBlockQuantized", "table at scales", "y").in_domain("com.microsoft");
    let nodes = [lookup.with("block_size", columns)];
    let session = load(model(21, &[input("at", INT64, "n")], &weights, &nodes, "y")).unwrap();
    let outputs = session.run([("at", Tensor::new([1], vec![-1i64]).unwrap())]).unwrap();
    check(&outputs["y"], &[1, 256], &[-3.0, -3.5].repeat(128));
    let stats = session.stats();
    assert!(stats.peak_device_bytes < packed as u64 * 11 / 10, "{stats:?}");
}
