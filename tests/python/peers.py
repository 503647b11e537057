"""Time one model on another runtime, host array in to host array out, and print JSON.

The outputs are checked first, and a device that is not available is an error. With `--seconds 0`,
only the first result is timed.
"""

import argparse
import hashlib
import importlib.resources
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from compare import require_close

LEAST_RUNS = 3

Arrays = dict[str, NDArray[Any]]
Run = Callable[[], Arrays]
# Opens the device and loads the model, and gives the device's name with the way to run it.
Load = Callable[[], tuple[str, Run]]


@dataclass
class Job:
    model: Path
    inputs: Arrays
    expected: Arrays
    scratch: Path


def runner(session: onnxruntime.InferenceSession, job: Job) -> tuple[str, Run]:
    names = [output.name for output in session.get_outputs()]
    device = f"ONNX Runtime {onnxruntime.__version__}, {session.get_providers()[0]}"
    return device, lambda: dict(zip(names, session.run(names, job.inputs), strict=True))


def ort_cpu(job: Job) -> Load:
    providers = ["CPUExecutionProvider"]
    return lambda: runner(onnxruntime.InferenceSession(job.model, providers=providers), job)


def ort_webgpu(job: Job) -> Load:
    import onnxruntime_ep_webgpu as plugin

    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    provider = plugin.get_ep_name()

    def load() -> tuple[str, Run]:
        devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider]
        if not devices:
            sys.exit("ONNX Runtime's WebGPU provider found no device")
        options = onnxruntime.SessionOptions()
        options.add_provider_for_devices(devices[:1], {})
        session = onnxruntime.InferenceSession(job.model, options, enable_fallback=0)
        if session.get_providers()[0] != provider:
            sys.exit(f"ONNX Runtime chose {session.get_providers()} instead of {provider}")
        return runner(session, job)

    return load


def convert(job: Job, version: str) -> Path:
    """The folder that holds the model in ncnn's format, with float32 weights."""
    folder = job.scratch / f"{version}-{hashlib.sha256(job.model.read_bytes()).hexdigest()[:16]}"
    if not folder.exists():
        draft = job.scratch / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        (draft / "model.onnx").symlink_to(job.model.resolve())
        command = [str(importlib.resources.files("pnnx") / "pnnx"), "model.onnx", "fp16=0"]
        done = subprocess.run(command, cwd=draft, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"pnnx cannot convert {job.model}:\n{done.stderr}")
        draft.rename(folder)
    return folder


def ncnn_vulkan(job: Job) -> Load:
    """For a model with one input and one output, and a batch of one, which ncnn leaves implicit."""
    import ncnn

    folder = convert(job, ncnn.__version__)
    (image,), ((name, expected),) = job.inputs.values(), job.expected.items()

    def load() -> tuple[str, Run]:
        if ncnn.get_gpu_count() == 0:
            sys.exit("ncnn found no Vulkan device")
        net = ncnn.Net()
        net.opt.use_vulkan_compute = True
        for option in dir(net.opt):
            if option.startswith(("use_fp16", "use_bf16")):
                setattr(net.opt, option, False)
        stem = folder / "model.ncnn"
        if net.load_param(f"{stem}.param") != 0 or net.load_model(f"{stem}.bin") != 0:
            sys.exit(f"ncnn cannot load {stem}.param")
        if not net.opt.use_vulkan_compute:
            sys.exit("ncnn fell back to the CPU")

        def run() -> Arrays:
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(image[0]).clone())
                status, output = extractor.extract("out0")
                if status != 0:
                    sys.exit(f"ncnn failed with status {status}")
                return {name: np.array(output).reshape(expected.shape)}

        return f"ncnn {ncnn.__version__}, {ncnn.get_gpu_info(0).device_name()}", run

    return load


PEERS = {"cpu": ort_cpu, "webgpu": ort_webgpu, "ncnn": ncnn_vulkan}


def median_ms(run: Run, expected: Arrays, seconds: float) -> float:
    """A median, so that a second run that still warms up does not count."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < LEAST_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        outputs = run()
        times.append(time.perf_counter() - start)
    require_close(outputs, expected)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", type=Path, required=True)
    parser.add_argument("--expected", type=Path, required=True)
    parser.add_argument("--scratch", type=Path, required=True, help="for converted models")
    parser.add_argument("--seconds", type=float, default=1.0)
    arguments = parser.parse_args()

    # Standard output is for the result, whatever a library prints.
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    onnxruntime.set_default_logger_severity(3)
    inputs, expected = dict(np.load(arguments.inputs)), dict(np.load(arguments.expected))
    load = PEERS[arguments.peer](Job(arguments.model, inputs, expected, arguments.scratch))

    device, run = load()
    outputs = run()
    result: dict[str, str | float] = {"device": device}
    require_close(outputs, expected)
    if arguments.seconds > 0:
        result["median_ms"] = median_ms(run, expected, arguments.seconds)
    print(json.dumps(result), file=results, flush=True)
    # The WebGPU provider can hang while the interpreter shuts down.
    os._exit(0)


if __name__ == "__main__":
    main()
