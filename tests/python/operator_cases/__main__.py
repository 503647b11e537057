"""Write the cases of one family. Usage: python -m operator_cases FOLDER FAMILY

Each gets a folder with model.onnx, case.json, and N.inputs.npz and N.expected.npz for run N.
"""

import dataclasses
import importlib
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from operator_cases.case import Case
from operator_cases.model import (
    Arrays,
    declared_shape,
    draw,
    model_of,
    named_inputs,
    nodes_of,
    parsed,
    without_weights,
)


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
