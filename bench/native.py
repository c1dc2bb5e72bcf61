"""Builds and loads what is timed from C: Halyard's library, ggml, and the loops around them."""

import ctypes
import statistics
import subprocess
import sys
from collections.abc import Iterator
from ctypes import c_bool, c_int, c_int64, c_void_p
from functools import cache

import torch

from bench import ggml_build, isa
from bench.binding import Call, Context, DLTensor, Library
from bench.cases import Case, MemoryBound
from bench.ggml_build import ROOT, WORK, run
from bench.timing import Contender, measure


@cache
def loops() -> ctypes.CDLL:
    """native.cpp. ggml's own functions can be found through it too."""
    libraries = ggml_build.libraries()
    flags = [
        "-O2",
        f"-march={'haswell' if isa.held() else 'native'}",
        "-fopenmp",
        "-shared",
        "-fPIC",
        *(f"-I{directory}" for directory in ggml_build.includes()),
    ]
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lggml-cpu", "-lggml-base"]
    run("c++", *flags, ROOT / "bench" / "native.cpp", "-o", WORK / "native.so", *link)
    library = ctypes.CDLL(str(WORK / "native.so"))
    library.repeat_call.argtypes = [c_int64, c_void_p, c_void_p]
    library.repeat_copy.argtypes = [c_int64, c_void_p, c_void_p, c_int64, c_int, c_bool]
    library.repeat_read.argtypes = [c_int64, c_void_p, c_int64, c_int]
    library.repeat_ggml.argtypes = [c_int64, c_void_p]
    return library


class Halyard:
    """A generated library, called as a C program would call it."""

    def __init__(self, ops: list[str], dtypes: list[str], flags: list[str], name: str) -> None:
        """A process can load only one library of each name."""
        generate = [str(ROOT / "build" / "halyard"), "generate", *ops, "--dtype", ",".join(dtypes)]
        flags = ["--name", name, "--shared", "-o", str(WORK), *isa.flags(), *flags]
        subprocess.run([*generate, *flags], check=True, stdout=sys.stderr)
        self.library = Library(WORK, name)

    def contenders(self, case: Case, threads: int) -> Iterator[Contender]:
        """With its weights packed if it has any, and then as they are."""
        data = case.data(case.dtype)
        tensors = {name: DLTensor.of(t) for name, t in data.items()}
        for name in ("halyard", "unpacked"):
            call = Call(self.library, case, tensors, Context(threads=threads))
            packed = name == "halyard" and call.pack()
            pointers = (c_void_p * 8)(*call.arguments)

            def repeat(count: int, call: Call = call, pointers: object = pointers) -> None:
                call.check(
                    loops().repeat_call(count, ctypes.cast(call.function, c_void_p), pointers)
                )

            yield Contender(name, repeat, lambda: {n: data[n] for n in case.outputs}, case.dtype)
            if not packed:
                return


def reading(size: int, threads: int, dtype: str = "f32") -> Contender:
    """Reads so many bytes, and does nothing with them."""
    source = torch.ones(size, dtype=torch.uint8)
    return Contender(
        "read", lambda n: loops().repeat_read(n, source.data_ptr(), size, threads), None, dtype
    )


def seconds_to_read(size: int, threads: int) -> float:
    measure([contender := reading(size, threads)], 9)
    return statistics.median(contender.seconds)


def copies(case: Case, threads: int) -> Iterator[Contender]:
    """Copies that read and write as many bytes in all as the row does."""
    size = case.bytes // 2
    source, target = torch.ones(size, dtype=torch.uint8), torch.ones(size, dtype=torch.uint8)
    for name in ("memcpy", "stream"):
        for count in thread_counts(case, threads):

            def repeat(n: int, count: int = count, streaming: bool = name == "stream") -> None:
                loops().repeat_copy(n, target.data_ptr(), source.data_ptr(), size, count, streaming)

            yield Contender(name, repeat, None, case.dtype)


def ceilings(case: Case, threads: int) -> Iterator[Contender]:
    """What memory alone allows. A product of one row must read its weights."""
    if isinstance(case, MemoryBound):
        yield from copies(case, threads)
    elif case.shape[0] == 1:
        yield reading(case.bytes, threads, case.dtype)


def thread_counts(case: Case, threads: int) -> list[int]:
    """Small jobs may be faster on one thread, so a peer is given both."""
    return sorted({1, threads}) if case.bytes < 1 << 20 else [threads]
