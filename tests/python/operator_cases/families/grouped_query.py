"""GroupQueryAttention, with 4 heads of 16 features, of which each 2 share their keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from operator_cases.case import Case, Input, Refusal, Sizes, derived, given, integers, noise, weight
from operator_cases.families.rotary import tables


def step(new: int, held: int, lengths: Sequence[int], total: int | None = None) -> Sizes:
    """`new` tokens after a cache of `held` positions. They bring the rows to `lengths`."""
    sizes = {"batch": len(lengths), "new": new, "held": held, "width": 16}
    return sizes | {"lengths": lengths, "total": total or held + new}


PROMPT = step(6, 0, [6, 6])
PADDED_PROMPT = step(7, 0, [7, 2, 4])
TOKEN = step(1, 9, [10])
UNEVEN_TOKEN = step(1, 9, [4, 10, 1])
CHUNK = step(4, 5, [9])
# In these the cache has room for more, and keeps its size.
ROOMY = [step(3, 12, [3, 2], 3), step(1, 12, [8, 5], 8), step(4, 12, [9], 9), step(1, 12, [12], 12)]
STEPS = [UNEVEN_TOKEN, PROMPT, PADDED_PROMPT, TOKEN, CHUNK, step(1, 0, [1]), *ROOMY]
# What a window shows to a padded query is not specified, and ONNX Runtime's kernels differ.
UNPADDED = [sizes for sizes in STEPS if min(sizes["lengths"]) >= sizes["new"]]

CACHE = noise("batch 2 held width")
INPUTS: Mapping[int, Input | None] = {
    0: noise("batch new 64"),
    1: noise("batch new 32"),
    2: noise("batch new 32"),
    3: CACHE,
    4: CACHE,
    5: derived("batch", lambda sizes: np.subtract(sizes["lengths"], 1)),
    6: derived("", lambda sizes: sizes["total"]),
}
PACKED = {0: noise("batch new 128"), 1: None, 2: None}
TABLES = dict(enumerate(tables(8), start=7))
BIAS = {10: noise("batch 4 new total")}
SINKS = {11: weight(noise("4"))}


def attention(
    name: str,
    changes: Mapping[int, Input | None] | None = None,
    runs: Sequence[Sizes] = STEPS,
    **attributes: Any,
) -> Case:
    inputs = {**INPUTS, **(changes or {})}
    return Case(
        name,
        "GroupQueryAttention",
        [inputs.get(position) for position in range(max(inputs) + 1)],
        {"num_heads": 4, "kv_num_heads": 2} | attributes,
        outputs=(0, 1, 2),
        runs=runs,
    )


def refused(case: Case, refusal: Refusal) -> Case:
    return replace(case, refusal=refusal, float_types=["float32"])


def hiding_a_query(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> Any:
    bias = rng.normal(size=shape)
    bias[0, :, 0] = -np.inf
    return bias


def long_prompt(name: str, changes: Mapping[int, Input | None], **attributes: Any) -> Case:
    """Its scores would take 1 MB as float32, and must never be stored."""
    total = {6: weight(given(256, np.int32))}
    inputs = {**PACKED, **dict(enumerate(tables(8, 4096), start=7)), **total, **changes}
    case = attention(name, inputs, [step(256, 0, [256])], do_rotary=1, **attributes)
    return replace(case, arena_limit=400_000)


HIDING = Input("batch 1 new total", hiding_a_query)
NORMS = {14: weight(noise("16")), 15: weight(noise("16"))}
NORMS_APART = """heads = Constant<value_ints = [0, 0, -1, 16]>()
    joined = Constant<value_ints = [0, 0, -1]>()
    q = Reshape(x0, heads) nq = SimplifiedLayerNormalization<epsilon = 0.5>(q, x14)
    k = Reshape(x1, heads) nk = SimplifiedLayerNormalization<epsilon = 0.25>(k, x15)
    jq = Reshape(nq, joined) jk = Reshape(nk, joined)
    y0, y1, y2 = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>
    (jq, jk, x2, x3, x4, x5, x6, x7, x8)"""
# ONNX Runtime's optimiser writes every default into the files that it saves.
DEFAULTS: Mapping[str, Any] = {
    "causal": 1,
    "k_quant_type": "NONE",
    "local_window_size": -1,
    "qk_norm_epsilon": 1e-6,
    "qk_output": 0,
    "scale": 0.0,
    "sliding_window_cache": 0,
    "smooth_softmax": -1,
    "softcap": 0.0,
    "v_quant_type": "NONE",
}
ONE_GROUP = {1: noise("batch new 16"), 2: noise("batch new 16")} | dict.fromkeys(
    [3, 4], noise("batch 1 held 16")
)

CASES = [
    attention("plain"),
    attention("defaults", **DEFAULTS),
    attention("packed", PACKED, scale=0.1),
    attention("one_group", ONE_GROUP, kv_num_heads=1),
    attention("no_groups", {0: noise("batch new 32")}, num_heads=2),
    attention("no_cache", {3: None, 4: None}, [PADDED_PROMPT, PROMPT]),
    replace(attention("no_present", {3: None, 4: None}, [PROMPT]), outputs=(0,)),
    attention("rotary", TABLES, do_rotary=1),
    attention("rotary_off", TABLES, do_rotary=0),
    attention("rotary_packed", {**PACKED, **TABLES}, do_rotary=1),
    attention("rotary_interleaved", TABLES, do_rotary=1, rotary_interleaved=1),
    attention(
        "rotary_partial",
        {**TABLES, **dict.fromkeys([3, 4], noise("batch 1 held 32"))},
        num_heads=2,
        kv_num_heads=1,
        do_rotary=1,
    ),
    attention("positions", {**TABLES, 9: integers("batch new", 0, 30, np.int64)}, do_rotary=1),
    attention("window", runs=UNPADDED, local_window_size=3),
    replace(attention("window_over_padding", local_window_size=3), float_types=["float32"]),
    attention("window_of_one", runs=UNPADDED, local_window_size=1),
    attention("not_causal", causal=0),
    attention("softcap", softcap=1.5),
    attention("bias", BIAS),
    attention(
        "shared_bias", {10: noise("1 1 new total")}, UNPADDED, softcap=2.0, local_window_size=4
    ),
    # In float16, or with a single key, ONNX Runtime gives NaN in place of these zeros.
    replace(
        attention("bias_hides_a_query", {10: HIDING}, [UNEVEN_TOKEN, PROMPT]),
        float_types=["float32"],
    ),
    attention("smooth", smooth_softmax=1),
    attention("sinks", SINKS),
    attention(
        "everything",
        {**PACKED, **TABLES, **BIAS, **SINKS},
        UNPADDED,
        do_rotary=1,
        local_window_size=3,
        softcap=3.0,
    ),
    replace(
        attention(
            "norms", {**TABLES, **NORMS}, do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=0.25
        ),
        stand_in=NORMS_APART,
    ),
    *(
        attention(f"first_run_{at}", {**PACKED, **TABLES}, [sizes], do_rotary=1)
        for at, sizes in enumerate([PADDED_PROMPT, CHUNK, *ROOMY[:2]])
    ),
    long_prompt("long", {}),
    long_prompt("long_window", {}, local_window_size=50, softcap=5.0),
    long_prompt("long_sinks", SINKS, local_window_size=50),
    refused(
        attention("quantised_cache", k_quant_type="PER_TENSOR"),
        Refusal("Unsupported", "`k_quant_type`"),
    ),
    refused(attention("scaled_cache", {13: noise("1")}), Refusal("Unsupported", "`v_scale`")),
    refused(
        attention("window_cache", sliding_window_cache=1),
        Refusal("Unsupported", "`sliding_window_cache`"),
    ),
    refused(attention("scores_out", qk_output=1), Refusal("Unsupported", "`qk_output`")),
    refused(
        attention("padded_chunks", {16: integers("batch", 1, 2)}),
        Refusal("Unsupported", "input 16"),
    ),
    refused(attention("no_tables", do_rotary=1), Refusal("Invalid", "needs cosines and sines")),
    refused(attention("half_a_cache", {4: None}), Refusal("Invalid", "past keys and past values")),
    refused(
        attention("uneven_groups", {0: noise("batch new 48")}, num_heads=3),
        Refusal("Invalid", "must divide the query heads"),
    ),
    refused(
        attention("narrow_cache", runs=[{**TOKEN, "width": 8}]),
        Refusal("Invalid", "the cache must agree"),
    ),
    refused(
        attention("gap_after_the_cache", runs=[step(1, 2, [6], 6)]),
        Refusal("Invalid", "the total length must be"),
    ),
    refused(attention("long_row", runs=[step(1, 2, [4])]), Refusal("Invalid", "out of range")),
    refused(attention("empty_row", runs=[step(1, 2, [0])]), Refusal("Invalid", "out of range")),
]
