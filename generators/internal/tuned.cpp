#include "generators/internal/tuned.h"

#include <ranges>

#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/frontend/define.h"
#include "dsl/internal/schedule/cost.h"
#include "dsl/internal/schedule/log.h"
#include "generators/internal/measure/child.h"
#include "runtime/bands.h"

namespace halyard::internal {
namespace {

using Status = Record::Status;

// The symbols that make up a record's shape, by name: all the whole numbers that a call decides,
// but for the width of its indices and its strides.
std::map<std::string, runtime::Id> shape_symbols(const runtime::Signature& signature) {
  std::map<std::string, runtime::Id> symbols;
  for (runtime::Id id = 0; id < signature.symbols.count; ++id) {
    if ((id == runtime::kRows || id >= runtime::kFirstSymbol) &&
        signature.symbols[id].is_real == 0 && id != signature.strided &&
        std::ranges::count(signature.derived, id, &runtime::Derived::symbol) == 0 &&
        std::ranges::count(signature.tensors, id, &runtime::TensorSpec::wide) == 0)
      symbols[signature.text(signature.symbols[id].name)] = id;
  }
  return symbols;
}

std::string type_of(const Log& log) {
  return to_text(log.definition().interface, log.definition().variant);
}

using Shape = std::map<std::string, int64_t>;

// It has sizes, but no tensors. What the shape does not say is NaN.
runtime::Call call_with(const runtime::Signature& signature, const Shape& shape) {
  runtime::Call call(signature);
  call.views = {};
  call.symbols.fill(NAN);
  if (signature.strided != runtime::kNone) call.symbols[signature.strided] = 0;
  for (const auto& [name, id] : shape_symbols(signature)) {
    if (shape.contains(name)) call.symbols[id] = static_cast<double>(shape.at(name));
  }
  for (const runtime::Derived& derived : signature.derived) {
    const uint64_t used = runtime::symbols_in(signature, derived.value);
    const auto is_known = [&](int id) {
      return (used >> id & 1) == 0 || !std::isnan(call.symbols[id]);
    };
    if (std::ranges::all_of(std::views::iota(0, int{signature.symbols.count}), is_known))
      call.symbols[derived.symbol] = call.evaluate(derived.value);
  }
  return call;
}

// Empty if the operator has no paths, or the shape alone does not decide among them.
std::string path_of(const Interface& op, const Shape& shape) {
  const runtime::Call call = call_with(op.signature, shape);
  for (const runtime::Derived& derived : op.signature.derived) {
    const double path = call.symbols[derived.symbol];
    if (derived.selector != runtime::kNone && !std::isnan(path))
      return op.selectors[index_of(op.selectors, kPathName)].values[static_cast<size_t>(path)];
  }
  return "";
}

KeyDefaults defaults_of(const CatalogEntry& entry, const Log& log) {
  const Interface& op = log.definition().interface;
  const runtime::Signature& signature = op.signature;
  const Definition usual = define(op.name, entry.algorithm, {log.definition().variant.dtype, {}});
  KeyDefaults defaults{
      to_text(op, usual.variant), {}, [op](const Shape& shape) { return path_of(op, shape); }};
  for (const auto& [name, id] : shape_symbols(signature)) {
    const auto* param = std::ranges::find(signature.params, id, &runtime::ParamSpec::symbol);
    const double value =
        param != signature.params.end()
            ? op.fallback(static_cast<int>(param - signature.params.begin()))
        : std::ranges::count(signature.tensors, id, &runtime::TensorSpec::present) > 0 ? 0
                                                                                       : NAN;
    if (!std::isnan(value)) defaults.shape[name] = static_cast<int64_t>(value);
  }
  return defaults;
}

// A tuned kernel serves one shape, so it may have that shape's sizes as constants. This knob is the
// tuner's own, on the CPU. A schedule file that has knobs is searched over just those.
const std::string kStaticShapes = "static_shapes";

void specialize_to(const std::shared_ptr<Log>& log, const Shape& shape) {
  const runtime::Signature& signature = log->definition().interface.signature;
  runtime::Call call = call_with(signature, shape);
  runtime::join_lines(call);
  Schedule s(log);
  bool is_first = true;
  for (int id = runtime::kFirstSymbol; id < signature.symbols.count; ++id) {
    const std::string name = signature.text(signature.symbols[id].name);
    const double value = call.symbols[id];
    const auto is_taken = [&](const Specialization& other) {
      return other == Specialization{name, static_cast<int>(value)};
    };
    if (std::isnan(value) || value < 1 || name.find('.') != std::string::npos ||
        (is_first && std::ranges::any_of(log->nest().specializations, is_taken)))
      continue;
    s.apply(std::exchange(is_first, false) ? "specialize" : "specialize_also", {name},
            {static_cast<int>(value)});
  }
}

std::shared_ptr<Log> with_knobs(CatalogEntry entry, const Log& fallback, Knobs knobs,
                                const Shape& shape) {
  const auto is_static = knobs.extract(kStaticShapes);
  for (const auto& [name, value] : knobs)
    (fallback.target().is_gpu() ? entry.gpu_knobs : entry.cpu_knobs)[name] = value;
  const Variant& variant = fallback.definition().variant;
  auto log = entry.scheduled({variant.dtype, variant.settings, variant.strided}, fallback.target());
  if (!is_static.empty() && is_static.mapped() != 0) specialize_to(log, shape);
  return log;
}

bool keeps_order(const Log& log, const Log& fallback) {
  return log.definition().interface.relaxes_order ||
         order_of_terms(log.nest()) == order_of_terms(fallback.nest());
}

// Even the schedule's own function may crash or hang on a setting.
Candidate build(const CatalogEntry& entry, const Log& fallback, const Knobs& knobs,
                const Shape& shape, double time_limit) {
  try {
    const Json built = ask_child(time_limit, [&] {
      const std::shared_ptr<Log> log = with_knobs(entry, fallback, knobs, shape);
      if (!keeps_order(*log, fallback)) return Json();
      const KernelFile file = KernelObject(*log).link();
      return Json{file.library.string(), file.function, fingerprint(*log)};
    });
    if (built.is_null())
      return {Status::reorders, "it changes the order of a reduction, and so a row's bits"};
    return {Status::ok, "", {built[0].get<std::string>(), built[1]}, built[2]};
  } catch (const ChildError& e) {
    return {status_of(e), e.what()};
  }
}

// The directives, with numbers for their knobs.
std::string loops_of(const Log& log) {
  std::string text;
  for (Directive directive : log.directives()) {
    for (Size& size : directive.sizes) size = size.value();
    text += to_text(directive);
  }
  return text + "\n";
}

// If the schedule's function crashes on one of them, all are taken to be refused, and so are tried
// one by one.
std::vector<Estimate> estimate(const std::vector<Knobs>& settings, double time_limit,
                               const std::function<Estimate(const Knobs&)>& of) {
  std::vector<Estimate> all(settings.size());
  try {
    const Json answer = ask_child(time_limit, [&] {
      Json list = Json::array();
      for (const Knobs& knobs : settings) {
        try {
          const auto [loops, cost] = of(knobs);
          list.push_back({loops, cost});
        } catch (const Error&) {
          list.push_back({"", 0});
        }
      }
      return list;
    });
    for (size_t i = 0; i < all.size(); ++i) all[i] = {answer[i][0], answer[i][1]};
  } catch (const ChildError&) {
    all.assign(all.size(), {});
  }
  return all;
}

}  // namespace

Subject subject_of(const CatalogEntry& entry, const Row& row, Backend backend, double time_limit) {
  const Target host = host_target(entry.backend_for(backend));
  Problem problem = row.problem;
  const auto variant_for = [&](const Problem& own) {
    const runtime::Key key = CallArguments(own).describe().key;
    return variant_of(entry.interface(), key & ~(host.is_gpu() ? runtime::kStridedKey : 0));
  };
  if (problem.packed && host.is_gpu())
    problem.packed = entry.packs(variant_for(problem), host.backend);
  const CallArguments arguments(problem);
  const runtime::Call call = arguments.describe();
  const Variant variant = variant_for(problem);
  const std::shared_ptr<const Log> fallback = entry.scheduled_in_library(variant, host);

  RecordKey key{entry.name, fingerprint(*fallback),    type_of(*fallback),
                {},         fallback->target().name(), ""};
  for (const auto& [name, id] : shape_symbols(problem.signature))
    key.shape[name] = static_cast<int64_t>(call.symbols[id]);
  Space space;
  for (Knob knob : fallback->knobs()) {
    std::iter_swap(knob.values.begin(), std::ranges::find(knob.values, knob.chosen));
    if (fallback->is_idle(knob)) knob.values.resize(1);
    space.knobs.emplace_back(knob.name, knob.values);
  }
  if (!host.is_gpu() && std::ranges::none_of(fallback->knobs(), &Knob::is_from_text) &&
      index_of(fallback->knobs(), kStaticShapes) < 0)
    space.knobs.emplace_back(kStaticShapes, std::vector{0, 1});
  const auto estimate_one = [=, sizes = call.symbols](const Knobs& knobs, int threads) -> Estimate {
    const std::shared_ptr<Log> log = with_knobs(entry, *fallback, knobs, key.shape);
    if (!keeps_order(*log, *fallback)) return {};
    return {loops_of(*log), host.is_gpu() ? 1 : estimate_cost(log->nest(), sizes, threads)};
  };
  return {row.title(),
          row.label,
          key,
          {host.backend, fallback->target().isa},
          problem,
          space,
          !fallback->definition().interface.relaxes_order,
          [=](const Space::Point& point) {
            return build(entry, *fallback, space.settings(point), key.shape, time_limit);
          },
          [=](const Space::Point& point) -> std::string {
            try {
              return fingerprint(*with_knobs(entry, *fallback, space.settings(point), key.shape));
            } catch (const Error&) {
              return "";
            }
          },
          defaults_of(entry, *fallback),
          [=](const std::vector<Space::Point>& points, int threads) {
            std::vector<Knobs> settings;
            for (const Space::Point& point : points) settings.push_back(space.settings(point));
            return estimate(settings, time_limit,
                            [&](const Knobs& knobs) { return estimate_one(knobs, threads); });
          }};
}

Winners::Winners(const std::vector<std::string>& files, const std::vector<std::string>& devices) {
  std::vector<Record> records;
  for (const std::string& file : files)
    std::ranges::move(read_records(file), std::back_inserter(records));
  const auto is_of = [](const Record& r, const std::string& device) {
    return lower_case(r.key.device).find(lower_case(device)) != std::string::npos;
  };
  for (const std::string& device : devices) {
    if (std::ranges::any_of(records, [&](const Record& r) { return is_of(r, device); })) continue;
    std::set<std::string> known;
    for (const Record& r : records) known.insert(quote(r.key.device));
    fail("no record is of a device like {}; they are of: {}", quote(device),
         fmt::join(known, ", "));
  }
  records_ = std::move(records);
  std::erase_if(records_, [&](const Record& r) {
    return !devices.empty() &&
           std::ranges::none_of(devices, [&](const auto& d) { return is_of(r, d); });
  });
}

std::vector<Winners::Choice> Winners::replacing(const CatalogEntry& entry, const Log& fallback) {
  const auto is_of_operator = [&](const Record& r) { return r.key.op == entry.name; };
  if (fallback.definition().variant.strided || std::ranges::none_of(records_, is_of_operator))
    return {};
  const RecordKey kernel{entry.name, fingerprint(fallback),    type_of(fallback),
                         {},         fallback.target().name(), ""};
  if (!asked_.insert(kernel).second) return {};
  const std::vector<Record> own = winners_for(records_, kernel, defaults_of(entry, fallback));
  const auto symbols = shape_symbols(fallback.definition().interface.signature);
  std::vector<Choice> choices;
  std::map<std::map<std::string, int64_t>, const Record*> by_shape;
  for (const Record& r : own) {
    Choice choice{nullptr, {}, r.label};
    try {
      if (!std::ranges::equal(symbols | std::views::keys, r.key.shape | std::views::keys))
        fail("the operator has other dimensions or parameters now");
      choice.log = with_knobs(entry, fallback, r.knobs, r.key.shape);
      for (const auto& [name, value] : r.knobs) {
        if (name != kStaticShapes && index_of(choice.log->knobs(), name) < 0)
          fail("the schedule has no knob {} now", quote(name));
      }
      if ((!r.schedule.empty() && fingerprint(*choice.log) != r.schedule) ||
          !keeps_order(*choice.log, fallback))
        fail("its knobs give another schedule now");
    } catch (const Error& e) {
      fmt::print(stderr, "{}: warning: the record for {} {} is stale, and is not applied: {}\n",
                 r.place, entry.name, quote(r.label), e.what());
      ++stale_;
      continue;
    }
    if (const auto [other, fresh] = by_shape.emplace(r.key.shape, &r); !fresh) {
      fail("{} {} has winners on both {} and {}: pick one with --device", entry.name,
           quote(r.label), quote(other->second->key.device), quote(r.key.device));
    }
    for (const auto& [name, id] : symbols)
      choice.shape.push_back({id, static_cast<double>(r.key.shape.at(name))});
    choices.push_back(std::move(choice));
  }
  chosen_ += choices.size();
  return choices;
}

std::string Winners::summary() const {
  return fmt::format(
      "tuning records: {} winners applied, {} stale, {} for other operators, types, targets or "
      "instruction sets, or tuned again since",
      chosen_, stale_, winners_of(records_).size() - chosen_ - stale_);
}

}  // namespace halyard::internal
