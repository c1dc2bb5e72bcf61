"""Calls that the CPU's runtime reshapes, or stages in tiles: right, and with the usual bits."""

import random

import halyard
import pytest
import torch

from tests.python.cases import assert_close, rms

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
WIDTHS = (1, 2, 3, 10, 16, 17, 31, 33, 65, 1025)


def draws(count):
    for seed in range(count):
        torch.manual_seed(seed)
        yield random.Random(seed)


def scattered(draw, shape, dtype):
    """With its axes in any order in memory, and perhaps with gaps."""
    order = draw.sample(range(len(shape)), len(shape))
    step = draw.choice((1, 1, 2))
    whole = torch.randn([shape[i] * step for i in order]).to(dtype)
    return whole[(slice(None, None, step),) * len(shape)].movedim(tuple(range(len(shape))), order)


@DTYPES
def test_short_long_and_broadcast_rows_add_up_exactly(dtype):
    for draw in draws(150):
        width = draw.choice((*WIDTHS, 8192, 8193, 50257))
        shape = (draw.choice((1, 2, 5)), max(draw.choice((1, 3000, 70000)) // width, 1), width)
        margin = draw.choice((0, 0, 3))
        a = torch.randn(*shape[:2], width + margin).to(dtype)[..., margin:]
        b = torch.randn([n if draw.random() < 0.7 else 1 for n in shape]).to(dtype)
        expected, before = (a.double() + b.double()).float().to(dtype), a._base.clone()
        assert torch.equal(halyard.add(a, b), expected), (shape, b.shape)
        assert torch.equal(halyard.add(a, b, out=a), expected), (shape, b.shape)
        assert torch.equal(a._base[..., :margin], before[..., :margin])


@DTYPES
def test_a_norm_along_any_axis_has_the_bits_of_one_along_the_last(dtype):
    for draw in draws(100):
        shape = [draw.choice((1, 3, 16, 70)), draw.choice((2, 33)), draw.choice(WIDTHS)]
        draw.shuffle(shape)
        x, dim = scattered(draw, shape, dtype), draw.randrange(3)
        weight = torch.randn(shape[dim]).to(dtype)
        usual = halyard.rmsnorm(x.movedim(dim, -1).contiguous(), weight).movedim(-1, dim)
        assert_close(usual, rms(x.double(), weight.double(), dim=dim))
        assert torch.equal(halyard.rmsnorm(x, weight, dim=dim), usual), (shape, x.stride(), dim)
        assert torch.equal(halyard.rmsnorm(x, weight, dim=dim, out=x), usual)


@DTYPES
@pytest.mark.parametrize("width", [32767, 32768, 151936])
def test_a_long_row_has_the_same_bits_alone_and_in_a_batch(dtype, width):
    torch.manual_seed(width)
    x, weight = (3 * torch.randn(9, width) + 1).to(dtype), torch.randn(width).to(dtype)
    x64, weight64 = x.double(), weight.double()
    for call, expected in (
        (lambda x: halyard.rmsnorm(x, weight), rms(x64, weight64)),
        (
            lambda x: halyard.layernorm(x, weight, weight, eps=1e-5),
            torch.layer_norm(x64, [width], weight64, weight64, 1e-5),
        ),
        (halyard.softmax, x64.softmax(-1)),
        (halyard.log_softmax, x64.log_softmax(-1)),
    ):
        batch = call(x)
        assert_close(batch, expected)
        assert torch.equal(call(x[4]), batch[4])
        assert torch.equal(call(x[:3]), batch[:3])


@DTYPES
@pytest.mark.parametrize("width", [1, 2, 3, 7, 10, 16, 17, 48, 65, 96])
def test_a_short_row_has_the_same_bits_alone_and_in_a_batch(dtype, width):
    torch.manual_seed(width)
    x, weight = (3 * torch.randn(3001, width) + 1).to(dtype), torch.randn(width).to(dtype)
    x64, weight64 = x.double(), weight.double()
    for call, expected in (
        (lambda x, y: halyard.rmsnorm(x, weight, out=y), rms(x64, weight64)),
        (
            lambda x, y: halyard.layernorm(x, weight, weight, eps=1e-5, out=y),
            torch.layer_norm(x64, [width], weight64, weight64, 1e-5),
        ),
        (lambda x, y: halyard.softmax(x, out=y), x64.softmax(-1)),
        (lambda x, y: halyard.log_softmax(x, out=y), x64.log_softmax(-1)),
    ):
        memory = torch.full((3002, width), 7, dtype=dtype)
        batch = call(x, memory[:-1])
        assert_close(batch, expected)
        assert (memory[-1] == 7).all()
        assert torch.equal(call(x[-31:], None), batch[-31:])
        assert torch.equal(call(x[::2], None), batch[::2])
        both = x.clone()
        assert torch.equal(call(both, both), batch)


@DTYPES
def test_a_copy_is_exact_between_any_strides(dtype):
    for draw in draws(100):
        shape = [draw.choice((1, 2, 9)), draw.choice(WIDTHS), draw.choice((*WIDTHS[:-1], 300))]
        x, y = scattered(draw, shape, dtype), scattered(draw, shape, dtype)
        assert torch.equal(halyard.copy(x, out=y), x), (shape, x.stride(), y.stride())


@DTYPES
def test_a_softmax_takes_any_axis_and_any_strides(dtype):
    for draw in draws(50):
        shape = [draw.choice((1, 5)), draw.choice((7, 70)), draw.choice(WIDTHS)]
        x, y, dim = scattered(draw, shape, dtype), scattered(draw, shape, dtype), draw.randrange(3)
        assert_close(halyard.log_softmax(x, dim), x.double().log_softmax(dim))
        assert_close(halyard.softmax(x, dim, out=y), x.double().softmax(dim))
        usual = halyard.softmax(x.movedim(dim, -1).contiguous()).movedim(-1, dim)
        assert torch.equal(y, usual), (shape, x.stride(), y.stride(), dim)
