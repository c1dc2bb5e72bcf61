"""halyard.torch.patch."""

import contextlib
import copy
import functools
import importlib
import pickle
import types
from pathlib import Path

import halyard.torch
import pytest
import torch
import transformers
from transformers.models.llama import modeling_llama

from tests.python.cases import assert_close
from tests.support.language_models import tiny_model
from tests.support.machine import slow


def calls_in(work):
    # A call that autograd records passes through the dispatcher twice.
    with torch.no_grad(), torch.profiler.profile() as profile:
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
    with pytest.warns(
        UserWarning, match=r"left alone: HeliumAttention \(model.layers.0.self_attn, "
    ):
        model = halyard.torch.patch(tiny_model("helium"))  # its pairs are interleaved
    assert calls_in(lambda: model(torch.zeros(1, 3).long())) == {"halyard::rmsnorm": 5}
    with pytest.raises(ValueError, match="Linear has no RMSNorm"):
        halyard.torch.patch(torch.nn.Linear(2, 2))


def test_hooks_that_wrap_forward_are_kept():
    model, hooked = tiny_model("llama"), []
    for module in model.modules():
        module._old_forward = module.forward
        module.forward = functools.partial(
            lambda m, *args, **kwargs: hooked.append(m) or m._old_forward(*args, **kwargs), module
        )
    model.model.norm._old_forward = torch.nn.functional.silu  # and this is none of its class's
    with pytest.warns(UserWarning, match=r"left alone: LlamaRMSNorm \(model.norm\)$"):
        halyard.torch.patch(model)
    assert calls_in(lambda: model(torch.zeros(1, 3).long())) == {
        "halyard::rmsnorm": 4,
        "halyard::rope": 4,
    }
    assert model.model.layers[0].input_layernorm in hooked


class Rotates(torch.nn.Module):
    def forward(self, *args, **kwargs):
        return apply_rotary_pos_emb(*args, **kwargs)


apply_rotary_pos_emb = modeling_llama.apply_rotary_pos_emb


@pytest.mark.parametrize(("q", "tables", "kwargs"), [
    ((2, 3, 5, 8), (2, 5, 8), {}),
    ((2, 3, 5, 8), (1, 1, 8), {}),
    ((1, 3, 5, 8), (2, 5, 8), {}),
    ((2, 5, 3, 8), (2, 5, 8), {"unsqueeze_dim": 2}),
])  # fmt: skip
def test_any_tables_give_the_same_rotation_and_gradient(q, tables, kwargs):
    inputs = [torch.randn(shape) for shape in (q, q, tables, tables)]
    results = []
    for module, dtype in (
        (halyard.torch.patch(Rotates()), torch.float32),
        (Rotates(), torch.float64),
    ):
        q, k, cos, sin = (x.to(dtype, copy=True) for x in inputs)
        y = torch.stack(module(q.requires_grad_(), k, cos, sin, **kwargs))
        results.append((y, *torch.autograd.grad(y.sin().sum(), q)))
    assert_close(*results)


def families():
    """Those whose source has a name that patch() looks for."""
    for file in sorted(Path(transformers.models.__path__[0]).glob("*/modeling_*.py")):
        text = file.read_text()
        if "RMSNorm(" in text or "apply_rotary_pos_emb(" in text:
            yield f"{file.parent.name}.{file.stem}"


SMALL = {"hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 4, "vocab_size": 96}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
SMALL |= {
    "moe_intermediate_size": 16,
    "num_experts": 4,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
}


def small_models(source):
    """Each text model that can be built small, and that then runs."""
    for name, kind in vars(source).items():
        if not name.endswith("Model") or "PreTrained" in name or kind.__module__ != source.__name__:
            continue
        try:
            usual = kind.config_class()
            config = kind.config_class(**{k: v for k, v in SMALL.items() if hasattr(usual, k)})
            with torch.device("meta"):
                if sum(p.numel() for p in kind(config).parameters()) > 3e7:
                    continue
            model = kind(config).eval()
            model(input_ids=torch.arange(1, 11).view(2, 5))[0].sum()
        except Exception:
            continue
        yield model


def norms_of(source):
    for name, kind in vars(source).items():
        if name.endswith("RMSNorm") and kind.__module__ == source.__name__:
            for arguments in ([64], [64, 1e-5], [transformers.LlamaConfig(hidden_size=64)]):
                with contextlib.suppress(Exception):
                    (norm := kind(*arguments))(torch.ones(2, 5, 64)).sum()
                    yield norm
                    break


def rotations_of(source):
    """The family's function, in a module that calls it as its attention does."""
    if function := getattr(source, "apply_rotary_pos_emb", None):
        forward = types.FunctionType(Rotates.forward.__code__, {"apply_rotary_pos_emb": function})
        yield type("Rotates", (torch.nn.Module,), {"forward": forward})()


def outcome(module, *args, **kwargs):
    torch.manual_seed(0)
    try:
        result = module(*args, **kwargs)
    except Exception as error:
        return type(error).__name__
    return result[0] if isinstance(result, dict) else result


@slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", list(families()))
@torch.no_grad()
def test_every_architecture_keeps_its_results(family):
    try:
        source = importlib.import_module("transformers.models." + family)
    except ImportError as error:
        pytest.skip(str(error))
    torch.manual_seed(0)
    r = torch.randn
    rotations = [
        (r(2, 3, n, 16), r(2, 1, 5, 16), r(b, 5, w), r(b, 5, w))
        for n in (5, 3, 1)
        for b in (1, 2)
        for w in (16, 8)
    ]
    jobs = [
        (m, [((), {"input_ids": torch.arange(1, 11).view(2, 5)})]) for m in small_models(source)
    ]
    jobs += [
        (m, [((r(*s, 64) * k,), {}) for s in ([3], [2, 5], [2, 64, 64]) for k in (1e-3, 50)])
        for m in norms_of(source)
    ]
    jobs += [(m, [(args, {}) for args in rotations]) for m in rotations_of(source)]
    if not jobs:
        pytest.skip("none of its parts can be built small")
    for module, calls in jobs:
        for name, parameter in module.named_parameters():
            if "norm" in name or name == "weight":
                parameter.add_(torch.randn_like(parameter) / 4)
        expected = [outcome(module, *args, **kwargs) for args, kwargs in calls]
        with contextlib.suppress(ValueError):
            halyard.torch.patch(module)
        for (args, kwargs), wanted in zip(calls, expected, strict=True):
            got = outcome(module, *args, **kwargs)
            if isinstance(wanted, str):
                assert got == wanted
            else:
                torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-4, equal_nan=True)
