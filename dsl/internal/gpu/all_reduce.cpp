#include "dsl/internal/gpu/all_reduce.h"

#include "dsl/internal/gpu/primitives.h"

namespace halyard::internal::gpu {
namespace {

// Across `count` lanes, which are at most `most`.
Expr across_lanes(Code& code, const Stage& stage, Expr value, const Expr& count, int64_t most) {
  for (int mask = 1; mask < most; mask *= 2) {
    const Expr both = stage.combine(value, code.bind(shuffle(value, mask)));
    value = code.bind(as_constant(count) ? both : select(mask < count, both, value));
  }
  return value;
}

// Each warp reduces its own values, and then all of them reduce the warps' results.
Expr by_shuffles(Code& code, const Stage& stage, const StageLayout& own, Expr value) {
  const Expr count = own.reduced_across()->extent, thread = thread_index(), warp = thread / kWarp;
  const int64_t most = constant_bound(count).value_or(1);
  value = across_lanes(code, stage, value, count, std::min<int64_t>(most, kWarp));
  if (most <= kWarp) return value;

  code.add({{thread % kWarp == 0, store_shared(own.exchange_offset, warp, value)}});
  code.barrier();
  const Expr warps = ir::simplify(max(count / kWarp, 1));
  const Expr other =
      load_shared(value.type(), own.exchange_offset, (warp & -warps) + (thread & (warps - 1)));
  return across_lanes(code, stage, code.bind(select(warps > 1, other, value)), warps, most / kWarp);
}

// The first of each few threads reduces their values, and then every thread reduces those results.
Expr in_local_memory(Code& code, const Stage& stage, const StageLayout& own, const Expr& value) {
  const Expr count = own.reduced_across()->extent, thread = thread_index(),
             few = ir::simplify(min(count, 16));
  const auto gather = [&](const Expr& first, const Expr& terms, const Expr& stride) {
    const std::string array = code.allocate(value.type(), 1);
    Expr result = load(value.type(), array, 0);
    code.add(store(array, 0, stage.identity()));
    code.loop(terms, [&](const Expr& i) {
      code.add(store(array, 0,
                     stage.combine(result, load_shared(value.type(), own.exchange_offset,
                                                       first + (i * stride)))));
    });
    return result;
  };
  code.add(store_shared(own.exchange_offset, thread, value));
  code.barrier();
  const Expr leads = (thread & (few - 1)) == 0;
  code.add({{leads,
             store_shared(own.exchange_offset, thread, gather(thread, select(leads, few, 1), 1))}});
  code.barrier();
  return code.bind(gather(thread & -count, ir::simplify(count / few), few));
}

}  // namespace

Expr all_reduce(Code& code, const Layout& layout, const Stage& stage, const Expr& value) {
  const StageLayout& own = layout.of(stage);
  return layout.nest.target.backend == Backend::cuda
             ? by_shuffles(code, stage, own, code.bind(value))
             : in_local_memory(code, stage, own, value);
}

}  // namespace halyard::internal::gpu
