"""Times a call from Python beside PyTorch's own, on one token."""

import argparse
import statistics
from collections.abc import Callable

import torch
from torch.nn.functional import rms_norm

from bench import timing
from bench.timing import Contender


def contender(name: str, call: Callable[[], object]) -> Contender:
    def repeat(count: int) -> None:
        for _ in range(count):
            call()

    return Contender(name, repeat, None, "bf16")


def measure(arguments: argparse.Namespace) -> dict[str, float]:
    """Prints a table, and returns each call's seconds."""
    import halyard.torch

    torch.set_num_threads(arguments.threads)
    x, weight = torch.randn(1, 4096).bfloat16(), torch.randn(4096).bfloat16()
    y = torch.empty_like(x)
    calls: dict[str, Callable[[], object]] = {
        "torch.nn.functional.rms_norm": lambda: rms_norm(x, (4096,), weight, 1e-6),
        "halyard.rmsnorm, with out=": lambda: halyard.rmsnorm(x, weight, out=y),
        "halyard.rmsnorm": lambda: halyard.rmsnorm(x, weight),
        "halyard.torch.rmsnorm": lambda: halyard.torch.rmsnorm(x, weight),
    }
    contenders = [contender(*call) for call in calls.items()]
    timing.measure(contenders, arguments.rounds)
    seconds = [statistics.median(c.seconds) for c in contenders]
    print("\n| bf16 [1, 4096] | µs | share of PyTorch's |\n|---|--:|--:|")
    for name, own in zip(calls, seconds, strict=True):
        print(f"| {name} | {own * 1e6:.1f} | {own / seconds[0]:.2f} |")
    return dict(zip(calls, seconds, strict=True))
