"""An operator under autograd and torch.func. Its derivatives are operators like it."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch

from halyard._operator import Operator, operators_of
from halyard._signature import Signature, axes_of
from halyard.torch._rows import has_rows, rows_are_plain
from halyard.torch._shapes import empty_outputs

Tensors = tuple[torch.Tensor, ...]
# Takes the gradients of the outputs and then the arguments, and gives the first of theirs.
Backward = Callable[..., Sequence[torch.Tensor]]


class Node:
    """An operator, and how to call it through the dispatcher."""

    def __init__(self, op: Operator, name: str, dispatch: Callable[..., Any]) -> None:
        self.op, self.name, self.dispatch = op, name, dispatch
        self.signature: Signature = op._signature
        self.definition = op._definition
        self.rows_independent: bool = self.signature.entry.get("rows_independent", False)
        # A backward pass that is faster than the derived one, for so many of the first inputs.
        self.written: tuple[Backward, int] | None = None
        NODES[name] = self

    def run(self, *args: Any) -> Tensors:
        found = self.dispatch(*args)
        return (found,) if isinstance(found, torch.Tensor) else tuple(found or ())

    def gradient(self, wanted: Sequence[str]) -> "Node":
        name = f"{self.name}/{','.join(wanted)}"
        if name in NODES:
            return NODES[name]
        try:
            entry = self.definition().gradient(wanted)
            (op,) = operators_of(entry.engine(), Operator).values()
        except (ValueError, NotImplementedError) as error:
            raise NotImplementedError(f"{self.signature.name} has no gradient: {error}") from None

        def dispatch(*args: Any) -> Any:
            kinds = [a.is_tensor for a in op._signature.arguments]
            tensors = [a for a, is_tensor in zip(args, kinds, strict=True) if is_tensor]
            params = [a for a, is_tensor in zip(args, kinds, strict=True) if not is_tensor]
            return torch.ops.halyard.derivative.default(name, tensors, json.dumps(params))

        node = Node(op, name, dispatch)
        node.definition = lambda: entry
        return node

    def gradient_call(
        self, args: Sequence[Any], gradients: Sequence[Any], wanted: Sequence[int]
    ) -> tuple["Node", list[Any]]:
        """The backward pass for the arguments at these places, and its own arguments."""
        arguments = self.signature.arguments
        node = self.gradient([arguments[i].entry["name"] for i in wanted])
        named = zip(arguments + self.signature.outputs, [*args, *gradients], strict=True)
        return node, node.signature.complete((), {a.name: value for a, value in named})

    def backward(
        self, args: Sequence[Any], gradients: Sequence[Any], wanted: Sequence[int]
    ) -> dict[int, torch.Tensor]:
        if self.written and max(wanted) < self.written[1]:
            found = self.written[0](*gradients, *args)
            return {i: found[i] for i in wanted}
        node, values = self.gradient_call(args, gradients, wanted)
        found = node.apply(*values)
        return {i: g.sum_to_size(args[i].shape) for i, g in zip(wanted, found, strict=True)}

    def jvp(self, args: Sequence[Any], tangents: dict[int, torch.Tensor]) -> list[Any]:
        """The backward pass is linear in the outputs' gradients, and this is its transpose."""
        zeros = [output.zero_() for output in empty_outputs(self.op, args)]
        node, values = self.gradient_call(args, zeros, list(tangents))
        whole = zip(tangents.values(), empty_outputs(node.op, values), strict=True)
        names = [a.name for a in node.signature.arguments]
        places = [names.index(a.name) if a.is_real else -1 for a in self.signature.outputs]
        expanded = [tangent.expand(like.shape) for tangent, like in whole]
        found = node.backward(values, expanded, [i for i in places if i >= 0])
        return [found.get(i) for i in places]

    def vmap(self, count: int, dims: Sequence[Any], args: Sequence[Any]) -> Tensors:
        """The batch becomes the first of the rows if it can, and is otherwise a loop."""
        pairs = list(zip(args, dims, strict=True))
        values = [a.movedim(d, 0) if isinstance(d, int) else a for a, d in pairs]
        batched = [isinstance(d, int) for d in dims]
        given = [i for i, a in enumerate(args) if isinstance(a, torch.Tensor)]
        arguments = self.signature.arguments
        if (
            self.rows_independent
            and rows_are_plain(self.signature, args)
            and all(has_rows(arguments[i]) or not batched[i] for i in given)
        ):
            ranks = {
                i: values[i].dim() - batched[i] - (len(axes_of(arguments[i])) - 1)
                for i in given
                if has_rows(arguments[i])
            }
            for i, rank in ranks.items():
                whole = values[i] if batched[i] else values[i].expand(count, *values[i].shape)
                missing = max(ranks.values()) - rank if "broadcasts" in arguments[i].entry else 0
                values[i] = whole[(slice(None), *[None] * missing)]
            return self.apply(*values)
        calls = [
            self.apply(*(v[i] if b else v for v, b in zip(values, batched, strict=True)))
            for i in range(count)
        ]
        return tuple(map(torch.stack, zip(*calls, strict=True)))

    def apply(self, *args: Any) -> Tensors:
        return tuple(Call.apply(self, *args))


NODES: dict[str, Node] = {}


def find_node(name: str) -> Node:
    """A graph from PyTorch's cache may name a derivative that this process has not made yet."""
    parent, _, wanted = name.rpartition("/")
    return NODES[name] if name in NODES else find_node(parent).gradient(wanted.split(","))


class Call(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(*args: Any) -> Tensors:
        return tuple(args[0].run(*args[1:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
        ctx.node, *args = inputs
        tensors = [a if isinstance(a, torch.Tensor) else None for a in args]
        ctx.params = [None if isinstance(a, torch.Tensor) else a for a in args]
        ctx.integers = [None if t.is_floating_point() else t for t in output]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def arguments(ctx: Any) -> list[Any]:
        return [p if t is None else t for t, p in zip(ctx.saved_tensors, ctx.params, strict=True)]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        needed = ctx.needs_input_grad[1:]
        # The gradient of an output of integers is never read.
        given = [g if t is None else t for g, t in zip(gradients, ctx.integers, strict=True)]
        found = ctx.node.backward(
            Call.arguments(ctx), given, [i for i, n in enumerate(needed) if n]
        )
        return None, *map(found.get, range(len(needed)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        given = {i: t for i, t in enumerate(tangents) if t is not None and t.is_floating_point()}
        return tuple(ctx.node.jvp(Call.arguments(ctx), given))

    @staticmethod
    def vmap(info: Any, dims: Sequence[Any], node: Node, *args: Any) -> tuple[Tensors, int]:
        return node.vmap(info.batch_size, dims[1:], args), 0
