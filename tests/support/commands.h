// A fixture for tests that run commands in a directory of their own.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/shell.h"

namespace halyard::test {

class Commands : public testing::Test {
 protected:
  std::string succeed(const std::string& command) const {
    const Outcome outcome = scratch.run(command);
    EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.output;
    return outcome.output;
  }

  std::string refuse(const std::string& command, int status = 1) const {
    const Outcome outcome = scratch.run(command);
    EXPECT_EQ(outcome.status, status) << command << "\n" << outcome.output;
    return outcome.output;
  }

  Scratch scratch;
};

}  // namespace halyard::test
