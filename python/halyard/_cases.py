"""Awkward calls of an operator, drawn from its signature, and simpler ones that are like them."""

import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from halyard._signature import INTEGERS, REALS, Argument, Signature, axes_of, size_of

# On both sides of each width of a vector, and of the blocks of a long sum.
SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 17, 31, 32, 33, 63, 64, 65, 96, 129, 257, 520, 1031)
MOST_ELEMENTS = 1 << 17

Array = Any


def with_one(value: float) -> Callable[[Array], Array]:
    def change(array: Array) -> Array:
        array.flat[array.size // 2 : array.size // 2 + 1] = value
        return array

    return change


# What becomes of one tensor's values, which are otherwise normally distributed.
FINITE: dict[str, Callable[[Array], Array]] = {
    "small values": lambda array: array / 1024,
    "large values": lambda array: array * 40,
    "zeros": lambda array: array * 0,
    "equal values": lambda array: array * 0 + 3,
    "a subnormal": with_one(1e-40),
}
VALUES = FINITE | {"a NaN": with_one(np.nan), "inf": with_one(np.inf), "-inf": with_one(-np.inf)}


def padded(shape: Sequence[int], dtype: Any) -> Array:
    inside: Any = (..., *(slice(1, n + 1) for n in shape))
    return np.empty([n + 3 for n in shape], dtype)[inside]


# Each gives an empty array of a shape, as a view of another.
LAYOUTS: dict[str, Callable[[Sequence[int], Any], Array]] = {
    "contiguous": np.empty,
    "padded and unaligned": padded,
    "with the outer axes transposed": lambda s, t: np.empty([*s[-2::-1], *s[-1:]], t).transpose(
        [*range(len(s) - 2, -1, -1), *range(len(s))[-1:]]
    ),
    "with a stride of 2": lambda s, t: np.empty([*s, 2], t)[..., 0],
}


@dataclass(frozen=True)
class Case:
    dtype: str
    rows: tuple[int, ...]  # what `...` stands for
    sizes: dict[str, int]
    optional: tuple[str, ...]  # the optional inputs that are given
    layout: str = "contiguous"
    special: tuple[str, str] | None = None  # a tensor, and a key of VALUES

    def __str__(self) -> str:
        words = [self.dtype, f"... = {list(self.rows)}"]
        words += [f"{name} = {size}" for name, size in self.sizes.items()]
        words += [self.layout] if self.layout != "contiguous" else []
        return ", ".join(words + (["{1} in {0}".format(*self.special)] if self.special else []))


class Cases:
    def __init__(
        self, signature: Signature, params: Mapping[str, Any], fixed: Mapping[str, int]
    ) -> None:
        self.inputs = [a for a in signature.arguments if a.is_tensor]
        others = [a for a in signature.arguments if not a.is_tensor]
        self.known = {a.name: params.get(a.name, a.default) for a in others} | dict(fixed)
        # Only the first choice that has a kernel for each word can change the shapes.
        forms = max((a.entry["shape"].count(" or ") + 1 for a in self.inputs), default=1)
        chooser = next((a for a in others if len(a.choices) == forms > 1), None)
        self.form = chooser.choices.index(str(self.known[chooser.name])) if chooser else 0
        self.has_rows = any("..." in a.entry["shape"] for a in self.inputs)
        # A dimension that is divided is a multiple of its divisor.
        self.steps: dict[str, int] = {}
        for axis in (axis for a in self.inputs for axis in axes_of(a, self.form)):
            for name, divisor in re.findall(r"([A-Za-z]\w*)(?: */ *(\d+))?", axis):
                self.steps[name] = max(self.steps.get(name, 1), int(divisor or 1))
        if unknown := fixed.keys() - self.steps.keys():
            raise ValueError(f"{signature.name} has no dimension {min(unknown)!r}")
        self.steps = {name: step for name, step in self.steps.items() if name not in self.known}

    def shape(self, case: Case, tensor: Argument) -> list[int]:
        sizes = self.known | case.sizes
        runs = [
            case.rows if a == "..." else [size_of(a, sizes)] for a in axes_of(tensor, self.form)
        ]
        return [size for run in runs for size in run]

    def given(self, case: Case) -> list[Argument]:
        return [a for a in self.inputs if a.is_required or a.name in case.optional]

    def draw(
        self, rng: random.Random, dtype: str, optional: Sequence[str], values: Sequence[str]
    ) -> Case:
        def size() -> int:
            return 0 if rng.random() < 0.02 else rng.choice(SIZES[: rng.choice((7, 16, 99))])

        reals = [a.name for a in self.inputs if a.is_real and a.is_required]
        case = Case(
            dtype,
            tuple(size() for _ in range(rng.choice((0, 1, 1, 2, 3)) if self.has_rows else 0)),
            {name: size() * step for name, step in self.steps.items()},
            tuple(name for name in optional if rng.random() < 0.5),
            rng.choice(["contiguous", *LAYOUTS]),
            (rng.choice(reals), rng.choice(values)) if reals and rng.random() < 0.6 else None,
        )
        return case

    def is_too_large(self, case: Case) -> bool:
        shapes = [self.shape(case, tensor) for tensor in self.given(case)]
        return any(min(s, default=0) < 0 or np.prod(s, dtype=float) > MOST_ELEMENTS for s in shapes)

    def simpler(self, case: Case) -> Iterator[Case]:
        """The simplest come first."""
        if case.special:
            yield replace(case, special=None)
        if case.layout != "contiguous":
            yield replace(case, layout="contiguous")
        for i in range(len(case.optional)):
            yield replace(case, optional=case.optional[:i] + case.optional[i + 1 :])
        for i, size in enumerate(case.rows):
            for smaller in [(), *((n,) for n in below(size))]:
                yield replace(case, rows=case.rows[:i] + smaller + case.rows[i + 1 :])
        for name, step in self.steps.items():
            for size in below(case.sizes[name] // step):
                yield replace(case, sizes=case.sizes | {name: size * step})

    def arrays(
        self, case: Case, seed: int, changes: Mapping[str, Callable[[Array], Array]]
    ) -> dict[str, Array]:
        rng, arrays = np.random.default_rng(seed), {}
        for tensor in self.given(case):
            shape, types = self.shape(case, tensor), tensor.entry["types"]
            if tensor.is_real:
                follows = tensor.entry.get("type_variable") == "T" or {case.dtype, "T"} & {*types}
                dtype = REALS[case.dtype if follows else next(t for t in types if t in REALS)]
                values = np.array(rng.standard_normal(shape))
            else:
                dtype = INTEGERS[types[-1]]
                end = size_of(tensor.entry.get("below", "100"), self.known | case.sizes)
                values = np.array(rng.integers(2 if dtype == "bool" else max(end, 1), size=shape))
            if case.special and case.special[0] == tensor.name:
                values = VALUES[case.special[1]](values)
            arrays[tensor.name] = LAYOUTS[case.layout](shape, dtype)
            arrays[tensor.name][...] = changes.get(tensor.name, np.asarray)(values)
        return arrays


def below(size: int) -> list[int]:
    return sorted({n for n in (*SIZES, size - 1) if 0 < n < size})
