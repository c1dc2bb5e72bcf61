"""Transformer and diffusion operators for NumPy arrays and PyTorch tensors."""

import importlib as _importlib
import typing as _typing
from pathlib import Path as _Path

from halyard._model import Model as Model
from halyard._model import compile as compile

if _typing.TYPE_CHECKING:
    from halyard._kernels import *  # noqa: F403
else:
    # The other names load the compiler, which costs 45 MB that a compiled model has no use for.
    def __dir__() -> list[str]:
        kernels = vars(_importlib.import_module("halyard._kernels"))
        globals().update({name: value for name, value in kernels.items() if name[0] != "_"})
        return list(globals())

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return [name for name in __dir__() if name[0] != "_"]
        if name[0] == "_" or name not in __dir__():
            raise AttributeError(f"module 'halyard' has no attribute {name!r}")
        return globals()[name]


def cmake_dir() -> str:
    """What to set Halyard_DIR to, for find_package(Halyard)."""
    return str(_Path(__file__).parent / "lib" / "cmake" / "Halyard")
