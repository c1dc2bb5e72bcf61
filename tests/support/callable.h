// Checking what Schedule::build() returns.
#pragma once

#include <gmock/gmock.h>

#include "dsl/callable.h"
#include "dsl/error.h"
#include "dsl/schedule.h"
#include "tests/support/gpu.h"
#include "tests/support/problems.h"

namespace halyard::test {

// Which input each output is to be.
using InPlace = std::map<std::string, std::string>;

// Calls it on guarded memory, with tasks in reverse order. "" if the outputs are as expected.
std::string fault_in(const Callable& callable, const Problem& problem, const Tensors& expected,
                     const InPlace& in_place = {}, Backend backend = Backend::cpu);
inline std::string fault_in(const Callable& callable, const Problem& problem) {
  return fault_in(callable, problem, reference(problem));
}

// A fixture for the CPU and for each of kGpus.
class OnEachTarget : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override { SKIP_WITHOUT(GetParam()); }
  static bool on_cpu() { return GetParam() == Backend::cpu; }
  // With these directives, or else with the automatic schedule.
  static Schedule scheduled(void (*algorithm)(Op&),
                            const std::optional<std::string>& directives = {},
                            CustomizeOptions options = {});
  static std::string fault_of(const Schedule& s, const Tensors& inputs, const Tensors& expected) {
    return fault_in(s.build(), {"op", inputs}, expected, {}, GetParam());
  }
};

#define ON_EACH_TARGET(fixture)                                                           \
  INSTANTIATE_TEST_SUITE_P(All, fixture,                                                  \
                           testing::Values(Backend::cpu, Backend::cuda, Backend::opencl), \
                           [](const auto& test) { return runtime::info(test.param).name; })

inline auto refuses(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

}  // namespace halyard::test
