"""Products and convolutions, with the transposes and activations that were fused with them."""

from typing import Any

from operator_cases.case import Case, Refusal, noise, weight

RUNS = [{"batch": 2, "len": 5}, {"batch": 3, "len": 9}]


def matmul(name: str, a: str, b: str, **attributes: Any) -> Case:
    return Case(f"matmul_{name}", "FusedMatMul", [noise(a), noise(b)], attributes, runs=RUNS)


def gemm(activation: str, **parameters: float) -> Case:
    return Case(
        "_".join(["gemm", activation, *parameters]),
        "FusedGemm",
        [noise("len 6"), weight(noise("7 6")), weight(noise("7"))],
        {"activation": activation, "transB": 1, "alpha": 0.5, "beta": 2.0}
        | {f"activation_{name}": value for name, value in parameters.items()},
        runs=RUNS,
    )


IMAGE = noise("batch 4 len 6")
FILTERS = weight(noise("6 4 3 3", 0.3))
BIAS = weight(noise("6"))


def conv(activation: str, *parameters: float) -> Case:
    attributes: dict[str, Any] = {"activation": activation, "pads": [1, 1, 1, 1]}
    if parameters:
        attributes["activation_params"] = parameters
    return Case(f"conv_{activation}", "FusedConv", [IMAGE, FILTERS, BIAS], attributes, runs=RUNS)


CASES = [
    matmul("plain", "batch len 4", "4 3", alpha=0.25),
    matmul("first_transposed", "batch 4 len", "batch 4 3", transA=1),
    matmul("second_transposed", "batch 2 len 4", "1 2 3 4", transB=1, alpha=-2.0),
    matmul("vectors", "len", "len", transA=1, transB=1),
    matmul("first_batch", "len batch 2 4", "batch 2 4 3", transBatchA=1),
    matmul("second_batch", "batch len 4", "4 batch 3", transBatchB=1),
    matmul(
        "everything",
        "4 batch 2 len",
        "3 batch 2 4",
        transA=1,
        transB=1,
        transBatchA=1,
        transBatchB=1,
    ),
    *map(gemm, ["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"]),
    gemm("Elu", alpha=0.7),
    gemm("HardSigmoid", alpha=0.3, beta=0.4),
    gemm("LeakyRelu", alpha=0.2),
    gemm("Selu", alpha=1.5, gamma=1.2),
    gemm("ThresholdedRelu", alpha=0.6),
    *map(conv, ["Relu", "Sigmoid", "Tanh"]),
    conv("Clip", -0.5, 1.5),
    conv("HardSigmoid", 0.3, 0.4),
    conv("LeakyRelu", 0.2),
    Case(
        "conv_with_a_sum",
        "FusedConv",
        [IMAGE, FILTERS, BIAS, noise("batch 6 len 6")],
        {"activation": "Relu", "auto_pad": "SAME_UPPER"},
        runs=RUNS,
    ),
    Case(
        "conv_alone",
        "FusedConv",
        [IMAGE, weight(noise("6 2 2 3"))],
        {"group": 2, "strides": [2, 1], "dilations": [1, 2], "kernel_shape": [2, 3]},
        runs=RUNS,
    ),
    Case(
        "conv_channels_last",
        "NhwcConv",
        [noise("batch len 6 4"), weight(noise("6 3 2 2")), BIAS],
        {"group": 2, "strides": [2, 1], "pads": [1, 0, 1, 1]},
        runs=RUNS,
        stand_in="""x = Transpose<perm = [0, 3, 1, 2]>(x0) w = Transpose<perm = [0, 3, 1, 2]>(x1)
        y = Conv<group = 2, strides = [2, 1], pads = [1, 0, 1, 1]>(x, w, x2)
        y0 = Transpose<perm = [0, 2, 3, 1]>(y)""",
    ),
    Case(
        "unknown_activation",
        "FusedGemm",
        [noise("2 2"), noise("2 2")],
        {"activation": "ScaledTanh"},
        refusal=Refusal("Unsupported", "activation `ScaledTanh`"),
    ),
    Case(
        "missing_parameters",
        "FusedConv",
        [noise("1 4 3 3"), FILTERS],
        {"activation": "LeakyRelu"},
        refusal=Refusal("Invalid", "`activation_params`"),
    ),
    Case(
        "batch_of_a_matrix",
        "FusedMatMul",
        [noise("2 2"), noise("2 2")],
        {"transBatchA": 1},
        refusal=Refusal("Invalid", "`transBatchA` needs at least 3 axes"),
    ),
]
