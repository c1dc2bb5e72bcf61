"""The manifest's rows that memory bounds and that have peers, with their data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from re import Pattern
from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
# A row of `halyard bench --list --json`.
Workload = dict[str, Any]

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
EPS = 1e-6
ROPE_THETA = 500000.0
ROPE_2D_BASE = 100.0
# Of relative_error. It shows that two libraries compute the same thing, not how well.
TOLERANCE = 0.01

# The outputs of the operators that have peers here.
OUTPUTS = {
    "rmsnorm": ["y"],
    "add_rmsnorm": ["y", "sum"],
    "layernorm": ["y"],
    "rmsnorm_bwd": ["dx", "dweight"],
    "rope": ["y"],
    "rope_qk": ["q", "k"],
    "rope_2d": ["y"],
    "modulate_fused": ["y"],
    "gate_add": ["y"],
    "layernorm_modulate": ["y"],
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
    workload: Workload
    _data: dict[str, Tensors] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.op: str = self.workload["op"]
        self.dtype: str = self.workload["dtype"]
        self.params: dict[str, Any] = self.workload["params"]
        self.shapes: dict[str, tuple[int, ...]] = {
            name: tuple(t["shape"]) for name, t in self.workload["tensors"].items()
        }

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes["q" if self.op == "rope_qk" else "x"]

    @property
    def label(self) -> str:
        return f"{self.op} {list(self.shape)} {self.dtype}"

    def matches(self, pattern: Pattern[str]) -> bool:
        return any(map(pattern.search, (self.label, f"{self.workload['label']} {self.dtype}")))

    @property
    def outputs(self) -> list[str]:
        return OUTPUTS[self.op]

    @property
    def bytes(self) -> int:
        """The least that must be read and written."""
        return int(self.workload["bytes"])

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
        data = {name: torch.randn(shape) for name, shape in self.shapes.items()}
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


def relative_error(result: Tensor, expected: Tensor) -> float:
    return float(torch.dist(result.double().flatten(), expected.flatten()) / expected.norm())


def all_cases(workloads: list[Workload]) -> Iterator[Case]:
    return (Case(w) for w in workloads if w["op"] in OUTPUTS)
