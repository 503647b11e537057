//! The passes that keep weights quantised, and that lay them out for a CPU.

use expect_test::expect;
use streamloom_device_api::DeviceInfo;
use streamloom_graph::Graph;

use super::{check, check_unchanged, cpu, h100};
use crate::Result;
use crate::fold::fold;
use crate::rewrite::{panels, quantized, rewrite};

fn quantized_for(device: DeviceInfo) -> impl Fn(&Graph) -> Result<Graph> {
    move |graph| fold(quantized::keep_quantized(graph, &device)?)
}

fn in_panels(graph: &Graph) -> Result<Graph> {
    fold(panels::lay_out(graph)?)
}

#[test]
fn two_quantised_factors_multiply_as_integers() {
    let before = "
        x = input: uint8[n, 256]
        x_zero = input: uint8[]
        x_scale = input: float32[]
        w = constant: int8[256, 96]
        w_scale = constant: float32[96]
        a = map(float32(int32(x) - int32(x_zero)) * x_scale)
        b = map(float32(w) * w_scale)
        y = matmul(a, b)
        output y
    ";
    check(
        quantized_for(h100()),
        before,
        expect![[r#"
        x = input: uint8[n, 256]
        x_zero = input: uint8[]
        x_scale = input: float32[]
        w = constant: int8[256, 96]
        w_scale = constant: float32[96]
        y = map(int32(x_zero) + 0): int32[]
        y.1 = matmul(x, w): int32[n, 96]
        y.2 = constant: int32[1, 96]
        y.3 = y[]: int32[96]
        y.4 = y.2[0, i0]: int32[96]
        y.5 = map(y.3 * y.4): int32[96]
        y.6 = y.5[i1]: int32[n, 96]
        y.7 = map(y.1 - y.6): int32[n, 96]
        y.8 = x_scale[]: float32[96]
        y.9 = map(y.8 * w_scale): float32[96]
        y.10 = y.9[i1]: float32[n, 96]
        y.11 = map(float32(y.7) * y.10): float32[n, 96]
        output y.11
    "#]],
    );
}

#[test]
fn a_convolution_pads_with_its_zero_and_keeps_its_channels_last() {
    let before = "
        x = input: uint8[1, 16, 8, 8]
        zero = input: uint8[]
        w = constant: int8[32, 16, 3, 3]
        a = map(int32(x) - int32(zero))
        b = map(int32(w))
        y = conv(a, b, window(3, pads(1, 1)), window(3, pads(1, 1)))
        output y
    ";
    check(
        |graph| rewrite(graph.clone(), &cpu()),
        before,
        expect![[r#"
        x = input: uint8[1, 16, 8, 8]
        zero = input: uint8[]
        y = map(int32(zero) + 0): int32[]
        y.1 = map(uint8(y)): uint8[]
        y.2 = x[0, i3, i1, i2]: uint8[1, 8, 8, 16]
        y.3 = map(y.2): uint8[1, 8, 8, 16]
        y.4 = constant: int8[4608]
        y.5 = y.4[2304 * i0 + i1]: int8[2, 2304]
        y.6 = panels(y.3, y.5, y.1, window(3, pads(1, 1)), window(3, pads(1, 1))): int32[1, 8, 8, 32]
        y.7 = map(y.6): int32[1, 8, 8, 32]
        y.8 = constant: int32[32, 1, 1, 1]
        y.9 = y[]: int32[32]
        y.10 = y.8[i0, 0, 0, 0]: int32[32]
        y.11 = map(y.9 * y.10): int32[32]
        y.12 = y.11[i3]: int32[1, 8, 8, 32]
        y.13 = map(y.7 - y.12): int32[1, 8, 8, 32]
        y.14 = y.13[0, i2, i3, i1]: int32[1, 32, 8, 8]
        output y.14
    "#]],
    );
}

#[test]
fn floats_times_quantised_weights_take_codes() {
    let before = "
        x = input: float32[n, 256]
        w = constant: int8[256, 96]
        scale = constant: float32[96]
        b = map(float32(w) * scale)
        y = matmul(x, b)
        output y
    ";
    check(
        quantized_for(cpu()),
        before,
        expect![[r#"
        x = input: float32[n, 256]
        y = constant: uint8[96, 256]
        y.1 = constant: float32[96, 1]
        y.2 = coded_matmul(x, y, y.1, bits(8), block(256)): float32[n, 96]
        output y.2
    "#]],
    );
}

#[test]
fn a_scale_for_each_step_of_the_depth_stays_in_front() {
    let text = "
        x = input: float32[n, 256]
        w = constant: int8[256, 96]
        scale = constant: float32[256, 1]
        b = map(float32(w) * scale)
        y = matmul(x, b)
        output y
    ";
    check_unchanged(quantized_for(cpu()), text);
}

#[test]
fn float_weights_fill_whole_panels() {
    let before = "
        x = input: float32[n, 64]
        w = constant: float32[64, 170]
        y = matmul(x, w)
        output y
    ";
    check(
        in_panels,
        before,
        expect![[r#"
        x = input: float32[n, 64]
        y = constant: float32[11264]
        y.1 = y[1024 * i0 + i1]: float32[11, 1024]
        y.2 = panels(x, y.1): float32[n, 170]
        output y.2
    "#]],
    );
}

#[test]
fn weights_that_panels_would_enlarge_or_repeat_stay() {
    let text = "
        x = input: float32[n, 64]
        narrow = constant: float32[64, 10]
        y = matmul(x, narrow)
        both_ways = constant: float32[64, 64]
        turned = both_ways[i1, i0]: float32[64, 64]
        there = matmul(x, both_ways)
        back = matmul(there, turned)
        output y
        output back
    ";
    check_unchanged(in_panels, text);
}
