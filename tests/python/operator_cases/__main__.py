"""Write the cases of one family. Usage: python -m operator_cases FOLDER FAMILY

Each gets a folder with model.onnx, case.json, and N.inputs.npz and N.expected.npz for run N.
"""

import dataclasses
import importlib
import json
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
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


def converted(arrays: Arrays, old: str, new: str) -> Arrays:
    return {name: it.astype(new) if it.dtype == old else it for name, it in arrays.items()}


def run_nodes(case: Case, nodes: list[onnx.NodeProto], arrays: Arrays) -> Arrays:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    model = model_of(case, nodes, arrays, is_symbolic=False)
    session = ort.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in model.graph.output]
    return dict(zip(names, session.run(names, without_weights(case, arrays)), strict=True))


def expected(case: Case, float_type: str, arrays: Arrays) -> Arrays:
    if case.refusal:
        return {}
    if case.stand_in is None:
        return run_nodes(case, nodes_of(case), arrays)
    outputs = run_nodes(case, parsed(case.stand_in), converted(arrays, float_type, "float32"))
    return converted(outputs, "float32", float_type)


def write(root: Path, case: Case, float_type: str) -> None:
    runs = [draw(case, float_type, sizes, run) for run, sizes in enumerate(case.runs)]
    results = [expected(case, float_type, arrays) for arrays in runs]
    fed = [it for it in named_inputs(case).values() if not it.is_weight]
    has_names = any(isinstance(axis, str) for it in fed for axis in declared_shape(it))
    description = {
        "tolerance": case.tolerances[float_type],
        "integer_tolerance": case.integer_tolerance,
        "arena_limit": case.arena_limit,
        "refusal": case.refusal and dataclasses.asdict(case.refusal),
    }
    for is_symbolic in [False, True] if has_names else [False]:
        folder = root / f"{case.name}.{float_type}.{'symbolic' if is_symbolic else 'constant'}"
        folder.mkdir(parents=True)
        onnx.save(model_of(case, nodes_of(case), runs[0], is_symbolic), folder / "model.onnx")
        (folder / "case.json").write_text(json.dumps(description))
        for run in range(len(runs) if is_symbolic else 1):
            inputs = without_weights(case, runs[run])
            np.savez(folder / f"{run}.inputs.npz", allow_pickle=False, **inputs)
            np.savez(folder / f"{run}.expected.npz", allow_pickle=False, **results[run])


def main(root: Path, family: str) -> None:
    for case in importlib.import_module(f"operator_cases.families.{family}").CASES:
        for float_type in case.float_types:
            try:
                write(root, case, float_type)
            except Exception as error:
                error.add_note(f"in the case {case.name}, in {float_type}")
                raise


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
