// Adds a copy of the kernel for each size, or range of sizes, that the schedule specializes.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

// A loop of so few iterations spends much of its time on its branch.
constexpr int kMostIterations = 4, kMostCopies = 16;

// Unrolls, from the inside out, the loops that are known to be short: a store's innermost, and any
// over one of the sizes, such as a filter's taps.
class UnrollShortLoops : public ir::IRMutator {
 public:
  explicit UnrollShortLoops(std::set<std::string> over_sizes)
      : over_sizes_(std::move(over_sizes)) {}

 private:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* op) override {
    const int around = std::exchange(copies_, 0);
    ir::Stmt body = mutate(op->body);
    const int extent = as_constant(op->extent).value_or(INT32_MAX), inside = std::max(copies_, 1);
    const bool unrolls =
        op->for_type == ir::ForType::Serial && extent <= kMostIterations &&
        (over_sizes_.contains(op->name) ? inside * extent <= kMostCopies
                                        : copies_ == 0 && op->name.starts_with("out_"));
    copies_ = std::max(around, unrolls ? inside * extent : kMostCopies);
    return ir::For::make(op->name, op->min, op->extent,
                         unrolls ? ir::ForType::Unrolled : op->for_type, op->partition_policy,
                         op->device_api, std::move(body));
  }

  std::set<std::string> over_sizes_;
  int copies_ = 0;  // that unrolling has made of a statement in this loop, or 0 if it has no loops
};

std::set<std::string> loops_over(const ir::Stmt& s, const std::map<std::string, Expr>& sizes) {
  struct Finder : ir::IRVisitor {
    using IRVisitor::visit;
    void visit(const ir::For* op) override {
      if (sizes->contains(as_loop(op->extent))) names.insert(op->name);
      IRVisitor::visit(op);
    }
    const std::map<std::string, Expr>* sizes = nullptr;
    std::set<std::string> names;
  } finder;
  finder.sizes = &sizes;
  s.accept(&finder);
  return finder.names;
}

}  // namespace

ir::Stmt specialize_sizes(const ir::Stmt& s, const PassInput& kernel) {
  ir::Stmt result = s;
  const std::vector<Specialization>& all = kernel.nest.specializations;
  for (auto special = all.begin(); special != all.end();) {
    const bool is_range = special->up_to;
    std::map<std::string, Expr> values;
    Expr holds;
    do {
      const Expr symbol = kernel.buffers.argument(special->symbol);
      values[as_loop(symbol)] = special->value;
      holds = conjunction(holds, symbol == special->value);
      ++special;
    } while (special != all.end() && special->is_further);
    if (is_range) continue;
    const ir::Stmt copy = ir::simplify(ir::substitute(values, s));
    result = ir::IfThenElse::make(
        holds, ir::simplify(ir::unroll_loops(UnrollShortLoops(loops_over(s, values)).mutate(copy))),
        result);
  }
  return result;
}

ir::Stmt specialize_ranges(const ir::Stmt& s, const PassInput& kernel) {
  ir::Stmt result = s;
  // The last is tested first.
  std::vector<Specialization> ranges = kernel.nest.specializations;
  std::ranges::stable_sort(ranges, std::greater{}, &Specialization::value);
  for (const Specialization& special : ranges) {
    if (!special.up_to) continue;
    const Expr symbol = kernel.buffers.argument(special.symbol);
    const ir::Stmt copy = ir::substitute(as_loop(symbol), clamp(symbol, 1, special.value), s);
    result =
        ir::IfThenElse::make(1 <= symbol && symbol <= special.value, ir::simplify(copy), result);
  }
  return result;
}

}  // namespace halyard::internal
