"""Run programs, each within its part of one time limit."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

PASSED, FAILED, OUT_OF_TIME = "passed", "FAILED", "out of time"


@dataclass
class Outcome:
    name: str
    verdict: str
    stdout: str = ""
    stderr: str = ""
    note: str = ""


class Runner:
    def __init__(self, folder: Path, limit: float) -> None:
        """Programs run in `folder`, and none runs beyond `limit` seconds from now."""
        self.folder, self.limit, self.started = folder, limit, time.monotonic()

    def run(
        self,
        name: str,
        command: Sequence[object],
        until: float,
        share: float,
        variables: Mapping[str, str] | None = None,
    ) -> Outcome:
        """Run for at most `share` of the time that is left before `until` of the limit is spent."""
        seconds = (self.started + until * self.limit - time.monotonic()) * min(share, 1)
        if seconds < 0.1:
            return Outcome(name, OUT_OF_TIME, note="not started")
        print(name, file=sys.stderr)
        environment = {**os.environ, "STREAMLOOM_CACHE_DIR": str(self.folder / "cache")}
        # Files, since a pipe would stay open for as long as any descendant lived.
        logs = [self.folder / "stdout", self.folder / "stderr"]
        with logs[0].open("wb") as stdout, logs[1].open("wb") as stderr:
            try:
                child = subprocess.Popen(
                    [str(word) for word in command],
                    cwd=self.folder,
                    env={**environment, **(variables or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            except OSError as error:
                return Outcome(name, FAILED, stderr=str(error), note="it could not start")
        status = finish(child, seconds)
        out, err = (log.read_text(encoding="utf-8", errors="replace") for log in logs)
        if status is None:
            return Outcome(name, OUT_OF_TIME, out, err)
        if status != 0:
            return Outcome(name, FAILED, out, f"{err}\nexit status {status}")
        return Outcome(name, PASSED, out, err)


def finish(child: subprocess.Popen[bytes], seconds: float) -> int | None:
    """The child's exit status, or None if it had to be stopped with all that it started."""
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.wait(seconds)
        return None
    finally:
        if child.returncode is None:
            os.killpg(child.pid, signal.SIGKILL)
            # A process that is stuck in a driver may not die at once.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)
