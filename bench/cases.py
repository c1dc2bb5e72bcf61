"""The rows of the benchmark, their data, and what each should compute."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

Tensors = dict[str, Tensor]

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
EPS = 1e-6
ROPE_THETA = 500000.0
ROPE_2D_BASE = 100.0
KEY_HEADS = 8
# Of relative_error. It shows that two libraries compute the same thing, not how well.
TOLERANCE = 0.01

# Each output, and the input whose shape it has. An output of its input's name is in place.
OUTPUTS = {
    "rmsnorm": {"y": "x"},
    "add_rmsnorm": {"y": "x", "sum": "x"},
    "layernorm": {"y": "x"},
    "rmsnorm_bwd": {"dx": "x", "dweight": "weight"},
    "rope": {"y": "x"},
    "rope_qk": {"q": "q", "k": "k"},
    "rope_2d": {"y": "x"},
    "modulate_fused": {"y": "x"},
    "gate_add": {"y": "x"},
    "layernorm_modulate": {"y": "x"},
}


@dataclass
class Contender:
    """One way for a library to compute a row."""

    library: str
    repeat: Callable[[int], object]
    # Its outputs after the last call, by name; None for a copy.
    results: Callable[[], Tensors] | None
    dtype: str
    seconds: list[float] = field(default_factory=list)
    faults: float = 0.0  # page faults for each timed call


@dataclass
class Case:
    op: str
    shape: tuple[int, ...]
    dtype: str
    _data: dict[str, Tensors] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.op} {list(self.shape)} {self.dtype}"

    @property
    def outputs(self) -> dict[str, str]:
        return OUTPUTS[self.op]

    @property
    def params(self) -> dict[str, float]:
        """Those that are not the defaults."""
        return {"eps": EPS}

    @property
    def bytes(self) -> int:
        """The least that must be read and written."""
        data = self.data(self.dtype)
        twice = [name for name, like in OUTPUTS[self.op].items() if name == like]
        unread = 2 * data["cos"][self.shape[0] :].nbytes if "cos" in data else 0
        return sum(data[name].nbytes for name in [*data, *twice]) - unread

    def data(self, dtype: str) -> Tensors:
        """Inputs and preallocated outputs, which every library that has this type shares."""
        if dtype not in self._data:
            torch.manual_seed(0)
            data = {
                name: t.to(DTYPES[dtype]) if t.is_floating_point() else t
                for name, t in self._inputs().items()
            }
            for name, like in self.outputs.items():
                data.setdefault(name, torch.zeros_like(data[like]))
            self._data[dtype] = data
        return self._data[dtype]

    def _inputs(self) -> Tensors:
        x, n = torch.randn(self.shape), self.shape[-1]
        if self.op == "rope_2d":
            grid = torch.cartesian_prod(torch.arange(32), torch.arange(32))[: self.shape[1]]
            return {"x": x, "positions": grid.expand(self.shape[0], -1, -1).contiguous()}
        if self.op in ("rope", "rope_qk"):
            tokens = self.shape[0]
            positions = torch.arange(2048 - tokens, 2048)
            frequencies = ROPE_THETA ** (-torch.arange(0, n, 2, dtype=torch.float64) / n)
            angles = torch.outer(torch.arange(2048), frequencies)
            tables = {"cos": angles.cos(), "sin": angles.sin(), "positions": positions}
            if self.op == "rope":
                return {"x": x, **tables}
            return {"q": x, "k": torch.randn(tokens, KEY_HEADS, n), **tables}
        like_x, like_row = {
            "rmsnorm": ([], ["weight"]),
            "add_rmsnorm": (["residual"], ["weight"]),
            "layernorm": ([], ["weight", "bias"]),
            "rmsnorm_bwd": (["dy"], ["weight"]),
            "modulate_fused": ([], ["scale", "shift"]),
            "gate_add": (["branch"], ["gate"]),
            "layernorm_modulate": ([], ["scale", "shift"]),
        }[self.op]
        return {
            "x": x,
            **{name: torch.randn(self.shape) for name in like_x},
            **{name: torch.randn(n) for name in like_row},
        }


def relative_error(result: Tensor, expected: Tensor) -> float:
    return float(torch.dist(result.double().flatten(), expected.flatten()) / expected.norm())


def all_cases() -> Iterator[Case]:
    norms = [(rows, n) for rows in (2048, 1) for n in (4096, 8192, 16384)]
    rotations = [(2048, 32, 128), (1, 32, 128)]
    modulations = [(1024, 1152), (4096, 3072)]
    for op in OUTPUTS:
        shapes: list[tuple[int, ...]] = [*norms]
        if op.startswith("rope"):
            shapes = [(2, 1024, 16, 64)] if op == "rope_2d" else [*rotations]
        elif op in ("modulate_fused", "gate_add", "layernorm_modulate"):
            shapes = [*modulations]
        yield from (Case(op, shape, dtype) for shape in shapes for dtype in DTYPES)
