"""The compilers and the emulators of other platforms."""

import os
import shutil

import onnx
import pytest

from tests.models.harness import parse
from tests.support.machine import BUILD, ROOT, halyard, run

MINGW = "x86_64-w64-mingw32-gcc-posix"
FOR_WINDOWS = {
    "CMAKE_SYSTEM_NAME": "Windows",
    "CMAKE_SYSTEM_PROCESSOR": "AMD64",
    "CMAKE_C_COMPILER": MINGW,
    "CMAKE_CXX_COMPILER": MINGW.replace("gcc", "g++"),
}
# The tests that need no GPU.
ON_CPU = "--gtest_filter=-*cuda*:*opencl*:Cuda*:Opencl*"


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"there is no {program}")


def wine(*command, environment=(), **options):
    own = {"WINEPREFIX": str(BUILD / "tests" / "wine"), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
    options["env"] = os.environ | own | dict(environment)
    # Wine's first run says that it has made its directory.
    if not (BUILD / "tests" / "wine").exists():
        run("wineboot", env=options["env"], status=None)
    return run("wine", *command, **options)


def for_emscripten(prefix):
    needs("emcc", "node")
    root = run("em-config", "EMSCRIPTEN_ROOT").strip()
    return {
        "CMAKE_TOOLCHAIN_FILE": f"{root}/cmake/Modules/Platform/Emscripten.cmake",
        # That file has find_package look only in its own tree.
        "Halyard_DIR": next(prefix.glob("lib*/cmake/Halyard")),
    }


TWO_LIBRARIES = ROOT / "tests" / "cross" / "two_libraries.c"
# 3 and 4, times 2, over the root of 12.5 + 12.5.
PRINTED = """1.2000 1.6000
5 6
rmsnorm: weight has shape [512], expected [N=4096]
model: absent cannot be read
"""


def compile_model(directory, *flags):
    """The model of two_libraries.c, with its weights where that looks for them."""
    text = "(T[1,2] x) => (T[] y) {m = Constant<value=T[2,2] {1,2,3,4}>() p = MatMul(x, m) y = Abs(p)}"
    onnx.save(parse(text), directory / "model.onnx")
    halyard("compile", directory / "model.onnx", "-o", directory, *flags)
    (directory / "gewichte ä 模型").mkdir()
    (directory / "model.safetensors").rename(directory / "gewichte ä 模型" / "model.safetensors")


def two_libraries(directory, *flags):
    compile_model(directory, *flags)
    halyard("generate", "rmsnorm", "--name", "mine", "-o", directory, *flags)
