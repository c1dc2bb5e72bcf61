"""The cudnn.* groups: on cuDNN, on a stand-in for it, and on our own kernels.

As a program, with a directory, this leaves the cases there for the kit.
"""

import ctypes
import os
import sys
from pathlib import Path

import pytest

from tests.models.harness import check_graph, compile_model, groups_in, parse, prepare
from tests.models.patterns import CONVOLUTIONS, STACKED
from tests.support.machine import BUILD, need, run

CHAIN = """(T[2,4,9,8] x, T[8,2,3,3] w, T[8] wb, T[6,4,1,2] w2) => (T[] y) {
    c = Conv<group=2, pads=[1,1,1,1]>(x, w, wb)  r = Relu(c)  p = MaxPool<kernel_shape=[2,2]>(r)
    first, second = Split<axis=1, num_outputs=2>(p)  y = Conv(second, w2)}"""
CASES = {
    **{
        f"{name} {dtype}": (text, dtype)
        for name, text in CONVOLUTIONS.items()
        for dtype in ("float", "float16")
    },
    **{f"{name} float16": (text, "float16") for name, text in STACKED.items()},
    "conv2d.nchw_oihw_bias_relu chain": (CHAIN, "float"),
    "conv2d.nhwc_ohwi turned": (
        "(T[1,6,5,8] x, T[4,8,3,3] w) => (T[] y) {t = Transpose<perm=[0,3,2,1]>(x) y = Conv(t, w)}",
        "float",
    ),
}
FLAGS = ("--backends", "cudnn,halyard")
STAND_IN = BUILD / "tests" / "libcudnn_stand_in.so"


def has_cudnn():
    return (BUILD / "backends" / "cudnn.o").exists()


def need_cudnn():
    if not has_cudnn():
        assert "cudnn" not in os.environ.get("HALYARD_TEST_NEEDS", "")
        pytest.skip("Halyard was built without cuDNN")


def build(name, directory):
    """Returns the tolerance."""
    text, dtype = CASES[name]
    path, tolerance = prepare(parse(text, half=dtype == "float16"), directory)
    explained = compile_model(path, directory, *FLAGS, target="cuda")
    assert groups_in(explained)[0] == "cudnn." + name.split()[0]
    assert "scratch known on loading" in explained
    return tolerance


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith("float16")])
def test_our_kernels_compute_its_groups_elsewhere(name, tmp_path):
    explained = check_graph(parse(CASES[name][0], half=True), tmp_path, *FLAGS)
    assert groups_in(explained) == ["cudnn." + name.split()[0]]
    assert "warning: cuDNN is not called, since the target is another" in explained


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("conv2d")])
def test_on_the_stand_in(name, tmp_path):
    need_cudnn()
    need("cuda")
    command = [BUILD / "tests" / "check_model", tmp_path, build(name, tmp_path), "float64"]
    run(*command, env={**os.environ, "LD_PRELOAD": str(STAND_IN)})


def has_gpu():
    try:
        return ctypes.CDLL("libcudnn.so.9").cudnnCreate(ctypes.byref(ctypes.c_void_p())) == 0
    except OSError:
        return False


@pytest.mark.parametrize("name", CASES)
def test_on_cudnn(name, tmp_path):
    need_cudnn()
    if not has_gpu():
        pytest.skip("cuDNN finds no GPU")
    run(BUILD / "tests" / "check_model", tmp_path, build(name, tmp_path), "float64")


def test_an_archive_links_from_c_and_hides_its_symbols(tmp_path):
    need_cudnn()
    build("attention.BS3NH float16", tmp_path)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "model.h"\nint main(void) { model_model* m; '
        'return model_load(NULL, "model.safetensors", &m) && puts(model_last_error()) < 0; }\n'
    )
    flags = (tmp_path / "model.h").read_text().split("link with ")[1].split(".\n")[0].split()
    directories = {
        f"-L{Path(line.split()[2]).parent}"
        for line in run("ldd", tmp_path / "libmodel.so").splitlines()
        if "=> /" in line
    }
    (tmp_path / "libmodel.so").unlink()
    run("cc", "main.c", "-L.", *directories, *flags, cwd=tmp_path)
    assert "cudnnBackendExecute" in run("nm", "-u", tmp_path / "a.out")
    shown = run("nm", "-g", "--defined-only", "-j", tmp_path / "libmodel.a").split()
    assert all(symbol.startswith("model_") for symbol in shown)
    # The front end throws, and no frame after a terminator could be unwound.
    assert "ZERO terminator" not in run("readelf", "--debug-dump=frames", tmp_path / "libmodel.a")
    if not has_gpu():
        assert "CUDA" in run("./a.out", cwd=tmp_path)


if __name__ == "__main__":
    for case in CASES if has_cudnn() else []:
        home = Path(sys.argv[1]) / case.replace(" ", "-")
        home.mkdir(parents=True)
        (home / "tolerance").write_text(str(build(case, home)))
        for unused in ("libmodel.a", "model.h", "model.onnx"):
            (home / unused).unlink()
