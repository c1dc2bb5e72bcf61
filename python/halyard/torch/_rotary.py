"""rope in place of the apply_rotary_pos_emb that a module calls."""

import functools
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any

import torch

from halyard.torch._built_in import rope
from halyard.torch._probe import agrees, samples, suits

Function = Callable[..., Any]
ROPE = "apply_rotary_pos_emb"
LIBRARY = torch.library.Library("halyard_patch", "DEF")


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """x is [B, S, H, D], and the tables are [B or 1, S, R], with a half for each half of a head.

    The halves are equal in most models, but that depends on the data. So this is an operator of
    its own, which torch.compile does not look into.
    """
    batch, tokens, width = cos.shape
    rows = torch.arange(batch * tokens, device=x.device).view(batch, tokens) if batch > 1 else None
    first, second = zip(cos.flatten(0, 1).chunk(2, -1), sin.flatten(0, 1).chunk(2, -1), strict=True)
    y = rope(x, *first, rows)
    # To compare them on a GPU would be to wait for it.
    if not (x.is_cpu and all(map(torch.equal, first, second))):
        y[..., width // 2 :] = rope(x, *second, rows)[..., width // 2 :]
    return y


def save_tables(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[1:])


def is_transformed(x: Any) -> bool:
    """That operator is only for plain tensors and plain autograd."""
    return bool(
        hasattr(x, "placements")
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def rotate_back(ctx: Any, dy: torch.Tensor) -> tuple[Any, ...]:
    cos, sin = ctx.saved_tensors
    return ROTATE(dy, cos, -sin.roll(sin.shape[-1] // 2, -1)), None, None


LIBRARY.define("rotate(Tensor x, Tensor cos, Tensor sin) -> Tensor")
LIBRARY.impl("rotate", rotate, "CompositeExplicitAutograd")
ROTATE = torch.ops.halyard_patch.rotate.default
torch.library.register_fake(ROTATE, lambda x, cos, sin: x.new_empty(x.shape), lib=LIBRARY)
torch.library.register_autograd(ROTATE, rotate_back, setup_context=save_tables, lib=LIBRARY)


def follows_formula(function: Function, partial: bool, dtype: Any, table_dtype: Any) -> bool:
    q, k, cos, sin = samples((2, 3, 5, 8), (2, 1, 5, 8), *[(2, 5, 4 if partial else 8)] * 2)
    q, k, cos, sin = q.to(dtype), k.to(dtype), cos.to(table_dtype), sin.to(table_dtype)

    def turned(x: torch.Tensor) -> torch.Tensor:
        head, rest = x.float().tensor_split([cos.shape[-1]], -1)
        u, v = head.chunk(2, -1)
        head = head * cos[:, None] + torch.cat([-v, u], -1) * sin[:, None]
        return torch.cat([head, rest], -1).to(dtype)

    return agrees(lambda: function(q, k, cos, sin), (turned(q), turned(k)))


def rope_in_place_of(original: Function) -> Function | None:
    """It leaves to the original every kind of call on which that was not seen to agree."""
    dtypes = [torch.float32, torch.float16, torch.bfloat16]
    kinds = itertools.product((False, True), dtypes, dtypes)
    agreed = [k for k in kinds if k[2] in (k[1], torch.float32) and follows_formula(original, *k)]

    def fits(x: Any, cos: Any, sin: Any) -> bool:
        if not all(map(suits, (x, cos, sin))) or cos.requires_grad or sin.requires_grad:
            return False
        return (
            (x.dim(), cos.dim()) == (4, 3)
            and not is_transformed(x)
            and (cos.shape, cos.dtype, cos.device, x.device)
            == (sin.shape, sin.dtype, x.device, sin.device)
            and (cos.shape[0] == 1 or cos.shape[0] == x.shape[0])
            and cos.shape[1] == x.shape[2]
            and cos.shape[2] % 2 == 0
            and 0 < cos.shape[2] <= x.shape[3]
            and (True if cos.shape[2] < x.shape[3] else False, x.dtype, cos.dtype) in agreed  # noqa: SIM210
        )

    def apply(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 4 or not all(fits(x, *args[2:]) for x in args[:2]):
            return original(*args, **kwargs)
        return tuple(ROTATE(x.transpose(1, 2), *args[2:]).transpose(1, 2) for x in args[:2])

    return apply if agreed else None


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


def is_rotary(module: torch.nn.Module) -> bool:
    forward = inspect.unwrap(type(module).forward)
    return inspect.isfunction(forward) and ROPE in forward.__code__.co_names


def rotary_forward(original: Any) -> Function | None:
    theirs = inspect.unwrap(original.forward).__globals__.get(ROPE)
    ours = rope_in_place_of(theirs) if theirs else None
    return with_global(original.forward, ROPE, ours) if ours else None
