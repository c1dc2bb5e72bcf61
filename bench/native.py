"""Builds and loads what is timed from C: Halyard's library, ggml, and the loops around them."""

import ctypes
import json
import subprocess
import sys
from collections.abc import Iterator
from ctypes import c_bool, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from functools import cache

import torch

from bench import ggml_build
from bench.cases import EPS, OUTPUTS, Case, Contender
from bench.ggml_build import ROOT, WORK, run


@cache
def loops() -> ctypes.CDLL:
    """native.cpp. ggml's own functions can be found through it too."""
    include, libraries = ggml_build.headers(), ggml_build.libraries()
    flags = ["-O2", "-march=native", "-fopenmp", "-shared", "-fPIC", f"-I{include}"]
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lggml-cpu", "-lggml-base"]
    run("c++", *flags, ROOT / "bench" / "native.cpp", "-o", WORK / "native.so", *link)
    library = ctypes.CDLL(str(WORK / "native.so"))
    library.repeat_call.argtypes = [c_int64, c_void_p, c_void_p]
    library.repeat_copy.argtypes = [c_int64, c_void_p, c_void_p, c_int64, c_int, c_bool]
    library.repeat_ggml.argtypes = [c_int64, c_void_p]
    return library


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
    )

    @staticmethod
    def of(t: torch.Tensor) -> "DLTensor":
        code = 4 if t.dtype == torch.bfloat16 else 2 if t.is_floating_point() else 0
        shape = (c_int64 * t.dim())(*t.shape)
        return DLTensor(t.data_ptr(), 1, 0, t.dim(), code, 8 * t.element_size(), 1, shape, None, 0)


class Halyard:
    """A generated library, called as a C program would call it."""

    def __init__(self, ops: list[str], flags: list[str]) -> None:
        generate = [str(ROOT / "build" / "halyard"), "generate", *ops, "--dtype", "f32,f16,bf16"]
        subprocess.run([*generate, "--name", "bench", "--shared", "-o", WORK, *flags], check=True)
        self.library = ctypes.CDLL(str(WORK / "libbench.so"))
        self.library.bench_signatures.restype = ctypes.c_char_p
        self.library.bench_last_error.restype = ctypes.c_char_p
        table = json.loads(self.library.bench_signatures())
        self.signatures = {op["name"]: op for op in table["operators"]}

    def contender(self, case: Case, threads: int) -> Contender:
        data, signature = case.data(case.dtype), self.signatures[case.op]
        tensors = {name: DLTensor.of(t) for name, t in data.items()}
        params = ctypes.create_string_buffer(signature["params_size"])
        c_int64.from_buffer(params).value = signature["params_size"]
        for p in signature["params"]:
            kind = ctypes.c_double if p["kind"] == "real" else c_int64
            kind.from_buffer(params, p["offset"]).value = (
                EPS if p["name"] == "eps" else p["default"]
            )
        required = {}
        for t in signature["tensors"]:
            address = ctypes.addressof(tensors[t["name"]])
            if "offset" in t:
                c_void_p.from_buffer(params, t["offset"]).value = address
            else:
                required[t["argument"]] = address
        context = (c_int64 * 6)(48, threads)
        arguments = [ctypes.addressof(context), *(required[i] for i in sorted(required))]
        pointers = (c_void_p * 8)(*arguments, ctypes.addressof(params))
        function = ctypes.cast(self.library[f"bench_{case.op}"], c_void_p)

        def repeat(count: int, _keep: object = (tensors, params, context)) -> None:
            if loops().repeat_call(count, function, pointers) != 0:
                sys.exit(self.library.bench_last_error().decode())

        return Contender(
            "halyard", repeat, lambda: {n: data[n] for n in OUTPUTS[case.op]}, case.dtype
        )


def copies(case: Case, threads: int) -> Iterator[Contender]:
    """Copies that read and write as many bytes in all as the row does."""
    size = case.bytes // 2
    source, target = torch.ones(size, dtype=torch.uint8), torch.ones(size, dtype=torch.uint8)
    for name in ("memcpy", "stream"):
        for count in thread_counts(case, threads):

            def repeat(n: int, count: int = count, streaming: bool = name == "stream") -> None:
                loops().repeat_copy(n, target.data_ptr(), source.data_ptr(), size, count, streaming)

            yield Contender(name, repeat, None, case.dtype)


def thread_counts(case: Case, threads: int) -> list[int]:
    """Small jobs may be faster on one thread, so a peer is given both."""
    return sorted({1, threads}) if case.bytes < 1 << 20 else [threads]
