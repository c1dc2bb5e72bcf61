"""oneDNN, through its C API, with its weights already in the layout that it asks for."""

import ctypes
import os
from collections.abc import Iterator
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache

import torch
from torch import Tensor

from bench.cases import Case, Convolution
from bench.formulas import Tensors
from bench.native import loops
from bench.timing import Contender

# From dnnl_types.h and dnnl_common_types.h.
TYPES = {torch.bfloat16: 2, torch.float32: 3}
CPU, IN_ORDER, ANY_FORMAT, INFERENCE, UNIMPLEMENTED = 1, 1, 1, 96, 3
AUTO, RELU = 0x3, 0x20
SOURCE, DESTINATION, WEIGHTS, BIAS = 1, 17, 33, 41
QUERIES = {SOURCE: 129, WEIGHTS: 131, DESTINATION: 133}


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


@cache
def library() -> ctypes.CDLL | None:
    path = os.environ.get("ONEDNN_LIBRARY")
    return ctypes.CDLL(path) if path else None


def function(name: str) -> "ctypes._NamedFuncPointer":
    found = library()
    assert found is not None
    return found[f"dnnl_{name}"]


def version() -> str:
    if library() is None:
        return "was not found"
    query = function("version")
    query.restype = ctypes.POINTER(c_int)
    return ".".join(map(str, query()[:3]))


def check(status: int, name: str) -> None:
    if status != 0:
        raise (NotImplementedError if status == UNIMPLEMENTED else RuntimeError)(
            f"dnnl_{name}: {status}"
        )


def create(name: str, *arguments: object) -> c_void_p:
    made = c_void_p()
    check(function(name)(byref(made), *arguments), name)
    return made


@cache
def engine() -> c_void_p:
    return create("engine_create", CPU, c_size_t(0))


@cache
def stream() -> c_void_p:
    return create("stream_create", engine(), IN_ORDER)


def dims(*values: int) -> object:
    return (c_int64 * 12)(*values)


def described(t: Tensor, free: bool = False) -> c_void_p:
    """The tensor's own layout, or any that oneDNN likes."""
    start = t.dim(), dims(*t.shape), TYPES[t.dtype]
    if free:
        return create("memory_desc_create_with_tag", *start, ANY_FORMAT)
    return create("memory_desc_create_with_strides", *start, dims(*t.stride()))


class Step:
    def __init__(self, description: c_void_p, memories: dict[int, c_void_p]) -> None:
        self.arguments = (Argument * len(memories))(*(Argument(*item) for item in memories.items()))
        primitive = create("primitive_create", description)
        self.words = (c_void_p * 8)(
            primitive, stream(), len(memories), ctypes.addressof(self.arguments)
        )

    def run(self, count: int = 1) -> None:
        execute = ctypes.cast(function("primitive_execute"), c_void_p)
        check(loops().repeat_call(count, execute, self.words), "primitive_execute")


def pipeline(description: c_void_p, tensors: dict[int, Tensor], kept: list[Tensor]) -> list[Step]:
    """The primitive, and around it the changes of layout that its source and destination need."""
    query, size = function("primitive_desc_query_md"), function("memory_desc_get_size")
    query.restype, size.restype = c_void_p, c_size_t
    before: list[Step] = []
    after: list[Step] = []
    memories = {}
    for role, t in tensors.items():
        own = described(t)
        memories[role] = create("memory_create", own, engine(), c_void_p(t.data_ptr()))
        wanted = c_void_p(query(description, QUERIES[role], 0)) if role in QUERIES else own
        if function("memory_desc_equal")(own, wanted):
            continue
        kept.append(torch.zeros(size(wanted), dtype=torch.uint8))
        ends = [
            (own, memories[role]),
            (wanted, create("memory_create", wanted, engine(), c_void_p(kept[-1].data_ptr()))),
        ]
        memories[role] = ends[1][1]
        (start, source), (end, target) = reversed(ends) if role == DESTINATION else ends
        reorder = create("reorder_primitive_desc_create", start, engine(), end, engine(), None)
        step = Step(reorder, {SOURCE: source, DESTINATION: target})
        if role == WEIGHTS:
            step.run()
        else:
            (after if role == DESTINATION else before).append(step)
    return [*before, Step(description, memories), *after]


def convolutions(case: Convolution, d: Tensors) -> Iterator[tuple[c_void_p, dict[int, Tensor]]]:
    x, weight, y = (case.planar(d[name]) for name in ("x", "weight", "y"))
    weight = weight.unsqueeze(1) if case.depthwise else weight
    steps, attributes = create("post_ops_create"), create("primitive_attr_create")
    check(function("post_ops_append_eltwise")(steps, RELU, c_float(0), c_float(0)), "append")
    check(function("primitive_attr_set_post_ops")(attributes, steps), "set_post_ops")
    padding = dims(case.padding, case.padding)
    for free in (False, True):
        operands = (
            described(x, free),
            described(weight, True),
            described(d["bias"]),
            described(y, free),
        )
        settings = dims(case.stride, case.stride), dims(0, 0), padding, padding, attributes
        name = "convolution_forward_primitive_desc_create"
        yield (
            create(name, engine(), INFERENCE, AUTO, *operands, *settings),
            {SOURCE: x, WEIGHTS: weight, BIAS: d["bias"], DESTINATION: y},
        )


def products(d: Tensors) -> Iterator[tuple[c_void_p, dict[int, Tensor]]]:
    for name, start, weight in (
        ("matmul", [], d["weight"].T),
        ("inner_product_forward", [INFERENCE], d["weight"]),
    ):
        operands = described(d["x"]), described(weight, True), None, described(d["y"])
        yield (
            create(f"{name}_primitive_desc_create", engine(), *start, *operands, None),
            {SOURCE: d["x"], WEIGHTS: weight, DESTINATION: d["y"]},
        )


def contender(
    description: c_void_p, tensors: dict[int, Tensor], y: Tensor, dtype: str
) -> Contender:
    kept: list[Tensor] = []
    steps = pipeline(description, tensors, kept)

    def repeat(count: int) -> list[Tensor]:
        if len(steps) == 1:
            steps[0].run(count)
        for step in steps * count if len(steps) > 1 else []:
            step.run()
        return kept

    return Contender("onednn", repeat, lambda: {"y": y}, dtype)


def contenders(case: Case, threads: int) -> list[Contender]:
    """In the row's type if it has kernels for that on this CPU, and otherwise in f32."""
    if library() is None or case.op not in ("linear", "conv2d"):
        return []
    torch.set_num_threads(threads)  # they share OpenMP
    for dtype in dict.fromkeys([case.dtype, "f32"]):
        d = case.data(dtype)
        ways = convolutions(case, d) if isinstance(case, Convolution) else products(d)
        try:
            return [contender(*way, d["y"], dtype) for way in ways]
        except NotImplementedError:
            continue
    return []
