"""`reference.py MODEL SECONDS [tf32] [f16]`: export a model here, and time it in PyTorch.

It prints a line of JSON for each thing that it does or skips.
"""

from __future__ import annotations

import importlib.util
import inspect
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

try:
    import numpy as np
    import torch
except (ImportError, OSError) as error:
    print(json.dumps({"skipped": "Every model", "why": f"they need PyTorch and NumPy: {error}"}))
    sys.exit()

from compare import require_close
from networks import NETWORKS

WARM_UP_RUNS = 5
FEWEST_RUNS = 3

Run = Callable[[], torch.Tensor]


def say(**news: object) -> None:
    print(json.dumps(news), flush=True)


def export(model: torch.nn.Module, x: torch.Tensor, path: str) -> None:
    """Use the TorchScript exporter, which serialises models itself."""
    if importlib.util.find_spec("onnx") is None:
        # It imports that package only to add ONNX Script functions, and these models have none.
        for name in ("", "torchscript_exporter."):
            try:
                module = importlib.import_module(f"torch.onnx._internal.{name}onnx_proto_utils")
            except ImportError:
                continue
            vars(module)["_add_onnxscript_fn"] = lambda model_bytes, _opsets: model_bytes
    options: dict[str, Any] = {"input_names": ["input"], "output_names": ["output"]}
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (x,), path, opset_version=17, **options)


def median_ms(run: Run, expected: torch.Tensor, seconds: float, rounded: bool = False) -> float:
    for _ in range(WARM_UP_RUNS):
        require_close({"output": run().numpy()}, {"output": expected.numpy()}, rounded)
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < FEWEST_RUNS or time.perf_counter() < end:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


def as_graph(model: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> Run:
    """Capture the model, after the warm-up on a side stream that capture needs."""
    static, side = x.cuda(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_RUNS):
            model(static)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output: torch.Tensor = model(static)

    def run() -> torch.Tensor:
        static.copy_(x)
        graph.replay()
        return output.cpu()

    return run


@torch.no_grad()
def main(name: str, seconds: float, precisions: list[str]) -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    try:
        model, x = NETWORKS[name]()
    except ImportError as error:
        return say(skipped=name, why=str(error))
    export(model.eval(), x, f"{name}.onnx")
    expected = model(x)
    np.savez(f"{name}.inputs.npz", input=x.numpy())
    np.savez(f"{name}.expected.npz", output=expected.numpy())
    say(exported=name)

    place = "cuda" if torch.cuda.is_available() else "cpu"
    hardware = torch.cuda.get_device_name() if place == "cuda" else "the CPU (not GPU speeds)"
    device = f"PyTorch {torch.__version__}: {hardware}"
    model.to(place)
    eager = median_ms(lambda: model(x.to(place)).cpu(), expected, seconds)
    say(device=device, mode="eager", median_ms=eager)
    if place == "cpu":
        return say(skipped="PyTorch's CUDA graphs", why="this PyTorch has no CUDA device")
    replayed = median_ms(as_graph(model, x), expected, seconds)
    say(device=device, mode="CUDA graph", median_ms=replayed)

    def in_float16(x: torch.Tensor) -> torch.Tensor:
        # Capture does not allow the cache of rounded weights.
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            output: torch.Tensor = model(x)
        return output.float()

    major, _ = torch.cuda.get_device_capability()
    if "f16" in precisions and major >= 7:
        replayed = median_ms(as_graph(in_float16, x), expected, seconds, rounded=True)
        say(device=device, mode="CUDA graph, f16", median_ms=replayed)
    if "tf32" in precisions and major >= 8:
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cudnn.allow_tf32 = True
        replayed = median_ms(as_graph(model, x), expected, seconds, rounded=True)
        say(device=device, mode="CUDA graph, tf32", median_ms=replayed)
    return None


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), sys.argv[3:])
