"""Times the published models beside ONNX Runtime and OpenVINO, at each of their shapes."""

import argparse
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import halyard
import numpy as np

from bench import timing
from bench.models.published import PUBLISHED, Inputs, file_of
from bench.models.runtimes import RUNTIMES, Call

HEADER = (
    "| model | shapes | Halyard ms | ONNX Runtime | OpenVINO | one shape | first result s "
    "| peak MB |\n|---|---|--:|--:|--:|--:|--:|--:|"
)


def contender(name: str, call: Call, inputs: Inputs) -> timing.Contender:
    def repeat(count: int) -> None:
        for _ in range(count):
            call(inputs)

    return timing.Contender(name, repeat, None, "f32")


def race(calls: dict[str, Call], inputs: Inputs, rounds: int) -> dict[str, float]:
    contenders = [contender(name, call, inputs) for name, call in calls.items()]
    timing.measure(contenders, rounds)
    return {c.library: statistics.median(c.seconds) for c in contenders}


def first_result(runtime: str, path: Path, inputs: Inputs, threads: int) -> tuple[float, float]:
    """In seconds and MB, in a new process."""
    case = str(path.with_name("inputs.npz"))
    np.savez(case, allow_pickle=False, **inputs)
    command = [
        sys.executable,
        "-m",
        "bench.models.runtimes",
        runtime,
        str(path),
        case,
        str(threads),
    ]
    tries = [list(map(float, subprocess.check_output(command).split())) for _ in range(3)]
    return min(tries)[0], min(tries)[1] / 1024


def peers_of(path: Path, shapes: list[Inputs], threads: int) -> Iterator[tuple[str, Call]]:
    yield "onnxruntime", RUNTIMES["onnxruntime"](path, threads)
    try:
        call = RUNTIMES["openvino"](path, threads)
        for inputs in shapes:
            call(inputs)
        yield "openvino", call
    except RuntimeError as error:
        print(f"OpenVINO cannot run {path}: {error}", file=sys.stderr)


def measure(name: str, threads: int, rounds: int) -> dict[str, Any]:
    published, path = PUBLISHED[name], file_of(name)
    shapes = [published.inputs(*sizes) for sizes in published.sizes]
    model = halyard.compile(path, directory=path.parent / "library", threads=threads)
    calls: dict[str, Call] = {"halyard": model, **dict(peers_of(path, shapes, threads))}
    times = [race(calls, inputs, rounds) for inputs in shapes]
    usual = shapes[1]
    fixed = halyard.compile(path, shapes={k: v.shape for k, v in usual.items()}, threads=threads)
    both = race({"any": model, "one": fixed}, usual, rounds)
    starts = [first_result(runtime, path, usual, threads) for runtime in ("halyard", "onnxruntime")]
    return {"model": name, "times": times, "fixed": both["one"] / both["any"], "starts": starts}


def ratios(row: dict[str, Any], peer: str) -> list[float]:
    return [times[peer] / times["halyard"] for times in row["times"] if peer in times]


def line(row: dict[str, Any]) -> str:
    cells = [
        row["model"],
        "; ".join("x".join(map(str, sizes)) for sizes in PUBLISHED[row["model"]].sizes),
        ", ".join(f"{times['halyard'] * 1e3:.1f}" for times in row["times"]),
        *(
            ", ".join(f"{ratio:.2f}x" for ratio in ratios(row, peer)) or "fails"
            for peer in ("onnxruntime", "openvino")
        ),
        f"{row['fixed']:.2f}x",
        " against ".join(f"{seconds:.2f}" for seconds, _ in row["starts"]),
        " against ".join(f"{peak:.0f}" for _, peak in row["starts"]),
    ]
    return f"| {' | '.join(cells)} |"


def main(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """Takes the models that the pattern of rows names, as in "published|minilm", or else all."""
    named = [name for name in PUBLISHED if name in re.split(r"[^\w-]+", arguments.rows.pattern)]
    print(f"\n{HEADER}")
    rows = []
    for name in named or PUBLISHED:
        rows.append(measure(name, arguments.threads, arguments.rounds))
        print(line(rows[-1]), flush=True)
    for peer in ("onnxruntime", "openvino"):
        every = [ratio for row in rows for ratio in ratios(row, peer)] or [np.nan]
        print(f"\n{peer}: {statistics.geometric_mean(every):.2f}x, and at least {min(every):.2f}x.")
    return rows
