"""Defines PyTorch's custom operators."""

import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from halyard._kinds import has_tangent
from halyard._operator import Operator, UserOperator, built_in
from halyard._signature import Argument, Signature
from halyard.torch._autocast import PRODUCTS, cast_arguments
from halyard.torch._autograd import NODES, Node, Tensors, find_node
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
    return f"({arguments}) -> ({', '.join(['Tensor'] * len(signature.outputs))})"


def as_returned(outputs: Sequence[torch.Tensor]) -> Any:
    return tuple(outputs) if len(outputs) > 1 else next(iter(outputs), None)


def kernel_of(op: Operator) -> Callable[..., Any]:
    signature, call = op._signature, op._call
    inputs = [i for i, a in enumerate(signature.arguments) if a.role == "input"]

    # The dispatcher passes the arguments by position, and leaves out defaults at the end.
    def kernel(*args: Any) -> Any:
        if not inputs:
            return call(args, {"out": as_returned(empty_outputs(op, args))})
        for i in inputs:
            # PyTorch's callers do not choose their strides.
            tensor = args[i] if i < len(args) else None
            if tensor is not None and tensor.dim() > 0 and tensor.stride(-1) != 1:
                args = (*args[:i], tensor.contiguous(), *args[i + 1 :])
        found = call(args, {})
        if len(signature.results) == len(signature.outputs):
            return found
        results = zip(
            signature.results, found if isinstance(found, tuple) else [found], strict=True
        )
        return as_returned([t for i, t in results if i >= len(signature.arguments)])

    return kernel


def register_autograd(node: Node, overload: Any) -> None:
    signature, title = node.signature, f"halyard.torch.{node.signature.name}"

    def apply(*args: Any) -> Any:
        return as_returned(node.apply(*signature.complete(args)))

    def kernel(keys: Any, *args: Any) -> Any:
        tensors = [a for a in args if isinstance(a, torch.Tensor)]
        if (torch.is_grad_enabled() and any(t.requires_grad for t in tensors)) or (
            forward_ad._current_level >= 0 and any(map(has_tangent, tensors))
        ):
            if overload._schema.is_mutable:
                raise NotImplementedError(f"{title} has no gradient, since it works in place")
            return apply(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return overload.redispatch(keys & torch._C._after_autograd_keyset, *args)

    LIBRARY.impl(overload, kernel, "Autograd", with_keyset=True)
    # torch.func cannot use an autograd.Function that is called from inside the dispatcher.
    if not overload._schema.is_mutable:
        LIBRARY.impl(overload, apply, "FuncTorchDynamicLayerFrontMode")


def register_autocast(node: Node, overload: Any) -> None:
    is_product = node.name.startswith(PRODUCTS) and not isinstance(node.op, UserOperator)

    def kernel(device: str, *args: Any) -> Any:
        lower = torch.get_autocast_dtype(device) if is_product else None
        with torch.autocast(device, enabled=False):
            return overload(*cast_arguments(node.signature, node.signature.complete(args), lower))

    for device in ("cpu", "cuda"):
        LIBRARY.impl(overload, functools.partial(kernel, device), "Autocast" + device.upper())


def register_shards(name: str, run: Callable[..., Any]) -> None:
    """`run` takes the function that computes a node, and then the operator's arguments."""
    if torch.distributed.is_available():
        from torch.distributed.tensor import DTensor

        from halyard.torch._distributed import run_on_shards

        def rule(_class: Any, _op: Any, _types: Any, args: Any, _kwargs: Any) -> Any:
            return run(run_on_shards, *args)

        torch.library.register_torch_dispatch(f"halyard::{name}", DTensor, rule, lib=LIBRARY)


def define(name: str, text: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    LIBRARY.define(name + text, tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"halyard::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.halyard, name).default


def register(op: Operator, name: str) -> Any:
    signature = op._signature
    overload = define(
        name, schema(signature), kernel_of(op), lambda *args: as_returned(empty_outputs(op, args))
    )
    node = Node(op, name, overload)
    register_autograd(node, overload)
    register_autocast(node, overload)
    register_shards(name, lambda run, *args: as_returned(run(node, signature.complete(args))))
    return overload


def derivative(
    run: Callable[[Node, list[Any]], Sequence[torch.Tensor]], name: str, tensors: Any, params: str
) -> list[torch.Tensor]:
    """One custom operator stands for all the derived ones, so that it is there before they are."""
    node, sources = find_node(name), (iter(json.loads(params)), iter(tensors))
    return list(run(node, [next(sources[a.is_tensor]) for a in node.signature.arguments]))


def compute(node: Node, args: Sequence[Any]) -> Tensors:
    found = kernel_of(node.op)(*args)
    return found if isinstance(found, tuple) else (found,)


def custom_op(op: Callable[..., object]) -> Any:
    """The custom operator in torch.ops.halyard that an operator is. It is defined on first use."""
    if not isinstance(op, Operator):
        raise TypeError(f"{op!r} is not an operator such as those of halyard.operator")
    if "_overload" not in vars(op):
        # A graph in PyTorch's cache knows it by name, and has its outputs' shapes built in.
        digest = hashlib.sha256(json.dumps(op._signature.entry).encode()).hexdigest()[:8]
        names = (f"{op.__name__}_{digest}_{n}" for n in itertools.count())
        vars(op)["_overload"] = register(op, next(name for name in names if name not in NODES))
    return vars(op)["_overload"]


define(
    "derivative",
    "(str name, Tensor?[] tensors, str params) -> Tensor[]",
    functools.partial(derivative, compute),
    functools.partial(derivative, lambda node, args: empty_outputs(node.op, args)),
)
register_shards("derivative", derivative)
OPERATORS = {
    name: vars(op).setdefault("_overload", register(op, name)) for name, op in built_in().items()
}
