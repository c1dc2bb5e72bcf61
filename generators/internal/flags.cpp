// The flags that several commands share.
#include <set>

#include "base/files.h"
#include "base/outputs.h"
#include "base/text.h"
#include "dsl/internal/schedule/log.h"
#include "generators/internal/commands.h"

namespace halyard::internal {
namespace {

// Sets a knob if the schedule has it, and returns those that it came across. The schedule is that
// for this target and the operator's first type, or else that for bf16 on a matrix unit.
std::set<std::string> set_knob(CatalogEntry& entry, Target target, bool on_unit,
                               const std::string& name, const std::string& text) {
  const Interface op = entry.interface();
  const std::vector<DType> types = op.allowed_types(0, f32);
  if (on_unit && std::ranges::count(types, bf16) == 0) return {};
  if (on_unit && !target.is_gpu()) target.isa = isas_of(target.arch).back();
  std::set<std::string> known;
  for (const Variant& variant : variants_of(op, {on_unit ? bf16 : types.at(0), {}})) {
    const auto knobs = names_of(entry.scheduled(variant, target)->knobs());
    known.insert(knobs.begin(), knobs.end());
    if (!known.contains(name)) continue;
    (target.is_gpu() ? entry.gpu_knobs : entry.cpu_knobs)[name] =
        static_cast<int>(std::clamp<int64_t>(parse_int(name, text), INT32_MIN, INT32_MAX));
    break;
  }
  return known;
}

}  // namespace

std::pair<std::string, std::string> split_setting(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) fail("{} is not NAME=VALUE", quote(text));
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Variant parse_variant(const std::string& dtype, const std::vector<std::string>& settings) {
  std::vector<std::string> all = settings;
  for (size_t at = dtype.find(':'); at != std::string::npos; at = dtype.find(':', at + 1)) {
    all.push_back(dtype.substr(at + 1, dtype.find(':', at + 1) - at - 1));
  }
  Variant variant{parse_dtype(dtype.substr(0, dtype.find(':'))), {}};
  for (const std::string& setting : all) {
    const auto [it, fresh] = variant.settings.insert(split_setting(setting));
    if (!fresh) fail("{} is given twice", quote(it->first));
  }
  return variant;
}

std::vector<Backend> find_backends(const ScheduleFlags& flags) {
  std::set<Backend> backends;
  for (const std::string& target : flags.targets) backends.insert(parse_backend(target));
  if (backends.empty()) fail("--target names nothing");
  return {backends.begin(), backends.end()};
}

Backend find_backend(const ScheduleFlags& flags) {
  const std::vector<Backend> backends = find_backends(flags);
  if (backends.size() > 1)
    fail("this command takes one target, and was given {}", fmt::join(flags.targets, ", "));
  return backends[0];
}

std::vector<CatalogEntry> find_entries(const std::vector<std::string>& ops,
                                       const ScheduleFlags& flags, const Destination& destination) {
  const std::vector<Backend> backends = find_backends(flags);
  std::vector<CatalogEntry> entries;
  for (const std::string& op : ops) {
    if (index_of(entries, op) < 0) entries.push_back(find_operator(op));
  }
  for (CatalogEntry& entry : entries) {
    if (flags.automatic) entry.cpu_schedule = entry.gpu_schedule = {};
  }

  std::set<std::pair<std::string, bool>> replaced;
  for (const std::string& file : flags.files) {
    const std::string text = read_input(file, kMaxScheduleBytes);
    const ScheduleHeader header = read_header(text, file);
    const std::string& op = header.op;
    const int r = index_of(entries, op);
    if (r < 0) fail("{}: the schedule is for {}, not {}", file, quote(op), fmt::join(ops, " or "));
    CatalogEntry& entry = entries[r];
    const auto suits = [&](Backend b) {
      return (entry.backend_for(b) != Backend::cpu) == header.gpu;
    };
    if (std::ranges::none_of(backends, suits)) {
      fail("{}: the schedule is for {}, where {} does not run with --target {}", file,
           header.gpu ? "GPUs" : "the CPU", op, fmt::join(flags.targets, ","));
    }
    if (!replaced.emplace(op, header.gpu).second)
      fail("{}: {} has a schedule file already", file, op);
    (header.gpu ? entry.gpu_schedule : entry.cpu_schedule) = [=](Schedule& s) {
      s.load(text, file);
    };
  }

  for (const std::string& flag : flags.knobs) {
    const auto [name, text] = split_setting(flag);
    std::set<std::string> known;
    for (const bool on_unit : {false, true}) {
      if (known.contains(name)) break;
      for (CatalogEntry& entry : entries) {
        for (const Backend backend : backends) {
          const Target target = typical_target(destination, entry.backend_for(backend));
          known.merge(set_knob(entry, target, on_unit, name, text));
        }
      }
    }
    if (!known.contains(name)) throw Error(unknown("knob", name, {known.begin(), known.end()}));
  }
  return entries;
}

}  // namespace halyard::internal
