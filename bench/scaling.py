"""Halyard against itself: on one thread and on several, and at ten times the usual sizes."""

import argparse
import shlex
import time
from statistics import median

from bench import native, timing
from bench.binding import Call, Context, DLTensor
from bench.cases import Case
from bench.timing import Contender

# A row of the manifest, and the extents to replace in its shapes.
Resized = tuple[str, dict[int, int]]

MID_SIZED: list[Resized] = [
    *(("rmsnorm [2048, 4096] bf16", {2048: rows}) for rows in (4, 8, 16, 32, 64)),
    *(("layernorm [2048, 4096] f32", {2048: rows}) for rows in (4, 16, 32)),
    *(("rope [2048, 32, 128] bf16", {2048: rows}) for rows in (8, 16, 32, 64)),
    *(("linear 1 by 4096x4096 bf16", {4096: side}) for side in (256, 384, 576, 1024)),
    *(("decode 1x4096, 32/8 heads of 128 bf16", {4096: keys}) for keys in (8, 32, 128)),
    *(("NHWC 56x56x64 to 64, 1x1 f32", {56: side}) for side in (7, 14, 28)),
]
TENFOLD: list[tuple[Resized, int]] = [
    (("rmsnorm [2048, 16384] bf16", {2048: 20480}), 10),
    (("rmsnorm [2048, 16384] bf16", {16384: 163840}), 10),
    (("rmsnorm_bwd [2048, 4096] f32", {2048: 20480}), 10),
    (("rope [2048, 32, 128] f32", {2048: 20480}), 10),
    (("prefill 512x512, 32/8 heads of 128, causal bf16", {512: 5120}), 100),
    (("decode 1x32768, 32/8 heads of 128 bf16", {32768: 327680}), 10),
    (("linear 512 by 4096x4096 bf16", {512: 5120}), 10),
    (("NHWC 56x56x64 to 64, 3x3 f32", {1: 10}), 10),
    (("NCHW 56x56x64 to 64, 3x3 bf16", {56: 560}), 100),
]
# Longer than the pool's threads spin before they sleep.
PAUSE_SECONDS = 0.0004


def resized(arguments: argparse.Namespace, label: str, extents: dict[int, int]) -> Case:
    case: Case = next(c for c in arguments.everything if c.label == label)
    tensors = {
        name: {"shape": [extents.get(n, n) for n in shape]} for name, shape in case.shapes.items()
    }
    return type(case)(case.workload | {"tensors": tensors})


def library_for(name: str, cases: list[Case], arguments: argparse.Namespace) -> native.Halyard:
    ops, dtypes = sorted({c.op for c in cases}), sorted({c.dtype for c in cases})
    return native.Halyard(ops, dtypes, shlex.split(arguments.generate), name)


def after_pauses(contenders: list[Contender], calls: int) -> list[float]:
    """Each one's median, when its threads have gone to sleep."""
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(calls):
        for contender, seconds in zip(contenders, samples, strict=True):
            contender.repeat(1)
            deadline = time.perf_counter() + PAUSE_SECONDS
            while time.perf_counter() < deadline:
                pass
            seconds.append(timing.timed(contender, 1))
    return list(map(median, samples))


def threads(arguments: argparse.Namespace) -> dict[str, list[float]]:
    """Prints a table, and returns each row's gains: back to back, and after a pause."""
    cases = [resized(arguments, *row) for row in MID_SIZED]
    halyard, gains = library_for("threads", cases, arguments), {}
    print(f"\n| call | µs on one thread | gain from {arguments.threads} | after a pause |")
    print("|---|--:|--:|--:|")
    for case in cases:
        one, several = (next(halyard.contenders(case, n)) for n in (1, arguments.threads))
        timing.measure([one, several], arguments.rounds)
        busy = median(a / b for a, b in zip(one.seconds, several.seconds, strict=True))
        alone, together = after_pauses([one, several], 20 * arguments.rounds)
        gains[case.label] = [busy, alone / together]
        micros = median(one.seconds) * 1e6
        print(f"| {case.label} | {micros:.1f} | {busy:.2f}x | {alone / together:.2f}x |")
    return gains


def workspace(halyard: native.Halyard, case: Case, count: int) -> int:
    tensors = {name: DLTensor.of(t) for name, t in case.data(case.dtype).items()}
    call = Call(halyard.library, case, tensors, Context(threads=count))
    call.pack()
    return call.workspace()


def scaling(arguments: argparse.Namespace) -> dict[str, float]:
    """Prints a table, and returns how much more each large row takes for a unit of work."""
    usual = [resized(arguments, label, {}) for (label, _), _ in TENFOLD]
    halyard, costs = library_for("scaling", usual, arguments), {}
    print("\n| call | larger | work | time | workspace, MB |\n|---|---|--:|--:|--:|")
    for (label, extents), work in TENFOLD:
        pair = [resized(arguments, label, {}), resized(arguments, label, extents)]
        small, large = (next(halyard.contenders(case, arguments.threads)) for case in pair)
        timing.measure([small, large], arguments.rounds)
        growth = median(large.seconds) / median(small.seconds)
        sizes = (f"{workspace(halyard, case, arguments.threads) / 1e6:.1f}" for case in pair)
        change = ", ".join(f"{old} to {new}" for old, new in extents.items())
        print(f"| {label} | {change} | {work}x | {growth:.1f}x | {' to '.join(sizes)} |")
        costs[pair[1].label] = growth / work
    return costs
