"""What DLPack leaves to each framework: making arrays, and whose threads or stream to use."""

import contextlib
import ctypes
import operator
import sys
from pathlib import Path
from typing import Any

_threads = 0
# DLPack's device types for CUDA, and its name for the default stream.
_CUDA_DEVICES = (2, 13)
_DEFAULT_STREAM = 1


def set_num_threads(count: int) -> None:
    """Caps a call's threads; 0 is one for each CPU. PyTorch's tensors follow PyTorch's setting."""
    global _threads
    if not 0 <= operator.index(count) < 2**31:
        raise ValueError(f"the number of threads is {count}")
    _threads = operator.index(count)


class Kind:
    """Any array with __dlpack__. On CUDA, work goes to the default stream."""

    parallel_for = 0  # the address of a function like torch_parallel_for
    may_copy = True  # in __dlpack__, unless it is told not to
    waits = True  # the framework would read or free an array without regard to stream()

    def admit(self, array: Any, title: str, written: bool) -> Any:
        """Raises if the array will not do. Returns None, or the bits of an array of bfloat16."""

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        if not hasattr(like, "__array_namespace__"):
            raise TypeError(f"cannot make an array of the type {type(like).__name__}: give out=")
        arrays = like.__array_namespace__()
        return arrays.empty(shape, dtype=getattr(arrays, dtype), device=like.device)

    def threads(self) -> int:
        return _threads

    def stream(self, like: Any) -> int:
        return 0

    def stream_for(self, like: Any, array: Any) -> int | None:
        """What to tell another array's __dlpack__, so that it is ready on the stream of this."""
        for each in (like, array):
            device = getattr(each, "__dlpack_device__", None)
            if device is None or device()[0] not in _CUDA_DEVICES:
                return None
        return self.stream(like) or _DEFAULT_STREAM


class NumPy(Kind):
    """Its bfloat16 is that of ml_dtypes, which DLPack does not export."""

    may_copy = False

    def __init__(self) -> None:
        import numpy

        self.numpy = numpy

    def admit(self, array: Any, title: str, written: bool) -> Any:
        dtype = array.dtype
        if type(array) is not self.numpy.ndarray and hasattr(array, "mask"):
            raise TypeError(f"{title} is a masked array: call filled()")
        if dtype.kind == "V" and dtype.name == "bfloat16":
            return array.view("uint16")
        if dtype.kind not in "fiub" or not dtype.isnative:
            raise TypeError(f"{title} has type {dtype}, which no operator takes")
        return None

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return self.numpy.empty(shape, dtype)


def has_tangent(tensor: Any) -> bool:
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


class Torch(Kind):
    """Work goes to PyTorch's own threads, which would spin against any others."""

    waits = False

    def __init__(self) -> None:
        import torch

        self.torch = torch
        self.forward_ad = torch.autograd.forward_ad
        self.modes = torch.utils._python_dispatch
        self.touch = torch.autograd.graph.increment_version
        library = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
        with contextlib.suppress(OSError, AttributeError):
            function = ctypes.CDLL(str(library)).torch_parallel_for
            self.parallel_for = ctypes.cast(function, ctypes.c_void_p).value or 0

    def admit(self, array: Any, title: str, written: bool) -> None:
        if array.requires_grad and self.torch.is_grad_enabled():
            raise ValueError(f"{title} requires a gradient: use halyard.torch, or torch.no_grad()")
        if array.is_neg():
            raise ValueError(f"{title} is a negated view: call resolve_neg()")
        if self.forward_ad._current_level >= 0 and has_tangent(array):
            raise ValueError(f"{title} has a tangent, and Halyard has no forward-mode derivatives")
        if written:
            if self.is_tracing():
                raise RuntimeError(f"{title}: a tracer cannot see this call: use halyard.torch")
            self.touch(array)

    def is_tracing(self) -> bool:
        if self.modes._is_in_torch_dispatch_mode:
            from torch.fx.experimental.proxy_tensor import get_proxy_mode

            if get_proxy_mode():
                return True
        return bool(self.torch._C._is_tracing())

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, dtype), device=like.device)

    def threads(self) -> int:
        return int(self.torch.get_num_threads())

    def stream(self, like: Any) -> int:
        return int(self.torch.cuda.current_stream(like.device).cuda_stream)


class CuPy(Kind):
    waits = False

    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        with like.device:
            return self.cupy.empty(shape, dtype)

    def stream(self, like: Any) -> int:
        with like.device:
            return int(self.cupy.cuda.get_current_stream().ptr)


class Jax(Kind):
    """It has a stream for other libraries, but neither waits for it nor keeps arrays for it."""

    def stream(self, like: Any) -> int:
        return int(like.device.get_stream_for_external_ready_events())


def kind_of(array_type: type) -> Kind:
    """An operator that is given no tensor at all asks about None, and returns NumPy's arrays."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and issubclass(array_type, torch.Tensor):
        return Torch()
    cupy, jax = sys.modules.get("cupy"), sys.modules.get("jax")
    if cupy and issubclass(array_type, cupy.ndarray):
        return CuPy()
    if jax and issubclass(array_type, jax.Array):
        return Jax()
    if array_type is type(None) or (numpy and issubclass(array_type, numpy.ndarray)):
        return NumPy()
    return Kind()
