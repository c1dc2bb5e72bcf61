#include "generators/internal/model/explain.h"

#include <list>
#include <ranges>

#include "base/text.h"
#include "dsl/internal/schedule/log.h"

namespace halyard::graph::internal {
namespace {

// An operator of the library, with those of its kernels that this machine can call.
struct LoadedOperator {
  LoadedOperator(const LibraryOperator& op, Backend backend, const Archive& archive) {
    const auto load = [&](const std::string& function) {
      return archive.link_kernel(function).load(backend);
    };
    std::set<std::string> loaded;
    for (const auto& [key, functions] : op.kernels) {
      runtime::Variant& variant = variants.emplace_back(runtime::Variant{key, {}, {}});
      if (const int gpu = static_cast<int>(backend) - 1; gpu >= 0)
        variant.gpus[gpu] = load(*loaded.insert(functions.gpus[gpu]).first);
      for (size_t isa = 0; isa < functions.cpus.size(); ++isa) {
        if (!functions.cpus[isa].empty() && includes(host_target().isa, static_cast<Isa>(isa)))
          variant.kernels[isa] = load(*loaded.insert(functions.cpus[isa]).first).kernel;
      }
    }
    for (const LibraryOperator::Tuned& t : op.tuned) {
      if (loaded.contains(t.replaces))
        tuned.push_back({load(t.replaces).kernel, t.shape, load(t.function)});
    }
    table = {op.interface.forms, variants, tuned};
  }

  std::vector<runtime::Variant> variants;
  std::vector<runtime::Tuned> tuned;
  runtime::Operator table;
};

std::string scratch_text(const std::optional<size_t>& bytes) {
  return bytes ? fmt::format("scratch {} bytes", *bytes) : "scratch known on loading";
}

// ", path winograd_4": the algorithm that a group's last call takes, if its operator has several.
std::string path_text(const ModelTables& model, size_t group, const Target& target) {
  const auto& steps = model.lowered.steps;
  const auto last = std::ranges::find(steps.rbegin(), steps.rend(), group, &Lowered::Step::group);
  if (last == steps.rend() || last->offloaded || last->entry.name == kPointwiseName) return "";
  const ModelTables::Step& step = model.steps[steps.rend() - last - 1];
  const Interface& op = model.ops[step.op].library.interface;
  const int paths = index_of(op.selectors, kPathName);
  if (paths < 0) return "";
  const Variant variant =
      last->entry.scheduled(variant_of(op, step.key), target)->definition().variant;
  return ", path " +
         (variant.falls_back ? op.selectors[paths].values.back() : variant.settings.at(kPathName));
}

// Inside the quotes of a label.
std::string dot_text(std::string text) {
  replace_all(text, "\\", "\\\\");
  replace_all(text, "\"", "\\\"");
  replace_all(text, "&", "&amp;");
  return text;
}

}  // namespace

Footprint::Footprint(const ModelTables& model, const Archive& archive)
    : scratch(model.cut.groups.size() + 1, 0), target(archive.cpus[0]) {
  for (const Target& cpu : archive.cpus) {
    if (cpu.has(target.isa) && host_target().has(cpu.isa)) target = cpu;
  }
  if (model.backend != Backend::cpu) target = gpu_target(target.arch, model.backend);
  const bool can_ask = archive.cpus[0].arch == host_arch();
  const Lowered& lowered = model.lowered;
  std::list<LoadedOperator> loaded;
  std::vector<runtime::Operator> ops;
  for (const ModelTables::Operator& op : model.ops) {
    ops.push_back(can_ask ? loaded.emplace_back(op.library, model.backend, archive).table
                          : runtime::Operator{op.library.interface.forms, {}});
  }

  std::vector<runtime::Step> steps;
  std::vector<runtime::Allocation> allocations(lowered.buffers.size());
  for (const Lowered::Step& source : lowered.steps) {
    const ModelTables::Step& step = model.steps[steps.size()];
    steps.push_back({"", &ops[step.op], source.operands, step.params, source.offloaded});
    const runtime::StepArguments arguments(model.backend, steps.back());
    size_t bytes = 0;
    std::optional<size_t>& most = scratch[source.group];
    if (source.offloaded ||
        query_scratch(ops[step.op], HALYARD_CONTEXT_INIT, arguments.in_order.data(), bytes,
                      arguments.params.data()) != HALYARD_OK)
      most.reset();
    if (most) most = std::max(*most, bytes);
    allocations.push_back({0, 0, static_cast<int64_t>(bytes), false, 0});
  }

  runtime::ModelTable table{};
  table.name = "";
  table.backend = model.backend;
  table.buffers = lowered.buffers;
  table.steps = steps;
  require_ok(plan_workspace(table, allocations, workspace));
  std::vector<int64_t> change(steps.size() + 1);
  for (const runtime::Allocation& b : allocations | std::views::take(lowered.buffers.size())) {
    if (b.last >= 0) change[b.first] += b.bytes, change[b.last + 1] -= b.bytes;
  }
  for (int64_t alive = 0; const int64_t bytes : change)
    most_alive = std::max(most_alive, alive += bytes);
}

std::string explain(const ModelTables& model, const Footprint& footprint) {
  const Cut& cut = model.cut;
  std::string text;
  for (size_t g = 0; g < cut.groups.size(); ++g) {
    const Cut::Group& group = cut.groups[g];
    std::vector<std::string> names;
    for (const Node* node : group.nodes) names.push_back(cut.names.at(node));
    const Node& result = **group.nodes.rbegin();
    const auto calls = std::ranges::count(model.lowered.steps, g, &Lowered::Step::group);
    text += fmt::format("{}: {} -> {}{}; {} call{}{}, {}\n", group.pattern, fmt::join(names, ", "),
                        name_of(result.dtype), to_text(result.shape), calls, calls == 1 ? "" : "s",
                        path_text(model, g, footprint.target), scratch_text(footprint.scratch[g]));
  }
  for (const Refusal& r : cut.refusals)
    text += fmt::format("refused {} at {}: {}\n", r.pattern, r.node, r.reason);
  const bool known =
      std::ranges::all_of(footprint.scratch, [](const auto& bytes) { return bytes.has_value(); });
  return text +
         fmt::format("workspace: {}{} bytes{}; the tensors alive in it at once have at most {}\n",
                     known ? "" : "at least ", footprint.workspace,
                     model.backend == Backend::cpu && known ? " on this machine" : "",
                     footprint.most_alive);
}

std::string draw(const Cut& cut, const Footprint& footprint) {
  std::map<const Node*, size_t> ids;
  for (const Node* node : cut.names | std::views::keys) ids.emplace(node, ids.size());
  std::string text = "digraph model {\n  node [shape=box, style=filled, fillcolor=white];\n", edges;
  const auto add_edge = [&](const Value& from, const std::string& to) {
    if (!from.is_constant())
      edges += fmt::format("  n{} -> {} [label=\" {}\"];\n", ids.at(&from.node()), to,
                           to_text(from.shape()));
  };
  for (const auto& [name, value] : cut.graph.inputs())
    text += fmt::format("  n{} [shape=oval, label=\"{}\"];\n", ids.at(&value.node()),
                        dot_text(printable(name)));
  for (size_t g = 0; g < cut.groups.size(); ++g) {
    const Cut::Group& group = cut.groups[g];
    text += fmt::format(
        "  subgraph cluster_{} {{\n    label=\"{}\\n{}\";\n    style=filled;\n    fillcolor={};\n",
        g, dot_text(printable(group.pattern)), scratch_text(footprint.scratch[g]),
        backend_of(group.pattern) == kOwnBackend ? "lightblue" : "palegreen");
    for (const Node* node : group.nodes) {
      text += fmt::format("    n{} [label=\"{}\\n{}\"];\n", ids.at(node), node->kind,
                          dot_text(cut.names.at(node)));
      for (const Value& input : node->inputs) add_edge(input, fmt::format("n{}", ids.at(node)));
    }
    text += "  }\n";
  }
  for (size_t i = 0; const auto& [name, value] : cut.graph.outputs()) {
    text += fmt::format("  output{} [shape=oval, label=\"{}\"];\n", i, dot_text(printable(name)));
    add_edge(value, fmt::format("output{}", i++));
  }
  return text + edges + "}\n";
}

}  // namespace halyard::graph::internal
