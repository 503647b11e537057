//! The ways in which a file may hold a tensor.

use streamloom::ErrorKind::{Invalid, Unsupported};
use streamloom::{Element, Result, Tensor, bf16, f16};

use crate::writer::{
    BFLOAT16, BOOL, DOUBLE, FLOAT, FLOAT16, INT8, INT16, INT32, INT64, Message, UINT8, UINT16,
    UINT32, UINT64, floats, graph, integers, little_endian, model_of, tensor,
};
use crate::{check, check_refused, load};

/// The output `w` of a graph that has no inputs.
fn output_of(graph: Message) -> Result<Tensor> {
    let inputs: [(&str, Tensor); 0] = [];
    Ok(load(model_of(13, graph).0)?.run(inputs)?["w"].clone())
}

fn pair<T: Element>(values: [T; 2]) -> Tensor {
    Tensor::new([2], values.into()).unwrap()
}

#[test]
fn every_type_is_read_from_its_own_field_and_from_raw_bytes() {
    let empty = |code| tensor("w", code, &[2]);
    let doubles = [0.1f64, -1e300].map(f64::to_le_bytes).concat();
    let cases = [
        (BOOL, 5, [1, 0], pair([true, false])),
        (UINT8, 5, [255, 1], pair([255u8, 1])),
        (INT8, 5, [-128, 127], pair([-128i8, 127])),
        (UINT16, 5, [65_535, 256], pair([u16::MAX, 256])),
        (INT16, 5, [-32_768, -1], pair([i16::MIN, -1])),
        (FLOAT16, 5, [0x3c00, 0xc100], pair([1.0, -2.5].map(f16::from_f32))),
        (BFLOAT16, 5, [0x3f80, 0xc020], pair([1.0, -2.5].map(bf16::from_f32))),
        (INT32, 5, [i32::MIN.into(), 7], pair([i32::MIN, 7])),
        (UINT32, 11, [u32::MAX.into(), 7], pair([u32::MAX, 7])),
        (INT64, 7, [i64::MIN, 7], pair([i64::MIN, 7])),
        (UINT64, 11, [-1, 7], pair([u64::MAX, 7])),
    ];
    let typed = cases.map(|(code, tag, values, it)| (code, empty(code).ints(tag, &values), it));
    for (code, typed, expected) in typed.into_iter().chain([
        (FLOAT, empty(FLOAT).field(4, little_endian(&[0.1, -2.0])), pair([0.1f32, -2.0])),
        (DOUBLE, empty(DOUBLE).field(10, doubles), pair([0.1f64, -1e300])),
    ]) {
        for tensor in [typed, empty(code).field(9, expected.as_bytes())] {
            let actual = output_of(graph(&[], &[tensor], &[], "w")).unwrap();
            assert_eq!((actual.as_bytes(), &actual), (expected.as_bytes(), &expected));
        }
    }
}

#[test]
fn a_shape_is_checked_against_the_bytes_that_are_there() {
    for (shape, part) in
        [(&[1 << 40][..], "needs 4398046511104 bytes"), (&[1 << 62, 4], "too large")]
    {
        let result = output_of(graph(&[], &[floats("w", shape, &[1.0])], &[], "w"));
        check_refused(result, Invalid, &["`w`", part]);
    }
    let result = output_of(graph(&[], &[tensor("w", 23, &[0])], &[], "w"));
    check_refused(result, Unsupported, &["`w`", "float4e2m1"]);
}

/// A sparse initializer whose two values are 5 and 7.
fn sparse(shape: &[i64], indices: Message) -> Result<Tensor> {
    let values = floats("w", &[2], &[5.0, 7.0]);
    let sparse = Message::default().field(1, values).field(2, indices).ints(3, shape);
    output_of(graph(&[], &[], &[], "w").field(15, sparse))
}

fn coordinates(values: &[i64]) -> Message {
    tensor("", INT64, &[2, 2]).ints(7, values)
}

#[test]
fn a_sparse_tensor_is_filled_in() {
    for indices in [integers("", &[1, 5]), coordinates(&[0, 1, 1, 2])] {
        check(&sparse(&[2, 3], indices).unwrap(), &[2, 3], &[0.0, 5.0, 0.0, 0.0, 0.0, 7.0]);
    }
}

#[test]
fn a_sparse_tensor_is_not_trusted() {
    for indices in [integers("", &[1, 6]), integers("", &[-1, 0]), coordinates(&[0, 3, 1, 0])] {
        check_refused(sparse(&[2, 3], indices), Invalid, &["`w`", "outside the shape [2, 3]"]);
    }
    check_refused(sparse(&[2, 3], integers("", &[1])), Invalid, &["2 values", "int64[1]"]);
    check_refused(sparse(&[1 << 30], integers("", &[0, 1])), Unsupported, &["limit"]);
}
