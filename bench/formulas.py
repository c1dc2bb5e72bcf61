"""The operators that memory bounds, as they are usually written in PyTorch."""

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, rms_norm

Tensors = dict[str, Tensor]

EPS = 1e-6
ROPE_THETA = 500000.0
ROPE_2D_BASE = 100.0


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
