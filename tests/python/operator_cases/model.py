"""Turns a case into arrays and a model."""

import zlib

import numpy as np
import onnx
from onnx import helper

from operator_cases.case import Array, Case, Input, Sizes

Arrays = dict[str, Array]


def named_inputs(case: Case) -> dict[str, Input]:
    return {f"x{position}": it for position, it in enumerate(case.inputs) if it is not None}


def declared_shape(source: Input) -> list[int | str]:
    return [int(axis) if axis.isdigit() else axis for axis in source.axes.split()]


def draw(case: Case, float_type: str, sizes: Sizes, run: int) -> Arrays:
    """Every input of one run. Weights are the same in all."""
    arrays = {}
    for name, source in named_inputs(case).items():
        seed = f"{case.name} {name} {0 if source.is_weight else run}"
        rng = np.random.default_rng(zlib.crc32(seed.encode()))
        shape = tuple(sizes[it] if isinstance(it, str) else it for it in declared_shape(source))
        array = np.asarray(source.make(rng, shape, sizes))
        arrays[name] = array.astype(float_type) if array.dtype == np.float64 else array
    return arrays


def parsed(nodes: str) -> list[onnx.NodeProto]:
    return list(onnx.parser.parse_graph(f"g () => () {{ {nodes} }}").node)


def nodes_of(case: Case) -> list[onnx.NodeProto]:
    if case.nodes is not None:
        return parsed(case.nodes)
    inputs = ["" if it is None else f"x{at}" for at, it in enumerate(case.inputs)]
    outputs = [f"y{at}" if at in case.outputs else "" for at in range(max(case.outputs) + 1)]
    return [helper.make_node(case.operator, inputs, outputs, domain=case.domain, **case.attributes)]


def model_of(
    case: Case, nodes: list[onnx.NodeProto], arrays: Arrays, is_symbolic: bool
) -> onnx.ModelProto:
    inputs = []
    weights = []
    for name, source in named_inputs(case).items():
        array = arrays[name]
        if source.is_weight:
            weights.append(onnx.numpy_helper.from_array(array, name))
        else:
            shape = declared_shape(source) if is_symbolic else list(array.shape)
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(name, dtype, shape))
    outputs = [helper.make_empty_tensor_value_info(f"y{at}") for at in case.outputs]
    opsets = [
        helper.make_opsetid("", case.opset),
        helper.make_opsetid("com.microsoft", case.microsoft_opset),
    ]
    graph = helper.make_graph(nodes, case.name, inputs, outputs, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def without_weights(case: Case, arrays: Arrays) -> Arrays:
    return {name: arrays[name] for name, it in named_inputs(case).items() if not it.is_weight}
