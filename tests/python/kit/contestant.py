"""Check and time Streamloom on one case, through its command line."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cases import HALF, Case
from report import Table
from steps import FAILED, Outcome
from visit import Device, Visit

FLOAT32_TOLERANCE = 1e-4
# Two right results that round in different places have errors of like size, but not equal ones.
TIMES_PYTORCHS_ERROR = 3

ERRORS = Table(
    "Errors",
    "Relative L2 errors against PyTorch in float64. PyTorch's own error is that of its float32 for "
    "`f32`, and otherwise that of its float16, which keeps as many bits as TF32.",
)

# What Streamloom says of an option that the device is too old for.
REFUSAL = re.compile(r"(cannot multiply in \w+ precision|cannot overlap launches): (.*)")

DEFAULT = "auto"
OVERLAPPED = "overlapped"
# The ways to run a case, by their names in the report.
VARIANTS = {
    DEFAULT: ["--streams=auto"],
    OVERLAPPED: ["--streams=auto", "--overlap-launches"],
    "1 stream": ["--streams=1"],
    "no replay": ["--streams=auto", "--no-replay"],
    "tuned": ["--streams=auto", "--tune"],
}


@dataclass(frozen=True)
class Contestant:
    case: Case
    device: Device
    variant: str = DEFAULT

    def __str__(self) -> str:
        return f"{self.case} on {self.device.backend}, {self.variant}"

    @property
    def stem(self) -> str:
        """The start of the names of its own files."""
        return re.sub(r"\W+", "-", str(self))

    @property
    def options(self) -> list[str]:
        precision = [] if self.case.precision == HALF else [f"--precision={self.case.precision}"]
        return [f"--backend={self.device.backend}", *precision, *VARIANTS[self.variant]]

    def command(self, visit: Visit, verb: str, inputs: str = "inputs.npz") -> list[object]:
        files = [self.case.onnx, f"--inputs={self.case.file(inputs)}"]
        return [visit.program("streamloom"), verb, *files, *self.options]


def launch_variants(device: Device) -> list[str]:
    """The default and, where the backend has them, overlapped launches."""
    return [DEFAULT, OVERLAPPED] if device.backend == "cuda" else [DEFAULT]


def check(visit: Visit, contestant: Contestant) -> Outcome | None:
    """Check a first run against PyTorch, and then replays. Returns that run, if all is right."""
    first = run_once(visit, contestant, "inputs.npz")
    if refusal := REFUSAL.search(first.stderr):
        visit.report.skip(f"This device {refusal[1]}", refusal[2])
        return None
    outcome = judge(visit, contestant) if first.passed else first
    if outcome.passed:
        outcome = check_replays(visit, contestant)
    if first.passed and outcome.verdict == FAILED:
        add_the_node(visit, contestant, outcome)
    visit.report.check(outcome)
    return first if outcome.passed else None


def add_the_node(visit: Visit, contestant: Contestant, failure: Outcome) -> None:
    """Add to a wrong result what `streamloom check` makes of it."""
    command = contestant.command(visit, "check")
    found = visit.runner.run(f"{contestant}: find the node", command, share=0.3)
    node = re.search(r"^node +(.*)", found.stdout, re.MULTILINE)
    otherwise = "finds no wrong node" if found.passed else f"did not finish ({found.note})"
    verdict = f"says that {node[1]}" if node else otherwise
    failure.note += f"; `streamloom check` {verdict}"
    failure.stdout += found.stdout


def run_once(visit: Visit, contestant: Contestant, inputs: str) -> Outcome:
    command = [*contestant.command(visit, "run", inputs), f"--output={contestant.stem}.{inputs}"]
    # The tuner logs the time of every candidate.
    tunes = "--tune" in contestant.options
    logging = {"RUST_LOG": "streamloom=warn,streamloom_executor=debug"} if tunes else {}
    return visit.runner.run(f"{contestant}: run on {inputs}", command, 0.3, logging)


def judge(visit: Visit, contestant: Contestant) -> Outcome:
    case = contestant.case
    files = [f"{contestant.stem}.inputs.npz", case.file("expected.npz")]
    outcome = visit.runner.run(f"{contestant}: error", visit.script("error.py", *files), share=0.1)
    if not outcome.passed:
        return outcome
    error = outcome.messages()[-1]["error"]
    theirs = json.loads((visit.runner.folder / case.file("errors.json")).read_text())
    own_error = theirs["float32" if case.precision == "f32" else "float16"]
    allowed = max(FLOAT32_TOLERANCE, TIMES_PYTORCHS_ERROR * own_error)
    cells = {"error": error, "PyTorch's error": own_error, "allowed": allowed}
    visit.report.row(ERRORS, str(contestant), cells)
    # Negated, so that NaN fails.
    if not error <= allowed:
        outcome.verdict = FAILED
        outcome.note = f"{error:.2e} is over {allowed:.2e}"
    return outcome


def check_replays(visit: Visit, contestant: Contestant) -> Outcome:
    """Replays must give what first runs gave.

    Two inputs take turns, so a kernel that starts too early finds the other's values.
    """
    other = run_once(visit, contestant, "other.npz")
    if not other.passed:
        return other
    # A race shows only now and then. The emulator finds it at once, and is slow.
    runs = 50 if contestant.device.is_gpu else 4
    arguments: list[object] = [contestant.stem, contestant.case.onnx, runs]
    for inputs in ("inputs.npz", "other.npz"):
        arguments += ["--pair", contestant.case.file(inputs), f"{contestant.stem}.{inputs}"]
    command = visit.script("data_sets.py", *arguments)
    written = visit.runner.run(f"{contestant}: write data sets", command, share=0.1)
    if not written.passed:
        return written
    command = [visit.program("streamloom"), "test", contestant.stem, *contestant.options]
    outcome = visit.runner.run(f"{contestant}: {runs} runs", command, share=0.2)
    if outcome.passed and "1 passed" not in outcome.stdout:
        outcome.verdict = FAILED
        outcome.note = "it was skipped"
    return outcome


def bench(
    visit: Visit, contestant: Contestant, extra: Sequence[str] = ()
) -> Mapping[str, Any] | None:
    """The figures of `streamloom bench`, unless it failed."""
    command = [*contestant.command(visit, "bench"), "--json", f"--seconds={visit.options.seconds}"]
    outcome = visit.runner.run(f"{contestant}: time", [*command, *extra], share=0.2)
    if outcome.passed:
        figures: dict[str, Any] = json.loads(outcome.stdout)
        replays = 0 if "--no-replay" in contestant.options else figures["runs"]
        if figures["replayed_runs"] == replays:
            return figures
        outcome.verdict = FAILED
        outcome.note = f"{figures['replayed_runs']} runs were replayed, not {replays}"
    visit.report.check(outcome)
    return None
