"""Times one row beside its peers."""

import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from bench.binding import Library
from bench.cases import Case
from bench.gpu import contenders
from bench.gpu.contenders import Graph
from bench.gpu.driver import Cuda
from bench.gpu.targets import judge
from bench.timing import TOLERANCE, relative_error

Maker = Callable[[Cuda, Case, int], AbstractContextManager[Graph]]


def peers_of(case: Case) -> dict[str, contenders.Peer]:
    if case.op in ("linear", "linear_quantized"):
        return {"cuBLAS": contenders.cublas} if case.op == "linear" else {}
    if case.op == "attention":
        backends = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
        if case.group == "decode":
            backends |= {"efficient": SDPBackend.EFFICIENT_ATTENTION, "math": SDPBackend.MATH}
        return {f"SDPA {name}": partial(contenders.attention, b) for name, b in backends.items()}
    peers: dict[str, contenders.Peer] = {"eager": contenders.eager, "compile": contenders.compiled}
    if (
        find_spec("flashinfer")
        and case.op in contenders.FLASHINFER_OPERATORS
        and case.dtype != "f32"
    ):
        peers["flashinfer"] = contenders.flashinfer
    return peers


def measure(cuda: Cuda, library: Library, case: Case, rounds: int, rotate: int) -> dict[str, Any]:
    """`rotate` is the least number of bytes to go through before using a buffer again."""
    # Some contenders do these in place, in half the memory.
    footprint = case.bytes // 2 if case.op in ("rope_qk", "add_rmsnorm") else case.bytes
    sets = max(-(-rotate // footprint), 2)
    expected = case.compute(case.exact(case.dtype))
    makers: dict[str, Maker] = {
        "halyard": partial(contenders.halyard, library),
        "copy": contenders.copy,
    }
    if torch.cuda.is_available():
        makers |= {name: partial(contenders.pytorch, peer) for name, peer in peers_of(case).items()}
    graphs, faults = {}, {}
    with ExitStack() as stack:
        for name, make in makers.items():
            try:
                graph = stack.enter_context(make(cuda, case, sets))
            except Exception as error:  # one peer's fault should not cost the run
                faults[name] = f"{type(error).__name__}: {error}"
                continue
            errors = [*map(relative_error, graph.outputs or (), expected)]
            if all(error < TOLERANCE for error in errors):
                graphs[name] = graph
            else:
                faults[name] = f"relative errors of {errors}"
        samples: dict[str, list[float]] = {name: [] for name in graphs}
        for _ in range(rounds):
            for name, graph in graphs.items():
                samples[name].append(cuda.seconds(graph.replay) / sets * 1e6)
    microseconds = {name: statistics.median(s) for name, s in samples.items()}
    return {
        "label": case.label,
        "bytes": case.bytes,
        "buffer_sets": sets,
        "microseconds": microseconds,
        "goals": judge(case.workload.get("goals", {}), microseconds, cuda.capability),
        "samples": samples,
        "faults": faults,
    }
