"""PyTorch, eager and compiled; and the formulas, which in float64 check every library."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, rms_norm

from bench.cases import EPS, ROPE_2D_BASE, Case, Contender, Tensors


def wide(t: Tensor) -> Tensor:
    return t if t.dtype == torch.float64 else t.float()


def turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    u, v = x.chunk(2, -1)
    return torch.cat([u * cos - v * sin, v * cos + u * sin], -1)


def angles(d: Tensors) -> tuple[Tensor, Tensor]:
    return d["cos"][d["positions"]][:, None], d["sin"][d["positions"]][:, None]


def angles_2d(d: Tensors) -> tuple[Tensor, Tensor]:
    """For x viewed as [B, N, H, 2, D/2]."""
    x, n = d["x"], d["x"].shape[-1] // 4
    frequencies = ROPE_2D_BASE ** (-torch.arange(n, dtype=wide(x[:0]).dtype, device=x.device) / n)
    angle = d["positions"][:, :, None, :, None] * frequencies
    return angle.cos().to(x.dtype), angle.sin().to(x.dtype)


def formula(op: str, d: Tensors) -> tuple[Tensor, ...]:
    """An operator as it is usually written."""
    if op == "rope_qk":
        return turned(d["q"], *angles(d)), turned(d["k"], *angles(d))
    x = d["x"]
    n = x.shape[-1:]
    if op == "add_rmsnorm":
        total = x + d["residual"]
        return rms_norm(total, n, d["weight"], EPS), total
    if op == "rmsnorm_bwd":
        scale = torch.rsqrt(wide(x).square().mean(-1, keepdim=True) + EPS)
        normal, g = wide(x) * scale, wide(d["dy"]) * d["weight"]
        dx = (g - normal * (g * normal).mean(-1, keepdim=True)) * scale
        return dx.to(x.dtype), (d["dy"] * normal).sum(0).to(x.dtype)
    if op == "rmsnorm":
        return (rms_norm(x, n, d["weight"], EPS),)
    if op == "layernorm":
        return (layer_norm(x, n, d["weight"], d["bias"], EPS),)
    if op == "layernorm_modulate":
        # With one scale for all rows, PyTorch's own affine step can do the modulation.
        return (layer_norm(x, n, 1 + d["scale"], d["shift"], EPS),)
    if op == "modulate_fused":
        return (x * (1 + d["scale"]) + d["shift"],)
    if op == "gate_add":
        return (x + d["gate"] * d["branch"],)
    if op == "rope":
        return (turned(x, *angles(d)),)
    return (turned(x.unflatten(-1, (2, -1)), *angles_2d(d)).flatten(-2),)


def turn_into(y: Tensor, x: Tensor, cos: Tensor, sin: Tensor) -> None:
    (u, v), (first, second) = x.chunk(2, -1), y.chunk(2, -1)
    torch.mul(u, cos, out=first).addcmul_(v, sin, value=-1)
    torch.mul(v, cos, out=second).addcmul_(u, sin)


def with_outputs(op: str, d: Tensors, spare: Tensors) -> tuple[Tensor, ...]:
    """The same with the fewest passes, into preallocated outputs wherever PyTorch takes them."""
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


def eager(case: Case, threads: int) -> Iterator[Contender]:
    torch.set_num_threads(threads)
    d = case.data(case.dtype)
    spare = {name: torch.zeros_like(d[name]) for name in "qk" if name in d}
    yield contender("eager", case, lambda: with_outputs(case.op, d, spare))


def compiled(case: Case, threads: int) -> Iterator[Contender]:
    torch.set_num_threads(threads)
    torch.compiler.reset()
    d = case.data(case.dtype)
    function = torch.compile(formula, dynamic=False, fullgraph=True)
    yield contender("compile", case, lambda: function(case.op, d))
