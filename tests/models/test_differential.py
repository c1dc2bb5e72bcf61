"""Each operator of ONNX's against ONNX Runtime, in each type, on special values and exact integers.

ONNX Runtime computes in f32 what it lacks in 16 bits, so that is the reference for those, and one
rounding is allowed. It has faults of its own at NaN and in the tails of functions, so an element
may agree with ONNX's reference evaluator in float64 instead.
"""

import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from tests.models.harness import TYPES, parse, results_of
from tests.models.reference import in_float64
from tests.support.machine import slow

REAL = ["f32", "f16", "bf16"]
QUICK_REAL = ["f32", "f16", pytest.param("bf16", marks=slow)]
SPECIALS = [
    np.nan,
    np.inf,
    -np.inf,
    0,
    -0.0,
    1,
    -1,
    0.5,
    -2,
    3,
    1e-7,
    -1e-4,
    -17,
    20,
    80,
    -100,
    6e4,
]
UNARY = "Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Log Mish Neg"
UNARY += " Reciprocal Relu Sigmoid Sin Softplus Sqrt Swish Tanh"
COMPARISONS = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]
CHOSEN = "y = Where(t, x, z)"


def ints(**lists):
    return " ".join(f"{k} = Constant<value_ints={v}>()" for k, v in lists.items()) + " "


def number(name, value):
    return f"{name}0 = Constant<value_float={float(value)}>() {name} = CastLike({name}0, x) "


# Of x and z, which are [2,4,6,6]; and of c and positive, which have a value for each channel.
POINTWISE = [
    *(f"y = {kind}(x)" for kind in UNARY.split()),
    *(f"y = {kind}(x, z)" for kind in ["Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "PRelu"]),
    *(f"t = {kind}(x, z) " + CHOSEN for kind in COMPARISONS),
    'y = Gelu<approximate="tanh">(x)',
    "t = IsNaN(x) " + CHOSEN,
    "a = Less(x, z) b = IsNaN(z) n = Not(a) o = Or(a, b) t = And(n, o) " + CHOSEN,
    "t = Cast<to=9>(x) " + CHOSEN,
    "b = Less(x, z) t = CastLike(x, b) " + CHOSEN,
    "h = Cast<to=10>(x) y = CastLike(h, x)",
    number("low", -1) + number("high", 6) + "y = Clip(x, low, high)",
    number("low", 2) + number("high", 1) + "y = Clip(x, low, high)",
    *(number("e", e) + "y = Pow(x, e)" for e in (-2, 0, 0.5, 3)),
    number("zero", 0) + "y = Div(x, zero)",
    number("zero", 0) + "d = Sub(zero, x) y = Reciprocal(d)",
]  # fmt: skip
MOVES = [
    "y = DepthToSpace<blocksize=2>(x)",
    "y = SpaceToDepth<blocksize=3>(x)",
    "y = Dropout(x)",
    "y = Flatten<axis=-1>(x)",
    "y = Transpose<perm=[2,0,3,1]>(x)",
    "y = Concat<axis=2>(x, z)",
    "y = Trilu(x)",
    "h, y = Split<axis=1, num_outputs=2>(x)",
    ints(s=[0, -1, 3]) + "y = Reshape(x, s)",
    ints(a=[0], s=[2, 1, 1, 1, 1]) + "u = Unsqueeze(x, a) q = Squeeze(u, a) y = Expand(q, s)",
    ints(r=[1, 2, 1, 2]) + "y = Tile(x, r)",
    ints(s=[-1], e=[-99], a=[3], t=[-2]) + "y = Slice(x, s, e, a, t)",
    ints(i=[3, -4, 1]) + "y = Gather<axis=1>(x, i)",
    *(ints(p=[0, 0, 1, 2, 0, 0, 2, 1]) + f'y = Pad<mode="{m}">(x, p)' for m in ("constant", "edge", "reflect")),
    's = Constant<value_floats=[1.0,1.0,2.0,3.0]>() y = Resize(x, "", s)',
    "s = Shape(x) o = ConstantOfShape<value=int64[1] {7}>(s) n = Size(x) k = Constant<value_int=-5>()"
    " m = Mod(n, k) r = Range(k, m, n) a = Add(o, r) y = CastLike(a, x)",
]  # fmt: skip
# With whole numbers, these are exact in f32 until their one rounding.
SUMS = [
    "y = ReduceSum(x)",
    ints(a=[1, 3]) + "y = ReduceSum<keepdims=0>(x, a)",
    ints(a=[-1]) + "y = ReduceMean(x, a)",
    ints(a=[0, 2]) + "y = ReduceL2(x, a)",
    "y = GlobalAveragePool(x)",
    "y = MatMul(x, z)",
    ints(s=[48, 6], t=[4, 72]) + "a = Reshape(x, t) b = Reshape(z, t) y = Gemm<transB=1, alpha=0.75, beta=-3.0>(a, b, c)",
    ints(s=[4, 2, 6, 6]) + "w = Reshape(z, s) y = Conv<group=2, pads=[0,0,0,0]>(x, w, c)",
    "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
    "y = AveragePool<kernel_shape=[3,2], pads=[1,1,0,1], count_include_pad=1>(x)",
    # The specification is silent on NaN. Ours keeps it, as PyTorch does, and ONNX Runtime's does not.
    "n = IsNaN(x) h = Where(n, z, x) y = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(h)",
]  # fmt: skip
NORMS = [
    "y = Softmax<axis=1>(x)",
    "y = LogSoftmax(x)",
    "y = BatchNormalization(x, c, c, c, positive)",
    "y = InstanceNormalization(x, positive, c)",
    "y = GroupNormalization<num_groups=2>(x, positive, c)",
    ints(s=[72, 4]) + "r = Reshape(x, s) y = LayerNormalization(r, positive, c)",
    ints(s=[72, 4]) + "r = Reshape(x, s) y = RMSNormalization(r, c)",
    "y = Attention<scale=0.0009765625>(x, z, x)",
    ints(s=[0, 0], e=[1, 3], a=[1, 3], q=[1]) + "h = Slice(z, s, e, a) t = Squeeze(h, q) y = RotaryEmbedding(x, t, t)",
]  # fmt: skip
WHOLE = [
    *(f"y = {kind}(x)" for kind in ["Abs", "Neg", "Identity", "Transpose"]),
    *(f"y = {kind}(x, z)" for kind in ["Add", "Sub", "Mul", "Min", "Max"]),
    *(f"t = {kind}(x, z) " + CHOSEN for kind in COMPARISONS),
    "s = Mul(x, z) t = Less(s, x) " + CHOSEN,
    "y = Cast<to=6>(x)",
]
ARGMAX = "y = ArgMax<axis=2>(x)"


def model_of(bodies, dtype):
    """An output for each body, in which y is the result."""
    nodes = []
    for i, body in enumerate(bodies):
        names = re.findall(r"(\w+)(?:, \w+)? = [A-Z]", body) + re.findall(r", (\w+) = [A-Z]", body)
        nodes.append(re.sub(rf"(?<![<\w\"])({'|'.join(names)})\b(?![=\"])", rf"\1_{i}", body))
    whole = dtype[0] == "i"
    if whole:
        nodes = [f"{n} wide_{i} = Cast<to=7>(y_{i})" for i, n in enumerate(nodes)]
    name = {"f32": "float", "f16": "float16", "bf16": "bfloat16", "i32": "int32", "i64": "int64"}[
        dtype
    ]
    ports = f"{name}[2,4,6,6] x, {name}[2,4,6,6] z, {name}[4] c, {name}[4] positive"
    outputs = ", ".join(f"{'wide' if whole else 'y'}_{i}" for i in range(len(bodies)))
    model = parse(f"({ports}) => ({outputs}) {{{' '.join(nodes)}}}", 24)
    return onnx.shape_inference.infer_shapes(model)


def inputs_of(kind, dtype, seed=0):
    random, shape = np.random.default_rng(seed), (2, 4, 6, 6)
    x, z = random.normal(size=(2, *shape)) * 3
    if kind == "pairs":
        x, z = (np.resize(a.ravel()[1:], shape) for a in np.meshgrid(SPECIALS, SPECIALS))
    elif kind == "spoilt":
        x.flat[random.choice(x.size, 3)] = np.nan, np.inf, -np.inf
    elif kind == "whole":
        x, z = random.integers(60, 120, (2, *shape))
    elif kind == "limits":
        low, high = np.iinfo(TYPES[dtype]).min, np.iinfo(TYPES[dtype]).max
        edges = [low, low + 1, -(2**24) - 1, -1, 0, 1, 2**16, 2**24 + 1, high // 3, high - 1, high]
        x, z = (np.resize(a, shape) for a in np.meshgrid(edges, edges))
    values = {"x": x, "z": z, "c": [100, -3, 0, 90], "positive": [0.5, 2, 7, 300]}
    return {name: np.asarray(v).astype(TYPES[dtype]) for name, v in values.items()}


def by_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [session.run(None, each) for each in inputs]


def is_close(got, expected, slack):
    if got.dtype.kind == "i":
        return got == expected
    format = ml_dtypes.finfo(got.dtype)
    with np.errstate(all="ignore"):
        rounded, wide = expected.astype(got.dtype).astype(float), got.astype(float)
        allowed = (float(format.eps) / 2 + 2e-6) * abs(expected) + float(format.smallest_subnormal)
        near = np.isfinite(expected) & (abs(wide - expected) <= allowed + slack)
    return near | (wide == rounded) | (np.isnan(wide) & np.isnan(expected))


def compare(bodies, dtype, kinds, directory, slack=lambda body, inputs: 0):
    inputs = [inputs_of(kind, dtype) for kind in kinds]
    results, _ = results_of(model_of(bodies, dtype), inputs, directory)
    wide = "f32" if dtype in REAL else dtype
    inputs = [{k: v.astype(TYPES[wide]) for k, v in each.items()} for each in inputs]
    peer, faults = by_onnx_runtime(model_of(bodies, wide), inputs), []
    for kind, given, ours, theirs in zip(kinds, inputs, results, peer, strict=True):
        for body, got, expected in zip(bodies, ours, theirs, strict=True):
            assert got.shape == expected.shape, body
            right = is_close(got, expected, slack(body, given))
            if not right.all():
                (exact,) = in_float64(model_of([body], wide), given)
                right |= is_close(got, exact, slack(body, given))
            if not right.all():
                at = np.flatnonzero(~right)[0]
                faults.append(
                    f"{body}, {kind}: [{at}] is {got.flat[at]}, expected {expected.flat[at]}"
                )
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dtype", REAL)
def test_pointwise(dtype, tmp_path):
    # These have terms that cancel, or a factor that may be subnormal.
    def slack(body, inputs):
        cancels = 1e-6 * np.clip(np.nan_to_num(abs(inputs["x"])), 0, 10)
        return cancels if re.search("Gelu|Hard", body) else 2.0**-126 * ("ish(" in body)

    compare(POINTWISE, dtype, ["normal", "pairs", "whole"], tmp_path, slack)


@pytest.mark.parametrize("dtype", QUICK_REAL)
def test_moves(dtype, tmp_path):
    compare([*MOVES, ARGMAX], dtype, ["normal", "spoilt"], tmp_path)


@pytest.mark.parametrize("dtype", QUICK_REAL)
def test_sums(dtype, tmp_path):
    def slack(body, inputs):
        return 0 if inputs["x"].flat[0] >= 60 else 1e-6 * 72 * 9

    compare(SUMS, dtype, ["whole", "normal", "spoilt"], tmp_path, slack)


@pytest.mark.parametrize("dtype", QUICK_REAL)
def test_norms(dtype, tmp_path):
    def slack(body, inputs):
        if "Group" in body:  # which is defined to round before it scales
            return (
                float(ml_dtypes.finfo(TYPES[dtype]).eps) * 4 * inputs["positive"][:, None, None]
                + 1e-3
            )
        return 1e-3 if "Norm" in body or "Rotary" in body else 1e-5

    compare(NORMS, dtype, ["normal", "whole", "spoilt"], tmp_path, slack)


@pytest.mark.parametrize("dtype", ["i32", "i64"])
def test_whole_numbers_are_exact_and_wrap(dtype, tmp_path):
    compare(WHOLE, dtype, ["limits", "whole"], tmp_path / "run")

    # The same again, precomputed while compiling.
    model, inputs = model_of(WHOLE, dtype), inputs_of("limits", dtype)
    (expected,) = by_onnx_runtime(model, [inputs])
    for name in ("x", "z"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
        del model.graph.input[0]
    (precomputed,), _ = results_of(model, [inputs], tmp_path / "precomputed")
    for body, got, wanted in zip(WHOLE, precomputed, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, body)


def test_a_sum_of_ones_is_their_count(tmp_path):
    counts = [41, 47, 53, 55, 61, 97]
    ports = ", ".join(f"T[{n}] x{n}" for n in counts)
    body = " ".join(f"y{n} = ReduceSum<keepdims=0>(x{n})" for n in counts)
    model = parse(f"({ports}) => ({', '.join(f'T y{n}' for n in counts)}) {{{body}}}")
    (sums,), _ = results_of(model, [{f"x{n}": np.ones(n, np.float32) for n in counts}], tmp_path)
    assert sums == counts
