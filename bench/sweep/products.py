"""Races of the matrix products. PyTorch is given quantized weights already decoded."""

from collections.abc import Callable
from typing import Any

import halyard
import torch
from torch import Tensor

from bench.sweep.draw import Draw, Race

# The bytes of 256 values.
FORMATS = {"q4_0": 144, "q8_0": 272, "q4_k": 144, "q6_k": 210}


def sizes(d: Draw, batch: int = 1) -> tuple[int, int, int]:
    """The rows, depth and columns, which make 2^17 to 2^30 multiplications in all."""
    while True:
        rows, depth, cols = 1 if d.chance(0.15) else d.width(4097), d.width(4097), d.width(4097)
        if 2**17 <= batch * rows * depth * cols <= 2**30:
            return rows, depth, cols


def linear(d: Draw) -> Race:
    rows, depth, cols = sizes(d)
    x, weight, bias = d.tensor(rows, depth), d.dense(cols, depth), d.dense(cols)
    return Race([x, weight, bias], {}, lambda y: torch.addmm(bias, x, weight.T, out=y))


def matmul(d: Draw) -> Race:
    batch = d.choice((1, 1, 4, 12, 32, 96, 512, 4096))
    rows, depth, cols = sizes(d, batch)
    while batch * (rows * depth + depth * cols + rows * cols) > 2**24:
        rows, depth, cols = sizes(d, batch)
    a, b = d.tensor(batch, rows, depth), d.tensor(batch, depth, cols)
    return Race([a, b], {}, lambda y: torch.bmm(a, b, out=y))


def quantized(d: Draw, *leading: int) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Random blocks, their values, and the operator's parameters."""
    format: Any = d.choice(list(FORMATS))
    count = d.choice((1, 2, 3, 4, 8))
    # Such small bytes make finite scales.
    blocks = torch.randint(32, (*leading, count * FORMATS[format]), dtype=torch.uint8)
    rows = blocks.flatten(0, -2)
    values = halyard.embedding_quantized(rows, torch.arange(len(rows)), format=format)
    return blocks, values.view(*leading, -1).to(d.dtype), {"format": format}


def linear_quantized(d: Draw) -> Race:
    blocks, weight, params = quantized(d, d.between(256, 4096))
    x = d.tensor(d.between(1, 256), weight.shape[-1])
    packed = halyard.pack(halyard.linear_quantized, x, blocks, **params)
    return Race([x, packed], params, lambda y: torch.mm(x, weight.T, out=y))


def embedding_quantized(d: Draw) -> Race:
    blocks, weight, params = quantized(d, d.between(1000, 8000))
    ids, weight = torch.randint(len(weight), (d.between(32, 2048),)), weight.float()
    return Race([blocks, ids], params, lambda y: torch.index_select(weight, 0, ids, out=y))


def routed(d: Draw, weight: Tensor) -> tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]:
    """Tokens, the two experts of each, and the loop over experts that Transformers has."""
    x = d.dense(d.between(1, 256), 1, weight.shape[-1])
    ids = torch.rand(len(x), len(weight)).topk(2).indices

    def theirs(y: Tensor) -> Tensor:
        for expert in ids.unique().tolist():
            token, slot = torch.where(ids == expert)
            y[token, slot] = x[token, 0] @ weight[expert].T
        return y

    return x, ids, theirs


def linear_experts(d: Draw) -> Race:
    weight = d.dense(d.choice((4, 8, 16)), d.between(128, 1024), d.between(128, 1024))
    x, ids, theirs = routed(d, weight)
    return Race([x, weight, ids], {}, theirs)


def linear_experts_quantized(d: Draw) -> Race:
    blocks, weight, params = quantized(d, d.choice((4, 8)), d.between(128, 1024))
    x, ids, theirs = routed(d, weight)
    packed = halyard.pack(halyard.linear_experts_quantized, x, blocks, ids, **params)
    return Race([x, packed, ids], params, theirs)


RACES: dict[str, Callable[[Draw], Race]] = {
    race.__name__: race
    for race in (
        linear,
        matmul,
        linear_quantized,
        embedding_quantized,
        linear_experts,
        linear_experts_quantized,
    )
}
