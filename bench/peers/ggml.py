"""ggml's CPU back end. Its graphs are built from here, and timed from C."""

import ctypes
from collections.abc import Iterator
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p

import torch

from bench.cases import Attention, Case, Convolution, MemoryBound
from bench.formulas import EPS, ROPE_2D_BASE, ROPE_THETA, Tensors
from bench.native import loops, thread_counts
from bench.timing import Contender

TYPES = {torch.float32: 0, torch.float16: 1, torch.int32: 26, torch.bfloat16: 30}
NEOX = 2


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def call(name: str, *arguments: object) -> c_void_p:
    function = loops()[name]
    function.restype = c_void_p
    return c_void_p(function(*arguments))


class Builder:
    def __init__(self, data: Tensors) -> None:
        self.data = data
        self.context = call("ggml_init", InitParams(1 << 20, None, True))
        self.graph = call("ggml_new_graph", self.context)
        self.kept: list[torch.Tensor] = []

    def op(self, name: str, *arguments: object, into: str = "") -> c_void_p:
        """Adds a node, which works in place or writes to a tensor of the row."""
        result = call(f"ggml_{name}", self.context, *arguments)
        if into:
            call("set_ggml_data", result, c_void_p(self.data[into].data_ptr()))
        call("ggml_build_forward_expand", self.graph, result)
        return result

    def __getitem__(self, key: str | torch.Tensor) -> c_void_p:
        t = self.data[key] if isinstance(key, str) else key
        self.kept.append(t)
        shape = (c_int64 * t.dim())(*reversed(t.shape))
        result = call("ggml_new_tensor", self.context, TYPES[t.dtype], t.dim(), shape)
        call("set_ggml_data", result, c_void_p(t.data_ptr()))
        return result

    def rope(
        self, name: str, x: c_void_p, positions: torch.Tensor, n: int, base: float, into: str = ""
    ) -> c_void_p:
        floats = map(c_float, (base, 1, 0, 1, 32, 1))
        return self.op(
            name, x, self[positions.flatten().int()], None, n, NEOX, 0, *floats, into=into
        )

    def one_plus(self, name: str) -> c_void_p:
        self.data["factor"] = torch.zeros_like(self.data[name])
        return self.op("add", self[name], self[torch.ones_like(self.data[name])], into="factor")

    def halves(self, name: str) -> Iterator[c_void_p]:
        t = self.data[name].flatten(0, 1)
        tokens, heads, size = t.shape
        for offset in (0, size // 2):
            strides = [c_size_t(n * t.element_size()) for n in (size, heads * size, offset)]
            yield self.op("view_3d", self[t], *map(c_int64, (size // 2, heads, tokens)), *strides)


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


def build(case: Case, g: Builder) -> None:
    eps, n = c_float(EPS), case.shape[-1]
    if isinstance(case, Attention):
        attention(case, g)
    elif isinstance(case, Convolution):
        convolution(case, g)
    elif case.op == "linear":
        g.op("mul_mat", g["weight"], g["x"], into="y")
    elif case.op in ("rmsnorm", "add_rmsnorm"):
        # As llama.cpp writes it, which is the form that ggml fuses.
        x = g["x"] if case.op == "rmsnorm" else g.op("add", g["x"], g["residual"], into="sum")
        g.op("mul", g.op("rms_norm", x, eps, into="y"), g["weight"], into="y")
    elif case.op == "rmsnorm_bwd":
        # It has no operator for dweight, and is not charged for it.
        g.op("rms_norm_back", g.op("mul", g["dy"], g["weight"], into="dx"), g["x"], eps, into="dx")
    elif case.op in ("layernorm", "layernorm_modulate", "modulate_fused"):
        affine = case.op == "layernorm"
        factor = g["weight"] if affine else g.one_plus("scale")
        x = g["x"] if case.op == "modulate_fused" else g.op("norm", g["x"], eps, into="y")
        g.op("add", g.op("mul", x, factor, into="y"), g["bias" if affine else "shift"], into="y")
    elif case.op == "gate_add":
        g.op("add", g.op("mul", g["branch"], g["gate"], into="y"), g["x"], into="y")
    elif case.op == "rope":
        g.rope("rope_ext", g["x"], g.data["positions"], n, ROPE_THETA, into="y")
    elif case.op == "rope_qk":
        for name in "qk":
            g.rope("rope_ext_inplace", g[name], g.data["positions"], n, ROPE_THETA)
    else:
        g.op("dup", g["x"], into="y")
        for axis, half in enumerate(g.halves("y")):
            g.rope("rope_ext_inplace", half, g.data["positions"][..., axis], n // 2, ROPE_2D_BASE)


def planned(builder: Builder, outputs: list[str], dtype: str, threads: int) -> Contender:
    plan = call("plan_ggml", builder.graph, c_int(threads))
    return Contender(
        "ggml",
        lambda n: loops().repeat_ggml(n, plan),
        lambda: {name: builder.data[name] for name in outputs},
        dtype,
    )


def typed_data(case: Case) -> Iterator[tuple[str, Tensors]]:
    """The row's data in each type that ggml has kernels for and that is near the row's."""
    if isinstance(case, MemoryBound):
        # Its norms take only f32, and its rotations no bf16.
        dtype = "f32" if "norm" in case.op else case.dtype
        dtype = "f16" if "rope" in case.op and dtype == "bf16" else dtype
        yield dtype, dict(case.data(dtype))
        return
    # Its activations are always f32. Only weights and the cache are narrower.
    for dtype in ["f32"] if case.dtype == "f32" or case.op == "conv2d" else ["bf16", "f16"]:
        narrow = {name: t for name, t in case.data(dtype).items() if name in ("weight", "k", "v")}
        yield dtype, case.data("f32") | narrow


def contenders(case: Case, threads: int) -> Iterator[Contender]:
    if case.group == "NHWC":
        return
    for dtype, data in typed_data(case):
        builder = Builder(data)
        build(case, builder)
        names = [name for name in case.outputs if name != "dweight"]
        for count in thread_counts(case, threads):
            yield planned(builder, names, dtype, count)
