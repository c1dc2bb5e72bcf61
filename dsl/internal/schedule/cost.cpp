#include "dsl/internal/schedule/cost.h"

#include <cmath>

#include "base/text.h"
#include "dsl/internal/ir/extents.h"
#include "dsl/internal/schedule/notes.h"

namespace halyard::internal {
namespace {

// Round figures for a recent core.
constexpr double kCyclesPerOperation = 0.4, kOperationsPerCall = 12, kCyclesToEnterLoop = 6;
constexpr double kL2Bytes = 1 << 20, kBytesPerCycleBeyondL2 = 16, kCyclesToFork = 4000;

double operations_of(const Stage& stage) {
  double count = 1;
  Index values;
  for (const Write& write : stage.writes) values.push_back(write.value);
  for_each_node(ir::Call::make(stage.type, ir::Call::bundle, values, ir::Call::PureIntrinsic),
                [&](const Expr& e) {
                  if (!e.type().is_float() || ir::is_const(e)) return;
                  const auto* call = e.as<ir::Call>();
                  const bool is_slow = e.as<ir::Div>() != nullptr ||
                                       (call != nullptr && !call->is_intrinsic() && !as_read(e) &&
                                        !as_rounding(e) && as_multiply_add(e) == nullptr);
                  count += is_slow ? kOperationsPerCall : 1;
                });
  return count;
}

class Cost {
 public:
  Cost(const Nest& nest, std::span<const double> sizes, int threads)
      : nest_(nest), extents_(nest), sizes_(sizes), threads_(threads) {}

  double total() {
    double cycles = 0;
    for (const Stage& stage : nest_.stages) {
      if (stage.kind == Stage::Kind::halide) continue;
      cycles += arithmetic(stage);
      if (!stage.at && !stage.with) cycles += memory(stage);
    }
    return cycles;
  }

 private:
  // An extent that depends on the data or on a loop counts as 1.
  double value_of(const Expr& extent) const {
    const runtime::Signature& signature = nest_.definition->interface.signature;
    const Expr known = rewrite(without_hints(extent), [&](const Expr& node) {
      for (int i = 0; !as_symbol(node).empty() && i < signature.symbols.count; ++i) {
        if (as_symbol(node) == signature.text(signature.symbols[i].name) && !std::isnan(sizes_[i]))
          return ir::make_const(node.type(), sizes_[i]);
      }
      return node;
    });
    return std::max(as_constant(ir::simplify(known)).value_or(1), 0);
  }

  double elements_of(const Index& extents) const {
    double count = 1;
    for (const Expr& extent : extents) count *= value_of(extent);
    return count;
  }

  double arithmetic(const Stage& stage) {
    const double native = nest_.target.vector_bytes() / 4.0;
    double runs = 1, entries = 0, tasks = 1, forks = 0;
    for (const Place& loop : nest_.loops_around(stage)) {
      const Level& level = nest_.level(loop);
      // A loop that is shared has the extent of the stage that leads.
      const double extent = value_of(extents_.of_loops(nest_.stage(loop.stage))[loop.loop]);
      if (level.kind == Level::Kind::parallel) tasks = std::max(extent, 1.0), forks = runs;
      if (level.kind == Level::Kind::serial && loop.stage == stage.name) entries += runs;
      const bool in_vectors =
          level.kind == Level::Kind::vectorized && !gathers_or_scatters(nest_, stage);
      runs *= in_vectors ? std::ceil(extent / native) : extent;
    }
    // A microkernel's loops are not marked as vectors.
    if (stage.intrinsic != nullptr || stage.quantized) runs /= 2 * native, entries = 0;
    const double cycles =
        (runs * operations_of(stage) * kCyclesPerOperation) + (entries * kCyclesToEnterLoop);
    return (cycles * std::ceil(tasks / threads_) / tasks) +
           (stage.at || stage.with || tasks == 1 ? 0 : forks * kCyclesToFork);
  }

  // What an outermost stage, and those in its loops, move to and from the further caches.
  double memory(const Stage& outermost) const {
    std::map<std::string, double> bytes;
    const auto touch = [&](const std::string& name) {
      if (const int t = index_of(nest_.definition->operands, name); t >= 0) {
        const Operand& operand = nest_.definition->operands[t];
        bytes[name] = elements_of(operand.extents) * runtime::bytes_of(operand.dtype);
      } else if (const Stage& stage = nest_.stage(name); !stage.at) {
        Index extents;
        for (const Axis& axis : stage.axes) extents.push_back(axis.extent);
        bytes[name] = elements_of(extents) * stage.type.bytes();
      }
    };
    for (const Stage& stage : nest_.stages) {
      const std::vector<Place> loops = nest_.loops_around(stage);
      if (&stage != &outermost && (loops.empty() || loops[0].stage != outermost.name)) continue;
      touch(stage.tensor >= 0 ? nest_.definition->operands[stage.tensor].name : stage.name);
      for (const Read& read : stage.reads()) touch(read.name);
    }
    double all = 0;
    for (const auto& entry : bytes) all += entry.second;
    return all > kL2Bytes ? all / kBytesPerCycleBeyondL2 / threads_ : 0;
  }

  const Nest& nest_;
  Extents extents_;
  std::span<const double> sizes_;
  double threads_;
};

}  // namespace

double estimate_cost(const Nest& nest, std::span<const double> sizes, int threads) {
  return std::max(Cost(nest, sizes, threads).total(), 1.0);
}

}  // namespace halyard::internal
