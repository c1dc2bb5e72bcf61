"""Halyard against itself: awkward shapes beside the best shape with as many elements."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import halyard
import torch
from torch import Tensor

from bench import timing
from bench.cases import DTYPES
from bench.python_call import contender

ELEMENTS = 2**20
GOOD_WIDTHS = (256, 1024, 4096)
OPERATORS = ("add", "gelu", "rmsnorm", "layernorm", "softmax")

# A call, and how many elements it has.
Call = tuple[Callable[[], object], int]


def call(op: str, x: Tensor, other: Tensor | None = None) -> Call:
    weight = torch.ones(x.shape[-1], dtype=x.dtype)
    more = {"add": [x.clone() if other is None else other], "rmsnorm": [weight]}.get(op, [])
    return partial(getattr(halyard, op), x, *more, out=torch.empty_like(x)), x.numel()


def rows(width: int, dtype: str) -> Tensor:
    return torch.randn(ELEMENTS // width, width).to(DTYPES[dtype])


def awkward(op: str, dtype: str) -> Iterator[tuple[str, Call, list[Call]]]:
    """Each comes with the calls that it is held against."""

    def of(width: int) -> Call:
        return call(op, rows(width, dtype))

    best = list(map(of, GOOD_WIDTHS))
    yield "one row", of(ELEMENTS), best
    for width in (3, 10, 32):
        yield f"rows of {width}", of(width), best
    for width in (32, 128, 1024):
        yield f"{width + 1} against {width}", of(width + 1), [of(width)]
    if op == "add":
        x = rows(1024, dtype)
        yield "broadcast innermost", call(op, x, x[:, :1].clone()), best
    if op in ("rmsnorm", "softmax"):
        yield "outer axis", call(op, rows(4096, dtype).T), [of(ELEMENTS // 4096)]


def measure(arguments: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Prints a table, and returns how many times as long an element of each shape takes."""
    halyard.set_num_threads(arguments.threads)
    table: dict[str, dict[str, float]] = {}
    columns = [(op, dtype) for op in OPERATORS for dtype in ("f32", "bf16")]
    for op, dtype in columns:
        for name, own, others in awkward(op, dtype):
            contenders = [contender("halyard", function) for function, _ in (own, *others)]
            timing.measure(contenders, arguments.rounds, same_threads=True)
            each = [
                median(c.seconds) / n for c, (_, n) in zip(contenders, (own, *others), strict=True)
            ]
            table.setdefault(name, {})[f"{op} {dtype}"] = each[0] / min(each[1:])
    titles = list(map(" ".join, columns))
    print(f"\n| shape | {' | '.join(titles)} |\n|---|" + "--:|" * len(titles))
    for name, ratios in table.items():
        cells = (f"{ratios[title]:.2f}" if title in ratios else "-" for title in titles)
        print(f"| {name} | {' | '.join(cells)} |")
    return table
