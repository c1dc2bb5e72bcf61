"""The manifest's rows that have peers: their data, and what each should compute."""

from dataclasses import dataclass, field
from re import Pattern
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear, scaled_dot_product_attention

from bench.formulas import ROPE_THETA, Tensors, formula

# A row of `halyard bench --list --json`.
Workload = dict[str, Any]

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
OUTPUTS = {"add_rmsnorm": ["y", "sum"], "rmsnorm_bwd": ["dx", "dweight"], "rope_qk": ["q", "k"]}


@dataclass
class Case:
    workload: Workload
    _data: dict[str, Tensors] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.op: str = self.workload["op"]
        self.dtype: str = self.workload["dtype"]
        self.params: dict[str, Any] = self.workload["params"]
        self.shapes: dict[str, tuple[int, ...]] = {
            name: tuple(t["shape"]) for name, t in self.workload["tensors"].items()
        }
        self.outputs = OUTPUTS.get(self.op, ["y"])
        # The least that must be read and written, and computed.
        self.bytes, self.flops = int(self.workload["bytes"]), int(self.workload["flops"])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes["q" if self.op == "rope_qk" else "x"]

    @property
    def group(self) -> str:
        """The summary has a line for each group and type."""
        return self.op

    @property
    def title(self) -> str:
        return str(list(self.shape))

    @property
    def label(self) -> str:
        return f"{self.group} {self.title} {self.dtype}"

    def matches(self, pattern: Pattern[str]) -> bool:
        return any(map(pattern.search, (self.label, f"{self.workload['label']} {self.dtype}")))

    def compute(self, d: Tensors) -> tuple[Tensor, ...]:
        """The outputs, in PyTorch."""
        raise NotImplementedError

    def exact(self, dtype: str) -> Tensors:
        """The data of that type, in float64."""
        return {k: t.double() if t.is_floating_point() else t for k, t in self.data(dtype).items()}

    def data(self, dtype: str) -> Tensors:
        """Inputs and preallocated outputs, which every library that has this type shares."""
        if dtype not in self._data:
            torch.manual_seed(0)
            data = {
                name: t.to(DTYPES[dtype]) if t.is_floating_point() else t
                for name, t in self._inputs().items()
            }
            self._data[dtype] = data
        return self._data[dtype]

    def _inputs(self) -> Tensors:
        return {name: torch.randn(shape) for name, shape in self.shapes.items()}


class MemoryBound(Case):
    """A norm, a rotation or a modulation. Its ceiling is a copy of as many bytes."""

    def compute(self, d: Tensors) -> tuple[Tensor, ...]:
        return formula(self.op, d)

    def _inputs(self) -> Tensors:
        data = super()._inputs()
        if self.op == "rope_2d":
            batch, tokens, _ = self.shapes["positions"]
            grid = torch.stack([torch.arange(tokens) // 32, torch.arange(tokens) % 32], -1)
            data["positions"] = grid.expand(batch, -1, -1).contiguous()
        elif "cos" in data:
            length, pairs = self.shapes["cos"]
            frequencies = ROPE_THETA ** (-torch.arange(pairs, dtype=torch.float64) / pairs)
            angles = torch.outer(torch.arange(length), frequencies)
            positions = torch.arange(length - self.shape[0], length)
            data |= {"cos": angles.cos(), "sin": angles.sin(), "positions": positions}
        return data


class Attention(Case):
    """The shape is the queries, keys, heads, key heads, and the size of one."""

    @property
    def shape(self) -> tuple[int, ...]:
        (_, queries, heads, size), (_, keys, key_heads, _) = self.shapes["q"], self.shapes["k"]
        return queries, keys, heads, key_heads, size

    @property
    def group(self) -> str:
        return "decode" if self.shape[0] == 1 else "prefill"

    @property
    def causal(self) -> bool:
        return bool(self.params["causal"] != "none")

    @property
    def title(self) -> str:
        queries, keys, heads, key_heads, size = self.shape
        return f"{queries}x{keys}, {heads}/{key_heads} heads of {size}" + ", causal" * self.causal

    def compute(self, d: Tensors) -> tuple[Tensor, ...]:
        q, k, v = (d[name].transpose(1, 2) for name in "qkv")
        y = scaled_dot_product_attention(q, k, v, is_causal=self.causal, enable_gqa=True)
        return (y.transpose(1, 2),)


class Convolution(Case):
    """The shape is the image's side and channels, the filters, their side, and the stride.

    The peers add a bias and ReLU.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        x, weight = self.shapes["x"], self.shapes["weight"]
        return x[2], x[3 if self.group == "NHWC" else 1], weight[0], weight[2], self.stride

    @property
    def group(self) -> str:
        return str(self.params["layout"])

    @property
    def groups(self) -> int:
        return int(self.params["groups"])

    @property
    def depthwise(self) -> bool:
        return self.groups > 1

    @property
    def stride(self) -> int:
        return int(self.params["stride"][0])

    @property
    def padding(self) -> int:
        return int(self.params["padding"][0])

    @property
    def title(self) -> str:
        side, channels, filters, kernel, stride = self.shape
        kind = f"{kernel}x{kernel}" + f"/{stride}" * (stride > 1) + " depthwise" * self.depthwise
        return f"{side}x{side}x{channels} to {filters}, {kind}"

    def planar(self, t: Tensor) -> Tensor:
        """A view in the order NCHW."""
        return t.permute(0, 3, 1, 2) if self.group == "NHWC" else t

    def stored(self, t: Tensor) -> Tensor:
        """And back."""
        return t.permute(0, 2, 3, 1) if self.group == "NHWC" else t

    def compute(self, d: Tensors) -> tuple[Tensor, ...]:
        x, weight = self.planar(d["x"]), self.planar(d["weight"])
        y = conv2d(x, weight, d["bias"], self.stride, self.padding, 1, self.groups).relu_()
        return (self.stored(y),)


class Linear(Case):
    """The shape is the rows, inputs and outputs."""

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.shapes["x"], self.shapes["weight"][0]

    @property
    def title(self) -> str:
        return "{} by {}x{}".format(*self.shape)

    def compute(self, d: Tensors) -> tuple[Tensor, ...]:
        return (linear(d["x"], d["weight"]),)


KINDS: dict[str, type[Case]] = {
    **dict.fromkeys(("rmsnorm", "add_rmsnorm", "layernorm", "rmsnorm_bwd"), MemoryBound),
    **dict.fromkeys(("rope", "rope_qk", "rope_2d"), MemoryBound),
    **dict.fromkeys(("modulate_fused", "gate_add", "layernorm_modulate"), MemoryBound),
    "attention": Attention,
    "conv2d": Convolution,
    "linear": Linear,
}


def all_cases(workloads: list[Workload]) -> list[Case]:
    """Those that memory bounds come first, and the rows of a group stay together."""
    cases = [KINDS[w["op"]](w) for w in workloads if w["op"] in KINDS]
    groups = [case.group for case in cases]
    return sorted(cases, key=lambda c: (not isinstance(c, MemoryBound), groups.index(c.group)))
