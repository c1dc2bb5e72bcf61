"""Each way to compute a row, as a graph that does so once on each of many sets of buffers."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.binding import Call, Context, DLTensor, Library
from bench.cases import Case
from bench.formulas import EPS, Tensors, formula
from bench.gpu.driver import Cuda
from bench.peers.pytorch import with_outputs

# A model has one of each for all its layers, so the sets share them.
TABLES = ("cos", "sin")

Step = Callable[[], tuple[Tensor, ...]]
Peer = Callable[[Case], Callable[[Tensors], Step]]


@dataclass
class Graph:
    replay: Callable[[], object]
    # From one call on fresh inputs; None for the copy.
    outputs: tuple[Tensor, ...] | None


def aligned(size: int) -> int:
    return -(-size // 256) * 256


@contextmanager
def copy(cuda: Cuda, case: Case, sets: int) -> Iterator[Graph]:
    """It reads and writes as many bytes in all as the row does."""
    size = case.bytes // 2
    step = aligned(size)
    with cuda.memory(sets * step) as to, cuda.memory(sets * step) as source:

        def work() -> None:
            for i in range(sets):
                cuda.copy(to + i * step, source + i * step, size)

        with cuda.graph(work) as replay:
            yield Graph(replay, None)


@contextmanager
def halyard(library: Library, cuda: Cuda, case: Case, sets: int) -> Iterator[Graph]:
    data = case.data(case.dtype)
    context = Context(cuda_stream=cuda.stream.value)
    with ExitStack() as stack:
        places: dict[str, list[int]] = {}
        for name, t in data.items():
            step = 0 if name in TABLES else aligned(t.nbytes)
            first = stack.enter_context(cuda.memory((sets - 1) * step + t.nbytes))
            places[name] = [first + i * step for i in range(sets)]
            cuda.copy(first, t.data_ptr(), t.nbytes)
            for place in set(places[name]) - {first}:
                cuda.copy(place, first, t.nbytes)
        calls = [
            Call(
                library,
                case,
                {n: DLTensor.of(t, places[n][i]) for n, t in data.items()},
                context,
            )
            for i in range(sets)
        ]
        for call in calls if case.op == "linear_quantized" else ():
            call.pack(lambda size: stack.enter_context(cuda.memory(size)))
        context.workspace_size = calls[0].workspace()
        context.workspace = stack.enter_context(cuda.memory(context.workspace_size))
        calls[0].run()
        outputs = {name: torch.empty_like(data[name]) for name in case.outputs}
        for name, t in outputs.items():
            cuda.copy(t.data_ptr(), places[name][0], t.nbytes)
        cuda.wait()

        def work() -> None:
            for call in calls:
                call.run()

        yield Graph(stack.enter_context(cuda.graph(work)), tuple(outputs.values()))


def autograd(d: Tensors) -> Step:
    """PyTorch's own backward pass, which has the forward pass's statistics to start from."""
    inputs = [d[name].requires_grad_() for name in ("x", "weight")]
    with torch.enable_grad():
        y = torch.nn.functional.rms_norm(d["x"], d["weight"].shape, d["weight"], EPS)
    return partial(torch.autograd.grad, y, inputs, d["dy"], retain_graph=True)


def eager(case: Case) -> Callable[[Tensors], Step]:
    if case.op == "rmsnorm_bwd":
        return autograd
    return lambda d: partial(with_outputs, case.op, d, {n: d[n].clone() for n in "qk" if n in d})


def cublas(case: Case) -> Callable[[Tensors], Step]:
    return lambda d: partial(case.compute, d)


def attention(backend: SDPBackend, case: Case) -> Callable[[Tensors], Step]:
    def step(d: Tensors) -> tuple[Tensor, ...]:
        with sdpa_kernel(backend):
            if case.group == "prefill":
                return case.compute(d)
            # The heads that share keys become queries, so every back end reads the cache once.
            q = d["q"][:, 0].unflatten(1, (d["k"].shape[2], -1))
            k, v = (d[name].transpose(1, 2) for name in "kv")
            return (torch.nn.functional.scaled_dot_product_attention(q, k, v),)

    return lambda d: partial(step, d)


def compiled(case: Case) -> Callable[[Tensors], Step]:
    torch.compiler.reset()
    function = torch.compile(
        formula, dynamic=False, fullgraph=True, mode="max-autotune-no-cudagraphs"
    )
    return lambda d: partial(function, case.op, d)


FLASHINFER_OPERATORS = ("rmsnorm", "add_rmsnorm", "rope_qk")


def flashinfer(case: Case) -> Callable[[Tensors], Step]:
    module, op = importlib.import_module("flashinfer"), case.op
    joined: list[Tensor] = []

    def prepare(d: Tensors) -> Step:
        if op == "rope_qk" and not joined:
            joined.append(torch.cat([d[name] for name in TABLES], -1).float())

        def step() -> tuple[Tensor, ...]:
            if op == "rmsnorm":
                return (module.norm.rmsnorm(d["x"], d["weight"], EPS, out=d["y"]),)
            if op == "add_rmsnorm":
                module.norm.fused_add_rmsnorm(d["x"], d["residual"], d["weight"], EPS)
                return d["x"], d["residual"]
            q, k = d["q"], d["k"]
            module.rope.apply_rope_with_cos_sin_cache_inplace(
                d["positions"], q.flatten(1), k.flatten(1), q.shape[-1], joined[0]
            )
            return q, k

        return step

    return prepare


@contextmanager
def pytorch(peer: Peer, cuda: Cuda, case: Case, sets: int) -> Iterator[Graph]:
    stream = torch.cuda.ExternalStream(cuda.stream.value)
    prepare = peer(case)
    with torch.cuda.stream(stream):
        data = {name: t.cuda() for name, t in case.data(case.dtype).items()}
        steps = [
            prepare({n: t if n in TABLES else t.clone() for n, t in data.items()})
            for _ in range(sets)
        ]
        outputs = tuple(t.cpu() for t in steps[0]())
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            # Kept, so that each call writes to memory of its own.
            results = [step() for step in steps]

    def replay() -> None:
        with torch.cuda.stream(stream):
            graph.replay()

    yield Graph(replay, outputs)
    cuda.wait()
    results.clear()
