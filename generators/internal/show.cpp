// `halyard list` and `halyard show`.
#include "base/text.h"
#include "dsl/internal/frontend/signatures.h"
#include "dsl/internal/schedule/log.h"
#include "generators/internal/c_writer.h"
#include "generators/internal/commands.h"

namespace halyard::internal {
namespace {

using Words = std::vector<std::string>;

// Indented, so that in Markdown it is all code, whatever it holds.
void print_indented(const std::string& text) {
  fmt::print("{}", wrapped(printable(text, text.size()), "    "));
}

void print_description(const Interface& op) {
  for (const std::string& text : paragraphs_of(op.doc)) print_indented(text), fmt::print("\n");
  if (op.uses_type(0)) print_indented(type_notes(op) + ".");
  for (int t = 0; t < op.signature.tensors.count; ++t)
    print_indented(op.tensors[t].name + ": " + tensor_notes(op, t));
  for (const Interface::Param& param : op.params) {
    if (!param.list.empty() && param.length == 0) continue;
    const std::string choices =
        param.choices.empty() ? "" : fmt::format(" ({})", fmt::join(param.choices, ", "));
    if (!param.doc.empty() || !choices.empty())
      print_indented(fmt::format("{}: {}", param.title(), trimmed(param.doc + choices)));
  }
  if (const int s = index_of(op.selectors, kPathName); s >= 0)
    print_indented(fmt::format("Its paths: {}.", fmt::join(op.selectors[s].values, ", ")));
}

// "sum(row, col; k)": a stage's own loops, and those that it reduces.
std::string stage_text(const Stage& stage) {
  return fmt::format("{}({}{}{})", stage.name, fmt::join(names_of(stage.axes), ", "),
                     stage.reductions.empty() ? "" : "; ",
                     fmt::join(names_of(stage.reductions), ", "));
}

// Paths that have the same stages share a line. Other variants are seen at their defaults.
void print_stages(const CatalogEntry& entry, const Interface& op) {
  const int selector = index_of(op.selectors, kPathName);
  std::vector<std::pair<std::string, std::string>> lines;
  for (const std::string& path : selector >= 0 ? op.selectors[selector].values : Words{""}) {
    Variant variant{op.uses_type(0) ? op.allowed_types(0, f32).front() : f32, {}};
    if (selector >= 0) variant.settings[kPathName] = path;
    const auto log = entry.unscheduled(variant, {Arch::x86_64, Isa::baseline});
    Words stages;
    for (const Stage& stage : log->nest().stages) stages.push_back(stage_text(stage));
    const std::string text = fmt::format("{}", fmt::join(stages, " "));
    const auto same = std::ranges::find(lines, text, [](const auto& line) { return line.second; });
    if (same != lines.end()) same->first += ", " + path;
    if (same == lines.end()) lines.emplace_back(path, text);
  }
  for (const auto& [paths, text] : lines) {
    fmt::print("\n");
    print_indented(fmt::format("Stages{}: {}", lines.size() > 1 ? " for " + paths : "", text));
  }
}

}  // namespace

void execute(const ListCommand& command) {
  for (const std::string& name : operator_names()) {
    const CatalogEntry entry = find_operator(name);
    const Interface op = entry.interface();
    if (!command.markdown) {
      fmt::print("{}\n", signature_line(op));
      if (!op.doc.empty()) fmt::print("    {}\n", paragraphs_of(op.doc).front());
      continue;
    }
    fmt::print("\n## {}\n\n", name);
    print_indented(signature_line(op));
    fmt::print("\n");
    print_description(op);
    print_stages(entry, op);
  }
}

void execute(const ShowCommand& command) {
  const Destination destination = parse_destination(command.platform, command.arch);
  const CatalogEntry entry = find_entries({command.op}, command.schedule, destination)[0];
  Target target = typical_target(destination, entry.backend_for(find_backend(command.schedule)));
  if (!command.isa.empty() && target.is_gpu())
    fail("--isa is for the CPU, which --target leaves out");
  if (!command.isa.empty()) target.isa = parse_isa(command.isa, target.arch);
  const Variant variant = parse_variant(command.dtype, command.variant);
  const auto log =
      command.unscheduled ? entry.unscheduled(variant, target) : entry.scheduled(variant, target);

  const std::string loops = log->loop_trees() + "\n";
  const Schedule s(log);
  std::string notes;
  for (const std::string& note : s.notes()) notes += note + "\n";
  if (!command.print.empty()) {
    fmt::print("{}", command.print == "loops"      ? loops
                     : command.print == "schedule" ? s.text()
                     : command.print == "notes"    ? notes
                     : command.print == "lowered"  ? s.lowered()
                                                   : s.assembly());
    return;
  }
  const Definition& definition = log->definition();
  fmt::print("{}\n", signature_line(definition.interface));
  print_description(definition.interface);
  const std::string kernel = to_text(definition.interface, definition.variant);
  fmt::print("\nLoops on {}{}:\n{}\nSchedule, with lanes = {}:\n{}", target.name(),
             kernel.empty() ? "" : " for " + kernel, loops, log->lanes().value(), log->text());
  if (!notes.empty()) fmt::print("\nWhat may be slow:\n{}", notes);
}

}  // namespace halyard::internal
