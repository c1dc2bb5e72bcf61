"""Runs the CUDA tests, then times each row beside a copy and PyTorch, and writes JSON."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.gpu.driver import Cuda

KIT = Path(__file__).resolve().parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="?",
        default="",
        type=re.compile,
        help="a pattern for labels such as 'rope [1, 32, 128] f16'",
    )
    parser.add_argument("--json", type=Path, default=Path("results.json"))
    parser.add_argument("--only", choices=["tests", "cudnn", "bench"])
    parser.add_argument("--tests", default="*cuda*:Cuda.*", help="a GoogleTest filter")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--rotate", type=int, help="bytes of buffers to go through (default: 3 x L2)"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be positive")
    return arguments


def run_tests(pattern: str) -> dict[str, Any]:
    settings = {"HALYARD_TEST_LIBRARY": str(KIT / "libt.so"), "HALYARD_TEST_NEEDS": "cuda"}
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory) / "report.json"
        flags = [f"--gtest_filter={pattern}", "--gtest_brief=1", f"--gtest_output=json:{report}"]
        done = subprocess.run(
            [KIT / "library_tests", *flags], env=os.environ | settings, check=False
        )
        suites = json.loads(report.read_text())["testsuites"] if report.exists() else []
    tests = {f"{s['name']}.{t['name']}": t for s in suites for t in s["testsuite"]}
    return {
        "passed": done.returncode == 0 and bool(tests),
        "count": len(tests),
        "failed": [name for name, t in tests.items() if "failures" in t],
        "skipped": [name for name, t in tests.items() if t["result"] == "SKIPPED"],
    }


def run_cudnn_tests() -> dict[str, Any]:
    """Models whose groups call cuDNN, against float64."""
    cases = sorted((KIT / "cudnn").iterdir())
    if not cases:
        print("Skipped: the kit was made without cuDNN.")
    faults = {}
    for case in cases:
        command = [KIT / "check_model", case, (case / "tolerance").read_text(), "float64"]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        print(f"cuDNN, {case.name}: {(done.stderr or done.stdout).strip()}", flush=True)
        if done.returncode != 0:
            faults[case.name] = done.stderr
    return {"passed": bool(cases) and not faults, "count": len(cases), "failed": faults}


def run_benchmark(
    cuda: Cuda, arguments: argparse.Namespace, results: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    # The tests need no PyTorch.
    import torch

    from bench.binding import Library
    from bench.cases import MemoryBound, all_cases
    from bench.gpu.measure import measure

    torch.set_grad_enabled(False)
    results["pytorch"] = {"version": torch.__version__, "has_cuda": torch.cuda.is_available()}
    library = Library(KIT, "t")
    for case in all_cases(json.loads((KIT / "rows.json").read_text())["rows"]):
        if isinstance(case, MemoryBound) and case.matches(arguments.rows):
            yield measure(
                cuda, library, case, arguments.rounds, arguments.rotate or 3 * cuda.l2_bytes
            )


def save(results: dict[str, Any], path: Path) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(path)


def main() -> str | None:
    arguments = parse_arguments()
    try:
        cuda = Cuda()
    except (OSError, RuntimeError) as error:
        return f"There is no usable CUDA driver: {error}"
    results: dict[str, Any] = {
        "version": 1,
        "device": cuda.name,
        "driver": cuda.version,
        "l2_bytes": cuda.l2_bytes,
        "rows": [],
    }
    print(cuda.name, flush=True)
    # After each step, so that a run which is stopped keeps what it has.
    save(results, arguments.json)
    if arguments.only in (None, "cudnn"):
        results["cudnn"] = run_cudnn_tests()
        save(results, arguments.json)
    cudnn_fault = "cuDNN's tests did not pass." if results.get("cudnn", {}).get("failed") else None
    if arguments.only in (None, "tests"):
        results["tests"] = run_tests(arguments.tests)
        save(results, arguments.json)
        if not results["tests"]["passed"]:
            return "The tests did not pass, so nothing was timed."
    if arguments.only in ("tests", "cudnn"):
        return cudnn_fault
    if not find_spec("torch"):
        return "The benchmark needs PyTorch."
    for row in run_benchmark(cuda, arguments, results):
        results["rows"].append(row)
        save(results, arguments.json)
        times = [f"{name} {time:.1f} µs" for name, time in row["microseconds"].items()]
        faults = [f"{name} failed ({fault})" for name, fault in row["faults"].items()]
        print(f"{row['label']}: {', '.join(times + faults)}", flush=True)
    if not results["rows"]:
        return f"No row matches {arguments.rows.pattern!r}."
    has_faults = any(row["faults"] for row in results["rows"])
    return "Some rows have faults." if has_faults else cudnn_fault


if __name__ == "__main__":
    sys.exit(main())
