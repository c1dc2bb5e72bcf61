"""Times the races, and lists those in which Halyard is furthest behind."""

import argparse
import dataclasses
import sys
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import halyard
import torch
from torch import Tensor

from bench import timing
from bench.python_call import contender
from bench.sweep import heads, images, products, rows
from bench.sweep.draw import Draw, Race

RACES = rows.RACES | images.RACES | products.RACES | heads.RACES
IN_PLACE = ("rope_qk", "cache_write")
DRAWS, LISTED, BEHIND = 30, 30, 0.8
# PyTorch rounds each step of a formula to 16 bits.
TOLERANCE = 0.05


@dataclasses.dataclass
class Result:
    op: str
    call: str
    halyard: float
    pytorch: float

    @property
    def gain(self) -> float:
        return self.pytorch / self.halyard


def as_tensors(outputs: Any) -> tuple[Tensor, ...]:
    return tuple(map(torch.as_tensor, outputs if isinstance(outputs, tuple) else (outputs,)))


def describe(race: Race, dtype: str) -> str:
    """A star marks a tensor that is not contiguous."""
    tensors = [t for t in race.inputs if isinstance(t, Tensor)]
    shapes = ["x".join(map(str, t.shape)) + "*" * (not t.is_contiguous()) for t in tensors]
    return " ".join([dtype, *shapes, *(f"{name}={value}" for name, value in race.params.items())])


def run(op: str, seed: int, index: int, rounds: int) -> Result:
    draw = Draw(f"{seed} {op} {index}")
    race = RACES[op](draw)
    call = describe(race, draw.dtype_name)
    ours = partial(getattr(halyard, op), *race.inputs, **race.params)
    outputs = as_tensors(ours())
    if op not in IN_PLACE:
        ours = partial(ours, out=outputs if len(outputs) > 1 else outputs[0])
    theirs = partial(race.theirs, *outputs)

    expected = [t.clone() for t in as_tensors(theirs())]
    for result, other in zip(as_tensors(ours()), expected, strict=False):
        distance = torch.dist(result.double().flatten(), other.double().flatten())
        if race.comparable and not distance <= TOLERANCE * other.double().norm():
            sys.exit(f"{op} {call}: Halyard and PyTorch disagree")
    contenders = [contender("halyard", ours), contender("eager", theirs)]
    timing.measure(contenders, rounds, same_threads=True)
    return Result(op, call, *(median(c.seconds) for c in contenders))


def measure(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """Prints a line for each operator and then the slowest calls, and returns them all."""
    torch.set_num_threads(arguments.threads)
    halyard.set_num_threads(arguments.threads)
    print(f"\nSeed {arguments.seed}.\n\n| operator | geometric mean | least | under {BEHIND}x |")
    print("|---|--:|--:|--:|")
    results: list[Result] = []
    for op in arguments.operators or RACES:
        results += [run(op, arguments.seed, i, arguments.rounds) for i in range(DRAWS)]
        gains = [result.gain for result in results[-DRAWS:]]
        cells = f"{geometric_mean(gains):.2f}x | {min(gains):.2f}x"
        print(f"| {op} | {cells} | {sum(gain < BEHIND for gain in gains)} |", flush=True)
    print("\n| operator | call | Halyard µs | speed over PyTorch's |\n|---|---|--:|--:|")
    for r in sorted(results, key=lambda r: r.gain)[:LISTED]:
        print(f"| {r.op} | {r.call} | {r.halyard * 1e6:.0f} | {r.gain:.2f}x |")
    return list(map(dataclasses.asdict, results))
