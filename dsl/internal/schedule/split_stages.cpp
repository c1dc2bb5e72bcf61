// The directives that tile a whole chain of stages, and that move invariant work out of a stage.
#include "base/text.h"
#include "dsl/internal/schedule/directives.h"
#include "dsl/internal/schedule/reindex.h"

namespace halyard::internal {
namespace {

Places split_stages(Nest& nest, const Place& loop, int size) {
  check_factor("size", size, kMaxFactor);
  Stage& store = nest.stage(loop.stage);
  if (store.kind != Stage::Kind::store) fail("{} does not store an output", store.name);
  require_unscheduled(nest, store);
  require_free_name(store, "tile");
  if (nest.definition->aliased_input(store.tensor) >= 0)
    fail("{} may be in place, where padding would read what others store", store.name);

  const int position = index_of(store.axes, loop.loop);
  // A bound on the tiles is also one on the scratch memory, whatever shape that is asked for.
  const Expr extent = nest.definition->bounded_on_path(store.axes[position].extent);
  const Axis tile{.name = "tile", .extent = divide_up(extent, size), .tiling = Axis::Tiling::tile};
  const Axis inner{.name = loop.loop, .extent = size, .tiling = Axis::Tiling::in_tile};
  const Expr start = loop_variable(tile.name) * size, index = loop_variable(loop.loop);

  // The loops that index all of the producers stay outside the tiles.
  Reindexing producers(nest, store, loop.loop);
  std::vector<Axis> outer;
  for (const Axis& axis : store.axes) {
    const auto indexes = [&](const std::string& stage) {
      return producers.indexes(stage, axis.name);
    };
    if (axis.name != loop.loop && std::ranges::all_of(producers.followers(), indexes))
      outer.push_back(axis);
  }
  outer.push_back(tile);
  // The last tile is filled up with copies of the last element.
  producers.apply(nest, outer, inner, min(start + index, extent - 1));
  for (const std::string& name : producers.followers()) {
    Stage& stage = nest.stage(name);
    // An integer may be an index, which must never be left unwritten.
    if (stage.type.is_float() && !stage.is_scan() &&
        (stage.kind == Stage::Kind::pure || stage.kind == Stage::Kind::fold))
      stage.needed = index < extent - start;
  }

  store.rewrite_expressions([&](const Expr& e) { return producers.convert(e); });
  store.condition = conjunction(start + index < extent, store.condition);
  store.axes[position] = inner;
  store.axes.insert(store.axes.begin() + position, tile);
  store.reset_levels();
  return {{store.name, tile.name}, loop};
}

// Replaces the largest parts of a value that vary along one loop and not along another.
class Invariants : public ir::IRGraphMutator {
 public:
  Invariants(std::string across, std::string along, std::function<Expr(const Expr&)> replace)
      : across_(std::move(across)), along_(std::move(along)), replace_(std::move(replace)) {}

  using IRGraphMutator::mutate;
  Expr mutate(const Expr& e) override {
    if (!ir::expr_uses_var(e, along_) || !as_loop(e).empty()) return e;
    if (!ir::expr_uses_var(e, across_) && !e.type().is_bool()) return replace_(e);
    // An index stays where it is, so that its bounds stay known.
    return as_read(e) ? e : IRGraphMutator::mutate(e);
  }

 private:
  std::string across_, along_;
  std::function<Expr(const Expr&)> replace_;
};

std::vector<std::string> hoist(Nest& nest, const Place& across, const Place& along) {
  Stage stage = intermediate(nest, across.stage);
  require_unscheduled(nest, stage);
  if (stage.kind != Stage::Kind::pure) fail("{} is a reduction", stage.name);
  if (along.stage != across.stage || along == across) fail("expected two loops of one stage");

  Stage invariant;
  invariant.name = stage.name + "_invariant";
  invariant.axes = stage.axes;
  invariant.axes.erase(invariant.axes.begin() + index_of(stage.axes, across.loop));
  std::vector<std::string> made;
  std::map<Expr, Expr, ir::IRGraphDeepCompare> reads;
  Invariants invariants(across.loop, along.loop, [&](const Expr& value) {
    if (const auto read = as_read(value); read && nest.definition->readable(read->name) < 0)
      return value;
    if (reads.contains(value)) return reads[value];
    invariant.type = value.type();
    invariant.writes = {{{}, value}};
    invariant.reset_levels();
    made.push_back(insert_stage(nest, invariant, stage.name).name);
    return reads[value] = make_read(value.type(), {made.back(), invariant.axis_variables()});
  });
  const Expr value = invariants.mutate(stage.value());
  nest.stage(stage.name).writes[0].value = value;
  nest.stage(stage.name).rough = {};
  return made;
}

const Declare kSplitStagesDirective("split_stages", "loop, size", split_stages);
const Declare kHoistDirective("hoist", "across, along", hoist);

}  // namespace

}  // namespace halyard::internal
