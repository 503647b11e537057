"""Write a folder for `streamloom test`, which makes many runs of one session and checks each."""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path

import numpy as np

from messages import tensor_proto


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("runs", type=int)
    parser.add_argument("--pair", nargs=2, action="append", metavar=("INPUTS", "OUTPUTS"))
    arguments = parser.parse_args()

    folder = arguments.folder
    # An earlier part may have checked the same case.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "model.onnx").symlink_to(arguments.model.resolve())
    data_sets = [folder / f"test_data_set_{run:03}" for run in range(arguments.runs)]
    for data_set, (inputs, outputs) in zip(data_sets, arguments.pair):
        data_set.mkdir()
        (data_set / "input_0.pb").write_bytes(tensor_proto(np.load(inputs)["input"]))
        (data_set / "output_0.pb").write_bytes(tensor_proto(np.load(outputs)["output"]))
    # The pairs take turns. Links keep a large batch from filling the disk.
    pairs = len(arguments.pair)
    for run in range(pairs, arguments.runs):
        data_sets[run].symlink_to(data_sets[run % pairs].name)


if __name__ == "__main__":
    main()
