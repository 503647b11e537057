"""The card's ceilings, each kernel's time beside its floor, and the cost model's error."""

from __future__ import annotations

import json
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import nsight
from cases import Case, export, half_cases
from contestant import Contestant, bench, check, launch_variants
from machine import find_nvidia_tool
from report import Cell, Table
from steps import UNFINISHED
from visit import Visit

# A thousand tiny kernels in a row, whose time is all overhead.
CHAIN = Case("chain1000", "f32", 1)

BANDWIDTH = "copy on the device, GB/s"

CARD = Table("The card", "Measured here. A copy counts the bytes that it reads and writes.")
TOTALS = Table(
    "Whole runs",
    "Microseconds on one stream. `run` is from host to host, as a replay. `kernels` adds up their "
    "times between events, which overstate short kernels. The model of a run includes its copies.",
)
KERNELS_NOTE = (
    "Microseconds, in the order of launch. The floor is the largest of the operations over the "
    "float16 product rate, the bytes over the bandwidth, and the cost of a graph node. Data that "
    "is in the cache can beat it. The model's times are rounded to whole microseconds."
)


@dataclass(frozen=True)
class Ceilings:
    flops_per_us: float
    bytes_per_us: float
    node_us: float

    def floor(self, flops: float, size: float) -> tuple[float, str]:
        """The least time for a kernel, and what sets it."""
        return max(
            (flops / self.flops_per_us, "products"),
            (size / self.bytes_per_us, "memory"),
            (self.node_us, "launch"),
        )


def run(visit: Visit) -> None:
    device = visit.devices[0]
    cases = export(visit, [*half_cases(visit), CHAIN])
    ceilings = visit.guarded(measure_card, visit) if CHAIN in cases else None
    contestants = [Contestant(case, device, "1 stream") for case in cases if case != CHAIN]
    right = visit.side_by_side(partial(check, visit), contestants)
    launches = visit.one_by_one(partial(profile, visit, ceilings), right)
    if ncu := find_nvidia_tool(visit, "ncu"):
        visit.one_by_one(lambda it: add_counters(visit, ncu, it, launches[it]), launches)


def card_figures(visit: Visit) -> dict[str, float]:
    """What PyTorch measures of the card, or nothing if it could not measure all."""
    outcome = visit.runner.run("measure the card", visit.script("card.py"), share=0.2)
    if not outcome.passed:
        outcome.verdict = UNFINISHED
        visit.report.check(outcome)
    figures = {}
    for message in outcome.messages():
        figures[message["what"]] = message["value"]
        visit.report.row(CARD, message["what"], {"value": message["value"], "by": message["by"]})
    return figures if outcome.passed else {}


def measure_card(visit: Visit) -> Ceilings | None:
    figures = card_figures(visit)
    device = visit.devices[0]
    for variant in launch_variants(device):
        chain = Contestant(CHAIN, device, variant)
        times = bench(visit, chain) if check(visit, chain) else None
        if times:
            what = f"graph node, us ({variant})"
            figures[what] = times["median_ms"] * 1e3 / times["kernels"]
            by = f"Streamloom's chain1000 on {device.name}"
            visit.report.row(CARD, what, {"value": figures[what], "by": by})

    node_costs = [value for what, value in figures.items() if what.startswith("graph node")]
    if not (BANDWIDTH in figures and node_costs):
        return None
    return Ceilings(
        flops_per_us=figures["float16 product, TFLOP/s"] * 1e6,
        bytes_per_us=figures[BANDWIDTH] * 1e3,
        node_us=min(node_costs),
    )


def kernel_table(contestant: Contestant) -> Table:
    return Table(f"Kernels of {contestant.case}", KERNELS_NOTE)


def profile(visit: Visit, ceilings: Ceilings | None, contestant: Contestant) -> list[str] | None:
    """Fill in the tables for one case, and return the names of its rows, one for each launch."""
    trace, saved, dot = (
        visit.runner.folder / f"{contestant.stem}.{ending}"
        for ending in ("trace.json", "profile.json", "dot")
    )
    times = bench(visit, contestant, [f"--trace={trace}", f"--save-profile={saved}"])
    if times is None:
        return None
    command = [*contestant.command(visit, "plan"), "--json", f"--dot={dot}"]
    plan = visit.runner.run(f"{contestant}: plan", command, share=0.1)
    if not plan.passed:
        visit.report.check(plan)
        return None

    sizes = defaultdict(list)
    for kernel in json.loads(saved.read_text(encoding="utf-8"))["kernels"]:
        sizes[kernel["label"]].append(kernel)
    events = json.loads(trace.read_text(encoding="utf-8"))["traceEvents"]
    # The trace and the drawing both list the plan's kernels and copies, in the plan's order.
    spans = [event for event in events if event["ph"] == "X"]
    modelled = modelled_times(dot.read_text(encoding="utf-8"))
    launches = [(span, modelled[at]) for at, span in enumerate(spans) if at in modelled]
    launches.sort(key=lambda launch: launch[0]["ts"])

    rows = {}
    floors = []
    for number, (span, modelled_us) in enumerate(launches, 1):
        # Launches may share a label. The profile has this same run's time for each of its sizes.
        kernel = min(sizes[span["name"]], key=lambda it: abs(it["time_us"] - span["dur"]))
        cells: dict[str, Cell] = {
            "MFLOP": kernel["flops"] / 1e6,
            "MB": kernel["bytes"] / 1e6,
            "time": span["dur"],
            "model": modelled_us,
        }
        if ceilings:
            floor_us, cause = ceilings.floor(kernel["flops"], kernel["bytes"])
            floors.append(floor_us)
            cells |= {"floor": floor_us, "set by": cause, "time / floor": span["dur"] / floor_us}
        rows[f"{number} {span['name']}"] = cells
    visit.report.rows(kernel_table(contestant), rows)

    run_us = times["median_ms"] * 1e3
    run_model_us = json.loads(plan.stdout)["makespan_us"]
    # As factors of 1 or more, so that errors in opposite directions do not cancel.
    pairs = [(span["dur"], model) for span, model in launches if span["dur"] and model]
    errors = [max(pair) / min(pair) for pair in pairs]
    totals: dict[str, Cell] = {
        "run": run_us,
        "its model": run_model_us,
        "model / run": run_model_us / run_us,
        "kernels": sum(span["dur"] for span, _ in launches),
        "their floors": sum(floors) if floors else "",
        "median factor by which a kernel's model is off": statistics.median(errors),
        "largest factor": max(errors),
    }
    visit.report.row(TOTALS, str(contestant.case), totals)
    return list(rows)


def modelled_times(dot: str) -> dict[int, float]:
    """Each kernel's microseconds in a drawing of a plan, by its place among the plan's tasks."""
    boxes = re.findall(r'^  t(\d+) \[label=".*, ([\d.]+) (\S+)", shape=box', dot, re.MULTILINE)
    return {int(task): float(time) * (1e3 if unit == "ms" else 1) for task, time, unit in boxes}


def add_counters(visit: Visit, ncu: str, contestant: Contestant, rows: list[str]) -> None:
    command = [ncu, *nsight.OPTIONS, *contestant.command(visit, "run")]
    outcome = visit.runner.run(f"{contestant}: ncu", command, share=0.2)
    launches = nsight.read_launches(outcome.stdout)
    refusal = re.search(r"^==ERROR== (.*)", outcome.stdout + outcome.stderr, re.MULTILINE)
    if refusal and not launches:
        # Many machines keep their counters from users.
        visit.report.skip("ncu", refusal[1])
        return
    visit.report.check(outcome)
    if len(launches) == len(rows):
        visit.report.rows(kernel_table(contestant), dict(zip(rows, launches)))
    else:
        note = "These do not pair up with the plan's launches: a call of cuBLAS can make several."
        numbered = {str(number): cells for number, cells in enumerate(launches, 1)}
        visit.report.rows(Table(f"ncu on {contestant.case}", note), numbered)
