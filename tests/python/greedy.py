"""Continue some tokens greedily with ONNX Runtime on the CPU, and print them as JSON.

The options and the fields are those of `streamloom generate --json --ignore-end`.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

# Some exporters leave the width of a head symbolic. It is the same in all the models of the tests.
HEAD_WIDTH = 64
FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class Decoder:
    def __init__(self, model: Path) -> None:
        self.session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        inputs = self.session.get_inputs()
        self.names = [port.name for port in inputs]
        self.cache: dict[str, NDArray[Any]] = {
            port.name: np.zeros((1, port.shape[1], 0, HEAD_WIDTH), FLOATS[port.type])
            for port in inputs
            if port.name.startswith("past")
        }
        self.outputs = ["logits", *("present" + name[name.index(".") :] for name in self.cache)]
        self.seen = 0

    def extend(self, tokens: list[int]) -> int:
        """Read further tokens, and give the one after them."""
        total = self.seen + len(tokens)
        offered = self.cache | {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.seen, total)[None],
        }
        logits, *cache = self.session.run(self.outputs, {it: offered[it] for it in self.names})
        self.cache = dict(zip(self.cache, cache, strict=True))
        self.seen = total
        return int(logits[0, -1].argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--tokens", required=True, help="such as 1,2,3")
    parser.add_argument("--max-tokens", type=int, required=True)
    arguments = parser.parse_args()

    decoder = Decoder(arguments.model)
    tokens = [decoder.extend([int(token) for token in arguments.tokens.split(",")])]
    start = time.perf_counter()
    while len(tokens) < arguments.max_tokens:
        tokens.append(decoder.extend(tokens[-1:]))
    rate = (len(tokens) - 1) / (time.perf_counter() - start)
    device = f"ONNX Runtime {onnxruntime.__version__}, CPUExecutionProvider"
    print(json.dumps({"tokens": tokens, "tokens_per_second": rate, "device": device}))


if __name__ == "__main__":
    main()
