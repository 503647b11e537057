"""Operators that take another way once their input is large."""

from dataclasses import replace
from typing import Any

import numpy as np

from operator_cases.case import Case, Input, given, noise, weight


def standard(name: str, operator: str, inputs: list[Input | None], **attributes: Any) -> Case:
    return Case(name, operator, inputs, attributes, domain="", opset=17, float_types=["float32"])


def count(value: int | list[int]) -> Input:
    return weight(given(value, np.int64))


def transform(name: str, axes: str, length: int | None = None, **attributes: int) -> Case:
    """ONNX Runtime finds its waves in float32, which costs a long transform some digits."""
    inputs: list[Input | None] = [noise(axes), None if length is None else count(length)]
    case = standard(name, "DFT", inputs, **attributes)
    return replace(case, runs=[{"batch": 2}, {"batch": 1}], tolerances={"float32": 2e-3})


def suppression(name: str, limit: int, least: float | None = None, **attributes: int) -> Case:
    """The edges are whole numbers, and no ratio of such areas is near enough the overlap to tie."""
    boxes = Input("batch boxes 4", lambda rng, shape, _: rng.integers(1, 40, shape).astype(float))
    bounds = [given([0.437], np.float32), None if least is None else given([least], np.float32)]
    inputs = [boxes, noise("batch 3 boxes"), given([limit], np.int64), *bounds]
    runs = [{"batch": 2, "boxes": 700}, {"batch": 1, "boxes": 256}, {"batch": 1, "boxes": 1}]
    return replace(standard(name, "NonMaxSuppression", inputs, **attributes), runs=runs)


def top(name: str, k: int, **attributes: int) -> Case:
    """Many of the values tie."""
    values = Input("2 len", lambda rng, shape, _: rng.integers(-200, 200, shape).astype(float))
    case = standard(name, "TopK", [values, count([k])], **attributes)
    return replace(case, outputs=[0, 1], runs=[{"len": 3001}, {"len": k}, {"len": k + 1}])


def pool(name: str, side: int, **attributes: Any) -> Case:
    values = Input("2 3 9 len", lambda rng, shape, _: rng.integers(-9, 0, shape).astype(float))
    case = standard(name, "MaxPool", [values], kernel_shape=[side, side], **attributes)
    return replace(case, outputs=[0, 1], runs=[{"len": 11}, {"len": 6}])


CASES = [
    transform("dft_of_a_power_of_two", "batch 4096 2"),
    transform("dft_of_mixed_factors", "batch 1110 1", onesided=1),
    transform("dft_of_a_prime", "batch 1031 1"),
    transform("dft_padded", "batch 700 1", 1024),
    transform("dft_cut_and_inverse", "batch 700 2", 640, inverse=1),
    transform("dft_inverse_of_a_prime", "batch 521 2", inverse=1),
    suppression("suppression_without_a_limit", 2**63 - 1),
    suppression("suppression_with_limits", 40, -0.5),
    suppression("suppression_of_centred_boxes", 300, center_point_box=1),
    suppression("suppression_of_all", 0),
    top("top_one", 1),
    top("top_few", 9),
    top("bottom_many", 300, largest=0),
    pool("indices_in_a_small_window", 3, strides=[2, 2], pads=[1, 1, 1, 0]),
    pool("indices_in_a_large_window", 5, pads=[2, 0, 1, 2]),
]
