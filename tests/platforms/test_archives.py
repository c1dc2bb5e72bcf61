"""What each platform's archive shows and needs, and those that run as Linux programs."""

import re

import onnx
import pytest

from tests.package.projects import APP, CALLER, Project, lists
from tests.platforms.system_symbols import ALLOWED
from tests.platforms.toolchains import (
    PRINTED,
    TWO_LIBRARIES,
    compile_model,
    every_function,
    needs,
    two_libraries,
)
from tests.support.machine import halyard, run, slow


def check_symbols(platform, directory, name):
    needs("llvm-nm")
    archive = directory / (f"{name}.lib" if platform == "windows" else f"lib{name}.a")
    decoration = "_" if platform in ("macos", "ios") else "__imp_"
    symbols = {"U": set(), "T": set()}
    for kind, symbol in re.findall(r" (\w) (\S+)$", run("llvm-nm", "-g", archive), re.MULTILINE):
        symbols[kind].add(symbol.removeprefix(decoration))
    header = (directory / f"{name}.h").read_text()
    assert symbols["T"] == set(
        re.findall(rf"^(?!static)\w[\w *]* ({name}_\w+)\(", header, re.MULTILINE)
    )
    assert "malloc" in symbols["U"] and symbols["U"] - ALLOWED[platform] == set()


@pytest.mark.parametrize(
    "platform",
    [
        "macos",
        "android",
        *(pytest.param(p, marks=slow) for p in ("ios", "musl", "windows", "wasm")),
    ],
)
def test_a_model_shows_only_its_functions_and_needs_only_the_system(platform, tmp_path):
    compile_model(tmp_path, "--platform", platform)
    check_symbols(platform, tmp_path, "model")


@slow
@pytest.mark.parametrize("platform", ["macos", "android", "windows", "wasm"])
def test_so_does_a_library_of_every_operator(platform, tmp_path):
    ops = re.findall(r"^\w+", halyard("list"), re.MULTILINE)
    flags = "--dtype", "f32,f16,bf16,f64", "--variant", "format=q4_0", "--platform", platform
    halyard("generate", *ops, *flags, "-o", tmp_path)
    check_symbols(platform, tmp_path, "ops")


@slow
@pytest.mark.parametrize("platform", ALLOWED)
def test_so_does_a_model_of_every_function(platform, tmp_path):
    onnx.save(every_function(), tmp_path / "model.onnx")
    # A DLL is linked against the very lists of what Windows has.
    flags = ["--shared"] * (platform == "windows")
    halyard("compile", tmp_path / "model.onnx", "--platform", platform, *flags, "-o", tmp_path)
    check_symbols(platform, tmp_path, "model")


@slow
@pytest.mark.parametrize("platform", ["macos", "android"])
def test_each_arm_extension_has_its_instructions(platform, tmp_path):
    needs("llvm-objdump")
    ops = "linear_quantized:f32:format=q8_0:arithmetic=int8:packed=true", "matmul:bf16"
    halyard("generate", *ops, "--isa", "neon_dot,neon_bf16", "--platform", platform, "-o", tmp_path)
    code = run("llvm-objdump", "-d", "--mattr=+dotprod,+i8mm,+bf16", tmp_path / "libops.a")
    for instruction in ("sdot", "smmla", "bfmmla"):
        assert len(re.findall(rf"\t{instruction}\b", code)) >= 16
    # Both systems keep this register for themselves.
    assert not re.search(r"\b[xw]18\b", code)


def test_another_platform_has_the_same_header_and_warns_of_the_old_archive(tmp_path):
    halyard("generate", "relu", "--isa", "avx2", "-o", tmp_path)
    header = (tmp_path / "ops.h").read_text()
    printed = halyard("generate", "relu", "--isa", "avx2", "--platform", "windows", "-o", tmp_path)
    assert "libops.a is now out of date" in printed and (tmp_path / "ops.h").read_text() == header


def test_a_static_program_runs_with_musl(tmp_path):
    needs("musl-gcc")
    two_libraries(tmp_path, "--platform", "musl", "--isa", "baseline")
    run("musl-gcc", "-static", "-I.", TWO_LIBRARIES, "-L.", "-lmine", "-lmodel", cwd=tmp_path)
    assert run("./a.out", cwd=tmp_path) == PRINTED


@slow
def test_cmake_follows_a_compiler_for_musl(prefix, tmp_path):
    needs("musl-gcc")
    body = f"halyard_add_library(mine OPS relu)\n{APP}"
    project = Project(tmp_path, CMakeLists_txt=lists(body, "C"), app_c=CALLER)
    project.configure(prefix, CMAKE_C_COMPILER="musl-gcc", CMAKE_EXE_LINKER_FLAGS="-static")
    project.build()
    assert "--platform musl" in (project.binary / "build.ninja").read_text()
    assert run(project.binary / "app") == "0 3"


# Where glibc differs from Bionic: in a name, and in 8 unused bytes at the end of a struct.
AS_BIONIC = """
#include <errno.h>
#include <pthread.h>
#include <string.h>
int* __errno(void) { return &errno; }
int __real_pthread_attr_init(pthread_attr_t*);
int __wrap_pthread_attr_init(void* shorter) {
  pthread_attr_t own;
  return __real_pthread_attr_init(&own), memcpy(shorter, &own, 56), 0;
}
"""


@slow
def test_androids_archives_run_as_linux_and_link_for_16_kb_pages(tmp_path):
    needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
    two_libraries(tmp_path, "--platform", "android")
    (tmp_path / "bionic.c").write_text(AS_BIONIC)
    link = ["aarch64-linux-gnu-gcc", "-I.", TWO_LIBRARIES, "bionic.c", "-L.", "-lmine", "-lmodel"]
    link += ["-lm", "-Wl,--wrap=pthread_attr_init"]
    run(*link, "-static", cwd=tmp_path)
    assert run("qemu-aarch64", "./a.out", cwd=tmp_path) == PRINTED
    flags = "-shared", "-fPIC", "-Wl,-z,max-page-size=16384,-z,text,-z,defs", "-o", "libapp.so"
    run(*link, *flags, cwd=tmp_path)


@pytest.mark.parametrize(("flags", "message"), [
    ("--platform beos", "no platform 'beos'"),
    ("--platform macos --arch x86_64", "the platform macos is for aarch64, not x86_64"),
    ("--platform Linux --arch wasm32", "linux is for x86_64 or aarch64, not wasm32"),
    ("--platform wasm --target cuda", "CUDA is not available on wasm"),
    ("--platform wasm --isa avx2", "no wasm32 instruction set 'avx2'"),
    ("--platform windows --name Kernel32", "would hide the system's library"),
    ("--platform windows --name aux", "keeps the name aux for a device"),
    ("--platform android --shared", "--shared is for linux and windows"),
])  # fmt: skip
def test_what_a_platform_lacks_is_named(tmp_path, flags, message):
    assert message in halyard("generate", "relu", *flags.split(), "-o", tmp_path, status=1)
    assert list(tmp_path.iterdir()) == []


def test_a_missing_toolchain_is_named(prefix, tmp_path):
    zig = next(prefix.glob("lib*/halyard-toolchain/ziglang"))
    zig.rename(aside := zig.with_name("aside"))
    try:
        words = "generate", "relu", "--platform", "ios", "-o", tmp_path / "out"
        printed = run(
            prefix / "bin" / "halyard", *words, status=1, env={"HALYARD_CACHE": str(tmp_path)}
        )
    finally:
        aside.rename(zig)
    assert "pip install ziglang==0.17" in printed


def test_cmake_refuses_a_system_that_it_does_not_know(prefix, tmp_path):
    project = Project(tmp_path, CMakeLists_txt=lists("halyard_add_library(mine OPS relu)", "NONE"))
    assert "no library for FreeBSD" in project.configure(
        prefix, status=1, CMAKE_SYSTEM_NAME="FreeBSD"
    )
