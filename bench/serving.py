"""Times the operators that serve a language model, each beside what it is meant to match."""

import argparse
import ctypes
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Literal, get_args

import torch

from bench import native, timing
from bench.llama_programs import llama_library
from bench.python_call import contender
from bench.timing import Contender

# A name, what is timed, and what it is compared with.
Row = tuple[str, Contender, Contender]
Format = Literal["q4_0", "q4_k"]


def sampling() -> Iterator[Row]:
    import halyard

    for deviation in (1, 3, 6):
        logits = torch.randn(151936) * deviation
        ours = partial(halyard.sample, logits.numpy(), torch.rand(()).numpy(), top_p=0.9)
        arguments = ctypes.c_void_p(logits.data_ptr()), len(logits), ctypes.c_float(0.9)

        def theirs(count: int, arguments: tuple[object, ...] = arguments) -> None:
            llama_library().repeat_sample(count, *arguments)

        name = f"sample, 151936 logits of deviation {deviation}, top_p 0.9"
        yield name, contender("", ours), Contender("llama.cpp", theirs, None, "f32")


def one_row(threads: int) -> Iterator[Row]:
    import halyard

    weight = torch.randint(32, (128256, 2304), dtype=torch.uint8)
    x, y = torch.randn(1, 4096), torch.empty(1, len(weight))

    def product(format: Format, arithmetic: Literal["float", "int8"]) -> Contender:
        call = partial(halyard.linear_quantized, format=format, arithmetic=arithmetic)
        packed = halyard.pack(call.func, x, weight, **call.keywords)
        return contender(arithmetic, partial(call, x, packed, out=y))

    for format in get_args(Format):
        name, int8 = f"linear_quantized, 1 by 4096x128256 {format}", product(format, "int8")
        yield f"{name}, float", product(format, "float"), int8
        yield f"{name}, int8", product(format, "int8"), native.reading(weight.numel(), threads)


def attention(threads: int) -> Iterator[Row]:
    import halyard

    page = 16
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for queries, keys in ((512, 512), (1, 4096), (1, 65536)):
            q, y = torch.randn(2, queries, 32, 128, dtype=dtype)
            k, v = cache = torch.randn(2, keys // page, page, 8, 128, dtype=dtype)
            table = (
                torch.randperm(keys // page)[None],
                torch.tensor([keys]),
                torch.tensor([0, queries]),
            )
            paged = partial(halyard.attention_paged, q, k, v, *table, out=y)
            k, v = cache.view(2, 1, keys, 8, 128)
            dense = partial(halyard.attention, q[None], k, v, causal="bottom_right", out=y[None])
            name = f"{queries}x{keys}, 32/8 heads of 128, {str(dtype).removeprefix('torch.')}"
            yield f"attention_paged, {name}", contender("", paged), contender("attention", dense)
            if keys == 65536:
                yield (
                    f"attention, {name}",
                    contender("", dense),
                    native.reading(cache.nbytes, threads),
                )


def measure(arguments: argparse.Namespace) -> dict[str, list[float]]:
    """Prints a table, and returns the seconds of each pair."""
    import halyard

    halyard.set_num_threads(threads := arguments.threads)
    torch.manual_seed(0)
    print("\n| call | µs | beside | µs | relative speed |\n|---|--:|---|--:|--:|")
    results = {}
    for rows in (sampling(), one_row(threads), attention(threads)):
        for name, ours, other in rows:
            timing.measure([ours, other], arguments.rounds)
            results[name] = own, theirs = [statistics.median(c.seconds) for c in (ours, other)]
            cells = f"{own * 1e6:.0f} | {other.library} | {theirs * 1e6:.0f} | {theirs / own:.2f}x"
            print(f"| {name} | {cells} |", flush=True)
    return results
