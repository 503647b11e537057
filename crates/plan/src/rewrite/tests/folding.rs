//! What folding computes, and how no weight comes to grow or to be held twice.

use expect_test::expect;
use streamloom_graph::{Builder, DType, Graph, Node, Op, Tensor};

use super::{check, check_unchanged, h100, text};
use crate::fold::fold;
use crate::rewrite::ties;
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

#[test]
fn a_copy_of_an_embedding_becomes_a_view_of_it() {
    // The sizes are no multiples of the squares in which matrices are compared.
    let [rows, columns] = [70, 40];
    let held_bytes = |is_transposed: bool, last_change: f32| {
        let mut g = Builder::new();
        let table: Vec<f32> = (0..rows * columns).map(|at| at as f32).collect();
        let place = |at: usize| if is_transposed { at % rows * columns + at / rows } else { at };
        let mut copy: Vec<f32> = (0..table.len()).map(|at| table[place(at)]).collect();
        copy[table.len() - 1] += last_change;
        let shape = if is_transposed { [columns, rows] } else { [rows, columns] };
        let copy = g.constant(Tensor::new(shape, copy).unwrap()).unwrap();
        let table = g.constant(Tensor::new([rows, columns], table).unwrap()).unwrap();
        let ids = g.input("ids", DType::I64, [3]).unwrap();
        let embedded = g.gather(table, ids, 0).unwrap();
        let weights = if is_transposed { copy } else { g.transpose(copy, &[1, 0]).unwrap() };
        let logits = g.matmul(embedded, weights).unwrap();
        g.output("logits", logits).unwrap();
        let tied = ties::tie(g.finish()).unwrap();
        let len = |node: &Node| if let Op::Constant(bytes) = &node.op { bytes.len() } else { 0 };
        tied.nodes().iter().map(len).sum::<usize>()
    };
    let once = rows * columns * size_of::<f32>();
    for is_transposed in [false, true] {
        assert_eq!(held_bytes(is_transposed, 0.0), once);
        assert_eq!(held_bytes(is_transposed, 1.0), 2 * once);
    }
}
