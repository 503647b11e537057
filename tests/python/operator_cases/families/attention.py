"""Attention and MultiHeadAttention, with 2 heads of 8 features."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from operator_cases.case import Case, Input, Refusal, Sizes, derived, integers, noise, weight

LOWEST = float(np.finfo(np.float32).min)


def step(batch: int, new: int, held: int = 0, keys: int | None = None) -> Sizes:
    sizes = {"batch": batch, "new": new, "held": held, "keys": keys or new}
    return sizes | {"total": held + sizes["keys"], "twice": 2 * batch, "thrice": 3 * batch + 2}


def ends(sizes: Sizes) -> list[int]:
    return [max(sizes["total"] - 2 * row, 1) for row in range(sizes["batch"])]


def bounds(sizes: Sizes) -> list[int]:
    return ends(sizes) + [end // 2 for end in ends(sizes)]


def ends_and_offsets(sizes: Sizes) -> list[int]:
    rows = range(sizes["batch"] + 1)
    return ends(sizes) + [row * sizes[axis] for axis in ["new", "total"] for row in rows]


def keeping_the_first(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> Any:
    """Without a key, a query's scores would be rounded to multiples of 1e-3 beside -10000."""
    mask = rng.integers(0, 2, shape).astype(np.int32)
    mask[..., 0] = 1
    return mask


def hiding_a_query(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> Any:
    bias = rng.normal(size=shape)
    bias[0, :, 0] = -np.inf
    return bias


RUNS = [step(2, 5), step(3, 7), step(1, 1)]
CACHED = [step(2, 3, 4), step(3, 1, 6), step(2, 5, 0)]
CROSS = [step(2, 3, keys=7), step(1, 1, keys=4)]
ENDS = derived("batch", ends)
KEPT = Input("batch total", keeping_the_first)
MASKS = {
    "ends": ENDS,
    "ends_and_offsets": derived("thrice", ends_and_offsets),
    "keys": KEPT,
    "queries": Input("batch new total", keeping_the_first),
}
LEFT_PADDED = derived("batch total", lambda s: [np.arange(s["total"]) >= 2] * s["batch"])
BIAS = noise("batch 2 new total")


def case(
    name: str,
    operator: str,
    inputs: Mapping[int, Input | None],
    runs: Sequence[Sizes],
    attributes: Mapping[str, Any],
) -> Case:
    listed = [inputs.get(position) for position in range(max(inputs) + 1)]
    return Case(name, operator, listed, {"num_heads": 2, **attributes}, runs=runs)


def attention(
    name: str, changes: Mapping[int, Input | None], runs: Sequence[Sizes] = RUNS, **attributes: Any
) -> Case:
    inputs = {0: noise("batch new 12"), 1: weight(noise("12 48", 0.2)), 2: weight(noise("48", 0.5))}
    return case(f"attention_{name}", "Attention", {**inputs, **changes}, runs, attributes)


def multi_head(
    name: str, changes: Mapping[int, Input | None], runs: Sequence[Sizes] = RUNS, **attributes: Any
) -> Case:
    inputs = {0: noise("batch new 16"), 1: noise("batch keys 16"), 2: noise("batch keys 16")}
    return case(f"multi_head_{name}", "MultiHeadAttention", {**inputs, **changes}, runs, attributes)


def refused(refused_case: Case, refusal: Refusal) -> Case:
    return replace(refused_case, refusal=refusal, float_types=["float32"])


def fused(long_case: Case) -> Case:
    """Its scores would take 512 KB as float32, and must never be stored."""
    return replace(long_case, runs=[step(1, 256)], arena_limit=200_000)


PAST = noise("2 batch 2 held 8")
ATTENTION = [
    attention("plain", {}),
    attention("scale", {}, scale=0.1),
    replace(
        attention("no_bias", {2: None}),
        stand_in="""width = Constant<value_ints = [48]>() zeros = ConstantOfShape(width)
        y0 = com.microsoft.Attention<num_heads = 2>(x0, x1, zeros)""",
    ),
    *(attention(f"mask_of_{name}", {3: mask}) for name, mask in MASKS.items()),
    attention("mask_of_bounds", {3: derived("twice", bounds)}),
    attention("mask_of_one_key", {3: integers("batch 1", 1, 2)}),
    attention("soft_mask", {3: integers("batch total", -1, 3)}, mask_filter_value=-1.5),
    attention("causal", {}, unidirectional=1),
    attention("causal_masked", {3: KEPT}, unidirectional=1),
    attention("causal_left_padded", {3: LEFT_PADDED}, unidirectional=1, mask_filter_value=LOWEST),
    attention("bias", {3: ENDS, 5: BIAS}),
    attention("shared_bias", {5: noise("1 1 new total")}, unidirectional=1),
    attention(
        "narrow_values",
        {1: weight(noise("12 40", 0.2)), 2: weight(noise("40"))},
        qkv_hidden_sizes=[16, 16, 8],
    ),
    replace(attention("present", {}), outputs=(0, 1)),
    replace(attention("past", {4: PAST}, CACHED), outputs=(0, 1)),
    replace(attention("causal_past", {3: KEPT, 4: PAST}, CACHED, unidirectional=1), outputs=(0, 1)),
    fused(attention("long", {3: ENDS})),
    fused(attention("long_causal", {3: KEPT, 5: weight(noise("1 1 256 256"))}, unidirectional=1)),
    refused(attention("rotary", {}, do_rotary=1), Refusal("Unsupported", "`do_rotary`")),
    refused(
        attention("shared_buffer", {}, past_present_share_buffer=1),
        Refusal("Unsupported", "`past_present_share_buffer`"),
    ),
    refused(
        attention("mask_of_four_axes", {3: integers("batch 1 new new", 0, 2)}),
        Refusal("Unsupported", "a mask of 4 axes"),
    ),
    refused(
        attention("mask_of_no_form", {3: integers("5", 0, 2)}),
        Refusal("Invalid", "a mask of one axis"),
    ),
    refused(
        attention("uneven_heads", {}, num_heads=3), Refusal("Invalid", "divide into the heads")
    ),
]

CACHE = dict.fromkeys([6, 7], noise("batch 2 held 8"))
BY_HEAD = dict.fromkeys([1, 2], noise("batch 2 keys 8"))
BIASES = {3: weight(noise("48"))}
JOIN = "joined = Constant<value_ints = [0, 0, -1]>()"
MULTI_HEAD = [
    multi_head("plain", {}),
    multi_head("biases", BIASES, scale=0.2),
    multi_head("cross", BIASES, CROSS),
    multi_head("wide_values", {2: noise("batch keys 24"), 3: weight(noise("56"))}, CROSS),
    multi_head("by_head", BY_HEAD, CROSS),
    multi_head("by_head_biases", BY_HEAD | BIASES, CROSS),
    *(multi_head(f"mask_of_{name}", {4: mask}, CROSS) for name, mask in MASKS.items()),
    multi_head("soft_mask", {4: KEPT}, mask_filter_value=-1.5),
    multi_head("bias", {4: KEPT, 5: BIAS}, CROSS),
    multi_head("bias_hides_a_query", {5: Input("batch 1 new total", hiding_a_query)}),
    multi_head("causal", {}, unidirectional=1),
    multi_head("causal_single_query", {}, [step(2, 1, keys=4)], unidirectional=1),
    replace(multi_head("present", BIASES, CROSS), outputs=(0, 1, 2)),
    replace(multi_head("past", CACHE | BIASES, CACHED), outputs=(0, 1, 2)),
    replace(
        multi_head("causal_past", CACHE | {4: KEPT, 5: BIAS}, CACHED, unidirectional=1),
        outputs=(0, 1, 2),
    ),
    replace(
        multi_head("packed", {0: noise("batch new 2 3 8"), 1: None, 2: None, **BIASES}),
        stand_in=f"""{JOIN} q, k, v = Split<axis = 3, num_outputs = 3>(x0)
        jq = Reshape(q, joined) jk = Reshape(k, joined) jv = Reshape(v, joined)
        y0 = com.microsoft.MultiHeadAttention<num_heads = 2>(jq, jk, jv, x3)""",
    ),
    replace(
        multi_head("packed_keys", {1: noise("batch keys 2 2 8"), 2: None}, CROSS),
        stand_in=f"""{JOIN} k, v = Split<axis = 3, num_outputs = 2>(x1)
        jk = Reshape(k, joined) jv = Reshape(v, joined)
        y0 = com.microsoft.MultiHeadAttention<num_heads = 2>(x0, jk, jv)""",
    ),
    fused(multi_head("long", BIASES | {4: KEPT}, unidirectional=1)),
    refused(
        multi_head("shared_buffer", CACHE | {8: integers("1", 0, 1)}, CACHED),
        Refusal("Unsupported", "input 8"),
    ),
    refused(
        replace(multi_head("scores_out", {}), outputs=(0, 3)), Refusal("Unsupported", "output 3")
    ),
    refused(
        multi_head("causal_cross", {}, CROSS, unidirectional=1),
        Refusal("Invalid", "`unidirectional` needs"),
    ),
]

CASES = [*ATTENTION, *MULTI_HEAD]
