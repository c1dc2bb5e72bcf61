// The fixture for the tests of threads.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/library.h"

namespace halyard::test {

class Threads : public testing::Test {
 protected:
  // It has scratch memory, shared and for each thread, and more than one parallel loop.
  static constexpr const char* kOp = "rmsnorm_bwd";

  const Library& library = Library::of(kOp, best_config(f32));
  const Problem problem = problem_of_size(kOp, f32, 200, 700);
  const Tensors expected = reference(problem);

  // "" if the call gives the right answer.
  std::string fault(const halyard_context& context) const {
    Arguments arguments = library.prepare(problem);
    arguments.context = context;
    if (library.call(arguments) != HALYARD_OK) return library.last_error();
    return mismatch(arguments.tensors["dx"]->values(), expected.at("dx")) +
           mismatch(arguments.tensors["dweight"]->values(), expected.at("dweight"));
  }

  static halyard_context on(int threads) {
    halyard_context context = HALYARD_CONTEXT_INIT;
    context.threads = threads;
    return context;
  }
};

}  // namespace halyard::test
