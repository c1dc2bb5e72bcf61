"""GGUF's formats, against the `gguf` package, and packed weights."""

import ctypes
import inspect
import mmap

import gguf
import halyard
import numpy as np
import pytest
import torch

from tests.python.cases import assert_close, case, decoded

FORMATS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", "mxfp4"]
FORMATS += ["q2_k", "q3_k", "iq4_nl", "iq4_xs"]


def before_a_guard_page(array):
    size = -(-array.size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(memory[size:].ctypes, mmap.PAGESIZE, 0) == 0
    placed = memory[size - array.size : size].reshape(array.shape)
    placed[...] = array
    return torch.from_numpy(placed)


def random_weights(format, rows, depth):
    """Random bytes. Of those blocks, it takes the ones whose values are of a like size."""
    values, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format.upper()]]
    count = rows * depth // values
    blocks = np.random.default_rng(0).integers(0, 256, (count * 60, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = decoded(torch.from_numpy(blocks), format).abs().amax(-1).numpy()
    return before_a_guard_page(blocks[(largest > 1) & (largest < 256)][:count].reshape(rows, -1))


def test_every_format_is_tested():
    assert f"format: {', '.join(FORMATS)};" in inspect.getdoc(halyard.linear_quantized)


@pytest.mark.parametrize("format", FORMATS)
def test_a_format_is_decoded_as_the_gguf_package_does(format):
    weight = random_weights(format, 37, 768)
    expected = decoded(weight, format)
    found = halyard.embedding_quantized(weight, torch.arange(37), format=format)
    assert ((found - expected).abs() <= 2**-23 * expected.abs().amax(-1, keepdim=True)).all()

    # Each 32 values of x reach 127, so rounding them to 8 bits changes nothing.
    x = torch.randint(-127, 128, (19, 768), generator=torch.Generator().manual_seed(0)).float()
    x[:, ::32] = 127
    params = {"format": format, "arithmetic": ("int8", "float")[FORMATS.index(format) % 2]}
    packed = halyard.pack(halyard.linear_quantized, x, weight, **params)
    assert_close(halyard.linear_quantized(x, packed, **params), x.double() @ expected.T)


@pytest.mark.parametrize(
    "name", ["linear", "conv2d", "linear_quantized", "linear_experts_quantized"]
)
def test_packed_weights_need_nothing_of_the_original(name):
    (x, weight, *rest), params, expected = case(name)
    operator, weight = getattr(halyard, name), weight.clone()
    packed = halyard.pack(operator, x, weight, *rest, **params)
    weight.zero_()
    assert_close(operator(x, packed, *rest, **params), expected)
    assert_close(
        operator(x[:1], packed, *(r[:1] if r.dim() > 1 else r for r in rest), **params),
        expected[:1],
    )


X, WEIGHT = torch.ones(2, 64), torch.zeros(3, 36, dtype=torch.uint8)


def packed():
    return halyard.pack(halyard.linear_quantized, X, WEIGHT, format="q4_0")


@pytest.mark.parametrize(("call", "error", "message"), [
    (lambda: halyard.linear_quantized(X, WEIGHT), ValueError, "format must be set"),
    (lambda: halyard.linear_quantized(X, WEIGHT, format="iq2_xs"), ValueError, "iq2_xs"),
    (lambda: halyard.linear_quantized(X, WEIGHT, format="q8_0"), ValueError, "weight has shape"),
    (lambda: halyard.linear_quantized(X[:, :40], WEIGHT, format="q4_0"), ValueError, "weight"),
    (lambda: halyard.linear_quantized(X, packed(), format="iq4_nl"), ValueError, "packed"),
    (lambda: halyard.linear_quantized(packed(), WEIGHT, format="q4_0"), TypeError, "x"),
    (lambda: halyard.pack(halyard.relu, X), ValueError, "relu"),
    (lambda: halyard.pack(print), TypeError, "is not an operator"),
])  # fmt: skip
def test_a_fault_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
