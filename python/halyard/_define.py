"""Operators that are defined in Python."""

import functools
import inspect
import pickle
import types
from collections.abc import Callable
from typing import Any, TypeVar

import halyard.dsl as dsl
from halyard import _core
from halyard._operator import UserOperator
from halyard._signature import parse_table

Algorithm = Callable[[dsl.Op], object]
Scheduler = Callable[[_core.Schedule], object]
AnyScheduler = TypeVar("AnyScheduler", bound=Scheduler)


def define(algorithm: Algorithm, op: dsl.Op) -> None:
    paragraphs = (inspect.getdoc(algorithm) or "").split("\n\n")
    op.describe("\n".join(" ".join(paragraph.split()) for paragraph in paragraphs))
    dsl._run(algorithm, op)


class Globals(dict[str, Any]):
    """A copy of a module's names, behind which lie those that it defines later."""

    def __init__(self, live: dict[str, Any]) -> None:
        super().__init__(live)
        self.live = live

    def __missing__(self, name: str) -> Any:
        return self.live[name]


def frozen(function: Callable[..., Any]) -> Callable[..., Any]:
    """It runs again for each kernel, and must then see the variables that it does now."""
    if not inspect.isfunction(function):
        return function
    cells = []
    for cell in function.__closure__ or ():
        try:
            cells.append(types.CellType(cell.cell_contents))
        except ValueError:  # it has no value yet
            cells.append(cell)
    names = Globals(function.__globals__)
    copy = types.FunctionType(function.__code__, names, None, function.__defaults__, tuple(cells))
    copy.__kwdefaults__, copy.__doc__ = function.__kwdefaults__, function.__doc__
    return copy


class Definition(UserOperator):
    """What `halyard.operator` makes of a function, which stays as `algorithm`."""

    def __init__(self, algorithm: Algorithm, name: str, schedules: dict[str, Scheduler]) -> None:
        self.algorithm, self._name, self._schedules = algorithm, name, schedules
        self._engines = [self._definition().engine()]
        super().__init__(self._engines[0], 0, *parse_table(self._engines[0].signatures()))

    def schedule(self, target: str) -> Callable[[AnyScheduler], AnyScheduler]:
        """A decorator, for the function that schedules it on the "cpu" or on a "gpu"."""
        if target not in ("cpu", "gpu"):
            raise ValueError(f'a schedule is for the "cpu" or a "gpu", and this is for {target!r}')

        def attach(function: AnyScheduler) -> AnyScheduler:
            self._schedules[target] = frozen(function)
            self._engines.append(self._definition().engine())
            self._use(self._engines[-1])
            return function

        return attach

    def __reduce__(self) -> tuple[Any, ...]:
        # Its function cannot be found by its name, which now stands for this.
        from halyard._pickling import dumps

        return restore, (dumps((self.algorithm, self._name, self._schedules)),)

    def _definition(self) -> _core.Entry:
        algorithm = functools.partial(define, self.algorithm)
        return _core.Entry(self._name, algorithm, *map(self._schedules.get, ("cpu", "gpu")))

    def _source(self) -> str:
        return f"import pickle\nop = pickle.loads({pickle.dumps(self)!r})\n"


def restore(pickled: bytes) -> Definition:
    return Definition(*pickle.loads(pickled))


def operator(algorithm: Algorithm, /, *, name: str | None = None) -> Definition:
    """Makes an operator of a function that declares its signature and assigns to its stages."""
    return Definition(frozen(algorithm), name or algorithm.__name__, {})
