"""Fail unless two .npz files hold the same outputs, to within a relative L2 error."""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 1e-4


def relative_error(name: str, got: NDArray[Any], want: NDArray[Any]) -> float:
    """The relative L2 error. Exits with a message if the types or the shapes differ."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        sys.exit(f"`{name}` is {got.dtype}{got.shape}, but should be {want.dtype}{want.shape}")
    reference = want.astype(np.float64)
    return float(np.linalg.norm(got - reference)) / max(float(np.linalg.norm(reference)), 1e-30)


def require_close(
    actual: Mapping[str, NDArray[Any]],
    expected: Mapping[str, NDArray[Any]],
    tolerance: float = TOLERANCE,
) -> None:
    """Exit with a message that names the first output to differ, if one does."""
    if set(actual) != set(expected):
        sys.exit(f"the outputs are {sorted(actual)}, but should be {sorted(expected)}")
    for name, want in expected.items():
        error = relative_error(name, actual[name], want)
        # Negated, so that NaN fails.
        if not error <= tolerance:
            sys.exit(f"`{name}` has a relative L2 error of {error:.2e}, over {tolerance:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("actual", type=Path)
    parser.add_argument("expected", type=Path)
    parser.add_argument("--tolerance", type=float, default=TOLERANCE)
    arguments = parser.parse_args()
    require_close(np.load(arguments.actual), np.load(arguments.expected), arguments.tolerance)


if __name__ == "__main__":
    main()
