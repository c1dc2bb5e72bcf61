// A choice has several schedules for the same stages. Each call takes the first that suits its
// sizes, its workspace and its GPU. Log::alternatives() makes a nest of each.
#include "base/text.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

void require_choice(const Nest& nest) {
  if (!nest.before_choice) fail("there is no begin_choice() before it");
}

void begin_choice(Nest& nest) {
  if (nest.before_choice) fail("a choice cannot be inside another");
  nest.before_choice = std::make_shared<const Nest>(nest);
}

void otherwise(Nest& nest) {
  require_choice(nest);
  const std::shared_ptr<const Nest> before = nest.before_choice;
  nest = *before;
  nest.before_choice = before;
}

void end_choice(Nest& nest) {
  require_choice(nest);
  if (nest.assumption != Assumption::nothing) fail("the last alternative may assume nothing");
  nest.before_choice = nullptr;
}

void bound(Nest& nest, const Place& loop, int most) {
  check_factor("bound", most, INT32_MAX);
  Level& level = nest.level(loop);
  nest.bounds.push_back(
      {level.extent <= most,
       fmt::format("the schedule bounds {} to {} iterations", loop.text(), most)});
  if (level.reduces) level.padded = most;
}

void at_least(Nest& nest, const Places& loops, int count) {
  Expr iterations = 1.0f;
  for (const Place& loop : loops) iterations *= nest.level(loop).extent;
  nest.bounds.push_back({iterations >= count, "the schedule is for larger sizes"});
}

void assume(Nest& nest, const std::string& what) {
  if (nest.alternative == 0) require_choice(nest);
  const auto assumed =
      static_cast<Assumption>(parse_choice("assumption", what, {"aligned", "usual"}) + 1);
  nest.assumption = std::max(nest.assumption, assumed);
}

const Declare kBeginChoiceDirective("begin_choice", "", begin_choice, For::gpu);
const Declare kOtherwiseDirective("otherwise", "", otherwise, For::gpu);
const Declare kEndChoiceDirective("end_choice", "", end_choice, For::gpu);
const Declare kBoundDirective("bound", "loop, most", bound, For::gpu);
const Declare kAtLeastDirective("at_least", "loops, count", at_least, For::gpu);
const Declare kAssumeDirective("assume", "what", assume, For::gpu);

}  // namespace
}  // namespace halyard::internal
