"""The compilers and the emulators of other platforms."""

import shutil
import sys
from pathlib import Path

import onnx.parser
import pytest

import bench.wine
from tests.support.machine import BUILD, ROOT, halyard, run

MINGW = "x86_64-w64-mingw32-gcc-posix"
FOR_WINDOWS = {
    "CMAKE_SYSTEM_NAME": "Windows",
    "CMAKE_SYSTEM_PROCESSOR": "AMD64",
    "CMAKE_C_COMPILER": MINGW,
    "CMAKE_CXX_COMPILER": MINGW.replace("gcc", "g++"),
}
FOR_AARCH64 = {
    "CMAKE_SYSTEM_NAME": "Linux",
    "CMAKE_SYSTEM_PROCESSOR": "aarch64",
    "CMAKE_C_COMPILER": "aarch64-linux-gnu-gcc",
    "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
}
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
# The tests that need no GPU.
ON_CPU = "--gtest_filter=-*cuda*:*opencl*:Cuda*:Opencl*"


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"there is no {program}")


def wine(*command, environment=(), **options):
    settings = bench.wine.environment(BUILD / "tests" / "wine") | dict(environment)
    return run("wine", *command, env=settings, **options)


def for_emscripten(prefix):
    needs("emcc", "node")
    root = run("em-config", "EMSCRIPTEN_ROOT").strip()
    return {
        "CMAKE_TOOLCHAIN_FILE": f"{root}/cmake/Modules/Platform/Emscripten.cmake",
        # That file has find_package look only in its own tree.
        "Halyard_DIR": next(prefix.glob("lib*/cmake/Halyard")),
    }


TWO_LIBRARIES = ROOT / "tests" / "cross" / "two_libraries" / "main.c"
PRINTED = TWO_LIBRARIES.with_name("printed.txt").read_text()


def compile_model(directory, *flags):
    """The model of TWO_LIBRARIES, with its weights where that looks for them."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]> test (float[1,2] x) => (float[] y) {
          m = Constant<value=float[2,2] {1,2,3,4}>() p = MatMul(x, m) y = Abs(p)}""")
    onnx.save(model, directory / "model.onnx")
    halyard("compile", directory / "model.onnx", "-o", directory, *flags)
    (directory / "gewichte ä 模型").mkdir()
    (directory / "model.safetensors").rename(directory / "gewichte ä 模型" / "model.safetensors")


def every_function():
    """A model that might call any function of the C library."""
    functions = (
        "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Atanh Exp Log Sqrt Round Floor Ceil"
    )
    calls = [f"{name}(@)" for name in functions.split()] + ["Pow(@, @)", "Mod<fmod=1>(@, @)"]
    nodes = [(kind, call) for kind in ("float", "double", "float16") for call in calls]
    nodes += [("int64", call) for call in ("Div(@, @)", "Mod(@, @)", "Mul(@, @)", "Pow(@, @)")]
    inputs = ", ".join(f"{kind}[n] x{kind}" for kind in dict(nodes))
    outputs = ", ".join(f"{kind}[n] y{i}" for i, (kind, _) in enumerate(nodes))
    body = " ".join(
        f"y{i} = {call.replace('@', 'x' + kind)}" for i, (kind, call) in enumerate(nodes)
    )
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21]> test ({inputs}) => ({outputs}) {{{body}}}'
    )


def two_libraries(directory, *flags):
    compile_model(directory, *flags)
    halyard("generate", "rmsnorm", "--name", "mine", "-o", directory, *flags)


if __name__ == "__main__":
    two_libraries(Path(sys.argv[1]), "--platform", sys.argv[2])
