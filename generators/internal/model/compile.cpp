// `halyard compile`, and the same from C++.
#include <ranges>

#include "base/text.h"
#include "generators/internal/commands.h"
#include "generators/internal/manifest/rows.h"
#include "generators/internal/model/explain.h"
#include "generators/internal/model/model_api.h"
#include "generators/internal/model/trial.h"
#include "generators/model.h"

namespace halyard::graph::internal {
namespace {

// The one whose library will compute its groups, if any. Otherwise our kernels do, with a warning.
const VendorLibrary* find_vendor(const Cut& cut, Backend backend, const Destination& destination) {
  for (const VendorLibrary& vendor : vendor_libraries()) {
    const auto is_its = [&](const Cut::Group& g) { return backend_of(g.pattern) == vendor.name; };
    if (std::ranges::none_of(cut.groups, is_its)) continue;
    const char* obstacle = backend != vendor.backend ? "the target is another"
                           : vendor.object.empty()   ? "Halyard was built without it"
                           : !destination.is_host()  ? "the platform or the architecture is another"
                                                     : nullptr;
    if (obstacle == nullptr) return &vendor;
    fmt::print(stderr,
               "warning: {} is not called, since {}: Halyard's kernels compute the {}.* groups\n",
               vendor.title, obstacle, vendor.name);
  }
  return nullptr;
}

// Returns what it explains.
std::string build(const Cut& cut, const CompileCommand& command) {
  const ArchiveOptions& options = command.archive;
  const std::string &target = command.target, &drawing = command.drawing;
  const bool tries = command.check || command.profile;
  if (!tries && (!command.inputs.empty() || !command.sizes.empty()))
    fail("--inputs and --at are for --check and --profile");
  const Backend backend = parse_backend(target);
  if (backend != Backend::cpu && !options.isas.empty())
    fail("--isa is for the CPU, which --target leaves out");
  Archive archive(options);
  if (tries && !archive.destination.is_host())
    fail("--check and --profile run the library, which is for another platform or architecture");
  const Path weights_path = Path(options.directory) / (options.name + ".safetensors");
  archive.check_outputs({{weights_path, {}, is_weights_file}});
  if (!drawing.empty()) archive.check_outputs({{weights_path, {}}, {drawing, {}}});
  const VendorLibrary* vendor = find_vendor(cut, backend, archive.destination);
  ModelTables model(cut, backend, vendor != nullptr ? vendor->name : "");
  archive.add_driver(backend);
  for (ModelTables::Operator& op : model.ops) {
    for (const runtime::Key key : op.keys)
      archive.add(op.library, op.entry, variant_of(op.library.interface, key), backend);
  }
  const SafetensorsFile weights = model.weights.file();
  const LibraryText text = write_model_api(options.name, model, weights, vendor);

  Archive::Extras extras{true};
  extras.files = {weights.at(weights_path)};
  extras.files[0].is_ours = is_weights_file;
  if (vendor != nullptr) {
    extras.object = vendor->object;
    for (const std::string& directory : vendor->directories)
      extras.libraries.push_back("-L" + directory);
    extras.libraries.insert(extras.libraries.end(), vendor->libraries.begin(),
                            vendor->libraries.end());
  }
  archive.compile(text, extras);
  std::string explanation, dot;
  if (command.explain || !drawing.empty()) {
    const Footprint footprint(model, archive);
    explanation = explain(model, footprint);
    dot = draw(cut, footprint);
  }
  if (!drawing.empty()) extras.files.push_back({drawing, {dot}});
  archive.write(text, extras);
  if (!tries) return explanation;
  if (command.explain) fmt::print("{}", explanation);
  try_model(command, cut, archive.link_shared(text, extras));
  return "";
}

int64_t parse_size(const std::string& name, std::string_view text) {
  const int64_t value = parse_int(printable(name), text);
  if (value < 0) fail("{} is {}, and a size is not negative", printable(name), value);
  return value;
}

std::pair<std::string, std::string> split_at_last(const std::string& flag) {
  const size_t at = flag.rfind('=');
  if (at == std::string::npos) fail("{} is not NAME=VALUE", quote(flag));
  return {flag.substr(0, at), flag.substr(at + 1)};
}

Partition partition_model(const ModelFlags& flags) {
  OnnxOptions options{.outputs = flags.outputs};
  for (const auto& [given, sizes] :
       {std::pair(&flags.dims, &options.dims), {&flags.bounds, &options.bounds}}) {
    for (const std::string& flag : *given) {
      if (!sizes->insert(split_size(flag)).second)
        fail("{} is given twice", quote(split_size(flag).first));
    }
  }
  for (const std::string& flag : flags.shapes) {
    auto [name, text] = split_at_last(flag);
    if (options.shapes.contains(name)) fail("{} is given twice", quote(name));
    // 1x3x224x224 and [1, 3, 224, 224] too.
    std::erase_if(
        text, [](char c) { return std::string_view("[]()").find(c) != std::string_view::npos; });
    std::ranges::replace(text, 'x', ',');
    Shape& shape = options.shapes[name];
    for (const auto piece : std::views::split(text, ','))
      shape.push_back(parse_size(name, {piece.begin(), piece.end()}));
  }
  std::vector<std::string> backends;
  for (const std::string& name : flags.backends) backends.push_back(lower_case(trimmed(name)));
  if (backends == std::vector<std::string>{"none"}) backends.clear();
  Partition groups = partition(read_onnx(flags.file, options), backends);
  for (const std::string& flag : flags.settings) {
    const auto [name, value] = split_setting(flag);
    const size_t dot = name.find('.');
    if (dot == std::string::npos) fail("{} is not OP.NAME=VALUE", quote(flag));
    groups = groups.with(name.substr(0, dot), name.substr(dot + 1), value);
  }
  return groups;
}

}  // namespace
}  // namespace halyard::graph::internal

namespace halyard::graph {

std::string compile(const Partition& partition, const std::string& directory,
                    const CompileOptions& o) {
  internal::CompileCommand command;
  command.archive = {o.name,    directory, o.arch, o.isas, o.records,
                     o.devices, o.shared,  true,   o.jobs, o.platform};
  command.target = o.target, command.drawing = o.draw, command.explain = true;
  return internal::build(partition.cut(), command);
}

}  // namespace halyard::graph

namespace halyard::internal {

std::pair<std::string, int64_t> split_size(const std::string& flag) {
  const auto [name, text] = graph::internal::split_at_last(flag);
  return {name, graph::internal::parse_size(name, text)};
}

void execute(const CompileCommand& command) {
  const graph::Partition partition = graph::internal::partition_model(command.model);
  const std::string text = graph::internal::build(partition.cut(), command);
  if (command.explain) fmt::print("{}", text);
}

std::vector<Row> find_rows(const ModelFlags& flags, Backend backend) {
  const graph::Partition partition = graph::internal::partition_model(flags);
  const graph::internal::ModelTables model(partition.cut(), backend, "");
  std::vector<Row> rows;
  if (!model.programs.front().is_static())
    fail(
        "a kernel is tuned for one shape, so fix the model's symbolic dimensions with --dim or "
        "--shape");
  for (const auto& step : model.programs.front().steps) {
    const std::string& op = model.ops[step.op].entry.name;
    const auto is_same = [&](const Row& row) {
      return row.op == op && row.problem.params == step.problem->params &&
             row.problem.tensors == step.problem->tensors;
    };
    if (std::ranges::count(operator_names(), op) == 0 || std::ranges::any_of(rows, is_same))
      continue;
    rows.push_back({op,
                    "",
                    fmt::format("{}-{}", printable(Path(flags.file).stem().string()), rows.size()),
                    step.problem->tensors[0] ? step.problem->tensors[0]->dtype : f32,
                    *step.problem,
                    {},
                    {}});
  }
  if (rows.empty()) fail("{} calls no operator that can be tuned", flags.file);
  return rows;
}

}  // namespace halyard::internal
