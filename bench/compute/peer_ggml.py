"""ggml. Its activations are always f32; its weights and its cache have the row's type, or f16."""

from collections.abc import Iterator
from ctypes import c_float

import torch

from bench.cases import Contender, Tensors
from bench.compute.cases import Attention, ComputeCase, Convolution
from bench.peer_ggml import Builder, planned


def attention(case: Attention, g: Builder) -> None:
    queries, keys, _, _, size = case.shape
    q, k, v = (g.op("permute", g[name], 0, 2, 1, 3) for name in "qkv")
    hidden = torch.full((queries, keys), -torch.inf, dtype=torch.float16).triu(1)
    mask = g[hidden] if case.causal else None
    g.op("flash_attn_ext", q, k, v, mask, *map(c_float, (size**-0.5, 0, 0)), into="y")


def convolution(case: Convolution, g: Builder) -> None:
    name = "conv_2d_dw_direct" if case.depthwise else "conv_2d_direct"
    settings = [case.stride] * 2 + [case.padding] * 2 + [1, 1]
    y = g.op(name, g["weight"], g["x"], *settings, into="y")
    g.op("relu", g.op("add", y, g[g.data["bias"].view(-1, 1, 1)], into="y"), into="y")


def mixed(case: ComputeCase, dtype: str) -> Tensors:
    narrow = {name: t for name, t in case.data(dtype).items() if name in ("weight", "k", "v")}
    return {**case.data("f32"), **narrow}


def contenders(case: ComputeCase, threads: int) -> Iterator[Contender]:
    if case.group == "NHWC":
        return
    dtypes = ["f32"] if case.dtype == "f32" or isinstance(case, Convolution) else ["bf16", "f16"]
    for dtype in dtypes:
        g = Builder(mixed(case, dtype))
        if isinstance(case, Attention):
            attention(case, g)
        elif isinstance(case, Convolution):
            convolution(case, g)
        else:
            g.op("mul_mat", g["weight"], g["x"], into="y")
        yield planned(g, ["y"], dtype, threads)
