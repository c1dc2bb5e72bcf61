#include "dsl/internal/driver/catalog.h"

#include <mutex>
#include <optional>
#include <ranges>

#include "base/process.h"
#include "base/text.h"
#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/frontend/builder.h"
#include "dsl/internal/frontend/define.h"
#include "dsl/internal/schedule/log.h"
#include "dsl/internal/schedule/migration.h"
#include "dsl/paths.h"
#include "dsl/registry.h"

namespace halyard::internal {
namespace {

// Registration runs before main(), where nothing may throw: duplicates are reported on use.
template <class Function>
class Registry {
 public:
  bool add(const std::string& name, Origin origin, Function function) {
    entries_.emplace(Key(name, origin), std::move(function));
    return true;
  }

  bool has(const std::string& name, Origin origin) const {
    return entries_.contains({name, origin});
  }

  // The user's, or else the built-in one if that will do.
  std::optional<Function> find(const std::string& name, const char* kind,
                               bool built_in = true) const {
    const Key key(name, has(name, Origin::user) || !built_in ? Origin::user : Origin::built_in);
    if (entries_.count(key) > 1) fail("two {}s are named {}", kind, name);
    if (!entries_.contains(key)) return {};
    return entries_.find(key)->second;
  }

  Function at(const std::string& name, const char* kind) const {
    if (const auto function = find(name, kind)) return *function;
    throw Error(unknown(kind, name, names()));
  }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const Key& key : entries_ | std::views::keys) {
      if (all.empty() || all.back() != key.first) all.push_back(key.first);
    }
    return all;
  }

 private:
  using Key = std::pair<std::string, Origin>;
  std::multimap<Key, Function> entries_;
};

using Paths = std::vector<Op::Path> (*)(const Op&);

struct Catalog {
  Registry<std::function<void(Op&)>> operators;
  Registry<std::function<void(Schedule&)>> cpu_schedules, gpu_schedules;
  Registry<Paths> paths;
  Registry<Roofline> rooflines;
  void (*automatic_schedule)(Schedule&) = nullptr;
  Paths automatic_paths = nullptr;
};

Catalog& catalog() {
  static Catalog all;
  return all;
}

std::function<void(Op&)> with_paths(std::function<void(Op&)> algorithm, Paths paths,
                                    const Migration* migration = nullptr) {
  return [=, algorithm = std::move(algorithm)](Op& op) {
    Builder::of(op).schedule_paths = paths;
    Builder::of(op).definition.migration = migration;
    algorithm(op);
  };
}

}  // namespace

bool register_automatic(void (*schedule)(Schedule&), Paths paths) noexcept {
  catalog().automatic_schedule = schedule;
  catalog().automatic_paths = paths;
  return true;
}

bool register_roofline(const char* name, Origin origin, Roofline function) noexcept {
  return catalog().rooflines.add(name, origin, function);
}

bool register_operator(const char* name, Origin origin, void (*algorithm)(Op&)) noexcept {
  return catalog().operators.add(name, origin, algorithm);
}

bool register_schedule(const char* name, Origin origin, bool gpu,
                       void (*schedule)(Schedule&)) noexcept {
  return (gpu ? catalog().gpu_schedules : catalog().cpu_schedules).add(name, origin, schedule);
}

bool register_paths(const char* name, Origin origin,
                    std::vector<Op::Path> (*paths)(const Op&)) noexcept {
  return catalog().paths.add(name, origin, paths);
}

Roofline find_roofline(const std::string& name) {
  return catalog().rooflines.at(name, "roofline function");
}

std::vector<std::string> operator_names() { return catalog().operators.names(); }

bool is_users(const std::string& name) { return catalog().operators.has(name, Origin::user); }

CatalogEntry find_operator(const std::string& name) {
  return with_schedules(name, catalog().operators.at(name, "operator"));
}

const Interface& interface_of(const std::string& name) {
  const ForkGuard guard;
  static std::mutex mutex;
  static std::map<std::string, Interface> known;
  const std::scoped_lock lock(mutex);
  if (!known.contains(name)) known.emplace(name, find_operator(name).interface());
  return known.at(name);
}

CatalogEntry with_schedules(const std::string& name, std::function<void(Op&)> algorithm) {
  // A built-in schedule knows nothing of a user's loops.
  const auto cpu = catalog().cpu_schedules.find(name, "CPU schedule", !is_users(name)),
             gpu = catalog().gpu_schedules.find(name, "GPU schedule", !is_users(name));
  const Paths paths = catalog()
                          .paths.find(name, "list of paths", !is_users(name))
                          .value_or(cpu ? nullptr : catalog().automatic_paths);
  const Migration* migration = is_users(name) ? nullptr : Migration::find(name);
  return {name, with_paths(std::move(algorithm), paths, migration), cpu.value_or(nullptr),
          gpu.value_or(nullptr), gpu && *gpu == nullptr};
}

CatalogEntry as_unregistered(CatalogEntry entry) {
  entry.algorithm = with_paths(std::move(entry.algorithm),
                               entry.cpu_schedule ? nullptr : catalog().automatic_paths);
  return entry;
}

void register_entry(const CatalogEntry& entry) {
  catalog().operators.add(entry.name, Origin::user, entry.algorithm);
  if (entry.cpu_schedule) catalog().cpu_schedules.add(entry.name, Origin::user, entry.cpu_schedule);
  if (entry.gpu_schedule) catalog().gpu_schedules.add(entry.name, Origin::user, entry.gpu_schedule);
}

std::function<void(Schedule&)> CatalogEntry::schedule_for(const Target& target) const {
  const auto& own = target.is_gpu() ? gpu_schedule : cpu_schedule;
  return own ? own : catalog().automatic_schedule;
}

Interface CatalogEntry::interface() const {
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

std::shared_ptr<Log> CatalogEntry::unscheduled(const Variant& variant, const Target& target) const {
  Definition definition = define(name, algorithm, variant);
  // The runtime has one table for all of a form's kernels.
  if (!is_among(definition.interface.signature, interface().forms)) {
    fail("{}: the signature and the stages that store must be the same for every variant", name);
  }
  return std::make_shared<Log>(std::move(definition), target,
                               target.is_gpu() ? gpu_knobs : cpu_knobs);
}

std::shared_ptr<Log> CatalogEntry::scheduled(const Variant& variant, const Target& target) const {
  auto log = unscheduled(variant, target);
  Schedule s(log);
  within(name, [&] { schedule_for(target)(s); });
  log->drop_unused_knobs();
  check_schedule(*log);
  return log;
}

bool CatalogEntry::packs(const Variant& variant, Backend backend) const {
  const auto log = unscheduled(variant, host_target(backend));
  Schedule s(log);
  within(name, [&] { schedule_for(log->target())(s); });
  return std::ranges::any_of(log->nest().stages,
                             [](const Stage& stage) { return stage.storage.packed; });
}

std::shared_ptr<Log> CatalogEntry::scheduled_in_library(const Variant& variant,
                                                        const Target& target) const {
  auto own = scheduled(variant, target);
  for (Isa isa = target.isa; isa != vector_isa(isa);) {
    isa = below(isa);
    if (std::ranges::count(isas_of(target.arch), isa) == 0) break;
    Target lesser = target;
    lesser.isa = isa;
    std::shared_ptr<Log> lower;
    try {
      lower = scheduled(variant, lesser);
    } catch (const Error&) {
      // The schedule needs what this instruction set lacks.
      break;
    }
    if (own->text() != lower->text() || own->nest().microkernels() != lower->nest().microkernels())
      break;
    own = lower;
  }
  return own;
}

}  // namespace halyard::internal
