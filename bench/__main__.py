"""Times each row beside its peers, and prints a Markdown table."""

import argparse
import dataclasses
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from bench import (
    chart,
    isa,
    llama,
    native,
    platforms,
    python_call,
    quantized,
    report,
    results,
    scaling,
    serving,
    shapes,
    timing,
    tuning,
    user_operators,
)
from bench.cases import Case, Workload, all_cases
from bench.ggml_build import ROOT, WORK
from bench.models import races
from bench.models import rows as model_rows
from bench.models.networks import NETWORKS
from bench.peers import ggml, onednn, onnx_runtime, pytorch
from bench.sweep import race as sweep

PEERS: dict[str, Callable[[Case, int], Iterable[timing.Contender]]] = {
    "eager": pytorch.eager,
    "compile": pytorch.compiled,
    "onnxruntime": onnx_runtime.contenders,
    "ggml": ggml.contenders,
    "onednn": onednn.contenders,
}
# Each prints a table of its own.
APPLICATIONS: dict[str, tuple[str, Callable[[argparse.Namespace], object]]] = {
    "threads": ("Threads", scaling.threads),
    "scaling": ("Scaling", scaling.scaling),
    "shapes": ("Awkward shapes", shapes.measure),
    "sweep": ("Random shapes", sweep.measure),
    "tuning": ("Tuning", tuning.measure),
    "python call": ("From Python", python_call.measure),
    "python operators": ("Operators from Python", user_operators.measure),
    "llama.cpp": ("A language model", llama.measure),
    "gguf speed": ("GGUF files", quantized.speed),
    "gguf accuracy": ("KL divergence", quantized.accuracy),
    "published": ("Published models", races.main),
    "serving": ("Serving", serving.measure),
    "platform wasm": ("Products in WebAssembly", platforms.wasm_products),
    "platform browser": ("MiniLM in Chromium", platforms.minilm_in_chromium),
    "platform windows": ("Windows under Wine", platforms.under_wine),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="?",
        default="",
        type=re.compile,
        help="a pattern for labels such as 'rope [1, 32, 128] f16', 'resnet-50-conv1-nhwc f32', "
        "'model vit-block', 'threads', 'scaling', 'shapes', 'sweep', 'tuning', 'python call', "
        "'python operators', 'llama.cpp', 'gguf speed', 'gguf accuracy', "
        "'serving', 'platform', 'published' or 'published|minilm'",
    )
    parser.add_argument("--manifest", help="take the rows from this one, not from Halyard's")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument(
        "--avx2",
        action="store_true",
        help="hold every library to AVX2, and leave out ONNX Runtime, which cannot be held",
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seed", type=int, default=0, help="of the sweep's shapes")
    parser.add_argument("--operators", nargs="+", choices=sweep.RACES, help="sweep only these")
    parser.add_argument("--budget", type=int, default=15, help="seconds for each search of tuning")
    parser.add_argument("--generate", default="", help="more flags for `halyard generate`")
    parser.add_argument("--compile", default="", help="more flags for `halyard compile`")
    parser.add_argument("--json", type=Path, help="write the rows here as well")
    parser.add_argument("--chart", type=Path, help="draw them here, as SVG")
    arguments = parser.parse_args()
    if arguments.threads < 1 or arguments.rounds < 1:
        parser.error("--threads and --rounds must be positive")
    if arguments.avx2:
        isa.hold()
        arguments.peers = [peer for peer in arguments.peers if peer != "onnxruntime"]
    listing: list[str | Path] = [ROOT / "build" / "halyard", "bench", "--list", "--json", "-"]
    listing += ["--manifest", arguments.manifest] if arguments.manifest else []
    listed = subprocess.run(listing, stdout=subprocess.PIPE, check=False)
    if listed.returncode != 0:
        sys.exit(listed.returncode)
    workloads = json.loads(listed.stdout)["rows"]
    arguments.everything = all_cases(workloads)
    # Copies, whose data goes when they do.
    copies = (type(case)(case.workload) for case in arguments.everything)
    arguments.cases = [case for case in copies if case.matches(arguments.rows)]
    arguments.smallest = {w["op"]: w for w in sorted(workloads, key=lambda w: -w["bytes"])}
    models = [] if arguments.avx2 else NETWORKS  # whose only peer is ONNX Runtime
    arguments.models = [name for name in models if arguments.rows.search(f"model {name}")]
    arguments.applications = list(filter(arguments.rows.search, APPLICATIONS))
    if not arguments.cases and not arguments.models and not arguments.applications:
        parser.error(f"no row that has peers matches {arguments.rows.pattern!r}")
    return arguments


def call_overhead(workload: Workload) -> list[int]:
    """In nanoseconds: for a shape that repeats, and for a new one."""
    # The program wants one row. RoPE's tables keep their length.
    one_row = {
        name: (1, *shape[1:]) if len(shape) > 1 and name not in ("cos", "sin") else shape
        for name, shape in Case(workload).shapes.items()
    }
    tensors = [f"{name}={','.join(map(str, shape))}" for name, shape in one_row.items()]
    program = ROOT / "build" / "halyard_overhead"
    printed = subprocess.check_output([program, workload["op"], *tensors])
    return [*map(int, printed.split())]


def operator_rows(arguments: argparse.Namespace) -> dict[str, Any]:
    cases: list[Case] = arguments.cases
    ops = list(dict.fromkeys(case.op for case in cases))
    dtypes = list(dict.fromkeys(case.dtype for case in cases))
    halyard = native.Halyard(ops, dtypes, shlex.split(arguments.generate), "bench")

    print(f"\n## Operators\n\n{report.HEADER}")
    rows: list[report.Row] = []
    sources = [halyard.contenders, native.ceilings, *(PEERS[peer] for peer in arguments.peers)]
    while cases:
        case = cases.pop(0)  # and let go of the last one's data
        contenders = [c for source in sources for c in source(case, arguments.threads)]
        timing.check(case, contenders)
        timing.measure(contenders, arguments.rounds)
        rows.append(report.Row.of(case, contenders))
        print(rows[-1].line(), flush=True)

    timed = dict.fromkeys(row.op for row in rows if row.memory_bound)
    overheads = {op: call_overhead(arguments.smallest[op]) for op in timed}
    print(f"\n## Summary\n\n{report.summary(rows, overheads)}")
    return {"rows": [dataclasses.asdict(row) for row in rows], "calls": overheads}


def whole_models(arguments: argparse.Namespace) -> dict[str, Any]:
    print(f"\n## Models\n\n{model_rows.HEADER}")
    rows = []
    for name in arguments.models:
        flags = ["--quiet", *shlex.split(arguments.compile)]
        rows.append(model_rows.measure(name, arguments.threads, arguments.rounds, flags))
        print(rows[-1].line(), flush=True)
    print(f"\n{model_rows.summary(rows)}")
    return {"models": [dataclasses.asdict(row) for row in rows]}


def sections(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    if arguments.cases:
        yield operator_rows(arguments)
    if arguments.models:
        yield whole_models(arguments)
    for name in arguments.applications:
        title, measure = APPLICATIONS[name]
        print(f"\n## {title}")
        yield {name: measure(arguments)}


def main() -> None:
    arguments = parse_arguments()
    timing.keep_freed_memory()
    torch.set_grad_enabled(False)
    # A row that runs in place again and again would decay to subnormals, which are slow.
    torch.set_flush_denormal(True)
    WORK.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(WORK / "inductor"))
    measured = {"setting": results.setting(arguments.threads)}
    print("\n".join(f"- {name}: {value}" for name, value in measured["setting"].items()))
    # A whole run takes long, so each section is saved as it ends.
    for section in sections(arguments):
        measured |= section
        if arguments.json:
            results.write(arguments.json, measured)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(measured))


if __name__ == "__main__":
    main()
