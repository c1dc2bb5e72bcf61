"""The CUDA driver: one stream of the primary context, which PyTorch shares."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

L2_SIZE, CAPABILITY_MAJOR, CAPABILITY_MINOR = 38, 75, 76
NON_BLOCKING = 1


class Cuda:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.create("cuDevicePrimaryCtxRetain", 0))
        self.stream = self.create("cuStreamCreate", NON_BLOCKING)
        self.events = [self.create("cuEventCreate", 0) for _ in range(2)]
        name, version = ctypes.create_string_buffer(256), c_int()
        self.call("cuDeviceGetName", name, len(name), 0)
        self.call("cuDriverGetVersion", byref(version))
        self.name, self.version = name.value.decode(), version.value
        self.l2_bytes = self.attribute(L2_SIZE)
        self.capability = 10 * self.attribute(CAPABILITY_MAJOR) + self.attribute(CAPABILITY_MINOR)

    def attribute(self, code: int) -> int:
        value = c_int()
        self.call("cuDeviceGetAttribute", byref(value), code, 0)
        return value.value

    def call(self, function: str, *arguments: Any) -> None:
        if error := self.driver[function](*arguments):
            raise RuntimeError(f"{function} failed with CUDA error {error}")

    def create(self, function: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        self.call(function, byref(made), *arguments)
        return made

    @contextmanager
    def memory(self, size: int) -> Iterator[int]:
        address = self.create("cuMemAlloc_v2", c_size_t(max(size, 1)))
        try:
            yield address.value or 0
        finally:
            self.call("cuMemFree_v2", address)

    def copy(self, to: int, source: int, size: int) -> None:
        """Between any two addresses, in the stream."""
        self.call("cuMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(size), self.stream)

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    @contextmanager
    def graph(self, work: Callable[[], object]) -> Iterator[Callable[[], None]]:
        """Captures what `work` puts in the stream, and gives a function that replays it."""
        graph = c_void_p()
        self.call("cuStreamBeginCapture_v2", self.stream, 0)
        try:
            work()
        finally:
            self.call("cuStreamEndCapture", self.stream, byref(graph))
        replay = self.create("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        try:
            yield lambda: self.call("cuGraphLaunch", replay, self.stream)
        finally:
            self.wait()
            self.call("cuGraphExecDestroy", replay)
            self.call("cuGraphDestroy", graph)

    def seconds(self, replay: Callable[[], object]) -> float:
        """By events. The replay before them hides the launch of the one between them."""
        start, end = self.events
        replay()
        self.call("cuEventRecord", start, self.stream)
        replay()
        self.call("cuEventRecord", end, self.stream)
        self.call("cuEventSynchronize", end)
        milliseconds = c_float()
        self.call("cuEventElapsedTime", byref(milliseconds), start, end)
        return milliseconds.value / 1000
