"""Operators that take another way once their input is large."""

from dataclasses import replace
from typing import Any

import numpy as np

from operator_cases.case import Array, Case, Input, Sizes, given, integers, noise, weight

IMAGES = noise("2 5 150 140")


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


def symbolic_transform(name: str, parts: int, **attributes: int) -> Case:
    """The lengths lie on both sides of each place where the way of transforming changes."""
    runs = [{"len": it} for it in [700, 512, 513, 1024, 1025, 9]]
    return replace(transform(name, f"2 len {parts}", None, **attributes), runs=runs)


def boxes(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> Array:
    """Small ones in and around the image, and then the whole, far more, none of it, and a point."""
    low = rng.uniform(-20, 160, (shape[0], 2))
    corners = np.concatenate([low, low + rng.uniform(0, 30, low.shape)], axis=1)
    special = np.array([[0, 0, 139, 149], [-900, -700, 800, 600], [200, 3, 260, 40], [5.5] * 4])
    corners[: len(special)] = special[: len(corners)]
    return corners


def aligned(name: str, bins: int, **attributes: Any) -> Case:
    """One bin of the whole image has more samples than a software device lets a thread take."""
    owners = integers("n", 0, 2, np.int64)
    attributes |= {"output_height": bins, "output_width": 2 * bins - 1}
    case = standard(name, "RoiAlign", [IMAGES, Input("n 4", boxes), owners], **attributes)
    return replace(case, runs=[{"n": 20}, {"n": 1}, {"n": 0}], tolerances={"float32": 1e-4})


def with_images(rng: np.random.Generator, shape: tuple[int, ...], sizes: Sizes) -> Array:
    return np.concatenate([rng.integers(0, 2, (shape[0], 1)), boxes(rng, shape, sizes)], axis=1)


def wide(name: str, operator: str, inputs: list[Input | None], **attributes: Any) -> Case:
    """The first length makes tensors that a CPU passes in place, and several segments of rows."""
    runs = [{"len": it} for it in [4112, 4100, 300, 3]]
    return replace(standard(name, operator, inputs, **attributes), runs=runs)


def extremes(axes: str) -> Input:
    """No pair of them makes ONNX Runtime's division trap."""
    values = np.array([-(2**31) + 1, -(2**30) - 1, -7, -1, 1, 3, 2**24 + 1, 2**31 - 1], np.int32)
    return Input(axes, lambda rng, shape, _: rng.choice(values, shape))


CASES = [
    wide("softmax_over_channels", "Softmax", [noise("2 19 len")], axis=1),
    wide("softmax_of_short_rows", "Softmax", [noise("3 len 5")]),
    wide("greatest_channel", "ArgMax", [integers("2 19 len", -5, 5)], axis=1),
    wide("sums_down_columns", "ReduceSum", [noise("9 3 len"), count([0])]),
    wide("products_of_integers", "ReduceProd", [integers("9 len", -3, 4)], axes=[0]),
    wide("least_of_two_axes", "ReduceMin", [integers("4 2 5 len", -99, 99, np.int64)], axes=[0, 2]),
    wide("transposed_in_tiles", "Transpose", [noise("32 3 len")], perm=[2, 1, 0]),
    wide("overwritten_in_place", "Relu", [noise("9 len")]),
    wide("passed_through", "Identity", [noise("9 len")]),
    wide("running_along_rows", "CumSum", [integers("9 len", -9, 9), count(1)]),
    wide("quotients_of_extremes", "Div", [extremes("2 len"), extremes("len")]),
    wide("remainders_of_extremes", "Mod", [extremes("2 len"), extremes("len")], fmod=1),
    aligned("boxes_of_any_size", 3),
    aligned("boxes_as_one_bin", 1, coordinate_transformation_mode="output_half_pixel"),
    aligned("boxes_by_their_maximum", 2, mode="max", spatial_scale=0.75),
    aligned("boxes_with_a_ratio", 4, sampling_ratio=3),
    replace(
        standard(
            "boxes_of_whole_pixels",
            "MaxRoiPool",
            [IMAGES, Input("n 5", with_images)],
            pooled_shape=[2, 3],
        ),
        runs=[{"n": 20}, {"n": 1}],
    ),
    symbolic_transform("dft_of_changing_lengths", 1, onesided=1),
    symbolic_transform("dft_inverse_of_changing_lengths", 2, inverse=1),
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
