#include "dsl/internal/catalog.h"

#include <cstring>
#include <mutex>
#include <ranges>

#include "dsl/internal/log.h"
#include "dsl/internal/text.h"
#include "dsl/registry.h"

namespace halyard::internal {
namespace {

// Registration runs before main(), where nothing may throw: duplicates are reported on use.
template <class Argument, bool kGpu = false>
std::multimap<std::string, void (*)(Argument&)>& registered() {
  static std::multimap<std::string, void (*)(Argument&)> functions;
  return functions;
}

std::multimap<std::string, Roofline>& rooflines() {
  static std::multimap<std::string, Roofline> functions;
  return functions;
}

}  // namespace

bool register_roofline(const char* name, Roofline function) noexcept {
  rooflines().emplace(name, function);
  return true;
}

Roofline find_roofline(const std::string& name) {
  if (rooflines().count(name) > 1) fail("two roofline functions are named {}", name);
  if (rooflines().contains(name)) return rooflines().find(name)->second;
  std::vector<std::string> known;
  for (const auto& entry : rooflines()) known.push_back(entry.first);
  throw Error(unknown("roofline function", name, known));
}

bool register_operator(const char* name, void (*algorithm)(Op&)) noexcept {
  registered<Op>().emplace(name, algorithm);
  return true;
}

bool register_schedule(const char* name, bool gpu, void (*schedule)(Schedule&)) noexcept {
  (gpu ? registered<Schedule, true>() : registered<Schedule>()).emplace(name, schedule);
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
  return with_schedules(name, algorithm->second);
}

const Interface& interface_of(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, Interface> known;
  const std::scoped_lock lock(mutex);
  if (!known.contains(name)) known.emplace(name, find_operator(name).interface());
  return known.at(name);
}

Recipe with_schedules(const std::string& name, std::function<void(Op&)> algorithm) {
  const auto &cpu = registered<Schedule>(), &gpu = registered<Schedule, true>();
  if (cpu.count(name) > 1) fail("{} has two CPU schedules", name);
  if (gpu.count(name) > 1) fail("{} has two GPU schedules", name);
  Recipe recipe{name, std::move(algorithm), cpu.contains(name) ? cpu.find(name)->second : nullptr};
  if (gpu.contains(name)) {
    recipe.gpu_schedule = gpu.find(name)->second;
    recipe.host_only = !recipe.gpu_schedule;
  }
  return recipe;
}

Interface Recipe::interface() const {
  Interface op = define(name, algorithm, {}).interface;
  op.forms = {op.signature};
  if (op.signature.form == runtime::kNone) return op;
  const Interface::Param form = op.params[op.signature.form];
  for (const std::string& word : form.choices | std::views::drop(1)) {
    const Interface other = define(name, algorithm, {f32, {{form.name, word}}}).interface;
    if (names_of(other.params) != names_of(op.params) ||
        names_of(other.tensors) != names_of(op.tensors))
      fail("{}: every value of {} must have the same tensors and parameters", name, form.name);
    op.forms.push_back(other.signature);
    for (size_t t = 0; t < op.tensors.size(); ++t) {
      if (other.tensors[t].shape != op.tensors[t].shape)
        op.tensors[t].shape += " or " + other.tensors[t].shape;
    }
  }
  return op;
}

std::shared_ptr<Log> Recipe::unscheduled(const Variant& variant, const Target& target) const {
  Definition definition = define(name, algorithm, variant);
  // The runtime has one table for all of a form's kernels.
  const auto matches = [&](const runtime::Signature& form) {
    return std::memcmp(&form, &definition.interface.signature, sizeof form) == 0;
  };
  if (std::ranges::none_of(interface().forms, matches)) {
    fail("{}: the signature and the stages that store must be the same for every variant", name);
  }
  return std::make_shared<Log>(std::move(definition), target,
                               target.is_gpu() ? gpu_knobs : cpu_knobs);
}

std::shared_ptr<Log> Recipe::scheduled(const Variant& variant, const Target& target) const {
  auto log = unscheduled(variant, target);
  Schedule s(log);
  const auto& schedule = target.is_gpu() ? gpu_schedule : cpu_schedule;
  // With none, it would run on one of the GPU's threads.
  if (target.is_gpu() && !schedule)
    fail("{} has no GPU schedule: give it one with HALYARD_GPU_SCHEDULE or --schedule", name);
  if (schedule) within(name, [&] { schedule(s); });
  log->drop_unused_knobs();
  log->check();
  return log;
}

std::shared_ptr<Log> Recipe::scheduled_in_library(const Variant& variant,
                                                  const Target& target) const {
  auto own = scheduled(variant, target);
  if (target.isa <= Isa::avx512) return own;
  auto plain = scheduled(variant, {target.arch, Isa::avx512});
  return own->text() == plain->text() ? plain : own;
}

}  // namespace halyard::internal
