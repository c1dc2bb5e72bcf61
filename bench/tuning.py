"""Tunes operators that have no schedule, and races them against their written schedules."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

from bench import autoschedulers, native, timing
from bench.cases import Case
from bench.ggml_build import ROOT
from bench.timing import Contender

OPERATORS = ("add_rmsnorm", "rmsnorm_bwd", "rope")
STRATEGIES, SEEDS = ("model", "random"), range(5)


def library(case: Case, name: str, flags: list[str], threads: int) -> Contender:
    """Of the automatic schedule, unless it is named `written`."""
    flags = ["--isa", "native", "--quiet", *flags, *(["--auto"] if name != "written" else [])]
    halyard = native.Halyard([case.op], [case.dtype], flags, f"{case.op}_{name}")
    return replace(next(halyard.contenders(case, threads)), library=name)


def tuned(case: Case, arguments: argparse.Namespace) -> Iterator[Contender]:
    """Each search starts with an empty cache, so none gains from what another has compiled."""
    for strategy in STRATEGIES:
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as empty:
                records = ["--records", str(Path(empty, "tuned.jsonl"))]
                command = [str(ROOT / "build" / "halyard"), "tune", case.op, "--auto", *records]
                command += ["--label", case.workload["label"], "--dtype", case.dtype]
                command += ["--strategy", strategy, "--seed", str(seed)]
                command += ["--budget", str(arguments.budget), "--threads", str(arguments.threads)]
                environment = os.environ | {"HALYARD_CACHE": empty}
                subprocess.run(command, env=environment, check=True, capture_output=True)
                yield library(case, f"{strategy}_{seed}", records, arguments.threads)


def measure(arguments: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Prints a table, and returns each kernel's speed as a share of the written schedule's."""
    os.environ["HL_NUM_THREADS"] = str(arguments.threads)
    columns = ["untuned", *STRATEGIES, *autoschedulers.NAMES]
    print(f"\nEach search has {arguments.budget} s.")
    print(f"\n| operator | {' | '.join(columns)} |\n|---|" + "--:|" * len(columns))
    table = {}
    for op in OPERATORS:
        case = next(
            type(c)(c.workload)
            for c in arguments.everything
            if (c.op, c.dtype, c.workload["label"]) == (op, "bf16", "llama-3.1-8b-prefill")
        )
        contenders = [library(case, name, [], arguments.threads) for name in ("written", "untuned")]
        contenders += [*tuned(case, arguments), *autoschedulers.contenders(case, arguments.threads)]
        timing.check(case, contenders)
        # These kernels differ by less than the memory's speed does from round to round.
        timing.measure(contenders, 5 * arguments.rounds)
        written = median(contenders[0].seconds)
        shares = table[op] = {c.library: written / median(c.seconds) for c in contenders[1:]}
        cells = []
        for column in columns:
            own = [share for name, share in shares.items() if name.startswith(column)]
            spread = f" ({min(own):.2f} to {max(own):.2f})" if len(own) > 1 else ""
            cells.append(f"{geometric_mean(own):.2f}{spread}")
        print(f"| {op} | {' | '.join(cells)} |", flush=True)
    return table
