// libFuzzer's entry, for the parser that $HALYARD_FUZZ names.
#include <cstdint>
#include <cstdlib>

#include "dsl/error.h"
#include "tests/fuzz/parsers.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const kName = getenv("HALYARD_FUZZ");
  try {
    halyard::test::parsers().at(kName != nullptr ? kName : "")({data, data + size});
  } catch (const halyard::Error&) {
    return 0;
  }
  return 0;
}
