"""CMake projects outside the source tree."""

import shutil

from tests.support.machine import ROOT, best_isa, run

ISA = f"--isa={best_isa()}"


class Project:
    def __init__(self, directory, example=None, **files):
        """A keyword is a file's name, with _ for its dot."""
        self.source, self.binary = directory / "source", directory / "build"
        if example:
            shutil.copytree(ROOT / "examples" / example, self.source)
        self.source.mkdir(exist_ok=True)
        for name, text in files.items():
            (self.source / ".".join(name.rsplit("_", 1))).write_text(text)

    def configure(self, prefix, status=0, **variables):
        variables = {
            "CMAKE_PREFIX_PATH": prefix,
            "CMAKE_CXX_FLAGS": "-Wall -Wextra -Werror",
        } | variables
        words = [f"-D{name}={value}" for name, value in variables.items()]
        return run(
            "cmake", "-S", self.source, "-B", self.binary, "-G", "Ninja", *words, status=status
        )

    def build(self, status=0):
        return run("cmake", "--build", self.binary, status=status)

    def edit(self, file, old, new):
        text = (self.source / file).read_text()
        assert old in text
        (self.source / file).write_text(text.replace(old, new))


def lists(body, languages="C CXX", bring="find_package(Halyard 0.1 REQUIRED)"):
    return f"cmake_minimum_required(VERSION 3.22)\nproject(Mine LANGUAGES {languages})\n{bring}\n{body}\n"


# Prints what this library's `relu` makes of -2 and 3.
CALLER = """
#include <stdio.h>
#include "mine.h"
int main(void) {
  float data[] = {-2, 3};
  int64_t shape[] = {2};
  DLTensor x = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  if (mine_relu(NULL, &x, &x, NULL) != HALYARD_OK) return puts(mine_last_error());
  printf("%g %g", data[0], data[1]);
}
"""
APP = "add_executable(app app.c)\ntarget_link_libraries(app PRIVATE mine)"

# A user's operator that has the name of a built-in one.
LEAKY = """
#include "dsl/halyard.h"
#include "schedules/recipes.h"
using namespace halyard;
void relu(Op& op) {
  auto x = op.input("x", "[N]"), y = op.output("y", "[N]", {.in_place = x});
  auto i = op.loop("i");
  y(i) = max(x(i), x(i) * 0.25f);
}
void schedule_relu(Schedule& s) { schedule_pointwise(s, "y"); }
HALYARD_OPERATOR(relu);
HALYARD_CPU_SCHEDULE(relu, schedule_relu);
"""
