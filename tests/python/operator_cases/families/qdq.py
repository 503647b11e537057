"""QuantizeLinear and DequantizeLinear: alone, and around the products that become integer kernels.

ONNX Runtime runs these unfused, in float32, so its results do not depend on the CPU.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
from onnx import helper

from operator_cases.case import Array, Case, Input, integers, noise, weight
from operator_cases.quantized import BYTES, FLOAT8S, ONLY_FLOAT32, codes, scales, step, zero_points

ROWS = [{"rows": 3}, {"rows": 1}, {"rows": 40}]
NIBBLES = ["int4", "uint4"]


def graph(name: str, inputs: list[Input | None], nodes: str, **fields: Any) -> Case:
    return Case(name, "", inputs, nodes=nodes, runs=ROWS, **fields)


def around(
    name: str, product: str, x: Input, w: Input, lines: str, axis: int, types: tuple[str, str]
) -> Iterator[Case]:
    """`product` makes y of x and w, and may add b. `lines` is the shape of the weights' scale."""
    left, right = types
    inputs: list[Input | None] = [
        x,
        *step(0.0313, left, -17),
        weight(w),
        scales(lines, 0.002),
        zero_points(lines, right),
        *step(0.0471, left, 6),
        weight(integers(w.axes.split()[axis], -9000, 9000)),
    ]
    nodes = f"""
        q = QuantizeLinear(x0, x1, x2)
        x = DequantizeLinear(q, x1, x2)
        w = DequantizeLinear <axis = {axis}> (x3, x4, x5)
        b_scale = Mul(x1, x4)
        b = DequantizeLinear <axis = 0> (x8, b_scale)
        {product}
    """
    name = f"{name}_{left}_{right}_{'lines' if lines else 'whole'}"
    yield graph(name, inputs, f"{nodes} y0 = Identity(y)", float_types=ONLY_FLOAT32)
    # Sums of floats and of integers may lie on either side of a tie.
    nodes += "y0 = QuantizeLinear(y, x6, x7)"
    yield graph(f"{name}_to_bytes", inputs, nodes, float_types=ONLY_FLOAT32, integer_tolerance=1)


def pairs(types: tuple[str, str], is_per_line: bool) -> Iterator[Case]:
    forms = [
        ("matmul", "y = MatMul(x, w)", "2 rows 77", "77 19", 1),
        ("gemm", "y = Gemm <transB = 1> (x, w, b)", "rows 64", "48 64", 0),
        ("conv", "y = Conv <pads = [1, 1, 1, 1]> (x, w, b)", "rows 16 7 6", "32 16 3 3", 0),
        (
            "conv_strided",
            "y = Conv <pads = [2, 0, 1, 3], strides = [2, 3]> (x, w, b)",
            "rows 3 11 9",
            "19 3 5 4",
            0,
        ),
        ("conv_pointwise", "z = Conv(x, w) y = Relu(z)", "rows 21 4 5", "10 21 1 1", 0),
        (
            "conv_grouped",
            "y = Conv <group = 2, pads = [2, 2, 2, 2], dilations = [2, 2]> (x, w, b)",
            "rows 6 7 6",
            "10 3 3 3",
            0,
        ),
        (
            "conv_depthwise",
            "y = Conv <group = 6, pads = [1, 1]> (x, w, b)",
            "rows 6 19",
            "6 1 3",
            0,
        ),
    ]
    for name, product, x, w, axis in forms:
        lines = w.split()[axis] if is_per_line else ""
        yield from around(name, product, noise(x), codes(w, types[1]), lines, axis, types)


def blocked_product(dtype: str, depth: int, width: int, block: int, has_zeros: bool) -> Case:
    blocks = f"{ceil(depth / block)} {width}"
    inputs: list[Input | None] = [
        noise(f"rows {depth}"),
        weight(codes(f"{depth} {width}", dtype)),
        scales(blocks),
        weight(codes(blocks, dtype)) if has_zeros else None,
    ]
    zeros = ", x3" if has_zeros else ""
    nodes = f"""
        w = DequantizeLinear <axis = 0, block_size = {block}> (x1, x2{zeros})
        y0 = MatMul(x0, w)
    """
    return graph(f"blocked_{dtype}_{depth}x{width}_{has_zeros}", inputs, nodes)


def round_trip(name: str, domain: str, scale: Input, zero: Input, attributes: str) -> Case:
    """Files of arrays cannot hold the narrowest types, so the values go back to floats."""
    nodes = f"""
        q = {domain}QuantizeLinear <{attributes}> (x0, x1, x2)
        y0 = {domain}DequantizeLinear <{attributes}> (q, x1, x2)
    """
    inputs: list[Input | None] = [noise("rows 5 37"), scale, weight(zero)]
    return graph(f"round_trip_{name}", inputs, nodes, float_types=ONLY_FLOAT32)


def halves_and_ties(*_: object) -> Array:
    """Every float16 with 6 bits of fraction, which covers each 8-bit float and each tie."""
    values = np.arange(0, 1 << 16, 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    values = values[np.isfinite(values)]
    return np.concatenate([values, np.nextafter(values, 0), values * (1 + 2**-20)])


def float8_cast(dtype: str) -> Case:
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = f"narrow = Cast <to = {code}> (x0) y0 = Cast <to = 1> (narrow)"
    inputs: list[Input | None] = [Input(str(len(halves_and_ties())), halves_and_ties)]
    exact = {"float32": 0.0}
    return graph(f"cast_{dtype}", inputs, nodes, float_types=ONLY_FLOAT32, tolerances=exact)


def microsoft(dtype: str) -> Iterator[Case]:
    for name, axes, attributes in [("whole", "", {}), ("lines", "37", {"axis": -1})]:
        size = 8 / np.iinfo(dtype).max
        parameters = [scales(axes, size), weight(integers(axes, 3, 90, dtype))]
        for operator, x in [
            ("Quantize", noise("rows 37", 3)),
            ("Dequantize", codes("rows 37", dtype)),
        ]:
            it = Case(
                f"{operator}_{dtype}_{name}", f"{operator}Linear", [x, *parameters], attributes
            )
            yield replace(it, runs=ROWS, float_types=ONLY_FLOAT32)


CASES = [
    *(
        it
        for left in BYTES
        for right in BYTES
        for is_per_line in [False, True]
        for it in pairs((left, right), is_per_line)
    ),
    *(
        blocked_product(dtype, depth, width, block, has_zeros)
        for dtype in NIBBLES + BYTES
        for depth, width, block in [(128, 48, 32), (78, 20, 16), (77, 19, 32), (50, 6, 7)]
        for has_zeros in [False, True]
    ),
    *(
        it
        for dtype in NIBBLES
        for it in [
            round_trip(dtype, "", scales("", 0.2), codes("", dtype), "axis = 1"),
            round_trip(f"{dtype}_lines", "", scales("5", 0.2), codes("5", dtype), "axis = 1"),
            replace(
                round_trip(
                    f"{dtype}_blocks",
                    "",
                    scales("3 5 3", 0.2),
                    codes("3 5 3", dtype),
                    "axis = 2, block_size = 16",
                ),
                runs=ROWS[:1],
            ),
            round_trip(
                f"{dtype}_microsoft",
                "com.microsoft.",
                scales("5", 0.2),
                codes("5", dtype),
                "axis = 1",
            ),
        ]
    ),
    *(
        round_trip(it, "", scales("5", 0.004), integers("5", 0, 1, it), "axis = 1")
        for it in FLOAT8S
    ),
    # A byte for each weight would exceed both limits.
    *(
        replace(blocked_product(dtype, 512, 256, 256, False), arena_limit=512 * 256)
        for dtype in NIBBLES
    ),
    *(float8_cast(dtype) for dtype in FLOAT8S),
    *(it for dtype in [*BYTES, "uint16", "int16"] for it in microsoft(dtype)),
]
