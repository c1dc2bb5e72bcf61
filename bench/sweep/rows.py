"""Races of the operators that work on elements or along an axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.formulas import EPS, formula
from bench.peers.pytorch import with_outputs
from bench.sweep.draw import Draw, Race


def unary(function: Callable[[Tensor, Tensor], Tensor], d: Draw) -> Race:
    x = d.tensor(*d.shape())
    return Race([x], {}, partial(function, x))


def binary(function: Callable[..., Tensor], d: Draw) -> Race:
    a = d.tensor(*d.shape())
    b = d.tensor(*a.shape) if d.chance(0.4) else d.broadcast(a.shape, last_too=True)
    return Race([a, b], {}, lambda y: function(a, b, out=y))


def gelu(d: Draw) -> Race:
    x, params = d.tensor(*d.shape()), {"approximate": d.choice(("none", "tanh"))}
    return Race([x], params, lambda y: torch.ops.aten.gelu.out(x, **params, out=y))


def silu_mul(d: Draw) -> Race:
    gate = d.tensor(*d.shape())
    up = d.tensor(*gate.shape)
    return Race([gate, up], {}, lambda y: torch.ops.aten.silu.out(gate, out=y).mul_(up))


def copy(d: Draw) -> Race:
    x = d.tensor(*d.shape())
    x = x.mT if d.chance(0.4) else x
    return Race([x], {}, lambda y: y.copy_(x))


def along_axis(function: Callable[..., Tensor], d: Draw) -> Race:
    x = d.tensor(*d.shape())
    dim = d.randrange(x.ndim) if d.chance(0.5) else -1
    return Race([x], {"dim": dim}, lambda y: function(x, dim, out=y))


def rmsnorm(d: Draw) -> Race:
    x = d.tensor(*d.shape())
    dim = d.randrange(x.ndim) if d.chance(0.3) else -1
    weight, last = d.dense(x.shape[dim]), x.movedim(dim, -1)
    return Race(
        [x, weight],
        {"dim": dim},
        lambda _: functional.rms_norm(last, weight.shape, weight, EPS).movedim(-1, dim),
    )


def of_rows(op: str, inputs: dict[str, str], d: Draw) -> Race:
    """Each input is as large as x, or has a row for all, or one for each entry of a batch."""
    shape = d.shape()
    shapes = {"x": shape, "all": shape[-1:], "batch": [*shape[:-2], 1, shape[-1]]}
    data = {
        name: (d.tensor if kind == "x" else d.dense)(*shapes[kind]) for name, kind in inputs.items()
    }

    def theirs(y: Tensor, total: Tensor | None = None) -> tuple[Tensor, ...]:
        if op == "layernorm_modulate":
            normal = functional.layer_norm(data["x"], shape[-1:], eps=EPS)
            return (torch.addcmul(data["shift"], normal, 1 + data["scale"], out=y),)
        return with_outputs(op, data | {"y": y, "sum": y if total is None else total}, {})

    return Race(list(data.values()), {"eps": EPS} if "norm" in op else {}, theirs)


def rmsnorm_bwd(d: Draw) -> Race:
    x = d.dense(*d.shape()).flatten(0, -2)
    data = {"dy": d.dense(*x.shape), "x": x, "weight": d.dense(x.shape[-1])}
    return Race(list(data.values()), {}, lambda *_: formula("rmsnorm_bwd", data))


def concat(d: Draw) -> Race:
    shape = d.shape()
    a, dim = d.tensor(*shape), d.randrange(len(shape))
    shape[dim] = d.between(1, shape[dim])
    b = d.tensor(*shape)
    return Race([a, b], {"dim": dim}, lambda y: torch.cat((a, b), dim, out=y))


def repeat(d: Draw) -> Race:
    x = d.tensor(*d.shape())
    dim, times = d.randrange(x.ndim), d.choice((2, 3, 4))
    return Race([x], {"dim": dim, "times": times}, lambda y: torch.cat([x] * times, dim, out=y))


def embedding(d: Draw) -> Race:
    *leading, width = d.shape(4097)
    weight = d.dense(d.between(100, 2**23 // width), width)
    ids = torch.randint(len(weight), leading)
    flat = ids.flatten()
    return Race(
        [weight, ids], {}, lambda y: torch.index_select(weight, 0, flat, out=y.view(-1, width))
    )


def argmax(d: Draw) -> Race:
    x = d.tensor(*d.shape())
    return Race([x], {}, lambda y: torch.argmax(x, -1, out=y))


def topk(d: Draw) -> Race:
    x = d.tensor(*d.shape())
    k = min(d.choice((1, 2, 4, 5, 8, 40, 50)), x.shape[-1])
    # PyTorch breaks ties in another way, so only the values are compared.
    return Race([x], {"k": k}, lambda *out: torch.topk(x, k, out=out)[0])


def sample(d: Draw) -> Race:
    logits = d.dense(d.between(1, 16), d.choice((1000, 8192, 32000, 50257, 151936)))
    uniform = torch.rand(len(logits))
    params: dict[str, Any] = d.choice(({}, {"top_k": 40}, {"top_p": 0.9}))

    def theirs(_: Tensor) -> Tensor:
        kept, order = (
            logits.topk(params.get("top_k", logits.shape[-1])) if params else (logits, None)
        )
        sums = kept.softmax(-1, torch.float32).cumsum(-1)
        place = torch.searchsorted(sums, uniform[:, None] * params.get("top_p", 1))
        return place if order is None else order.gather(-1, place.clamp(max=kept.shape[-1] - 1))

    return Race([logits, uniform], params, theirs, comparable=False)


MODULATED = {"x": "x", "scale": "batch", "shift": "batch"}
RACES: dict[str, Callable[[Draw], Race]] = {
    "add": partial(binary, torch.add),
    "mul": partial(binary, torch.mul),
    "relu": partial(unary, lambda x, y: torch.clamp_min(x, 0, out=y)),
    "silu": partial(unary, lambda x, y: torch.ops.aten.silu.out(x, out=y)),
    "gelu": gelu,
    "silu_mul": silu_mul,
    "copy": copy,
    "mean": partial(along_axis, torch.mean),
    "reduce_sum": partial(along_axis, torch.sum),
    "softmax": partial(along_axis, torch.softmax),
    "log_softmax": partial(along_axis, torch.log_softmax),
    "rmsnorm": rmsnorm,
    "add_rmsnorm": partial(of_rows, "add_rmsnorm", {"x": "x", "residual": "x", "weight": "all"}),
    "layernorm": partial(of_rows, "layernorm", {"x": "x", "weight": "all", "bias": "all"}),
    "layernorm_modulate": partial(of_rows, "layernorm_modulate", MODULATED),
    "modulate_fused": partial(of_rows, "modulate_fused", MODULATED),
    "gate_add": partial(of_rows, "gate_add", {"x": "x", "gate": "batch", "branch": "x"}),
    "rmsnorm_bwd": rmsnorm_bwd,
    "concat": concat,
    "repeat": repeat,
    "embedding": embedding,
    "argmax": argmax,
    "topk": topk,
    "sample": sample,
}
