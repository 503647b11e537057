//! Sound files that importers often get wrong.

use streamloom::Tensor;

use crate::writer::{FLOAT, INT64, floats, graph, input, integers, model, model_of, node, tensor};
use crate::{check, counting, load, open, run};

#[test]
fn softmax_with_no_axis_follows_its_opset() {
    for (opset, row) in [(11, 12), (13, 4)] {
        let nodes = [node("Softmax", "x", "y")];
        let session = load(model(opset, &[input("x", FLOAT, "2 3 4")], &[], &nodes, "y")).unwrap();
        let total: f32 = (0..row).map(|at| (at as f32).exp()).sum();
        let expected: Vec<f32> = (0..24).map(|at| ((at % row) as f32).exp() / total).collect();
        check(&run(&session, &[2, 3, 4])["y"], &[2, 3, 4], &expected);
    }
}

#[test]
fn slice_takes_attributes_at_opset_9() {
    let slice = node("Slice", "x", "y").with_list("starts", &[1]).with_list("ends", &[-1]);
    let nodes = [slice.with_list("axes", &[1])];
    let session = load(model(9, &[input("x", FLOAT, "2 4")], &[], &nodes, "y")).unwrap();
    check(&run(&session, &[2, 4])["y"], &[2, 2], &[1.0, 2.0, 5.0, 6.0]);
}

#[test]
fn slices_may_end_at_the_extremes_of_int64() {
    let bounds = [("one", 1), ("zero", 0), ("back", -1), ("most", i64::MAX), ("least", i64::MIN)];
    let bounds = bounds.map(|(name, value)| integers(name, &[value]));
    let nodes =
        [node("Slice", "x one most", "tail"), node("Slice", "x most least zero back", "flip")];
    let session = load(model(13, &[input("x", FLOAT, "n")], &bounds, &nodes, "tail flip")).unwrap();
    let three = run(&session, &[3]);
    let none = run(&session, &[0]);
    check(&three["tail"], &[2], &[1.0, 2.0]);
    check(&three["flip"], &[3], &[2.0, 1.0, 0.0]);
    none.iter().for_each(|(_, output)| check(output, &[0], &[]));
}

#[test]
fn a_node_may_be_named_like_its_output_and_with_punctuation() {
    let nodes = [
        node("Neg", "x", "/layer.0/Neg:0").named("/layer.0/Neg:0"),
        node("Abs", "/layer.0/Neg:0", "onnx::Abs_1").named("x"),
    ];
    let session = load(model(13, &[input("x", FLOAT, "2")], &[], &nodes, "onnx::Abs_1")).unwrap();
    check(&run(&session, &[2])["onnx::Abs_1"], &[2], &[0.0, 1.0]);
}

#[test]
fn nodes_may_be_out_of_order() {
    let nodes = [node("Mul", "a b", "y"), node("Add", "a a", "b"), node("Neg", "x", "a")];
    let session = load(model(13, &[input("x", FLOAT, "3")], &[], &nodes, "y")).unwrap();
    check(&run(&session, &[3])["y"], &[3], &[0.0, 2.0, 8.0]);
}

#[test]
fn conv_pads_are_all_the_starts_and_then_all_the_ends() {
    let weights = [floats("w", &[1, 1, 2, 2], &[1.0, 10.0, 100.0, 1000.0])];
    let nodes = [node("Conv", "x w", "y").with_list("pads", &[0, 0, 1, 1])];
    let session = load(model(13, &[input("x", FLOAT, "1 1 2 2")], &weights, &nodes, "y")).unwrap();
    check(&run(&session, &[1, 1, 2, 2])["y"], &[1, 1, 2, 2], &[3210.0, 301.0, 32.0, 3.0]);
}

#[test]
fn matmul_broadcasts_a_matrix_over_a_batch() {
    let rotate = [floats("w", &[3, 3], &[0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0])];
    let nodes = [node("MatMul", "x w", "y")];
    let session = load(model(13, &[input("x", FLOAT, "batch 5 3")], &rotate, &nodes, "y")).unwrap();
    for batch in [1, 4] {
        let expected = (0..batch * 15).map(|at| (at / 3 * 3 + (at + 1) % 3) as f32);
        check(&run(&session, &[batch, 5, 3])["y"], &[batch, 5, 3], &expected.collect::<Vec<_>>());
    }
}

#[test]
fn shape_arithmetic_launches_no_kernel() {
    let nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape first", "rows"),
        node("Concat", "rest rows", "sizes").with("axis", 0),
        node("Reshape", "x sizes", "y"),
    ];
    let constants = [integers("first", &[0]), integers("rest", &[-1])];
    let session = load(model(13, &[input("x", FLOAT, "m n")], &constants, &nodes, "y")).unwrap();
    check(&run(&session, &[2, 3])["y"], &[3, 2], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    assert_eq!(session.plan([("x", [2, 3])]).unwrap().summary().kernels, 0);
}

/// Exporters often give equal sizes different names.
#[test]
fn sizes_of_different_names_are_compared_on_each_run() {
    let inputs = [input("x", FLOAT, "m"), input("z", FLOAT, "n")];
    let session =
        load(model(13, &inputs, &[], &[node("Add", "x z", "y").named("sum")], "y")).unwrap();
    let run = |m, n| session.run([("x", counting(&[m])), ("z", counting(&[n]))]);
    check(&run(2, 2).unwrap()["y"], &[2], &[0.0, 2.0]);
    crate::check_refused(run(2, 3), streamloom::ErrorKind::Invalid, &["`sum`", "2 (m)", "3 (n)"]);
}

#[test]
fn an_initializer_that_is_listed_as_an_input_need_not_be_given() {
    let inputs = [input("x", FLOAT, "2"), input("w", FLOAT, "2")];
    // Its elements are in the packed field of floats, and not in the raw bytes.
    let weights = [tensor("w", FLOAT, &[2]).field(4, crate::writer::little_endian(&[5.0, 7.0]))];
    let session = load(model(8, &inputs, &weights, &[node("Add", "x w", "y")], "y")).unwrap();
    check(&run(&session, &[2])["y"], &[2], &[5.0, 8.0]);
}

#[test]
fn int64_constants_are_not_narrowed() {
    let large = [integers("c", &[(1 << 53) + 1])];
    let nodes = [node("Mul", "c c", "d"), node("Add", "x d", "y")];
    let session = load(model(13, &[input("x", INT64, "1")], &large, &nodes, "y")).unwrap();
    let outputs = session.run([("x", Tensor::new([1], vec![1i64 << 40]).unwrap())]).unwrap();
    assert_eq!(outputs["y"].as_slice::<i64>().unwrap(), [(1 << 54) + (1 << 40) + 1]);
}

#[test]
fn an_operator_that_no_output_needs_may_be_unknown() {
    let nodes = [node("Mystery", "x", "unused"), node("Neg", "x", "y")];
    let session = load(model(13, &[input("x", FLOAT, "2")], &[], &nodes, "y")).unwrap();
    check(&run(&session, &[2])["y"], &[2], &[0.0, -1.0]);
}

#[test]
fn a_very_long_chain_does_not_overflow_the_stack() {
    let negate = |at: u32| node("Neg", &format!("v{at}"), &format!("v{}", at + 1));
    let nodes: Vec<_> = (0..20_001).rev().map(negate).chain([node("Abs", "x", "v0")]).collect();
    let session = load(model(13, &[input("x", FLOAT, "2")], &[], &nodes, "v20001")).unwrap();
    check(&run(&session, &[2])["v20001"], &[2], &[0.0, -1.0]);
}

#[test]
fn stale_annotations_are_ignored() {
    let nodes = [node("Neg", "x", "a"), node("Abs", "a", "y")];
    let graph = graph(&[input("x", FLOAT, "n")], &[], &nodes, "");
    let stale = graph.field(13, input("a", INT64, "7 7")).field(12, input("y", FLOAT, "1 5"));
    check(&run(&load(model_of(13, stale).0).unwrap(), &[3])["y"], &[3], &[0.0, 1.0, 2.0]);
}

#[test]
fn an_output_may_be_an_input_a_constant_or_listed_twice() {
    let weights = [floats("w", &[2], &[5.0, 7.0])];
    let nodes = [node("Identity", "x", "same")];
    let session =
        load(model(13, &[input("x", FLOAT, "n")], &weights, &nodes, "x w same x")).unwrap();
    let outputs = run(&session, &[2]);
    assert_eq!(outputs.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["x", "w", "same"]);
    check(&outputs["w"], &[2], &[5.0, 7.0]);
    ["x", "same"].iter().for_each(|name| check(&outputs[*name], &[2], &[0.0, 1.0]));
}

#[test]
fn an_input_may_be_unused_empty_or_a_scalar() {
    let inputs = [input("x", FLOAT, "-1 ?"), input("k", FLOAT, ""), input("spare", INT64, "m")];
    let nodes = [node("Concat", "x none", "joined").with("axis", 0), node("Sub", "joined k", "y")];
    let session = load(model(13, &inputs, &[floats("none", &[0, 2], &[])], &nodes, "y")).unwrap();
    for (rows, expected) in [(0, &[][..]), (1, &[-3.0, -2.0])] {
        let k = Tensor::scalar(3f32);
        let spare = Tensor::new([1], vec![9i64]).unwrap();
        let outputs = session.run([("x", counting(&[rows, 2])), ("k", k), ("spare", spare)]);
        check(&outputs.unwrap()["y"], &[rows, 2], expected);
    }
}

/// Weights are uploaded in pieces, and each piece is freed once it is on the device.
#[test]
fn a_large_weight_arrives_whole_between_small_ones() {
    let large = counting(&[2_300_001]);
    let weights = [
        floats("before", &[100], &[1.0; 100]),
        tensor("large", FLOAT, &[2_300_001]).field(9, large.as_bytes()),
        floats("after", &[100], &[2.0; 100]),
    ];
    let nodes = [
        node("Gather", "before x", "a"),
        node("Gather", "large x", "b"),
        node("Gather", "after x", "c"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    let far = node("Gather", "large far", "d");
    let inputs = [input("x", INT64, ""), input("far", INT64, "n")];
    std::fs::write(&file, model(13, &inputs, &weights, &[&nodes[..], &[far]].concat(), "a b c d"))
        .unwrap();
    let graph = streamloom::onnx::load(&file).unwrap();
    let places: Vec<i64> = (0..2_300_001).rev().step_by(61).collect();
    let expected: Vec<f32> = places.iter().map(|at| *at as f32).collect();
    let far = Tensor::new([places.len()], places).unwrap();
    // The first shares its weights with the second, which has them to itself.
    for graph in [graph.clone(), graph] {
        let inputs = [("x", Tensor::scalar(99i64)), ("far", far.clone())];
        let outputs = open(graph).unwrap().run(inputs).unwrap();
        assert_eq!(outputs["d"].as_slice::<f32>().unwrap(), expected);
        for (name, value) in [("a", 1.0), ("b", 99.0), ("c", 2.0)] {
            check(&outputs[name], &[], &[value]);
        }
    }
}
