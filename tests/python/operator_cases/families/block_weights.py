"""MatMulNBits and GatherBlockQuantized."""

from dataclasses import replace
from math import ceil
from typing import Any, Literal

import numpy as np

from operator_cases.case import Array, Case, Input, Refusal, given, integers, noise, weight
from operator_cases.quantized import FLOAT8S, codes, scales

Zeros = Literal["none", "packed", "float"]
ROWS = [{"rows": 1}, {"rows": 3}, {"rows": 40}]


def product(
    name: str,
    depth: int,
    width: int,
    bits: int = 4,
    block: int = 32,
    zeros: Zeros = "none",
    has_bias: bool = False,
    **attributes: int,
) -> Case:
    blocks = ceil(depth / block)
    zero_points = {
        "none": None,
        "packed": weight(codes(f"{width} {ceil(blocks * bits / 8)}", "uint8")),
        "float": scales(f"{width} {blocks}", 2 ** (bits - 1)),
    }
    inputs = [
        noise(f"1 rows {depth}"),
        weight(codes(f"{width} {blocks} {block * bits // 8}", "uint8")),
        scales(f"{width} {blocks}", 2**-bits),
        zero_points[zeros],
        None,
        weight(noise(str(width))) if has_bias else None,
    ]
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": block}
    return Case(f"product_{name}", "MatMulNBits", inputs, sizes | attributes, runs=ROWS)


def with_input(case: Case, position: int, source: Input) -> Case:
    return replace(case, inputs=[*case.inputs[:position], source, *case.inputs[position + 1 :]])


def exact_in_int8(rng: np.random.Generator, shape: tuple[int, ...], _: object) -> Array:
    """Every 16 reach the greatest step, so rounding by blocks of any size changes nothing."""
    steps = rng.integers(-127, 128, shape)
    steps[..., ::16] = 127
    return np.asarray(steps / 64)


def rounded(name: str, depth: int, width: int, bits: int, block: int, zeros: Zeros) -> Case:
    case = product(f"level_4_{name}", depth, width, bits, block, zeros, accuracy_level=4)
    return with_input(case, 0, Input(f"1 rows {depth}", exact_in_int8))


def flat(case: Case) -> Case:
    """With the scales and the zero points as vectors, as older quantisers write them."""
    for position in [2, 3]:
        source = case.inputs[position]
        assert source is not None
        count = np.prod([int(size) for size in source.axes.split()])
        case = with_input(case, position, replace(source, axes=str(count)))
    return case


def refused(case: Case, kind: Literal["Unsupported", "Invalid"], part: str, **changes: int) -> Case:
    return replace(case, attributes={**case.attributes, **changes}, refusal=Refusal(kind, part))


def lookup(name: str, data: Input, scale_axes: str, zeros: Input | None, **attributes: Any) -> Case:
    indices = integers("batch len", -7, 7, np.int64)
    inputs = [weight(data), indices, scales(scale_axes), zeros and weight(zeros)]
    runs = [{"batch": 2, "len": 5}, {"batch": 1, "len": 1}]
    attributes = {"block_size": 16} | attributes
    return Case(f"gather_{name}", "GatherBlockQuantized", inputs, attributes, runs=runs)


def float8_table(dtype: str) -> Input:
    return Input("9 40", lambda rng, shape, _: rng.normal(size=shape).astype(dtype))


ZEROS: list[Zeros] = ["none", "packed"]
CASES = [
    *(
        product(f"{bits}_bits_{zeros}_{depth}x{width}", depth, width, bits, block, zeros)
        for bits in [2, 4, 8]
        for zeros in ZEROS
        for depth, width, block in [(128, 48, 32), (77, 19, 32), (200, 37, 16), (300, 5, 128)]
    ),
    *(product(f"block_{block}", 520, 33, block=block, zeros="packed") for block in [64, 256]),
    product("under_one_block", 9, 3),
    product("one_column", 96, 1),
    product("float_zeros", 77, 19, zeros="float"),
    product("bias", 77, 19, zeros="packed", has_bias=True),
    product("8_bits_bias", 64, 32, bits=8, has_bias=True),
    product("level_1", 77, 19, accuracy_level=1),
    flat(product("flat_parameters", 77, 19, zeros="packed")),
    *(
        replace(with_input(product(name, 77, 19), 0, noise(axes)), runs=[{"rows": rows}])
        for name, axes, rows in [
            ("of_a_vector", "77", 1),
            ("of_3_rows", "rows 77", 3),
            ("of_40_rows", "rows 77", 40),
            ("of_batches", "2 3 rows 77", 7),
        ]
    ),
    with_input(product("codes_as_input", 77, 19), 1, codes("19 3 16", "uint8")),
    with_input(product("g_idx", 96, 19), 4, weight(integers("96", 0, 3))),
    with_input(product("g_idx_zeros", 96, 19, zeros="float"), 4, weight(integers("96", 0, 3))),
    # Given `g_idx`, ONNX Runtime's CPU kernel overlooks packed zero points.
    # So this one says only what the blocks do, and the reference runs without it.
    replace(
        with_input(
            product("g_idx_packed", 96, 19, zeros="packed"),
            4,
            weight(given(np.arange(96) // 32, np.int32)),
        ),
        stand_in="y0 = com.microsoft.MatMulNBits <K=96, N=19, block_size=32> (x0, x1, x2, x3)",
    ),
    rounded("whole", 128, 48, 4, 32, "none"),
    rounded("ragged", 77, 19, 4, 32, "packed"),
    rounded("block_16", 200, 37, 4, 16, "none"),
    rounded("block_128", 300, 21, 4, 128, "packed"),
    rounded("8_bits", 77, 19, 8, 32, "packed"),
    # Each runtime rounds in its own way, by up to half of one of 127 steps.
    replace(
        product("level_4_of_noise", 256, 40, accuracy_level=4),
        tolerances={"float32": 3e-2, "float16": 3e-2},
    ),
    refused(product("3_bits", 64, 8), "Unsupported", "`bits` of 3", bits=3),
    refused(product("prepacked", 64, 8), "Unsupported", "weight_prepacked", weight_prepacked=1),
    refused(product("block_0", 64, 8), "Invalid", "`block_size` cannot be 0", block_size=0),
    refused(product("wrong_depth", 64, 8), "Invalid", "must be `K`", K=63),
    refused(product("wrong_width", 64, 8), "Invalid", "number of elements", N=9),
    *(
        lookup(
            f"{bits}_bits_{zeros}",
            codes(f"9 {40 * bits // 8}", "uint8"),
            "9 3",
            codes(f"9 {ceil(3 * bits / 8)}", "uint8") if zeros == "packed" else None,
            bits=bits,
        )
        for bits in [2, 4, 8]
        for zeros in ZEROS
    ),
    lookup("bytes_of_rank_3", codes("9 2 16", "uint8"), "9 2 2", None, quantize_axis=-1),
    *(
        case
        for it in ["int4", "uint4"]
        for case in [
            lookup(it, codes("9 64", it), "9 4", codes("9 4", it)),
            lookup(f"{it}_without_zeros", codes("9 40", it), "9 3", None),
            lookup(f"{it}_odd_rows", codes("9 37", it), "9 3", codes("9 3", it)),
            lookup(
                f"{it}_along_blocks", codes("40 6", it), "3 6", codes("3 6", it), quantize_axis=0
            ),
            lookup(f"{it}_columns", codes("40 8", it), "3 8", None, quantize_axis=0, gather_axis=1),
            lookup(
                f"{it}_middle_axis",
                codes("2 9 34", it),
                "2 9 3",
                codes("2 9 3", it),
                gather_axis=1,
                quantize_axis=2,
            ),
        ]
    ),
    *(lookup(it, float8_table(it), "9 3", None) for it in FLOAT8S),
    lookup("float8_with_one_scale", float8_table(FLOAT8S[0]), "1 1", None, block_size=0),
    with_input(
        lookup("out_of_range", codes("9 16", "uint8"), "9 2", None),
        1,
        given([8, 9, -9, -10, 2**31 - 1], np.int32),
    ),
    with_input(lookup("one_index", codes("9 16", "uint8"), "9 2", None), 1, given(4, np.int64)),
    refused(lookup("too_few_scales", codes("9 32", "uint8"), "9 3", None), "Invalid", "broadcast"),
    refused(
        lookup("bytes_by_column", codes("9 16", "uint8"), "9 2", None),
        "Invalid",
        "first axis",
        gather_axis=1,
    ),
]
