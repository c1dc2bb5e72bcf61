"""Compiled models."""

import collections
import json
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halyard import _runner
from halyard._process import run_program

_KINDS = {"f": "float", "i": "int", "u": "uint"}
# Where a run computes a size, this much room is tried first.
_FIRST_BOUND = 16
_POOLED_BYTES = 1 << 20


def _numpy_type(name: str) -> Any:
    import numpy as np

    if name == "bf16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name if name == "bool" else _KINDS[name[0]] + name[1:])


@dataclass(frozen=True)
class Port:
    """An input or an output. A size that is not fixed is an expression, such as "past + 1"."""

    dtype: Any
    shape: tuple[int | str, ...]


class _Pool:
    """Reuses the memory of a large output once the caller has let go of it.

    malloc would give it back to the system, and page faults can cost more than the model does.
    """

    def __init__(self) -> None:
        self._spare: collections.deque[Any] = collections.deque(maxlen=2)

    def empty(self, shape: list[int], dtype: Any) -> Any:
        import numpy as np

        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < _POOLED_BYTES:
            return np.empty(shape, dtype)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = b""
        if not size <= len(memory) <= 2 * size:
            memory = np.empty(size, np.uint8).data
        # Every view of the result keeps this array alive.
        owner = np.frombuffer(memory, dtype, count)
        weakref.finalize(owner, self._spare.append, memory)
        return owner.reshape(shape)


class _Caches:
    """Gives a decoder's keys and values spare room, so that the next token is appended in place.

    That changes no element which the caller can see: only the newest view of a buffer is extended.
    """

    def __init__(self) -> None:
        self._newest: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def is_view(self, array: Any) -> bool:
        return self._newest.get(id(array)) is array

    def extend(self, past: Any, shape: list[int], axis: int) -> Any:
        import numpy as np

        with self._lock:
            buffer = past.base if self._newest.pop(id(past), None) is past else None
        room = [*shape[:axis], shape[axis] * 3 // 2 + 16, *shape[axis + 1 :]]
        if buffer is not None:
            room[axis] = max(buffer.shape[axis], shape[axis])
        if buffer is None or list(buffer.shape) != room or shape[axis] <= past.shape[axis]:
            room[axis] = shape[axis] * 3 // 2 + 16
            buffer = np.empty(room, past.dtype)
        return buffer[(slice(None),) * axis + (slice(shape[axis]),)]

    def publish(self, present: Any) -> None:
        self._newest[id(present)] = present


class Model:
    """What `halyard compile --shared` has written to a directory.

    Call it with its inputs by name. It gives a dict of NumPy arrays, by name too.
    """

    def __init__(
        self, directory: str | os.PathLike[str], *, name: str | None = None, threads: int = 0
    ) -> None:
        found = sorted(Path(directory).glob(f"lib{name or '*'}.so"))
        if not found:
            raise FileNotFoundError(
                f"{directory} has no lib{name or '*'}.so: compile the model with --shared"
            )
        if len(found) > 1:
            names = ", ".join(f.stem.removeprefix("lib") for f in found)
            raise ValueError(f"{directory} has several libraries, so pass one as name=: {names}")
        file, name = found[0], found[0].stem.removeprefix("lib")
        # By descriptor, since the loader would answer a path with what it once found there.
        library = f"/proc/self/fd/{os.open(file, os.O_RDONLY)}"
        self._model = _runner.Model(
            library, name, str(file.with_name(f"{name}.safetensors")), threads
        )
        signature = json.loads(self._model.signature())
        self.inputs, self.outputs = (
            {p["name"]: Port(_numpy_type(p["dtype"]), tuple(p["shape"])) for p in signature[side]}
            for side in ("inputs", "outputs")
        )
        on_cpu = signature["target"] == "cpu"
        self._extends = [port.get("extends") if on_cpu else None for port in signature["outputs"]]
        self._bound = _FIRST_BOUND if signature["needs_bound"] else 0
        self._caches, self._pools = _Caches(), [_Pool() for _ in self.outputs]

    def __repr__(self) -> str:
        return f"<halyard model ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)})>"

    def _arrays(self, given: Mapping[str, Any]) -> list[Any]:
        import numpy as np

        if given.keys() != self.inputs.keys():
            unknown = [name for name in given if name not in self.inputs]
            missing = [name for name in self.inputs if name not in given]
            fault = f"has no input {unknown[0]!r}" if unknown else f"needs the input {missing[0]!r}"
            raise TypeError(f"the model {fault}; its inputs are {', '.join(self.inputs)}")
        arrays = []
        for name, port in self.inputs.items():
            array = np.asarray(given[name])
            if array.dtype != port.dtype:
                # Python's own numbers have no width, but a real is never cut to a whole number.
                rule: Any = "safe" if hasattr(given[name], "dtype") else "same_kind"
                if array.size > 0 and not np.can_cast(array.dtype, port.dtype, rule):
                    raise TypeError(f"input {name!r} is of {array.dtype}, expected {port.dtype}")
                array = np.asarray(given[name], port.dtype)
            is_ready = array.flags.c_contiguous or self._caches.is_view(array)
            arrays.append(array if is_ready else np.ascontiguousarray(array))
        return arrays

    def __call__(self, given: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        inputs, bound, shapes = self._arrays({**(given or {}), **named}), self._bound, None
        while shapes is None:
            outputs = [
                self._caches.extend(inputs[cache["input"]], shape, cache["axis"])
                if cache and len(shape) > cache["axis"]
                else pool.empty(shape, port.dtype)
                for port, cache, pool, shape in zip(
                    self.outputs.values(),
                    self._extends,
                    self._pools,
                    self._model.shapes(inputs, bound),
                    strict=True,
                )
            ]
            shapes, needed = self._model.run(inputs, outputs, bound)
            bound = needed if shapes is not None else needed * 3 // 2
        self._bound = bound
        for i, (array, shape) in enumerate(zip(outputs, shapes, strict=True)):
            if list(array.shape) != shape:
                outputs[i] = array.reshape(-1)[: math.prod(shape)].reshape(shape).copy()
            elif self._extends[i]:
                self._caches.publish(array)
        return dict(zip(self.outputs, outputs, strict=True))


def compile(
    path: str | os.PathLike[str],
    *,
    target: str = "cpu",
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    bounds: Mapping[str, int] | None = None,
    outputs: Sequence[str] = (),
    threads: int = 0,
    directory: str | os.PathLike[str] | None = None,
) -> Model:
    """Compiles an ONNX file for this machine, and loads it.

    The options are those of `halyard compile`. With a directory, the library is kept there, and
    `Model(directory)` loads it again.
    """
    flags = [f"--target={target}", "--shared", "--quiet"]
    flags += ["--isa=native"] if target.lower() == "cpu" else []
    for flag, sizes in (("dim", dims), ("bound", bounds)):
        flags += [f"--{flag}={name}={size}" for name, size in (sizes or {}).items()]
    flags += [f"--shape={k}={','.join(map(str, shape))}" for k, shape in (shapes or {}).items()]
    flags += [f"--outputs={name}" for name in ([outputs] if isinstance(outputs, str) else outputs)]
    with tempfile.TemporaryDirectory() as scratch:
        place = os.path.abspath(scratch if directory is None else directory)
        run_program(["compile", os.path.abspath(path), "-o", place, *flags], f"compiling {path}")
        return Model(place, threads=threads)
