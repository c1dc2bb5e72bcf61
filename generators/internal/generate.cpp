// `halyard generate`.
#include <ranges>

#include "base/text.h"
#include "dsl/internal/frontend/signatures.h"
#include "dsl/internal/schedule/log.h"
#include "generators/internal/c_api.h"
#include "generators/internal/commands.h"

namespace halyard::internal {
namespace {

using Variants = std::map<std::string, std::vector<Variant>>;

// Works out which kernels are asked for, and refuses any request that would have no effect.
class Contents {
 public:
  // Each operator gets those of the types that it takes. A setting narrows those that have it.
  Contents(Archive& archive, const std::vector<CatalogEntry>& entries, const Variants& by_operator,
           const std::vector<Backend>& backends)
      : archive_(archive), backends_(backends) {
    for (const CatalogEntry& entry : entries) add(entry, by_operator.at(entry.name));
    for (const Variant& variant : by_operator | std::views::values | std::views::join) {
      if (!types_.empty() && !types_.contains(variant.dtype))
        fail("none of these operators takes {}", name_of(variant.dtype));
      for (const auto& setting : variant.settings) {
        if (settings_.contains(setting.first)) continue;
        throw Error(unknown("variant or type variable", setting.first,
                            {settings_.begin(), settings_.end()}));
      }
    }
  }

  std::vector<LibraryOperator> ops;

 private:
  void add(const CatalogEntry& entry, const std::vector<Variant>& variants) {
    LibraryOperator op{entry.interface(), {}, {}, {}};
    const Interface& interface = op.interface;
    for (Variant wanted : variants) {
      if (!interface.uses_type(0)) {
        wanted.dtype = f32;
      } else if (std::ranges::count(interface.allowed_types(0, wanted.dtype), wanted.dtype) > 0) {
        types_.insert(wanted.dtype);
      } else {
        continue;
      }
      for (const Variant& variant : variants_of(interface, wanted)) {
        for (const Backend asked : backends_) {
          const Backend backend = entry.backend_for(asked);
          if (backend == Backend::cpu ||
              (!variant.strided && (!variant.is_packed() || entry.packs(variant, backend))))
            note(op, archive_.add(op, entry, variant, backend)->definition().variant);
        }
      }
    }
    if (op.kernels.empty())
      fail("{} takes none of these types: {}", entry.name, type_notes(interface));
    ops.push_back(std::move(op));
  }

  void note(LibraryOperator& op, const Variant& variant) {
    for (const auto& setting : variant.settings) settings_.insert(setting.first);
    Variant shown{variant.dtype, variant.settings};
    for (const std::string& automatic : {kPathName, kPackedName}) shown.settings.erase(automatic);
    const auto is_same = [&](const Variant& other) {
      return other.dtype == shown.dtype && other.settings == shown.settings;
    };
    if (std::ranges::none_of(op.variants, is_same)) op.variants.push_back(shown);
  }

  Archive& archive_;
  const std::vector<Backend>& backends_;
  std::set<DType> types_;
  std::set<std::string> settings_;
};

}  // namespace

void execute(const GenerateCommand& command) {
  std::vector<std::string> ops = command.ops;
  if (command.own) std::ranges::copy_if(operator_names(), std::back_inserter(ops), is_users);
  if (ops.empty()) fail("--own finds nothing: register each operator with HALYARD_OPERATOR");
  // OP:TYPE takes the place of --dtype for that operator.
  Variants variants;
  for (std::string& op : ops) {
    const size_t colon = op.find(':');
    const std::vector<std::string> dtypes =
        colon == op.npos ? command.dtypes : std::vector{op.substr(colon + 1)};
    if (dtypes.empty()) fail("there is nothing to generate");
    op = op.substr(0, colon);
    for (const std::string& dtype : dtypes)
      variants[op].push_back(parse_variant(dtype, command.variant));
  }
  Archive archive(command.archive);
  const std::vector<CatalogEntry> entries =
      find_entries(ops, command.schedule, archive.destination);
  const std::vector<Backend> backends = find_backends(command.schedule);
  archive.check_outputs({});
  if (!command.emulation.empty()) archive.emulation = read_file(command.emulation);
  for (Target& target : archive.cpus) {
    if (!command.scheduled_as.empty())
      target.scheduled_as = parse_isa(command.scheduled_as, target.arch);
  }
  const auto on_cpu = [&](const CatalogEntry& op) {
    return op.backend_for(backends[0]) == Backend::cpu;
  };
  if (!command.archive.isas.empty() && std::ranges::none_of(entries, on_cpu))
    fail("--isa is for the CPU, which --target leaves out");
  for (const CatalogEntry& op : entries) {
    if (op.host_only && backends.back() != Backend::cpu && !command.archive.quiet)
      fmt::print(stderr, "{} runs only on the host\n", op.name);
  }

  const LibraryText text =
      write_c_api(command.archive.name, Contents(archive, entries, variants, backends).ops);
  archive.compile(text, {});
  archive.write(text, {});
}

}  // namespace halyard::internal
