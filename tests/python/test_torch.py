"""halyard.torch."""

import copy
import pickle

import halyard.torch
import pytest
import torch
import transformers

from tests.python.cases import CASES, assert_close, case, rms, rope, rope_2d, widened
from tests.support.language_models import tiny_model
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
    with pytest.raises(NotImplementedError, match="silu has no gradient"):
        halyard.torch.silu(torch.ones(4, requires_grad=True)).sum().backward()
    x, cos, sin, positions = case("rope")[0]
    with pytest.raises(NotImplementedError, match="cos and sin"):
        halyard.torch.rope(x, cos.requires_grad_(), sin, positions).sum().backward()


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


def calls_in(work):
    with torch.profiler.profile() as profile:
        work()
    return {e.key: e.count for e in profile.key_averages() if e.key.startswith("halyard::")}


@pytest.mark.parametrize(
    ("family", "norms"), [("llama", 5), ("mistral", 5), ("qwen2", 5), ("qwen3", 9), ("gemma", 5)]
)
def test_a_patched_model_matches_float64(family, norms):
    model = tiny_model(family)
    reference = copy.deepcopy(model).double()
    ids = torch.randint(96, (2, 9))
    positions = torch.arange(9) + torch.tensor([[0], [3]])
    keys = list(model.state_dict())
    assert halyard.torch.patch(halyard.torch.patch(model)) is model
    assert list(model.state_dict()) == keys
    assert calls_in(lambda: model(ids)) == {"halyard::rmsnorm": norms, "halyard::rope": 4}
    assert calls_in(lambda: reference.float()(ids)) == {}

    results = []
    for each in (model, reference.double()):
        logits = each(ids, position_ids=positions, attention_mask=torch.ones_like(ids)).logits
        results.append(
            (logits, *torch.autograd.grad(logits.square().mean(), list(each.parameters())))
        )
    assert_close(results[0][0], results[1][0])
    assert_close(*(torch.cat([g.flatten() for g in result[1:]]) for result in results))


def test_a_patched_model_is_compiled_copied_and_saved(tmp_path):
    model, ids = tiny_model("llama"), torch.randint(96, (1, 9))
    with torch.no_grad():
        expected = copy.deepcopy(model).double()(ids).logits
        halyard.torch.patch(model).save_pretrained(tmp_path)
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        assert_close(compiled(ids).logits, expected)
        for each in (compiled, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert calls_in(lambda each=each: each(ids)) == {
                "halyard::rmsnorm": 5,
                "halyard::rope": 4,
            }
        assert_close(
            transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(ids).logits, expected
        )


def test_parts_that_only_look_alike_are_left_alone():
    model = halyard.torch.patch(tiny_model("helium"))  # its pairs are interleaved
    assert calls_in(lambda: model(torch.zeros(1, 3).long())) == {"halyard::rmsnorm": 5}
    with pytest.raises(ValueError, match="Linear has no RMSNorm"):
        halyard.torch.patch(torch.nn.Linear(2, 2))


def test_the_manuals_samples_run():
    names = {}
    exec("".join(samples("python.md", "python")), names)
    assert names["y"].shape == (5, 8, 64) and (names["y"][0] == 1).all()
