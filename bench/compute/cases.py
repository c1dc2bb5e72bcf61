"""The manifest's rows of attention, conv2d and linear, and what each should compute."""

from collections.abc import Iterator

from torch import Tensor
from torch.nn.functional import conv2d, linear, scaled_dot_product_attention

from bench.cases import Case, Tensors, Workload


class ComputeCase(Case):
    """The shape is as each subclass says."""

    @property
    def group(self) -> str:
        """Each has a goal of its own."""
        return self.op

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def flops(self) -> int:
        return int(self.workload["flops"])

    def compute(self, d: Tensors) -> Tensor:
        """In PyTorch."""
        raise NotImplementedError

    @property
    def label(self) -> str:
        return f"{self.group} {self.title} {self.dtype}"

    @property
    def outputs(self) -> list[str]:
        return ["y"]


class Attention(ComputeCase):
    """Queries, keys, heads, key heads, and the size of one."""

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

    def compute(self, d: Tensors) -> Tensor:
        q, k, v = (d[name].transpose(1, 2) for name in "qkv")
        y = scaled_dot_product_attention(q, k, v, is_causal=self.causal, enable_gqa=True)
        return y.transpose(1, 2)


class Convolution(ComputeCase):
    """The image's side and channels, the filters, their side, and the stride.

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

    def compute(self, d: Tensors) -> Tensor:
        x, weight = self.planar(d["x"]), self.planar(d["weight"])
        return self.stored(
            conv2d(x, weight, d["bias"], self.stride, self.padding, 1, self.groups).relu_()
        )


class Linear(ComputeCase):
    """Rows, inputs and outputs."""

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.shapes["x"], self.shapes["weight"][0]

    @property
    def title(self) -> str:
        return "{} by {}x{}".format(*self.shape)

    def compute(self, d: Tensors) -> Tensor:
        return linear(d["x"], d["weight"])


def all_cases(workloads: list[Workload]) -> Iterator[ComputeCase]:
    kinds = {"attention": Attention, "conv2d": Convolution, "linear": Linear}
    cases = [kinds[w["op"]](w) for w in workloads if w["op"] in kinds]
    groups = [case.group for case in cases]
    return iter(sorted(cases, key=lambda case: (groups.index(case.group), case.dtype != "f32")))
