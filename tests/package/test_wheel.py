"""The Python package, in an environment that has nothing else, and with nothing else on PATH."""

import os
import shutil
import sys

import onnx
import pytest

from tests.package.projects import APP, CALLER, ISA, Project, lists
from tests.support.machine import BUILD, ROOT, run, samples, slow

JOB = """if True:
    import halyard, numpy as np, pathlib, sys
    from readme import rmsnorm
    x, weight = np.float32([[3, 4]]), np.float32([1, 2])
    for function in (rmsnorm, halyard.rmsnorm, halyard.load("out").rmsnorm):
        np.testing.assert_allclose(function(x, weight, eps=0), x * weight / 12.5**0.5, rtol=1e-6)
    blocks = np.zeros((3, 18), np.uint8)
    blocks[:, 1] = 0x3C
    assert (halyard.linear_quantized(np.ones((2, 32), "f4"), blocks, format="q4_0") == -256).all()
    assert halyard.compile("net.onnx")(x=x)["y"].tolist() == [[9, 16]]
    records = rmsnorm.tune(np.ones((8, 64), "f4"), np.ones(64, "f4"), budget=1)
    assert "rmsnorm" in records.read_text()
    package = pathlib.Path(halyard.__file__).parent
    assert all((package / name).exists() for name in ("py.typed", "dsl.pyi", "torch/_built_in.pyi"))
    assert str(pathlib.Path(sys.prefix)) in str(package) and "torch" not in sys.modules
    pathlib.Path("cmake_dir").write_text(halyard.cmake_dir())
"""
NET = '<ir_version: 10, opset_import: ["": 18]> g (float[1, 2] x) => (float[1, 2] y) { y = Mul(x, x) }'
# In place of the built-in one.
RELU = """
import halyard

@halyard.operator
def relu(op):
    x = op.input("x", "[N]")
    i = op.loop("i")
    op.output("y", "[N]", in_place=x)[i] = halyard.dsl.max(x[i], x[i] / 4)
"""


def the_wheel():
    wheels = list(BUILD.glob("wheel/*.whl"))
    if not wheels:
        pytest.skip("there is no wheel: ./run wheel")
    return wheels[0]


def test_one_wheel_serves_every_python_and_many_linuxes():
    assert "-cp310-abi3-manylinux_" in the_wheel().name


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=slow)])
def test_it_installs_and_does_its_job(tmp_path, source):
    wanted = the_wheel() if source == "wheel" else f"git+file://{ROOT}"
    clean = {"cwd": tmp_path, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    run(sys.executable, "-m", "venv", "env", **clean)
    run("env/bin/pip", "install", "--no-compile", wanted, **clean)
    libraries = run("ldd", *tmp_path.glob("env/lib/*/site-packages/halyard/*.so"))
    assert str(ROOT) not in libraries and "not found" not in libraries
    assert source == "git" or all(
        "halyard.libs" in line for line in libraries.splitlines() if "proto" in line
    )

    (tmp_path / "readme.py").write_text(samples("../README.md", "python")[0])
    onnx.save(onnx.parser.parse_model(NET), tmp_path / "net.onnx")
    bare = {"cwd": tmp_path, "env": {"PATH": str(tmp_path / "env/bin"), "HOME": str(tmp_path)}}
    generate = ["env/bin/halyard", "generate", "--ops", "readme.py", "--target", "cpu,cuda,opencl"]
    run(*generate, ISA, "--shared", "-o", "out", **bare)
    for arch, machine in (("x86_64", "X86-64"), ("aarch64", "AArch64")):
        run(*generate, "--arch", arch, "--isa", "baseline", "-o", arch, **bare)
        assert machine in run("readelf", "-h", tmp_path / arch / "libops.a")
    run("env/bin/python", "-c", JOB, **bare)

    body = f"halyard_add_library(mine SOURCES relu.py FLAGS {ISA})\n{APP}"
    project = Project(tmp_path, CMakeLists_txt=lists(body, "C"), app_c=CALLER, relu_py=RELU)
    package = (tmp_path / "cmake_dir").read_text()
    project.configure("", Halyard_DIR=package, Python_EXECUTABLE=tmp_path / "env/bin/python")
    for expected in ("-0.5 3", "-1 3"):
        project.build()
        assert run(project.binary / "app") == expected
        (project.source / "relu.py").write_text(RELU.replace("/ 4", "/ 2"))
    shutil.rmtree(tmp_path / "env")
