"""Races the operators of examples/operators.py against torch.compile, and times first calls."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench import timing
from bench.python_call import contender


def qk_norm_rope(q: Tensor, wq: Tensor, k: Tensor, wk: Tensor, cos: Tensor, sin: Tensor) -> Any:
    def turned(x: Tensor, weight: Tensor) -> Tensor:
        u, v = functional.rms_norm(x, weight.shape, weight, 1e-6).chunk(2, -1)
        c, s = cos[:, None], sin[:, None]
        return torch.cat([u * c - v * s, v * c + u * s], -1)

    return turned(q, wq), turned(k, wk)


def geglu(x: Tensor) -> Tensor:
    value, gate = x.chunk(2, -1)
    return value * functional.gelu(gate)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    flat = functional.cross_entropy(
        logits.reshape(-1, logits.shape[-1]), target.flatten(), reduction="none"
    )
    return flat.reshape(target.shape)


def adaln_zero(x: Tensor, branch: Tensor, gate: Tensor, scale: Tensor, shift: Tensor) -> Any:
    hidden = x + gate[:, None] * branch
    normal = functional.layer_norm(hidden, x.shape[-1:], eps=1e-6)
    return hidden, normal * (1 + scale[:, None]) + shift[:, None]


def scan_steps(
    h: Tensor, u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor
) -> tuple[Tensor, Tensor]:
    ys = []
    for t in range(u.shape[1]):
        step = delta[:, t, :, None].to(h.dtype)
        h = torch.exp(step * a) * h + step * u[:, t, :, None] * b[:, t, None]
        ys.append(((h * c[:, t, None]).sum(-1) + skip * u[:, t]).to(u.dtype))
    return h, torch.stack(ys, 1)


def scan_in_chunks(steps: Callable[..., Any], size: int) -> Callable[..., Tensor]:
    """Inductor unrolls a loop, so a long sequence is compiled a few steps at a time."""

    def scan(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
        wide = torch.promote_types(u.dtype, torch.float32)
        h, ys = torch.zeros(len(u), *a.shape, dtype=wide), []
        for own in zip(*(t.split(size, 1) for t in (u, delta, b, c)), strict=True):
            h, y = steps(h, *own[:2], a, *own[2:], skip)
            ys.append(y)
        return torch.cat(ys, 1)

    return scan


FORMULAS = {f.__name__: f for f in (qk_norm_rope, geglu, cross_entropy, adaln_zero)}
FORMULAS["selective_scan"] = scan_in_chunks(scan_steps, 16)


def workloads() -> Iterator[tuple[str, str, list[Tensor]]]:
    def normal(*shapes: tuple[int, ...]) -> list[Tensor]:
        return [torch.randn(shape) for shape in shapes]

    heads = normal((1, 512, 32, 128), (128,), (1, 512, 8, 128), (128,), (512, 64), (512, 64))
    yield "qk_norm_rope", "Qwen3-8B, 512 tokens", heads
    yield "geglu", "SDXL, 1024 x 10240", normal((1024, 10240))
    yield "cross_entropy", "256 x 32000", [*normal((256, 32000)), torch.randint(32000, (256,))]
    yield "adaln_zero", "DiT-XL, 2 x 1024 x 1152", normal(*[(2, 1024, 1152)] * 2, *[(2, 1152)] * 3)
    u, delta, a, *rest = normal(*[(1, 512, 1536)] * 2, (1536, 16), *[(1, 512, 16)] * 2, (1536,))
    yield "selective_scan", "Mamba-130M, 512 tokens", [u, delta.sigmoid() / 4, -a.exp(), *rest]


def compiled(name: str) -> list[Callable[..., Any]]:
    """The ways to compile it, of which the fastest counts."""
    torch.compiler.reset()
    options: dict[str, Any] = {"fullgraph": True, "dynamic": False, "mode": "max-autotune"}
    if name != "selective_scan":
        return [torch.compile(FORMULAS[name], **options)]
    return [scan_in_chunks(torch.compile(scan_steps, **options), size) for size in (4, 16)]


def race(name: str, tensors: list[Tensor], rounds: int) -> tuple[float, float]:
    from examples import operators

    def results(function: Callable[..., Any], given: list[Tensor]) -> Any:
        found = function(*given)
        return found if isinstance(found, tuple) else (found,)

    functions = [getattr(operators, name), *compiled(name)]
    exact = results(FORMULAS[name], [t.double() if t.is_floating_point() else t for t in tensors])
    for function in functions:
        errors = [*map(timing.relative_error, results(function, tensors), exact)]
        if not max(errors) < timing.TOLERANCE:
            sys.exit(f"{name}: {function} has relative errors of {errors}")
    contenders = [contender(name, lambda f=f: f(*tensors)) for f in functions]  # type: ignore[misc]
    timing.measure(contenders, rounds)
    ours, *theirs = (statistics.median(c.seconds) for c in contenders)
    return ours, min(theirs)


FIRST_CALL = """
import time, torch, halyard
from bench.user_operators import cross_entropy
from examples import operators
logits, target = torch.randn(256, 32000), torch.randint(32000, (256,))
start = time.perf_counter()
{}(logits, target)
print(time.perf_counter() - start)
"""


def first_call(function: str) -> float:
    """In a new process, with empty caches."""
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("HALYARD_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), empty)
        command = [sys.executable, "-c", FIRST_CALL.format(function)]
        return float(
            subprocess.check_output(command, env=os.environ | caches, cwd=Path(__file__).parents[1])
        )


def measure(arguments: argparse.Namespace) -> dict[str, float]:
    """Prints a table, and returns each row's speed as a multiple of torch.compile's."""
    torch.set_num_threads(arguments.threads)
    timing.keep_freed_memory()
    ratios = {}
    print("\n| operator | workload | type | Halyard, ms | torch.compile, ms | speed |")
    print("|---|---|---|--:|--:|--:|")
    for name, title, tensors in workloads():
        for label, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
            given = [t.to(dtype) if t.is_floating_point() else t for t in tensors]
            ours, theirs = race(name, given, arguments.rounds)
            ratios[f"{name} {label}"] = theirs / ours
            times = f"{ours * 1e3:.2f} | {theirs * 1e3:.2f} | {theirs / ours:.2f}x"
            print(f"| {name} | {title} | {label} | {times} |", flush=True)
    print(f"\nThe geometric mean is {statistics.geometric_mean(ratios.values()):.2f}x.")
    ours, theirs = first_call("operators.cross_entropy"), first_call("torch.compile(cross_entropy)")
    print(
        f"With empty caches, cross_entropy's first call takes {ours:.2f} s, against {theirs:.1f} s."
    )
    return ratios
