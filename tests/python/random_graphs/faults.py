"""Where `onnx.reference` cannot decide: it contradicts the standard's text, or that has no answer.

A row belongs here only for what the reference does, never for what the runtime under test does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .elements import BOOL, Array, DType

# What the reference's Resize makes of an infinity is at least this large.
SATURATED = np.finfo(np.float32).max


@dataclass
class Case:
    """One node in one run, as the reference saw it."""

    # By position. One that is omitted, or is a sequence, is None.
    inputs: list[Any]
    attributes: dict[str, Any]
    # The reference's last output, which is empty if it failed.
    answer: Array

    @property
    def x(self) -> Array:
        return np.asarray(self.inputs[0])


@dataclass
class Fault:
    operator: str
    reason: str
    # Which elements of the last output ONNX Runtime decides. True is all of them, and the shape.
    where: Callable[[Case], Any]
    # Inputs that mean the same and avoid the fault. With these, the reference still decides.
    restate: Callable[[Case], list[Any]] | None = None
    # Whether ONNX Runtime is wrong there too, so that no graph may have such a node.
    has_no_oracle: bool = False


def bias_of(mask: Array, dtype: DType) -> Array:
    return np.where(mask, 0, -np.inf).astype(dtype) if mask.dtype == BOOL else mask


def with_mask_as_bias(case: Case) -> list[Any]:
    q, k, v, mask = case.inputs
    return [q, k, v, bias_of(mask, q.dtype)]


def has_causal_boolean_mask(case: Case) -> bool:
    return case.attributes["is_causal"] and len(case.inputs) > 3 and case.inputs[3].dtype == BOOL


def wholly_masked(case: Case) -> Any:
    if len(case.inputs) < 4:
        return False
    bias = bias_of(case.inputs[3], case.x.dtype)
    if case.attributes["is_causal"]:
        bias = bias + bias_of(np.tri(*bias.shape, dtype=BOOL), bias.dtype)
    # A score that is NaN stays so, masked or not.
    scores = case.x @ case.inputs[1].swapaxes(2, 3) + bias
    return ((bias == -np.inf) & (scores == -np.inf)).all(axis=-1, keepdims=True)


def misreads_pads(case: Case) -> bool:
    pads = case.attributes["pads"]
    is_dense = max(case.attributes["strides"] + case.attributes["dilations"]) == 1
    return is_dense and (any(pads) if len(pads) == 2 else pads[1] != pads[2])


def overhangs_by_two(case: Case) -> bool:
    """Whether the last window along some axis ends two or more past the padding."""
    window = case.attributes
    last_start = (np.array(case.answer.shape[2:]) - 1) * window["strides"]
    span = (np.array(window["kernel_shape"]) - 1) * window["dilations"] + 1
    padded = np.reshape(window["pads"], (2, -1)).sum(axis=0) + case.x.shape[2:]
    return bool(np.any(last_start + span - padded >= 2))


def shrinks_to_one(case: Case) -> bool:
    is_pytorch = case.attributes["coordinate_transformation_mode"] == b"pytorch_half_pixel"
    axes = case.attributes["axes"]
    return is_pytorch and any(case.answer.shape[it] == 1 < case.x.shape[it] for it in axes)


def nearly_tied(case: Case) -> Any:
    """The elements whose position misses a point where the nearest changes, by a rounding error."""
    if case.attributes["mode"] != b"nearest":
        return False
    transform = case.attributes["coordinate_transformation_mode"]
    found = np.zeros(case.answer.shape, BOOL)
    for index, axis in enumerate(case.attributes["axes"]):
        size = case.answer.shape[axis]
        scales = case.inputs[2]
        scale = size / case.x.shape[axis] if scales is None else float(scales[index])
        at = np.indices(found.shape)[axis]
        if transform == b"align_corners":
            positions = at * (case.x.shape[axis] - 1) / (scale * case.x.shape[axis] - 1)
        else:
            positions = at / scale if transform == b"asymmetric" else (at + 0.5) / scale - 0.5
        tie = 0.5 if b"round" in case.attributes["nearest_mode"] else 0
        miss = np.abs(positions - (np.round(positions - tie) + tie))
        found |= (miss > 0) & (miss < 1e-5)
    return found


def scales_by_zero(case: Case) -> bool:
    a, b = case.inputs[:2]
    has_lone_zero = any(it.size == 1 and it.item() == 0 for it in (a, b))
    is_finite = np.isfinite(a).all() and np.isfinite(b).all()
    return has_lone_zero and not is_finite and max(a.ndim, b.ndim) <= 2


def reduces_only_infinities(case: Case) -> Any:
    axes = tuple(case.inputs[1]) if len(case.inputs) > 1 else None
    return np.isinf(case.x).all(axis=axes).reshape(case.answer.shape)


def starts_before_the_first(case: Case) -> bool:
    starts, _, axes, steps = case.inputs[1:]
    sizes = np.array(case.x.shape)[axes]
    return bool(np.any((steps < 0) & (starts < -sizes)))


def index_out_of_range(case: Case) -> Any:
    depth = case.inputs[1]
    return np.expand_dims((case.x < -depth) | (case.x >= depth), case.attributes["axis"])


FAULTS = [
    Fault(
        "Attention",
        "With `is_causal`, a boolean mask's True becomes a bias of 0 times minus infinity",
        has_causal_boolean_mask,
        restate=with_mask_as_bias,
    ),
    Fault(
        "Attention",
        "The text has no answer for a query whose keys are all masked. It gives NaN, not zeros",
        wholly_masked,
    ),
    Fault(
        "AveragePool",
        "It marks padding with NaN, so it leaves the input's own NaN out of the mean as well",
        lambda it: not it.attributes.get("count_include_pad") and np.isnan(it.x).any(),
    ),
    Fault(
        "AveragePool",
        "It puts half of what `ceil_mode` overhangs before the input, which moves every window",
        overhangs_by_two,
    ),
    Fault(
        "Conv",
        "It fills the gaps of a dilated kernel with zeros, which may make NaN of what is skipped",
        lambda it: max(it.attributes["dilations"]) > 1 and np.isnan(it.answer),
    ),
    Fault(
        "ConvTranspose",
        "It adds the first group's bias to every group",
        lambda it: it.attributes["group"] > 1 and len(it.inputs) == 3,
    ),
    Fault(
        "Gather",
        "With no indices it gives the shape [0], where the text has the rank q + r - 1",
        lambda it: it.inputs[1].size == 0,
    ),
    Fault(
        "GatherElements",
        "With no indices it gives the shape [0], where the text has that of the indices",
        lambda it: it.inputs[1].size == 0,
    ),
    Fault(
        "Gemm",
        "It calls `dot`, in which a lone 0 times NaN is 0",
        scales_by_zero,
    ),
    Fault(
        "GlobalMaxPool",
        "It reduces the last two axes, though only one is spatial",
        lambda it: it.x.ndim == 3,
    ),
    Fault(
        "GlobalMaxPool",
        "As above, and ONNX Runtime's greatest of minus infinities is finite",
        lambda it: it.x.ndim == 3 and np.isneginf(it.x).all(axis=-1).any(),
        has_no_oracle=True,
    ),
    Fault(
        "Loop",
        "It takes an omitted condition for false, where the text has a plain `for` loop",
        lambda it: it.inputs[1] is None,
    ),
    Fault(
        "Loop",
        "It joins a scan output with `vstack`, which adds the axis of trips only to vectors",
        lambda it: len(it.attributes["body"].output) > 2 and it.inputs[2].ndim != 1,
    ),
    Fault(
        "MatMul",
        "The text says `numpy.matmul`. It calls `dot`, in which a lone 0 times NaN is 0",
        scales_by_zero,
    ),
    Fault(
        "MaxPool",
        "With no stride or dilation, it ignores the pads of one axis, and mixes up those of two",
        misreads_pads,
    ),
    Fault(
        "MaxPool",
        "As above, and ONNX Runtime's greatest of minus infinities is finite",
        lambda it: misreads_pads(it) and np.isneginf(it.x).any(),
        has_no_oracle=True,
    ),
    Fault(
        "OneHot",
        "It wraps an index that is out of range, where the text has only `off_value`",
        index_out_of_range,
    ),
    Fault(
        "PRelu",
        "It multiplies 0 by the slope, which may not be finite, where the text has x for x >= 0",
        lambda it: (it.x == 0) & ~np.isfinite(it.inputs[1]),
    ),
    Fault(
        "Pow",
        "The text has no root of minus infinity. It gives NaN or infinity, by the operands' shapes",
        lambda it: (it.x == -np.inf) & (it.inputs[1] == 0.5),
    ),
    Fault(
        "QuantizeLinear",
        "It casts to int32 before it saturates, so an infinity may land at the wrong end",
        lambda it: np.isinf(it.x),
    ),
    Fault(
        "ReduceLogSumExp",
        "With no finite element it subtracts infinities, where log(sum(exp(x))) is infinite",
        reduces_only_infinities,
    ),
    Fault(
        "Resize",
        "It picks the nearest by weights of 1 and 0, and saturates. Both spoil what is not finite",
        lambda it: it.attributes["mode"] == b"nearest" and ~(abs(it.answer) < SATURATED),
    ),
    Fault(
        "Resize",
        "With `pytorch_half_pixel` and an output of one, its position is not the text's 0",
        shrinks_to_one,
    ),
    Fault(
        "Resize",
        "The text gives positions no precision, so it leaves open which way a rounded tie falls",
        nearly_tied,
    ),
    Fault(
        "Slice",
        "Going backwards from before the first element it gives none, where the text clamps to 0",
        starts_before_the_first,
    ),
    Fault(
        "Softplus",
        "Its exp(x) overflows, where ln(exp(x) + 1) is finite",
        lambda it: np.isfinite(it.x) & np.isinf(it.answer),
    ),
]
