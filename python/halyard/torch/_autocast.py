"""The types that an operator's tensors take under autocast."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from halyard._signature import REALS, Signature

# As in PyTorch, products run in the lower precision, and the others in their inputs' widest.
PRODUCTS = ("attention", "conv", "linear", "matmul")


def cast_arguments(signature: Signature, args: Sequence[Any], lower: Any) -> list[Any]:
    """`lower` is autocast's type if the operator is to run in that."""
    reals = [
        (i, argument)
        for i, (argument, value) in enumerate(zip(signature.arguments, args, strict=True))
        if argument.is_real and value is not None and value.is_floating_point()
    ]
    of_t = [(args[i].dtype, a) for i, a in reals if a.entry.get("type_variable") == "T"]
    if not of_t or any(dtype == torch.float64 for dtype, _ in of_t):
        return list(args)
    widest = functools.reduce(torch.promote_types, (dtype for dtype, _ in of_t))
    allowed = [getattr(torch, REALS[name]) for name in of_t[0][1].entry["types"]]
    updated = [dtype for dtype, argument in of_t if argument.role == "inout"]
    common = next((t for t in (*updated, lower, widest) if t in allowed), allowed[0])
    values = list(args)
    for i, argument in reals:
        own = [getattr(torch, REALS[name]) for name in argument.entry["types"] if name in REALS]
        choices = [common] if argument.entry.get("type_variable") == "T" else own
        choices += [common] if "T" in argument.entry["types"] else []
        if argument.role == "input" and values[i].dtype not in choices:
            values[i] = values[i].to(common if common in choices else choices[0])
    return values
