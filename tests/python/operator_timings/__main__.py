"""Time operators on Streamloom's CPU backend and ONNX Runtime's, and print JSON.

Each operator gets its milliseconds and Streamloom's memory at both sizes, or else an error.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from compare import TOLERANCE, relative_error
from operator_cases.case import Case, Sizes
from operator_cases.model import draw, model_of, nodes_of, without_weights
from operator_timings import costly, sweep

ROUNDS = 3
LEAST_RUNS = 3


class Failure(Exception):
    """An operator gave no result, or a wrong one."""


@dataclass
class Job:
    """A case at one size, in a folder of its own."""

    program: Path
    folder: Path
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def write(self, case: Case, sizes: Sizes) -> None:
        arrays = draw(case, "float32", sizes, 0)
        self.inputs = without_weights(case, arrays)
        self.folder.mkdir()
        model = model_of(case, nodes_of(case), arrays, is_symbolic=False)
        onnx.save(model, self.folder / "model.onnx")
        np.savez(self.folder / "inputs.npz", allow_pickle=False, **self.inputs)

    def streamloom(self, verb: str, *options: str) -> str:
        command = [str(self.program), verb, "model.onnx", "--inputs=inputs.npz", "--backend=cpu"]
        command += options
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Failure(done.stderr.strip())
        return done.stdout

    def peer(self) -> onnxruntime.InferenceSession:
        """A session's threads spin after each run, so none is kept while Streamloom is timed."""
        return onnxruntime.InferenceSession(self.folder / "model.onnx")

    def check(self, tolerance: float) -> None:
        self.streamloom("run", "--output=outputs.npz")
        actual = np.load(self.folder / "outputs.npz")
        peer = self.peer()
        for output, expected in zip(peer.get_outputs(), peer.run(None, self.inputs), strict=True):
            error = relative_error(output.name, actual[output.name], expected)
            if not error <= tolerance:
                raise Failure(f"`{output.name}` has a relative L2 error of {error:.2e}")

    def time(self, seconds: float) -> None:
        report = json.loads(self.streamloom("bench", "--json", f"--seconds={seconds}"))
        self.ours.append(report["median_ms"])
        self.peak_bytes = report["peak_device_bytes"]
        peer = self.peer()
        peer.run(None, self.inputs)
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < LEAST_RUNS or time.perf_counter() < deadline:
            start = time.perf_counter()
            peer.run(None, self.inputs)
            times.append(time.perf_counter() - start)
        self.theirs.append(1e3 * statistics.median(times))

    def figures(self) -> dict[str, float]:
        return {
            "ms": statistics.median(self.ours),
            "peer_ms": statistics.median(self.theirs),
            "peak_bytes": self.peak_bytes,
        }


def measure(program: Path, case: Case, seconds: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        jobs = {size: Job(program, Path(scratch, size)) for size in ["usual", "large"]}
        try:
            for job, sizes in zip(jobs.values(), case.runs, strict=True):
                job.write(case, sizes)
                job.check(max(TOLERANCE, case.tolerances["float32"]))
            for job in list(jobs.values()) * ROUNDS:
                job.time(seconds)
        except Failure as failure:
            return {"error": str(failure)}
        return {size: job.figures() for size, job in jobs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the `streamloom` command")
    parser.add_argument("operators", nargs="*", help="only these; all by default")
    parser.add_argument("--seconds", type=float, default=0.05, help="the length of a round")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    rows = []
    for case in costly.CASES + sweep.CASES:
        if arguments.operators and case.operator not in arguments.operators:
            continue
        print(f"Timing {case.name}", file=sys.stderr)
        figures = measure(arguments.program.resolve(), case, arguments.seconds)
        rows.append({"name": case.name, "is_costly": case in costly.CASES} | figures)
    print(json.dumps({"peer": f"ONNX Runtime {onnxruntime.__version__}", "rows": rows}))


if __name__ == "__main__":
    main()
