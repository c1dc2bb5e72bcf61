"""Random sizes and tensors, of the kinds that networks have."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bench.cases import DTYPES

SMALL = (2, 3, 4, 5, 7, 8, 10, 12, 16, 21)
ROUND = (32, 48, 64, 80, 96, 128, 192, 256, 320, 384, 512, 768, 1024, 1280, 2048, 3072, 4096)
ODD = (17, 33, 49, 65, 77, 100, 129, 197, 257, 300, 577, 1000, 1025, 1500, 4097)
LONG = (32000, 50257, 151936, 1000000)


@dataclass
class Race:
    """A call of Halyard's operator, and PyTorch's way to compute the same.

    `theirs` takes the outputs to write, and may return new ones instead.
    """

    inputs: Sequence[Any]
    params: dict[str, Any]
    theirs: Callable[..., Any]
    # The outputs of a random choice may differ where rounding decides it.
    comparable: bool = True


class Draw(random.Random):
    """The random choices for one race, which has one type."""

    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self.dtype_name = self.choice(("f32", "f32", "bf16", "f16"))
        self.dtype = DTYPES[self.dtype_name]
        torch.manual_seed(self.getrandbits(32))

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def between(self, low: float, high: float) -> int:
        """Each power of two is as likely as another."""
        return round(math.exp(self.uniform(math.log(low), math.log(high))))

    def width(self, most: int = LONG[-1]) -> int:
        kinds = [[n for n in kind if n <= most] for kind in (SMALL, ROUND, ODD, LONG)]
        weights = [w * bool(kind) for w, kind in zip((2, 4, 3, 1), kinds, strict=True)]
        return self.choice(self.choices(kinds, weights)[0])

    def leading(self, width: int) -> list[int]:
        """One to three axes, which with rows of this width make 2^15 to 2^22 elements."""
        rows = max(self.between(2**15, 2**22) // width, 1)
        outer = [self.choice(SMALL) for _ in range(self.choice((0, 1, 1, 2)))]
        outer = outer if math.prod(outer) <= rows else []
        return [*outer, rows // math.prod(outer)]

    def shape(self, most: int = LONG[-1]) -> list[int]:
        width = self.width(most)
        return [*self.leading(width), width]

    def dense(self, *shape: int) -> Tensor:
        return torch.randn(shape).to(self.dtype)

    def tensor(self, *shape: int) -> Tensor:
        """Mostly contiguous; otherwise part of wider rows, or with two outer axes exchanged."""
        if len(shape) > 1 and self.chance(0.15):
            return self.dense(*shape[:-1], 3 * shape[-1])[..., shape[-1] : 2 * shape[-1]]
        if len(shape) > 2 and self.chance(0.15):
            return self.dense(*shape[:-3], shape[-2], shape[-3], shape[-1]).transpose(-2, -3)
        return self.dense(*shape)

    def broadcast(self, shape: Sequence[int], last_too: bool = False) -> Tensor:
        """A tensor that has one element along some of these axes."""
        kept = [n if self.chance(0.6) else 1 for n in shape]
        return self.dense(*kept[:-1], kept[-1] if last_too else shape[-1])
