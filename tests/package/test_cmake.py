"""The CMake package, from projects of their own."""

import re

import pytest

from tests.package.projects import APP, CALLER, ISA, LEAKY, Project, lists
from tests.platforms.toolchains import FOR_AARCH64, QEMU, needs
from tests.support.machine import BUILD, ROOT, halyard, run, slow


def test_the_installation_refers_to_no_other_place(prefix):
    assert run(prefix / "bin" / "halyard", "bench", "--list") == halyard("bench", "--list")
    loaded = run("ldd", prefix / "bin" / "halyard")
    package = "".join(file.read_text() for file in prefix.glob("lib*/cmake/Halyard/*.cmake"))
    assert str(prefix) in loaded and "halyard_add_library" in package
    assert not [place for place in (ROOT, BUILD) if str(place) in loaded + package]
    headers = prefix / "include" / "halyard"
    for header in headers.glob("*/**/*.h"):
        for name in re.findall(r'^#include "(.*)"', header.read_text(), re.MULTILINE):
            assert (headers / name).exists(), f"{header} includes {name}"


def test_only_what_has_changed_is_built_again(prefix, tmp_path):
    body = f"halyard_add_library(mine OPS relu SCHEDULES relu.txt FLAGS {ISA})\n{APP}"
    schedule = 'schedule("relu", version=1)\nvectorize("y.col", 4)\n'
    project = Project(tmp_path, CMakeLists_txt=lists(body, "C"), app_c=CALLER, relu_txt=schedule)
    project.configure(prefix)
    project.build()
    assert run(project.binary / "app") == "0 3"
    assert "no work to do" in project.build()

    project.edit("relu.txt", "4)", "4)  # the same")
    assert "Generating" in (log := project.build()) and "Linking" not in log
    project.edit("relu.txt", "4)", "8)")
    assert "Linking" in (log := project.build()) and "Building" not in log
    project.edit("relu.txt", "col", "cool")
    assert "relu.txt:2" in project.build(status=1)
    project.edit("relu.txt", "cool", "col")
    project.edit("CMakeLists.txt", "OPS relu", "OPS relu DTYPES bf16")
    project.build()
    assert "not generated for x of type f32" in run(project.binary / "app", status=None)


def test_an_operator_in_a_static_library_is_generated_and_is_called_in_process(prefix, tmp_path):
    body = f"""
        add_library(leaky STATIC leaky.cpp)
        target_link_libraries(leaky PRIVATE Halyard::dsl)
        add_executable(generator empty.cpp)
        target_link_libraries(generator PRIVATE leaky Halyard::main)
        halyard_add_library(mine GENERATOR generator SHARED FLAGS {ISA})
        {APP}
        add_executable(direct direct.cpp)
        target_link_libraries(direct PRIVATE leaky Halyard::dsl)"""
    direct = """
        #include <cstdio>
        #include "dsl/schedule.h"
        int main() {
          halyard::Schedule s = halyard::customize("relu");
          s.vectorize("y.i", s.lanes());
          float data[] = {-2, 3};
          int64_t shape[] = {2};
          DLTensor x = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, nullptr, 0};
          s.build()({{"x", &x}, {"y", &x}});
          printf("%g %g", data[0], data[1]);
        }"""
    project = Project(
        tmp_path,
        CMakeLists_txt=lists(body),
        leaky_cpp=LEAKY,
        app_c=CALLER,
        direct_cpp=direct,
        empty_cpp="",
    )
    project.configure(prefix)
    project.build()
    assert run(project.binary / "app") == run(project.binary / "direct") == "-0.5 3"
    assert "mine_silu" not in (project.binary / "halyard_mine" / "mine.h").read_text()
    assert "silu(x" in run(project.binary / "generator", "list")


@pytest.mark.parametrize(("call", "message"), [
    ("halyard_add_library(mine relu)", "'relu' is none of OPS"),
    ("halyard_add_library(my-ops OPS relu)", "letters, digits and _"),
    ("halyard_add_library(mine TARGETS cpu)", "there are no operators"),
    ("halyard_add_library(mine GENERATOR absent)", "'absent' is no target"),
    ("halyard_add_library(mine SOURCES a.cpp)", "add CXX to the languages"),
    ("halyard_add_generator(mine)", "there are no SOURCES"),
])  # fmt: skip
def test_a_wrong_call_is_named(prefix, tmp_path, call, message):
    log = Project(tmp_path, CMakeLists_txt=lists(call, "NONE")).configure(prefix, status=1)
    assert message in " ".join(log.split())


def for_aarch64():
    needs("aarch64-linux-gnu-g++", "qemu-aarch64")
    return FOR_AARCH64


def test_a_users_operator_is_cross_compiled(prefix, tmp_path):
    body = f"halyard_add_library(mine SOURCES leaky.cpp)\n{APP}"
    project = Project(tmp_path, CMakeLists_txt=lists(body, "C"), leaky_cpp=LEAKY, app_c=CALLER)
    project.configure(prefix, **for_aarch64())
    project.build()
    assert run(*QEMU, project.binary / "app") == "-0.5 3"


@pytest.fixture(scope="module")
def cross_tests(prefix, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("cross"))
    project.source = ROOT / "tests" / "cross"
    project.configure(prefix, **for_aarch64())
    return project


@slow
def test_each_int8_instruction_is_exact_on_aarch64(cross_tests):
    run("cmake", "--build", cross_tests.binary, "--target", "library_tests")
    printed = run(*QEMU, cross_tests.binary / "library_tests", "--gtest_filter=*/Int8.*")
    assert "[  PASSED  ] 2 tests" in printed


@slow
def test_every_operator_is_right_on_aarch64(cross_tests):
    cross_tests.build()
    assert "[  PASSED  ]" in run(
        "env",
        f"HALYARD_TEST_LIBRARY={cross_tests.binary}/library/halyard_t/libt.so",
        *QEMU,
        cross_tests.binary / "library_tests",
        "--gtest_filter=*Operator.*",
    )


@slow
def test_fetch_content_brings_it_from_git(tmp_path):
    bring = f"include(FetchContent)\nFetchContent_Declare(Halyard GIT_REPOSITORY file://{ROOT} GIT_TAG {head()})"
    body = f"FetchContent_MakeAvailable(Halyard)\nhalyard_add_library(mine SOURCES leaky.cpp FLAGS {ISA})\n{APP}"
    project = Project(
        tmp_path, CMakeLists_txt=lists(body, bring=bring), leaky_cpp=LEAKY, app_c=CALLER
    )
    project.configure(
        "", CMAKE_CXX_FLAGS="", HALYARD_CUDNN="OFF", Python_EXECUTABLE=ROOT / ".venv/bin/python"
    )
    project.build()
    assert run(project.binary / "app") == "-0.5 3"


def head():
    return run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
