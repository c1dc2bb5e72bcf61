"""Tries a part of a model against Halyard's formula, since parts that look alike differ."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


def suits(x: Any) -> bool:
    types = (torch.float32, torch.float16, torch.bfloat16)
    return isinstance(x, torch.Tensor) and x.dtype in types and x.device.type in ("cpu", "cuda")


def samples(*shapes: Sequence[int]) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=generator, dtype=torch.float32, device="cpu") for s in shapes]


def agrees(attempt: Callable[[], Any], expected: Any) -> bool:
    """In values, shapes and types."""
    first = expected[0] if isinstance(expected, tuple) else expected
    tolerance = 1e-4 if first.dtype == torch.float32 else 0.1
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            torch.testing.assert_close(attempt(), expected, rtol=tolerance, atol=tolerance / 2)
    except Exception:  # the model's code was not written for these arguments
        return False
    return True
