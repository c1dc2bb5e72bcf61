"""The rows that have peers on a GPU."""

import torch
from torch import Tensor

from bench.cases import KINDS, Case, Convolution, Linear, Workload
from bench.formulas import Tensors


class LinearQ4(Linear):
    """In GGUF's Q4_0, a block of 32 weights is an f16 scale and 16 bytes of two codes each."""

    def compute(self, d: Tensors) -> tuple[Tensor, ...]:
        blocks = d["weight"].unflatten(-1, (-1, 18))
        scales, pairs = blocks[..., :2].contiguous().view(torch.float16), blocks[..., 2:]
        codes = torch.cat([pairs % 16, pairs // 16], -1).to(d["x"].dtype) - 8
        return super().compute(d | {"weight": (codes * scales).flatten(1)})

    def _inputs(self) -> Tensors:
        rows, size = self.shapes["weight"]
        scales = (torch.randn(rows, size // 18, 1) / 64).half().view(torch.uint8)
        pairs = torch.randint(256, (rows, size // 18, 16), dtype=torch.uint8)
        return super()._inputs() | {"weight": torch.cat([scales, pairs], -1).flatten(1)}


def case_of(workload: Workload) -> Case | None:
    if workload["op"] == "linear_quantized" and workload["params"]["format"] == "q4_0":
        return LinearQ4(workload)
    kind = KINDS.get(workload["op"])
    return kind(workload) if kind is not None and kind is not Convolution else None
