"""Checks contenders, and times them in turn."""

import ctypes
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from bench.cases import Case
from bench.formulas import Tensors

SAMPLE_SECONDS = 0.01
SLOW_SECONDS, FAR_BEHIND = 0.5, 3
# Of relative_error. It shows that two libraries compute the same thing, not how well.
TOLERANCE = 0.01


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


def relative_error(result: Tensor, expected: Tensor) -> float:
    return float(torch.dist(result.double().flatten(), expected.flatten()) / expected.norm())


def keep_freed_memory() -> None:
    """Makes malloc reuse its pages, so that a peer's temporaries cost it no page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 2**31 - 1)


def check(case: Case, contenders: list[Contender]) -> None:
    """Stops the run unless all compute the same thing. The tests say how accurately we do."""
    for dtype in {c.dtype for c in contenders}:
        data, exact = case.data(dtype), case.exact(dtype)
        expected = dict(zip(case.outputs, case.compute(exact), strict=True))
        for c in contenders:
            if c.dtype != dtype or c.results is None:
                continue
            for name in case.outputs:
                data[name].copy_(exact[name])
            c.repeat(1)
            for name, result in c.results().items():
                if not (error := relative_error(result, expected[name])) < TOLERANCE:
                    sys.exit(
                        f"{case.label}: {c.library} has a relative error of {error:.2g} in {name}"
                    )


def running_threads() -> int:
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            count += (task / "stat").read_text().rpartition(") ")[2].startswith("R")
    return count


def wait_until_idle() -> None:
    """The threads of the library before may still be spinning."""
    deadline = time.monotonic() + 2
    while running_threads() > 1 and time.monotonic() < deadline:
        time.sleep(0.001)


def timed(contender: Contender, count: int) -> float:
    start = time.perf_counter()
    contender.repeat(count)
    return (time.perf_counter() - start) / count


def measure(contenders: list[Contender], rounds: int, same_threads: bool = False) -> None:
    """With `same_threads`, they share one pool, so none need wait for another's to sleep."""
    counts, firsts = [], []
    for c in contenders:
        c.repeat(1)
        count = 1
        while (seconds := timed(c, count)) * count < SAMPLE_SECONDS:
            count *= 2
        counts.append(count)
        firsts.append(seconds)
    for _ in range(rounds):
        for c, count, first in zip(contenders, counts, firsts, strict=True):
            # One sample says enough of a contender that is both slow and far behind.
            if first > max(SLOW_SECONDS, FAR_BEHIND * min(firsts)):
                c.seconds = [first]
                continue
            if not same_threads:
                wait_until_idle()
            # This wakes its threads, and leaves the caches as it would.
            c.repeat(count // 2 + 1 if first < SLOW_SECONDS else 0)
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            c.seconds.append(timed(c, count))
            c.faults += (
                (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults) / count / rounds
            )
