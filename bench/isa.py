"""Holds the libraries to AVX2, on a CPU that has more."""

import os
import sys

CAPS = {
    "HALYARD_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def held() -> bool:
    return CAPS.items() <= os.environ.items()


def hold() -> None:
    """Starts this program again, since some read their cap as they are loaded."""
    if not held():
        os.execve(sys.executable, sys.orig_argv, os.environ | CAPS)


def flags() -> list[str]:
    """For `halyard generate`: the kernels of other instruction sets would never run."""
    if held():
        return ["--isa", "avx2"]
    return []
