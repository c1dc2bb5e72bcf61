// halyard._program: the program's commands, in a process that has operators from Python.
#include "generators/program.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <string>

namespace nb = nanobind;

namespace {

// The program forks from any of its threads, and the child may call an operator's function.
void fork_as_python_does() {
  static thread_local PyGILState_STATE gil;
  pthread_atfork([] { gil = PyGILState_Ensure(), PyOS_BeforeFork(); },
                 [] { PyOS_AfterFork_Parent(), PyGILState_Release(gil); },
                 [] { PyOS_AfterFork_Child(), PyEval_SaveThread(); });
}

int run(const std::vector<nb::bytes>& arguments) {
  std::vector<std::string> words = {"halyard"};
  for (const nb::bytes& argument : arguments) words.emplace_back(argument.c_str());
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (std::string& word : words) argv.push_back(word.data());
  fork_as_python_does();
  const nb::gil_scoped_release released;
  return halyard::main(static_cast<int>(argv.size()), argv.data());
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming, performance-unnecessary-value-param)
NB_MODULE(_program, module) { module.def("run", run, nb::arg("arguments")); }
