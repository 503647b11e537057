"""Write models as ONNX Runtime's quantisers and its optimiser leave them.

They are laid out as those of zoo.py are, in a folder that must hold those already.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer

from zoo import Arrays, Recipe, main

# Operators that turn a difference in the last bit of their first input into a whole step.
CUT_BEFORE = {"DynamicQuantizeLinear", "DynamicQuantizeLSTM", "Floor", "Round"}
# Those whose rounding errors Kokoro magnifies. It takes the phase of bins that hold only such
# errors, and the sine of resized angles in the thousands. An LSTM quantises its own state.
CUT_AFTER = {"STFT", "Resize", "DynamicQuantizeLSTM"}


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


def kokoro_stretches(path: Path) -> Arrays:
    """The same nodes, cut wherever noise is magnified, so that each stretch can be compared.

    A value that is cut becomes an output. Its readers get ONNX Runtime's, from a new input.
    """
    inputs = kokoro_quantized(path)
    model = onnx.load(path)
    graph = model.graph
    wanted = {node.input[0] for node in graph.node if node.op_type in CUT_BEFORE}
    wanted |= {node.output[0] for node in graph.node if node.op_type in CUT_AFTER}
    cuts = [name for node in graph.node for name in node.output if name in wanted]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    del graph.output[-len(cuts) :]

    for name, value in zip(cuts, session.run(cuts, inputs), strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.output.append(onnx.helper.make_tensor_value_info(name, dtype, value.shape))
        graph.input.append(onnx.helper.make_tensor_value_info(f"{name}.given", dtype, value.shape))
        inputs[f"{name}.given"] = value
    for node in graph.node:
        node.input[:] = [f"{name}.given" if name in cuts else name for name in node.input]
    onnx.save(model, path)
    return inputs


RECIPES: dict[str, Recipe] = {
    "resnet18_qdq": resnet18_qdq,
    "minilm_q4": minilm_q4,
    "minilm_fused": minilm_fused,
    "kokoro_quantized": kokoro_quantized,
    "kokoro_stretches": kokoro_stretches,
}

if __name__ == "__main__":
    main(RECIPES, __doc__)
