"""Which calls can be split along their leading axes, as vmap and DTensor would like."""

from collections.abc import Sequence
from typing import Any

from halyard._signature import Argument, Signature, axes_of


def has_rows(tensor: Argument) -> bool:
    return axes_of(tensor)[:1] == ["..."]


def row_rank(tensor: Argument, rank: int) -> int:
    """How many of its axes `...` stands for."""
    return max(rank - len(axes_of(tensor)) + 1, 0) if has_rows(tensor) else 0


def rows_are_plain(signature: Signature, args: Sequence[Any]) -> bool:
    """Whether no view has moved an axis, so that `...` is the leading axes."""
    values = {a.entry["name"]: value for a, value in zip(signature.arguments, args, strict=True)}
    tensors = [a for a in signature.arguments if a.is_tensor]
    return all(
        a.role == "input"
        and ("viewed" not in a.entry or values.get(a.entry.get("axis")) == -1)
        and ("viewed" not in a.entry or len(axes_of(a)) == 2)
        for a in tensors
    )
