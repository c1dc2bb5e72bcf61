"""What the tests in Python share: the build, commands, and what this machine has."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HALYARD_BUILD", ROOT / "build"))
TARGETS = ["cpu", "cuda", "opencl"]
slow = pytest.mark.skipif("HALYARD_TEST_ALL" not in os.environ, reason="left to ./run test --all")
# PoCL is slow to compile a model of many kernels.
QUICK_TARGETS = ["cpu", "cuda", pytest.param("opencl", marks=slow)]


def run(*command, status=0, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", **options
    )
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done.stdout + done.stderr


def halyard(*arguments, **options):
    return run(BUILD / "halyard", *arguments, **options)


def samples(page, *languages):
    """The blocks of code on a page of the manual."""
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


def best_isa():
    flags = Path("/proc/cpuinfo").read_text().split()
    return "avx512" if "avx512bw" in flags else "avx2" if "avx2" in flags else "baseline"


def has_driver(target):
    count = ctypes.c_uint()
    try:
        if target == "cuda":
            return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
        return ctypes.CDLL("libOpenCL.so.1").clGetPlatformIDs(0, None, ctypes.byref(count)) == 0
    except OSError:
        return False


def need(target):
    if target != "cpu" and not has_driver(target):
        assert target not in os.environ.get("HALYARD_TEST_NEEDS", "")
        pytest.skip(f"there is no {target} driver")
