"""Write a decoder of decoder.py as NAME.onnx, in float16, with the operators of onnxruntime-genai.

Its weights go in NAME.onnx.data, since one message cannot hold those of the larger.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

try:
    import numpy as np

    from decoder import draw_weights
except (ImportError, OSError) as error:
    print(json.dumps({"missing": f"it needs PyTorch and NumPy: {error}"}))
    sys.exit()

from decoder_sizes import DECODERS, HEAD_WIDTH, Sizes
from messages import DATA_TYPES, external_proto, model_proto, node_proto, port_proto, tensor_proto

NORM = "SimplifiedLayerNormalization"


class Nodes:
    def __init__(self) -> None:
        self.all: list[bytes] = []

    def add(
        self, operator: str, *inputs: str, also: tuple[str, ...] = (), **attributes: int
    ) -> str:
        """Add a node, and name its first output. `also` are any further ones."""
        output = f"{operator.rpartition('.')[2]}{len(self.all)}"
        self.all.append(node_proto(operator, inputs, output, *also, **attributes))
        return output


def cache_names(prefix: str, layer: int) -> tuple[str, ...]:
    return (f"{prefix}.{layer}.key", f"{prefix}.{layer}.value")


def build(sizes: Sizes) -> list[bytes]:
    nodes = Nodes()
    add = nodes.add
    lengths = add("ReduceSum", "attention_mask", "one", keepdims=0)
    lasts = add("Cast", add("Sub", lengths, "one"), to=DATA_TYPES["int32"])
    total = add("Cast", add("Shape", "attention_mask", start=1), to=DATA_TYPES["int32"])
    x = add("Gather", "embedding", "input_ids")
    for at in range(sizes.layers):
        qkv = add("MatMul", add(NORM, x, f"{at}.attention_norm"), f"{at}.qkv")
        y = add(
            "com.microsoft.GroupQueryAttention",
            *(qkv, "", "", *cache_names("past_key_values", at), lasts, total, "cos", "sin"),
            also=cache_names("present", at),
            num_heads=sizes.heads,
            kv_num_heads=sizes.groups,
            do_rotary=1,
        )
        x = add("Add", x, add("MatMul", y, f"{at}.out"))
        y = add(NORM, x, f"{at}.mlp_norm")
        gate = add("MatMul", y, f"{at}.gate")
        y = add("Mul", add("Mul", gate, add("Sigmoid", gate)), add("MatMul", y, f"{at}.up"))
        x = add("Add", x, add("MatMul", y, f"{at}.down"))
    factors = [add(NORM, x, "norm"), add("Transpose", "embedding")]
    return [*nodes.all, node_proto("MatMul", factors, "logits")]


def cache_ports(sizes: Sizes, prefix: str, length: str) -> list[bytes]:
    names = [name for at in range(sizes.layers) for name in cache_names(prefix, at)]
    return [port_proto(name, "float16", [1, sizes.groups, length, HEAD_WIDTH]) for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=DECODERS)
    name = parser.parse_args().name
    sizes = DECODERS[name]

    weights = [tensor_proto(np.array([1]), "one")]
    with Path(f"{name}.onnx.data").open("wb") as data:
        for weight, tensor in draw_weights(sizes).items():
            array = tensor.cpu().numpy()
            weights.append(external_proto(weight, array, data.name, data.tell()))
            data.write(array.tobytes())
    inputs = [
        port_proto("input_ids", "int64", [1, "new"]),
        port_proto("attention_mask", "int64", [1, "total"]),
        *cache_ports(sizes, "past_key_values", "past"),
    ]
    outputs = [
        port_proto("logits", "float16", [1, "new", sizes.vocabulary]),
        *cache_ports(sizes, "present", "total"),
    ]
    Path(f"{name}.onnx").write_bytes(model_proto(build(sizes), weights, inputs, outputs))


if __name__ == "__main__":
    main()
