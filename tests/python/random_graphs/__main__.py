"""Write small random ONNX graphs, each of which depends only on its number.

Each is a folder in the layout of ONNX's own tests. Its outputs are ONNX Runtime's, and those of
`onnx.reference` where the two differ, except in the cases that `faults.py` lists.
"""

import argparse
import warnings
from pathlib import Path

import onnx
from onnx import numpy_helper

from . import arithmetic, control, layers, layouts
from .draft import Draft

RECIPES = [*arithmetic.RECIPES, *control.RECIPES, *layers.RECIPES, *layouts.RECIPES]
MOST_STEPS = 6


def generate(number: int) -> Draft:
    draft = Draft(number)
    wanted = draft.rng.randint(1, MOST_STEPS)
    # A recipe may not suit the types and shapes at hand, and then another is tried.
    while wanted > 0:
        if draft.attempt(draft.rng.choice(RECIPES)):
            wanted -= 1
    return draft


def write(draft: Draft, folder: Path) -> None:
    model = draft.model()
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for run in draft.runs:
        data = folder / f"test_data_set_{run}"
        data.mkdir(exist_ok=True)
        files = {}
        for index, value in enumerate(draft.inputs()):
            files[f"input_{index}.pb"] = numpy_helper.from_array(value.arrays[run], value.name)
        for index, value in enumerate(draft.outputs()):
            files[f"output_{index}.pb"] = numpy_helper.from_array(value.arrays[run], value.name)
        for name, tensor in files.items():
            (data / name).write_bytes(tensor.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, required=True)
    parser.add_argument("--first", type=int, default=0, help="the number of the first graph")
    arguments = parser.parse_args()
    # NumPy warns of each overflow and NaN, which are meant.
    warnings.simplefilter("ignore", RuntimeWarning)
    for number in range(arguments.first, arguments.first + arguments.count):
        write(generate(number), arguments.folder / f"graph_{number:05}")


if __name__ == "__main__":
    main()
