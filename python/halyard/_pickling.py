"""Pickles an operator's functions by value, so that another process can define it."""

import io
import pkgutil
from typing import Any

import cloudpickle

import halyard.dsl as dsl


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is type(dsl.rsqrt):
            return pkgutil.resolve_name, (f"{value.__module__}:{value.__qualname__}",)
        if isinstance(value, dsl.Type | dsl.Required):
            return getattr, (dsl, "T" if isinstance(value, dsl.Type) else "required")
        if isinstance(value, dsl.Encoding | dsl.Reducer) and "_arguments" in vars(value):
            return type(value), vars(value)["_arguments"]
        if isinstance(value, dsl.Encoding):
            return dsl.gguf.format, (value.name,)
        if isinstance(value, dsl.Reducer | dsl.Expr):
            name = type(value).__name__
            raise TypeError(f"this {name} cannot be saved: make it inside the operator's function")
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()
