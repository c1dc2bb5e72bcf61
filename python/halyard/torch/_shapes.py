"""The outputs of a call on tensors that have no data, and perhaps symbolic sizes."""

from collections.abc import Sequence
from typing import Any

import torch

from halyard._core import Outline
from halyard._operator import Operator
from halyard._signature import Argument

Inputs = list[tuple[Argument, torch.Tensor]]
INTEGERS = {
    "i32": torch.int32,
    "i64": torch.int64,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}


def axes_of(tensor: Argument) -> list[str]:
    """["...", "N"]; or a name that no input has, if its axes are not simply those."""
    text = tensor.entry["shape"]
    return ["viewed"] if "viewed" in tensor.entry or " or " in text else text[1:-1].split(", ")


def sizes_by_name(inputs: Inputs) -> dict[str, Sequence[Any]]:
    """Each name stands for a run of axes. Only inputs that broadcast may differ on it."""
    sizes: dict[str, Sequence[Any]] = {}
    settled = set()
    for argument, tensor in inputs:
        names, shape = axes_of(argument), tuple(tensor.shape)
        if not argument.is_required or names == ["viewed"]:
            continue
        for name in reversed(names):
            run, shape = (shape, ()) if name == "..." else (shape[-1:], shape[:-1])
            if "broadcasts" not in argument.entry and name not in settled:
                sizes[name] = run
                settled.add(name)
            elif name not in settled:
                sizes[name] = torch.broadcast_shapes(sizes.get(name, ()), run)
    return sizes


def by_names(output: Argument, inputs: Inputs) -> torch.Tensor | None:
    """None if the signature's text does not settle it."""
    entry = output.entry
    for argument, tensor in inputs:
        if argument.entry["name"] == entry.get("in_place") and "broadcasts" not in argument.entry:
            return tensor.new_empty(tensor.shape)
    variable, sizes = entry.get("type_variable"), sizes_by_name(inputs)
    dtypes = [t.dtype for a, t in inputs if variable and a.entry.get("type_variable") == variable]
    dtypes += [INTEGERS[t] for t in entry["types"] if t in INTEGERS and len(entry["types"]) == 1]
    if not dtypes or not all(sizes.get(n) or (n == "..." and n in sizes) for n in axes_of(output)):
        return None
    shape = [size for name in axes_of(output) for size in sizes[name]]
    return inputs[0][1].new_empty(shape, dtype=dtypes[0])


def empty_outputs(op: Operator, args: Sequence[Any]) -> list[torch.Tensor]:
    given = zip(op._signature.arguments, args, strict=False)
    inputs = [(a, value) for a, value in given if a.is_tensor and value is not None]
    if any(isinstance(size, torch.SymInt) for _, tensor in inputs for size in tensor.shape):
        found = [by_names(output, inputs) for output in op._signature.outputs]
        if all(tensor is not None for tensor in found):
            return [tensor for tensor in found if tensor is not None]

    # The runtime takes only numbers, so a graph that comes here is compiled for these sizes.
    def outline(tensor: torch.Tensor) -> Outline:
        return Outline([int(n) for n in tensor.shape], str(tensor.dtype).removeprefix("torch."))

    shapes = op._shapes(*(outline(a) if isinstance(a, torch.Tensor) else a for a in args))
    device = inputs[0][1].device if inputs else "cpu"
    return [torch.empty(s, dtype=getattr(torch, dtype), device=device) for s, dtype in shapes]
