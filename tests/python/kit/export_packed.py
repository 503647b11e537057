"""Write a chain of square products with 4-bit weights, in the files that export.py describes.

PyTorch cannot export MatMulNBits, and the machine may lack `onnx`, so the model is written here.
Each product has weights of its own, so that none is still in a cache when it is read.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

try:
    import numpy as np
    import torch
    from numpy.typing import NDArray
except (ImportError, OSError) as error:
    print(json.dumps({"missing": f"it needs PyTorch and NumPy: {error}"}))
    sys.exit()

from compare import relative_error
from forms import PLACE, allow_tf32
from messages import DATA_TYPES, model_proto, node_proto, port_proto, tensor_proto

BITS = 4
BLOCK = 32
ZERO = 8
# The root of the mean square of a random code, less its zero.
SPREAD = 4.64

Layer = tuple["NDArray[Any]", "NDArray[Any]"]


def draw_layer(random: np.random.Generator, side: int) -> Layer:
    """Codes and scales that keep a vector's length. float16 holds each scale exactly."""
    codes = random.integers(0, 256, (side, side // BLOCK, BLOCK * BITS // 8), dtype=np.uint8)
    scales = random.standard_normal((side, side // BLOCK)) / (SPREAD * side**0.5)
    return codes, scales.astype(np.float16)


def write_onnx(path: Path, layers: Sequence[Layer], dtype: str) -> None:
    side = len(layers[0][0])
    nodes = [node_proto("Cast", ["input"], "x0", to=DATA_TYPES[dtype])]
    weights = []
    for at, (codes, scales) in enumerate(layers):
        weights.append(tensor_proto(codes, f"codes{at}"))
        weights.append(tensor_proto(scales.astype(dtype), f"scales{at}"))
        inputs = [f"x{at}", f"codes{at}", f"scales{at}"]
        sizes = {"K": side, "N": side, "bits": BITS, "block_size": BLOCK}
        nodes.append(node_proto("com.microsoft.MatMulNBits", inputs, f"x{at + 1}", **sizes))
    nodes.append(node_proto("Cast", [f"x{len(layers)}"], "output", to=DATA_TYPES["float32"]))
    ports = [[port_proto(name, "float32", [1, side])] for name in ("input", "output")]
    path.write_bytes(model_proto(nodes, weights, *ports))


def compute(x: NDArray[Any], layers: Sequence[Layer], dtype: torch.dtype) -> Any:
    y = torch.from_numpy(x).to(PLACE, dtype)
    for codes, scales in layers:
        pairs = torch.from_numpy(codes).to(PLACE)
        centred = torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(2).to(dtype) - ZERO
        weights = centred * torch.from_numpy(scales).to(PLACE, dtype)[..., None]
        y = y @ weights.flatten(1).T
    return y.float().cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--side", type=int, required=True)
    parser.add_argument("--layers", type=int, required=True)
    arguments = parser.parse_args()
    name = arguments.model

    allow_tf32(False)
    random = np.random.default_rng(0)
    layers = [draw_layer(random, arguments.side) for _ in range(arguments.layers)]
    write_onnx(Path(f"{name}.onnx"), layers, "float32")
    write_onnx(Path(f"{name}_f16.onnx"), layers, "float16")
    x, other = random.standard_normal((2, 1, arguments.side), dtype=np.float32)
    np.savez(f"{name}.inputs.npz", input=x)
    np.savez(f"{name}.other.npz", input=other)
    expected = compute(x, layers, torch.float64)
    np.savez(f"{name}.expected.npz", output=expected)
    errors = {
        "float32": relative_error("output", compute(x, layers, torch.float32), expected),
        "float16": relative_error("output", compute(x, layers, torch.float16), expected),
    }
    Path(f"{name}.errors.json").write_text(json.dumps(errors))


if __name__ == "__main__":
    main()
