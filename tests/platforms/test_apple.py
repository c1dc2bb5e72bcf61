"""Archives for macOS and iOS, linked by LLD and then run as part of a Linux program under qemu."""

import re

import pytest

from tests.package.projects import Project
from tests.platforms.toolchains import (
    FOR_AARCH64,
    PRINTED,
    QEMU,
    TWO_LIBRARIES,
    needs,
    two_libraries,
)
from tests.support.machine import ROOT, halyard, run, slow

STAND_IN = ROOT / "tests" / "cross" / "darwin_stand_in.c"
IGNORED = (
    r"pthread_(attr_.*|sigmask|set_qos.*|atfork)|__cxa_atexit|dyld_stub_binder|__chkstk_darwin"
)


def as_elf(directory, platform, *archives):
    """Returns assembly that has the image of a dylib, with the fixups that dyld would make."""
    needs("ld64.lld", "llvm-objdump", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    flags = (
        "-arch",
        "arm64",
        "-platform_version",
        platform,
        "14",
        "14",
        "-undefined",
        "dynamic_lookup",
    )
    assert (
        run(
            "ld64.lld",
            *flags,
            "-dylib",
            "-no_fixup_chains",
            "-all_load",
            *archives,
            "-o",
            "all.dylib",
            cwd=directory,
        )
        == ""
    )

    def listed(flag, pattern):
        return re.findall(
            pattern, run("llvm-objdump", "--macho", flag, "all.dylib", cwd=directory), re.MULTILINE
        )

    file, image = (directory / "all.dylib").read_bytes(), bytearray()
    segments = r"vmaddr (\w+)\s+vmsize (\w+)\s+fileoff (\w+)\s+filesize (\w+)"
    for address, size, start, stored in (
        [int(n, 0) for n in row] for row in listed("-p", segments)
    ):
        image = image.ljust(address, b"\0") + file[start : start + stored].ljust(size, b"\0")

    def in_linux(name):
        own = "darwin_" + name.lstrip("_")
        return (
            "darwin_nothing"
            if re.fullmatch(IGNORED, name)
            else own
            if re.search(rf"\b{own}\b", STAND_IN.read_text())
            else name
        )

    words = {}
    for address in (int(a, 0) for a in listed("--rebase", r"(0x\w+) +pointer")):
        words[address] = f"image + {int.from_bytes(image[address : address + 8], 'little')}"
    for flag in ("--bind", "--lazy-bind"):
        for address, name in listed(flag, r"(0x\w+) .* _?(\w+)$"):
            words[int(address, 0)] = in_linux(name)

    (directory / "image").write_bytes(image)
    lines, done = ['.section .image, "awx"', ".p2align 14", "image:"], 0
    for address, word in sorted(words.items()):
        lines += [f'.incbin "{directory}/image", {done}, {address - done}'] * (address > done) + [
            f".quad {word}"
        ]
        done = address + 8
    lines.append(f'.incbin "{directory}/image", {done}')
    for address, name in listed("--exports-trie", r"^(0x\w+) +_(\w+)"):
        lines.append(f".globl {name}\n.type {name}, %function\n.set {name}, image + {address}")
    (directory / "image.s").write_text("\n".join(lines) + "\n")
    return directory / "image.s"


@slow
@pytest.mark.parametrize("platform", ["macos", "ios"])
def test_two_libraries_run_in_one_program(tmp_path, platform):
    two_libraries(tmp_path, "--platform", platform)
    image = as_elf(tmp_path, platform, "libmine.a", "libmodel.a")
    run(
        "aarch64-linux-gnu-gcc",
        "-I.",
        TWO_LIBRARIES,
        STAND_IN,
        image,
        "-lm",
        "-static",
        cwd=tmp_path,
    )
    # The oldest phone has no extension, and the oldest Mac has many.
    for cpu in ["max"] + ["cortex-a72"] * (platform == "ios"):
        assert run("qemu-aarch64", "-cpu", cpu, "./a.out", cwd=tmp_path) == PRINTED


@slow
def test_the_kernels_for_each_extension_are_right(prefix, tmp_path):
    ops = ["attention:bf16", "matmul:bf16", "rope:f16", "softmax:f32"]
    ops += [
        f"linear_quantized:f32:format={name}:arithmetic=int8:packed=false"
        for name in ("q8_0", "q4_k", "q6_k", "iq4_nl")
    ]
    halyard("generate", *ops, "--platform", "macos", "--name", "t", "-o", tmp_path)
    image = as_elf(tmp_path, "macos", "libt.a")
    run(
        "aarch64-linux-gnu-gcc",
        "-shared",
        "-fPIC",
        STAND_IN,
        image,
        "-lm",
        "-o",
        "libt.so",
        cwd=tmp_path,
    )
    project = Project(tmp_path)
    project.source = ROOT / "tests" / "cross"
    project.configure(prefix, CMAKE_CXX_FLAGS="", **FOR_AARCH64)
    run("cmake", "--build", project.binary, "--target", "library_tests")
    tests = [
        "*/Int8.*",
        *("*/Operator.Matches*/{}_neon*_{}".format(*op.split(":")) for op in ops[:4]),
    ]
    for isa in ("neon_bf16", "neon_dot"):
        settings = f"HALYARD_TEST_LIBRARY={tmp_path}/libt.so", f"HALYARD_ISA={isa}"
        printed = run(
            "env",
            *settings,
            *QEMU,
            project.binary / "library_tests",
            "--gtest_filter=" + ":".join(tests),
        )
        assert "[  PASSED  ] 5 tests" in printed
