"""The sizes of the decoders that are timed, all of Llama's design."""

from __future__ import annotations

from dataclasses import dataclass

HEAD_WIDTH = 64


@dataclass(frozen=True)
class Sizes:
    layers: int
    heads: int
    # The heads of keys and values.
    groups: int
    hidden: int
    vocabulary: int
    # The most tokens in the cache.
    context: int

    @property
    def width(self) -> int:
        return self.heads * HEAD_WIDTH

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of the weights. The embedding is also the last product's."""
        layer = {
            "attention_norm": (self.width,),
            "qkv": (self.width, (self.heads + 2 * self.groups) * HEAD_WIDTH),
            "out": (self.width, self.width),
            "mlp_norm": (self.width,),
            "gate": (self.width, self.hidden),
            "up": (self.width, self.hidden),
            "down": (self.hidden, self.width),
        }
        shapes = {f"{at}.{name}": it for at in range(self.layers) for name, it in layer.items()}
        return {**shapes, "norm": (self.width,), "embedding": (self.vocabulary, self.width)}


DECODERS = {
    # As SmolLM2-135M and Llama 3.2 1B are.
    "135M": Sizes(layers=30, heads=9, groups=3, hidden=1536, vocabulary=49152, context=512),
    "1B": Sizes(layers=16, heads=32, groups=8, hidden=8192, vocabulary=128256, context=512),
    # Small enough for the emulator.
    "tiny": Sizes(layers=2, heads=2, groups=1, hidden=128, vocabulary=256, context=16),
}
