"""Operators that are defined in Python."""

import functools
import inspect
import pickle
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
            self._schedules[target] = function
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
    return Definition(algorithm, name or algorithm.__name__, {})
