"""RotaryEmbedding, and the tables that it shares with GroupQueryAttention."""

from dataclasses import replace
from typing import Any

import numpy as np

from operator_cases.case import Case, Input, Refusal, given, integers, noise, weight

RUNS = [{"batch": 2, "len": 5}, {"batch": 3, "len": 1}]
X = noise("batch len 48")
BY_HEAD = noise("batch 3 len 16")
POSITIONS = integers("batch len", 0, 40, np.int64)


def tables(pairs: int, rows: int = 40) -> list[Input]:
    """The cosines and the sines."""
    angles = np.outer(np.arange(rows), 100.0 ** -(np.arange(pairs) / pairs))
    return [weight(given(np.cos(angles))), weight(given(np.sin(angles)))]


def rotary(name: str, x: Input, positions: Input, pairs: int = 8, **attributes: Any) -> Case:
    return Case(name, "RotaryEmbedding", [x, positions, *tables(pairs)], attributes, runs=RUNS)


CASES = [
    rotary("heads_from_the_tables", X, POSITIONS),
    rotary("interleaved", X, POSITIONS, interleaved=1, num_heads=3),
    rotary("by_head", BY_HEAD, POSITIONS, scale=2.0),
    rotary("by_head_interleaved", BY_HEAD, POSITIONS, interleaved=1),
    rotary("from_an_offset", X, integers("1", 1, 30, np.int64), is_packed_batching=0),
    rotary("from_a_scalar", X, given(7, np.int64)),
    rotary("partial", X, POSITIONS, 3, num_heads=3, rotary_embedding_dim=6),
    rotary(
        "partial_interleaved",
        BY_HEAD,
        POSITIONS,
        2,
        num_heads=3,
        rotary_embedding_dim=4,
        interleaved=1,
    ),
    Case(
        "long_tables",
        "RotaryEmbedding",
        [X, POSITIONS, *tables(8, rows=4096)],
        runs=RUNS,
        arena_limit=8192,
    ),
    replace(
        rotary("packed_batch", X, POSITIONS, is_packed_batching=1),
        refusal=Refusal("Unsupported", "`is_packed_batching`"),
    ),
    replace(
        rotary("too_few_angles", X, POSITIONS, 4, num_heads=3),
        refusal=Refusal("Invalid", "each pair of features must have one angle"),
    ),
    replace(
        rotary("beyond_the_tables", X, given([38], np.int64)),
        refusal=Refusal("Invalid", "out of range"),
    ),
    replace(
        rotary("before_the_tables", X, given([-1], np.int64)),
        refusal=Refusal("Invalid", "out of range"),
    ),
]
