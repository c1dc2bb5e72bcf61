"""Operators that are defined in Python."""

import copy
import functools
import inspect
import io
import pickle
import re
import sys
import time

import gguf
import halyard
import numpy as np
import pytest
import torch
from halyard import _progress, dsl, recipes
from halyard.dsl import exp, select

from bench.user_operators import FORMULAS
from examples import operators
from tests.python.cases import assert_close, attend
from tests.support.machine import BUILD, ROOT, best_isa, run, samples

X = np.float32([[1, -2, 3], [4, 5, -6]])


def pointwise(function, **options):
    def algorithm(op):
        op.types([dsl.f32, np.float64])
        x, y = op.input("x", "[..., N]"), op.output("y", "[..., N]", **options)
        row, col = op.loops("row", "col")
        y[row, col] = function(x[row, col], col)

    return halyard.operator(algorithm, name="pointwise")


@pytest.mark.parametrize("name", FORMULAS)
def test_the_examples_match_their_formulas(name):
    op = getattr(operators, name)
    assert len(inspect.getsourcelines(op.algorithm)[0]) <= 15
    valid = {"delta": np.abs, "a": lambda a: -np.abs(a)} if name == "selective_scan" else {}
    halyard.check(op, FORMULAS[name], dtypes=["f32"], values=valid, finite=True, cases=40)


def test_arithmetic_is_pythons():
    def formula(x, i, m):
        mixed = m.where((x > 0) & ~(i == 1) | (i > 1), 1 / x, np.float32(0.5) * x)
        return mixed + i / 2 + i // 2 + x // 2 + x % 2 + (1 - x) ** 2 + 2.0**x + abs(-x) ** 0.5

    class InDsl:
        where = select

    op = pointwise(lambda x, i: formula(x, i, InDsl))
    np.testing.assert_allclose(op(X), formula(X.astype(float), np.arange(3), np), rtol=1e-6)


def test_a_number_keeps_its_digits_in_f64():
    op = pointwise(lambda x, _: select(x > 0, 0.1, x * 0.1 + 1e-12))
    assert (op(x := X.astype(float)) == np.where(x > 0, 0.1, x * 0.1 + 1e-12)).all()


def test_adding_to_a_name_defines_no_stage():
    def function(x, _):
        x += 1
        x += x
        return x

    assert (pointwise(function)(X) == 2 * (X + 1)).all()


def test_the_signature_has_the_words_of_cpp():
    @halyard.operator
    def everything(op):
        """The first paragraph
        goes on."""
        x, scale = op.input("x", "[R, N]"), op.input("scale", "[N]", absent=2, type="f32")
        lengths, k = op.indices("lengths", "[R]", below="N + 1"), op.param("k", dsl.required)
        negate, shift = op.variant("negate", False), op.list("shift", [0, 10])
        mode = op.choice("mode", ["plain", "double"])
        op.require(k > 0, "k must be positive")
        size = 1 if op.path({"small": op.dim("N") < 3, "general": None}) == "small" else 100
        row, i = op.loop("row"), op.reduce("i", "N")
        total, best = op.stage("total"), op.stage("best")
        total[row].where(i < lengths[row])[...] += x[row, i] * scale[i] * (-1 if negate else 1)
        best[row].reduce(dsl.reducers.argmax(), [x[row, i], i])
        extra = shift[0] + shift[1] + k + size
        op.output("y", "[R]")[row] = total[row] * select(mode.is_("double"), 2, 1) + extra
        op.output("place", "[R]", type=dsl.i64)[row] = best[row].result()

    assert everything.__doc__.startswith("The first paragraph goes on.\n")
    y, place = everything(X, np.int64([2, 3]), k=1, negate=True, mode="double", shift=(1, 2))
    assert (y.tolist(), place.tolist()) == ([108, 92], [2, 1])
    with pytest.raises(ValueError, match="k must be positive"):
        everything(X, np.int64([2, 3]), k=0)


@pytest.mark.parametrize(("line", "error", "message"), [
    ("y[i] = x[i] if x[i] > 0 else 0", TypeError, "use select"),
    ("y[i] = max(x[i], 0)", TypeError, "from halyard.dsl"),
    ("y[i] = math.exp(x[i])", TypeError, "not those of math"),
    ("y[i] = x[i, i]", ValueError, "x takes 1 indices"),
    ("y[:] = x[i]", TypeError, "an index is a slice"),
    ("y[i] = x", TypeError, "cannot assign a"),
    ("y[i] = y[i] + 1", ValueError, "the output y cannot be read"),
    ("y[i] = x[i + 1]", ValueError, "index 0 of x goes outside it"),
    ("y[i] = x[i]; op.output('z', '[N]')", ValueError, "nothing is stored to z"),
    ("op.input('w', '[N')", ValueError, "expected"),
])  # fmt: skip
def test_an_error_points_at_the_users_line(line, error, message):
    source = f"""import math, halyard
@halyard.operator
def mine(op):
    x, y, i = op.input("x", "[N]"), op.output("y", "[N]"), op.loop("i")
    {line}
"""
    with pytest.raises(error, match=message) as caught:
        exec(compile(source, "mine.py", "exec"), {})
    last = caught.traceback[-1]
    assert (str(last.path), last.lineno + 1) == ("mine.py", 5) or "mine.py, line 5" in str(
        caught.value
    )


def test_an_operator_keeps_the_values_that_it_was_defined_with():
    ops, shapes = [], ["[2]"]
    for n in (2, 3):

        def algorithm(op):
            x, i = op.input("x", f"[{n}]"), op.loop("i")  # noqa: B023
            op.output("y", shapes[0])[i] = x[i] * n  # noqa: B023

        ops.append(halyard.operator(algorithm))
    assert ops[0](X[0, :2]).tolist() == [2, -4]
    shapes[0] = "[3]"
    with pytest.raises(ValueError, match="another signature than at first"):
        ops[1](X[0])


@pytest.mark.parametrize(("step", "count", "message"), [
    (lambda x: x + 1, 10**6, "1000 operations deep"),
    (lambda x: x * x + x, 30, "more than 100000000 operations"),
])  # fmt: skip
def test_a_huge_expression_is_refused(step, count, message):
    with pytest.raises(ValueError, match=message):
        pointwise(lambda x, _: functools.reduce(lambda x, _: step(x), range(count), x))


def test_a_schedule_takes_the_automatic_ones_place():
    op, seen = copy.deepcopy(operators.geglu), []
    before = op(x := np.linspace(-3, 3, 200, dtype="f4").reshape(2, 100))

    @op.schedule("cpu")
    def _(s):
        seen.append(s.variant)
        recipes.schedule_pointwise(s, "y")

    assert (op(x) == before).all() and len(seen) == 1
    op.schedule("cpu")(lambda s: s.parallel("y.rwo"))
    with pytest.raises(ValueError, match="no loop 'rwo'") as caught:
        op(x)
    assert caught.traceback[-1].name == "<lambda>"


Q4 = dsl.Encoding(
    "mine", 32, 18, lambda b, i: dsl.Scaled(b.bits(2 + i % 16, i // 16 * 4, 4) - 8, b.f16(0))
)


@pytest.mark.parametrize("encoding", [Q4, dsl.gguf.format("q4_0")])
def test_a_product_takes_quantized_weights(encoding):
    def squared(op):
        x, w = op.input("x", "[M, K]"), op.input("w", "[N, K]", encoding=encoding, constant=True)
        (m, n), k, total = op.loops("m", "n"), op.reduce("k", "K"), op.stage("total")
        total[m, n] += dsl.product(x[m, k], w[n, k])
        op.output("y", "[M, N]")[m, n] = dsl.relu(total[m, n]) ** 2

    op, kind = pickle.loads(pickle.dumps(halyard.operator(squared))), gguf.GGMLQuantizationType.Q4_0
    x, blocks = torch.randn(9, 64), gguf.quantize(torch.randn(20, 64).numpy(), kind)
    expected = (x.double() @ torch.tensor(gguf.dequantize(blocks, kind)).double().T).relu() ** 2
    assert_close(op(x, halyard.pack(op, x, torch.from_numpy(blocks))), expected)


def test_the_manuals_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    text = "".join(samples("python_dsl.md", "python"))
    exec(text.replace("threads=1", "threads=1, ceilings='100,10,50'"), names)
    x, result = names["x"], names["result"]
    np.testing.assert_allclose(names["tuned"](x, 0.1), names["formula"](x, 0.1), rtol=1e-5)
    assert result.seconds > 0 and "64x1000" in repr(result)
    assert 5 * x.size < result.report["rows"][0]["flops"] < 15 * x.size
    assert "&lt;circle" in result._repr_html_()

    q, k, v, slopes = *torch.randn(3, 1, 70, 2, 16), torch.tensor([0.5, 0.25])
    bias = slopes[:, None, None] * (torch.arange(70) - torch.arange(70)[:, None])
    expected = attend(
        q.double(), k.double(), v.double(), bias.double() + torch.full((70, 70), -torch.inf).triu(1)
    )
    assert_close(names["alibi"](q, k, v, slopes), expected)


def test_the_program_takes_operators_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HALYARD_PYTHON", sys.executable)
    text = samples("../README.md", "python")[0].replace("weight[col]", "weight[col] * TWO")
    (tmp_path / "helper.py").write_text("TWO = 2")
    (tmp_path / "my ops.py").write_text(
        "from helper import TWO\n" + text, "utf-8-sig", newline="\r\n"
    )

    def program(*words, **options):
        return run(BUILD / "halyard", *words, cwd=tmp_path, **options)

    program("generate", "--ops", "my ops.py", f"--isa={best_isa()}", "--shared", "-o", "out")
    found = halyard.load(tmp_path / "out").rmsnorm(X, X[0])
    np.testing.assert_allclose(found, 2 * halyard.rmsnorm(X, X[0]), rtol=1e-6)
    workload = "--workload={x_shape: [2, 8], weight_shape: [8], dtypes: [f32]}"
    assert "2x8" in program("bench", "rmsnorm", "--ops=my ops.py", workload, "--list")
    listed = program("list", "--ops", "my ops.py", "--ops", ROOT / "examples" / "operators.py")
    assert "rmsnorm(x[..., N], weight[N]; eps=1e-06)" in listed and "geglu(" in listed

    (tmp_path / "bad.py").write_text(text.replace("x[row, col]", "x[row]"))
    faults = {
        "bad.py": r'bad.py", line 11.*x takes 2',
        "helper.py": "has no function",
        "no.py": "no file",
    }
    for file, message in faults.items():
        assert re.search(message, program("list", "--ops", file, status=1), re.DOTALL)


def test_check_shows_the_smallest_case_that_differs():
    op = pointwise(lambda x, i: select((i == 20) & (x > -50), 0, x))
    with pytest.raises(
        AssertionError, match=r"f32, \.\.\. = \[\], N = 21:\ny\[20\] is 0, expected"
    ):
        halyard.check(op, lambda x: x)


@pytest.mark.parametrize(("function", "reference", "case"), [
    (lambda x, _: exp(x) / (1 + exp(x)), torch.sigmoid, "(large values|inf) in x"),
    (lambda x, _: select(x > 0, x, 0), torch.relu, "N = 1, a NaN in x"),
    (lambda x, _: x, lambda x: x[..., :1], "has the shape"),
])  # fmt: skip
def test_check_finds_faults_at_special_values(function, reference, case):
    with pytest.raises(AssertionError, match=case):
        halyard.check(pointwise(function), reference)


def test_check_takes_built_in_operators_and_optional_inputs():
    def layernorm(x, weight=None, eps=None):
        return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, eps=eps)

    halyard.check(halyard.layernorm, layernorm, params={"eps": 0.1}, dtypes=["f32", "bf16"])
    with pytest.raises(AssertionError, match="weight = "):
        halyard.check(halyard.layernorm, lambda x, weight=None: layernorm(x, eps=1e-5))
    with pytest.raises(ValueError, match=r"nearly all cases were refused.*multiple of 4"):
        halyard.check(halyard.rope_2d, lambda x, positions: x, sizes={"D": 3}, cases=10)


def test_a_notebook_shows_a_schedules_loops():
    s = halyard.customize(operators.geglu)
    recipes.schedule_automatically(s)
    assert re.search(r"for y.row in <b [^>]*>parallel</b>\(rows\)", s._repr_html_())
    assert "parallel(&quot;y.row&quot;)" in s._repr_html_()


def test_a_long_compilation_shows_progress(monkeypatch):
    monkeypatch.setattr(_progress, "is_watched", lambda: True)
    monkeypatch.setattr(sys, "stderr", shown := io.StringIO())

    def wait_to_be_shown(s):
        deadline = time.monotonic() + 30
        while not shown.getvalue() and time.monotonic() < deadline:
            time.sleep(0.05)

    op = pointwise(lambda x, _: x)
    op.schedule("cpu")(wait_to_be_shown)
    op(X)
    assert shown.getvalue().startswith("\rhalyard: compiling pointwise (f32), 1 s")
    assert shown.getvalue().endswith(" \r")
