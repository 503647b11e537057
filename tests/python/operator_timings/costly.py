"""Operators whose cost easily outgrows their work. Each has a target beside ONNX Runtime."""

from dataclasses import replace

import numpy as np

from operator_cases.case import Array, Case, Input, Sizes, derived, integers, noise, weight
from operator_timings.case import floats, ints, timed, uniform, with_outputs


def corners(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> Array:
    """Boxes of up to 40 a side, in an image of 200."""
    low = rng.uniform(0, 160, (*shape[:-1], 2))
    return np.concatenate([low, low + rng.uniform(4, 40, low.shape)], axis=-1)


def mostly_small(rng: np.random.Generator, shape: tuple[int, ...], sizes: Sizes) -> Array:
    """One box in a hundred covers the image."""
    boxes = corners(rng, shape, sizes)
    boxes[::100] = [0, 0, 199, 199]
    return boxes


def recurrent(operator: str, gates: int, **attributes: int) -> Case:
    weights = [weight(noise(f"1 {gates * 32} 32", 0.1)), weight(noise(f"1 {gates * 32} 32", 0.1))]
    inputs: list[Input | None] = [noise("n 1 32"), *weights, weight(noise(f"1 {gates * 64}"))]
    return timed(operator, inputs, 5_000, hidden_size=32, **attributes)


ROW_BY_ROW = """
y0 = Loop(x1, "", x2) <body = body (int64 at, bool more, float[4096] sum)
        => (bool same, float[4096] next) {
    same = Identity(more)
    row = Gather(x0, at)
    next = Add(sum, row)
}>
"""
TRIPS = derived("", lambda sizes: sizes["n"], np.int64)

CASES = [
    with_outputs(timed("TopK, 9 of many", [noise("1 n"), ints([9])], 300_000), 2),
    timed(
        "NonMaxSuppression",
        [Input("1 6300 4", corners), noise("1 n 6300"), ints([200]), floats([0.5])],
        6,
    ),
    timed(
        "RoiAlign, a sample for each pixel",
        [noise("1 64 200 200"), Input("n 4", mostly_small), integers("n", 0, 1, np.int64)],
        100,
        output_height=7,
        output_width=7,
    ),
    replace(
        timed("DFT, 32,768 points", [noise("n 32768 2")], 1),
        # ONNX Runtime finds its waves in float32, which costs it some digits.
        tolerances={"float32": 2e-3},
    ),
    replace(
        timed("Loop, a row a trip", [noise("n 4096"), TRIPS, noise("4096")], 200), nodes=ROW_BY_ROW
    ),
    recurrent("GRU", 3, linear_before_reset=1),
    recurrent("LSTM", 4),
    with_outputs(
        timed(
            "MaxPool, with indices",
            [noise("n 64 112 112")],
            1,
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1, 1, 1, 1],
        ),
        2,
    ),
    timed("CumSum, one line", [uniform("n", -1, 1), ints(0)], 1_000_000),
    timed("CumSum, along rows", [noise("n 1000"), ints(1)], 1_000),
    *(
        timed(f"Resize, {mode}", [noise("1 n 128 128"), None, floats([1, 1, 2, 2])], 8, mode=mode)
        for mode in ["nearest", "linear", "cubic"]
    ),
    timed("GridSample", [noise("n 16 128 128"), uniform("n 128 128 2", -1.1, 1.1)], 1),
]
