"""Times each row beside its peers, and prints a Markdown table."""

import argparse
import dataclasses
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import onnxruntime
import torch

from bench import ggml_build, native, peer_ggml, peer_onnx, peer_torch, report, timing
from bench.cases import Case, all_cases
from bench.ggml_build import ROOT, WORK

PEERS = {
    "eager": peer_torch.eager,
    "compile": peer_torch.compiled,
    "onnxruntime": peer_onnx.contenders,
    "ggml": peer_ggml.contenders,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="?",
        default="",
        type=re.compile,
        help="a pattern for labels such as 'rope [1, 32, 128] f16'",
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--generate", default="", help="more flags for `halyard generate`")
    parser.add_argument("--json", type=Path, help="write the rows here as well")
    arguments = parser.parse_args()
    if arguments.threads < 1 or arguments.rounds < 1:
        parser.error("--threads and --rounds must be positive")
    if not any(arguments.rows.search(case.label) for case in all_cases()):
        parser.error(f"no row matches {arguments.rows.pattern!r}")
    return arguments


def call_overhead(op: str) -> list[int]:
    """In nanoseconds: for a shape that repeats, and for a new one."""
    shape = (1, 1, 16, 64) if op == "rope_2d" else (1, 32, 128) if "rope" in op else (1, 4096)
    data = Case(op, shape, "f32").data("f32")
    tensors = [f"{name}={','.join(map(str, t.shape))}" for name, t in data.items()]
    printed = subprocess.check_output([ROOT / "build" / "halyard_overhead", op, *tensors])
    return [*map(int, printed.split())]


def main() -> None:
    arguments = parse_arguments()
    timing.keep_freed_memory()
    torch.set_grad_enabled(False)
    WORK.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(WORK / "inductor"))
    cases = [case for case in all_cases() if arguments.rows.search(case.label)]
    ops = list(dict.fromkeys(case.op for case in cases))
    halyard = native.Halyard(ops, shlex.split(arguments.generate))

    print(
        f"{arguments.threads} threads. PyTorch {torch.__version__}, ONNX Runtime "
        f"{onnxruntime.__version__}, the ggml of llama-cpp-python {ggml_build.VERSION}.\n"
    )
    print(report.HEADER)
    rows = []
    while cases:
        case = cases.pop(0)  # and let go of the last one's data
        contenders = [
            halyard.contender(case, arguments.threads),
            *native.copies(case, arguments.threads),
        ]
        for peer in arguments.peers:
            contenders += PEERS[peer](case, arguments.threads)
        timing.check(case, contenders)
        timing.measure(contenders, arguments.rounds)
        rows.append(report.Row.of(case, contenders))
        print(rows[-1].line(), flush=True)

    overheads = {op: call_overhead(op) for op in ops}
    print(f"\n{report.summary(rows, overheads)}")
    if arguments.json:
        results = {"rows": [dataclasses.asdict(row) for row in rows], "calls": overheads}
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
