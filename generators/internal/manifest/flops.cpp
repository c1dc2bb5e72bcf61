#include "generators/internal/manifest/flops.h"

#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/frontend/define.h"

namespace halyard::internal {
namespace {

int flops_in(const Stage& stage) {
  int count = stage.reduces() && stage.kind != Stage::Kind::fold ? 1 : 0;
  Index values;
  for (const Write& write : stage.writes) values.push_back(write.value);
  for_each_node(ir::Call::make(Halide::Int(32), ir::Call::bundle, values, ir::Call::PureIntrinsic),
                [&](const Expr& e) {
                  if (!e.type().is_float() || loops_in(e).empty() || as_read(e)) return;
                  const ir::Call* fused = as_multiply_add(e);
                  count += fused != nullptr && !ir::is_const_zero(fused->args[2])         ? 2
                           : e.as<ir::Cast>() != nullptr || e.as<ir::Select>() != nullptr ? 0
                                                                                          : 1;
                });
  return count;
}

}  // namespace

double count_flops(const Interface& op, const runtime::Call& call) {
  const auto value_of = [&](const Expr& node) {
    for (int id = 0; id < call.signature.symbols.count; ++id) {
      if (as_symbol(node) == call.signature.text(call.signature.symbols[id].name))
        return ir::make_const(node.type(), call.symbols[id]);
    }
    return node;
  };
  double total = 0;
  for (const Stage& stage :
       define(op.name, find_operator(op.name).algorithm, variant_of(op, call.key)).stages) {
    double flops = flops_in(stage);
    for (const Level& level : stage.levels)
      flops *= std::max(as_constant(ir::simplify(rewrite(level.extent, value_of))).value_or(1), 0);
    total += flops;
  }
  return total;
}

}  // namespace halyard::internal
