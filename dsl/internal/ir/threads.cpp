#include "dsl/internal/ir/threads.h"

#include "dsl/internal/ir/sizes.h"

namespace halyard::internal {

Expr threads_from(const Nest& nest, const Stage& stage, size_t depth) {
  if (depth == stage.levels.size()) return 1;
  if (depth >= stage.fragment_depth()) return kWarp;
  const Place loop = nest.canonical({stage.name, stage.levels[depth].name});
  const Expr inside = threads_inside(nest, loop);
  return nest.level(loop).is_threads() ? ir::simplify(nest.level(loop).extent * inside) : inside;
}

Home home_of(const Stage& stage) {
  if (stage.kind == Stage::Kind::store) return Home::output;
  if (!stage.at) return Home::scratch;
  const auto tile = stage.levels.begin() + static_cast<ptrdiff_t>(stage.fragment_depth());
  const bool among_threads = std::any_of(stage.levels.begin(), tile, [](const Level& level) {
    return level.is_threads() && !level.reduces;
  });
  const Memory memory = stage.storage.space.value_or(among_threads     ? Memory::shared
                                                     : stage.fragments ? Memory::fragments
                                                                       : Memory::registers);
  constexpr std::array kHomes = {Home::registers, Home::shared, Home::fragments};
  return kHomes[static_cast<size_t>(memory)];
}

bool varies_for(const Nest& nest, const Stage& stage, const Place& loop) {
  return !nest.is_inside(stage, loop) ||
         (nest.level(nest.canonical(loop)).is_threads() && home_of(stage) == Home::shared);
}

Expr threads_inside(const Nest& nest, const Place& place) {
  const Place loop = nest.canonical(place);
  const Stage& stage = nest.stage(loop.stage);
  const size_t next = nest.depth(loop) + 1;
  Expr most = threads_from(nest, stage, next);
  for (const Stage& other : nest.stages) {
    if (other.with == loop) most = max(most, threads_from(nest, other, next));
  }
  for (const Stage* producer : nest.producers_at(loop)) {
    if (home_of(*producer) != Home::shared) most = max(most, threads_from(nest, *producer, 0));
  }
  return ir::simplify(most);
}

Expr threads_to_come(const Nest& nest, const Stage& consumer) {
  Expr most = 1;
  for (const Stage& stage : nest.stages) {
    const auto has = [&](auto test) { return std::ranges::any_of(stage.levels, test); };
    if (!stage.at && nest.depends_on(consumer, stage) && !has([](const Level& l) {
          return l.kind == Level::Kind::blocks || (l.is_threads() && !l.reduces);
        }))
      most = max(most, threads_from(nest, stage, 0));
  }
  return most;
}

}  // namespace halyard::internal
