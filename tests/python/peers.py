"""Time one model on ONNX Runtime, host array in to host array out, and print JSON.

The outputs are checked first, and a provider that is not available is an error.
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

from compare import require_close

WARM_UP_RUNS = 2
LEAST_RUNS = 3


def open_cpu(model: Path) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def open_webgpu(model: Path) -> onnxruntime.InferenceSession:
    import onnxruntime_ep_webgpu as plugin

    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    provider = plugin.get_ep_name()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider]
    if not devices:
        sys.exit("ONNX Runtime's WebGPU provider found no device")
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    session = onnxruntime.InferenceSession(model, options, enable_fallback=0)
    if session.get_providers()[0] != provider:
        sys.exit(f"ONNX Runtime chose {session.get_providers()} instead of {provider}")
    return session


PROVIDERS = {"cpu": open_cpu, "webgpu": open_webgpu}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("provider", choices=PROVIDERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", type=Path, required=True)
    parser.add_argument("--expected", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=1.0)
    arguments = parser.parse_args()

    onnxruntime.set_default_logger_severity(3)
    session = PROVIDERS[arguments.provider](arguments.model)
    inputs, expected = dict(np.load(arguments.inputs)), dict(np.load(arguments.expected))
    names = [output.name for output in session.get_outputs()]
    for _ in range(WARM_UP_RUNS):
        require_close(dict(zip(names, session.run(names, inputs), strict=True)), expected)

    times: list[float] = []
    deadline = time.perf_counter() + arguments.seconds
    while len(times) < LEAST_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        session.run(names, inputs)
        times.append(time.perf_counter() - start)

    result = {
        "device": f"ONNX Runtime {onnxruntime.__version__}, {session.get_providers()[0]}",
        "median_ms": 1e3 * statistics.median(times),
        "runs": len(times),
    }
    print(json.dumps(result), flush=True)
    # The WebGPU provider can hang while the interpreter shuts down.
    os._exit(0)


if __name__ == "__main__":
    main()
