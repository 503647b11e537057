#!/usr/bin/env python3
"""Check and time Streamloom on this machine's GPU, and write what is found to a folder.

The exit status is 0 if all that ran passed, 1 if something failed, and 3 if an answer is missing.
"""

from __future__ import annotations

import argparse
import math
import signal
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cases import LARGE_BATCHES
from machine import find_devices, record_versions
from parts import decoding, float32, packed, profile, sanitizer, tests, timings, tuning
from report import Report
from steps import FAILED, UNFINISHED, Runner
from visit import KIT, Visit

# The most valuable first.
PARTS: dict[str, Callable[[Visit], None]] = {
    "tests": tests.run,
    "timings": timings.run,
    "decoding": decoding.run,
    "packed": packed.run,
    "tuning": tuning.run,
    "profile": profile.run,
    "sanitizer": sanitizer.run,
    "float32": float32.run,
}


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("give a number above 0")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="where report.md, results.json and log.txt go")
    add("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)}; all by default")
    add("--models", nargs="+", choices=LARGE_BATCHES, help="in place of each part's own")
    add("--backends", nargs="+", metavar="NAME", help="every GPU backend that has a device")
    add(
        "--compile",
        choices=("default", "max-autotune", "off"),
        default="default",
        help="the mode of torch.compile; default",
    )
    add("--sample", type=count, metavar="N", help="run only N tests of each suite")
    add("--seconds", type=positive, default=0.5, metavar="S", help="for each timing; 0.5")
    add("--limit", type=positive, default=510, metavar="S", help="for each part; 510")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part `{unknown[0]}`; there are {', '.join(PARTS)}")
    if str(options.folder) in PARTS:
        parser.error(f"name a folder before the part, or write ./{options.folder} for the folder")
    try:
        options.folder.mkdir(parents=True, exist_ok=True)
        (options.folder / "log.txt").touch()
    except OSError as error:
        parser.error(f"cannot write the results: {error}")
    return options


def unpack_programs(folder: Path) -> None:
    with tarfile.open(KIT / "programs.tar.xz", "r|xz") as archive:
        # Newer Pythons warn unless they are given a filter, and older ones have none.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)


def run_part(visit: Visit, part: str) -> str:
    started = time.monotonic()
    visit.runner.restart_clock()
    visit.runner.write_log(f"##### {part}, at {time.strftime('%Y-%m-%d %H:%M:%S %Z')}")
    visit.report.start(part)
    record_versions(visit)
    visit.devices = find_devices(visit)
    if visit.devices:
        visit.guarded(PARTS[part], visit)
    verdict = visit.report.finish(time.monotonic() - started)
    print(visit.report.summary(part), flush=True)
    return verdict


def main() -> int:
    options = parse_arguments()
    verdicts = []
    with tempfile.TemporaryDirectory(prefix="streamloom-kit-") as folder:
        runner = Runner(Path(folder), options.folder / "log.txt", options.limit)
        visit = Visit(options, runner, Report(options.folder))

        def interrupt(*_: object) -> None:
            # The programs are stopped as at the limit, so their output still reaches the log.
            runner.interrupted = True

        signal.signal(signal.SIGTERM, interrupt)
        signal.signal(signal.SIGINT, interrupt)
        unpack_programs(runner.folder)
        for part in options.parts or PARTS:
            verdicts.append(UNFINISHED if runner.interrupted else run_part(visit, part))
    print(f"The report is {options.folder / 'report.md'}")
    if FAILED in verdicts:
        return 1
    return 3 if UNFINISHED in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
