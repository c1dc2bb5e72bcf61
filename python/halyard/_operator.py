"""Operators as Python functions."""

import functools
import inspect

from halyard import _core
from halyard._signature import Signature, parse_table, python_name


class Operator(_core.Function):
    """Takes the inputs, the parameters and `out`, and returns what it has written."""

    def __init__(self, engine: _core.Engine, index: int, signature: Signature) -> None:
        super().__init__(engine, index, signature)
        self._signature = signature
        self.__name__ = self.__qualname__ = python_name(signature.name)
        self.__doc__ = signature.doc
        new = inspect.Parameter
        parameters = [
            new(
                a.name, new.POSITIONAL_OR_KEYWORD, default=new.empty if a.is_required else a.default
            )
            for a in signature.arguments
        ]
        if signature.outputs:
            parameters.append(new("out", new.KEYWORD_ONLY, default=None))
        self.__signature__ = inspect.Signature(parameters)

    def __repr__(self) -> str:
        return f"<halyard operator {self.__name__}{self.__signature__}>"


def operators_of(engine: _core.Engine) -> dict[str, Operator]:
    signatures = parse_table(engine.signatures())
    return {python_name(s.name): Operator(engine, i, s) for i, s in enumerate(signatures)}


def only_operator(engine: _core.Engine) -> Operator:
    (operator,) = operators_of(engine).values()
    return operator


@functools.cache
def built_in() -> dict[str, Operator]:
    return operators_of(_core.built_in_engine())
