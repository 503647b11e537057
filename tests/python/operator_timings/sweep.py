"""Every other operator of the standard that works on large tensors, and that ONNX Runtime runs."""

import numpy as np

from operator_cases.case import Case, Input, derived, given, integers, noise, weight
from operator_timings.case import floats, in_opset, ints, timed, uniform, with_outputs

# The usual size: 128 rows of a matrix, or one image.
ROWS = 128
MATRIX = noise("n 1024")
POSITIVE = uniform("n 1024", 0.1, 0.9)
FLAGS = integers("n 1024", 0, 2, np.bool_)
WORDS = integers("n 1024", 0, 31, np.uint32)
BYTES = integers("n 1024", 0, 256, np.uint8)
IMAGE = noise("n 32 64 64")
PER_CHANNEL = weight(uniform("32", 0.5, 1.5))
PER_COLUMN = weight(noise("1024"))
SCALE = floats(0.05)
ZERO = weight(given(128, np.uint8))


def each(operators: str, *inputs: Input) -> list[Case]:
    return [timed(operator, list(inputs), ROWS) for operator in operators.split()]


def indices(axes: str, count: int) -> Input:
    return integers(axes, 0, count, np.int64)


def shape(*rest: int) -> Input:
    """The shape whose first size is `n`."""
    return derived(str(1 + len(rest)), lambda sizes: [sizes["n"], *rest], np.int64)


POINTWISE = [
    *each("Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid", MATRIX),
    *each("HardSwish Identity IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink", MATRIX),
    *each("Sigmoid Sign Sin Sinh Softplus Softsign Tanh ThresholdedRelu", MATRIX),
    *each("Acos Asin Atanh Log Reciprocal Sqrt Tan", POSITIVE),
    *each("Acosh", uniform("n 1024", 1.1, 9)),
    *each("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean", MATRIX, POSITIVE),
    *each("Min Mul PRelu Sub Sum", MATRIX, POSITIVE),
    *each("Pow", POSITIVE, MATRIX),
    *each("And Or Xor", FLAGS, FLAGS),
    *each("Not", FLAGS),
    *each("BitwiseAnd BitwiseOr BitwiseXor", WORDS, WORDS),
    *each("BitwiseNot", WORDS),
    *each("Mod", integers("n 1024", -999, 999), integers("n 1024", 1, 99)),
    *each("Where", FLAGS, MATRIX, MATRIX),
    *each("Clip", MATRIX, floats(-1), floats(1)),
    *each("QuantizeLinear", MATRIX, SCALE, ZERO),
    *each("DequantizeLinear", BYTES, SCALE, ZERO),
    timed("BitShift", [WORDS, WORDS], ROWS, direction="RIGHT"),
    timed("Cast", [MATRIX], ROWS, to=10),
    with_outputs(timed("DynamicQuantizeLinear", [MATRIX], ROWS), 3),
]

REDUCTIONS = [
    *each("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax", POSITIVE, ints([1])),
    *each("ReduceMean ReduceMin ReduceSum ReduceSumSquare", POSITIVE, ints([1])),
    *each("ReduceProd", uniform("n 1024", 0.99, 1.01), ints([1])),
    timed("ReduceSum, down columns", [POSITIVE, ints([0])], ROWS),
    timed("ReduceSum, of all", [POSITIVE], ROWS),
    timed("ReduceMean, over channels", [IMAGE, ints([1])], 1),
    *each("Hardmax LogSoftmax LpNormalization Softmax", MATRIX),
    timed("Softmax, over channels", [IMAGE], 1, axis=1),
    timed("ArgMax", [MATRIX], ROWS, axis=1),
    timed("ArgMax, over channels", [IMAGE], 1, axis=1),
    timed("ArgMin", [MATRIX], ROWS, axis=1),
    timed("CumSum, down columns", [MATRIX, ints(0)], ROWS),
    *each("LayerNormalization", MATRIX, PER_COLUMN, PER_COLUMN),
    in_opset(timed("RMSNormalization", [MATRIX, PER_COLUMN], ROWS), 23),
    timed("BatchNormalization", [IMAGE, *[PER_CHANNEL] * 4], 1),
    timed("InstanceNormalization", [IMAGE, PER_CHANNEL, PER_CHANNEL], 1),
    timed("GroupNormalization", [IMAGE, PER_CHANNEL, PER_CHANNEL], 1, num_groups=8),
    timed("MeanVarianceNormalization", [IMAGE], 1),
    timed("LRN", [IMAGE], 1, size=5),
    *each("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", MATRIX, indices("n", 1024)),
]

WINDOWS = [
    *(timed(it, [IMAGE], 1, kernel_shape=[3, 3]) for it in ["AveragePool", "LpPool", "MaxPool"]),
    *(timed(it, [IMAGE], 1) for it in ["GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"]),
    timed("Conv", [IMAGE, weight(noise("32 32 3 3"))], 1),
    timed("Conv, depthwise", [IMAGE, weight(noise("32 1 5 5"))], 1, group=32),
    timed("Conv, along a line", [noise("1 64 n"), weight(noise("64 64 7"))], 1000),
    timed("Conv, of a volume", [noise("n 16 16 16 16"), weight(noise("16 16 3 3 3"))], 1),
    timed("ConvTranspose", [IMAGE, weight(noise("32 16 4 4"))], 1, strides=[2, 2]),
    timed(
        "ConvInteger",
        [integers("n 32 64 64", 0, 256, np.uint8), weight(integers("32 32 3 3", 0, 99, np.uint8))],
        1,
    ),
    timed("Col2Im", [noise("n 144 900"), ints([32, 32]), ints([3, 3])], 1),
    timed("AffineGrid", [noise("n 2 3"), shape(3, 256, 256)], 1),
    timed(
        "RoiAlign, four samples a bin",
        [noise("1 64 50 50"), uniform("n 4", 0, 49), indices("n", 1)],
        100,
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
    timed("STFT", [noise("1 n 1"), ints(160), weight(noise("400"))], 16_000),
]

PRODUCTS = [
    *each("MatMul", MATRIX, weight(noise("1024 256"))),
    timed("MatMul, of two inputs", [noise("n 128 64"), noise("n 64 128")], 8),
    *each("Gemm", MATRIX, weight(noise("1024 256")), weight(noise("256"))),
    *each("MatMulInteger", BYTES, weight(integers("1024 256", -60, 60, np.int8))),
    timed("Einsum", [noise("n 128 64"), noise("n 128 64")], 8, equation="bid,bjd->bij"),
    in_opset(timed("Attention", [noise("n 4 128 64")] * 3, 1), 23),
    in_opset(timed("RotaryEmbedding", [noise("n 8 256 64"), *[noise("n 256 32")] * 2], 1), 23),
    timed("Det", [noise("n 3 3")], 10_000),
    timed("RNN", [noise("n 8 64"), *[weight(noise("1 64 64", 0.1))] * 2], 200, hidden_size=64),
]

MOVEMENTS = [
    *each("Flatten Transpose Trilu", MATRIX),
    timed("Transpose, to channels last", [IMAGE], 1, perm=[0, 2, 3, 1]),
    timed("Transpose, of heads", [noise("n 128 16 64")], 1, perm=[0, 2, 1, 3]),
    timed("Concat", [MATRIX, MATRIX], ROWS, axis=1),
    with_outputs(timed("Split", [MATRIX], ROWS, axis=1, num_outputs=2), 2),
    *each("Reshape", MATRIX, ints([-1, 64])),
    *each("Slice", MATRIX, ints([1]), ints([1024]), ints([1]), ints([2])),
    *each("Expand", noise("n 1"), ints([1, 1024])),
    *each("Tile", noise("n 256"), ints([2, 2])),
    *each("ConstantOfShape", shape(1024)),
    timed("Range", [ints(0), derived("", lambda sizes: sizes["n"], np.int64), ints(1)], 100_000),
    *(
        timed(f"Pad, {mode}", [IMAGE, ints([0, 0, 3, 3] * 2)], 1, mode=mode)
        for mode in ["constant", "reflect", "edge"]
    ),
    timed("CenterCropPad", [IMAGE, ints([48, 80])], 1, axes=[2, 3]),
    *(timed(it, [IMAGE], 1, blocksize=2) for it in ["DepthToSpace", "SpaceToDepth"]),
    timed("ReverseSequence", [noise("64 n 64"), integers("n", 1, 64, np.int64)], 32),
    *each("Gather", weight(noise("2000 1024")), indices("n", 2000)),
    timed("GatherElements", [MATRIX, indices("n 1024", 1024)], ROWS, axis=1),
    *each("GatherND", MATRIX, indices("n 1", ROWS)),
    timed("ScatterElements", [MATRIX, indices("n 64", 1024), noise("n 64")], ROWS, axis=1),
    timed("ScatterND", [MATRIX, indices("n 1", ROWS), MATRIX], ROWS, reduction="add"),
    *each("OneHot", indices("n", 1024), ints(1024), floats([0, 1])),
    *each("NonZero", FLAGS),
    timed("Compress", [noise("n"), integers("n", 0, 2, np.bool_)], 100_000),
    timed("Unique", [indices("n", 1000)], 20_000),
    with_outputs(timed("TopK, of each row", [MATRIX, ints([50])], ROWS), 2),
]

CASES = POINTWISE + REDUCTIONS + WINDOWS + PRODUCTS + MOVEMENTS
