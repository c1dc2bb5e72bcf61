"""Autograd for rmsnorm, rope and rope_2d. The others refuse to be differentiated."""

from typing import Any

import torch

from halyard.torch._autograd import register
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


GRADIENTS = {
    "rmsnorm": (rmsnorm, slice(0, 2)),
    "rope": (rope, slice(1, 4)),
    "rope_2d": (rope_2d, slice(1, 2)),
}
for _name, _op in OPERATORS.items():
    register(LIBRARY, _op, *GRADIENTS.get(_name, (None, slice(0, 0))))
