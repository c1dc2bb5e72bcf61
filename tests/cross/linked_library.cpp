// The library is linked into the tests, so they find its functions in a table.
#include <map>

#include "t.h"
#include "tests/support/system.h"

namespace halyard::test {

bool has_one_library() { return true; }

void* open_library(const std::string&) { return nullptr; }

void* find_function(void*, const std::string& name) {
#define FUNCTION(f) {#f, reinterpret_cast<void*>(f)},
  static const std::map<std::string, void*> functions = {
#include "functions.inc"
  };
  return functions.at(name);
}

}  // namespace halyard::test
