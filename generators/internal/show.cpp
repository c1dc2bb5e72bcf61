// `halyard list` and `halyard show`.
#include "dsl/internal/log.h"
#include "dsl/internal/signatures.h"
#include "dsl/internal/text.h"
#include "generators/internal/commands.h"

namespace halyard::internal {
namespace {

void print_signature(const Interface& op) {
  fmt::print("{}\n", signature_line(op));
  if (!op.doc.empty()) fmt::print("    {}\n", op.doc);
}

void print_arguments(const Interface& op) {
  if (op.uses_type(0)) fmt::print("    {}.\n", type_notes(op));
  for (int t = 0; t < op.signature.tensors.count; ++t)
    fmt::print("    {}: {}\n", op.tensors[t].name, tensor_notes(op, t));
  for (const Interface::Param& param : op.params) {
    if (!param.list.empty() && param.length == 0) continue;
    const std::string choices =
        param.choices.empty() ? "" : fmt::format(" ({})", fmt::join(param.choices, ", "));
    if (!param.doc.empty() || !choices.empty())
      fmt::print("    {}: {}{}\n", param.title(), param.doc, choices);
  }
  if (const int s = index_of(op.selectors, kPathName); s >= 0)
    fmt::print("    Its paths: {}.\n", fmt::join(op.selectors[s].values, ", "));
}

}  // namespace

void list_operators() {
  for (const std::string& name : operator_names()) print_signature(find_operator(name).interface());
}

void execute(const ShowCommand& command) {
  const Recipe recipe = find_recipes({command.op}, command.schedule)[0];
  Target target = host_target(recipe.backend_for(find_backend(command.schedule)));
  if (!command.arch.empty() && parse_arch(command.arch) != target.arch)
    target = {parse_arch(command.arch), Isa::baseline, {}, target.backend};
  if (!command.isa.empty() && target.is_gpu())
    fail("--isa is for the CPU, which --target leaves out");
  if (!command.isa.empty()) target.isa = parse_isa(command.isa, target.arch);
  const Variant variant = parse_variant(command.dtype, command.variant);
  const auto log =
      command.unscheduled ? recipe.unscheduled(variant, target) : recipe.scheduled(variant, target);

  const std::string loops = print_tree(log->nest()) + "\n";
  if (!command.print.empty()) {
    const Schedule s(log);
    fmt::print("{}", command.print == "loops"      ? loops
                     : command.print == "schedule" ? s.text()
                     : command.print == "lowered"  ? s.lowered()
                                                   : s.assembly());
    return;
  }
  const Definition& definition = log->definition();
  print_signature(definition.interface);
  print_arguments(definition.interface);
  const std::string kernel = to_text(definition.interface, definition.variant);
  fmt::print("\nLoops on {}{}:\n{}\nSchedule, with lanes = {}:\n{}", target.name(),
             kernel.empty() ? "" : " for " + kernel, loops, log->lanes().value(), log->text());
}

}  // namespace halyard::internal
