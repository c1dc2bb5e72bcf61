"""The rows, their data, and what each should compute."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear, scaled_dot_product_attention

from bench.cases import Case, Tensors

# Of ResNet-50 v1.5: the input's side and channels, the filters, their side, and the stride.
RESNET = [
    (224, 3, 64, 7, 2),
    *[(56, c, o, 1, 1) for c, o in ((64, 64), (64, 256), (256, 64), (256, 128))],
    (56, 64, 64, 3, 1),
    (56, 128, 128, 3, 2),
    (56, 256, 512, 1, 2),
    *[(28, c, o, 1, 1) for c, o in ((128, 512), (512, 128), (512, 256))],
    (28, 128, 128, 3, 1),
    (28, 256, 256, 3, 2),
    (28, 512, 1024, 1, 2),
    *[(14, c, o, 1, 1) for c, o in ((256, 1024), (1024, 256), (1024, 512))],
    (14, 256, 256, 3, 1),
    (14, 512, 512, 3, 2),
    (14, 1024, 2048, 1, 2),
    *[(7, c, o, 1, 1) for c, o in ((512, 2048), (2048, 512))],
    (7, 512, 512, 3, 1),
]
DEPTHWISE = (56, 128, 128, 3, 1)


@dataclass
class ComputeCase(Case):
    """Its group has a target of its own. The shape is as each subclass says."""

    group: str = ""

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def flops(self) -> int:
        raise NotImplementedError

    def compute(self, d: Tensors) -> Tensor:
        """In PyTorch."""
        raise NotImplementedError

    @property
    def label(self) -> str:
        return f"{self.group} {self.title} {self.dtype}"

    @property
    def outputs(self) -> dict[str, str]:
        return {"y": "y"}

    @property
    def bytes(self) -> int:
        return sum(t.nbytes for t in self.data(self.dtype).values())


class Attention(ComputeCase):
    """Queries, keys, heads, key heads, and the size of one."""

    @property
    def causal(self) -> bool:
        return self.group == "prefill" and self.shape[2] != self.shape[3]

    @property
    def title(self) -> str:
        queries, keys, heads, key_heads, size = self.shape
        return f"{queries}x{keys}, {heads}/{key_heads} heads of {size}" + ", causal" * self.causal

    @property
    def flops(self) -> int:
        queries, keys, heads, _, size = self.shape
        return 4 * queries * keys * heads * size // (2 if self.causal else 1)

    @property
    def params(self) -> dict[str, float]:
        return {"causal": self.causal, "scale": self.shape[4] ** -0.5}

    def _inputs(self) -> Tensors:
        queries, keys, heads, key_heads, size = self.shape
        q, kv = (1, queries, heads, size), (1, keys, key_heads, size)
        return {
            "q": torch.randn(q),
            "k": torch.randn(kv),
            "v": torch.randn(kv),
            "y": torch.zeros(q),
        }

    def compute(self, d: Tensors) -> Tensor:
        q, k, v = (d[name].transpose(1, 2) for name in "qkv")
        y = scaled_dot_product_attention(q, k, v, is_causal=self.causal, enable_gqa=True)
        return y.transpose(1, 2)


class Convolution(ComputeCase):
    """As in RESNET, with a bias and ReLU. The group is the layout."""

    @property
    def groups(self) -> int:
        return self.shape[1] if self.depthwise else 1

    @property
    def depthwise(self) -> bool:
        return self.shape == DEPTHWISE

    @property
    def stride(self) -> int:
        return self.shape[4]

    @property
    def padding(self) -> int:
        return self.shape[3] // 2

    @property
    def title(self) -> str:
        side, channels, filters, kernel, stride = self.shape
        kind = f"{kernel}x{kernel}" + f"/{stride}" * (stride > 1) + " depthwise" * self.depthwise
        return f"{side}x{side}x{channels} to {filters}, {kind}"

    @property
    def flops(self) -> int:
        side, channels, filters, kernel, stride = self.shape
        return 2 * (side // stride * kernel) ** 2 * filters * channels // self.groups

    @property
    def params(self) -> dict[str, float]:
        return {
            "layout": self.group == "NHWC",
            "groups": self.groups,
            "activation": 1,
            **{f"stride[{i}]": self.stride for i in range(2)},
            **{f"padding[{i}]": self.padding for i in range(4)},
        }

    def planar(self, t: Tensor) -> Tensor:
        """A view in the order NCHW."""
        return t.permute(0, 3, 1, 2) if self.group == "NHWC" else t

    def stored(self, t: Tensor) -> Tensor:
        """And back."""
        return t.permute(0, 2, 3, 1) if self.group == "NHWC" else t

    def _inputs(self) -> Tensors:
        side, channels, filters, kernel, stride = self.shape
        images = {
            "x": torch.randn(1, channels, side, side),
            "weight": torch.randn(filters, channels // self.groups, kernel, kernel),
            "y": torch.zeros(1, filters, side // stride, side // stride),
        }
        stored = {name: self.stored(t).contiguous() for name, t in images.items()}
        return {**stored, "bias": torch.randn(filters)}

    def compute(self, d: Tensors) -> Tensor:
        x, weight = self.planar(d["x"]), self.planar(d["weight"])
        return self.stored(
            conv2d(x, weight, d["bias"], self.stride, self.padding, 1, self.groups).relu_()
        )


class Linear(ComputeCase):
    """Rows, inputs and outputs."""

    @property
    def title(self) -> str:
        return "{} by {}x{}".format(*self.shape)

    @property
    def flops(self) -> int:
        return 2 * prod(self.shape)

    def _inputs(self) -> Tensors:
        rows, k, n = self.shape
        return {"x": torch.randn(rows, k), "weight": torch.randn(n, k), "y": torch.zeros(rows, n)}

    def compute(self, d: Tensors) -> Tensor:
        return linear(d["x"], d["weight"])


def all_cases() -> Iterator[ComputeCase]:
    prefills = [(512, 512, 32, 8, 128), (2048, 2048, 32, 8, 128), (1024, 1024, 16, 16, 64)]
    groups: list[tuple[type[ComputeCase], str, str, list[tuple[int, ...]]]] = [
        (Attention, "attention", "prefill", [*prefills]),
        (Attention, "attention", "decode", [(1, keys, 32, 8, 128) for keys in (4096, 32768)]),
        (Convolution, "conv2d", "NHWC", [*RESNET, DEPTHWISE]),
        (Convolution, "conv2d", "NCHW", [*RESNET, DEPTHWISE]),
        (Linear, "linear", "linear", [(m, 4096, n) for m in (1, 16, 512) for n in (4096, 14336)]),
    ]
    for kind, op, group, shapes in groups:
        for dtype in ("f32", "bf16"):
            yield from (kind(op, shape, dtype, group=group) for shape in shapes)
