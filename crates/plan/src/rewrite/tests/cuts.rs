//! The passes that cut a graph up or hand its nodes to packs, and the faults that the rewriter catches.

use std::sync::Arc;

use expect_test::expect;
use streamloom_graph::flow::Flow;
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{Builder, DType, Op, Result, Value, stages};
use streamloom_pack::{Pack, Variant};

use super::{check, cpu, text};
use crate::{NodeInfo, Primitive, Provider, provider};

#[test]
fn a_stage_is_handed_what_was_computed_and_repeats_views() {
    let graph = text::read(
        "
        x = input: float32[4, 8]
        hidden = map(max(x, 0))
        turned = hidden[i1, i0]: float32[8, 4]
        y = matmul(x, turned)
        output y
    ",
    );
    let split = stages::split(&graph, &[3], &[0, 0]).unwrap();
    let texts: Vec<String> = split.stages.iter().map(|stage| stage.graph.to_string()).collect();
    expect![[r#"
        x = input: float32[4, 8]
        hidden = map(max(x, 0)): float32[4, 8]
        output hidden
        --
        x = input: float32[4, 8]
        hidden = input: float32[4, 8]
        turned = hidden[i1, i0]: float32[8, 4]
        y = matmul(x, turned): float32[4, 4]
        output y
    "#]]
    .assert_eq(&texts.join("--\n"));
}

#[test]
fn a_segment_ends_where_the_host_reads() {
    let mut g = Builder::new();
    let x = g.input("x", DType::I32, [1]).unwrap();
    let count = g.name("count").map([x], |[x]| x * 2).unwrap();
    let len = g.read_size(count).unwrap();
    let y = g.name("y").broadcast(count, &[len]).unwrap();
    g.output("y", y).unwrap();
    let mut segments = Vec::new();
    Flow::new(g.finish(), &mut segments);
    let texts: Vec<String> = segments.iter().rev().map(|it| it.graph.to_string()).collect();
    expect![[r#"
        x = input: int32[1]
        count = map(x * 2): int32[1]
        output count
        --
        count = input: int32[1]
        y = count[0]: int32[count[0]]
        output y
    "#]]
    .assert_eq(&texts.join("--\n"));
}

struct OwnScan;

impl Provider for OwnScan {
    fn provide(&self, node: &NodeInfo<'_>) -> Option<Pack> {
        matches!(node.primitive, Primitive::Scan(_)).then_some(())?;
        let shape = ["a", "b", "c"];
        let pack =
            Pack::builder("own").input("x", DType::F32, &shape).output("y", DType::F32, &shape);
        let variant = Variant::new("own", &["1"], &["1"]).arguments(&["x", "y"]).host(|_| {});
        // SAFETY: it touches nothing.
        Some(unsafe { pack.variant(variant).build() }.unwrap())
    }
}

#[test]
fn a_provider_takes_the_nodes_that_it_accepts() {
    let before = "
        x = input: float32[2, n, 3]
        sums = scan(x, sum)
        y = reduce(sums, max, axes(2))
        output y
    ";
    check(
        |graph| provider::offer(graph.clone(), &[Arc::new(OwnScan)], &cpu()),
        before,
        expect![[r#"
        x = input: float32[2, n, 3]
        sums = call(x, "own"): float32[2, n, 3]
        y = reduce(sums, max, axes(2)): float32[2, n, 1]
        output y
    "#]],
    );
}

/// The error of a pass that replaces the product of `x` and `z` by what `build` makes of them.
fn fault(build: impl Fn(&mut Rewriter, Value, Value) -> Result<Value>) -> String {
    let graph = text::read(
        "
        x = input: float32[m, n]
        z = input: float32[n, 4]
        y = matmul(x, z)
        output y
    ",
    );
    let old = OldGraph::new(&graph);
    let rewritten = old.rewrite(|new, index| match new.inputs(index)[..] {
        [x, z] => build(new, x, z).map(Some),
        _ => Ok(None),
    });
    rewritten.unwrap_err().to_string()
}

#[test]
fn a_faulty_pass_is_refused() {
    let other_type = fault(|new, x, _| new.cast(x, DType::I32));
    expect!["a pass replaced node `y`, which is float32[m, 4], by int32[m, n]"]
        .assert_eq(&other_type);

    let new_condition = fault(|new, x, _| new.matmul(x, x));
    expect!["a pass cannot add a condition on n and m: the inner sizes of a product must be equal"]
        .assert_eq(&new_condition);

    let one_factor = fault(|new, _, z| {
        Ok(new.primitive(Op::MatMul, vec![z], DType::F32, new.shape(z).to_vec()))
    });
    expect![
        "a pass made node `y`, which is float32[n, 4], and does not fit its inputs: float32[n, 4]"
    ]
    .assert_eq(&one_factor);
}
