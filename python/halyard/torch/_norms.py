"""rmsnorm in place of a module's own."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from halyard.torch._built_in import rmsnorm
from halyard.torch._probe import agrees, samples, suits

RANKS = (2, 3, 4)


def is_norm(module: torch.nn.Module) -> bool:
    return type(module).__name__.endswith("RMSNorm")


def follows_formula(module: Any, eps: float, offset: float) -> bool:
    """With values small enough for eps to matter, and large enough to meet a clamp."""
    width, stand_in = len(module.weight), object.__new__(type(module))
    for rank, scale, dtype in [
        *itertools.product(RANKS, (eps**0.5 or 1, 1e6), [torch.float32]),
        (3, 1, torch.bfloat16),
        (3, 1, torch.float16),
    ]:
        x, weight = samples([*(2, 3, 5)[: rank - 1], width], [width])
        x, weight = (x * scale).to(dtype), weight.to(dtype)
        normal = x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
        vars(stand_in).update(vars(module), _parameters={"weight": weight})
        expected = (normal * (weight.float() + offset)).to(dtype)
        if not agrees(lambda x=x: type(module).forward(stand_in, x), expected):  # type: ignore[misc]
            return False
    return True


def norm_settings(module: Any) -> tuple[str, float] | None:
    """The name of its epsilon, and what it adds to its weight; or None if it is no such norm."""
    names = [n for n in ("variance_epsilon", "eps") if isinstance(getattr(module, n, None), float)]
    if list(dict(module.named_parameters())) != ["weight"] or module.weight.dim() != 1:
        return None
    for name, offset in itertools.product(names, (0.0, 1.0)):
        if follows_formula(module, getattr(module, name), offset):
            return name, offset
    return None


def norm_forward(original: Any, eps_name: str, offset: float) -> Callable[..., Any]:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        x, weight = args[0] if len(args) == 1 and not kwargs else None, self.weight
        if (
            x is not None
            and suits(x)
            and x.dim() in RANKS
            and (x.dtype, x.device, x.shape[-1:]) == (weight.dtype, weight.device, weight.shape)
        ):
            return rmsnorm(x, weight, getattr(self, eps_name), -1, offset)
        return original.forward(self, *args, **kwargs)

    return forward
