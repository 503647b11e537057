"""One node, with inputs for it, and either its outputs or the reason for refusing it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
# What one run is like: the value of each named size, and whatever else its inputs are made from.
Sizes = Mapping[str, Any]


@dataclass(frozen=True)
class Input:
    """An input that is made anew for each run. If it is float64, it takes the case's float type."""

    # Numbers and names of sizes, between spaces.
    axes: str
    make: Callable[[np.random.Generator, tuple[int, ...], Sizes], Array]
    is_weight: bool = False


def noise(axes: str, scale: float = 1.0) -> Input:
    return Input(axes, lambda rng, shape, _: np.asarray(rng.normal(size=shape) * scale))


def integers(axes: str, low: int, high: int, dtype: DTypeLike = np.int32) -> Input:
    """From `low` up to `high`, which is left out."""
    return Input(axes, lambda rng, shape, _: rng.integers(low, high, shape).astype(dtype))


def derived(axes: str, make: Callable[[Sizes], ArrayLike], dtype: DTypeLike = np.int32) -> Input:
    return Input(axes, lambda _, shape, sizes: np.array(make(sizes), dtype).reshape(shape))


def given(values: ArrayLike, dtype: DTypeLike | None = None) -> Input:
    array = np.array(values, dtype)
    return Input(" ".join(map(str, array.shape)), lambda *_: array)


def weight(source: Input) -> Input:
    """The same as an initializer."""
    return Input(source.axes, source.make, is_weight=True)


@dataclass(frozen=True)
class Refusal:
    """How the load, or else the first run, must fail."""

    # A variant of `ErrorKind`, if it matters.
    kind: Literal["Unsupported", "Invalid"] | None
    message_part: str


@dataclass(frozen=True)
class Case:
    """It is written for each float type, with constant sizes and with symbolic ones."""

    name: str
    operator: str
    # They are called x0, x1 and so on.
    inputs: Sequence[Input | None]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # The positions of those that the node asks for. They are called y0, y1 and so on.
    outputs: Sequence[int] = (0,)
    # With symbolic sizes one session makes all the runs. With constant ones, only the first.
    runs: Sequence[Sizes] = ({},)
    domain: str = "com.microsoft"
    opset: int = 21
    microsoft_opset: int = 1
    float_types: Sequence[str] = ("float32", "float16")
    # For a pattern of several operators: nodes in ONNX's text form, in place of the one.
    nodes: str | None = None
    # Where ONNX Runtime has no CPU kernel: nodes in ONNX's text form, which it runs in float32.
    stand_in: str | None = None
    refusal: Refusal | None = None
    # By float type: an element's error, over its magnitude plus the output's root mean square.
    tolerances: Mapping[str, float] = field(
        default_factory=lambda: {"float32": 1e-5, "float16": 2e-3}
    )
    # By how much a few integers may be off, where a rounding at a tie decides them.
    integer_tolerance: int = 0
    # If set, the first run's plans for a CPU and an H100 have arenas of fewer bytes than this, and
    # hold no more weights than the file does.
    arena_limit: int | None = None
