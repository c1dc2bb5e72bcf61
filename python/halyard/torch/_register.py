"""Defines a custom operator for each built-in one."""

from typing import Any

import torch

from halyard._operator import Operator, built_in
from halyard._signature import Argument, Signature
from halyard.torch._shapes import empty_outputs

LIBRARY = torch.library.Library("halyard", "DEF")


def declaration(argument: Argument, index: int) -> str:
    kinds = {"real": "float", "integer": "int", "boolean": "bool", "choice": "str"}
    kind = kinds.get(argument.role, f"Tensor(a{index}!)" if argument.role == "inout" else "Tensor")
    kind += f"[{argument.length}]" if argument.length else ""
    if argument.is_required:
        return f"{kind} {argument.name}"
    default = list(argument.default) if isinstance(argument.default, tuple) else argument.default
    return f"{kind}{'?' if default is None else ''} {argument.name}={default!r}"


def schema(signature: Signature) -> str:
    """PyTorch lets no custom operator return one of its arguments."""
    arguments = ", ".join(declaration(a, i) for i, a in enumerate(signature.arguments))
    return f"{signature.name}({arguments}) -> ({', '.join(['Tensor'] * len(signature.outputs))})"


def register(op: Operator) -> Any:
    signature = op._signature
    inputs = [i for i, a in enumerate(signature.arguments) if a.role == "input"]

    def fake(*args: Any) -> Any:
        outputs = empty_outputs(op, args)
        return tuple(outputs) if len(outputs) > 1 else next(iter(outputs), None)

    # The dispatcher passes the arguments by position, and leaves out defaults at the end.
    def kernel(*args: Any) -> Any:
        if not inputs:
            return op(*args, out=fake(*args))
        values = list(args)
        for i in inputs:
            # PyTorch's callers do not choose their strides.
            tensor = values[i] if i < len(values) else None
            if tensor is not None and tensor.dim() > 0 and tensor.stride(-1) != 1:
                values[i] = tensor.contiguous()
        result = op(*values)
        return result if signature.outputs else None

    LIBRARY.define(schema(signature), tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(signature.name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"halyard::{signature.name}", fake, lib=LIBRARY)
    return getattr(torch.ops.halyard, signature.name).default


OPERATORS = {name: register(op) for name, op in built_in().items()}
