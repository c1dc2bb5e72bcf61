"""Autograd for rmsnorm, rope and rope_2d. The others refuse to be differentiated."""

from collections.abc import Callable
from typing import Any

import torch

from halyard._operator import built_in
from halyard.torch._register import LIBRARY, OPERATORS


def rmsnorm(ctx: Any, dy: torch.Tensor) -> tuple[Any, ...]:
    (x, weight), (eps, dim, offset) = ctx.saved_tensors, ctx.params
    dy, x = dy.movedim(dim, -1), x.movedim(dim, -1)
    if offset != 0:  # 16 bits would lose most of a small weight in the sum
        dy, x, weight = dy.float(), x.float(), weight.float() + offset
    dx, dweight = OPERATORS["rmsnorm_bwd"](dy, x, weight, eps)
    return dx.movedim(-1, dim), dweight, None, None, None


def rope(ctx: Any, dy: torch.Tensor) -> tuple[Any, ...]:
    if any(ctx.needs_input_grad[1:]):
        raise NotImplementedError("halyard.torch.rope has no gradient for cos and sin")
    interleaved, inverse, head_dim = ctx.params
    return OPERATORS["rope"](dy, *ctx.saved_tensors, interleaved, not inverse, head_dim), *[
        None
    ] * 6


def rope_2d(ctx: Any, dy: torch.Tensor) -> tuple[Any, ...]:
    base, fwd = ctx.params
    return OPERATORS["rope_2d"](dy, *ctx.saved_tensors, base, -fwd), None, None, None


def register(name: str, backward: Callable[..., Any], saved: slice = slice(0, 0)) -> None:
    """`saved` are the tensors that it needs, and the parameters follow those."""

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[saved])
        ctx.params = inputs[saved.stop :] if saved.stop else ()

    torch.library.register_autograd(
        OPERATORS[name], backward, setup_context=setup_context, lib=LIBRARY
    )


def refusal(name: str) -> Callable[..., Any]:
    def backward(*_: Any) -> None:
        raise NotImplementedError(f"halyard.torch.{name} has no gradient")

    return backward


GRADIENTS = {
    "rmsnorm": (rmsnorm, slice(0, 2)),
    "rope": (rope, slice(1, 4)),
    "rope_2d": (rope_2d, slice(1, 2)),
}
for _name, _op in built_in().items():
    if _name in GRADIENTS:
        register(_name, *GRADIENTS[_name])
    elif _op._signature.outputs and _op._signature.arguments[0].is_tensor:
        register(_name, refusal(_name))
