"""Judge the tokens that Streamloom picked for a decoder of decoder.py, or time PyTorch on it.

It prints a line of JSON for each result.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable

import torch

from decoder import Decoder, draw_weights
from decoder_sizes import DECODERS, Sizes
from forms import PLACE, allow_tf32
from rival import COMPILE_MODES, WARM_UP_RUNS


def judge(sizes: Sizes, prompt: list[int], picked: list[int]) -> dict[str, float]:
    """How far the worst pick's logit is below the best, and the largest error of float16's own.

    With seeded weights the best two are often closer than rounding, so equal tokens are too much
    to ask. Each pick is judged after the picks before it.
    """
    allow_tf32(False)
    weights = draw_weights(sizes)
    tokens = torch.tensor(prompt + picked[:-1], device=PLACE)
    positions = torch.arange(len(tokens), device=PLACE)
    exact, rounded = (
        Decoder(sizes, weights, dtype).logits(tokens, positions)[len(prompt) - 1 :].float()
        for dtype in (torch.float32, torch.float16)
    )
    own = exact.gather(1, torch.tensor(picked, device=PLACE)[:, None])[:, 0]
    shortfall = (exact.amax(1) - own).max()
    return {"shortfall": float(shortfall), "PyTorch's error": float((rounded - exact).abs().max())}


def captured(step: Callable[[], None]) -> Callable[[], None]:
    # Capture needs a warm-up on a side stream.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_RUNS):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def tokens_per_second(sizes: Sizes, mode: str, prompt: list[int], count: int) -> float:
    """Each step is one CUDA graph, which picks its token. The host reads each, to stream it."""
    decoder = Decoder(sizes, draw_weights(sizes), torch.float16)
    token = torch.zeros(1, dtype=torch.int64, device=PLACE)
    position = torch.zeros_like(token)

    def advance() -> None:
        token.copy_(decoder.logits(token, position).argmax(-1))
        position.add_(1)

    step: Callable[[], None] = advance
    if mode in COMPILE_MODES:
        step = torch.compile(step, mode=COMPILE_MODES[mode], dynamic=False)
    step()
    if PLACE == "cuda":
        step = captured(step)

    positions = torch.arange(len(prompt), device=PLACE)
    token.copy_(decoder.logits(torch.tensor(prompt, device=PLACE), positions)[-1:].argmax(-1))
    position.fill_(len(prompt))
    token.item()
    started = time.perf_counter()
    for _ in range(count - 1):
        step()
        token.item()
    return (count - 1) / (time.perf_counter() - started)


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=DECODERS)
    parser.add_argument("--tokens", type=numbers, required=True, help="the prompt")
    parser.add_argument("--picked", type=numbers, help="the tokens to judge")
    parser.add_argument("--mode", choices=("graph", *COMPILE_MODES), help="the way to time")
    parser.add_argument("--max-tokens", type=int, default=2)
    arguments = parser.parse_args()
    sizes = DECODERS[arguments.name]
    if arguments.picked:
        print(json.dumps(judge(sizes, arguments.tokens, arguments.picked)))
    if arguments.mode:
        speed = tokens_per_second(sizes, arguments.mode, arguments.tokens, arguments.max_tokens)
        print(json.dumps({"tokens_per_second": speed, "is_gpu": PLACE == "cuda"}))


if __name__ == "__main__":
    main()
