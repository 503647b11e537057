//! Finding out where a model goes wrong, and where its time goes.

use serde_json::json;
use streamloom::{Tensor, npy};

use crate::writer::{FLOAT, floats, input, model, node};
use crate::{Folder, backends, check_contains};

/// `root` gives NaN for an `x` under 2, as in `low.npz` and not in `high.npz`.
fn with_a_root() -> Folder {
    let folder = Folder::new();
    let nodes = [
        node("Sub", "x two", "centred").named("centre"),
        node("Sqrt", "centred", "roots").named("root"),
        node("Mul", "roots two", "y").named("double"),
    ];
    let two = floats("two", &[], &[2.0]);
    folder.write("model.onnx", model(13, &[input("x", FLOAT, "n")], &[two], &nodes, "y"));
    folder.save("low.npz", &[("x", vector(&[1.0, 6.0]))]);
    folder.save("high.npz", &[("x", vector(&[3.0, 6.0]))]);
    folder
}

fn vector(values: &[f32]) -> Tensor {
    Tensor::new([values.len()], values.to_vec()).unwrap()
}

#[test]
fn a_nan_is_traced_to_its_node_on_every_backend() {
    let folder = with_a_root();
    for backend in backends() {
        let check =
            |file| folder.run(&format!("check model.onnx --backend {backend} --inputs {file}"));
        check_contains(check("high.npz").success(), &["3 nodes, and none is wrong"]);
        let ran = check("low.npz");
        assert_eq!(ran.status, Some(1), "{backend}: {}", ran.err);
        check_contains(&ran.out, &["`root` (Sqrt) is not finite", "1 NaN", "from -1.0 to 4.0"]);
        check_contains(&ran.err, &["the first wrong node is `root`"]);
    }
}

#[test]
fn the_infinity_of_a_mask_counts_only_if_it_reaches_an_output() {
    let folder = with_a_root();
    let nodes = [node("Mul", "x mask", "masked").named("hide"), node("Softmax", "masked", "y")];
    for (factor, outputs, status) in [
        (f32::NEG_INFINITY, "y", 0),
        (f32::NEG_INFINITY, "y masked", 1),
        (f32::MIN, "y", 0),
        (f32::MIN, "y masked", 1),
        (f32::MAX, "y", 1),
    ] {
        let mask = floats("mask", &[2], &[0.0, factor]);
        let inputs = [input("x", FLOAT, "2")];
        folder.write("model.onnx", model(13, &inputs, &[mask], &nodes, outputs));
        let ran = folder.run("check model.onnx --backend cpu --inputs high.npz");
        assert_eq!(ran.status, Some(status), "{}{}", ran.out, ran.err);
        assert_eq!(ran.out.contains("`hide`"), status == 1, "{}", ran.out);
    }
}

#[test]
fn run_warns_of_nan_and_gives_inner_values() {
    let folder = with_a_root();
    let run = |options| folder.run(&format!("run model.onnx --backend cpu {options}"));
    let ran = run("--inputs low.npz");
    ran.success();
    check_contains(&ran.err, &["`y` holds NaN", "streamloom check"]);

    let ran = run("--inputs high.npz --value centred --value root --output out.npz");
    assert_eq!((ran.status, &*ran.err), (Some(0), ""));
    let expected = [("y", [2.0, 4.0]), ("centred", [1.0, 4.0]), ("roots", [1.0, 2.0])];
    let expected = expected.map(|(name, values)| (name.to_owned(), vector(&values)));
    assert_eq!(npy::read_npz(folder.path("out.npz")).unwrap(), expected);
    run("--value cent").check_failure(1, &["called `cent`", "`centre`, `centred`"]);
}

#[test]
fn bench_lists_the_slowest_kernels_with_their_nodes() {
    let folder = with_a_root();
    let line = "bench model.onnx --backend cpu --seconds 0 --dim n=100000 --top 3";
    check_contains(folder.run(line).success(), &["of the rate", "centre, root, double"]);
    let top = &folder.run(&format!("{line} --json")).json()["top"];
    assert_eq!(top.as_array().unwrap().len(), 1, "{top}");
    assert_eq!(top[0]["nodes"], json!(["centre", "root", "double"]));
    assert_eq!(top[0]["share_of_time"], 1.0);
    assert!(top[0]["share_of_rate"].as_f64().unwrap() > 0.0, "{top}");
}

#[test]
fn plan_shows_each_segment_of_a_graph_that_depends_on_data() {
    let folder = Folder::new();
    let nodes = [node("NonZero", "x", "places"), node("Neg", "places", "y")];
    folder.write("late.onnx", model(13, &[input("x", FLOAT, "n")], &[], &nodes, "y"));
    folder.save("x.npz", &[("x", vector(&[1.0, 0.0, 2.0, 0.0, 3.0]))]);
    for device in ["--backend cpu", "--target h100"] {
        let line = format!("plan late.onnx --inputs x.npz {device}");
        let shown = folder.run(&format!("{line} --svg plan.svg"));
        check_contains(shown.success(), &["segment  0, run once at n=5", "segment  1, run once"]);
        check_contains(&folder.read("plan.1.svg"), &["<svg"]);
        let segments = &folder.run(&format!("{line} --json")).json()["segments"];
        let late = segments[1]["sizes"].as_object().unwrap();
        assert!(late.values().any(|size| size == 3), "{segments}");
    }
}
