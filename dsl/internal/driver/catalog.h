// The registered operators.
#pragma once

#include <functional>
#include <memory>

#include "dsl/internal/ir/interface.h"
#include "dsl/internal/ir/target.h"
#include "dsl/op.h"
#include "dsl/roofline.h"

namespace halyard {
class Schedule;
}  // namespace halyard

namespace halyard::internal {

class Log;

// An algorithm and the schedules to give it: all that is needed to make any of its kernels.
struct CatalogEntry {
  std::string name;
  std::function<void(Op&)> algorithm;
  std::function<void(Schedule&)> cpu_schedule,
      gpu_schedule = {};  // where one is empty, it is automatic
  bool host_only = false;
  std::map<std::string, int> cpu_knobs = {}, gpu_knobs = {};

  Interface interface() const;
  // Where it runs, when this back end is asked for.
  Backend backend_for(Backend wanted) const { return host_only ? Backend::cpu : wanted; }
  std::function<void(Schedule&)> schedule_for(const Target& target) const;
  std::shared_ptr<Log> unscheduled(const Variant& variant, const Target& target) const;
  // Checked as a whole.
  std::shared_ptr<Log> scheduled(const Variant& variant, const Target& target) const;
  // The same, but a CPU with a matrix unit shares the kernel of one without, if they have the same
  // schedule. It may get another without tensorizing: to read weights that were packed for it.
  std::shared_ptr<Log> scheduled_in_library(const Variant& variant, const Target& target) const;
  // Whether the schedule packs anything ahead of time, on this machine.
  bool packs(const Variant& variant, Backend backend) const;
};

// For the operators that have no schedule. It is made of recipes, so schedules/ registers it.
bool register_automatic(void (*schedule)(Schedule&),
                        std::vector<Op::Path> (*paths)(const Op&)) noexcept;

// In alphabetical order.
std::vector<std::string> operator_names();
// Whether it was registered from outside Halyard.
bool is_users(const std::string& name);
CatalogEntry find_operator(const std::string& name);
// Of a registered operator. It is worked out once.
const Interface& interface_of(const std::string& name);
// An algorithm that is not registered, with the schedules that are registered under this name.
CatalogEntry with_schedules(const std::string& name, std::function<void(Op&)> algorithm);
// For a user's operator that is defined at run time. The first gives it as find_operator() would
// after the second.
CatalogEntry as_unregistered(CatalogEntry entry);
void register_entry(const CatalogEntry& entry);
Roofline find_roofline(const std::string& name);

}  // namespace halyard::internal
