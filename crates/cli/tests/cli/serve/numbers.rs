//! Tensors of every type as JSON, through a model that gives its inputs back.

use serde_json::{Value, json};
use streamloom::f16;

use super::client::{Reply, Server, post};
use super::serve;
use crate::Folder;
use crate::writer::{input, model, node};

/// Each of the protocol's datatypes, with ONNX's number for it.
const TYPES: [(&str, i64); 13] = [
    ("BOOL", 9),
    ("UINT8", 2),
    ("UINT16", 4),
    ("UINT32", 12),
    ("UINT64", 13),
    ("INT8", 3),
    ("INT16", 5),
    ("INT32", 6),
    ("INT64", 7),
    ("FP16", 10),
    ("BF16", 16),
    ("FP32", 1),
    ("FP64", 11),
];

fn echo() -> Server {
    echo_of(&TYPES)
}

/// An echo of the datatypes that Triton's client can send both as JSON and as binary.
pub fn echo_for_triton() -> Server {
    echo_of(&Vec::from_iter(TYPES.into_iter().filter(|(name, _)| *name != "BF16")))
}

/// Serves a model with a matrix input named after each datatype, and a copy of each, such as `BOOL.copy`.
fn echo_of(types: &[(&str, i64)]) -> Server {
    let mut inputs = Vec::new();
    let mut nodes = Vec::new();
    let mut outputs = Vec::new();
    for &(name, code) in types {
        let copy = format!("{name}.copy");
        inputs.push(input(name, code, &format!("{name}_rows {name}_columns")));
        nodes.push(node("Identity", name, &copy));
        outputs.push(copy);
    }
    let folder = Folder::new();
    folder.write("model.onnx", model(13, &inputs, &[], &nodes, &outputs.join(" ")));
    serve(&folder, "")
}

/// Sends `data` as the input of one datatype and nothing in the others, and asks for its copy.
fn copy(server: &Server, datatype: &str, shape: Value, data: &str, is_binary: bool) -> Reply {
    let inputs = TYPES.map(|(name, _)| {
        let (shape, data) = if name == datatype { (&shape, data) } else { (&json!([0, 1]), "[]") };
        format!(r#"{{"data": {data}, "name": "{name}", "shape": {shape}, "datatype": "{name}"}}"#)
    });
    let output =
        json!({"name": format!("{datatype}.copy"), "parameters": {"binary_data": is_binary}});
    let body = format!(r#"{{"inputs": [{}], "outputs": [{output}]}}"#, inputs.join(", "));
    server.send(&post("model", "", body.as_bytes()))
}

fn copy_row(server: &Server, datatype: &str, elements: &str, is_binary: bool) -> Reply {
    let shape = json!([1, elements.split(',').count()]);
    copy(server, datatype, shape, &format!("[{elements}]"), is_binary)
}

#[test]
fn every_value_comes_back_exactly() {
    let server = echo();
    let same = |datatype, text| (datatype, text, text);
    for (datatype, sent, expected) in [
        ("BOOL", "true, false, 1, 0", "true,false,true,false"),
        same("UINT8", "0,255"),
        same("UINT16", "0,65535"),
        same("UINT32", "0,4294967295"),
        same("UINT64", "0,18446744073709551615"),
        same("INT8", "-128,127"),
        same("INT16", "-32768,32767"),
        same("INT32", "-2147483648,2147483647"),
        same("INT64", "-9223372036854775808,9007199254740993,9223372036854775807"),
        ("INT64", "9007199254740993.0, -1.5E+3, 1200e-2, 0e999", "9007199254740993,-1500,12,0"),
        ("UINT64", "-0, 1.8446744073709551615e19", "0,18446744073709551615"),
        same("FP32", "0.1,-0.0,1e-45,3.4028235e+38"),
        same("FP64", "0.1,5e-324,2.2250738585072014e-308,1.7976931348623157e+308"),
        ("FP32", "1, 1e-60", "1.0,0.0"),
        // Each is just over halfway between two values, and a wider type would round it to halfway.
        ("FP32", "1.00000005960464477539062500001", "1.0000001"),
        ("FP16", "1.00048828125001, 1.00048828125, 65519.999", "1.0009766,1.0,65504.0"),
        ("BF16", "1.00390625000001, 1.00390625, 3.39e38", "1.0078125,1.0,3.3895314e+38"),
        ("BF16", "NaN, -Infinity", r#""NaN","-Infinity""#),
        ("FP16", "NaN, Infinity,-Infinity", r#""NaN","Infinity","-Infinity""#),
        same("FP32", r#""NaN","Infinity","-Infinity""#),
        ("FP64", "NaN, -Infinity", r#""NaN","-Infinity""#),
    ] {
        let reply = copy_row(&server, datatype, sent, false);
        reply.check(200);
        let text = String::from_utf8(reply.body).unwrap();
        assert!(text.contains(&format!(r#""data":[{expected}]"#)), "{sent} gave {text}");
    }
}

#[test]
fn every_finite_float16_survives_being_written_and_read() {
    let values = Vec::from_iter((0..=u16::MAX).map(f16::from_bits).filter(|it| it.is_finite()));
    let server = echo();
    let shape = json!([1, values.len()]);
    let sent = json!(Vec::from_iter(values.iter().map(|it| it.to_f64()))).to_string();
    let written = copy(&server, "FP16", shape.clone(), &sent, false).check(200);
    let read = copy(&server, "FP16", shape, &written["outputs"][0]["data"].to_string(), true);
    assert!(read.binary() == Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes())));
}

#[test]
fn a_value_that_its_type_cannot_hold_is_refused() {
    let server = echo();
    for (datatype, elements, cause) in [
        ("UINT8", "256 -1", "outside the range of uint8"),
        ("INT8", "128 -129", "outside the range"),
        ("INT32", "2147483648 1e10", "outside the range"),
        ("INT64", "9223372036854775808 1e99 1e99999999999999999999", "outside the range"),
        ("UINT64", "18446744073709551616 -1.0", "outside the range"),
        ("INT64", "1.5 9007199254740993.5 1e-1 1e-99999999999999999999", "not a whole number"),
        ("FP16", "65520 -1e300", "outside the range"),
        ("BF16", "3.4e38 -1e300", "outside the range of bfloat16"),
        ("FP32", "3.5e38", "outside the range"),
        ("FP64", "1e309", "outside the range"),
        ("INT64", r#"NaN "1" true null {}"#, "not a value of int64"),
        ("FP32", r#""1.0" "nan" "]" false null {"a":[]}"#, "not a value of float32"),
        ("BOOL", r#"2 "true" null"#, "not a value of bool"),
    ] {
        for element in elements.split(' ') {
            let reply = copy_row(&server, datatype, &format!("0, {element}"), false);
            reply.check_error(400, &[&format!("input `{datatype}`: element 1"), cause]);
        }
    }
}

#[test]
fn data_is_flat_or_nested_as_its_shape() {
    let server = echo();
    let send = |shape: &[usize], data| copy(&server, "INT32", json!(shape), data, false);
    for data in ["[1,2,3,4,5,6]", "[[1,2,3],[4,5,6]]", "[\r\n\t[ 1 , 2 , 3 ] ,\n[4,5,6\n] ]"] {
        assert_eq!(send(&[2, 3], data).check(200)["outputs"][0]["data"], json!([1, 2, 3, 4, 5, 6]));
    }
    for data in ["[]", "[[], []]"] {
        assert_eq!(send(&[2, 0], data).check(200)["outputs"][0]["shape"], json!([2, 0]));
    }
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for data in [
        "[[1,2],[3,4],[5,6]]",
        "[[1,2,3,4],[5,6]]",
        "[[1,2,3],4,5,6]",
        "[1,2,3,[4,5,6]]",
        "[[[1,2,3],[4,5,6]]]",
        "[[1,2,3]]",
        &deep,
    ] {
        send(&[2, 3], data).check_error(400, &["neither flat nor nested as the shape [2, 3]"]);
    }
    send(&[1, 1], "7").check_error(400, &["not an array"]);
    // These are read, and only then found not to suit the model.
    for data in ["7", "[7]"] {
        send(&[], data).check_error(400, &["`INT32` has shape []"]);
    }
}
