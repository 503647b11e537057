"""The normalisations, with the sums and embeddings that were fused with them."""

from dataclasses import replace

from operator_cases.case import Case, Input, Refusal, derived, given, integers, noise, weight

RUNS = [{"batch": 2, "len": 5}, {"batch": 3, "len": 1}]
X = noise("batch len 24")
VECTOR = weight(noise("24"))
# Its variance is near an epsilon of 1e-5, so a wrong default shows.
FAINT = noise("batch len 24", 3e-3)


def skip_cases(name: str, operator: str, parameters: int) -> list[Case]:
    """`parameters` counts the scale and the biases."""
    plain = Case(name, operator, [FAINT, FAINT, VECTOR], runs=RUNS)
    full = [X, X, *[VECTOR] * parameters]
    matrix = noise("len 24")
    return [
        plain,
        replace(plain, name=f"{name}_with_biases", inputs=full, outputs=(0, 3)),
        replace(plain, name=f"{name}_statistics", inputs=full, outputs=(0, 1, 2, 3)),
        replace(plain, name=f"{name}_epsilon", inputs=full, attributes={"epsilon": 0.5}),
        replace(plain, name=f"{name}_one_skip", inputs=[X, noise("1 len 24"), VECTOR]),
        replace(plain, name=f"{name}_skip_matrix", inputs=[X, matrix, VECTOR], outputs=(0, 3)),
        replace(plain, name=f"{name}_of_a_matrix", inputs=[matrix, matrix, noise("24")]),
        replace(
            plain,
            name=f"{name}_short_scale",
            inputs=[X, X, noise("23")],
            refusal=Refusal("Invalid", "as long as the last axis"),
        ),
    ]


SIMPLIFIED = Case(
    "simplified", "SimplifiedLayerNormalization", [FAINT, VECTOR], runs=RUNS, domain=""
)
LAYERS = [
    *skip_cases("skip", "SkipLayerNormalization", 3),
    *skip_cases("skip_simplified", "SkipSimplifiedLayerNormalization", 2),
    Case("skip_no_beta", "SkipLayerNormalization", [X, X, VECTOR, None, VECTOR], runs=RUNS),
    SIMPLIFIED,
    replace(
        SIMPLIFIED,
        name="simplified_over_two_axes",
        inputs=[noise("batch 4 6"), noise("4 6")],
        attributes={"axis": 1, "epsilon": 0.1, "stash_type": 1},
        outputs=(0, 1),
        opset=14,
    ),
    Case(
        "layer_before_its_opset",
        "LayerNormalization",
        [X, VECTOR, VECTOR],
        {"axis": -1, "epsilon": 1e-3},
        runs=RUNS,
        domain="",
        opset=11,
    ),
]

TOKENS = integers("batch len", 0, 11)
SEGMENTS = integers("batch len", 0, 2)
WORDS = weight(noise("11 24"))
PLACES = weight(noise("8 24"))
MASK = derived(
    "batch len", lambda s: [[at <= b for at in range(s["len"])] for b in range(s["batch"])]
)
BERT = [TOKENS, SEGMENTS, WORDS, PLACES, weight(noise("2 24")), VECTOR, VECTOR]
DISTILLED = [TOKENS, None, WORDS, PLACES, None, VECTOR, VECTOR]
EMBED = Case("embed", "EmbedLayerNormalization", [*BERT, MASK], outputs=(0, 1, 2), runs=RUNS)
EMBEDDINGS = [
    EMBED,
    replace(EMBED, name="embed_no_mask", inputs=BERT, attributes={"mask_index_type": 0}),
    replace(EMBED, name="embed_no_segments", inputs=DISTILLED, attributes={"epsilon": 0.5}),
    replace(EMBED, name="embed_mask_with_holes", inputs=[*BERT, integers("batch len", 0, 3)]),
    replace(EMBED, name="embed_positions", inputs=[*BERT, MASK, integers("batch len", 0, 8)]),
    replace(EMBED, name="embed_shared_positions", inputs=[*BERT, None, integers("1 len", 0, 8)]),
    replace(
        EMBED,
        name="embed_too_long",
        runs=[{"batch": 1, "len": 9}],
        refusal=Refusal("Invalid", "each position must have an embedding"),
    ),
    replace(
        EMBED,
        name="embed_negative_token",
        inputs=[given([[1, -1]], "int32"), *DISTILLED[1:]],
        refusal=Refusal("Invalid", "out of range"),
    ),
]


def group_case(
    name: str, is_last: bool, is_gated: bool, skip: str = "", bias: bool = False
) -> Case:
    """`skip` has the axes of the skipped input, if there is one."""
    per_channel = weight(noise("12"))
    inputs: list[Input] = [noise("batch len 3 12" if is_last else "batch 12 len 3")]
    inputs += [per_channel, per_channel]
    to_first = "0, 3, 1, 2" if is_last else "0, 1, 2, 3"
    back = "0, 2, 3, 1" if is_last else "0, 1, 2, 3"
    nodes = [f"first = Transpose<perm = [{to_first}]>(x0)"]
    nodes.append("axes = Constant<value_ints = [-1, -2]>()")
    terms = ["first"]
    if skip:
        inputs.append(noise(skip))
        is_matrix = len(skip.split()) == 2
        turn = "Unsqueeze(x3, axes)" if is_matrix else f"Transpose<perm = [{to_first}]>(x3)"
        nodes.append(f"skip = {turn}")
        terms.append("skip")
    if bias:
        inputs.append(per_channel)
        nodes.append("bias = Unsqueeze(x4, axes)")
        terms.append("bias")
    nodes += [
        f"sum = Sum({', '.join(terms)}) y1 = Transpose<perm = [{back}]>(sum)",
        "normal = GroupNormalization<num_groups = 4, epsilon = 0.01>(sum, x1, x2)",
        "gate = Sigmoid(normal) y = Mul(normal, gate)" if is_gated else "y = Identity(normal)",
        f"y0 = Transpose<perm = [{back}]>(y)",
    ]
    attributes = {"groups": 4, "epsilon": 0.01, "activation": int(is_gated)}
    return Case(
        name,
        "SkipGroupNorm" if skip else "GroupNorm",
        inputs,
        attributes if is_last else attributes | {"channels_last": 0},
        outputs=(0, 1) if skip else (0,),
        runs=RUNS,
        stand_in=" ".join(nodes),
    )


GROUP = group_case("group", is_last=True, is_gated=False)
GROUPS = [
    GROUP,
    group_case("group_gated", is_last=True, is_gated=True),
    group_case("group_channels_first", is_last=False, is_gated=True),
    group_case("skip_group", is_last=True, is_gated=True, skip="batch len 3 12", bias=True),
    group_case("skip_group_pixel", is_last=True, is_gated=False, skip="batch 1 1 12"),
    group_case("skip_group_matrix", is_last=True, is_gated=False, skip="batch 12", bias=True),
    group_case("skip_group_first", is_last=False, is_gated=False, skip="batch 12", bias=True),
    replace(
        GROUP,
        name="group_uneven",
        attributes={"groups": 5, "activation": 0},
        refusal=Refusal("Invalid", "divide into the groups"),
    ),
    replace(
        GROUP,
        name="group_unknown_activation",
        attributes={"groups": 4, "activation": 2},
        refusal=Refusal("Invalid", "`activation` cannot be 2"),
    ),
]

CASES = [*LAYERS, *EMBEDDINGS, *GROUPS]
