"""Libraries for Windows, linked by MinGW and run under Wine."""

import shutil

import pytest
import torch

from tests.package.projects import ISA, Project, lists
from tests.platforms.test_archives import check_symbols
from tests.platforms.toolchains import (
    FOR_WINDOWS,
    MINGW,
    ON_CPU,
    PRINTED,
    TWO_LIBRARIES,
    compile_model,
    needs,
    wine,
)
from tests.support.gguf_models import Type, save_gguf
from tests.support.language_models import greedy, tiny_model
from tests.support.machine import ROOT, halyard, need, run, slow


@pytest.fixture(autouse=True)
def _tools():
    needs(MINGW, "wine")


def test_a_dll_and_a_static_library_run_in_one_program(prefix, tmp_path):
    compile_model(tmp_path, "--platform", "windows", ISA)
    check_symbols("windows", tmp_path, "model")
    body = f"""
        halyard_add_library(mine OPS rmsnorm SHARED FLAGS {ISA})
        add_executable(app [[{TWO_LIBRARIES}]])
        target_include_directories(app PRIVATE [[{tmp_path}]])
        target_link_libraries(app PRIVATE mine [[{tmp_path}/model.lib]])"""
    project = Project(tmp_path, CMakeLists_txt=lists(body, "C"))
    project.configure(prefix, CMAKE_C_FLAGS="-Wall -Wextra -Werror", **FOR_WINDOWS)
    project.build()
    shutil.copy(project.binary / "halyard_mine" / "mine.dll", project.binary)
    assert wine(project.binary / "app.exe", cwd=tmp_path) == PRINTED


UNLOADER = r"""
#include <stdio.h>
#include <windows.h>
#include "ops.h"
int main(void) {
  static float data[1 << 22];
  int64_t shape[] = {1 << 10, 1 << 12};
  DLTensor x = {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  halyard_context context = HALYARD_CONTEXT_INIT;
  for (context.threads = 1; context.threads <= 2; ++context.threads) {
    HMODULE dll = LoadLibraryA("ops.dll");
    if (((__typeof__(ops_relu)*)GetProcAddress(dll, "ops_relu"))(&context, &x, &x, NULL)) return 1;
    FreeLibrary(dll);
    Sleep(20);
    printf("%d", GetModuleHandleA("ops.dll") != NULL);
  }
}
"""


@slow
def test_a_dll_stays_loaded_only_once_it_has_workers(tmp_path):
    halyard("generate", "relu", "--platform", "windows", "--shared", "-o", tmp_path)
    (tmp_path / "main.c").write_text(UNLOADER)
    run(MINGW, "main.c", cwd=tmp_path)
    assert wine("a.exe", cwd=tmp_path) == "01"


def library_tests(prefix, directory, **settings):
    project = Project(directory)
    project.source = ROOT / "tests" / "cross"
    project.configure(prefix, CMAKE_CXX_FLAGS="", **FOR_WINDOWS, **settings)
    project.build()
    return project.binary


@slow
def test_every_operator_is_right_on_each_instruction_set(prefix, tmp_path):
    built = library_tests(prefix, tmp_path)
    for isa in ("baseline", "avx2", "avx_vnni", "avx512", "amx"):
        assert "[  PASSED  ]" in wine(
            built / "library_tests.exe", ON_CPU, environment={"HALYARD_ISA": isa}
        )


@slow
def test_a_dll_reaches_opencl_and_names_the_driver_of_cuda(prefix, tmp_path):
    need("opencl")
    ops = "rmsnorm", "rope", "linear"
    built = library_tests(
        prefix, tmp_path, DLL="ON", OPS=";".join(ops), DTYPES="f32", TARGETS="opencl;cuda"
    )
    shutil.copy(built / "library" / "halyard_t" / "t.dll", built)
    tests = ":".join(
        f"*/Operator.Matches*/{op}_{gpu}_f32" for op in ops for gpu in ("opencl", "cuda")
    )
    printed = wine(
        built / "library_tests.exe",
        f"--gtest_filter={tests}",
        environment={"HALYARD_TEST_NEEDS": "opencl"},
    )
    assert "[  PASSED  ] 3 tests" in printed and "there is no CUDA driver (nvcuda.dll)" in printed


@slow
def test_the_llama_example_gives_the_tokens_of_float64(prefix, tmp_path):
    project = Project(tmp_path, "llama")
    # The compiler must not see this machine's other headers.
    shutil.copytree("/usr/include/nlohmann", tmp_path / "json" / "include" / "nlohmann")
    shutil.copytree(
        "/usr/share/cmake/nlohmann_json", tmp_path / "json" / "share" / "cmake" / "nlohmann_json"
    )
    settings = {"LLAMA_DTYPES": "f32", "LLAMA_FORMATS": "q8_0", "LLAMA_ARITHMETIC": "float"}
    project.configure(
        f"{prefix};{tmp_path / 'json'}",
        LLAMA_FLAGS=ISA,
        CMAKE_EXE_LINKER_FLAGS="-static",
        **settings,
        **FOR_WINDOWS,
    )
    project.build()

    directory = tmp_path / "mein Modell ä 模型"
    model = tiny_model("llama", intermediate_size=64)
    model.save_pretrained(directory, max_shard_size="20KB")
    prompt = torch.randint(96, (60,)).tolist()

    def continued(path, *flags):
        text = " ".join(map(str, prompt)) + "\r\n"
        printed = wine(project.binary / "llama.exe", path, "--steps", 12, *flags, input=text)
        return list(map(int, printed.splitlines()[0].split()))

    assert continued(directory, "--dtype", "f32") == greedy(model.double(), prompt, 12)
    file = save_gguf(model, directory / "ü.gguf", lambda _: Type.Q8_0)
    assert continued(file, "--cache", "f32") == greedy(model, prompt, 12)
