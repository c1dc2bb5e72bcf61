"""Arrays on CUDA, with stand-ins for the frameworks, which would need a GPU."""

import contextlib
import ctypes
import sys
from types import SimpleNamespace

import halyard
import numpy as np
import pytest

from tests.python.cases import assert_close, case
from tests.support.machine import need


def call(name, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0, name


def made_by(name, *arguments):
    call(name, ctypes.byref(handle := ctypes.c_void_p()), *arguments)
    return handle


@pytest.fixture(autouse=True)
def context():
    need("cuda")
    call("cuCtxSetCurrent", context := made_by("cuDevicePrimaryCtxRetain", 0))
    return context


@pytest.fixture
def stream(context):
    return made_by("cuStreamCreate", 1)


class OnCuda:
    """As little of a framework's array as DLPack needs. It notes the streams that it is told of."""

    def __init__(self, host):
        self.host, self.streams = np.array(host), set()
        self.size = ctypes.c_size_t(self.host.nbytes)
        self.address = made_by("cuMemAlloc_v2", self.size)
        call("cuMemcpyHtoD_v2", self.address, self.host.ctypes, self.size)

    def numpy(self, stream=None):
        """This waits for one stream only."""
        call("cuMemcpyDtoHAsync_v2", self.host.ctypes, self.address, self.size, stream)
        call("cuStreamSynchronize", stream)
        return self.host

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None, **_):
        self.streams.add(stream)
        capsule, pointer = self.host.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        tensor = (ctypes.c_uint64 * 2).from_address(pointer(capsule, b"dltensor"))
        tensor[:] = self.address.value, 2  # the data, and kDLCUDA
        return capsule


def with_namespace(device=None):
    """A type of arrays that follows the array API."""

    class Array(OnCuda):
        def __array_namespace__(self):
            def empty(shape, dtype, device):
                return Array(np.zeros(shape, dtype))

            return SimpleNamespace(float32="f4", uint8="u1", empty=empty)

    Array.device = device
    return Array


@pytest.fixture
def cupy(monkeypatch, stream):
    class Array(OnCuda):
        device = contextlib.nullcontext()

    module = SimpleNamespace(
        ndarray=Array,
        empty=lambda shape, dtype: Array(np.zeros(shape, dtype)),
        cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=stream.value)),
    )
    monkeypatch.setitem(sys.modules, "cupy", module)
    return Array


def backward_of_rmsnorm(array_type, stream, read_on):
    """It needs a workspace."""
    tensors, _, expected = case("rmsnorm_bwd")
    arrays = [array_type(t.numpy()) for t in tensors]
    results = halyard.rmsnorm_bwd(*arrays)
    assert_close(tuple(a.numpy(read_on) for a in results), expected)
    assert all(a.streams == {stream} for a in (*arrays, *results))


def test_cupy_runs_on_its_current_stream(cupy, stream):
    backward_of_rmsnorm(cupy, stream.value, stream)


def test_a_call_on_cupys_stream_can_be_captured(cupy, stream):
    x, y = cupy(np.arange(-4, 4, dtype="f4")), cupy(np.zeros(8, "f4"))
    halyard.relu(x)
    call("cuStreamBeginCapture_v2", stream, 0)
    halyard.relu(x, out=y)
    call("cuStreamEndCapture", stream, ctypes.byref(graph := ctypes.c_void_p()))
    assert not y.numpy(stream).any()
    call("cuGraphLaunch", made_by("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64()), stream)
    assert y.numpy(stream).tolist() == [0, 0, 0, 0, 0, 1, 2, 3]


def test_jax_runs_on_its_stream_and_the_call_waits(monkeypatch, stream):
    array = with_namespace(
        SimpleNamespace(get_stream_for_external_ready_events=lambda: stream.value)
    )
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(Array=array))
    backward_of_rmsnorm(array, stream.value, made_by("cuStreamCreate", 1))


def test_any_other_array_runs_on_the_default_stream(stream):
    backward_of_rmsnorm(with_namespace(), 1, stream)


def test_the_default_stream_needs_no_current_context(context):
    x, y = OnCuda(np.arange(-1, 2, dtype="f4")), OnCuda(np.zeros(3, "f4"))
    call("cuCtxSetCurrent", None)
    halyard.relu(x, out=y)
    call("cuCtxSetCurrent", context)
    assert y.numpy().tolist() == [0, 0, 1]


def test_another_frameworks_array_is_made_ready_on_the_first_ones_stream(cupy, stream):
    a, b, y = cupy(np.ones(4, "f4")), OnCuda(np.ones(4, "f4")), OnCuda(np.zeros(4, "f4"))
    halyard.add(a, b, out=y)
    assert b.streams == y.streams == {stream.value}
    assert y.numpy(made_by("cuStreamCreate", 1)).tolist() == [2] * 4


def test_weights_are_packed_on_their_device(cupy, stream):
    tensors, params, expected = case("linear_quantized")
    x, weight, *rest = (cupy(t.numpy()) for t in tensors)
    packed = halyard.pack(halyard.linear_quantized, x, weight, *rest, **params)
    call("cuMemFree_v2", weight.address)
    assert_close(halyard.linear_quantized(x, packed, *rest, **params).numpy(stream), expected)
    with pytest.raises(ValueError, match="device"):
        halyard.linear_quantized(tensors[0].numpy(), packed, **params)
