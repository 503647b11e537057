"""Write models as ONNX Runtime's quantisers and its optimiser leave them.

They are laid out as those of zoo.py are, in a folder that must hold those already.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer

from zoo import Arrays, Recipe, main


def inputs_of(model: Path) -> Arrays:
    return dict(np.load(model.with_suffix(".inputs.npz")))


class OneSample:
    """What the static quantiser calibrates on."""

    def __init__(self, inputs: Arrays) -> None:
        self.left = [inputs]

    def get_next(self) -> Arrays | None:
        return self.left.pop() if self.left else None


def resnet18_qdq(path: Path) -> Arrays:
    """Pairs of QuantizeLinear and DequantizeLinear around each operator, with a scale a filter."""
    source = path.with_stem("resnet18")
    quantization.quantize_static(
        source,
        path,
        OneSample(inputs_of(source)),
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
    )
    return inputs_of(source)


def minilm_q4(path: Path) -> Arrays:
    """The products' weights have 4 bits, in blocks of 32. Activations stay float32."""
    source = path.with_stem("minilm")
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return inputs_of(source)


def minilm_fused(path: Path) -> Arrays:
    """Attention, the normalisations and Gelu as single operators of com.microsoft."""
    source = path.with_stem("minilm")
    fused = optimizer.optimize_model(str(source), "bert", num_heads=12, hidden_size=384)
    fused.save_model_to_file(str(path))
    return inputs_of(source)


def kokoro_quantized(path: Path) -> Arrays:
    """Text to speech as it is published, with quantised products, convolutions and LSTMs."""
    repo = "onnx-community/Kokoro-82M-v1.0-ONNX"
    shutil.copyfile(hf_hub_download(repo, "onnx/model_quantized.onnx"), path)
    # A short word between two pads, in a made-up voice.
    return {
        "input_ids": np.array([[0, 50, 156, 43, 102, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.array([2], np.float32),
    }


RECIPES: dict[str, Recipe] = {
    "resnet18_qdq": resnet18_qdq,
    "minilm_q4": minilm_q4,
    "minilm_fused": minilm_fused,
    "kokoro_quantized": kokoro_quantized,
}

if __name__ == "__main__":
    main(RECIPES, __doc__)
