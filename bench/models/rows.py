"""Times a compiled model beside ONNX Runtime."""

import ctypes
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort
import torch
from torch import Tensor

from bench import timing
from bench.binding import Context, DLTensor
from bench.ggml_build import ROOT, WORK
from bench.models.networks import NETWORKS
from bench.timing import Contender

TOLERANCE = 1e-4
HEADER = (
    "| model | Halyard ms | ONNX Runtime | error | workspace MB | of the tensors alive |\n"
    "|---|--:|--:|--:|--:|--:|"
)


@dataclass
class Row:
    model: str
    seconds: float
    ratio: float
    error: float
    workspace: int
    alive: int

    def line(self) -> str:
        return (
            f"| {self.model} | {self.seconds * 1e3:.1f} | {self.ratio:.2f}x | {self.error:.1g} "
            f"| {self.workspace / 1e6:.2f} | {self.workspace / self.alive:.2f}x |"
        )


def ours(
    directory: Path, inputs: tuple[Tensor, ...], y: Tensor, threads: int
) -> tuple[Contender, int]:
    library = ctypes.CDLL(str(directory / "libmodel.so"))
    library.model_last_error.restype = ctypes.c_char_p
    library.model_workspace.restype = ctypes.c_size_t

    def check(status: int) -> None:
        if status != 0:
            sys.exit(library.model_last_error().decode())

    context, model = Context(threads=threads), ctypes.c_void_p()
    weights = bytes(directory / "model.safetensors")
    check(library.model_load(ctypes.byref(context), weights, ctypes.byref(model)))
    workspace = torch.empty(library.model_workspace(model), dtype=torch.uint8)
    context.workspace_size = workspace.numel()
    given = [DLTensor.of(t) for t in (*inputs, y)]
    tensors = (DLTensor * len(given))(*given)

    def repeat(count: int) -> None:
        context.workspace = workspace.data_ptr()
        for _ in range(count):
            check(library.model_run(ctypes.byref(context), model, tensors, ctypes.byref(given[-1])))

    return Contender("halyard", repeat, lambda: {"y": y}, "f32"), workspace.numel()


def theirs(path: Path, inputs: tuple[Tensor, ...], y: Tensor, threads: int) -> Contender:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for port, t in zip(session.get_inputs(), inputs, strict=True):
        binding.bind_input(port.name, "cpu", 0, "float32", t.shape, t.data_ptr())
    binding.bind_output(session.get_outputs()[0].name, "cpu", 0, "float32", y.shape, y.data_ptr())

    def repeat(count: int) -> None:
        for _ in range(count):
            session.run_with_iobinding(binding)

    return Contender("onnxruntime", repeat, lambda: {"y": y}, "f32")


def measure(name: str, threads: int, rounds: int, flags: list[str]) -> Row:
    torch.manual_seed(0)
    network = NETWORKS[name](True)
    directory = WORK / "models" / name
    directory.mkdir(parents=True, exist_ok=True)
    # From version 23 on, attention and RMSNorm are single nodes. ONNX Runtime gets the faster file.
    files = [directory / "default.onnx", directory / "opset23.onnx"]
    for path, version in zip(files, (None, 23), strict=True):
        if not path.exists():
            network.export(path, opset_version=version)
    command = [ROOT / "build" / "halyard", "compile", files[0], "-o", directory]
    explained = subprocess.check_output(
        [*map(str, command), "--shared", "--explain", *flags], text=True
    )
    alive = int(re.findall(r"\d+", explained)[-1])

    y = torch.empty_like(network.module.eval()(*network.inputs))
    halyard, workspace = ours(directory, network.inputs, y, threads)
    peers = [theirs(path, network.inputs, y, threads) for path in files]
    peers[0].repeat(1)
    expected = y.clone()
    y.fill_(torch.nan)
    halyard.repeat(1)
    if not (error := float((y - expected).abs().max() / expected.abs().max())) <= TOLERANCE:
        sys.exit(f"{name}: the outputs differ by {error:.2g} of the largest value")

    timing.measure([halyard, *peers], rounds)
    seconds = statistics.median(halyard.seconds)
    ratio = min(statistics.median(peer.seconds) for peer in peers) / seconds
    return Row(name, seconds, ratio, error, workspace, alive)


def summary(rows: list[Row]) -> str:
    return f"The geometric mean is {statistics.geometric_mean(row.ratio for row in rows):.2f}x."
