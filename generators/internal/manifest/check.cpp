// `halyard check`, and the rows that `bench` and `tune` take from a manifest.
#include <fnmatch.h>

#include "base/outputs.h"
#include "generators/internal/commands.h"
#include "generators/internal/manifest/rows.h"

namespace halyard::internal {
namespace {

struct Loaded {
  explicit Loaded(const std::string& given)
      : path(given.empty() ? "Halyard's manifest" : given),
        text(given.empty() ? built_in_manifest() : read_input(path, kMaxManifestBytes)),
        faults(path),
        manifest(parse_manifest(text, faults)) {
    // A user's operator hides a built-in one of its name, and so that one's entry.
    if (is_halyards())
      std::erase_if(manifest.entries, [](const Entry& e) { return is_users(e.op()); });
  }

  // A copy of it, changed or from another release, need not have all that is built in now.
  bool is_halyards() const { return text == built_in_manifest(); }

  // Notes every fault of the entry. Its signature is kept only if it fits the operator's.
  std::optional<Interface> find(Entry& entry) {
    std::optional<Interface> op;
    faults.attempt(entry.line, entry.name, [&] {
      const std::vector<std::string> known = operator_names();
      op = find_operator(std::ranges::count(known, entry.name) > 0 ? entry.name : entry.op())
               .interface();
    });
    if (!op || !entry.has_signature) return op;
    // A built-in operator may gain a type or a parameter after a user's manifest was written.
    const bool whole = is_halyards() || (!manifest.project.empty() && is_users(op->name));
    entry.has_signature = check_signature(entry, *op, whole, faults);
    return op;
  }

  std::vector<Row> rows(Entry& entry) {
    const std::optional<Interface> op = find(entry);
    std::vector<Row> all;
    if (!op || !entry.has_signature) return all;
    for (const Workload& workload : entry.workloads)
      std::ranges::move(rows_of(workload, entry, *op, faults, faults), std::back_inserter(all));
    return all;
  }

  bool has(const std::string& op) const {
    return std::ranges::any_of(manifest.entries, [&](const Entry& e) { return is_for(e, op); });
  }

  static bool is_for(const Entry& entry, const std::string& op) {
    return entry.name == op || entry.op() == op;
  }

  Path path;
  std::string text;
  Faults faults;
  Manifest manifest;
};

void check_sources(Loaded& loaded) {
  // Where a copy of Halyard's manifest is kept, its sources are not.
  const std::string project = lower_case(loaded.manifest.project);
  const bool own = loaded.is_halyards() || (!project.empty() && project != "halyard");
  std::vector<Path> roots = {absolute(loaded.path).lexically_normal().parent_path()};
  roots.push_back(roots[0].parent_path());
  for (const Entry& entry : loaded.manifest.entries) {
    for (const auto& [path, line] : entry.sources) {
      std::string portable = path;
      std::ranges::replace(portable, '\\', '/');
      std::error_code ignored;
      if (std::ranges::none_of(
              roots, [&](const Path& root) { return is_regular_file(root / portable, ignored); }))
        loaded.faults.add(line, fmt::format("{}: there is no file {}", entry.name, quote(path)),
                          !own);
    }
  }
}

// A project's manifest has each operator once, but may leave the built-in ones to Halyard's.
void check_coverage(Loaded& loaded) {
  const Manifest& manifest = loaded.manifest;
  for (const Entry& entry : manifest.entries) {
    if (entry.op() != entry.name && index_of(manifest.entries, entry.op()) >= 0)
      loaded.faults.add(entry.line, fmt::format("{} has two entries", entry.op()));
  }
  if (manifest.project.empty()) return;
  std::optional<Loaded> built_in;
  if (!loaded.is_halyards()) built_in.emplace("");
  for (const std::string& op : operator_names()) {
    if (!loaded.has(op) && !(built_in && built_in->has(op)))
      loaded.faults.add(manifest.line, fmt::format("the operator {} has no entry", op));
  }
}

void refuse_faults(const Faults& faults) {
  if (faults.errors() > 0) fail("the workloads have faults:\n{}", trimmed(faults.text(false)));
}

bool has_label(const Row& row, const std::string& pattern) {
  return pattern == row.label || fnmatch(pattern.c_str(), row.label.c_str(), FNM_CASEFOLD) == 0;
}

bool is_wanted(const Row& row, const WorkloadFlags& flags) {
  const auto matches = [&](const std::string& pattern) { return has_label(row, pattern); };
  const auto has_type = [&](const std::string& dtype) { return parse_dtype(dtype) == row.dtype; };
  return (flags.labels.empty() || std::ranges::any_of(flags.labels, matches)) &&
         (flags.dtypes.empty() || std::ranges::any_of(flags.dtypes, has_type));
}

std::vector<Row> given_rows(Loaded& loaded, const WorkloadFlags& flags) {
  if (flags.ops.size() != 1) fail("--workload is for one operator, which must be named");
  Entry entry;
  entry.name = flags.ops[0];
  for (const Entry& listed : loaded.manifest.entries) {
    if (Loaded::is_for(listed, flags.ops[0])) entry = listed;
  }
  if (entry.line == 0) find_operator(entry.name);
  const std::optional<Interface> op = loaded.find(entry);
  refuse_faults(loaded.faults);
  std::vector<Row> rows;
  for (const std::string& text : flags.workloads) {
    Faults faults("--workload");
    if (const std::optional<Workload> workload = parse_workload(text, faults))
      std::ranges::move(rows_of(*workload, entry, *op, faults, loaded.faults),
                        std::back_inserter(rows));
    refuse_faults(faults);
  }
  return rows;
}

std::vector<Row> listed_rows(Loaded& loaded, const WorkloadFlags& flags) {
  for (const std::string& op : flags.ops) {
    if (loaded.has(op)) continue;
    find_operator(op);
    fail("{} has no entry for {}: give --manifest or --workload", loaded.path.string(), op);
  }
  std::vector<Row> rows;
  for (Entry& entry : loaded.manifest.entries) {
    const auto names_it = [&](const std::string& op) { return Loaded::is_for(entry, op); };
    if (flags.ops.empty() || std::ranges::any_of(flags.ops, names_it))
      std::ranges::move(loaded.rows(entry), std::back_inserter(rows));
  }
  return rows;
}

}  // namespace

std::vector<Row> find_rows(const WorkloadFlags& flags) {
  Loaded loaded(flags.manifest);
  refuse_faults(loaded.faults);
  std::vector<Row> rows =
      flags.workloads.empty() ? listed_rows(loaded, flags) : given_rows(loaded, flags);
  refuse_faults(loaded.faults);
  for (const std::string& pattern : flags.labels) {
    if (std::ranges::none_of(rows, [&](const Row& row) { return has_label(row, pattern); }))
      fail("no workload has a label like {}: `bench --list` shows them", quote(pattern));
  }
  std::erase_if(rows, [&](const Row& row) { return !is_wanted(row, flags); });
  if (rows.empty()) fail("no workload has such a type: `bench --list` shows them");
  return rows;
}

void execute(const CheckCommand& command) {
  Loaded loaded(command.manifest);
  size_t rows = 0;
  for (Entry& entry : loaded.manifest.entries) rows += loaded.rows(entry).size();
  if (!command.manifest.empty()) check_sources(loaded);
  check_coverage(loaded);
  fmt::print(stderr, "{}", loaded.faults.text());
  if (const size_t errors = loaded.faults.errors())
    fail("{} has {} error{}", loaded.path.string(), errors, errors == 1 ? "" : "s");
  const size_t entries = loaded.manifest.entries.size();
  fmt::print("{} agrees with the code: {} operator{}, {} row{}\n", loaded.path.string(), entries,
             entries == 1 ? "" : "s", rows, rows == 1 ? "" : "s");
}

}  // namespace halyard::internal
