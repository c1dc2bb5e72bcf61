"""A generated library, through ctypes and its table of signatures."""

import ctypes
import json
from collections.abc import Callable
from ctypes import c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from math import nan
from pathlib import Path

import torch

from bench.cases import Case

CPU, CUDA = 1, 2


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
    def of(t: torch.Tensor, cuda_address: int | None = None) -> "DLTensor":
        """The tensor itself, or one like it on the GPU."""
        code = {torch.bfloat16: 4, torch.uint8: 1}.get(t.dtype, 2 if t.is_floating_point() else 0)
        shape = (c_int64 * t.dim())(*t.shape)
        data, device = (t.data_ptr(), CPU) if cuda_address is None else (cuda_address, CUDA)
        return DLTensor(data, device, 0, t.dim(), code, 8 * t.element_size(), 1, shape, None, 0)


class Context(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("threads", c_int32),
        ("parallel_for", c_void_p),
        ("parallel_for_user", c_void_p),
        ("workspace", c_void_p),
        ("workspace_size", c_size_t),
        ("cuda_stream", c_void_p),
        ("opencl_queue", c_void_p),
    )

    def __init__(self, **fields: int | None) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class Library:
    def __init__(self, directory: Path, name: str) -> None:
        self.name = name
        self.handle = ctypes.CDLL(str(directory / f"lib{name}.so"))
        table = json.loads(self.text("signatures"))
        self.signatures = {op["name"]: op for op in table["operators"]}

    def text(self, function: str) -> str:
        found = self.handle[f"{self.name}_{function}"]
        found.restype = ctypes.c_char_p
        return str(found().decode())


class Call:
    """An operator's arguments, which this keeps alive."""

    def __init__(
        self, library: Library, case: Case, tensors: dict[str, DLTensor], context: Context
    ) -> None:
        self.library, self.op, self.tensors, self.context = library, case.op, tensors, context
        self.signature = signature = library.signatures[case.op]
        self.params = ctypes.create_string_buffer(signature["params_size"])
        c_int64.from_buffer(self.params).value = signature["params_size"]
        for p in signature["params"]:
            value = case.params.get(p.get("list", p["name"]), 0)
            if "list" in p:
                value = value[int(p["name"].removeprefix(p["list"]).strip("[]"))]
            elif "choices" in p:
                value = p["choices"].index(value)
            kind = ctypes.c_double if p["kind"] == "real" else c_int64
            kind.from_buffer(self.params, p["offset"]).value = nan if value is None else value
        required = {}
        for t in signature["tensors"]:
            if t["name"] not in tensors:
                continue
            address = ctypes.addressof(tensors[t["name"]])
            if "offset" in t:
                c_void_p.from_buffer(self.params, t["offset"]).value = address
            else:
                required[t["argument"]] = address
        addresses = [required[i] for i in sorted(required)]
        self.arguments = [
            c_void_p(a)
            for a in (ctypes.addressof(context), *addresses, ctypes.addressof(self.params))
        ]
        self.function = library.handle[f"{library.name}_{case.op}"]

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.text("last_error"))

    def run(self) -> None:
        self.check(self.function(*self.arguments))

    def generic(self, name: str, context: bool, *rest: object) -> None:
        """Calls one of the entry points that take any operator."""
        tensors = self.arguments[1:-1]
        index = list(self.library.signatures).index(self.op)
        start = [index, *self.arguments[:context], (c_void_p * len(tensors))(*tensors)]
        self.check(
            self.library.handle[f"{self.library.name}_{name}"](*start, *rest, self.arguments[-1])
        )

    def workspace(self) -> int:
        size = c_size_t()
        self.generic("workspace", True, ctypes.byref(size))
        return size.value

    def on_host(self, size: int) -> int:
        self.packed = torch.zeros(size, dtype=torch.uint8)
        return int(self.packed.data_ptr())

    def pack(self, allocate: Callable[[int], int] | None = None) -> bool:
        """From now on, uses a packed copy of the operator's constant, if it has one."""
        for p in self.signature["params"]:
            if p["kind"] != "packed":
                continue
            size = c_size_t()
            self.generic("packed_size", False, ctypes.byref(size))
            address = (allocate or self.on_host)(size.value)
            self.generic("pack", True, c_void_p(address), size)
            c_void_p.from_buffer(self.params, p["offset"]).value = address
            return True
        return False
