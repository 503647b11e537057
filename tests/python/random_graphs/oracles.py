"""What a node, or a few in a row, give, according to ONNX Runtime and to `onnx.reference`."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from .elements import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, Array, DType, is_tame
from .faults import FAULTS, Case

Feed = dict[str, Array]
Nodes = list[onnx.NodeProto]
# The last node's outputs in one run.
Answer = list[Array]

IR_VERSION = 10
# On some empty tensors, ONNX Runtime's kernels for these end the process.
CRASH_IF_EMPTY = ["Einsum", *(f"{it}Normalization" for it in ("Batch", "Instance", "Layer", "RMS"))]


class Unsuitable(Exception):
    """The node is not valid, or has no one right answer."""


def port(name: str, dtype: DType, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def model_of(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def alone(
    nodes: Nodes, opset: int, inputs: list[onnx.ValueInfoProto], constants: Feed
) -> onnx.ModelProto:
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output]
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    return model_of(helper.make_graph(nodes, "alone", inputs, outputs, tensors), opset)


def output_types(nodes: Nodes, opset: int, feed: Feed) -> list[DType]:
    """Also checks the nodes against the standard, since both oracles let some faults pass."""
    try:
        for node in nodes:
            onnx.defs.get_schema(node.op_type, opset)
        model = alone(nodes, opset, [], feed)
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError) as error:
        raise Unsuitable from error
    codes = [output.type.tensor_type.elem_type for output in model.graph.output]
    return [helper.tensor_dtype_to_np_dtype(code) for code in codes]


def as_float32(feed: Feed, types: Sequence[DType]) -> Feed:
    return {name: x.astype(FLOAT32) if x.dtype in types else x for name, x in feed.items()}


def by_runtime(nodes: Nodes, opset: int, feed: Feed) -> Answer | None:
    """None if ONNX Runtime has no kernel for these operands."""
    if nodes[-1].op_type in CRASH_IF_EMPTY and any(x.size == 0 for x in feed.values()):
        return None
    # It has few kernels for bfloat16, so that is computed as float32, as it does for float16.
    feed = as_float32(feed, [BFLOAT16])
    inputs = [port(name, x.dtype, [None] * x.ndim) for name, x in feed.items()]
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = ort.InferenceSession(alone(nodes, opset, inputs, {}).SerializeToString(), options)
        return list(session.run(None, feed))
    except NoKernel:
        return None
    except Exception as error:
        raise Unsuitable from error


def by_stand_in(nodes: Nodes, opset: int, feed: Feed) -> Answer | None:
    """By ONNX Runtime's kernel for float32, if that changes only how the result is rounded."""
    names = [name for name, x in feed.items() if x.dtype == FLOAT64]
    if nodes[-1].op_type == "Resize":
        names.append(nodes[-1].input[0])
    if not names or not all(is_tame(feed[name]) for name in names):
        return None
    return by_runtime(nodes, opset, feed | {name: feed[name].astype(FLOAT32) for name in names})


def by_reference(nodes: Nodes, opset: int, feed: Feed) -> Answer | None:
    """None if `onnx.reference` fails, as it does on many empty tensors."""
    inputs = [port(name, x.dtype, None) for name, x in feed.items()]
    try:
        evaluator = ReferenceEvaluator(alone(nodes, opset, inputs, {}))
        if nodes[-1].op_type == "Resize":
            # As a NumPy float32, this attribute would make the weights of float64 float32 too.
            attributes = vars(evaluator.rt_nodes_[0])
            attributes["cubic_coeff_a"] = float(attributes["cubic_coeff_a"])
        return [np.asarray(x) for x in evaluator.run(None, feed)]
    except Exception:
        return None


def judge(nodes: Nodes, opset: int, feed: Feed) -> tuple[Answer | None, Array]:
    """The reference's answer, and which of its elements do not count."""
    # NumPy would round 16-bit floats after each step within an operator.
    feed = as_float32(feed, [BFLOAT16, FLOAT16])
    answer = by_reference(nodes, opset, feed)
    faulty = np.array(False)
    for node in nodes:
        attributes = {it.name: helper.get_attribute_value(it) for it in node.attribute}
        inputs = [feed.get(name) for name in node.input]
        for fault in (it for it in FAULTS if it.operator == node.op_type):
            case = Case(inputs, attributes, answer[-1] if answer else np.empty(0))
            if fault.has_no_oracle and fault.where(case):
                raise Unsuitable
            if answer is None:
                continue
            if fault.restate is None:
                faulty = faulty | fault.where(case)
            elif fault.where(case):
                restated = dict(zip(node.input, fault.restate(case), strict=True))
                answer = by_reference(nodes, opset, restated)
    return answer, faulty | (answer is None)


def decide(nodes: Nodes, opset: int, feed: Feed) -> Answer:
    """ONNX Runtime's answer, and the reference's where they differ and it is not at fault."""
    types = output_types(nodes, opset, feed)
    # NumPy arrays of bfloat16 cannot come out of ONNX Runtime.
    gives_bfloat16 = nodes[-1].op_type == "Cast" and BFLOAT16 in types
    runtime = None if gives_bfloat16 else by_runtime(nodes, opset, feed)
    reference, faulty = judge(nodes, opset, feed)
    if faulty.any():
        runtime = runtime or by_stand_in(nodes, opset, feed)
        if runtime is None:
            raise Unsuitable
        if faulty.all():
            reference = runtime
    assert reference is not None
    answer = []
    for first, second, dtype in zip(runtime or reference, reference, types, strict=True):
        first = first.astype(dtype)
        second = second.astype(dtype)
        if faulty.any():
            second = np.where(faulty, first, second)
        answer.append(first if agree(first, second) else second)
    return answer


def agree(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype not in FLOATS:
        return np.array_equal(a, b)
    return np.allclose(a.astype(float), b.astype(float), rtol=1e-6, atol=1e-6, equal_nan=True)
