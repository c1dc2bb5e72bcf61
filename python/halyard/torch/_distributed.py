"""A call on DTensors. Shards of independent rows stay in place, and the rest is replicated."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from halyard._signature import Argument
from halyard.torch._autograd import Node, Tensors, find_node
from halyard.torch._rows import has_rows, row_rank, rows_are_plain
from halyard.torch._shapes import empty_outputs


def run_on_shards(node: Node, args: Sequence[Any]) -> Tensors:
    signature = node.signature
    given = [(a, t) for a, t in zip(signature.arguments, args, strict=True) if torch.is_tensor(t)]
    first, leader = next((a, t) for a, t in given if isinstance(t, DTensor))
    rank = max(row_rank(a, t.dim()) for a, t in given)
    # A first derivative's outputs that have no rows are sums over them.
    parent = node.name.rpartition("/")[0]
    splits = node.rows_independent or (bool(parent) and find_node(parent).rows_independent)
    splits = splits and rows_are_plain(signature, args) and row_rank(first, leader.dim()) == rank
    rows = [
        p.dim if splits and type(p) is Shard and p.dim < rank and leader.shape[p.dim] > 1 else None
        for p in leader.placements
    ]

    def placements(tensor: Argument, shape: Sequence[int], otherwise: Any) -> list[Any]:
        # One that broadcasts may lack the first axes, or have one element in any.
        missing = rank - row_rank(tensor, len(shape))
        return [
            Replicate()
            if axis is None
            else Shard(axis - missing)
            if has_rows(tensor) and axis >= missing and shape[axis - missing] > 1
            else otherwise
            for axis in rows
        ]

    def local(tensor: Argument, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        mesh, wanted = leader.device_mesh, placements(tensor, value.shape, Replicate())
        whole = value if isinstance(value, DTensor) else DTensor.from_local(value, mesh)
        if tensor.role == "inout" and list(whole.placements) != wanted:
            raise NotImplementedError(f"{signature.name}: {tensor.name} must be replicated")
        return whole.redistribute(mesh, wanted).to_local()

    found = node.run(*map(local, signature.arguments, args))
    meta = [
        torch.empty(a.shape, dtype=a.dtype, device="meta") if torch.is_tensor(a) else a
        for a in args
    ]
    return tuple(
        DTensor.from_local(
            part,
            leader.device_mesh,
            placements(output, whole.shape, Partial()),
            shape=whole.shape,
            stride=whole.stride(),
        )
        for output, part, whole in zip(
            signature.outputs, found, empty_outputs(node.op, meta), strict=True
        )
    )
