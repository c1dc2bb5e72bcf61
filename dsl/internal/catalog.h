// The registered operators.
#pragma once

#include <functional>
#include <memory>

#include "dsl/internal/interface.h"
#include "dsl/internal/target.h"

namespace halyard {
class Op;
class Schedule;
}  // namespace halyard

namespace halyard::internal {

class Log;

// An algorithm and the schedule to give it: all that is needed to make any of its kernels.
struct Recipe {
  std::string name;
  std::function<void(Op&)> algorithm;
  std::function<void(Schedule&)> schedule;  // may be empty
  std::map<std::string, int> knobs = {};

  Interface interface() const;
  std::shared_ptr<Log> unscheduled(const Variant& variant, const Target& target) const;
  // Checked as a whole.
  std::shared_ptr<Log> scheduled(const Variant& variant, const Target& target) const;
};

// In alphabetical order.
std::vector<std::string> operator_names();
Recipe find_operator(const std::string& name);

}  // namespace halyard::internal
