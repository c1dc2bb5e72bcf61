#include "generators/internal/model/explain.h"

#include <list>
#include <ranges>

#include "base/text.h"
#include "dsl/internal/schedule/log.h"
#include "runtime/model/plan.h"
#include "runtime/model/step.h"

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

std::string scratch_text(const Footprint& footprint, size_t group) {
  if (footprint.is_dynamic) return "scratch depends on the inputs";
  const std::optional<size_t>& bytes = footprint.scratch[group];
  return bytes ? fmt::format("scratch {} bytes", *bytes) : "scratch known on loading";
}

// ", path winograd_4": the algorithm that a call takes at typical sizes, if its operator has
// several.
std::string path_text(const ModelTables& model, const ModelTables::Step* step, const Target& target,
                      std::map<std::pair<int, runtime::Key>, std::string>& known) {
  if (step == nullptr || step->kind != runtime::Step::Kind::call ||
      model.ops[step->op].entry.name == kPointwiseName)
    return "";
  const Interface& op = model.ops[step->op].library.interface;
  const int paths = index_of(op.selectors, kPathName);
  const auto [entry, fresh] = known.try_emplace({step->op, step->key});
  if (paths < 0 || !fresh) return entry->second;
  const Variant variant =
      model.ops[step->op].entry.scheduled(variant_of(op, step->key), target)->definition().variant;
  return entry->second = ", path " + (variant.falls_back ? op.selectors[paths].values.back()
                                                         : variant.settings.at(kPathName));
}

std::string explain_program(const ModelTables& model, const ModelTables::Program& program,
                            const Footprint& footprint) {
  const Cut& cut = *program.cut;
  std::vector<std::vector<const ModelTables::Step*>> calls(cut.groups.size() + 1);
  for (const ModelTables::Step& step : program.steps) {
    if (step.op >= 0) calls[step.group].push_back(&step);
  }
  std::string text;
  std::map<std::pair<int, runtime::Key>, std::string> paths;
  for (const runtime::SizeRule& rule : program.rules)
    text += fmt::format(
        "{}: {}\n", rule.kind == runtime::SizeRule::Kind::selects ? "branch" : "checks", rule.text);
  for (size_t g = 0; g < cut.groups.size(); ++g) {
    const Cut::Group& group = cut.groups[g];
    std::vector<std::string> names;
    for (const Node* node : group.nodes) names.push_back(cut.names.at(node));
    const Node& result = **group.nodes.rbegin();
    text += fmt::format(
        "{}: {} -> {}{}; {} call{}{}, {}\n", group.pattern, fmt::join(names, ", "),
        name_of(result.dtype), to_text(result.shape), calls[g].size(),
        calls[g].size() == 1 ? "" : "s",
        path_text(model, calls[g].empty() ? nullptr : calls[g].back(), footprint.target, paths),
        scratch_text(footprint, g));
  }
  for (const Refusal& r : cut.refusals)
    text += fmt::format("refused {} at {}: {}\n", r.pattern, r.node, r.reason);
  return text;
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
  if (model.backend != Backend::cpu) target = target_on(archive.destination, model.backend);
  const ModelTables::Program& source = model.programs.front();
  is_dynamic = !source.is_static();
  if (is_dynamic) return;
  const bool can_ask = archive.destination.is_host();
  std::list<LoadedOperator> loaded;
  std::vector<runtime::Operator> ops;
  for (const ModelTables::Operator& op : model.ops) {
    ops.push_back(can_ask ? loaded.emplace_back(op.library, model.backend, archive).table
                          : runtime::Operator{op.library.interface.forms, {}});
  }
  std::vector<runtime::Step> steps;
  for (const ModelTables::Step& step : source.steps) steps.push_back(step.view(&ops[step.op]));
  const runtime::ModelProgram program{
      source.table.sizes, {}, {}, source.buffers, steps, {}, {}, -1, true};
  runtime::ModelTable table{};
  table.name = "";
  table.backend = model.backend;
  std::vector<int64_t> memory(runtime::WorkspacePlan::words_for(program));
  runtime::WorkspacePlan plan(program, memory.data());
  // Without its steps, this measures only the buffers.
  require_ok(measure_buffers(table,
                             {source.table.sizes, {}, {}, source.buffers, {}, {}, {}, -1, true},
                             HALYARD_CONTEXT_INIT, plan));
  for (size_t s = 0; s < steps.size(); ++s) {
    const runtime::StepArguments arguments(model.backend, steps[s], plan.sizes);
    size_t bytes = 0;
    std::optional<size_t>& most = scratch[source.steps[s].group];
    if (steps[s].kind == runtime::Step::Kind::offloaded ||
        query_scratch(*steps[s].op, HALYARD_CONTEXT_INIT, arguments.in_order.data(), bytes,
                      arguments.params.data()) != HALYARD_OK)
      most.reset();
    if (most) most = std::max(*most, bytes);
    plan.bytes[source.buffers.size() + s] = aligned(table, static_cast<int64_t>(bytes));
  }

  runtime::Stacking stacking{};
  const halyard_status status = stacking.find(table, program, plan);
  const std::unique_ptr<void, decltype(&std::free)> owner(stacking.items, std::free);
  require_ok(status);
  stacking.place(table, program, plan);
  workspace = plan.total;
  std::vector<int64_t> change(steps.size() + 1);
  for (const auto& [index, first, last] : std::span(stacking.items, stacking.count)) {
    if (index < std::ssize(source.buffers))
      change[first] += plan.bytes[index], change[last + 1] -= plan.bytes[index];
  }
  for (int64_t alive = 0; const int64_t bytes : change)
    most_alive = std::max(most_alive, alive += bytes);
}

std::string explain(const ModelTables& model, const Footprint& footprint) {
  std::string text;
  for (const ModelTables::Program& program : model.programs)
    text += explain_program(model, program, footprint);
  if (footprint.is_dynamic) return text + "workspace: depends on the inputs\n";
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
    if (from.node().kind == kInput || !from.node().is_source())
      edges += fmt::format("  n{} -> {} [label=\" {}\"];\n", ids.at(&from.node()), to,
                           to_text(from.dims()));
  };
  for (const auto& [name, value] : cut.graph.inputs())
    text += fmt::format("  n{} [shape=oval, label=\"{}\"];\n", ids.at(&value.node()),
                        dot_text(printable(name)));
  for (size_t g = 0; g < cut.groups.size(); ++g) {
    const Cut::Group& group = cut.groups[g];
    text += fmt::format(
        "  subgraph cluster_{} {{\n    label=\"{}\\n{}\";\n    style=filled;\n    fillcolor={};\n",
        g, dot_text(printable(group.pattern)), scratch_text(footprint, g),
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
