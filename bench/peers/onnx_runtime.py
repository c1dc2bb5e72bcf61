"""ONNX Runtime's CPU provider, with its inputs and outputs bound in advance."""

from collections.abc import Iterator
from typing import Any

import onnxruntime as ort
import torch
from onnx import TensorProto, helper

from bench.cases import Attention, Case, Convolution, MemoryBound
from bench.formulas import EPS, Tensors, angles_2d
from bench.native import thread_counts
from bench.timing import Contender

TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
}
MICROSOFT = "com.microsoft"
Graph = list[Any]


def node(op: str, inputs: str, outputs: str, **attributes: Any) -> Any:
    return helper.make_node(op, inputs.split(","), outputs.split(","), **attributes)


def rotations(case: Case, d: Tensors) -> Iterator[Graph]:
    """The standard operator and Microsoft's. Both take [B, S, H*D]."""
    pairs = [("q", "new_q"), ("k", "new_k")] if case.op == "rope_qk" else [("x", "y")]
    heads = {name: d[name].shape[-2] for name, _ in pairs}
    if case.op == "rope_2d":
        # Pairs (i, i + n) of each half are a rotation of heads of D/2, by tables for each half.
        # ONNX has no such operator, so it is given the tables ready made, and spells it out.
        cos, sin = angles_2d(d)
        d.update(cos=cos, sin=sin, x=d["x"].unflatten(-1, (2, -1)), y=d["y"].unflatten(-1, (2, -1)))
        yield [
            node("Split", "x", "u,v", axis=-1, num_outputs=2),
            *(node("Mul", f"{a},{b}", a + b) for a in "uv" for b in ("cos", "sin")),
            node("Sub", "ucos,vsin", "first"),
            node("Add", "vcos,usin", "second"),
            node("Concat", "first,second", "y", axis=-1),
        ]
        return
    for x, y in pairs:
        d[x] = d[x].flatten(-2)[None]
        d[y] = d[y].view_as(d[x]) if y in d else torch.zeros_like(d[x])
    d["positions"] = d["positions"][None]
    yield [
        node("RotaryEmbedding", f"{x},cos,sin,positions", y, num_heads=heads[x]) for x, y in pairs
    ]
    yield [
        node("RotaryEmbedding", f"{x},positions,cos,sin", y, domain=MICROSOFT, num_heads=heads[x])
        for x, y in pairs
    ]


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
    # It merges these into its changes to and from a blocked layout.
    return [
        node("Transpose", "x", "planes", perm=[0, 3, 1, 2]),
        node("Conv", "planes,weight,bias", "sum", **settings),
        node("Relu", "sum", "result"),
        node("Transpose", "result", "y", perm=[0, 2, 3, 1]),
    ]


def graphs(case: Case, d: Tensors) -> Iterator[Graph]:
    """Each way to say the operator. It may add to `d`."""
    d["one"] = torch.ones(1, dtype=d[next(iter(d))].dtype)
    if isinstance(case, Attention):
        yield from attentions(case, d)
    elif isinstance(case, Convolution):
        yield convolution(case, d)
    elif case.op == "linear":
        yield [node("Gemm", "x,weight", "y", transB=1)]
    elif case.op.startswith("rope"):
        yield from rotations(case, d)
    elif case.op == "rmsnorm":
        yield [node("RMSNormalization", "x,weight", "y", epsilon=EPS)]
    elif case.op == "add_rmsnorm":
        fused = "SkipSimplifiedLayerNormalization"
        yield [node(fused, "x,residual,weight", "y,,,sum", domain=MICROSOFT, epsilon=EPS)]
        yield [
            node("Add", "x,residual", "sum"),
            node("RMSNormalization", "sum,weight", "y", epsilon=EPS),
        ]
    elif case.op == "layernorm":
        yield [node("LayerNormalization", "x,weight,bias", "y", epsilon=EPS)]
    elif case.op == "layernorm_modulate":
        yield [
            node("Add", "scale,one", "s"),
            node("LayerNormalization", "x,s,shift", "y", epsilon=EPS),
        ]
    elif case.op == "modulate_fused":
        yield [node("Add", "scale,one", "s"), node("Mul", "x,s", "t"), node("Add", "t,shift", "y")]
    elif case.op == "gate_add":
        yield [node("Mul", "gate,branch", "t"), node("Add", "x,t", "y")]


def contender(case: Case, dtype: str, nodes: Graph, d: Tensors, threads: int) -> Contender:
    outputs = {name: f"new_{name}" if f"new_{name}" in d else name for name in case.outputs}
    used = {name for n in nodes for name in n.input}
    inputs = [name for name in d if name in used and name not in outputs.values()]
    caches = [name for n in nodes for name in n.output if name.endswith("_present")]
    written = [*outputs.values(), *caches]

    def described(name: str) -> Any:
        return helper.make_tensor_value_info(name, TYPES[d[name].dtype], list(d[name].shape))

    # Weights are constants, which lets it convert or pack them once.
    constants = [name for name in inputs if name in ("weight", "bias", "one")]
    inputs = [name for name in inputs if name not in constants]
    initializers = [
        helper.make_tensor(
            n,
            TYPES[d[n].dtype],
            d[n].shape,
            d[n].flatten().view(torch.uint8).numpy().tobytes(),
            raw=True,
        )
        for n in constants
    ]
    graph = helper.make_graph(
        nodes, case.op, [*map(described, inputs)], [*map(described, written)], initializers
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=11)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for name in [*inputs, *written]:
        bind = binding.bind_input if name in inputs else binding.bind_output
        bind(name, "cpu", 0, TYPES[d[name].dtype], list(d[name].shape), d[name].data_ptr())

    def repeat(count: int) -> None:
        for _ in range(count):
            session.run_with_iobinding(binding)

    return Contender("onnxruntime", repeat, lambda: {k: d[v] for k, v in outputs.items()}, dtype)


def contenders(case: Case, threads: int) -> list[Contender]:
    """In the row's type if it has kernels for that, and otherwise in another."""
    errors = ort.capi.onnxruntime_pybind11_state
    found: list[Contender] = []
    for dtype in dict.fromkeys([case.dtype, "f16" if isinstance(case, MemoryBound) else "f32"]):
        d = dict(case.data(dtype))
        for nodes in graphs(case, d):
            try:
                found += [contender(case, dtype, nodes, d, n) for n in thread_counts(case, threads)]
            except (errors.NotImplemented, errors.InvalidGraph):
                continue
        if found:
            break
    return found
