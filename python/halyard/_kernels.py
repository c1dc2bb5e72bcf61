"""The names of the package that need the compiler."""

from collections.abc import Callable as _Callable
from collections.abc import Mapping as _Mapping
from typing import Any as _Any

from halyard import _core
from halyard._built_in import *  # noqa: F403
from halyard._check import check as check
from halyard._commands import Benchmark as Benchmark
from halyard._core import Loops as Loops
from halyard._core import Packed as Packed
from halyard._core import Schedule as Schedule
from halyard._core import Size as Size
from halyard._core import StageLoops as StageLoops
from halyard._define import Definition as Definition
from halyard._define import operator as operator
from halyard._kinds import set_num_threads as set_num_threads
from halyard._library import Library as Library
from halyard._library import load as load
from halyard._operator import Operator as Operator


def customize(
    name: str | _Callable[..., object],
    *,
    dtype: object = "f32",
    target: str = "cpu",
    isa: str = "",
    variant: _Mapping[str, object] | None = None,
    knobs: _Mapping[str, int] | None = None,
) -> Schedule:
    """An empty schedule for an operator, or a built-in one's name. NumPy's types will do too."""

    def word(value: object) -> str:
        return str(getattr(value, "__name__", value))

    settings = {key: word(value) for key, value in (variant or {}).items()}
    entry = name._definition() if isinstance(name, Operator) else _core.Entry.find(str(name))
    return entry.customize(word(dtype), target, isa, settings, dict(knobs or {}))


def pack(operator: _Callable[..., object], /, *args: object, **kwargs: object) -> _Any:
    """Lays out an operator's weights for their device, given the arguments of a call.

    Pass the result in their place from then on. Several constants give a tuple.
    """
    if not isinstance(operator, Operator):
        raise TypeError(f"{operator!r} is not an operator such as halyard.linear")
    packed = operator._pack(*args, **kwargs)
    return packed[0] if len(packed) == 1 else tuple(packed)
