// At the edge of an image or of a padded block, a vector's index is a ramp that has been clamped,
// and Halide loads each lane by itself. The same values are a masked load, and its two end lanes.
// So is a vector of every other element, if Halide did not know its stride in time.
#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using Halide::cast;

// Lane i is at base + i * stride, if i is from `low` to `high`. The others repeat the nearest of
// those.
struct ClampedRamp {
  Expr base, low, high;
  int stride;  // 1 or 2
  bool clamped = false;
};

class MaskClampedLoads : public ir::IRMutator {
 public:
  explicit MaskClampedLoads(int least_bits) : least_bits_(least_bits) {}

 private:
  using IRMutator::visit;

  Expr visit(const ir::Let* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  ir::Stmt visit(const ir::LetStmt* op) override {
    const ir::ScopedBinding<Expr> binding(lets_, op->name, op->value);
    return IRMutator::visit(op);
  }

  // In 64 bits. Its parts are computed again where the load is, so they must not load.
  std::optional<ClampedRamp> analyse(const Expr& e) const {
    if (const auto* op = e.as<ir::Ramp>()) {
      const int stride = ir::is_const(op->stride, 2) ? 2 : 1;
      if (!ir::is_const(op->stride, stride) || op->base.type().is_vector()) return {};
      return ClampedRamp{cast<int64_t>(op->base), cast<int64_t>(0), cast<int64_t>(op->lanes - 1),
                         stride};
    }
    if (const auto* op = e.as<ir::Mul>(); op != nullptr && ir::is_const(op->b, 2)) {
      std::optional<ClampedRamp> ramp = analyse(op->a);
      if (!ramp || ramp->stride != 1) return {};
      ramp->base *= 2, ramp->stride = 2;
      return ramp;
    }
    if (const Expr* named = lets_.find(as_loop(e))) {
      return has_load(*named) ? std::nullopt : analyse(ir::lower_intrinsics(*named));
    }
    if (const auto* op = e.as<ir::Cast>())
      return op->value.type().element_of() == Halide::Int(32) && op->type.bits() == 64
                 ? analyse(op->value)
                 : std::nullopt;
    if (const auto* op = e.as<ir::Add>())
      return with_scalar(op, [](ClampedRamp& r, const Expr& x) { r.base += x; });
    if (const auto* op = e.as<ir::Min>()) {
      return with_scalar(op, [](ClampedRamp& r, const Expr& x) {
        r.high = min(r.high, (x - r.base) / r.stride), r.clamped = true;
      });
    }
    if (const auto* op = e.as<ir::Max>()) {
      return with_scalar(op, [](ClampedRamp& r, const Expr& x) {
        r.low = max(r.low, (x - r.base + (r.stride - 1)) / r.stride), r.clamped = true;
      });
    }
    return {};
  }

  std::optional<ClampedRamp> with_scalar(const auto* op, const auto& apply) const {
    const bool first = op->a.template as<ir::Broadcast>() != nullptr;
    const auto* scalar = (first ? op->a : op->b).template as<ir::Broadcast>();
    if (scalar == nullptr || scalar->value.type().is_vector()) return {};
    std::optional<ClampedRamp> ramp = analyse(first ? op->b : op->a);
    if (ramp) apply(*ramp, cast<int64_t>(scalar->value));
    return ramp;
  }

  Expr visit(const ir::Load* op) override {
    const int lanes = op->type.lanes();
    if (lanes < 4 || op->type.bits() < least_bits_) return IRMutator::visit(op);
    const Expr index = ir::lower_intrinsics(op->index);
    const auto ramp = analyse(index);
    if (!ramp || (!ramp->clamped && ramp->stride == 1)) return IRMutator::visit(op);

    const auto load = [&](const Expr& at, const Expr& mask) {
      return ir::Load::make(op->type.with_lanes(at.type().lanes()), op->name, at, op->image,
                            op->param, mask, {});
    };
    // In a loop's tail, an end lane may be out of range unless a live lane repeats it.
    const auto end = [&](int i, const Expr& repeats) {
      const Expr is_needed =
          ir::is_const_one(op->predicate)
              ? ir::const_true()
              : ir::VectorReduce::make(ir::VectorReduce::Or, repeats && op->predicate, 1);
      return ir::Broadcast::make(load(ir::extract_lane(index, i), is_needed), lanes);
    };
    const Halide::Type small = Halide::Int(op->type.bits());
    const Expr lane = ir::Ramp::make(ir::make_zero(small), ir::make_one(small), lanes);
    const Expr before =
        lane<cast(small, min(ramp->low, lanes)), after = lane> cast(small, max(ramp->high, -1));
    Expr mask = !before && !after;
    if (!ir::is_const_one(op->predicate)) mask = mask && op->predicate;
    if (ramp->stride == 2) mask = ir::Shuffle::make_interleave({mask, ir::const_false(lanes)});
    const Expr run = load(ir::Ramp::make(ramp->base, cast<int64_t>(1), lanes * ramp->stride), mask);
    const Expr middle = ramp->stride == 1 ? run : ir::Shuffle::make_slice(run, 0, 2, lanes);
    return ramp->clamped ? select(before, end(0, before), after, end(lanes - 1, after), middle)
                         : middle;
  }

  int least_bits_;
  ir::Scope<Expr> lets_;
};

}  // namespace

ir::Stmt mask_clamped_loads(const ir::Stmt& s, const PassInput& kernel) {
  const Target& target = kernel.nest.target;
  return target.has(Isa::avx2) ? MaskClampedLoads(target.has(Isa::avx512) ? 16 : 32).mutate(s) : s;
}

}  // namespace halyard::internal
