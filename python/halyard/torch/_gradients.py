"""The backward passes that are built-in operators. The others are derived."""

from typing import Any, NoReturn

import torch

from halyard.torch._autograd import NODES, Tensors
from halyard.torch._register import OPERATORS


def rmsnorm(dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, *params: Any) -> Tensors:
    eps, dim, offset = params
    dy, x = dy.movedim(dim, -1), x.movedim(dim, -1)
    if offset != 0:  # 16 bits would lose most of a small weight in the sum
        dy, x, weight = dy.float(), x.float(), weight.float() + offset
    dx, dweight = OPERATORS["rmsnorm_bwd"](dy, x, weight, eps)
    return dx.movedim(-1, dim), dweight


def rope(dy: torch.Tensor, _: torch.Tensor, *rest: Any) -> Tensors:
    *tables, interleaved, inverse, head_dim = rest
    return (OPERATORS["rope"](dy, *tables, interleaved, not inverse, head_dim),)


def rope_2d(dy: torch.Tensor, _: torch.Tensor, positions: torch.Tensor, *params: Any) -> Tensors:
    base, fwd = params
    return (OPERATORS["rope_2d"](dy, positions, base, -fwd),)


def refuse() -> NoReturn:
    raise NotImplementedError("a derived one would take too much time or memory")


for _name, _node in NODES.items():
    if _name.startswith(("attention", "conv", "embedding", "linear_", "resize")) or "pool" in _name:
        _node.definition = refuse
NODES["rmsnorm"].written = rmsnorm, 2
NODES["rope"].written = rope, 1
NODES["rope_2d"].written = rope_2d, 1
