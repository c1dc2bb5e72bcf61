"""Libraries from `halyard generate --shared`."""

import os
from pathlib import Path

from halyard import _core
from halyard._operator import Operator, UserOperator, operators_of


class Library:
    """Has an attribute for each of a library's operators."""

    def __init__(self, file: Path) -> None:
        self._file = file
        # By descriptor, since the loader would answer a path with what it once found there. The
        # library is never unloaded, and so its descriptor is never closed.
        descriptor = os.open(file, os.O_RDONLY)
        self._identity = os.fstat(descriptor)
        name = file.name.removeprefix("lib").removesuffix(".so")
        engine = _core.open_library(f"/proc/self/fd/{descriptor}", name)
        self._operators = operators_of(engine, UserOperator)
        vars(self).update(self._operators)

    def __getattr__(self, name: str) -> Operator:
        raise AttributeError(f"{self!r} has no operator {name!r}")

    def __repr__(self) -> str:
        operators = ", ".join(vars(self).get("_operators", []))
        return f"<halyard library {vars(self).get('_file')}: {operators}>"


_loaded: dict[Path, Library] = {}


def load(path: str | os.PathLike[str]) -> Library:
    """Loads libNAME.so, or the one such file in a directory, as it is now."""
    file = Path(path).absolute()
    if file.is_dir():
        found = sorted(file.glob("lib*.so"))
        if not found:
            raise FileNotFoundError(f"{path} has no lib*.so: generate it with --shared")
        if len(found) > 1:
            names = ", ".join(f.name for f in found)
            raise ValueError(f"{path} has several libraries, so name one: {names}")
        file = found[0]
    if file not in _loaded or not os.path.samestat(_loaded[file]._identity, file.stat()):
        _loaded[file] = Library(file)
    return _loaded[file]
