//! What folding computes, and what it leaves so that no weight grows or is held twice.

use expect_test::expect;
use streamloom_graph::{Graph, Op};

use super::{check, check_unchanged, h100, text};
use crate::fold::fold;
use crate::{Planner, Result};

fn folded(graph: &Graph) -> Result<Graph> {
    fold(graph.clone())
}

#[test]
fn a_weight_is_not_widened() {
    for narrow in ["int8", "float16"] {
        let graph = format!(
            "
            w = constant: {narrow}[64, 64]
            scales = constant: float32[64]
            wide = map(float32(w) * scales)
            output wide
            "
        );
        check_unchanged(folded, &graph);
    }
}

#[test]
fn part_of_a_weight_is_not_widened() {
    let graph = "
        w = constant: int8[256, 64]
        gate = w[i0, i1]: int8[64, 64]
        wide = map(float32(gate))
        output wide
    ";
    check_unchanged(folded, graph);
}

#[test]
fn what_is_wide_only_on_the_way_is_folded() {
    let before = "
        w = constant: int8[64, 64]
        wide = map(int32(w))
        sums = reduce(wide, axes(0))
        output sums
    ";
    check(
        folded,
        before,
        expect![[r#"
        sums = constant: int32[1, 64]
        output sums
    "#]],
    );
}

#[test]
fn a_table_that_follows_from_no_weight_is_folded() {
    let before = "
        positions = iota: int32[64]
        rows = positions[i0]: int32[64, 64]
        mask = map(less(rows, positions))
        wide = map(float32(mask))
        output wide
    ";
    check(
        folded,
        before,
        expect![[r#"
        wide = constant: float32[64, 64]
        output wide
    "#]],
    );
}

#[test]
fn a_reshaped_weight_keeps_its_bytes() {
    let before = text::read(
        "
        w = constant: float32[8, 8, 64]
        matrix = reshape(w): float32[64, 64]
        output w
        output matrix
        ",
    );
    let after = folded(&before).unwrap();
    let places = after.nodes().iter().map(|node| match &node.op {
        Op::Constant(bytes) => bytes.as_ptr(),
        other => panic!("{other:?} was not folded"),
    });
    let places: Vec<_> = places.collect();
    assert_eq!(places, [places[0]; 2]);
}

/// Tensor cores would have the product's weights laid along the depth, were they its own.
#[test]
fn a_tied_weight_is_held_once() {
    let ties = [
        "tied = reshape(w): float16[64, 64]",
        "turned = w[i1, i2, i0]: float16[64, 8, 8]\n tied = reshape(turned): float16[64, 64]",
    ];
    for tie in ties {
        let graph = text::read(&format!(
            "
            x = input: float16[n, 64]
            z = input: float16[8, 8, 64]
            w = constant: float16[8, 8, 64]
            {tie}
            product = matmul(x, tied)
            sum = map(z + w)
            output product
            output sum
            "
        ));
        let (_, slots) = Planner::new(graph, &h100()).unwrap();
        assert_eq!(slots.iter().map(|slot| slot.bytes).sum::<u64>(), 64 * 64 * 2, "{tie}");
    }
}
