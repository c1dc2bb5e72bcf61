"""Derived backward passes, against PyTorch's in float64."""

import halyard.torch
import pytest
import torch
from halyard import dsl
from torch.nn import functional

from bench.user_operators import FORMULAS
from examples import operators
from tests.python.cases import CASES, assert_close, case, widened
from tests.support.machine import slow


def assert_same_gradients(function, reference, tensors, leaves=None, **params):
    def gradients(function, tensors):
        wanted = [t.requires_grad_() for t in tensors[:leaves] if t.is_floating_point()]
        found = function(*tensors, **params)
        outputs = [y for y in (found if isinstance(found, tuple) else [found]) if y.requires_grad]
        weights = [torch.arange(y.numel()).view(y.shape) % 7 / 4 - 0.5 for y in outputs]
        return torch.autograd.grad(
            outputs, wanted, [w.to(y.dtype) for w, y in zip(weights, outputs, strict=True)]
        )

    assert_close(gradients(function, tensors), gradients(reference, widened(tensors)))


@pytest.mark.parametrize("name", [
    "add", "add_rmsnorm", "batchnorm", "gate_add", "gelu", "layernorm", "layernorm_modulate", "log_softmax",
    "mean", "modulate_fused", "relu", "rope", "silu", "silu_mul", "softmax", "topk",
    *(pytest.param(name, marks=slow) for name in ("concat", "group_norm", "linear", "matmul", "repeat")),
])  # fmt: skip
def test_built_in_operators(name):
    tensors, params, _ = case(name)
    assert_same_gradients(getattr(halyard.torch, name), CASES[name][2], tensors, 3, **params)


def test_a_norm_at_a_real_size_in_bf16():
    tensors = [torch.randn(shape).bfloat16() for shape in ((2, 300, 4096), 4096, 4096)]
    assert_same_gradients(
        halyard.torch.layernorm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), tensors
    )


def test_a_reduction_along_an_outer_axis():
    assert_same_gradients(halyard.torch.mean, torch.mean, [torch.randn(3, 5, 4)], dim=0)


@pytest.mark.parametrize(("name", "shapes"), [
    ("geglu", [(3, 4, 70)]),
    ("cross_entropy", [(6, 77), torch.arange(6) * 13]),
    ("adaln_zero", [(2, 5, 33)] * 2 + [(2, 33)] * 3),
    ("selective_scan", [(2, 7, 5), torch.rand(2, 7, 5), -torch.rand(5, 4), (2, 7, 4), (2, 7, 4), (5,)]),
    pytest.param("qk_norm_rope", [(2, 5, 4, 16), (16,), (2, 5, 2, 16), (16,), (5, 8), (5, 8)], marks=slow),
])  # fmt: skip
def test_the_examples(name, shapes):
    tensors = [torch.randn(s) if isinstance(s, tuple) else s.clone() for s in shapes]
    assert_same_gradients(getattr(operators, name), FORMULAS[name], tensors)


def along_a_row(function):
    """`function` takes the op, x and the loop over its elements, and gives an element of y."""

    def algorithm(op):
        x, y = op.input("x", "[N]"), op.output("y", "[N]")
        i = op.loop("i")
        y[i] = function(op, x, i)

    return halyard.operator(algorithm, name="along_a_row")


FUNCTIONS = "sqrt exp log log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh rsqrt erf sigmoid floor abs"


def test_each_function():
    def total(m, x):
        others = (
            m.atan2(x, 1 - x)
            + m.hypot(x, x * x)
            + x ** (2 * x)
            + x % (x / 3 + 0.1)
            + m.acosh(x + 1)
        )
        return sum(n * getattr(m, f)(x) for n, f in enumerate(FUNCTIONS.split(), 1)) + others

    op = along_a_row(lambda _, x, i: total(dsl, x[i]))
    assert_same_gradients(op, lambda x: total(torch, x), [torch.linspace(0.1, 0.9, 23)])


def reduced(reducer):
    def function(op, x, i):
        state = op.stage("state")
        state[()].reduce(reducer(), [x[op.reduce("k", "N")]])
        return x[i] * state[()].result()

    return function


def peak(op, x, i):
    largest = op.stage("largest")
    largest[()].maximize(x[op.reduce("k", "N")])
    return largest[()] + dsl.max(x[i], 1) + dsl.relu(x[i])


def window(op, x, i):
    k, total = op.reduce("k", 3), op.stage("total")
    total[i].where(i + k < op.dim("N"))[...] += x[dsl.min(i + k, op.dim("N") - 1)] ** 2
    return total[i]


@pytest.mark.parametrize(("function", "reference"), [
    (peak, lambda x: x.amax() + x.maximum(x.new_ones(())) + x.relu()),
    (reduced(dsl.reducers.welford), lambda x: x * x.var(correction=0)),
    (window, lambda x: functional.pad(x**2, (0, 2)).unfold(0, 3, 1).sum(1)),
    (lambda op, x, i: x[op.dim("N") - 1 - i] * x[(i + 2) % op.dim("N")] * x[i // 2] * x[0], lambda x: x.flip(0) * x.roll(-2) * x[torch.arange(len(x)) // 2] * x[0]),
    (lambda _, x, i: dsl.select(x[i] > 0, dsl.sqrt(x[i]), 0), lambda x: x.where(x > 0, 1).sqrt() * (x > 0)),
])  # fmt: skip
def test_ties_folds_and_indices(function, reference):
    assert_same_gradients(
        along_a_row(function), reference, [torch.tensor([2, 0, 1, -3, 2, 0.5, -1])]
    )


def test_a_value_from_bits_needs_a_derivative():
    def bits(x):
        return dsl.reinterpret("f32", dsl.reinterpret("i32", x) + (1 << 23))

    x = torch.ones(3, requires_grad=True)
    with pytest.raises(NotImplementedError, match="made from bits has no derivative"):
        along_a_row(lambda _, x, i: bits(x[i]))(x).sum().backward()
    along_a_row(lambda _, x, i: dsl.with_derivative(bits(x[i]), x[i], 2))(x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


TRANSFORMS = {
    "grad": lambda f, x, w: torch.func.grad(lambda *a: f(*a).sin().sum(), (0, 1))(x, w),
    "vmap": lambda f, x, w: torch.func.vmap(f, (1, None))(x, w),
    "vmap of the weights": lambda f, x, w: torch.func.vmap(f, (None, 0))(x, x[0]),
    "per sample": lambda f, x, w: torch.func.vmap(torch.func.grad(lambda *a: f(*a).sin().sum(), (0, 1)), (0, None))(x, w),
    "jvp": lambda f, x, w: torch.func.jvp(f, (x, w), (x.cos(), w.sin())),
    "jacfwd": lambda f, x, w: torch.func.jacfwd(f, 1)(x[0], w),
    "hessian": lambda f, x, w: torch.func.hessian(lambda x: f(x, w).sin().sum())(x[0, 0]),
}  # fmt: skip


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("function", "reference"), [
    (halyard.torch.rmsnorm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6)),
    (lambda x, w: halyard.torch.modulate_fused(x, w, w), lambda x, w: x * (1 + w) + w),
    (lambda x, w: operators.geglu(x * w), lambda x, w: FORMULAS["geglu"](x * w)),
])  # fmt: skip
def test_torch_func(transform, function, reference):
    torch.manual_seed(0)
    tensors = [torch.randn(3, 5, 16), torch.randn(16)]
    assert_close(
        *(
            TRANSFORMS[transform](f, *t)
            for f, t in ((function, tensors), (reference, widened(tensors)))
        )
    )
