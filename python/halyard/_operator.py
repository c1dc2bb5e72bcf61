"""Operators as Python functions."""

import functools
import inspect
import itertools
import os
import sys
import weakref
from pathlib import Path
from typing import Any, TypeVar

from halyard import _commands, _core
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

    def _definition(self) -> _core.Entry:
        return _core.Entry.find(self._signature.name)

    def _source(self) -> str | None:
        """A file for `--ops`, unless it is built in."""
        return None

    def generate(self, directory: str | os.PathLike[str], **flags: object) -> Path:
        """Writes a C library. The keywords are the flags of `halyard generate`."""
        _commands.run("generate", self._signature, self._source(), flags | {"output": directory})
        return Path(directory)

    def bench(self, /, *args: object, **kwargs: object) -> _commands.Benchmark:
        """Times a call with such arguments. Other keywords are the flags of `halyard bench`."""
        return _commands.bench(self._signature, self._source(), args, kwargs)

    def tune(self, /, *args: object, **kwargs: object) -> Path:
        """Tunes for such arguments, and returns the records. Other keywords are flags."""
        return _commands.tune(self._signature, self._source(), args, kwargs)


class UserOperator(Operator):
    """One that is not built in. Where PyTorch must see a call, it is a custom operator."""

    def __init__(self, engine: _core.Engine, index: int, signature: Signature) -> None:
        super().__init__(engine, index, signature)
        # Dynamo would make a symbol of a number.
        self._key = str(next(_keys))
        _users[self._key] = self

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        torch = sys.modules.get("torch")
        if torch is None:
            return self._call(args, kwargs)
        if not torch.compiler.is_dynamo_compiling():
            try:
                return self._call(args, kwargs)
            except (TypeError, ValueError, RuntimeError):
                # The dispatcher can deal with gradients, batches, shards and autocast.
                given = (*args, *kwargs.values())
                arrays = [
                    a for a in given if hasattr(a, "__dlpack__") or isinstance(a, _core.Packed)
                ]
                if "out" in kwargs or not arrays or not all(map(torch.is_tensor, arrays)):
                    raise
                self.__signature__.bind(*args, **kwargs)
        found = getattr(torch.ops.halyard, _custom_op_name(self._key)).default(*args, **kwargs)
        outputs = list(found) if isinstance(found, tuple) else [found]
        everything = self._signature.complete(args, kwargs) + outputs
        results = tuple(everything[i] for i in self._signature.results)
        return results[0] if len(results) == 1 else results

    def _definition(self) -> _core.Entry:
        raise NotImplementedError(f"{self.__name__} is compiled, and its definition is not here")

    def _source(self) -> str | None:
        raise NotImplementedError(f"{self.__name__} is compiled, and its definition is not here")


_keys = itertools.count()
_users: "weakref.WeakValueDictionary[str, UserOperator]" = weakref.WeakValueDictionary()


def _custom_op_name(key: str) -> str:
    from halyard.torch import custom_op

    return str(custom_op(_users[key])._schema.name.removeprefix("halyard::"))


# What torch.compiler.assume_constant_result does: Dynamo runs the function, and does not trace it.
_custom_op_name._dynamo_marked_constant = True  # type: ignore[attr-defined]

Kind = TypeVar("Kind", bound=Operator)


def operators_of(engine: _core.Engine, kind: type[Kind]) -> dict[str, Kind]:
    signatures = parse_table(engine.signatures())
    return {python_name(s.name): kind(engine, i, s) for i, s in enumerate(signatures)}


def only_operator(engine: _core.Engine) -> UserOperator:
    (operator,) = operators_of(engine, UserOperator).values()
    return operator


@functools.cache
def built_in() -> dict[str, Operator]:
    return operators_of(_core.built_in_engine(), Operator)
