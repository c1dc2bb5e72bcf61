#include "dsl/internal/gpu/all_reduce.h"

#include "dsl/internal/gpu/primitives.h"

namespace halyard::internal::gpu {
namespace {

class AllReduce {
 public:
  AllReduce(Code& code, const Stage& stage, const StageLayout& own)
      : code_(code),
        stage_(stage),
        offset_(own.exchange_offset),
        count_(own.reduced_across()->extent) {}

  // Each warp reduces its own states, and then all of them reduce the warps' results.
  Index by_shuffles(Index state) {
    const Expr warp = thread_ / kWarp;
    const int64_t most = constant_bound(count_).value_or(1);
    state = across_lanes(bound(state), count_, std::min<int64_t>(most, kWarp));
    if (most <= kWarp) return state;

    publish(thread_ % kWarp == 0, warp, state);
    const Expr warps = ir::simplify(max(count_ / kWarp, 1));
    const Index other = published((warp & -warps) + (thread_ & (warps - 1)));
    return across_lanes(bound(choose(warps > 1, other, state)), warps, most / kWarp);
  }

  // The first of each few threads reduces their states, and then every thread reduces those
  // results.
  Index in_local_memory(const Index& state) {
    const Expr few = ir::simplify(min(count_, 16)), leads = (thread_ & (few - 1)) == 0;
    publish(ir::const_true(), thread_, state);
    publish(leads, thread_, gather(thread_, select(leads, few, 1), 1));
    return bound(gather(thread_ & -count_, ir::simplify(count_ / few), few));
  }

 private:
  static Index choose(const Expr& condition, Index then, const Index& otherwise) {
    for (size_t c = 0; c < then.size(); ++c) then[c] = select(condition, then[c], otherwise[c]);
    return then;
  }

  Index bound(Index state) {
    for (Expr& value : state) value = code_.bind(value);
    return state;
  }

  // Across `count` lanes, which are at most `most`.
  Index across_lanes(Index state, const Expr& count, int64_t most) {
    for (int mask = 1; mask < most; mask *= 2) {
      Index other;
      for (const Expr& value : state) other.push_back(code_.bind(shuffle(value, mask)));
      // A reducer may round differently with its arguments exchanged, so both lanes use one order.
      const Expr lower = (thread_ & mask) == 0;
      const Index both =
          stage_.reducer ? stage_.merge(choose(lower, state, other), choose(lower, other, state))
                         : Index{combine(stage_, state[0], other[0])};
      state = bound(as_constant(count) ? both : choose(mask < count, both, state));
    }
    return state;
  }

  void publish(const Expr& predicate, const Expr& slot, const Index& state) {
    std::vector<Guarded> stores;
    for (int c = 0; c < values_; ++c)
      stores.push_back({predicate, store_shared(offset_, (slot * values_) + c, state[c])});
    code_.add(stores);
    code_.barrier();
  }

  Index published(const Expr& slot) const {
    Index state;
    for (int c = 0; c < values_; ++c)
      state.push_back(load_shared(stage_.type, offset_, (slot * values_) + c));
    return state;
  }

  Index gather(const Expr& first, const Expr& terms, const Expr& stride) {
    const std::string array = code_.allocate(stage_.type, values_);
    Index result;
    for (int c = 0; c < values_; ++c) {
      result.push_back(load(stage_.type, array, c));
      code_.add(store(array, c, stage_.identity(c)));
    }
    code_.loop(terms, [&](const Expr& i) {
      for (int c = 0;
           const Expr& next : bound(stage_.merge(result, published(first + (i * stride)))))
        code_.add(store(array, c++, next));
    });
    return result;
  }

  Code& code_;
  const Stage& stage_;
  const Expr offset_, count_, thread_ = thread_index();
  const int values_ = static_cast<int>(stage_.components());
};

}  // namespace

Expr combine(const Stage& stage, const Expr& a, const Expr& b) {
  const bool is_one_instruction =
      stage.fragments && stage.kind == Stage::Kind::maximum && stage.type == Halide::Float(32);
  return is_one_instruction ? call(stage.type, kMaximum, {a, b}) : stage.combine(a, b);
}

Index all_reduce(Code& code, const Layout& layout, const Stage& stage, const Index& state) {
  AllReduce reduction(code, stage, layout.of(stage));
  return layout.nest.target.backend == Backend::cuda ? reduction.by_shuffles(state)
                                                     : reduction.in_local_memory(state);
}

}  // namespace halyard::internal::gpu
