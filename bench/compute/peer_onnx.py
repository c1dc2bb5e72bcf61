"""ONNX Runtime. Weights are constants, which it packs when it loads a graph."""

from collections.abc import Iterator

import torch

from bench.cases import Contender, Tensors
from bench.compute.cases import Attention, ComputeCase, Convolution
from bench.peer_onnx import MICROSOFT, Graph, in_some_type, node


def attentions(case: Attention, d: Tensors) -> Iterator[Graph]:
    queries, keys, heads, key_heads, _ = case.shape
    for name in "kv":
        d[f"{name}_by_head"] = d[name].transpose(1, 2).contiguous()
        d[f"{name}_new"] = d[name][:, keys - queries :].flatten(2)
    d.update({name: d[name].flatten(2) for name in "qkvy"})
    counts = {"q_num_heads": heads, "kv_num_heads": key_heads}
    yield [node("Attention", "q,k,v", "y", is_causal=int(case.causal), **counts)]
    if heads == key_heads:
        yield [node("MultiHeadAttention", "q,k,v", "y", domain=MICROSOFT, num_heads=heads)]
        return
    # Its cache is updated in place, as ONNX Runtime's own generator does it.
    d.update(
        last=torch.tensor([keys - 1], dtype=torch.int32),
        total=torch.tensor(keys, dtype=torch.int32),
    )
    d.update(k_present=d["k_by_head"], v_present=d["v_by_head"])
    inputs = "q,k_new,v_new,k_by_head,v_by_head,last,total"
    yield [
        node(
            "GroupQueryAttention",
            inputs,
            "y,k_present,v_present",
            domain=MICROSOFT,
            num_heads=heads,
            kv_num_heads=key_heads,
        )
    ]


def convolution(case: Convolution, d: Tensors) -> Graph:
    d["weight"] = case.planar(d["weight"]).contiguous()
    settings = {"strides": [case.stride] * 2, "pads": [case.padding] * 4, "group": case.groups}
    if case.group == "NCHW":
        return [node("Conv", "x,weight,bias", "sum", **settings), node("Relu", "sum", "y")]
    # It folds these into its changes to and from a blocked layout.
    return [
        node("Transpose", "x", "planes", perm=[0, 3, 1, 2]),
        node("Conv", "planes,weight,bias", "sum", **settings),
        node("Relu", "sum", "result"),
        node("Transpose", "result", "y", perm=[0, 2, 3, 1]),
    ]


def contenders(case: ComputeCase, threads: int) -> Iterator[Contender]:
    def graphs(d: Tensors) -> Iterator[Graph]:
        if isinstance(case, Attention):
            yield from attentions(case, d)
        elif isinstance(case, Convolution):
            yield convolution(case, d)
        else:
            yield [node("Gemm", "x,weight", "y", transB=1)]

    yield from in_some_type(case, threads, graphs, "f32")
