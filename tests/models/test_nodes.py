"""Each operator of ONNX's and each pattern, against ONNX's reference evaluator in float64."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.models.harness import check_graph, groups_in, parse
from tests.models.patterns import ATTEND, PATTERNS, QKV, RMS
from tests.support.machine import QUICK_TARGETS


@pytest.mark.parametrize("name", PATTERNS)
def test_pattern(name, tmp_path):
    explained = check_graph(parse(PATTERNS[name]), tmp_path)
    assert groups_in(explained) == ["halyard." + name.split()[0]]


def of_x(shape, body, more="", opset=21, result="T"):
    return parse(f"(T[{shape}] x{more}) => ({result}[] y) {{{body}}}", opset)


def ints(**lists):
    return " ".join(f"{k} = Constant<value_ints={v}>()" for k, v in lists.items()) + " "


ATTENTION = ", T[2,%s] k, T[2,%s] v"
ANGLES = ", T[9,%d] wc, T[9,%d] ws"
POSITIONS = "p = Constant<value=int64[2,3] {4,0,8,1,1,7}>() "
NODES = {
    "arithmetic": of_x("3,1,20", "a = Sub(x, z) b = Div(a, positive) c = Neg(b) d = Pow(positive, c) y = Sum(d, x, z)", ", T[4,1] z, T[4,20] positive"),
    "roots": of_x("70", "a = Abs(x) b = Sqrt(a) c = Log(positive) d = Reciprocal(positive) y = Max(b, c, d)", ", T[70] positive"),
    "curves": of_x("70", "a = Tanh(x) b = Erf(x) c = Exp(x) d = Sin(x) e = Cos(x) y = Sum(a, b, c, d, e)"),
    "ramps": of_x("70", "a = LeakyRelu<alpha=0.2>(x) b = HardSwish(x) c = HardSigmoid(x) d = Floor(x) e = Ceil(x) y = Sum(a, b, c, d, e)"),
    "soft ramps": of_x("3,30", "a = Elu<alpha=0.7>(x) b = Softplus(x) c = Mish(x) d = PRelu(x, w) y = Sum(a, b, c, d)", ", T[3,1] w"),
    "shuffles": of_x("2,8,3,2", 'a = DepthToSpace<blocksize=2, mode="CRD">(x) b = SpaceToDepth<blocksize=2>(a) c = Sub(b, x) y = DepthToSpace<blocksize=2>(c)'),
    "clip": of_x("70", "y = Clip<min=-0.5, max=1.0>(x)", opset=7),
    "logic": of_x("70", "a = Less(x, z) b = GreaterOrEqual(i, j) c = Equal(i, j) d = Not(c) e = And(a, b) f = Or(e, d) g = Cast<to=1>(i) y = Where(f, x, g)", ", T[70] z, int64[70] i, int64[1] j"),
    "whole numbers": of_x("70", "a = Cast<to=7>(x) b = Cast<to=7>(i) c = Mul(a, b) y = Abs(c)", ", int32[70] i", result="int64"),
    "large numbers": of_x("3", "low = Constant<value=int64 {-9223372036854775807}>() c = Less(x, z) h = Where(c, low, i) e = Equal(h, low) y = Cast<to=7>(e)", ", T[3] z, int64[3] i", result="int64"),
    "cast in a norm": parse("(T[2,5,8] s, T[8] w) => (T[] z) {%s i = Cast<to=7>(unit) z = Cast<to=1>(i)}" % RMS),
    "filled scores": parse(QKV % (4, 4, ", int64[18,1] i", ATTEND % "h = Cast<to=9>(i) low = Constant<value=T {-1e9}>() masked = Where(h, low, scores)")),
    "unused outputs": of_x("4,8", "h, mask = Dropout(x) y, mean = LayerNormalization(h, w)", ", T[8] w"),
    "one window": of_x("1,2,2,2", "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)"),
    "scalar": parse("(T x) => (T y) {y = Relu(x)}"),
    "backwards": of_x("4,9", ints(s=[-1, 7], e=[-99, 1], a=[0, 1], t=[-1, -2]) + "y = Slice(x, s, e, a, t)"),
    "views": of_x("2,3,4", ints(s=[0, -1], a=[0, -1], b=[0]) + "t = Transpose(x) r = Reshape(t, s) u = Unsqueeze(r, a) q = Squeeze(u, b) y = Flatten<axis=2>(q)"),
    "no strides": of_x("2,3", ints(s=[2, 3]) + "t = Transpose(x) r = Reshape(t, s) y = Add(r, x)"),
    "tile": of_x("2,1,3", ints(r=[2, 1, 3], s=[4, 1]) + "t = Tile(x, r) y = Expand(t, s)"),
    "resize": of_x("1,2,3,4", 's = Constant<value_floats=[1.0,1.0,2.0,3.0]>() y = Resize(x, "", s)'),
    "concat": of_x("2,3,4", "r = Relu(x) y = Concat<axis=1>(x, w, r)", ", T[2,2,4] w"),
    "pad": of_x("3,5", ints(p=[1, 2, 2, 3]) + 'a = Pad<mode="reflect">(x, p) b = Pad<mode="edge">(a, p) y = Pad(b, p, w)', ", T w"),
    "gather": of_x("2,5,3", "y = Gather<axis=1>(x, i)", ", int64[2,4] i"),
    "gather known": of_x("2,5,3", ints(i=[4, 0, -2]) + "j = Constant<value_int=1>() a = Gather<axis=1>(x, i) y = Gather(a, j)"),
    "triangle": of_x("2,4,5", "y = Trilu<upper=0>(x)"),
    "shapes": of_x("2,6", "s = Shape<start=1>(x) " + ints(m=[4], r=[-1]) + "a = Mod(s, m) b = Concat<axis=0>(a, r) y = Reshape(x, b)"),
    "precomputed": of_x("3,4", "n = Size(x) z = Constant<value_int=0>() k = Constant<value_int=4>() r = Range(z, n, k) f = Cast<to=1>(r) p = MatMul(f, w) y = Mul(x, p)", ", T[3,4] w"),
    "gemm": of_x("8,5", "y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, w, wb)", ", T[8,6] w, T[5,1] wb"),
    "vectors": of_x("8", "a = MatMul(x, w) y = MatMul(z, a)", ", T[8,6] w, T[2,3,6] z"),
    "conv1d": of_x("2,4,9", "y = Conv<group=2, pads=[0,2], strides=[2]>(x, w, wb)", ", T[6,2,3] w, T[6] wb"),
    "conv of inputs": of_x("1,4,5,5", "c = Conv(x, v) y = Concat<axis=1>(c, c)", ", T[6,4,3,3] v"),
    "max pool": of_x("1,3,8,7", "y = MaxPool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1>(x)"),
    "average pool": of_x("1,3,8,7", "r = Relu(x) y = AveragePool<kernel_shape=[3,3], strides=[2,1], pads=[1,1,1,0]>(r)"),
    "global pool": of_x("2,3,4,5", "r = Relu(x) y = GlobalAveragePool(r)"),
    "sums": of_x("2,3,4", ints(a=[0, 2]) + "s = ReduceSum<keepdims=0>(x, a) m = ReduceMean(x) n = ReduceL2(s) y = Sum(s, m, n)"),
    "softmax": of_x("2,3,4", "a = Softmax<axis=1>(x) y = LogSoftmax(a)"),
    "argmax": of_x("4,9", "y = ArgMax<keepdims=0>(x)", result="int64"),
    "norm of planes": of_x("2,3,4", "y = LayerNormalization<axis=1>(x, w)", ", T[3,4] w"),
    "group norm": of_x("2,6,3,2", "a = GroupNormalization<num_groups=2>(x, w, wb) y = InstanceNormalization(a, wb, w)", ", T[6] w, T[6] wb"),
    "batch norm": of_x("2,3,4", "y = BatchNormalization(x, w, w, wb, wpositive)", ", T[3] w, T[3] wb, T[3] wpositive"),
    "rms norm": of_x("2,3,4", "y = RMSNormalization<axis=1>(x, w)", ", T[3,4] w", 23),
    "grouped heads": of_x("2,18,32", "y = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1, softcap=2.0>(x, k, v)", ATTENTION % ("18,16", "18,16"), 23),
    "past keys": of_x("2,4,18,8", 'y = Attention<is_causal=1>(x, k, v, "", w, w)', ATTENTION % ("2,18,8", "2,18,8") + ", T[2,2,5,8] w", 23),
    "hidden keys": of_x("2,4,18,8", "m = Cast<to=9>(i) y = Attention(x, k, v, m)", ATTENTION % ("4,2,8", "4,2,8") + ", int64[18,2] i", 23),
    "rotary": of_x("2,2,3,8", POSITIONS + "y = RotaryEmbedding<rotary_embedding_dim=4>(x, wc, ws, p)", ANGLES % (2, 2), 23),
    "rotary pairs": of_x("2,3,16", POSITIONS + "y = RotaryEmbedding<interleaved=1, num_heads=2>(x, wc, ws, p)", ANGLES % (4, 4), 23),
    "outputs": parse("(T[2,3] x, T[0,3] e, T[4] unused, T[3] w) => (T[] x, T[] r, T[] t, T[] w, T[] s, T[] f) {r = Relu(x) t = Transpose(r) s = Identity(r) f = Relu(e)}"),
}  # fmt: skip


@pytest.mark.parametrize("name", NODES)
def test_node(name, tmp_path):
    check_graph(NODES[name], tmp_path)


@pytest.mark.parametrize("target", QUICK_TARGETS[1:])
@pytest.mark.parametrize(
    "name", ["arithmetic", "curves", "logic", "gather", "backwards", "outputs"]
)
def test_node_on_gpu(name, target, tmp_path):
    check_graph(NODES[name], tmp_path, target=target)


def random_graph(seed):
    """Views, sums, joins and softmaxes of whatever there is so far, with several outputs."""
    r = random.Random(seed)
    values, nodes, constants = {"x": np.zeros((2, 3, 4, 6))}, [], []

    def add(kind, inputs, result, *lists, **attributes):
        for numbers in lists:
            constants.append(numpy_helper.from_array(np.int64(numbers), f"c{len(constants)}"))
            inputs = [*inputs, constants[-1].name]
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"], **attributes))
        values[nodes[-1].output[0]] = result

    while len(nodes) < 24:
        name = r.choice(list(values)[-4:])
        x = values[name]
        axis, order = r.randrange(x.ndim), r.sample(range(x.ndim), x.ndim)
        other = r.choice([n for n, v in values.items() if v.shape == x.shape])
        match r.randrange(7):
            case 0:
                add("Transpose", [name], x.transpose(order), perm=order)
            case 1:
                first = r.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
                shape = r.choice([[first, -1], [x.shape[i] for i in order]])
                add("Reshape", [name], x.reshape(shape), shape)
            case 2 if x.shape[axis] > 2:
                start, end, step = r.choice([(1, 99, 1), (0, 99, 2), (-1, -99, -1)])
                kept = range(x.shape[axis])[start:end:step]
                add("Slice", [name], x.take(kept, axis), [start], [end], [axis], [step])
            case 3 if x.size < 400:
                add("Concat", [name, other], np.concatenate([x, x], axis), axis=axis)
            case 4:
                add("Softmax", [name], x, axis=axis)
            case _:
                add("Sub", [other, name] if other != name else [name, "half"], x)
    constants.append(numpy_helper.from_array(np.float32(0.5), "half"))
    outputs = {*r.sample(list(values), 3), nodes[-1].output[0]}
    ports = [
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, values[n].shape)
        for n in ["x", *sorted(outputs)]
    ]
    graph = helper.make_graph(nodes, "random", ports[:1], ports[1:], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


@pytest.mark.parametrize("seed", range(6))
def test_random_graph(seed, tmp_path):
    check_graph(random_graph(seed), tmp_path)
