"""PyTorch's own kernels."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bench.cases import Contender
from bench.compute.cases import Attention, ComputeCase
from bench.peer_torch import contender


def contenders(case: ComputeCase, threads: int) -> Iterator[Contender]:
    torch.set_num_threads(threads)
    d = case.data(case.dtype)
    yield contender("eager", case, lambda: (case.compute(d),))
    if not isinstance(case, Attention):
        return
    # With each head's tokens together, as Transformers keeps them.
    by_head = {name: t.transpose(1, 2).contiguous().transpose(1, 2) for name, t in d.items()}
    yield contender("eager", case, lambda: (case.compute(by_head),))
    queries, _, _, key_heads, size = case.shape
    if queries == 1:
        # The heads that share a key head as its queries, so that each key is read once.
        grouped = {**by_head, "q": d["q"].view(1, key_heads, -1, size).transpose(1, 2)}

        def regrouped() -> tuple[Tensor]:
            return (case.compute(grouped).transpose(1, 2),)

        yield contender("eager", case, regrouped)
