"""Recipes for the layers of networks: products, windows, normalisations and attention."""

from typing import Any

import numpy as np

from .arithmetic import NUMBERS, has_nan
from .draft import Draft, Effect, Grade, Recipe, Value, require
from .elements import BOOL, FLOAT32, FLOATS


def matmul(draft: Draft) -> None:
    x = draft.pick(Grade.TAME, NUMBERS, range(1, 5))
    batches = draft.broadcasting([shape[:-2] for shape in x.shapes])
    shapes = [
        (*batch, shape[-1], columns)
        for batch, shape, columns in zip(batches, x.shapes, draft.size(), strict=True)
    ]
    if draft.chance(0.15):
        shapes = [shape[-1:] for shape in x.shapes]
    draft.add("MatMul", [x, draft.operand(x.dtype, shapes)], Effect.ADDS)


def gemm(draft: Draft) -> None:
    x = draft.pick(Grade.TAME, FLOATS, [2])
    sizes = list(zip(x.shapes, draft.size(), strict=True))
    weights = draft.operand(x.dtype, [(columns, shape[1]) for shape, columns in sizes])
    results = [(shape[0], columns) for shape, columns in sizes]
    bias = draft.operand(x.dtype, draft.broadcasting(results, may_grow=False))
    draft.add("Gemm", [x, weights, bias], Effect.ADDS, transB=1, alpha=draft.rng.choice([1.0, 2.0]))


def einsum(draft: Draft) -> None:
    x = draft.pick(Grade.TAME, NUMBERS, [2])
    if draft.chance():
        draft.add("Einsum", [x], Effect.ADDS, equation=draft.rng.choice(["ij->ji", "ij->j"]))
    else:
        shapes = [(rows, shape[1]) for shape, rows in zip(x.shapes, draft.size(), strict=True)]
        draft.add("Einsum", [x, draft.operand(x.dtype, shapes)], Effect.ADDS, equation="ij,kj->ki")


def softmax(draft: Draft) -> None:
    x = draft.pick(Grade.TAME, FLOATS, range(1, 5))
    name = draft.rng.choice(["Softmax", "LogSoftmax"])
    draft.add(name, [x], Effect.ROUNDS, axis=draft.axis(x.rank))


def normalization(draft: Draft) -> None:
    x = draft.pick(Grade.TAME, FLOATS, range(2, 5))
    name = draft.rng.choice(["Batch", "Instance", "Layer", "RMS"])
    axis = 1 if name in ("Batch", "Instance") else -1
    shapes = [(shape[axis],) for shape in x.shapes]
    count = {"Batch": 3, "RMS": 1}.get(name, 2)
    operands = [x, *(draft.operand(x.dtype, shapes, finite=True) for _ in range(count))]
    if name == "Batch":
        operands.append(draft.given([np.full(shape, 2, x.dtype) for shape in shapes]))
    # With a tiny epsilon, a row of equal elements would magnify the rounding of its mean.
    draft.add(f"{name}Normalization", operands, Effect.ROUNDS, epsilon=0.125)


def windows(draft: Draft, rank: int) -> dict[str, Any]:
    sizes = [draft.rng.randint(1, 4) for _ in range(rank)]
    return {
        "kernel_shape": sizes,
        "strides": [draft.rng.choice([1, 1, 2, 2, 3]) for _ in sizes],
        "dilations": [draft.rng.choice([1, 1, 1, 2]) for _ in sizes],
        "pads": [draft.rng.randint(0, size // 2) for size in sizes * 2],
    }


def image(draft: Draft, grade: Grade) -> Value:
    """A batch, which may be empty, of images that are not."""
    x = draft.pick(grade, FLOATS, [3, 4])
    require(all(0 not in shape[1:] for shape in x.shapes))
    return x


def require_fit(x: Value, window: dict[str, Any]) -> None:
    """The standard does not define a window that is larger than its padded input."""
    for axis, size in enumerate(window["kernel_shape"]):
        span = (size - 1) * window["dilations"][axis] + 1
        padding = sum(window["pads"][axis :: x.rank - 2])
        require(all(span <= shape[2 + axis] + padding for shape in x.shapes))


def convolution(draft: Draft) -> None:
    x = image(draft, Grade.TAME)
    window = windows(draft, x.rank - 2)
    channels = [shape[1] for shape in x.shapes]
    groups = draft.rng.choice([it for it in range(1, 9) if all(n % it == 0 for n in channels)])
    filters = groups * draft.rng.randint(1, 3)
    if draft.chance(0.3):
        window["pads"] = [0] * len(window["pads"])
    if draft.chance():
        name = "Conv"
        require_fit(x, window)
        leading = [(filters, count // groups) for count in channels]
    else:
        name = "ConvTranspose"
        window["output_padding"] = [draft.rng.randrange(stride) for stride in window["strides"]]
        leading = [(count, filters // groups) for count in channels]
    shapes = [(*sizes, *window["kernel_shape"]) for sizes in leading]
    # The standard does not say whether a weight that is not finite meets the padding.
    meets_padding = name == "Conv" and any(window["pads"])
    operands = [x, draft.operand(x.dtype, shapes, finite=meets_padding)]
    if draft.chance():
        operands.append(draft.operand(x.dtype, [(filters,) for _ in draft.runs]))
    y = draft.add(name, operands, Effect.ADDS, 1, group=groups, **window)
    require(all(0 not in shape[2:] for shape in y.shapes))


def pool(draft: Draft) -> None:
    x = image(draft, Grade.TAME)
    name = draft.rng.choice(["AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"])
    # The standard does not say whether NaN is the greatest.
    require("Max" not in name or not has_nan(x))
    window: dict[str, Any] = {}
    if "Global" not in name:
        window = windows(draft, x.rank - 2)
        require_fit(x, window)
        if max(window["dilations"]) > 1:
            # A dilated window could meet nothing but padding.
            require(max(window["pads"]) == 0)
        window["ceil_mode"] = int(draft.chance(0.3))
        if name == "AveragePool":
            window["count_include_pad"] = int(draft.chance())
    draft.add(name, [x], Effect.MOVES if "Max" in name else Effect.ROUNDS, 1, **window)


def resize(draft: Draft) -> None:
    mode = draft.rng.choice(["nearest", "nearest", "linear", "cubic"])
    x = draft.pick(Grade.TAME, NUMBERS if mode == "nearest" else FLOATS, [2, 4])
    require(all(0 not in shape for shape in x.shapes))
    # Runtimes differ on whether a neighbour of weight 0 counts when it is not finite.
    require(mode == "nearest" or all(np.isfinite(it.astype(float)).all() for it in x.arrays))
    transforms = ["half_pixel", "pytorch_half_pixel", "asymmetric"]
    if draft.chance():
        scales = [draft.rng.choice([0.5, 0.6, 1, 1.5, 1.7, 2, 3]) for _ in range(2)]
        target = [None, draft.constant(scales, FLOAT32)]
    else:
        transforms.append("align_corners")
        target = [None, None, draft.integers([draft.rng.randint(1, 19) for _ in range(2)])]
    draft.add(
        "Resize",
        [x, *target],
        Effect.MOVES if mode == "nearest" else Effect.ROUNDS,
        axes=[x.rank - 2, x.rank - 1],
        mode=mode,
        coordinate_transformation_mode=draft.rng.choice(transforms),
        nearest_mode=draft.rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    )


def attention(draft: Draft) -> None:
    q = draft.pick(Grade.TAME, FLOATS, [4])
    require(all(0 not in shape for shape in q.shapes))
    sizes = [(shape, max(keys, 1)) for shape, keys in zip(q.shapes, draft.size(), strict=True)]
    shares_keys = draft.chance(0.3)
    shapes = [(it[0], 1 if shares_keys else it[1], keys, it[3]) for it, keys in sizes]
    operands = [q, draft.operand(q.dtype, shapes), draft.operand(q.dtype, shapes)]
    is_causal = draft.chance(0.3)
    if draft.chance():
        dtype = draft.rng.choice([BOOL, q.dtype])
        operands.append(draft.operand(dtype, [(it[2], keys) for it, keys in sizes]))
    draft.add("Attention", operands, Effect.ROUNDS, is_causal=int(is_causal))


RECIPES: list[Recipe] = [
    *[matmul, convolution, resize] * 3,
    *[pool, normalization, attention] * 2,
    *[gemm, einsum, softmax],
]
