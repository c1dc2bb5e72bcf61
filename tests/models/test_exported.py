"""Operators that exporters and quantizers write, with symbolic sizes and on every target.

Those of ONNX are compared with its reference evaluator in float64, and the others with ONNX Runtime.
"""

import halyard
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from tests.models.harness import (
    assert_close,
    assert_right,
    compile_model,
    compiled,
    groups_in,
    noise,
    parse,
    random_values,
)
from tests.support.machine import QUICK_TARGETS, TARGETS, need

STANDARD = {
    "einsum": '(T[n,3,4] x, T[n,4,5] z) => (T[] y) {y = Einsum<equation="bij,bjk->kib">(x, z)}',
    "scans": "(T[n,5] x, int32[n,5] i) => (T[] y, int32[] j) {a = Constant<value_int=0>() y = CumSum<reverse=1>(x, a) j = CumSum<exclusive=1>(i, a)}",
    "reductions": "(T[n,5] x, int64[n,5] i) => (T[] a, T[] b, int64[] c, int64[] d, bool[] e) {a = ReduceLogSumExp(x) k = Constant<value_ints=[1]>() b = ReduceProd(x, k) c = ReduceSum(i) d = ArgMin(i) t = Cast<to=9>(i) e = ReduceMin(t)}",
    "top": "(T[n,9] x) => (T[] y, int64[] i) {k = Constant<value_ints=[3]>() y, i = TopK<largest=0>(x, k)}",
    "gathers": "(T[n,7,7] x, int64[n,7,2] i) => (T[] y, T[] z) {y = GatherElements<axis=2>(x, i) z = GatherND<batch_dims=1>(x, i)}",
    "scatter": '(T[n,7] x, int64[n,4] i, T[n,4] u) => (T[] y) {y = ScatterElements<axis=1, reduction="add">(x, i, u)}',
    "cubic": '(T[1,2,n,5] x) => (T[] y) {s = Constant<value_floats=[1.0,1.0,2.0,1.7]>() y = Resize<mode="cubic">(x, "", s)}',
    "transposed": "(T[2,4,n] x, T[4,3,5] w, T[3] wb) => (T[] y) {y = ConvTranspose<strides=[3], pads=[1,2], output_padding=[1]>(x, w, wb)}",
    "grid": '(T[2,3,5,n] x, T[2,n,4,2] g) => (T[] y, T[] z) {y = GridSample(x, g) z = GridSample<mode="cubic", padding_mode="reflection">(x, g)}',
    "narrow": "(uint8[n] a, int16[n] b) => (uint8[] c, int16[] d, bool[] e) {c = Mul(a, a) d = Neg(b) e = Less(b, d)}",
}  # fmt: skip
STATE = "T[n,2,6] x, T[2,%d,6] w, T[2,%d,5] wr, T[2,%d] wb"
BY_RUNTIME = {
    "lstm": f'({STATE % (20, 20, 40)}) => (T[] y, T[] h, T[] c) {{y, h, c = LSTM<hidden_size=5, direction="bidirectional">(x, w, wr, wb)}}',
    "gru": f'({STATE % (15, 15, 30)}) => (T[] y, T[] h) {{y, h = GRU<hidden_size=5, direction="bidirectional", linear_before_reset=1>(x, w, wr, wb)}}',
    "skip norm": '(T[2,n,8] x, T[2,n,8] s, T[8] w, T[8] wb) => (T[] y, T[] sum, T[] z) {y, "", "", sum = com.microsoft.SkipLayerNormalization(x, s, w, wb, wb) z = com.microsoft.SkipSimplifiedLayerNormalization(x, s, w)}',
    "gelus": "(T[n,8] x, T[8] w) => (T[] a, T[] b, T[] c) {a = com.microsoft.BiasGelu(x, w) b = com.microsoft.FastGelu(x, w) c = com.microsoft.QuickGelu(x)}",
    "projected attention": "(T[2,n,8] x, T[8,24] w, T[24] wb) => (T[] y) {y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, wb)}",
    "multi-head attention": "(T[2,n,8] q, T[2,5,8] k, T[2,5,8] v, T[24] w) => (T[] y) {y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, w)}",
    "embed and norm": "(int32[2,n] i, T[4,8] w, T[40,8] wp, T[8] wg) => (T[] y) {j = Abs(i) y, count = com.microsoft.EmbedLayerNormalization(j, \"\", w, wp, \"\", wg, wg)}",
    "fused matmul": "(T[2,n,8] x, T[2,5,8] z) => (T[] y) {y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, z)}",
}  # fmt: skip
# Each kind of kernel that a GPU meets only here.
ON_GPUS = ("scans", "reductions", "gathers", "scatter", "cubic", "narrow", "lstm")


def cases_of(table):
    return [(k, t) for k in table for t in TARGETS if t == "cpu" or k in ON_GPUS]


def inputs_for(graph, n):
    return random_values(graph.graph.input, n, {"n": n})


def by_onnx_runtime(graph, inputs):
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)


@pytest.mark.parametrize(("name", "target"), cases_of(STANDARD))
def test_standard(name, target, tmp_path):
    need(target)
    graph = parse(STANDARD[name])
    model = compiled(graph, tmp_path, target=target)
    for n in (1, 6, 35):
        assert_right(graph, model, inputs_for(graph, n))


@pytest.mark.parametrize(("name", "target"), cases_of(BY_RUNTIME))
def test_as_onnx_runtime(name, target, tmp_path):
    need(target)
    graph = parse(BY_RUNTIME[name])
    for port in graph.graph.output:
        port.type.tensor_type.ClearField("shape")
    model = compiled(graph, tmp_path, target=target)
    for inputs in (inputs_for(graph, n) for n in (1, 6, 35)):
        assert_close(model(inputs), by_onnx_runtime(graph, inputs), 3e-5)


@pytest.mark.parametrize("name", STANDARD)
def test_an_operator_of_constants_is_folded(name, tmp_path):
    graph = parse(STANDARD[name])
    constants = inputs_for(graph, 6)
    graph.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    graph.graph.ClearField("input")
    onnx.save(graph, tmp_path / "model.onnx")
    assert groups_in(compile_model(tmp_path / "model.onnx", tmp_path)) == []
    assert_right(graph, halyard.Model(tmp_path), {})


def test_grouped_query_attention_extends_its_past(tmp_path):
    graph = parse("""(T[1,n,64] q, T[1,n,32] k, T[1,n,32] v, T[1,2,past,16] pk, T[1,2,past,16] pv,
        int32[1] last, int32 total) => (T[1,n,64] y, T[1,2,all,16] keys, T[1,2,all,16] values) {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
            q, k, v, pk, pv, last, total)}""")
    model = compiled(graph, tmp_path)
    for n, past in [(5, 0), (1, 5)]:
        inputs = random_values(graph.graph.input, n, {"n": n, "past": past})
        inputs |= {"last": np.int32([past + n - 1]), "total": np.array(past + n, np.int32)}
        assert_close(model(inputs), by_onnx_runtime(graph, inputs), 1e-5)
    with pytest.raises(ValueError, match="padding"):
        model(inputs | {"last": np.int32([3])})


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": noise(40, 128)}])

    def get_next(self):
        return next(self.batches, None)


def in_blocks(source, path):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


QUANTIZERS = {
    "dynamic": (quantization.quantize_dynamic, "halyard.linear_int8"),
    "qdq": (lambda *paths: quantization.quantize_static(*paths, Calibration()), "halyard.linear"),
    "blocks": (in_blocks, "halyard.linear"),
}


@pytest.mark.parametrize("target", QUICK_TARGETS)
@pytest.mark.parametrize("name", QUANTIZERS)
def test_a_quantized_product_is_as_right_as_onnx_runtime(name, target, tmp_path):
    need(target)
    original = parse("(T[n,128] x, T[128,40] w) => (T[n,40] y) {y = MatMul(x, w)}")
    onnx.save(original, tmp_path / "original.onnx")
    quantize, group = QUANTIZERS[name]
    quantize(tmp_path / "original.onnx", tmp_path / "model.onnx")
    explained = compile_model(tmp_path / "model.onnx", tmp_path, target=target)
    assert any(each.startswith(group) for each in groups_in(explained))
    # The weights stay in few bits.
    assert (tmp_path / "model.safetensors").stat().st_size < 128 * 40 * 2
    weight = numpy_helper.to_array(original.graph.initializer[0]).astype(np.float64)
    model, graph = halyard.Model(tmp_path), onnx.load(tmp_path / "model.onnx")
    for x in (noise(n, 128) for n in (1, 7, 70)):
        ours, theirs = model(x=x)["y"], by_onnx_runtime(graph, {"x": x})[0]
        assert np.linalg.norm(ours - x @ weight) < 1.1 * np.linalg.norm(theirs - x @ weight)
