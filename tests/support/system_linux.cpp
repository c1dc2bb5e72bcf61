#include <dlfcn.h>

#include "tests/support/shell.h"
#include "tests/support/system.h"

namespace halyard::test {

ptrdiff_t threads_in_process() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

bool has_one_library() { return getenv("HALYARD_TEST_LIBRARY") != nullptr; }

void* open_library(const std::string& arguments) {
  const auto open = [](const char* path) {
    void* library = dlopen(path, RTLD_NOW);
    if (library == nullptr) throw std::runtime_error(dlerror());
    return library;
  };
  if (has_one_library()) return open(getenv("HALYARD_TEST_LIBRARY"));
  const Scratch scratch;
  const Outcome made =
      scratch.run("\"$halyard\" generate " + arguments + " --name t --shared -o .");
  if (made.status != 0) throw std::runtime_error(made.output);
  return open((scratch.path / "libt.so").c_str());
}

void* find_function(void* library, const std::string& name) { return dlsym(library, name.c_str()); }

}  // namespace halyard::test
