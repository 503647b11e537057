"""ONNX Runtime's products, convolutions, recurrences and attention of 8-bit integers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from operator_cases.case import Case, Input, Refusal, derived, given, integers, noise, weight
from operator_cases.quantized import (
    BYTES,
    ONLY_FLOAT32,
    codes,
    safe_weights,
    scales,
    step,
    zero_points,
)

ROWS = [{"rows": 3}, {"rows": 1}, {"rows": 40}]
# The types of the activations and the weights for which ONNX Runtime has kernels.
PAIRS = [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")]


def case(name: str, operator: str, inputs: list[Input | None], **attributes: Any) -> Case:
    return Case(name, operator, inputs, attributes, runs=ROWS, float_types=ONLY_FLOAT32)


def rounded(it: Case) -> Case:
    """A sum times a float32 scale may lie on either side of a tie."""
    return replace(it, integer_tolerance=1)


def products(left: str, right: str, columns: str) -> Iterator[Case]:
    """`columns` is the shape of the weights' scale and zero point."""
    a_scale, a_zero = step(0.03, left, -17)
    b = safe_weights("77 19", right)
    b_scale = scales(columns)
    b_zero = zero_points(columns, right)
    bias = weight(noise("19"))
    a = codes("2 rows 77", left)
    yield case("to_float", "MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, bias])
    yield case("to_float_bare", "MatMulIntegerToFloat", [a, b, a_scale, b_scale])
    if left == "uint8":
        x = noise("2 rows 77")
        yield case("dynamic", "DynamicQuantizeMatMul", [x, b, b_scale, b_zero, bias])
        yield case("dynamic_bare", "DynamicQuantizeMatMul", [x, b, b_scale])

    factors: list[Input | None] = [codes("rows 77", left), a_scale, a_zero, b, b_scale, b_zero]
    c = weight(integers("19", -9000, 9000))
    yield case("gemm", "QGemm", [*factors])
    yield rounded(case("gemm_to_bytes", "QGemm", [*factors, c, *step(0.43, left, 6)], alpha=0.7))
    factors[0] = codes("77 rows", left)
    factors[3] = safe_weights("19 77", right)
    c = integers("rows 19", -9000, 9000)
    yield case("gemm_transposed", "QGemm", [*factors, c], transA=1, transB=1, alpha=1.5)


def convolutions(left: str, right: str) -> Iterator[Case]:
    forms: list[tuple[str, str, dict[str, Any]]] = [
        ("plain", "10 6 3 3", {}),
        ("padded", "10 6 3 2", {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ("grouped", "10 3 3 3", {"group": 2, "dilations": [1, 2], "pads": [1, 1, 1, 1]}),
    ]
    for name, filters, attributes in forms:
        for last, image in enumerate(["rows 6 9 8", "rows 9 8 6"]):
            inputs: list[Input | None] = [
                codes(image, left),
                *step(0.03, left, -17),
                safe_weights(filters, right),
                scales("10"),
                zero_points("", right),
                *step(0.37, left, 6),
                weight(integers("10", -9000, 9000)),
            ]
            it = case(
                f"conv_{name}_{last}", "QLinearConv", inputs, channels_last=last, **attributes
            )
            yield replace(rounded(it), runs=ROWS[:2])


def lstm(name: str, dtype: str, direction: str, is_per_column: bool, **attributes: Any) -> Case:
    count = 2 if direction == "bidirectional" else 1
    columns = f"{count} 24" if is_per_column else str(count)
    # ONNX Runtime takes signed weights only with a zero point of 0, and one for all columns.
    zero = weight(
        integers(columns, 0, 1, dtype) if dtype == "int8" else integers(columns, 120, 121, dtype)
    )
    inputs: list[Input | None] = [
        noise("len batch 11"),
        safe_weights(f"{count} 11 24", dtype),
        safe_weights(f"{count} 6 24", dtype),
        weight(noise(f"{count} 48", 0.3)),
        None,
        noise(f"{count} batch 6", 0.5),
        noise(f"{count} batch 6"),
        weight(noise(f"{count} 18", 0.3)),
        scales(columns, 0.004),
        zero,
        scales(columns, 0.004),
        zero,
    ]
    attributes |= {"direction": direction, "hidden_size": 6}
    it = case(f"lstm_{name}_{dtype}", "DynamicQuantizeLSTM", inputs, **attributes)
    return replace(it, outputs=(0, 1, 2), runs=[{"len": 5, "batch": 3}, {"len": 18, "batch": 1}])


def without(it: Case, *positions: int) -> Case:
    return replace(it, inputs=[None if at in positions else x for at, x in enumerate(it.inputs)])


def with_lengths(it: Case) -> Case:
    lengths = derived("batch", lambda sizes: [sizes["len"]] * sizes["batch"])
    return replace(it, inputs=[*it.inputs[:4], lengths, *it.inputs[5:]])


def attention(
    name: str, dtype: str, columns: str, mask: Input | None, has_past: bool, **attributes: Any
) -> Case:
    scale, zero = step(0.01, "uint8", -17)
    inputs: list[Input | None] = [
        codes("2 rows 20", "uint8"),
        safe_weights("20 48", dtype),
        weight(noise("48")),
        scale,
        scales(columns, 0.005),
        mask,
        zero,
        zero_points(columns, dtype),
        noise("2 2 2 4 8") if has_past else None,
    ]
    it = case(f"attention_{name}_{dtype}", "QAttention", inputs, num_heads=2, **attributes)
    return replace(it, outputs=(0, 1) if has_past else (0,))


def with_nan(name: str, values: list[float]) -> Case:
    """ONNX Runtime overlooks a NaN in most positions but not in all, so it is given a zero."""
    stand_in = """nan = IsNaN(x0) zero = Constant<value = float {0}>() x = Where(nan, zero, x0)
        y, y1, y2 = DynamicQuantizeLinear(x)
        byte = Constant<value = uint8 {0}>() y0 = Where(nan, byte, y)"""
    it = case(f"nan_{name}", "DynamicQuantizeLinear", [given(values)])
    return replace(it, domain="", outputs=(0, 1, 2), runs=[{}], stand_in=stand_in)


CASES = [
    *(
        replace(it, name=f"{it.name}_{left}_{right}_{name}")
        for left, right in PAIRS
        for name, columns in [("whole", ""), ("columns", "19")]
        for it in products(left, right, columns)
    ),
    *(
        replace(it, name=f"{it.name}_{left}_{right}")
        for left, right in PAIRS
        for it in convolutions(left, right)
    ),
    case(
        "to_float_of_two_inputs",
        "MatMulIntegerToFloat",
        [codes("2 rows 21", "uint8"), codes("2 21 9", "uint8"), scales(""), scales("2 1 9")],
    ),
    case(
        "dynamic_of_zeros",
        "DynamicQuantizeMatMul",
        [noise("rows 8", 0), safe_weights("8 4", "int8"), scales(""), None, weight(noise("4"))],
    ),
    with_nan("first", [np.nan, -0.7, 0.2, 1.9]),
    with_nan("last_of_many", [*np.linspace(-3, 0.4, 999), np.nan]),
    with_nan("alone", [np.nan]),
    replace(
        case(
            "gemm_with_half_an_output",
            "QGemm",
            [*[codes("4 4", "uint8"), *step(0.1, "uint8", 0)] * 2, None, scales("")],
        ),
        refusal=Refusal("Invalid", "or neither"),
    ),
    *(
        it
        for dtype in BYTES
        for it in [
            lstm("forward", dtype, "forward", False),
            without(lstm("bare", dtype, "forward", True), 3, 5, 6, 7),
            lstm("reverse", dtype, "reverse", False, clip=0.8),
            lstm("coupled", dtype, "forward", False, input_forget=1),
            with_lengths(lstm("both_ways", dtype, "bidirectional", True)),
            lstm(
                "activations", dtype, "forward", True, activations=["Sigmoid", "Relu", "Softsign"]
            ),
            attention("plain", dtype, "", None, False),
            attention("lengths", dtype, "48", derived("2", lambda it: [it["rows"], 1]), False),
            attention("masked", dtype, "48", integers("2 rows", 1, 2), False, scale=0.2),
            attention("past", dtype, "", None, True, unidirectional=1),
        ]
    ),
]
