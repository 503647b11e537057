"""The operators from scaled integers to scaled integers.

A result may be one step off, since each runtime reaches the float32 before it in its own way.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from operator_cases.case import Case, Input, Refusal, integers
from operator_cases.quantized import BYTES, ONLY_FLOAT32, codes, scales, step

RUNS = [{"n": 2}, {"n": 5}]


def case(name: str, operator: str, inputs: list[Input | None], **attributes: Any) -> Case:
    return Case(
        name, operator, inputs, attributes, runs=RUNS, float_types=ONLY_FLOAT32, integer_tolerance=1
    )


def cases_of(dtype: str) -> Iterator[Case]:
    def first(axes: str) -> list[Input | None]:
        return [codes(axes, dtype), *step(0.0437, dtype, -9)]

    def second(axes: str) -> list[Input | None]:
        return [codes(axes, dtype), *step(0.0291, dtype, 14)]

    def result(scale: float, offset: int = 5) -> list[Input | None]:
        return [*step(scale, dtype, offset)]

    for operator, scale in [("QLinearAdd", 0.0513), ("QLinearMul", 0.1171)]:
        for name, axes in [("same", "n 3 37"), ("broadcast", "3 1"), ("scalar", "")]:
            inputs = first("n 3 37") + second(axes) + result(scale)
            yield case(f"{operator}_{name}", operator, inputs)
        inputs = first("n 37") + second("37") + result(scale)
        inputs[2] = inputs[5] = inputs[7] = None
        # ONNX Runtime's specification lets these be left out, but it does not load such a node.
        stand_in = f"""
            a = DequantizeLinear(x0, x1)
            b = DequantizeLinear(x3, x4)
            c = {operator.removeprefix("QLinear")}(a, b)
            y0 = QuantizeLinear <output_dtype = {2 if dtype == "uint8" else 3}> (c, x6)
        """
        yield replace(case(f"{operator}_without_zeros", operator, inputs), stand_in=stand_in)

    yield case("sigmoid", "QLinearSigmoid", first("n 300") + result(1 / 256, -128))
    inputs = [codes("n 300", dtype), scales(""), None, scales(""), None]
    yield case("leaky_relu_without_zeros", "QLinearLeakyRelu", inputs)
    yield case("leaky_relu", "QLinearLeakyRelu", first("n 300") + result(0.0313))
    yield case("leaky_relu_alpha", "QLinearLeakyRelu", first("n 300") + result(0.0313), alpha=0.3)

    for opset, axis in [(13, -1), (13, 1), (11, 1), (11, -1)]:
        inputs = first("n 3 7") + result(1 / 256, -128)
        yield case(f"softmax_{opset}_{axis}", "QLinearSoftmax", inputs, opset=opset, axis=axis)

    inputs = [integers("n 37", 0, 2, bool), *first("n 37"), *second("1 37"), *result(0.0377)]
    yield case("where", "QLinearWhere", inputs)
    inputs = result(0.0377) + first("n 3 5") + second("n 1 5") + first("n 4 5")
    yield case("concat", "QLinearConcat", inputs, axis=-2)
    inputs = result(0.0437, -9) + first("n 9") + first("2 9")
    yield replace(case("concat_unscaled", "QLinearConcat", inputs, axis=0), integer_tolerance=0)

    pools: dict[str, dict[str, Any]] = {
        "plain": {},
        "strided": {"strides": [2, 3]},
        "padded": {"pads": [1, 0, 2, 1]},
        "padding_counts": {"pads": [1, 1, 1, 1], "count_include_pad": 1},
        "same": {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        "ceil": {"ceil_mode": 1, "strides": [2, 2]},
    }
    for last in [0, 1]:
        inputs = first("n 8 9 7") + result(0.0213)
        for name, attributes in pools.items():
            window = {"kernel_shape": [3, 2], "channels_last": last, **attributes}
            yield case(f"pool_{name}_{last}", "QLinearAveragePool", inputs, **window)
        inputs = first("n 8 9 7") + result(0.0113)
        yield case(f"global_pool_{last}", "QLinearGlobalAveragePool", inputs, channels_last=last)
    inputs = first("n 3 20") + result(0.0213)
    yield case("pool_of_one_axis", "QLinearAveragePool", inputs, kernel_shape=[4])

    for listed, keeps in [([1], 1), ([0, -1], 0)]:
        inputs = first("n 6 7") + result(0.0213)
        stand_in = f"""
            x = DequantizeLinear(x0, x1, x2)
            axes = Constant <value_ints = {listed}> ()
            mean = ReduceMean <keepdims = {keeps}> (x, axes)
            y0 = QuantizeLinear(mean, x3, x4)
        """
        mean = case(f"mean_{keeps}", "QLinearReduceMean", inputs, axes=listed, keepdims=keeps)
        yield replace(mean, stand_in=stand_in)


CASES = [
    *(replace(it, name=f"{it.name}_{dtype}") for dtype in BYTES for it in cases_of(dtype)),
    replace(
        case(
            "mixed_types",
            "QLinearSigmoid",
            [codes("4", "uint8"), *step(0.1, "int8", 0), *step(0.1, "uint8", 0)],
        ),
        refusal=Refusal("Invalid", "a zero point of int8"),
    ),
    replace(
        case(
            "several_scales",
            "QLinearSigmoid",
            [codes("4", "uint8"), scales("4"), None, *step(0.1, "uint8", 0)],
        ),
        refusal=Refusal("Invalid", "number of elements"),
    ),
]
