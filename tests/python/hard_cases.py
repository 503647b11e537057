"""Write small models that are easy to get wrong or to refuse. Usage: hard_cases.py FOLDER

Each is in the layout that `streamloom test` reads, with ONNX Runtime's outputs as the right ones.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy import float16, float32, inf, int64, nan
from numpy.typing import NDArray

Inputs = dict[str, NDArray[Any]]
CASES: dict[str, tuple[int, str, Inputs]] = {}


def case(name: str, text: str, opset: int = 18, **inputs: object) -> None:
    CASES[name] = opset, text, {port: np.asarray(value) for port, value in inputs.items()}


def noise(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).normal(size=shape).astype("f")


# NaN, extremes, positions and rounding.
case(
    "attention_keeps_nan",
    """(float[1,1,2,1] q, float[1,1,2,1] k, bool[2,2] m) => (float[1,1,2,1] y) { y =
    Attention(q, k, q, m) }""",
    23,
    q=np.array([[[[1], [1]]]], float32),
    k=np.array([[[[nan], [1]]]], float32),
    m=np.ones((2, 2), bool),
)
case("round_float64", "(double[4] x) => (double[4] y) { y = Round(x) }", x=[0.5, 1.5, 3.5, -1.5])
case("least_of_no_int8", "(int8[n] x) => (int8[1] y) { y = ReduceMin(x) }", x=np.array([], np.int8))
case(
    "transposed_convolution_keeps_nan_in_its_window",
    """(float[1,1,3] x) => (float[1,1,7] y) <float[1,1,3] w = {1, 1, 1}> { y =
    ConvTranspose<strides = [2]>(x, w) }""",
    x=np.array([[[nan, 1, 1]]], float32),
)
case(
    "transposed_convolution_keeps_an_infinite_weight_in_its_window",
    """(float[1,1,2] x, float[1,1,3] w) => (float[1,1,4] y, float[1,1,4] z) <float[1,1,3] fixed =
    {1, 2, inf}> { y = ConvTranspose(x, w) z = ConvTranspose(x, fixed) }""",
    x=np.array([[[1, 2]]], float32),
    w=np.array([[[inf, 2, 1]]], float32),
)
case(
    "nearest_resize_at_a_tie",
    """(float[1,1,1,w] x) => (float[1,1,1,19] y) <int64[4] s = {1, 1, 1, 19}> { y = Resize(x, ,
    , s) }""",
    x=np.arange(28, dtype="f").reshape(1, 1, 1, 28),
)
case(
    "whole_powers",
    "(float[3] a, float[3] b) => (int32[3] y) { p = Pow(a, b) y = Cast<to = 6>(p) }",
    a=np.array([10, 5, 169], float32),
    b=np.array([2, 3, 0.5], float32),
)
case(
    "side_of_a_square",
    """(float[n] x) => (float[?,?] y) <float half = {0.5}> { n = Shape(x) f = Cast<to = 1>(n) r
    = Pow(f, half) side = Cast<to = 7>(r) s = Concat<axis = 0>(side, side) y = Reshape(x, s)
    }""",
    x=noise(169),
)
case(
    "arithmetic_is_not_simplified",
    """(float[3] x) => (float[3] y, float[3] z) <float c = {12582912}> { y = Sub(x, x) t =
    Add(x, c) z = Sub(t, c) }""",
    x=np.array([inf, nan, 1.25], float32),
)
case(
    "float16_norm_spelled_out",
    """(float16[1,64] x) => (float16[1,64] y) <int64[1] last = {-1}> { p = Mul(x, x) m =
    ReduceMean(p, last) s = Sqrt(m) y = Div(x, s) }""",
    x=np.array([[300] + [1] * 63], float16),
)

# A size that is 1 in this run broadcasts.
case(
    "one_row_for_all",
    "(float[n,3] x, float[m,3] g) => (float[?,3] y) { y = Mul(x, g) }",
    x=noise(2, 3),
    g=noise(1, 3),
)
case(
    "mask_with_every_axis_dynamic",
    "(float[?,?,?,?] s, float[?,?,?,?] m) => (float[?,?,?,?] y) { t = Add(s, m) y = Softmax(t) }",
    s=noise(2, 2, 3, 3),
    m=noise(2, 1, 1, 3),
)
case(
    "divided_by_its_last",
    """(float[n] x) => (float[n] y) <int64[1] a = {-1}, int64[1] b = {9223372036854775807}> { l
    = Slice(x, a, b) y = Div(x, l) }""",
    x=noise(5),
)
case(
    "one_step_for_a_batch",
    "(float[b] x, float[s] t) => (float[b] y) { n = Shape(x) y = Expand(t, n) }",
    x=noise(2),
    t=noise(1),
)

# Names of sizes are hints.
case(
    "one_name_for_two_lengths",
    "(float[b,s,4] new, float[b,s,4] old) => (float[?,?,4] y) { y = Concat<axis = 1>(old, new) }",
    new=noise(2, 1, 4),
    old=noise(2, 5, 4),
)
case(
    "axes_called_none",
    "(float[None,2,None,None] x) => (float[?,2,?,?] y) { y = Relu(x) }",
    x=noise(1, 2, 4, 6),
)
case(
    "empty_cache_for_the_other_branch",
    """(float[n] x, float[n] past, bool c) => (float[?] y) { y = If(c) < then_branch = a () =>
    (float[?] p) { p = Identity(past) }, else_branch = b () => (float[?] q) { q = Relu(x) }>
    }""",
    x=noise(5),
    past=noise(0),
    c=False,
)

# Ranks that follow from the run's shapes, and inputs that may be left out.
case(
    "input_with_no_rank",
    "(float[] x, float[2,2] w) => (float[] y) { y = MatMul(x, w) }",
    x=noise(3, 2),
    w=noise(2, 2),
)
case(
    "squeeze_a_batch_of_one", "(float[b,3,1] x) => (float[] y) { y = Squeeze(x) }", x=noise(1, 3, 1)
)
case(
    "squeeze_that_does_nothing",
    """(float[b,c,3] x) => (float[] y) <int64[1] one = {1}> { s = Shape(x) c = Gather(s, one) e
    = Equal(c, one) y = If(e) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
    else_branch = b () => (float[] q) { q = Identity(x) }> }""",
    x=noise(2, 4, 3),
)
case(
    "default_overridden",
    "(float[2] x, float g) => (float[2] y) <float g = {0.5}> { y = Mul(x, g) }",
    x=noise(2),
    g=float32(3),
)
case(
    "optional_left_out",
    """(float[2] x, optional(float[2]) bias) => (float[2] y) { has = OptionalHasElement(bias) y
    = If(has) <then_branch = a () => (float[2] p) { b = OptionalGetElement(bias) p = Add(x,
    b) }, else_branch = b () => (float[2] q) { q = Identity(x) }> }""",
    x=noise(2),
)

# Sequences inside a graph.
case(
    "unbind",
    """(float[n,2] x) => (float[n] y) <int64 zero = {0}, int64 one = {1}> { s =
    SplitToSequence<axis = -1, keepdims = 0>(x) a = SequenceAt(s, zero) b = SequenceAt(s,
    one) y = Sub(a, b) }""",
    x=noise(3, 2),
)
case(
    "append_then_stack",
    """(float[t,2] x, int64 n) => (float[?,2] y) <bool yes = {1}> { none = SequenceEmpty<dtype
    = 1>() all = Loop(n, yes, none) <body = b (int64 i, bool go, seq(float[2]) s) => (bool
    more, seq(float[2]) t) { more = Identity(go) row = Gather(x, i) t = SequenceInsert(s,
    row) }> y = ConcatFromSequence<axis = 0, new_axis = 1>(all) }""",
    x=noise(4, 2),
    n=int64(3),
)
case(
    "ragged_parts_rearranged",
    """(float[2,n,3] x, int64[k] lengths, int64 at) => (float[?,?,?] y, float[?,?,?] z, int64 c) {
    s = SplitToSequence<axis = 1>(x, lengths) z = SequenceAt(s, at) e = SequenceErase(s, at)
    t = SequenceInsert(e, z) u = SequenceInsert(t, x, at) c = SequenceLength(u)
    y = ConcatFromSequence<axis = -2>(u) }""",
    x=noise(2, 7, 3),
    lengths=[2, 0, 4, 1],
    at=int64(-2),
)
case(
    "chunks_with_a_short_last",
    """(float[2,n] x) => (float[?,?] y) <int64 three = {3}, int64 last = {-1}> {
    s = SplitToSequence<axis = 1>(x, three) y = SequenceAt(s, last) }""",
    x=noise(2, 8),
)
case(
    "rows_stacked_as_columns",
    """(float[n,3] x) => (float[?,?] y) { s = SplitToSequence<keepdims = 0>(x)
    y = ConcatFromSequence<axis = -1, new_axis = 1>(s) }""",
    x=noise(5, 3),
)
case(
    "repeat_interleave",
    """(float[n,2] x, int64[n] r) => (float[?,2] y) <bool yes = {1}, int64[1] one = {1}> {
    length = Shape(r) ones = ConstantOfShape<value = int64[1] {1}>(length)
    rows = SplitToSequence(x, ones) counts = SplitToSequence(r, ones) n = SequenceLength(rows)
    none = SequenceEmpty<dtype = 1>() all = Loop(n, yes, none) <body = b (int64 i, bool go,
    seq(float[?,2]) s) => (bool more, seq(float[?,2]) t) { more = Identity(go)
    row = SequenceAt(rows, i) count = SequenceAt(counts, i) size = Concat<axis = 0>(count, one)
    copies = Expand(row, size) t = SequenceInsert(s, copies) }>
    y = ConcatFromSequence<axis = 0>(all) }""",
    x=noise(3, 2),
    r=[2, 1, 3],
)
case(
    "a_branch_picks_a_sequence",
    """(float[n] x, bool c) => (float[?] y) { s = If(c) <
    then_branch = a () => (seq(float[?]) p) { m = Neg(x) p = SequenceConstruct(x, m) },
    else_branch = b () => (seq(float[?]) q) { q = SequenceEmpty<dtype = 1>() }>
    y = ConcatFromSequence<axis = 0>(s) }""",
    x=noise(3),
    c=True,
)
for count in ("3", "n"):
    case(
        f"map_over_{count}_rows",
        f"""(float[{count},2] x, float[2] b) => (float[?,?] y) {{ s = SplitToSequence(x)
        t = SequenceMap(s, b) <body = f (float[?,?] row, float[2] bias) => (float[?,?] out) {{
        out = Add(row, bias) }}> y = ConcatFromSequence<axis = 1>(t) }}""",
        x=noise(3, 2),
        b=noise(2),
    )

# Sizes that only a run tells, where the first graph's assumption is found broken on the way.
case(
    "one_hit_broadcasts",
    """(float[n] x, int64[n] r) => (int64[?,?] y) { hits = NonZero(x) y = Add(r, hits) }""",
    x=np.array([0, 0, 5, 0], float32),
    r=[1, 2, 3, 4],
)
case(
    "broadcast_in_a_branch",
    """(float[n] x, float[m] g, bool c) => (float[?] y) { y = If(c) <
    then_branch = a () => (float[?] p) { p = Mul(x, g) },
    else_branch = b () => (float[?] q) { q = Relu(x) }> }""",
    x=noise(1),
    g=noise(4),
    c=True,
)
case(
    "state_grows_by_broadcasting",
    """(float[m] first, float[n] x, int64 trips) => (float[?] y) <bool yes = {1}> {
    y = Loop(trips, yes, first) <body = b (int64 i, bool go, float[?] s) => (bool more,
    float[?] t) { more = Identity(go) t = Add(s, x) }> }""",
    first=noise(1),
    x=noise(3),
    trips=int64(3),
)
case(
    "window_of_any_width",
    "(float[1,2,n] x, float[3,2,k] w) => (float[1,3,?] y) { y = Conv(x, w) }",
    x=noise(1, 2, 9),
    w=noise(3, 2, 4),
)
case(
    "computed_zero_copies_a_size",
    """(float[a,b] x, float[c,d] like) => (float[?,?] y) { s = Shape(like) y = Reshape(x, s) }""",
    x=noise(2, 3),
    like=noise(0, 3),
)
case(
    "optional_given",
    """(float[2] x, optional(float[2]) bias) => (float[2] y) { b = OptionalGetElement(bias)
    y = Add(x, b) }""",
    x=noise(2),
    bias=noise(2),
)


def write(folder: Path, opset: int, text: str, inputs: Inputs) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    onnx.save(model, folder / "model.onnx")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    results = ort.InferenceSession(folder / "model.onnx", options).run(None, inputs)
    outputs = dict(zip((port.name for port in model.graph.output), results, strict=True))
    for kind, tensors in (("input", inputs), ("output", outputs)):
        for index, (name, value) in enumerate(tensors.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(value, name), data / f"{kind}_{index}.pb")


if __name__ == "__main__":
    for name, parts in CASES.items():
        write(Path(sys.argv[1]) / name, *parts)
