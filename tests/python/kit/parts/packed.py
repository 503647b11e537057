"""A 4-bit matrix-vector product, against the card's bandwidth."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from cases import HALF, Case
from contestant import Contestant, bench, check, launch_variants
from parts.profile import BANDWIDTH, card_figures
from report import Cell, Table
from visit import Visit

# The side of each matrix, and the products in a short chain and in a long one. On a GPU even the
# short one's weights are several times its cache. Any other device only rehearses.
ON_A_GPU = (4096, 24, 48)
ELSEWHERE = (256, 1, 9)

# The bytes for each weight: its code, and its share of the scale of a block of 32.
BYTES_PER_WEIGHT = {HALF: 1 / 2 + 2 / 32, "f32": 1 / 2 + 4 / 32}

PRODUCTS = Table(
    "4-bit matrix-vector products",
    "Each time is the difference between a long chain of products and a short one, so it has a "
    "launch in it and no copy. The bytes are the codes and their scales.",
)


def run(visit: Visit) -> None:
    device = visit.devices[0]
    side, few, many = ON_A_GPU if device.is_gpu else ELSEWHERE
    if not all(write_chain(visit, side, layers) for layers in (few, many)):
        return
    bandwidth = card_figures(visit).get(BANDWIDTH)

    def time_product(short: Contestant) -> None:
        long = replace(short, case=replace(short.case, model=chain_name(many)))
        if len(visit.side_by_side(partial(check, visit), [short, long])) < 2:
            return
        times = visit.one_by_one(partial(bench, visit), [short, long])
        if len(times) < 2:
            return
        each_us = (times[long]["median_ms"] - times[short]["median_ms"]) * 1e3 / (many - few)
        size = side * side * BYTES_PER_WEIGHT[short.case.precision]
        cells: dict[str, Cell] = {"MB": size / 1e6, "us": each_us}
        # Noise can hide the difference on a device that is busy with other work.
        if each_us > 0:
            speed = cells["GB/s"] = size / each_us / 1e3
            if bandwidth:
                cells["of the card's bandwidth"] = speed / bandwidth
        subject = f"{side} x {side}, {short.case.precision}, {short.variant}"
        visit.report.row(PRODUCTS, subject, cells)

    variants = [*launch_variants(device), "tuned"]
    cases = [Case(chain_name(few), precision, 1) for precision in BYTES_PER_WEIGHT]
    contestants = [Contestant(case, device, it) for it in variants for case in cases]
    visit.one_by_one(time_product, contestants)


def chain_name(layers: int) -> str:
    return f"packed{layers}"


def write_chain(visit: Visit, side: int, layers: int) -> bool:
    name = chain_name(layers)
    command = visit.script("export_packed.py", name, f"--side={side}", f"--layers={layers}")
    outcome = visit.runner.run(f"export {name}", command, share=0.3)
    for message in outcome.messages():
        visit.report.skip(name, message["missing"])
    if not outcome.passed:
        visit.report.check(outcome)
    return outcome.passed and not outcome.messages()
