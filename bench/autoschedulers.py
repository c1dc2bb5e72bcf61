"""Three operators in plain Halide, for Halide's own autoschedulers to schedule."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import halide as hl
import torch

from bench.cases import Case
from bench.formulas import EPS
from bench.timing import Contender

NAMES = ("Mullapudi2016", "Adams2019", "Li2018")

# Halide lists the innermost axis first. Each function takes f32 inputs and their shapes.
Inputs = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]
col, head, row = hl.Var("col"), hl.Var("head"), hl.Var("row")


def func(loops: list[Any], value: Any) -> Any:
    result = hl.Func()
    result[tuple(loops)] = value
    return result


def total(loop: Any, count: int, term: Callable[[Any], Any]) -> Any:
    k, result = hl.RDom([(0, count)]), func([loop], hl.f32(0))
    result[loop] += term(k.x)
    return result


def inverse_rms(x: Any, width: int) -> Any:
    squares = total(row, width, lambda k: x[k, row] * x[k, row])
    return func([row], 1 / hl.sqrt(squares[row] / width + hl.f32(EPS)))


def add_rmsnorm(d: Inputs, shapes: Shapes) -> list[Any]:
    both = func([col, row], d["x"][col, row] + d["residual"][col, row])
    scale = inverse_rms(both, shapes["x"][-1])
    return [func([col, row], both[col, row] * scale[row] * d["weight"][col]), both]


def rmsnorm_bwd(d: Inputs, shapes: Shapes) -> list[Any]:
    (rows, width), x, dy = shapes["x"], d["x"], d["dy"]
    scale = inverse_rms(x, width)
    g = func([col, row], dy[col, row] * d["weight"][col])
    dot = total(row, width, lambda k: g[k, row] * x[k, row])
    pull = func([row], dot[row] * scale[row] * scale[row] / width)
    dx = func([col, row], (g[col, row] - x[col, row] * pull[row]) * scale[row])
    return [dx, total(col, rows, lambda k: dy[col, k] * x[col, k] * scale[k])]


def rope(d: Inputs, shapes: Shapes) -> list[Any]:
    length, pairs = shapes["cos"]
    at = (col % pairs, hl.clamp(hl.i32(d["positions"][row]), 0, length - 1))
    u, v = d["x"][at[0], head, row], d["x"][at[0] + pairs, head, row]
    cos, sin = d["cos"][at], d["sin"][at]
    return [func([col, head, row], hl.select(col < pairs, u * cos - v * sin, v * cos + u * sin))]


ALGORITHMS = {f.__name__: f for f in (add_rmsnorm, rmsnorm_bwd, rope)}


def buffer(t: torch.Tensor) -> Any:
    """NumPy has no bf16, so such a tensor is passed as its bits."""
    return hl.Buffer((t.view(torch.uint16) if t.dtype == torch.bfloat16 else t).numpy())


def widened(t: torch.Tensor) -> Any:
    source, loops = buffer(t), [hl.Var() for _ in t.shape]
    value = source[tuple(loops)]
    is_bf16 = t.dtype == torch.bfloat16
    return func(loops, hl.reinterpret(hl.Float(32), hl.u32(value) << 16) if is_bf16 else value)


def narrowed(wide: Any, shape: tuple[int, ...]) -> Any:
    """Rounds to bf16 in integer arithmetic, which is sure to vectorize."""
    loops = [hl.Var() for _ in shape]
    bits = hl.reinterpret(hl.UInt(32), wide[tuple(loops)])
    result = func(loops, hl.u16((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16))
    result.set_estimates([(0, extent) for extent in reversed(shape)])
    return result


def contenders(case: Case, threads: int) -> Iterator[Contender]:
    """For a case in bf16. The autoschedulers know its exact shapes."""
    data = case.data("bf16")
    outputs = [buffer(data[name]) for name in case.outputs]
    for name in NAMES if case.op in ALGORITHMS else ():
        hl.load_plugin(str(Path(hl.install_dir(), "lib64", f"libautoschedule_{name.lower()}.so")))
        inputs = {key: widened(t) for key, t in data.items() if key not in case.outputs}
        results = ALGORITHMS[case.op](inputs, case.shapes)
        shapes = [case.shapes[key] for key in case.outputs]
        pipeline, target = hl.Pipeline([*map(narrowed, results, shapes)]), hl.get_host_target()
        options = hl.AutoschedulerParams(name, {"parallelism": str(threads)})
        pipeline.apply_autoscheduler(target, options)
        kernel = pipeline.compile_to_callable([], target)

        def repeat(count: int, kernel: Any = kernel) -> None:
            for _ in range(count):
                kernel(*outputs)

        yield Contender(name, repeat, lambda: {key: data[key] for key in case.outputs}, "bf16")
