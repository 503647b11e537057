"""The forms of Gelu, and what holds for the whole domain."""

from operator_cases.case import Case, Refusal, given, noise, weight

RUNS = [{"batch": 2, "len": 3}, {"batch": 1, "len": 17}]
X = noise("batch len 12", 3)
BIAS = weight(noise("12"))

CASES = [
    Case("gelu", "Gelu", [X], runs=RUNS),
    Case("gelu_of_extremes", "Gelu", [given([0.0, -0.0, 1e-3, -20.0, 20.0])]),
    Case("fast_gelu", "FastGelu", [X], runs=RUNS),
    Case("fast_gelu_with_bias", "FastGelu", [X, BIAS], runs=RUNS),
    Case("bias_gelu", "BiasGelu", [X, BIAS], runs=RUNS),
    Case("bias_gelu_of_a_vector", "BiasGelu", [noise("12"), noise("12")]),
    Case("quick_gelu", "QuickGelu", [X], runs=RUNS),
    Case("quick_gelu_as_silu", "QuickGelu", [X], {"alpha": 1.0}, runs=RUNS),
    Case(
        "bias_split_gelu",
        "BiasSplitGelu",
        [X, BIAS],
        runs=RUNS,
        stand_in="""sum = Add(x0, x1) left, right = Split<axis = -1, num_outputs = 2>(sum)
        gate = Gelu(right) y0 = Mul(left, gate)""",
    ),
    Case(
        "bias_add",
        "BiasAdd",
        [X, BIAS, X],
        runs=RUNS,
        stand_in="sum = Add(x0, x1) y0 = Add(sum, x2)",
    ),
    Case(
        "bias_of_another_length",
        "BiasGelu",
        [noise("2 4"), noise("1")],
        refusal=Refusal("Invalid", "as long as the last axis"),
    ),
    Case(
        "odd_split",
        "BiasSplitGelu",
        [noise("1 2 5"), noise("5")],
        refusal=Refusal("Invalid", "divide into halves"),
    ),
    Case(
        "unknown_operator",
        "LongformerAttention",
        [noise("2")],
        refusal=Refusal("Unsupported", "com.microsoft.LongformerAttention"),
    ),
    Case(
        "unknown_version",
        "Gelu",
        [noise("2")],
        microsoft_opset=2,
        refusal=Refusal("Unsupported", "version 2 of `com.microsoft`"),
    ),
    Case(
        "unknown_attribute",
        "Gelu",
        [noise("2")],
        {"approximate": "tanh"},
        refusal=Refusal("Unsupported", "attribute `approximate`"),
    ),
    Case(
        "unknown_input",
        "FastGelu",
        [noise("2"), None, noise("2")],
        refusal=Refusal("Unsupported", "input 2, `x2`"),
    ),
]
