#include "generators/internal/model/tables.h"

#include "base/text.h"
#include "dsl/internal/driver/arguments.h"
#include "dsl/internal/schedule/log.h"

namespace halyard::graph::internal {
namespace {

runtime::Key key_of(const runtime::Signature& signature, const Lowered::Step& step,
                    const std::vector<int64_t>& params, Backend backend) {
  const runtime::Operator op{{&signature, 1}, {}};
  const runtime::StepArguments arguments(backend, {"", &op, step.operands, params, false});
  runtime::Call call(signature);
  require_ok(
      describe(call, arguments.in_order.data(), arguments.params.data(), runtime::Outputs::given));
  return backend == Backend::cpu ? call.key : call.key & ~runtime::kStridedKey;
}

bool has_constant_weight(const Lowered& lowered, const Lowered::Step& step,
                         const runtime::Signature& signature) {
  return signature.packable != 0 &&
         std::ranges::all_of(step.operands, [&](const runtime::Operand& operand) {
           return !signature.is_constant(operand.tensor) ||
                  lowered.buffers[operand.buffer].home == runtime::Buffer::Home::weights;
         });
}

}  // namespace

ModelTables::ModelTables(const Cut& cut, Backend backend, const std::string& vendor)
    : cut(cut), backend(backend), lowered(lower(cut, vendor)) {
  std::map<std::string, size_t> indices;
  std::map<std::pair<size_t, runtime::Key>, bool> packs;
  for (const Lowered::Step& step : lowered.steps) {
    const auto [entry, fresh] = indices.emplace(step.op, ops.size());
    if (fresh) ops.push_back({step.entry, {step.entry.interface(), {}, {}, {}}});
    Operator& op = ops[entry->second];
    const std::string title = step.group < cut.groups.size() ? cut.title(cut.groups[step.group])
                                                             : "the copy to an output";
    if (op.entry.backend_for(backend) != backend)
      fail("{}: {} runs only on the host", title, op.entry.name);

    std::vector<int64_t> params = flatten(op.library.interface, step.params).params;
    Problem problem{form_of(op.library.interface.forms, params.data()), {}, params};
    problem.tensors.resize(problem.signature.tensors.count);
    for (const runtime::Operand& o : step.operands)
      problem.tensors[o.tensor] = {o.element, {o.shape.begin(), o.shape.begin() + o.rank}};
    const auto key = [&] {
      return within(title, [&] { return key_of(problem.signature, step, params, backend); });
    };
    if (backend == Backend::cpu && has_constant_weight(lowered, step, problem.signature)) {
      const auto* packed = std::ranges::find(problem.signature.params, runtime::ParamKind::packed,
                                             &runtime::ParamSpec::kind);
      params[1 + packed->field] = 1;
      const auto [known, first] = packs.try_emplace({entry->second, key()});
      if (first) known->second = op.entry.packs(variant_of(op.library.interface, key()), backend);
      params[1 + packed->field] = problem.packed = known->second;
    }
    steps.push_back({title, entry->second, params, problem, key()});
    if (!step.offloaded) op.keys.insert(steps.back().key);
  }
}

}  // namespace halyard::graph::internal
