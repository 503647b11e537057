"""Inputs that the families of quantised operators share."""

# Importing it teaches NumPy the names of the 4-bit integers and the 8-bit floats.
import ml_dtypes  # noqa: F401
import numpy as np

from operator_cases.case import Input, given, integers, weight

BYTES = ["uint8", "int8"]
FLOAT8S = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
ONLY_FLOAT32 = ("float32",)


def codes(axes: str, dtype: str) -> Input:
    """Any values of an integer type."""
    count = 2 ** int(dtype.split("int")[1])
    least = 0 if dtype.startswith("u") else -count // 2
    return integers(axes, least, least + count, dtype)


def safe_weights(axes: str, dtype: str) -> Input:
    """Without VNNI, ONNX Runtime's sums of uint8 times int8 saturate unless the int8 has 7 bits."""
    return weight(integers(axes, -64, 64, dtype) if dtype == "int8" else codes(axes, dtype))


def scales(axes: str, size: float = 0.02) -> Input:
    """Weights of about this size."""
    return weight(Input(axes, lambda rng, shape, _: rng.uniform(0.5, 1.5, shape) * np.array(size)))


def zero_points(axes: str, dtype: str) -> Input:
    """Weights near the middle of an 8-bit type, and never at it."""
    middle = 128 if dtype == "uint8" else 0
    return weight(integers(axes, middle + 1, middle + 12, dtype))


def step(scale: float, dtype: str, offset: int) -> list[Input]:
    """One scale, and a zero point that lies `offset` from the middle of an 8-bit type."""
    middle = 128 if dtype == "uint8" else 0
    return [weight(given(scale)), weight(given(middle + offset, dtype))]
