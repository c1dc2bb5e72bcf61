"""Sizes that only a run can tell: symbolic axes, caches, branches, and sizes that depend on data."""

import ctypes
import os
import random
import subprocess
import sys
from ctypes import byref

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from halyard import Model

from bench.binding import Context, DLTensor
from tests.models.harness import assert_right, compile_model, compiled, groups_in, noise, parse
from tests.support import machine
from tests.support.machine import QUICK_TARGETS, need

ENCODER = parse("""(T[batch,tokens,32] x, int64[batch,tokens] mask, T[32,32] w, T[32] wb) => (T[] y) {
    s = Shape<end=2>(x)  heads = Constant<value_ints=[4,8]>()  split = Concat<axis=0>(s, heads)
    h = MatMul(x, w)  r = Reshape(h, split)
    q = Transpose<perm=[0,2,1,3]>(r)  k = Transpose<perm=[0,2,3,1]>(r)
    axes = Constant<value_ints=[1,2]>()  m = Unsqueeze(mask, axes)  seen = Cast<to=9>(m)
    low = Constant<value=T {-1e9}>()  small = Constant<value=T {0.02}>()
    dots = MatMul(q, k)  scores = Mul(dots, small)  masked = Where(seen, scores, low)
    p = Softmax(masked)  o = MatMul(p, q)  t = Transpose<perm=[0,2,1,3]>(o)
    whole = Shape(x)  merged = Reshape(t, whole)  sum = Add(merged, x)
    y = LayerNormalization(sum, wb)}""")
IMAGE = parse("""(T[n,4,height,width] x, T[6,4,3,3] w, T[6,2,2,2] wt, T[6] wb) => (T[] y, T[] z) {
    c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)
    g = GroupNormalization<num_groups=3>(c, wb, wb)  u = ConvTranspose<strides=[2,2]>(g, wt)
    size = Shape<start=2>(x)  y = Resize<mode="linear", axes=[2,3]>(u, "", "", size)
    z = GlobalMaxPool(c)}""")


def sentences(batch, tokens):
    mask = np.arange(tokens) <= np.arange(batch)[:, None] + tokens // 2
    return {"x": noise(batch, tokens, 32), "mask": mask.astype(np.int64)}


@pytest.mark.parametrize("target", QUICK_TARGETS)
def test_one_library_serves_every_shape(target, tmp_path):
    need(target)
    encoder = compiled(ENCODER, tmp_path, target=target)
    for sizes in [(1, 1), (2, 5), (3, 70), (1, 16)]:
        assert_right(ENCODER, encoder, sentences(*sizes))
    assert encoder(sentences(0, 3))["y"].shape == (0, 3, 32)
    assert encoder.outputs["y"].shape == ("batch", "tokens", 32)


@pytest.mark.parametrize("target", QUICK_TARGETS)
def test_one_library_serves_every_image(target, tmp_path):
    need(target)
    model = compiled(IMAGE, tmp_path, target=target)
    for n, height, width in [(1, 3, 4), (2, 9, 6), (1, 5, 19)]:
        assert_right(IMAGE, model, {"x": noise(n, 4, height, width)}, 1e-4)


def test_symbolic_attention_is_fused(tmp_path):
    onnx.save(ENCODER, tmp_path / "model.onnx")
    assert "halyard.attention" in groups_in(compile_model(tmp_path / "model.onnx", tmp_path))


@pytest.mark.parametrize("seed", range(3))
def test_arithmetic_on_shapes_is_exact(seed, tmp_path):
    r = random.Random(seed)
    lines = ["v0 = Shape<end=1>(x) v1 = Shape<start=1>(x)"]
    numbers = {"v2": 1, "v3": 3, "v4": -2, "v5": 14}
    lines += [f"{name} = Constant<value_ints=[{n}]>()" for name, n in numbers.items()]
    for i in range(6, 60):
        kind = r.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
        other = r.choice(list(numbers)) if kind in ("Div", "Mod") else f"v{r.randrange(i)}"
        other = f"v{r.randrange(6)}" if kind == "Mul" else other
        lines.append(f"v{i} = {kind}(v{r.choice([0, 1, r.randrange(i), i - 1])}, {other})")
    lines.append(f"y = Concat<axis=0>({', '.join(f'v{i}' for i in range(60))})")
    graph = parse("(T[a,b] x) => (int64[] y) {%s}" % " ".join(lines))
    model = compiled(graph, tmp_path)
    for _ in range(20):
        assert_right(graph, model, {"x": noise(r.randrange(1, 40), r.randrange(1, 40))}, 0)


@pytest.fixture(scope="module")
def bounded(tmp_path_factory):
    return compiled(ENCODER, tmp_path_factory.mktemp("bounded"), bounds={"tokens": 64})


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (sentences(1, 65), ValueError, "tokens .* 65.* 64|64.* 65"),
        ({"mask": np.ones((2, 4), int)}, ValueError, "so tokens is 4, but in input 'x' it is 5"),
        ({"x": noise(2, 5, 31)}, ValueError, r"\[2, 5, 31\], expected \[2, 5, 32\]"),
        ({"x": noise(5, 32)}, ValueError, "expected 3 axes"),
        ({"mask": noise(2, 5)}, TypeError, "'mask' is of float32, expected int64"),
        ({"masks": 0}, TypeError, "has no input 'masks'; its inputs are x, mask"),
    ],
)
def test_a_wrong_input_is_named(bounded, change, error, message):
    with pytest.raises(error, match=message):
        bounded(sentences(2, 5) | change)


def test_lists_and_strided_arrays_are_taken(bounded):
    given = sentences(2, 5)
    other = bounded(x=np.asfortranarray(given["x"]), mask=given["mask"].tolist())
    assert np.array_equal(other["y"], bounded(given)["y"])


def test_a_large_output_is_not_reused_while_it_is_held(tmp_path):
    model = compiled(parse("(T[n] x) => (T[] y) {y = Neg(x)}"), tmp_path)
    parts = [model(x=np.full(1 << 20, i, np.float32))["y"][-2:] for i in range(4)]
    assert [part[0] for part in parts] == [0, -1, -2, -3]
    places = {model(x=np.zeros(1 << 20, np.float32))["y"].ctypes.data for _ in range(4)}
    assert len(places) == 1


def test_a_compiled_model_runs_without_halide(tmp_path):
    compiled(parse("(T[n] x) => (T[] y) {y = Neg(x)}"), tmp_path, directory=tmp_path)
    program = f"""import halyard
print(halyard.Model({str(tmp_path)!r})(x=[2.0]), "libHalide" in open("/proc/self/maps").read())"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "{'y': array([-2.], dtype=float32)} False\n"


DECODER = parse(
    """(T[batch,2,tokens,8] x, T[batch,2,past,8] keys, T[batch,2,past,8] values)
    => (T[] y, T[] new_keys, T[] new_values) {
    v = Tanh(x)  y, new_keys, new_values = Attention<is_causal=1>(x, x, v, "", keys, values)}""",
    23,
)


@pytest.mark.parametrize("target", QUICK_TARGETS)
def test_a_decoder_appends_to_its_cache(target, tmp_path):
    need(target)
    model = compiled(DECODER, tmp_path, target=target)
    given, places = {"keys": noise(2, 2, 0, 8), "values": noise(2, 2, 0, 8)}, set()
    for tokens in [5, 1, 1, 3, 1, 30, 1]:
        results = assert_right(DECODER, model, given | {"x": noise(2, 2, tokens, 8)})
        given = {"keys": results["new_keys"], "values": results["new_values"]}
        places.add(given["keys"].ctypes.data)
    assert target != "cpu" or len(places) == 2


def test_two_continuations_of_a_cache_do_not_meet(tmp_path):
    model = compiled(DECODER, tmp_path)
    start = model(x=noise(1, 2, 3, 8), keys=noise(1, 2, 0, 8), values=noise(1, 2, 0, 8))
    past = {"keys": start["new_keys"], "values": start["new_values"]}
    ends = [model(past | {"x": np.full((1, 2, 1, 8), i, np.float32)}) for i in range(3)]
    assert [end["new_keys"][0, 1, 3, 0] for end in ends] == [0, 1, 2]


def test_c_asks_for_shapes_and_shares_a_cache(tmp_path):
    compiled(DECODER, tmp_path, directory=tmp_path)
    c, context, model = ctypes.CDLL(str(tmp_path / "libmodel.so")), Context(), ctypes.c_void_p()
    c.model_last_error.restype = ctypes.c_char_p
    assert c.model_load(None, bytes(tmp_path / "model.safetensors"), byref(model)) == 0
    x, y, cache = torch.randn(2, 2, 1, 8), torch.empty(2, 2, 1, 8), torch.randn(2, 2, 2, 50, 8)
    before = cache.clone()

    def tensors(*given):
        described = [DLTensor.of(t) for t in given]
        strides = [np.int64(t.stride()) for t in given]
        for tensor, steps in zip(described, strides, strict=True):
            tensor.strides = steps.ctypes.data
        array = (DLTensor * 3)(*described)
        array.kept = described, strides
        return array

    inputs, size = tensors(x, *cache[:, :, :, :7]), ctypes.c_size_t()
    bound, shapes = ctypes.c_int64(0), (ctypes.c_int64 * 9 * 3)()
    assert c.model_shapes(byref(context), model, inputs, bound, shapes, byref(size)) == 0
    assert [shape[1:5] for shape in shapes] == [[2, 2, 1, 8], [2, 2, 8, 8], [2, 2, 8, 8]]
    workspace = torch.empty(size.value, dtype=torch.uint8)
    context.workspace, context.workspace_size = workspace.data_ptr(), size.value
    assert c.model_run(byref(context), model, inputs, tensors(y, *cache[:, :, :, :8])) == 0
    before[0, :, :, 7:8] = x
    assert torch.equal(cache[0], before[0])
    expected = torch.nn.functional.scaled_dot_product_attention(x, *cache[:, :, :, :8])
    assert torch.allclose(y, expected, atol=1e-5)

    assert c.model_run(byref(context), model, inputs, tensors(y, *cache[:, :, :, 1:9])) == 1
    assert b"but has another start or other strides" in c.model_last_error()
    context.workspace_size = 1
    assert c.model_run(byref(context), model, inputs, tensors(y, *cache[:, :, :, :8])) == 1
    assert b"and the model needs" in c.model_last_error()
    assert c.model_free(None, model) == 0


BRANCHES = parse("""(T[n] x, bool flag) => (T[] y, T[] z) {
    y = If(flag) <then_branch = a () => (T[] twice) {twice = Concat<axis=0>(x, x)},
                  else_branch = b () => (T[] minus) {minus = Neg(x)}>
    sum = ReduceSum<keepdims=0>(y)  zero = Constant<value=T {0}>()  positive = Greater(sum, zero)
    z = If(positive) <then_branch = c () => (T[] e) {e = Exp(y)},
                      else_branch = d () => (T[] r) {r = Relu(y)}>}""")
SPARSE = parse("""(T[n,3] x) => (int64[] places, T[] y) {
    r = Relu(x)  places = NonZero(r)  pairs = Transpose(places)
    kept = GatherND(x, pairs)  y = Softmax(kept)}""")


@pytest.mark.parametrize("target", QUICK_TARGETS)
def test_a_branch_is_taken_by_an_input_or_by_a_result(target, tmp_path):
    need(target)
    model = compiled(BRANCHES, tmp_path, target=target)
    for sign in (1, -1):
        for flag in (True, False):
            assert_right(BRANCHES, model, {"x": sign * (noise(5) + 1), "flag": np.array(flag)})


@pytest.mark.parametrize("target", QUICK_TARGETS)
def test_a_size_may_depend_on_data(target, tmp_path):
    need(target)
    model = compiled(SPARSE, tmp_path, target=target)
    for n in (4, 300, 1):
        assert_right(SPARSE, model, {"x": noise(n, 3) + np.float32([0, 0, 3])})
    assert model(x=-np.ones((2, 3), np.float32))["places"].shape == (2, 0)


def test_the_program_checks_and_profiles(tmp_path):
    onnx.save(ENCODER, tmp_path / "model.onnx")
    safetensors.numpy.save_file(sentences(2, 9), tmp_path / "inputs")
    command = ("compile", tmp_path / "model.onnx", "-o", tmp_path, "--isa", "native", "--check")
    options = {"env": {**os.environ, "HALYARD_PYTHON": sys.executable}}
    printed = machine.halyard(*command, "--profile", "--at", "tokens=7", **options)
    assert "input 'x': [1, 7, 32]" in printed
    assert "ms  halyard.attention at o" in printed
    assert "the results are those of ONNX Runtime" in printed
    printed = machine.halyard(*command, "--inputs", tmp_path / "inputs", **options)
    assert "input 'mask': [2, 9]" in printed
    # Each of the two has random numbers of its own.
    onnx.save(parse("(T[9] x) => (T[] y) {y = RandomNormalLike(x)}"), tmp_path / "model.onnx")
    assert "the results are not those of" in machine.halyard(*command, status=1, **options)


def test_a_check_that_cannot_run_fails(tmp_path):
    onnx.save(parse("(T[9] x) => (T[] y) {y = Neg(x)}"), tmp_path / "model.onnx")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    bare = {**os.environ, "HALYARD_PYTHON": str(tmp_path / "bare/bin/python"), "PYTHONPATH": ""}
    command = ("compile", tmp_path / "model.onnx", "-o", tmp_path, "--isa", "native", "--check")
    assert "has no numpy" in machine.halyard(*command, status=1, env=bare)
    assert "needs Halyard's wheel" in machine.halyard("list", "--ops", "a.py", status=1, env=bare)


def test_a_model_loads_under_any_name_and_states_a_limit_plainly(tmp_path):
    graph = parse("""(T[n] x, T[4] table) => (T[] y) {
        zero = Constant<value_ints=[0]>() n = Shape(x) t = Slice(table, zero, n) y = Add(x, t)}""")
    onnx.save(graph, tmp_path / "model.onnx")
    flags = ("-o", tmp_path, "--isa", "native", "--shared", "--name", "mine")
    machine.halyard("compile", tmp_path / "model.onnx", *flags)
    model = Model(tmp_path)
    assert model(x=[1.0, 2.0], table=[1.0] * 4)["y"].tolist() == [2, 3]
    with pytest.raises(ValueError, match="n must be at most 4, but it is 5"):
        model(x=[0.0] * 5, table=[1.0] * 4)


def test_outputs_can_be_left_out(tmp_path):
    graph = parse("(T[2,2] x) => (T[] y, T[] d) {y = Neg(x) d = Det(x)}")
    assert list(compiled(graph, tmp_path, outputs=["y"])(x=noise(2, 2))) == ["y"]
    with pytest.raises(ValueError, match="no output 'z'"):
        compiled(graph, tmp_path, outputs=["z"])


def test_random_numbers_are_normal_and_new_in_each_run(tmp_path):
    graph = parse("(T[n] x) => (T[] y) {y = RandomNormalLike<mean=3.0, scale=2.0>(x)}")
    model = compiled(graph, tmp_path)
    first, second = (model(x=noise(100000))["y"] for _ in range(2))
    assert abs(first.mean() - 3) < 0.03 and abs(first.std() - 2) < 0.03
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
