"""The report, in Markdown. It is written after every step, so an interrupted run leaves one too."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from steps import FAILED, OUT_OF_TIME, PASSED, Outcome

TAIL = 40


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]


class Report:
    def __init__(self, path: Path, facts: list[str]) -> None:
        self.path, self.facts = path, facts
        self.outcomes: list[Outcome] = []
        self.skipped: dict[str, str] = {}
        # By device, then model, then mode.
        self.times: dict[str, dict[str, dict[str, float]]] = {}

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self.write("**Unfinished**: the script has not reached its end.")

    def skip(self, what: str, why: str) -> None:
        self.skipped[what] = why

    def time(self, device: str, model: str, mode: str, median_ms: float) -> None:
        self.times.setdefault(device, {}).setdefault(model, {})[mode] = median_ms

    def finish(self, seconds: float) -> int:
        """Write the verdict, and return the exit status that goes with it."""
        passed, failed, late = (
            sum(outcome.verdict == verdict for outcome in self.outcomes)
            for verdict in (PASSED, FAILED, OUT_OF_TIME)
        )
        word, status = ("Failed", 1) if failed else ("Incomplete", 3) if late else ("Passed", 0)
        self.write(
            f"**{word}**: {passed} passed, {failed} failed, {late} out of time and "
            f"{len(self.skipped)} skipped, in {seconds:.0f} s."
        )
        return status

    def write(self, verdict: str) -> None:
        lines = ["# Streamloom GPU report", "", verdict, "", *(f"- {it}" for it in self.facts)]
        if self.skipped:
            lines += ["", "## Skipped", ""]
            lines += [f"- {what}: {why}" for what, why in self.skipped.items()]
        checks = [(outcome.name, outcome.verdict, outcome.note) for outcome in self.outcomes]
        lines += ["", "## Checks", "", *table(("Check", "Result", "Note"), checks)]
        if self.times:
            lines += ["", "## Times", ""]
            lines += ["Median milliseconds, host array to host array, in float32 unless marked."]
        for device, models in self.times.items():
            modes = list(dict.fromkeys(mode for times in models.values() for mode in times))
            rows = [
                [model, *(f"{times[mode]:.3f}" if mode in times else "" for mode in modes)]
                for model, times in models.items()
            ]
            lines += ["", f"### {device}", "", *table(("Model", *modes), rows)]
        for outcome in self.outcomes:
            logs = [log.strip().splitlines()[-TAIL:] for log in (outcome.stdout, outcome.stderr)]
            if outcome.verdict != PASSED and any(logs):
                lines += ["", f"## {outcome.verdict}: {outcome.name}", ""]
                lines += [f"    {line}" for log in logs for line in log]
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")
