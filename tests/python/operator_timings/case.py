"""An operator at two sizes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from operator_cases.case import Case, Input, given, weight

GROWTH = 10


def timed(name: str, inputs: list[Input | None], n: int, **attributes: Any) -> Case:
    """The work follows the size `n`, which is given at its usual value.

    The name starts with the operator's, and any rest follows a comma.
    """
    case = Case(name, name.split(",")[0], inputs, attributes, domain="", opset=21)
    return replace(case, runs=[{"n": n}, {"n": GROWTH * n}])


def with_outputs(case: Case, count: int) -> Case:
    return replace(case, outputs=range(count))


def in_opset(case: Case, opset: int) -> Case:
    return replace(case, opset=opset)


def ints(values: ArrayLike) -> Input:
    return weight(given(values, np.int64))


def floats(values: ArrayLike) -> Input:
    return weight(given(values, np.float32))


def uniform(axes: str, low: float, high: float) -> Input:
    return Input(axes, lambda rng, shape, _: rng.uniform(low, high, shape))
