"""PyTorch, eager and compiled."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from bench.cases import Attention, Case, MemoryBound
from bench.formulas import EPS, Tensors, angles, angles_2d, formula
from bench.timing import Contender


def turn_into(y: Tensor, x: Tensor, cos: Tensor, sin: Tensor) -> None:
    (u, v), (first, second) = x.chunk(2, -1), y.chunk(2, -1)
    torch.mul(u, cos, out=first).addcmul_(v, sin, value=-1)
    torch.mul(v, cos, out=second).addcmul_(u, sin)


def with_outputs(op: str, d: Tensors, spare: Tensors) -> tuple[Tensor, ...]:
    """The formula with the fewest passes, into preallocated outputs wherever PyTorch takes them."""
    if op == "modulate_fused":
        return (torch.addcmul(d["shift"], d["x"], 1 + d["scale"], out=d["y"]),)
    if op == "gate_add":
        return (torch.addcmul(d["x"], d["gate"], d["branch"], out=d["y"]),)
    if op == "add_rmsnorm":
        total = torch.add(d["x"], d["residual"], out=d["sum"])
        return rms_norm(total, total.shape[-1:], d["weight"], EPS), total
    if op == "rope":
        turn_into(d["y"], d["x"], *angles(d))
        return (d["y"],)
    if op == "rope_qk":
        tables = angles(d)
        for name in "qk":
            turn_into(spare[name], d[name], *tables)
        return spare["q"], spare["k"]
    if op == "rope_2d":
        turn_into(d["y"].unflatten(-1, (2, -1)), d["x"].unflatten(-1, (2, -1)), *angles_2d(d))
        return (d["y"],)
    return formula(op, d)


def contender(library: str, case: Case, call: Callable[[], tuple[Tensor, ...]]) -> Contender:
    def repeat(count: int) -> None:
        for _ in range(count):
            call()

    return Contender(
        library, repeat, lambda: dict(zip(case.outputs, call(), strict=True)), case.dtype
    )


def attentions(case: Attention, d: Tensors) -> Iterator[Contender]:
    """Other layouts of the same inputs."""
    # With each head's tokens together, as Transformers keeps them.
    by_head = {name: t.transpose(1, 2).contiguous().transpose(1, 2) for name, t in d.items()}
    yield contender("eager", case, lambda: case.compute(by_head))
    queries, _, _, key_heads, size = case.shape
    if queries == 1:
        # The heads that share a key head as its queries, so that each key is read once.
        grouped = {**by_head, "q": d["q"].view(1, key_heads, -1, size).transpose(1, 2)}
        yield contender("eager", case, lambda: (case.compute(grouped)[0].transpose(1, 2),))


def eager(case: Case, threads: int) -> Iterator[Contender]:
    torch.set_num_threads(threads)
    d = case.data(case.dtype)
    if isinstance(case, MemoryBound):
        spare = {name: torch.zeros_like(d[name]) for name in "qk" if name in d}
        yield contender("eager", case, lambda: with_outputs(case.op, d, spare))
    else:
        yield contender("eager", case, lambda: case.compute(d))
    if isinstance(case, Attention):
        yield from attentions(case, d)


def compiled(case: Case, threads: int) -> Iterator[Contender]:
    """For the other rows it would call the same kernels as eager mode does."""
    if not isinstance(case, MemoryBound):
        return
    torch.set_num_threads(threads)
    torch.compiler.reset()
    d = case.data(case.dtype)
    function = torch.compile(formula, dynamic=False, fullgraph=True)
    yield contender("compile", case, lambda: function(case.op, d))
