#include "dsl/internal/catalog.h"

#include <cstring>

#include "dsl/internal/log.h"
#include "dsl/internal/text.h"
#include "dsl/registry.h"

namespace halyard::internal {
namespace {

// Registration runs before main(), where nothing may throw: duplicates are reported on use.
template <class Argument>
std::multimap<std::string, void (*)(Argument&)>& registered() {
  static std::multimap<std::string, void (*)(Argument&)> functions;
  return functions;
}

}  // namespace

bool register_operator(const char* name, void (*algorithm)(Op&)) noexcept {
  registered<Op>().emplace(name, algorithm);
  return true;
}

bool register_schedule(const char* name, void (*schedule)(Schedule&)) noexcept {
  registered<Schedule>().emplace(name, schedule);
  return true;
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& entry : registered<Op>()) names.push_back(entry.first);
  return names;
}

Recipe find_operator(const std::string& name) {
  const auto algorithm = registered<Op>().find(name);
  if (algorithm == registered<Op>().end()) throw Error(unknown("operator", name, operator_names()));
  if (registered<Op>().count(name) > 1) fail("two operators are named {}", name);
  if (registered<Schedule>().count(name) > 1) fail("{} has two CPU schedules", name);
  const auto schedule = registered<Schedule>().find(name);
  return {name, algorithm->second,
          schedule != registered<Schedule>().end() ? schedule->second : nullptr};
}

Interface Recipe::interface() const { return define(name, algorithm, {}).interface; }

std::shared_ptr<Log> Recipe::unscheduled(const Variant& variant, const Target& target) const {
  Definition definition = define(name, algorithm, variant);
  // The runtime has one table for all of an operator's kernels.
  const runtime::Signature first = interface().signature;
  if (std::memcmp(&first, &definition.interface.signature, sizeof first) != 0) {
    fail("{}: the signature and the stages that store must be the same for every variant", name);
  }
  return std::make_shared<Log>(std::move(definition), target, knobs);
}

std::shared_ptr<Log> Recipe::scheduled(const Variant& variant, const Target& target) const {
  auto log = unscheduled(variant, target);
  Schedule s(log);
  if (schedule) within(name, [&] { schedule(s); });
  log->check();
  return log;
}

}  // namespace halyard::internal
