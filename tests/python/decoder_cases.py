"""Inputs for decoders that take and give their attention cache, whoever exported them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from zoo import Arrays

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Some exporters leave the width of a head symbolic. It is the same in all these models.
HEAD_WIDTH = 64


def with_empty_cache(path: Path, offered: Arrays) -> Arrays:
    """Those of the offered inputs that the model has, and a cache of no positions."""
    inputs: Arrays = {}
    for port in onnx.load(path, load_external_data=False).graph.input:
        if port.name.startswith("past"):
            declared = port.type.tensor_type
            shape = (1, declared.shape.dim[1].dim_value, 0, HEAD_WIDTH)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
            inputs[port.name] = np.zeros(shape, dtype)
        else:
            inputs[port.name] = offered[port.name]
    return inputs


def save_step(path: Path, first: Arrays, offered: Arrays) -> None:
    """Save the case NAME.step: the offered inputs, with the cache that the `first` ones leave."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(inputs: Arrays) -> Arrays:
        return dict(zip(names, session.run(names, inputs), strict=True))

    cache = {name.replace("present", "past_key_values"): it for name, it in run(first).items()}
    known = first | cache | offered
    inputs = {name: known[name] for name in first}
    np.savez(path.with_suffix(".step.inputs.npz"), allow_pickle=False, **inputs)
    np.savez(path.with_suffix(".step.expected.npz"), allow_pickle=False, **run(inputs))


def tokens(ids: list[int], seen: int) -> Arrays:
    """What a language model may ask about tokens that follow `seen` others."""
    total = seen + len(ids)
    return {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(seen, total)[None],
    }


def prompt_and_step(path: Path) -> Arrays:
    """The inputs for a language model's prompt. The token after it is saved as a further case."""
    prompt = [504, 1450, 970, 288, 835, 253, 1789, 314]
    first = with_empty_cache(path, tokens(prompt, 0))
    save_step(path, first, tokens([288], len(prompt)))
    return first
