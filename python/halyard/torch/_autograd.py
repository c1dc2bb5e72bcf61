"""Autograd for a custom operator, such that a derivative is either right or an error."""

from collections.abc import Callable
from typing import Any

import torch
from torch._library.autograd import Info, make_autograd_impl
from torch.autograd import forward_ad

from halyard._kinds import has_tangent

Backward = Callable[..., Any]


def register(
    library: torch.library.Library, op: Any, backward: Backward | None, saved: slice = slice(0, 0)
) -> None:
    """`saved` are the tensors that `backward` needs, and the parameters follow those."""
    title = op._schema.name.replace("::", ".torch.")

    def refuse(*_: Any) -> None:
        raise NotImplementedError(f"{title} has no gradient")

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[saved])
        ctx.params = inputs[saved.stop :] if backward else ()

    # Nothing that it returns could carry an error to the backward pass.
    def in_place(keys: Any, *args: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(a, "requires_grad", False) for a in args):
            refuse()
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys & torch._C._after_autograd_keyset, *args)

    rule: Any = Info(backward or refuse, setup_context)
    reverse_mode = in_place if op._schema.is_mutable else make_autograd_impl(op, rule)

    # What torch.library.register_autograd installs would drop a tangent.
    def kernel(keys: Any, *args: Any) -> Any:
        if forward_ad._current_level >= 0 and any(
            has_tangent(a) for a in args if isinstance(a, torch.Tensor)
        ):
            raise NotImplementedError(f"{title} has no forward-mode derivative (jvp)")
        return reverse_mode(keys, *args)

    library.impl(op, kernel, "Autograd", with_keyset=True)
