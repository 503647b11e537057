"""Generating text in float16, against PyTorch with a cache of fixed size."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass

from contestant import DEFAULT, REFUSAL, TIMES_PYTORCHS_ERROR, VARIANTS, launch_variants
from decoder_sizes import DECODERS
from parts.profile import BANDWIDTH, card_figures
from report import Cell, Table
from steps import FAILED, UNFINISHED
from visit import Visit

# The least that Streamloom's speed may be over PyTorch's, and its share of the card's bandwidth.
TARGET_SPEEDUP = 2.0
TARGET_SHARES = {"1B": 0.6}

DECODING = Table(
    "Decoding",
    "Tokens a second after the first, in float16. The bandwidth counts each weight once a token.",
)


@dataclass(frozen=True)
class Job:
    """A decoder, half of whose context is the prompt. The rest is generated."""

    name: str

    @property
    def options(self) -> list[str]:
        sizes = DECODERS[self.name]
        length = sizes.context // 2 + 1
        prompt = ",".join(str(7 * at % sizes.vocabulary) for at in range(length))
        return [f"--tokens={prompt}", f"--max-tokens={sizes.context - length}"]

    @property
    def weight_bytes(self) -> int:
        return 2 * sum(math.prod(shape) for shape in DECODERS[self.name].shapes().values())


def run(visit: Visit) -> None:
    device = visit.devices[0]
    jobs = [Job(name) for name in (("135M", "1B") if device.is_gpu else ("tiny",))]
    jobs = [job for job in jobs if export(visit, job)]
    bandwidth = card_figures(visit).get(BANDWIDTH) if jobs else None
    ours = {}
    for job in jobs:
        speeds = {it: time_streamloom(visit, job, it) for it in launch_variants(device)}
        visit.report.row(DECODING, job.name, {it: speed for it, speed in speeds.items() if speed})
        if speed := speeds[DEFAULT]:
            ours[job] = speed
            report_bandwidth(visit, job, speed, bandwidth)

    # Compiling takes longest, so every decoder has a rival before any has that one.
    compiled = [] if visit.options.compile == "off" else [f"compile-{visit.options.compile}"]
    theirs: dict[Job, float] = {}
    for mode in ["graph", *compiled]:
        for job, speed in ours.items():
            if rival := time_pytorch(visit, job, mode):
                theirs[job] = max(theirs.get(job, 0.0), rival["tokens_per_second"])
                cells: dict[str, Cell] = {f"PyTorch's {mode}": rival["tokens_per_second"]}
                speedup = cells["times faster"] = speed / theirs[job]
                if device.is_gpu and rival["is_gpu"]:
                    met = "met" if mode in compiled else "met, without torch.compile"
                    cells["target for speed"] = met if speedup >= TARGET_SPEEDUP else "missed"
                visit.report.row(DECODING, job.name, cells)


def export(visit: Visit, job: Job) -> bool:
    outcome = visit.runner.run(
        f"export {job.name}", visit.script("export_decoder.py", job.name), 0.2
    )
    for message in outcome.messages():
        visit.report.skip(job.name, message["missing"])
    if not outcome.passed:
        visit.report.check(outcome)
    return outcome.passed and not outcome.messages()


def time_streamloom(visit: Visit, job: Job, variant: str) -> float | None:
    """The tokens a second, if the tokens are right."""
    subject = f"{job.name} on {visit.devices[0].backend}, {variant}"
    options = [*job.options, f"--backend={visit.devices[0].backend}", *VARIANTS[variant]]
    command = [visit.program("streamloom"), "generate", f"{job.name}.onnx", "--json", *options]
    reports = []
    # The first run compiles the kernels, in the middle of its text too.
    for step in ("compile", "time"):
        outcome = visit.runner.run(f"{subject}: {step}", command, share=0.2)
        if refusal := REFUSAL.search(outcome.stderr):
            visit.report.skip(f"This device {refusal[1]}", refusal[2])
            return None
        if not outcome.passed:
            visit.report.check(outcome)
            return None
        reports.append(json.loads(outcome.stdout))

    picked = ",".join(map(str, reports[1]["tokens"]))
    command = visit.script("rival_decoder.py", job.name, *job.options, f"--picked={picked}")
    outcome = visit.runner.run(f"{subject}: judge the tokens", command, share=0.2)
    for errors in outcome.messages():
        allowed = TIMES_PYTORCHS_ERROR * errors["PyTorch's error"]
        # Negated, so that NaN fails.
        if not errors["shortfall"] <= allowed:
            outcome.verdict = FAILED
            outcome.note = (
                f"a logit is {errors['shortfall']:.2e} below the best, over {allowed:.2e}"
            )
    if reports[0]["tokens"] != reports[1]["tokens"]:
        outcome.verdict = FAILED
        outcome.note = "two runs gave different tokens"
    visit.report.check(outcome)
    return reports[1]["tokens_per_second"] if outcome.passed else None


def report_bandwidth(visit: Visit, job: Job, speed: float, bandwidth: float | None) -> None:
    rate = job.weight_bytes * speed / 1e9
    cells: dict[str, Cell] = {"GB/s": rate}
    if bandwidth:
        share = cells["of the card's bandwidth"] = rate / bandwidth
        if job.name in TARGET_SHARES:
            cells["target for bandwidth"] = "met" if share >= TARGET_SHARES[job.name] else "missed"
    visit.report.row(DECODING, job.name, cells)


def time_pytorch(visit: Visit, job: Job, mode: str) -> dict[str, float] | None:
    """That it fails is no fault of Streamloom's, but leaves a gap."""
    command = visit.script("rival_decoder.py", job.name, *job.options, f"--mode={mode}")
    outcome = visit.runner.run(f"{job.name}: time PyTorch's {mode}", command, share=0.4)
    if not outcome.passed:
        outcome.verdict = UNFINISHED
        visit.report.check(outcome)
        return None
    return outcome.messages()[-1]
