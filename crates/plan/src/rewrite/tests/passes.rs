//! What each pass does to a graph that suits it, and that it leaves a near miss alone.

use expect_test::expect;

use super::{check, check_unchanged, cpu, h100, text};
use crate::fold::fold;
use crate::rewrite::{
    attention, channels_last, few_channels, filters, narrow, packing, rewrite, rounding, siblings,
};

#[test]
fn folding_computes_what_only_constants_decide() {
    let before = "
        x = input: float32[n, 100]
        w = constant: float32[100]
        root = map(sqrt(w))
        y = map(x * root)
        output y
    ";
    check(
        |graph| fold(graph.clone()),
        before,
        expect![[r#"
        x = input: float32[n, 100]
        root = constant: float32[100]
        y = root[i1]: float32[n, 100]
        y.1 = map(x * y): float32[n, 100]
        output y.1
    "#]],
    );
}

#[test]
fn widenings_sink_into_what_computes() {
    let before = "
        x = input: float16[n, 16]
        w = constant: float16[8, 16]
        wide_x = map(float32(x))
        wide_w = map(float32(w))
        turned = wide_w[i1, i0]: float32[16, 8]
        p = matmul(wide_x, turned)
        y = map(stored_float16(p))
        output y
    ";
    check(
        narrow::keep_narrow,
        before,
        expect![[r#"
        x = input: float16[n, 16]
        w = constant: float16[8, 16]
        turned = w[i1, i0]: float16[16, 8]
        p = matmul(x, turned): float32[n, 8]
        y = map(stored_float16(p)): float16[n, 8]
        output y
    "#]],
    );
}

#[test]
fn attention_is_one_node() {
    let before = "
        q = input: float32[2, n, 8]
        k = input: float32[2, 8, n]
        v = input: float32[2, n, 8]
        bias = input: float32[2, n, n]
        p = matmul(q, k)
        s = map(p * 0.5 + bias)
        top = reduce(s, max, axes(2))
        e = map(exp(s - top))
        total = reduce(e, sum, axes(2))
        w = map(e / total)
        y = matmul(w, v)
        output y
    ";
    check(
        |graph| attention::fuse(graph, &cpu()),
        before,
        expect![[r#"
        q = input: float32[2, n, 8]
        k = input: float32[2, 8, n]
        v = input: float32[2, n, 8]
        bias = input: float32[2, n, n]
        y = attention(q, k, v, score((product * 0.5) + bias)): float32[2, n, 8]
        output y
    "#]],
    );
}

#[test]
fn a_causal_mask_is_proved_and_not_stored() {
    let before = "
        q = input: float32[2, n, 8]
        k = input: float32[2, 8, n]
        v = input: float32[2, n, 8]
        key = iota: int32[n]
        query = key[i0]: int32[n, 1]
        hidden = constant(-inf): float32[]
        p = matmul(q, k)
        s = map(select(less(query, key), hidden, p))
        top = reduce(s, max, axes(2))
        e = map(exp(s - top))
        total = reduce(e, sum, axes(2))
        w = map(e / total)
        y = matmul(w, v)
        output y
    ";
    check(
        |graph| attention::fuse(graph, &h100()),
        before,
        expect![[r#"
        q = input: float32[2, n, 8]
        k = input: float32[2, 8, n]
        v = input: float32[2, n, 8]
        key = iota: int32[n]
        y = key[i1]: int32[2, n, n]
        y.1 = key[i2]: int32[2, n, n]
        y.2 = attention(q, k, v, score(select(less(y, y.1), -inf, product)), lookahead(0)): float32[2, n, 8]
        output y.2
    "#]],
    );
}

#[test]
fn repeated_heads_are_read_where_they_lie() {
    let before = "
        q = input: float32[6, n, 8]
        keys = input: float32[2, 8, n]
        values = input: float32[2, n, 8]
        more_keys = keys[i0, i2, i3]: float32[2, 3, 8, n]
        more_values = values[i0, i2, i3]: float32[2, 3, n, 8]
        k = reshape(more_keys): float32[6, 8, n]
        v = reshape(more_values): float32[6, n, 8]
        s = matmul(q, k)
        top = reduce(s, max, axes(2))
        e = map(exp(s - top))
        total = reduce(e, sum, axes(2))
        w = map(e / total)
        y = matmul(w, v)
        output y
    ";
    check(
        |graph| attention::fuse(graph, &cpu()),
        before,
        expect![[r#"
        q = input: float32[6, n, 8]
        keys = input: float32[2, 8, n]
        values = input: float32[2, n, 8]
        y = attention(q, keys, values, score(product), group(3)): float32[6, n, 8]
        output y
    "#]],
    );
}

#[test]
fn attention_whose_weights_are_wanted_stays() {
    let text = "
        q = input: float32[2, n, 8]
        k = input: float32[2, 8, n]
        v = input: float32[2, n, 8]
        s = matmul(q, k)
        top = reduce(s, max, axes(2))
        e = map(exp(s - top))
        total = reduce(e, sum, axes(2))
        w = map(e / total)
        y = matmul(w, v)
        output y
        output w
    ";
    check_unchanged(|graph| attention::fuse(graph, &cpu()), text);
}

#[test]
fn a_scale_and_a_shift_go_into_the_filters() {
    let before = "
        x = input: float32[n, 1, 9]
        w = constant(1, 2, 3, 4): float32[2, 1, 2]
        scale = constant(10, 100): float32[2, 1]
        c = conv(x, w, window(2))
        y = map((c + 1) * scale)
        output y
    ";
    check(
        |graph| filters::prepare(graph, &cpu()),
        before,
        expect![[r#"
        x = input: float32[n, 1, 9]
        c = constant(10, 20, 300, 400): float32[2, 1, 2]
        c.1 = conv(x, c, window(2)): float32[n, 2, 8]
        c.2 = constant(10, 100): float32[2]
        c.3 = c.2[i1]: float32[n, 2, 8]
        c.4 = map(c.1 + c.3): float32[n, 2, 8]
        output c.4
    "#]],
    );
}

#[test]
fn many_channels_take_winograd() {
    let before = "
        x = input: float32[1, 64, 28, 28]
        w = constant: float32[64, 64, 3, 3]
        y = conv(x, w, window(3, pads(1, 1)), window(3, pads(1, 1)))
        output y
    ";
    check(
        |graph| filters::prepare(graph, &h100()),
        before,
        expect![[r#"
        x = input: float32[1, 64, 28, 28]
        y = constant: float32[16, 64, 64]
        y.1 = winograd(x, y, window(3, pads(1, 1)), window(3, pads(1, 1))): float32[1, 64, 28, 28]
        output y.1
    "#]],
    );
}

#[test]
fn an_infinite_weight_does_not() {
    let text = "
        x = input: float32[1, 64, 28, 28]
        w = constant(inf): float32[64, 64, 3, 3]
        y = conv(x, w, window(3, pads(1, 1)), window(3, pads(1, 1)))
        output y
    ";
    check_unchanged(|graph| filters::prepare(graph, &h100()), text);
}

#[test]
fn a_cpu_takes_the_largest_winograd_tiles_that_its_image_has_enough_of() {
    let rewritten = |side: u32, weight: &str| {
        let text = format!(
            "x = input: float32[1, 16, {side}, {side}]
            w = constant({weight}): float32[16, 16, 3, 3]
            y = conv(x, w, window(3, pads(1, 1)), window(3, pads(1, 1)))
            output y"
        );
        rewrite(text::read(&text), &cpu()).unwrap().to_string()
    };
    assert!(rewritten(28, "1").contains("winograd(4)"));
    assert!(rewritten(14, "1").contains("winograd(2)"));
    for plain in [rewritten(7, "1"), rewritten(28, "inf")] {
        assert!(plain.contains("panels(") && !plain.contains("winograd"), "{plain}");
    }
}

#[test]
fn products_of_one_input_become_one() {
    let before = "
        x = input: float32[8, 16]
        a = constant: float32[16, 8]
        b = constant: float32[16, 24]
        left = matmul(x, a)
        product = matmul(x, b)
        right = map(max(product, 0))
        y = matmul(left, right)
        output y
    ";
    check(
        |graph| siblings::merge(graph, &h100()),
        before,
        expect![[r#"
        x = input: float32[8, 16]
        a = constant: float32[16, 8]
        b = constant: float32[16, 24]
        left = concat(a, b, axis(1)): float32[16, 32]
        left.1 = matmul(x, left): float32[8, 32]
        left.2 = iota: int32[32]
        left.3 = left.2[i1]: int32[8, 32]
        left.4 = map(select(less(left.3, 8), left.1, max(left.1, 0))): float32[8, 32]
        left.5 = left.4[i0, i1]: float32[8, 8]
        left.6 = left.4[i0, i1 + 8]: float32[8, 24]
        y = matmul(left.5, left.6): float32[8, 24]
        output y
    "#]],
    );
}

#[test]
fn products_of_many_rows_that_their_user_can_take_in_stay_apart() {
    let text = "
        x = input: float32[64, 16]
        a = constant: float32[16, 8]
        b = constant: float32[16, 8]
        left = matmul(x, a)
        right = matmul(x, b)
        y = map(left * right)
        output y
    ";
    check_unchanged(|graph| siblings::merge(graph, &h100()), text);
}

#[test]
fn few_channels_are_padded() {
    let before = "
        x = input: float16[n, 2, 9]
        w = constant: float16[16, 2, 3]
        y = conv(x, w, window(3))
        output y
    ";
    check(
        |graph| few_channels::pad(&narrow::keep_narrow(graph)?, &h100()),
        before,
        expect![[r#"
            x = input: float16[n, 2, 9]
            w = constant: float16[16, 2, 3]
            y = constant(0): float16[]
            y.1 = y[]: float16[16, 6, 3]
            y.2 = concat(w, y.1, axis(1)): float16[16, 8, 3]
            y.3 = iota: int32[8]
            y.4 = x[i0, 0, i2]: float16[n, 8, 9]
            y.5 = x[i0, 1, i2]: float16[n, 8, 9]
            y.6 = y.3[i1]: int32[n, 8, 9]
            y.7 = map(select(equal(y.6, 1), y.5, select(equal(y.6, 0), y.4, 0))): float16[n, 8, 9]
            y.8 = conv(y.7, y.2, window(3)): float32[n, 16, 7]
            y.9 = map(stored_float16(y.8)): float16[n, 16, 7]
            output y.9
        "#]],
    );
}

#[test]
fn what_only_products_read_is_stored_rounded() {
    let before = "
        x = input: float32[n, 16]
        w = constant: float32[16, 16]
        hidden = map(max(x, 0))
        y = matmul(hidden, w)
        output y
    ";
    check(
        rounding::round_factors,
        before,
        expect![[r#"
        x = input: float32[n, 16]
        w = constant: float32[16, 16]
        w.1 = map(stored_float16(w)): float16[16, 16]
        w.2 = map(float32(w.1)): float32[16, 16]
        hidden = map(max(x, 0)): float32[n, 16]
        hidden.1 = map(stored_float16(hidden)): float16[n, 16]
        hidden.2 = map(float32(hidden.1)): float32[n, 16]
        y = matmul(hidden.2, w.2): float32[n, 16]
        output y
    "#]],
    );
}

#[test]
fn weights_are_laid_along_the_depth() {
    let before = "
        x = input: float16[n, 100]
        w = constant: float16[100, 24]
        y = matmul(x, w)
        output y
    ";
    check(
        |graph| packing::pack(&narrow::keep_narrow(graph)?, &h100()),
        before,
        expect![[r#"
        x = input: float16[n, 100]
        w = constant: float16[100, 24]
        w.1 = w[i1, i0]: float16[24, 100]
        w.2 = reshape(w.1): float16[24, 100]
        w.3 = constant(0): float16[]
        w.4 = w.3[]: float16[24, 4]
        w.5 = concat(w.2, w.4, axis(1)): float16[24, 104]
        w.6 = w.5[i1, i0]: float16[100, 24]
        y = matmul(x, w.6): float32[n, 24]
        y.1 = map(stored_float16(y)): float16[n, 24]
        output y.1
    "#]],
    );
}

#[test]
fn channels_stay_last_through_a_stretch() {
    let before = "
        x = input: float16[n, 8, 9]
        w = constant: float16[16, 8, 3]
        y = conv(x, w, window(3))
        output y
    ";
    check(
        |graph| channels_last::turn(&narrow::keep_narrow(graph)?, &h100()),
        before,
        expect![[r#"
        x = input: float16[n, 8, 9]
        w = constant: float16[16, 8, 3]
        y = x[i0, i2, i1]: float16[n, 9, 8]
        y.1 = map(y): float16[n, 9, 8]
        y.2 = y.1[i0, i2, i1]: float16[n, 8, 9]
        y.3 = conv(y.2, w, window(3)): float32[n, 16, 7]
        y.4 = y.3[i0, i2, i1]: float32[n, 7, 16]
        y.5 = map(y.4): float32[n, 7, 16]
        y.6 = map(stored_float16(y.5)): float16[n, 7, 16]
        y.7 = y.6[i0, i2, i1]: float16[n, 16, 7]
        output y.7
    "#]],
    );
}
