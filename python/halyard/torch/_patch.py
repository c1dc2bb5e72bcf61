"""Swaps the operators into a Transformers model."""

import functools
import types
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from halyard.torch._norms import is_norm, norm_forward, norm_settings
from halyard.torch._rotary import is_rotary, rotary_forward

Model = TypeVar("Model", bound=torch.nn.Module)


def revive(*arguments: Any) -> Any:
    return object.__new__(subclass(*arguments))  # type: ignore[arg-type]


@functools.cache
def subclass(make_forward: Callable[..., Any], original: type, *settings: Any) -> type | None:
    """Transformers finds some modules by their class's name, so pickle must make ours again."""
    arguments = (make_forward, original, *settings)
    members = {
        "forward": make_forward(original, *settings),
        "_halyard": True,
        "__module__": original.__module__,
        "__reduce_ex__": lambda self, _: (revive, arguments, self.__getstate__()),
    }
    return type(original.__name__, (original,), members) if members["forward"] else None


def replacement(module: Any) -> type | None:
    if not is_norm(module):
        return subclass(rotary_forward, module.__class__)
    settings = norm_settings(module)
    return subclass(norm_forward, module.__class__, *settings) if settings else None


def swap(module: Any) -> bool:
    # A hook, such as device_map's, replaces the instance's forward and keeps the class's aside.
    own = types.MethodType(type(module).forward, module)
    kept = [k for k, v in vars(module).items() if isinstance(v, types.MethodType) and v == own]
    found = replacement(module) if kept or "forward" not in vars(module) else None
    if found:
        module.__class__ = found
        vars(module).update(dict.fromkeys(kept, types.MethodType(type(module).forward, module)))
    return found is not None


def patch(model: Model) -> Model:
    """Makes this model's RMSNorms and rotary embeddings call Halyard, and returns it.

    Its parameters, and other models of its class, stay as they are. A warning names the modules
    that are left alone because they compute something else.
    """
    left: dict[str, list[str]] = {}
    for name, module in model.named_modules():
        wanted = not hasattr(module, "_halyard") and (is_norm(module) or is_rotary(module))
        if wanted and not swap(module):
            left.setdefault(type(module).__name__, []).append(name or "the model")
    names = "; ".join(f"{kind} ({', '.join(modules)})" for kind, modules in left.items())
    notice = f"these compute something else, and are left alone: {names}"
    if not any(hasattr(module, "_halyard") for module in model.modules()):
        fault = f"{type(model).__name__} has no RMSNorm or rotary embedding like Llama's"
        raise ValueError(f"{fault}; {notice}" if left else fault)
    if left:
        warnings.warn(f"halyard.torch.patch: {notice}", stacklevel=2)
    return model
