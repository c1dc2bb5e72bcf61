"""The kit's tests. Those that have not ended by a deadline are reported as unfinished."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# Each process has a CUDA context, which takes memory on the card.
PROCESSES = min(len(os.sched_getaffinity(0)), 8)


def run_all(
    commands: dict[str, list[str]], deadline: float, environment: dict[str, str]
) -> dict[str, Any]:
    results: dict[str, Any] = {"passed": [], "failed": {}, "unfinished": []}

    def run(name: str) -> None:
        try:
            done = subprocess.run(
                commands[name],
                env=os.environ | environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=deadline - time.monotonic(),
                check=False,
            )
        except subprocess.TimeoutExpired:
            results["unfinished"].append(name)
            return
        if done.returncode in (0, 77):
            results.setdefault("skipped" if done.returncode else "passed", []).append(name)
        else:
            results["failed"][name] = done.stdout
            print(f"{name} failed:\n{done.stdout[-2000:]}", flush=True)

    with ThreadPoolExecutor(PROCESSES) as pool:
        list(pool.map(run, commands))
    return results


def library_tests(kit: Path, pattern: str, deadline: float) -> dict[str, Any]:
    """The tests with one parameter share a process, in which the driver compiles their kernels."""
    program = str(kit / "library_tests")
    listing = subprocess.check_output(
        [program, "--gtest_list_tests", f"--gtest_filter={pattern}"], text=True
    )
    groups: dict[str, list[str]] = {}
    suite = ""
    for name in (line.split()[0] for line in listing.splitlines()):
        if name.endswith("."):
            suite = name
        else:
            groups.setdefault(name.partition("/")[2] or suite[:-1], []).append(suite + name)
    # The type that is raced goes first.
    commands = {
        name: [program, "--gtest_brief=1", "--gtest_filter=" + ":".join(groups[name])]
        for name in sorted(groups, key=lambda name: not name.endswith("bf16"))
    }
    settings = {"HALYARD_TEST_LIBRARY": str(kit / "libt.so"), "HALYARD_TEST_NEEDS": "cuda"}
    return run_all(commands, deadline, settings)


def cudnn_tests(kit: Path, deadline: float) -> dict[str, Any]:
    """Models whose groups call cuDNN, against float64."""
    commands = {
        case.name: [
            str(kit / "check_model"),
            str(case),
            (case / "tolerance").read_text(),
            "float64",
        ]
        for case in sorted((kit / "cudnn").iterdir())
    }
    return run_all(commands, deadline, {})
