"""A decoder with seeded weights in PyTorch, whose cache has a fixed size."""

from __future__ import annotations

import torch
from torch.nn.functional import scaled_dot_product_attention, silu

from decoder_sizes import HEAD_WIDTH, Sizes
from forms import PLACE

# What ONNX Runtime's normalisation takes by default.
EPSILON = 1e-5

Weights = dict[str, torch.Tensor]


def draw_weights(sizes: Sizes) -> Weights:
    """In float16, with the tables of the rotation. Each product keeps a vector's length."""
    generator = torch.Generator(PLACE).manual_seed(0)
    weights = {}
    for name, shape in sizes.shapes().items():
        noise = torch.randn(shape, generator=generator, device=PLACE)
        depth = sizes.width if name == "embedding" else shape[0]
        weights[name] = (1 + noise / 4 if len(shape) == 1 else noise / depth**0.5).half()
    speeds = 1e4 ** (-torch.arange(0, HEAD_WIDTH, 2, device=PLACE) / HEAD_WIDTH)
    angles = torch.arange(sizes.context, device=PLACE)[:, None] * speeds
    return {**weights, "cos": angles.cos().half(), "sin": angles.sin().half()}


def normalized(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPSILON)).to(x.dtype) * scale


class Decoder:
    def __init__(self, sizes: Sizes, weights: Weights, dtype: torch.dtype) -> None:
        self.sizes = sizes
        self.weights = {name: weight.to(dtype) for name, weight in weights.items()}
        shape = (1, sizes.groups, sizes.context, HEAD_WIDTH)
        self.cache = [
            [torch.zeros(shape, dtype=dtype, device=PLACE) for _ in ("keys", "values")]
            for _ in range(sizes.layers)
        ]

    def logits(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Put the tokens in the cache at their positions, and give the logits after each."""
        weights = self.weights
        x = weights["embedding"][tokens]
        for at in range(self.sizes.layers):
            y = normalized(x, weights[f"{at}.attention_norm"]) @ weights[f"{at}.qkv"]
            x = x + self.attend(at, y, positions) @ weights[f"{at}.out"]
            y = normalized(x, weights[f"{at}.mlp_norm"])
            y = silu(y @ weights[f"{at}.gate"]) * (y @ weights[f"{at}.up"])
            x = x + y @ weights[f"{at}.down"]
        return normalized(x, weights["norm"]) @ weights["embedding"].T

    def attend(self, layer: int, qkv: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        sizes = self.sizes
        by_head = qkv.unflatten(-1, (-1, HEAD_WIDTH)).transpose(0, 1)[None]
        q, k, v = by_head.split([sizes.heads, sizes.groups, sizes.groups], dim=1)
        keys, values = self.cache[layer]
        keys[:, :, positions] = self.rotated(k, positions)
        values[:, :, positions] = v
        # The heads of a group count as further queries of its one head, so no key is repeated.
        q = self.rotated(q, positions).reshape(1, sizes.groups, -1, HEAD_WIDTH)
        is_seen = torch.arange(sizes.context, device=PLACE) <= positions[:, None]
        is_seen = is_seen.repeat(sizes.heads // sizes.groups, 1)
        y = scaled_dot_product_attention(q, keys, values, is_seen)
        return y.reshape(sizes.heads, -1, HEAD_WIDTH).transpose(0, 1).flatten(1)

    def rotated(self, x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        cos = self.weights["cos"][positions]
        sin = self.weights["sin"][positions]
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
