// Replays the fuzzers' seeds. Those named refused_* are findings that must now be errors.
#include <gtest/gtest.h>

#include "base/files.h"
#include "dsl/error.h"
#include "tests/fuzz/parsers.h"
#include "tests/support/shell.h"

namespace halyard::test::fuzz_test {
namespace {

TEST(Fuzz, EverySeedIsReadOrRefused) {
  const internal::Path seeds = Scratch().run("printf %s \"$source/tests/fuzz/seeds\"").output;
  for (const auto& [name, parse] : parsers()) {
    EXPECT_FALSE(is_empty(seeds / name));
    for (const auto& file : std::filesystem::directory_iterator(seeds / name)) {
      SCOPED_TRACE(file.path());
      const std::string bytes = internal::read_file(file);
      if (file.path().filename().string().starts_with("refused_")) {
        EXPECT_THROW(parse(bytes), Error);
      } else {
        EXPECT_NO_THROW(parse(bytes));
      }
    }
  }
}

}  // namespace
}  // namespace halyard::test::fuzz_test
