"""The outputs of a call on tensors that have no data, and perhaps symbolic sizes."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from halyard._core import Outline
from halyard._operator import Operator
from halyard._signature import INTEGERS, REALS, Argument, axes_of, size_of

Inputs = list[tuple[Argument, torch.Tensor]]


def is_plain(tensor: Argument) -> bool:
    """Whether its axes are simply those of its shape's text."""
    return "viewed" not in tensor.entry and not re.search(r" or |\?", tensor.entry["shape"])


def sizes_by_name(inputs: Inputs) -> dict[str, Any]:
    """`...` has a list of sizes. Only inputs that broadcast may differ on a name."""
    runs: dict[str, Sequence[Any]] = {}
    settled = set()
    for argument, tensor in inputs:
        shape = tuple(tensor.shape)
        for name in reversed(
            axes_of(argument) if argument.is_required and is_plain(argument) else []
        ):
            run, shape = (shape, ()) if name == "..." else (shape[-1:], shape[:-1])
            if scaled := re.fullmatch(r"(\d+) *\* *(\w+)|(\w+) *\* *(\d+)", name):
                name = scaled[2] or scaled[3]
                run = tuple(size // int(scaled[1] or scaled[4]) for size in run)
            if "broadcasts" not in argument.entry and name not in settled:
                runs[name] = run
                settled.add(name)
            elif name not in settled:
                runs[name] = torch.broadcast_shapes(runs.get(name, ()), run)
    return {
        name: run if name == "..." else run[0] for name, run in runs.items() if run or name == "..."
    }


def by_names(output: Argument, inputs: Inputs, sizes: dict[str, Any]) -> torch.Tensor | None:
    """None if the signature's text does not settle it."""
    entry = output.entry
    for argument, tensor in inputs:
        if argument.entry["name"] == entry.get("in_place") and "broadcasts" not in argument.entry:
            return tensor.new_empty(tensor.shape)
    variable, types = entry.get("type_variable"), entry["types"]
    dtypes = [t.dtype for a, t in inputs if variable and a.entry.get("type_variable") == variable]
    dtypes += [getattr(torch, (INTEGERS | REALS)[types[0]])] if not variable else []
    if not dtypes or not is_plain(output):
        return None
    try:
        runs = [sizes[a] if a == "..." else [size_of(a, sizes)] for a in axes_of(output)]
    except KeyError:
        return None
    return inputs[0][1].new_empty([size for run in runs for size in run], dtype=dtypes[0])


def empty_outputs(op: Operator, args: Sequence[Any]) -> list[torch.Tensor]:
    given = list(zip(op._signature.arguments, op._signature.complete(args), strict=True))
    inputs = [(a, value) for a, value in given if a.is_tensor and value is not None]
    if any(isinstance(size, torch.SymInt) for _, tensor in inputs for size in tensor.shape):
        sizes = sizes_by_name(inputs)
        sizes |= {a.name: value for a, value in given if isinstance(value, int)}
        found = [by_names(output, inputs, sizes) for output in op._signature.outputs]
        if all(tensor is not None for tensor in found):
            return [tensor for tensor in found if tensor is not None]

    # The runtime takes only numbers, so a graph that comes here is compiled for these sizes.
    def outline(tensor: torch.Tensor) -> Outline:
        return Outline([int(n) for n in tensor.shape], str(tensor.dtype).removeprefix("torch."))

    shapes = op._shapes(*(outline(a) if isinstance(a, torch.Tensor) else a for a in args))
    device = inputs[0][1].device if inputs else "cpu"
    return [torch.empty(s, dtype=getattr(torch, dtype), device=device) for s, dtype in shapes]
