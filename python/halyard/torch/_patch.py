"""Swaps the operators into a Transformers model.

Models that look alike differ in their details, so each part is tried against our formula first.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from halyard.torch._built_in import rmsnorm, rope

Model = TypeVar("Model", bound=torch.nn.Module)
Function = Callable[..., Any]
ROPE = "apply_rotary_pos_emb"


def suits(x: torch.Tensor) -> bool:
    types = (torch.float32, torch.float16, torch.bfloat16)
    return x.dtype in types and x.device.type in ("cpu", "cuda")


def sample(*shape: int) -> torch.Tensor:
    return torch.randn(
        shape,
        generator=torch.Generator().manual_seed(sum(shape)),
        dtype=torch.float32,
        device="cpu",
    )


def agrees(attempt: Callable[[], torch.Tensor], expected: torch.Tensor) -> bool:
    try:
        return bool(torch.allclose(attempt(), expected, rtol=1e-4, atol=1e-5))
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False


def revive(make_class: Function, *arguments: Any) -> Any:
    return object.__new__(make_class(*arguments))


def subclass(original: type, forward: Function, *recipe: Any) -> type:
    """Transformers finds some modules by their class's name, so pickle needs a recipe for ours."""
    members = {
        "forward": forward,
        "_halyard": True,
        "__module__": original.__module__,
        "__reduce_ex__": lambda self, _: (revive, recipe, self.__getstate__()),
    }
    return type(original.__name__, (original,), members)


@functools.cache
def norm_class(original: Any, eps_name: str, offset: float) -> type:
    def forward(self: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not suits(x) or x.dtype != self.weight.dtype:
            return original.forward(self, x, *args, **kwargs)
        return rmsnorm(x, self.weight, getattr(self, eps_name), -1, offset)

    return subclass(original, forward, norm_class, original, eps_name, offset)


def patched_norm(module: Any) -> type | None:
    names = [n for n in ("variance_epsilon", "eps") if isinstance(getattr(module, n, None), float)]
    weights = dict(module.named_parameters())
    if not names or list(weights) != ["weight"] or module.weight.dim() != 1:
        return None
    eps = getattr(module, names[0])
    # Small enough for eps to matter.
    x, weight = sample(2, 3, len(module.weight)) * (eps**0.5 or 1), sample(len(module.weight))
    normal = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)
    stand_in = object.__new__(type(module))
    vars(stand_in).update(vars(module), _parameters={"weight": weight})
    for offset in (0.0, 1.0):
        if agrees(lambda: type(module).forward(stand_in, x), normal * (weight + offset)):
            return norm_class(module.__class__, names[0], offset)
    return None


def rope_in_place_of(original: Function) -> Function:
    def apply(q: Any, k: Any, cos: Any, sin: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not suits(q) or q.dim() != 4 or cos.dim() != 3 or cos.requires_grad:
            return original(q, k, cos, sin, *args, **kwargs)
        # The tables are [B or 1, S, R], and have each angle twice.
        batch, tokens, width = cos.shape
        dtype = cos.dtype if cos.dtype == q.dtype == k.dtype else torch.float32
        cos, sin = (t[..., : width // 2].flatten(0, 1).to(dtype) for t in (cos, sin))
        rows = (
            torch.arange(batch * tokens, device=q.device).view(batch, tokens) if batch > 1 else None
        )
        return tuple(rope(x.transpose(1, 2), cos, sin, rows).transpose(1, 2) for x in (q, k))

    return apply


def with_global(function: Any, name: str, value: Any) -> Function:
    """A copy of a function, and of any decorators around it, that sees another global."""
    names, closure = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        copy = types.CellType(with_global(inner, name, value))
        closure = tuple(copy if cell.cell_contents is inner else cell for cell in closure or ())
    else:
        # Given the module's name, torch.compile would look there instead.
        names = {**{k: v for k, v in names.items() if k != "__name__"}, name: value}
    result = types.FunctionType(function.__code__, names, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(result, function)


@functools.cache
def patched_attention(original: Any) -> type | None:
    forward = inspect.unwrap(original.forward)
    if not inspect.isfunction(forward) or ROPE not in forward.__code__.co_names:
        return None
    theirs = forward.__globals__.get(ROPE)
    x, cos, sin = sample(2, 3, 5, 8), sample(2, 5, 4), sample(2, 5, 4).flip(0)
    (u, v), c, s = x.chunk(2, -1), cos[:, None], sin[:, None]
    expected = torch.cat([u * c - v * s, v * c + u * s], -1)
    if not theirs or not agrees(lambda: theirs(x, x, cos.tile(2), sin.tile(2))[1], expected):
        return None
    ours = with_global(original.forward, ROPE, rope_in_place_of(theirs))
    return subclass(original, ours, patched_attention, original)


def patch(model: Model) -> Model:
    """Makes this model's RMSNorms and rotary embeddings call Halyard, and returns it.

    Its parameters, and other models of its class, stay as they are.
    """
    for module in model.modules():
        if not hasattr(module, "_halyard"):
            is_norm = type(module).__name__.endswith("RMSNorm")
            found = patched_norm(module) if is_norm else patched_attention(module.__class__)
            module.__class__ = found or module.__class__
    if not any(hasattr(module, "_halyard") for module in model.modules()):
        raise ValueError(f"{type(model).__name__} has no RMSNorm or rotary embedding like Llama's")
    return model
