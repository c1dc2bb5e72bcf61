"""halyard.torch."""

import halyard.torch
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from bench.user_operators import FORMULAS
from examples import operators
from tests.python.cases import CASES, assert_close, case, rms, rope, rope_2d, widened
from tests.support.machine import samples

GRADIENTS = {"rmsnorm": 2, "rope": 1, "rope_2d": 1}  # for so many of the first tensors


@pytest.mark.parametrize("name", CASES)
def test_opcheck(name):
    tensors, params, _ = case(name)
    for tensor in tensors[: GRADIENTS.get(name, 0)]:
        tensor.requires_grad_()
    torch.library.opcheck(getattr(halyard.torch, name), tuple(tensors), params)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("name", "params", "reference"), [
    ("rmsnorm", {}, rms),
    ("rmsnorm", {"eps": 0.1, "weight_offset": 1.0}, rms),
    ("rope", {}, rope),
    ("rope_2d", {"base": 50.0}, rope_2d),
])  # fmt: skip
def test_gradients_match_float64(name, params, reference, dtype):
    tensors, count = case(name, dtype)[0], GRADIENTS[name]
    dy = torch.randn_like(tensors[0])

    def gradients(function, tensors, dy):
        leaves = [t.requires_grad_() for t in tensors[:count]]
        return torch.autograd.grad(function(*tensors, **params), leaves, dy)

    expected = gradients(reference, widened(tensors), dy.double())
    assert_close(gradients(getattr(halyard.torch, name), tensors, dy), expected)


def test_the_gradient_along_another_axis_and_of_a_sum():
    leaves = [torch.randn(3, 5, 4, requires_grad=True), torch.randn(5, requires_grad=True)]
    wide = [t.requires_grad_() for t in widened(leaves)]
    found = torch.autograd.grad(halyard.torch.rmsnorm(*leaves, dim=1).sum(), leaves)
    assert_close(found, torch.autograd.grad(rms(*wide, dim=1).sum(), wide))


def test_a_gradient_that_is_not_there_is_refused():
    (q, *rest), params, _ = case("attention")
    with pytest.raises(NotImplementedError, match="attention has no gradient"):
        halyard.torch.attention(q.requires_grad_(), *rest, **params).sum().backward()


def test_forward_mode_is_right_or_refused():
    (q, *rest), _, _ = case("rope_qk")
    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(halyard.torch.silu(forward_ad.make_dual(q, q))).tangent
        with pytest.raises(NotImplementedError, match="no gradient, since it works in place"):
            halyard.torch.rope_qk(forward_ad.make_dual(q.clone(), q), *rest)
    with pytest.raises(RuntimeError, match="no gradient, since it works in place"):
        torch.func.jvp(lambda x: (halyard.torch.rope_qk(y := x.clone(), *rest), y)[1], (q,), (q,))
    assert_close(found, torch.func.jvp(torch.nn.functional.silu, *[(q.double(),)] * 2)[1])


def test_autocast_lowers_products_and_promotes_the_rest():
    x, matrix, weight = torch.randn(3, 16), torch.randn(16, 16), torch.randn(16, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = halyard.torch.linear(x, matrix, weight.detach())
        y = halyard.torch.rmsnorm(hidden, weight)
        own = operators.adaln_zero(hidden[None], x[None], *[x[:1]] * 3)[0]
    assert (hidden.dtype, y.dtype, own.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    assert_close(y, rms(hidden.double(), weight.double()))
    assert torch.autograd.grad(y.sum(), weight)[0].dtype == torch.float32


def test_a_users_operators_compile_into_one_graph(tmp_path):
    operators.geglu.generate(tmp_path, isa="native", shared=True)
    loaded = halyard.load(tmp_path).geglu

    def block(first, second, x, target):
        return first(x * 2, target).sum() + second(x.detach()).sum()

    compiled = torch.compile(
        lambda *a: block(operators.cross_entropy, loaded, *a), fullgraph=True, dynamic=True
    )
    for rows, stance in ((5, "default"), (7, "fail_on_recompile")):
        x, target = torch.randn(rows, 2 * rows + 8, requires_grad=True), torch.arange(rows)
        with torch.compiler.set_stance(stance):
            found = compiled(x, target)
        wide = x.detach().double().requires_grad_()
        expected = block(FORMULAS["cross_entropy"], FORMULAS["geglu"], wide, target)
        assert_close(
            (found, *torch.autograd.grad(found, x)),
            (expected, *torch.autograd.grad(expected, wide)),
        )
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, x: operators.geglu(x)})()
    exported = torch.export.export(module, (torch.zeros(2, 8),)).module()
    assert_close(exported(x[:2, :8]), FORMULAS["geglu"](wide[:2, :8]))
    torch.library.opcheck(halyard.torch.custom_op(operators.geglu), (x,))
    with pytest.raises(NotImplementedError, match="its definition is not here"):
        loaded(x).sum().backward()


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("name", ["rope_qk", "cache_write"])
def test_a_gradient_through_a_call_in_place_is_refused(name, backend):
    (first, x, *rest), params, _ = case(name)

    def function(x):
        getattr(halyard.torch, name)(written := first.clone(), x := x.clone(), *rest, **params)
        return written.sum() + x.sum()

    with pytest.raises(RuntimeError, match=f"{name} has no gradient"):
        (torch.compile(function, backend=backend) if backend else function)(x.requires_grad_())


def test_make_fx_replays_a_custom_operator():
    graph = make_fx(lambda x: halyard.torch.relu(x))(torch.ones(3))
    assert graph(torch.tensor([-1.0, 2, 3])).tolist() == [0, 2, 3]


def test_one_compiled_graph_serves_every_length():
    def block(rms, rope, write, x, weight, cos, sin, positions, cache):
        y = rope(rms(x.transpose(0, 1) * 2, weight), cos, sin, positions)
        write(cache, y.detach(), positions)
        return y + 1

    ours = halyard.torch.rmsnorm, halyard.torch.rope, halyard.torch.cache_write
    theirs = rms, rope, lambda cache, x, slots: cache.index_copy_(0, slots, x)
    compiled = torch.compile(lambda *a: block(*ours, *a), fullgraph=True, dynamic=True)
    for tokens, stance in ((5, "default"), (7, "fail_on_recompile")):
        tensors = [torch.randn(shape) for shape in ((4, tokens, 16), 16, (9, 8), (9, 8))]
        tensors += [torch.randperm(9)[:tokens].clone(), torch.zeros(11, 4, 16)]
        wide = widened(tensors)
        x, wide_x = tensors[0].requires_grad_(), wide[0].requires_grad_()
        with torch.compiler.set_stance(stance):
            found, expected = compiled(*tensors), block(*theirs, *wide)
        assert_close((found, tensors[-1]), (expected, wide[-1]))
        assert_close(
            *(torch.autograd.grad(y.square().sum(), a) for y, a in ((found, x), (expected, wide_x)))
        )


def test_the_manuals_samples_run():
    names = {}
    exec("".join(samples("python.md", "python")), names)
    assert names["y"].shape == (5, 8, 64) and (names["y"][0] == 1).all()
