"""Checks and times each row beside a copy and PyTorch, then runs the tests, and writes JSON."""

import argparse
import json
import lzma
import re
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.gpu import suites
from bench.gpu.driver import Cuda

KIT = Path(__file__).resolve().parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="?",
        type=re.compile,
        help="a pattern for labels such as 'rope .* f16' (default: the rows that have goals)",
    )
    parser.add_argument("--json", type=Path, default=Path("results.json"))
    parser.add_argument("--only", choices=["bench", "tests", "cudnn"])
    parser.add_argument("--tests", default="*cuda*:Cuda.*", help="a GoogleTest filter")
    parser.add_argument(
        "--minutes", type=float, default=7.5, help="when to stop the tests, counted from the start"
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--rotate", type=int, help="bytes of buffers to go through (default: 3 x L2)"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be positive")
    return arguments


def run_benchmark(
    cuda: Cuda, arguments: argparse.Namespace, results: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    # The tests need no PyTorch.
    import torch

    from bench.binding import Library
    from bench.gpu.cases import case_of
    from bench.gpu.measure import measure

    torch.set_grad_enabled(False)
    results["pytorch"] = {"version": torch.__version__, "has_cuda": torch.cuda.is_available()}
    library = Library(KIT, "t")
    for case in filter(None, map(case_of, json.loads((KIT / "rows.json").read_text()))):
        if case.matches(arguments.rows) if arguments.rows else "goals" in case.workload:
            yield measure(
                cuda, library, case, arguments.rounds, arguments.rotate or 3 * cuda.l2_bytes
            )


def report(row: dict[str, Any]) -> None:
    times = [f"{name} {time:.1f} µs" for name, time in row["microseconds"].items()]
    faults = [f"{name} failed ({fault})" for name, fault in row["faults"].items()]
    print(f"{row['label']}: {', '.join(times + faults)}", flush=True)
    for goal in row["goals"]:
        verdict = "met" if goal["met"] else "missed"
        outcome = f"{verdict}, at {goal['ratio']:.2f}x" if goal["ratio"] else "not measured"
        print(f"  {goal['goal']}x {goal['peer']}: {outcome}", flush=True)


def save(results: dict[str, Any], path: Path) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(path)


def unpack_library() -> None:
    library, partial = KIT / "libt.so", KIT / "libt.so.partial"
    if not library.exists():
        partial.write_bytes(lzma.decompress((KIT / "libt.so.xz").read_bytes()))
        partial.replace(library)


def main() -> str | None:
    arguments = parse_arguments()
    deadline = time.monotonic() + 60 * arguments.minutes
    try:
        cuda = Cuda()
    except (OSError, RuntimeError) as error:
        return f"There is no usable CUDA driver: {error}"
    unpack_library()
    results: dict[str, Any] = {
        "version": 2,
        "device": cuda.name,
        "capability": cuda.capability,
        "driver": cuda.version,
        "l2_bytes": cuda.l2_bytes,
        "rows": [],
    }
    print(cuda.name, flush=True)
    # After each step, so that a run which is stopped keeps what it has.
    save(results, arguments.json)
    faults = []
    if arguments.only in (None, "bench"):
        for row in run_benchmark(cuda, arguments, results) if find_spec("torch") else ():
            results["rows"].append(row)
            save(results, arguments.json)
            report(row)
            if "halyard" in row["faults"]:
                faults.append(f"{row['label']} failed.")
        if not results["rows"]:
            faults.append("No row matches." if find_spec("torch") else "The rows need PyTorch.")
    runs: dict[str, Callable[[], dict[str, Any]]] = {
        "tests": lambda: suites.library_tests(KIT, arguments.tests, deadline),
        "cudnn": lambda: suites.cudnn_tests(KIT, deadline),
    }
    for name, run in runs.items():
        if arguments.only not in (None, name):
            continue
        outcome = results[name] = run()
        save(results, arguments.json)
        print(f"{name}: " + ", ".join(f"{len(names)} {kind}" for kind, names in outcome.items()))
        if outcome["failed"] or (arguments.only and not outcome["passed"]):
            faults.append(f"Not all of '{name}' passed.")
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main())
