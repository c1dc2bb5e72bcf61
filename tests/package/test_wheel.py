"""The Python package, in an environment that has nothing else."""

import os
import sys

import pytest

from tests.package.projects import APP, CALLER, ISA, Project, lists
from tests.support.machine import BUILD, ROOT, run, slow

JOB = """if True:
    import halyard, numpy as np, pathlib, sys
    x, weight = np.float32([[3, 4]]), np.float32([1, 2])
    for rmsnorm in (halyard.rmsnorm, halyard.load("out").rmsnorm):
        np.testing.assert_allclose(rmsnorm(x, weight, eps=0), x * weight / 12.5**0.5, rtol=1e-6)
    package = pathlib.Path(halyard.__file__).parent
    assert all((package / name).exists() for name in ("py.typed", "_built_in.pyi", "torch/_built_in.pyi"))
    assert str(pathlib.Path(sys.prefix)) in str(package) and "torch" not in sys.modules
    print(halyard.cmake_dir(), end="")
"""


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=slow)])
def test_it_installs_and_does_its_job(tmp_path, source):
    wheels = list(BUILD.glob("wheel/*.whl"))
    if source == "wheel" and not wheels:
        pytest.skip("there is no wheel: ./run wheel")
    clean = {"cwd": tmp_path, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    run(sys.executable, "-m", "venv", "env", **clean)
    run(
        "env/bin/pip",
        "install",
        "--no-compile",
        wheels[0] if source == "wheel" else f"git+file://{ROOT}",
        **clean,
    )
    run("env/bin/halyard", "generate", "rmsnorm", ISA, "--shared", "-o", "out", **clean)
    package = run("env/bin/python", "-c", JOB, **clean)
    assert str(ROOT) not in run("ldd", *tmp_path.glob("env/lib/*/site-packages/halyard/*.so"))

    body = f"halyard_add_library(mine OPS relu FLAGS {ISA})\n{APP}"
    project = Project(tmp_path, CMakeLists_txt=lists(body, "C"), app_c=CALLER)
    project.configure("", Halyard_DIR=package)
    project.build()
    assert run(project.binary / "app") == "0 3"
