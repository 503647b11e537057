#!/usr/bin/env python3
"""Check and time Streamloom on this machine's GPUs, and write one report.

The exit status is 0 if all that ran passed, 1 if something failed, and 3 if time ran out.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from report import Report
from steps import FAILED, PASSED, Outcome, Runner

KIT = Path(__file__).resolve().parent
STREAMLOOM = KIT / "streamloom"
SUITES = ("conformance", "kernels")
MODELS = ("minilm", "resnet18", "googlenet", "inception_v3", "cellnet", "chain1000")
PRECISIONS = ("tf32", "f16")
SANITIZED = (("memcheck", "conformance"), ("memcheck", "kernels"), ("racecheck", "kernels"))
# The share of the time limit by which the tests, and then the models, must be over. The sanitizer
# has the rest.
TESTS_END, MODELS_END = 0.3, 0.85


@dataclass(frozen=True)
class Device:
    backend: str
    name: str

    @property
    def is_gpu(self) -> bool:
        stand_in = self.name.startswith("Emulated") or self.name.endswith("a software device")
        return not stand_in and self.backend != "cpu"

    @property
    def title(self) -> str:
        return f"{self.backend}: {self.name}" + ("" if self.is_gpu else " (not GPU speeds)")


def find_devices(runner: Runner, report: Report, backends: Sequence[str] | None) -> list[Device]:
    """The first device of each backend. A backend that was asked for by name must have one."""
    listing = runner.run("devices", [STREAMLOOM, "devices"], until=TESTS_END, share=0.5)
    report.add(listing)
    report.facts += listing.stdout.splitlines()
    found = dict(re.findall(r"^(\w+) +0 +(.*)$", listing.stdout, re.MULTILINE))
    absent = dict(re.findall(r"^(\w+) +none: (.*)$", listing.stdout, re.MULTILINE))
    wanted = backends or [backend for backend in (*found, *absent) if backend != "cpu"]
    for backend in wanted:
        if backend in found:
            continue
        why = absent.get(backend, "there is no such backend")
        if backends:
            report.add(Outcome(backend, FAILED, note=why))
        else:
            report.skip(f"The {backend} backend", why)
    devices = [Device(backend, found[backend]) for backend in wanted if backend in found]
    if not devices:
        report.add(Outcome("a device to check", FAILED, note="none was found"))
    return devices


def run_suite(
    runner: Runner, suite: str, device: Device, until: float, share: float, tool: Sequence[str] = ()
) -> Outcome:
    backend = device.backend
    name = f"{suite} tests on {backend}" + (f", under {tool[-1]}" if tool else "")
    command = [*tool, KIT / suite, "--color=never", f"{backend}::"]
    variables = {"STREAMLOOM_TEST_REQUIRE": backend, "STREAMLOOM_TEST_REPLAY": "1"}
    # The slow cases are quick on a GPU, unless it is instrumented.
    variables["STREAMLOOM_TEST_FULL"] = "1" if device.is_gpu and not tool else "0"
    outcome = runner.run(name, command, until, share, variables)
    passed, failed, ignored = (
        len(re.findall(rf"^test .* \.\.\. {verdict}$", outcome.stdout, re.MULTILINE))
        for verdict in ("ok", "FAILED", "ignored")
    )
    outcome.note = f"{passed} passed, {failed} failed, {ignored} ignored"
    if failed or (outcome.verdict == PASSED and not passed):
        outcome.verdict = FAILED
    return outcome


def run_tests(runner: Runner, report: Report, devices: Sequence[Device]) -> None:
    steps = [(suite, device) for suite in SUITES for device in devices]
    for done, (suite, device) in enumerate(steps):
        report.add(run_suite(runner, suite, device, TESTS_END, 1.5 / (len(steps) - done)))


def run_sanitizer(runner: Runner, report: Report, devices: Sequence[Device]) -> None:
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    folders = [*os.get_exec_path(), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    if program is None:
        return report.skip("compute-sanitizer", "it is not installed")
    cuda = next((device for device in devices if device.backend == "cuda"), None)
    if cuda is None:
        return report.skip("compute-sanitizer", "no CUDA device was checked")
    for done, (tool, suite) in enumerate(SANITIZED):
        # Some tests make calls that are meant to fail.
        prefix = [program, "--error-exitcode=1", "--report-api-errors=no", "--tool", tool]
        outcome = run_suite(runner, suite, cuda, 1.0, 1 / (len(SANITIZED) - done), prefix)
        # A run that is cut short has no exit status to tell of what it found.
        if re.search(r"^=+ (Invalid|Error|Program hit)", outcome.stdout, re.MULTILINE):
            outcome.verdict = FAILED
        report.add(outcome)
    return None


def export(runner: Runner, report: Report, model: str, options: argparse.Namespace) -> bool:
    """Have PyTorch write a model with its inputs and outputs, and time it. Says whether it did."""
    command = [
        sys.executable,
        KIT / "reference.py",
        model,
        str(options.seconds),
        *options.precisions,
    ]
    outcome = runner.run(f"{model}: export and PyTorch", command, MODELS_END, 0.5)
    news = [json.loads(line) for line in outcome.stdout.splitlines() if line.startswith('{"')]
    for item in news:
        if "skipped" in item:
            report.skip(item["skipped"], item["why"])
        elif "median_ms" in item:
            report.time(item["device"], model, item["mode"], item["median_ms"])
    exported = any("exported" in item for item in news)
    if exported or outcome.verdict != PASSED:
        report.add(outcome)
    return exported


def measure(
    runner: Runner,
    report: Report,
    model: str,
    device: Device,
    options: argparse.Namespace,
    variant: str = "",
) -> None:
    """Check the outputs on one stream and on many, and time only what was right.

    A `variant` is `tuned` or a precision. It is timed only on many streams, with replay.
    """
    for streams in (options.streams,) if variant else (1, options.streams):
        label = "1 stream" if streams == 1 else f"{streams} streams"
        label += f", {variant}" if variant else ""
        name = f"{model} on {device.backend}, {label}"
        common = [f"{model}.onnx", f"--inputs={model}.inputs.npz", f"--streams={streams}"]
        common.append(f"--backend={device.backend}")
        outputs = f"{model}.{device.backend}.{streams}.npz"
        comparison = [sys.executable, KIT / "compare.py", outputs, f"{model}.expected.npz"]
        if variant in PRECISIONS:
            common.append(f"--precision={variant}")
            comparison.append("--rounded")
        elif variant:
            common.append("--tune")
        command = [STREAMLOOM, "run", *common, f"--output={outputs}"]
        outcome = runner.run(name, command, MODELS_END, 0.5)
        if refusal := re.search(r"cannot multiply in \w+ precision: (.*)", outcome.stderr):
            report.skip(f"`--precision {variant}`", refusal[1])
            return
        if outcome.verdict == PASSED:
            outcome = runner.run(name, comparison, MODELS_END, 0.5)
        modes: list[tuple[str, list[str]]] = [(label, ["--no-replay"]), (f"{label}, replayed", [])]
        for mode, flags in modes[bool(variant) :]:
            if outcome.verdict != PASSED:
                break
            command = [STREAMLOOM, "bench", *common, "--json", f"--seconds={options.seconds}"]
            outcome = runner.run(name, [*command, *flags], MODELS_END, 0.5)
            if outcome.verdict != PASSED:
                break
            figures = json.loads(outcome.stdout)
            if figures["replayed_runs"] != (0 if flags else figures["runs"]):
                outcome.verdict, outcome.note = FAILED, "it was not replayed as asked"
            else:
                report.time(device.title, model, mode, figures["median_ms"])
        report.add(outcome)


def run_models(
    runner: Runner, report: Report, devices: Sequence[Device], options: argparse.Namespace
) -> None:
    # The first backend is the best, so it gets every model before the next gets any.
    exported = []
    for model in options.models:
        if export(runner, report, model, options):
            exported.append(model)
            measure(runner, report, model, devices[0], options)
    for device in devices[1:]:
        for model in exported:
            measure(runner, report, model, device, options)
    # Tuning compiles every alternative, so it comes last.
    best = devices[0]
    tunes = best.is_gpu if options.tune is None else options.tune
    for variant in (*(options.precisions if best.backend == "cuda" else ()), *["tuned"] * tunes):
        for model in exported:
            measure(runner, report, model, best, options, variant)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("give a number above 0")
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="*", default=MODELS, choices=(*MODELS, "cell"), help="all but cell")
    add("--backends", nargs="+", metavar="NAME", help="every GPU backend that has a device")
    add("--streams", type=int, default=4, choices=range(2, 17), metavar="N", help="4")
    add("--precisions", nargs="*", default=PRECISIONS, choices=PRECISIONS, help="on CUDA; both")
    add("--tune", action=argparse.BooleanOptionalAction, help="time with --tune too; on a real GPU")
    add("--seconds", type=positive, default=0.5, metavar="S", help="for each timing; 0.5")
    add("--limit", type=positive, default=450, metavar="S", help="for everything; 450")
    add("--no-tests", action="store_true", help="only check and time the models")
    add("--report", type=Path, default=Path("report.md"), metavar="FILE", help="report.md")
    options = parser.parse_args()
    try:
        options.report.write_text("")
    except OSError as error:
        parser.error(f"cannot write the report: {error}")
    return options


def main() -> int:
    options, started = parse_arguments(), time.monotonic()
    build = (KIT / "build.txt").read_text().strip()
    report = Report(options.report, [build, platform.platform()])
    with tempfile.TemporaryDirectory(prefix="streamloom-kit-") as folder:
        runner = Runner(Path(folder), options.limit)
        if devices := find_devices(runner, report, options.backends):
            if options.no_tests:
                report.skip("The tests and compute-sanitizer", "`--no-tests` was given")
            else:
                run_tests(runner, report, devices)
            run_models(runner, report, devices, options)
            if not options.no_tests:
                run_sanitizer(runner, report, devices)
    status = report.finish(time.monotonic() - started)
    print(options.report.read_text(encoding="utf-8"))
    return status


if __name__ == "__main__":
    sys.exit(main())
