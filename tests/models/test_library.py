"""The C functions of a compiled model."""

import ctypes
import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref
from pathlib import Path

import numpy as np
import pytest

from bench.binding import Context, DLTensor
from tests.models.harness import compile_model, parse, prepare, random_inputs
from tests.models.reference import in_float64
from tests.support.machine import halyard, need, run

MODEL = parse("""(T[64,96] x, int64[2] i, T[96,256] w, T[256,96] w2, T[4,96] w3) => (T[] y, T[] z) {
    h = MatMul(x, w)  y = MatMul(h, w2)  z = Gather(w3, i)}""")
INVALID, UNSUPPORTED = 1, 2


class Loaded:
    def __init__(self, directory, threads=0):
        self.c = ctypes.CDLL(str(directory / "libmodel.so"))
        self.c.model_last_error.restype = ctypes.c_char_p
        self.c.model_workspace.restype = ctypes.c_size_t
        self.c.model_input.restype = self.c.model_output.restype = DLTensor
        self.context, self.model = Context(threads=threads), ctypes.c_void_p()
        assert self.load(directory / "model.safetensors") == 0
        self.arrays = [
            *random_inputs(MODEL).values(),
            *(np.full((n, 96), np.nan, np.float32) for n in (64, 2)),
        ]
        self.inputs, self.outputs = (
            (DLTensor * 2)(f(0), f(1)) for f in (self.c.model_input, self.c.model_output)
        )
        for tensor, array in zip([*self.inputs, *self.outputs], self.arrays, strict=True):
            tensor.data = array.ctypes.data
        # It may have any alignment.
        self.workspace = np.empty(self.c.model_workspace(self.model) + 1, np.uint8)[1:]
        self.context.workspace, self.context.workspace_size = (
            self.workspace.ctypes.data,
            self.workspace.size,
        )

    def load(self, path):
        return self.c.model_load(byref(self.context), bytes(path), byref(self.model))

    def run(self):
        return self.c.model_run(byref(self.context), self.model, self.inputs, self.outputs)

    def error(self):
        return self.c.model_last_error().decode()

    def is_right(self):
        pairs = zip(self.arrays[2:], in_float64(MODEL, random_inputs(MODEL)), strict=True)
        return all(abs(got - wanted).max() < 1e-5 * abs(wanted).max() for got, wanted in pairs)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path, _ = prepare(MODEL, tmp_path_factory.mktemp("library"))
    (path.parent / "explained").write_text(compile_model(path, path.parent))
    return path.parent


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: setattr(m.inputs[0], "bits", 16), "input 'x' has type f16, expected f32"),
        (lambda m: setattr(m.outputs[1], "ndim", 1), "output 'z' has shape [2], expected [2, 96]"),
        (lambda m: setattr(m.outputs[1], "shape", None), "output 'z' has a null shape"),
        (lambda m: setattr(m.outputs[1], "data", None), "output 'z' has null data"),
        (lambda m: setattr(m.outputs[1], "byte_offset", 2), "output 'z' is not aligned to 4 bytes"),
        (lambda m: setattr(m.outputs[1], "strides", m.inputs[1].strides), "and must be compact"),
        (lambda m: setattr(m.inputs[1], "device_type", 2), "and the model is compiled for the CPU"),
        (
            lambda m: setattr(m.outputs[1], "data", m.inputs[0].data),
            "output 'z' overlaps input 'x'",
        ),
        (lambda m: setattr(m.context, "workspace", m.outputs[0].data), "the workspace overlaps"),
        (
            lambda m: setattr(m.context, "workspace_size", m.workspace.size - 1),
            "and the model needs",
        ),
        (lambda m: setattr(m, "model", None), "the model is not one that this library has loaded"),
        (lambda m: setattr(m, "inputs", None), "inputs is null"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_written(directory, spoil, message):
    m = Loaded(directory)
    spoil(m)
    assert m.run() == (UNSUPPORTED if "compact" in message else INVALID)
    assert message in m.error()
    assert all(np.isnan(output).all() for output in m.arrays[2:])


def test_a_run_with_no_workspace_allocates_one(directory):
    m = Loaded(directory)
    m.context.workspace = None
    assert m.run() == 0
    assert m.is_right()


def test_a_bad_index_names_its_group(directory):
    m = Loaded(directory)
    m.arrays[1][0] = 4
    assert m.run() == INVALID
    assert "model: in halyard.pointwise at z: pointwise: index0 holds 4" in m.error()


def test_only_its_own_weights_load(directory, tmp_path):
    m = Loaded(directory)
    whole = (directory / "model.safetensors").read_bytes()
    other = parse("(T[64,96] x, T[96,256] w) => (T[] y) {y = MatMul(x, w)}")
    compile_model(prepare(other, tmp_path)[0], tmp_path)
    (tmp_path / "short").write_bytes(whole[:-1])
    (tmp_path / "flipped").write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
    os.mkfifo(tmp_path / "pipe")
    for name, message in {
        "model.safetensors": "is not the file of weights that was written with this library",
        "short": f"has {len(whole) - 1} bytes, expected {len(whole)}",
        "flipped": "is damaged",
        "lost": "cannot be read: No such file",
        "pipe": "is not a file",
    }.items():
        assert m.load(tmp_path / name) == INVALID
        assert message in m.error()
        assert m.model.value is None
    assert m.c.model_free(None, None) == 0


def test_the_workspace_is_as_explained_and_serves_any_threads(directory):
    assert (
        f"workspace: {Loaded(directory).workspace.size} bytes"
        in (directory / "explained").read_text()
    )
    m = Loaded(directory, threads=1)
    m.context.threads = 8
    assert m.run() == 0
    assert m.is_right()


def test_threads_share_a_model(directory):
    users = [Loaded(directory) for _ in range(4)]
    for user in users:
        user.model = users[0].model
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda user: sum(user.run() for _ in range(50)), users)) == [0] * 4
    assert all(user.is_right() for user in users)


PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
%s
int main(void) {
  float in[] = {1, -2}, out[2];
  halyard_context context = HALYARD_CONTEXT_INIT;
  DLTensor x = model_input(0), y = model_output(0);
  model_model* model;
  %s
  return printf("%%g %%g", out[0], out[1]) < 0;
}
"""
SMALL = parse(
    "(T[1,2] x) => (T[] y) {m = Constant<value=T[2,2] {1,2,3,4}>() p = MatMul(x, m) y = Abs(p)}"
)


def test_one_archive_serves_every_cpu(tmp_path):
    body = """x.data = in, y.data = out;
      if (model_load(NULL, "model.safetensors", &model)) return puts(model_last_error());
      context.workspace = malloc(context.workspace_size = model_workspace(model));
      if (model_run(&context, model, &x, &y)) return puts(model_last_error());"""
    (tmp_path / "main.c").write_text(PROGRAM % ("", body))
    path, _ = prepare(SMALL, tmp_path)
    halyard("compile", path, "-o", tmp_path)
    run("cc", "main.c", "libmodel.a", "-lm", "-pthread", cwd=tmp_path)
    for isa in ("baseline", "avx2", "amx"):
        assert run("./a.out", cwd=tmp_path, env={"HALYARD_ISA": isa}) == "5 6"
    if platform.machine() != "x86_64" or not shutil.which("qemu-aarch64"):
        pytest.skip("there is no emulator of AArch64")
    assert "scratch known on loading" in halyard(
        "compile", path, "-o", tmp_path, "--arch", "aarch64", "--explain"
    )
    run("aarch64-linux-gnu-gcc", "-static", "main.c", "libmodel.a", "-lm", "-pthread", cwd=tmp_path)
    assert run("qemu-aarch64", "./a.out", cwd=tmp_path) == "5 6"


def test_a_run_on_cuda_can_be_captured(tmp_path):
    need("cuda")
    if not shutil.which("ptxas"):
        pytest.skip("there is no CUDA toolkit")
    body = """CUcontext own; CUstream stream; CUgraph graph; CUgraphExec ready; CUdeviceptr memory;
      if (cuInit(0) || cuDevicePrimaryCtxRetain(&own, 0) || cuCtxSetCurrent(own) ||
          cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) || cuMemAlloc(&memory, 4096)) return 1;
      context.cuda_stream = stream, context.workspace = (char*)memory + 512, context.workspace_size = 2048;
      x.data = (char*)memory, y.data = (char*)memory + 256;
      if (model_load(&context, "model.safetensors", &model) ||
          cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL) ||
          model_run(&context, model, &x, &y)) return puts(model_last_error());
      if (cuStreamEndCapture(stream, &graph) || cuGraphInstantiateWithFlags(&ready, graph, 0) ||
          cuMemcpyHtoDAsync(memory, in, sizeof in, stream) || cuGraphLaunch(ready, stream) ||
          cuMemcpyDtoHAsync(out, memory + 256, sizeof out, stream) || cuStreamSynchronize(stream)) return 2;"""
    (tmp_path / "main.c").write_text(PROGRAM % ("#include <cuda.h>", body))
    compile_model(prepare(SMALL, tmp_path)[0], tmp_path, target="cuda")
    include = Path(shutil.which("ptxas")).parents[1] / "include"
    run(
        "cc",
        "main.c",
        f"-I{include}",
        "libmodel.a",
        "-l:libcuda.so.1",
        "-lm",
        "-pthread",
        cwd=tmp_path,
    )
    assert run("./a.out", cwd=tmp_path) == "5 6"
