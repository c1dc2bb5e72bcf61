"""halyard.OP, load() and customize()."""

import array
import inspect
import os
import re
import sys
import threading
import time

import halyard
import ml_dtypes
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from tests.python.cases import CASES, assert_close, case, rms, widened
from tests.support import machine
from tests.support.machine import best_isa, run

X, W = np.ones((2, 8), "f4"), np.ones(8, "f4")


def test_there_is_a_case_for_every_operator():
    assert re.findall(r"^\w+", machine.halyard("list"), re.MULTILINE) == list(CASES)


@pytest.mark.parametrize("name", CASES)
def test_numpy_arrays_match_float64(name):
    tensors, params, expected = case(name)
    found = getattr(halyard, name)(*(t.numpy() for t in tensors), **params)
    assert all(type(a) is np.ndarray for a in (found if isinstance(found, tuple) else [found]))
    assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["add_rmsnorm", "linear", "rope"])
def test_tensors_of_16_bits_match_float64(name, dtype):
    tensors, params, expected = case(name, dtype)
    found = getattr(halyard, name)(*tensors, **params)
    assert (found[0] if isinstance(found, tuple) else found).dtype == dtype
    assert_close(found, expected)


def test_numpy_has_bfloat16_through_ml_dtypes():
    tensors, params, expected = case("rmsnorm", torch.bfloat16)
    found = halyard.rmsnorm(
        *(t.float().numpy().astype(ml_dtypes.bfloat16) for t in tensors), **params
    )
    assert found.dtype == ml_dtypes.bfloat16
    assert_close(torch.from_numpy(found.astype("f4")).bfloat16(), expected)


@pytest.mark.parametrize("kind", [torch.Tensor.numpy, torch.Tensor.detach])
def test_a_view_is_written_where_it_lies(kind):
    whole, weight = torch.randn(4, 3, 40), torch.randn(40)
    expected = whole.double()
    expected[:, 1] = rms(expected[:, 1], weight.double())
    view = kind(whole)[:, 1]
    assert halyard.rmsnorm(view, weight, out=view) is view
    assert_close(whole, expected)


def test_some_outputs_may_be_given():
    (x, residual, weight), params, expected = case("add_rmsnorm")
    found = halyard.add_rmsnorm(x, residual, weight, **params, out=(None, residual))
    assert found[1] is residual
    assert_close(found, expected)


def test_inputs_may_be_read_only_reversed_or_empty():
    (x, weight), _, _ = case("rmsnorm")
    rows = np.broadcast_to(x.numpy()[::-1], (2, *x.shape))
    assert_close(halyard.rmsnorm(rows, weight)[1], rms(*widened([x.flip(0), weight])))
    assert halyard.rmsnorm(torch.empty(0, 40), weight).shape == (0, 40)


def test_the_signature_comes_from_the_definition():
    assert (
        str(inspect.signature(halyard.rmsnorm))
        == "(x, weight, eps=1e-06, dim=-1, weight_offset=0.0, *, out=None)"
    )
    assert "weight_offset: added to the weight" in halyard.rmsnorm.__doc__


@pytest.mark.parametrize(("call", "error", "message"), [
    (lambda: halyard.rmsnorm(X, W[:7]), ValueError, "rmsnorm: weight has shape [7], expected [N=8]"),
    (lambda: halyard.rmsnorm(X, W.astype("f2")), TypeError, "rmsnorm: weight has type f16"),
    (lambda: halyard.rmsnorm(X.astype("f8"), W), TypeError, "rmsnorm: x has type f64"),
    (lambda: halyard.rmsnorm(X.astype("i1"), W), TypeError, "rmsnorm: x has type"),
    (lambda: halyard.rmsnorm(X.astype(">f4"), W), TypeError, "rmsnorm: x has type >f4"),
    (lambda: halyard.rmsnorm(torch.ones(2, 8, dtype=torch.cfloat), W), TypeError, "rmsnorm: x has type"),
    (lambda: halyard.rmsnorm(torch.ones(2, 8).to_sparse(), W), TypeError, "rmsnorm: x"),
    (lambda: halyard.rmsnorm(torch.ones(2, 8, device="meta"), W), TypeError, "rmsnorm: x"),
    (lambda: halyard.rmsnorm(np.ma.masked_less(X, 2), W), TypeError, "rmsnorm: x is a masked array"),
    (lambda: halyard.rmsnorm(torch.ones(2, 8, requires_grad=True), W), ValueError, "requires a gradient"),
    (lambda: halyard.rmsnorm(X.tolist(), W), TypeError, "rmsnorm: x is of type list"),
    (lambda: halyard.rmsnorm(array.array("f", W), W), TypeError, "give out="),
    (lambda: halyard.rmsnorm(X), TypeError, "rmsnorm: weight is missing"),
    (lambda: halyard.rmsnorm(X, W, x=X), TypeError, "rmsnorm: x is given twice"),
    (lambda: halyard.rmsnorm(X, W, esp=1), TypeError, "'eps'"),
    (lambda: halyard.rmsnorm(X, W, eps="1"), TypeError, "eps is of type str, expected a float"),
    (lambda: halyard.rmsnorm(X, W, dim=1.0), TypeError, "dim is of type float, expected an int"),
    (lambda: halyard.rmsnorm(X, W, dim=2**70), ValueError, "dim is too large"),
    (lambda: halyard.rmsnorm(X, W, eps=-1), ValueError, "eps must not be negative"),
    (lambda: halyard.rmsnorm(X, W, out=np.broadcast_to(X, X.shape)), ValueError, "y is read-only"),
    (lambda: halyard.rmsnorm(X, W, out=X[::-1]), ValueError, "overlaps"),
    (lambda: halyard.rmsnorm(X, W, out=(X, X)), TypeError, "out has 2 tensors, expected 1"),
    (lambda: halyard.relu(np.ones([1] * 9, "f4")), ValueError, "9 axes"),
    (lambda: halyard.relu(X, X), TypeError, "at most 1 positional"),
    (lambda: halyard.gelu(X, "tanch"), ValueError, "tanh"),
    (lambda: halyard.maxpool2d(X[None, None], (1, 1, 1)), ValueError, "kernel has 3 values"),
    (lambda: halyard.repeat(X), ValueError, "times"),
    (lambda: halyard.embedding(X, np.array([2])), ValueError, "ids"),
    (lambda: halyard.set_num_threads(-1), ValueError, "threads"),
    (lambda: halyard.customize("rop"), ValueError, "'rope'"),
])  # fmt: skip
def test_a_fault_is_named(call, error, message):
    with pytest.raises(error, match=re.escape(message)):
        call()
    assert (X == 1).all()


def test_autograd_notices_a_tensor_that_was_overwritten():
    x, scale = torch.ones(8), torch.ones(8, requires_grad=True)
    y = (x * scale).sum()
    halyard.silu(x, out=x)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_new_inputs_of_attention_move_no_argument():
    released = "q k v bias kv_len scale causal window softcap"
    assert " ".join(inspect.signature(halyard.attention).parameters).startswith(released)


class Copying:
    """A producer that copies unless it is told not to, or whatever it is told."""

    def __init__(self, array, obeys):
        self.array, self.obeys = array, obeys

    def __dlpack__(self, *, copy=None, max_version=None, **_):
        return self.array.__dlpack__(
            copy=not (self.obeys and copy is False), max_version=max_version
        )


def test_nothing_is_written_to_a_copy():
    y = np.zeros_like(X)
    halyard.relu(X, out=Copying(y, obeys=True))
    assert (y == 1).all()
    with pytest.raises(ValueError, match="DLPack gives a copy"):
        halyard.relu(X, out=Copying(y, obeys=False))


@pytest.mark.filterwarnings("ignore")
def test_a_call_that_pytorch_would_not_see_is_refused():
    x = torch.ones(2, 8)
    for trace in (
        make_fx(lambda x: halyard.relu(x)),
        lambda x: torch.jit.trace(lambda x: halyard.relu(x), x),
    ):
        with pytest.raises(RuntimeError, match="a tracer cannot see this call"):
            trace(x)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="has a tangent"):
        halyard.relu(forward_ad.make_dual(x, x))


def test_no_reference_is_kept():
    tensors = [X, torch.ones(2, 8)]
    before = list(map(sys.getrefcount, tensors))
    for i in range(2):
        halyard.rmsnorm(tensors[i], W, out=tensors[i] + 0)
        halyard.rmsnorm(tensors[i], W)
        with pytest.raises(ValueError):
            halyard.rmsnorm(tensors[i], W[:1])
    assert list(map(sys.getrefcount, tensors)) == before


def test_another_thread_runs_during_a_call():
    """Python takes the GIL from no thread here, so the watcher runs only if a call lets go."""
    x = np.ones((4096, 1024), "f4")
    y, seen, interval = np.zeros_like(x), threading.Event(), sys.getswitchinterval()
    calling = False

    def watch():
        while not seen.wait(1e-4):
            if calling:
                seen.set()

    halyard.silu(x, out=y)
    watcher = threading.Thread(target=watch)
    sys.setswitchinterval(1e3)
    try:
        watcher.start()
        calling, end = True, time.monotonic() + 60
        while not seen.is_set() and time.monotonic() < end:
            halyard.silu(x, out=y)
        assert seen.is_set()
    finally:
        sys.setswitchinterval(interval)
        seen.set()


def test_threads_may_call_at_once():
    (x, weight), params, expected = case("rmsnorm")
    found = {}

    def work(rows):
        for _ in range(200):
            found[rows] = halyard.rmsnorm(x[:rows], weight, **params)

    threads = [threading.Thread(target=work, args=[rows]) for rows in (1, 2, 3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    for rows in (1, 2, 3):
        assert_close(found[rows], expected[:rows])


def test_tensors_start_no_threads_of_ours():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is one CPU")
    program = """if True:
        import halyard, os, torch
        count = lambda: len(os.listdir("/proc/self/task"))
        x = torch.ones(2048, 1024).exp()
        before = count()
        assert halyard.relu(x).equal(x) and count() == before
        halyard.set_num_threads(1)
        assert halyard.relu(x.numpy()).all() and count() == before
        halyard.set_num_threads(2)
        assert halyard.relu(x.numpy()).all() and count() == before + 1
    """
    run(sys.executable, "-c", program)


def generate(directory, *words):
    machine.halyard("generate", *words, "--isa", best_isa(), "--name", "mine", "-o", directory)


def test_a_generated_library_loads(tmp_path):
    generate(tmp_path, "rmsnorm", "rope")
    with pytest.raises(FileNotFoundError, match="--shared"):
        halyard.load(tmp_path)
    generate(tmp_path, "rmsnorm", "rope", "--shared")
    mine = halyard.load(tmp_path)
    assert mine is halyard.load(tmp_path / "libmine.so")
    for name in ("rmsnorm", "rope"):
        tensors, params, expected = case(name)
        assert_close(getattr(mine, name)(*tensors, **params), expected)
    with pytest.raises(TypeError, match="not generated for x of type f16"):
        mine.rmsnorm(X.astype("f2"), W.astype("f2"))
    with pytest.raises(AttributeError, match="rmsnorm, rope> has no operator 'relu'"):
        mine.relu(X)

    generate(tmp_path, "relu", "--shared")
    assert halyard.load(tmp_path).relu(-X).sum() == 0
    assert mine.rmsnorm(X, W).shape == X.shape
    (tmp_path / "libother.so").write_text("not a library")
    with pytest.raises(ValueError, match="several libraries"):
        halyard.load(tmp_path)
    with pytest.raises(ValueError, match=r"cannot load libother\.so"):
        halyard.load(tmp_path / "libother.so")


def test_a_users_operator_takes_and_gives_integers_and_booleans(tmp_path):
    generator = machine.BUILD / "tests" / "user_ops_generator"
    run(generator, "generate", "masked_codes", "--isa", best_isa(), "--shared", "-o", tmp_path)
    codes, mask = np.int8([-5, 20, 100, 1]), np.array([True, True, True, False])
    for kind in (np.asarray, torch.from_numpy):
        y, negative = halyard.load(tmp_path).masked_codes(kind(codes), kind(mask))
        np.testing.assert_array_equal(np.asarray(y), np.uint8([0, 60, 255, 7]), strict=True)
        np.testing.assert_array_equal(np.asarray(negative), codes < 0, strict=True)


def test_a_schedule_is_written_in_python():
    s = halyard.customize("rope", dtype=torch.bfloat16, knobs={"heads": 2})
    rotate = s.get_loops()["rotate"]
    group, _ = s.split(rotate["head"], s.knob("heads", [4, 2]))
    s.parallel(s.fuse(rotate["token"], group))
    s.vectorize(rotate["pair"], 2 * s.lanes())
    for stage in s.get_loops().producers(rotate):
        s.compute_inline(stage)
    assert 'vectorize("rotate.pair", 2 * lanes)' in s.text()
    assert "token_head_outer" in repr(s.get_loops())
    with pytest.raises(ValueError, match=r"rotate\.batch"):
        s.unroll("rotate.bach")
    tensors, _, expected = case("rope", torch.bfloat16)
    rope = s.build()
    assert_close(rope(*tensors), expected)
    with pytest.raises(ValueError, match=r"built for \(bf16"):
        rope(*case("rope")[0])

    again = halyard.customize("rope", dtype="BF16", knobs={"heads": 2})
    again.load(s.text())
    # Halide numbers some of its names through the life of the process.
    assert len({re.sub(r"\$\d+", "", each.lowered()) for each in (again, s)}) == 1


def test_storage_is_set_in_python():
    s = halyard.customize("linear", dtype="bf16", isa="baseline")
    assert s.microkernel("bf16") is None
    (weights,) = s.apply("buffer", ["weight"])
    blocks = [("col", 2 * s.lanes()), ("k", 2)]
    with pytest.raises(ValueError, match="shared"):
        s.store(weights, space="shard")
    cols, _ = s.store(weights, narrow=True, order=["k"], blocks=blocks)
    assert cols == ["weight_buffer.col_outer", "weight_buffer.col_inner"]
    assert "weight_buffer[col_outer, k_outer, col_inner, k_inner]" in repr(s.get_loops())


def test_every_directive_is_there():
    header = (machine.ROOT / "dsl" / "schedule.h").read_text()
    public = header[header.index("class Schedule {") :].split(" private:")[0]
    methods = set(re.findall(r"^  \w[\w:<>, ]* (\w+)\(", public, re.MULTILINE))
    assert methods - set(dir(halyard.Schedule)) == {"Schedule"}
