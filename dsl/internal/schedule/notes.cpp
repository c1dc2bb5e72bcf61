#include "dsl/internal/schedule/notes.h"

#include "base/text.h"
#include "dsl/internal/ir/extents.h"
#include "dsl/internal/ir/indexing.h"
#include "dsl/internal/ir/sizes.h"
#include "dsl/internal/ir/threads.h"

namespace halyard::internal {
namespace {

bool is_copy(const Expr& e) {
  if (const auto rounding = as_rounding(e)) return is_copy(rounding->value);
  const auto* choice = e.as<ir::Select>();
  return choice != nullptr ? is_copy(choice->true_value) && is_copy(choice->false_value)
                           : as_read(e) || ir::is_const(e);
}

class Notes {
 public:
  explicit Notes(const Nest& nest) : nest_(nest), extents_(nest) {
    for (const Stage& stage : nest.stages) {
      if (stage.kind == Stage::Kind::halide || stage.storage.packed) continue;
      stage.at ? find_recomputation(stage) : find_serial_loops(stage);
      if (!nest.target.is_gpu() && stage.intrinsic == nullptr && !stage.quantized)
        find_slow_vectors(stage);
    }
  }

  Notes(const Nest& nest, const Stage& stage) : nest_(nest), extents_(nest) {
    find_slow_vectors(stage);
  }

  std::vector<std::string> found;

 private:
  // A copy is repeated on purpose, to keep it in a cache.
  void find_recomputation(const Stage& stage) {
    if (!stage.reduces() && is_copy(stage.value())) return;
    std::vector<Place> loops = nest_.loops_around(stage);
    loops.resize(loops.size() - stage.levels.size());
    for (const Place& loop : loops) {
      const Stage& host = nest_.stage(loop.stage);
      const Sharing sharing(nest_, host);
      if (nest_.runs_once(extents_.of_loops(host)[loop.loop]) || varies_for(nest_, stage, loop))
        continue;
      for (const std::string& axis : nest_.level(loop).origins) {
        if (sharing.along(stage.name, axis) != Sharing::Elements::same) continue;
        found.push_back(
            fmt::format("{} is recomputed: it is inside {}, but the same values serve several "
                        "iterations of {}. Compute it further out.",
                        stage.name, loop.text(), axis));
        return;
      }
    }
  }

  // One loop of an unknown size is taken to be short, unless it is all that an output has.
  void find_serial_loops(const Stage& stage) {
    std::vector<std::string> sizes;
    for (const Place& loop : nest_.loops_around(stage)) {
      const Level& level = nest_.level(loop);
      if (level.kind == Level::Kind::parallel || level.kind == Level::Kind::blocks) return;
      if (is_large(level.extent)) sizes.push_back(size_text(simplified(level.extent)));
    }
    for (const Stage& inner : nest_.stages) {
      const auto is_parallel = [](const Level& level) {
        return level.kind == Level::Kind::parallel;
      };
      if (inner.at && nest_.depends_on(stage, inner) &&
          std::ranges::any_of(inner.levels, is_parallel))
        return;
    }
    if (stage.with || (stage.tensor < 0 && !stage.type.is_float()) ||
        sizes.size() < (stage.tensor >= 0 ? 1 : 2))
      return;
    found.push_back(fmt::format("{} runs {} times in one {}. Use {} on an outer loop.", stage.name,
                                fmt::join(sizes, " x "),
                                nest_.target.is_gpu() ? "thread block" : "thread",
                                nest_.target.is_gpu() ? "gpu_blocks" : "parallel"));
  }

  static bool is_large(const Expr& extent) {
    return constant_bound(extent).value_or(INT64_MAX) >= 1024;
  }

  void find_slow_vectors(const Stage& stage) {
    if (stage.levels.empty()) return;
    const Level& last = stage.levels.back();
    if (last.kind == Level::Kind::serial && !(last.reduces && stage.kind == Stage::Kind::fold) &&
        nest_.producers_at({stage.name, last.name}).empty() &&
        is_large(extents_.of_loops(stage)[last.name]) && !nest_.runs_once(last.extent))
      found.push_back(
          fmt::format("{}.{} takes one element at a time. Use vectorize.", stage.name, last.name));
    if (last.kind != Level::Kind::vectorized) return;
    for (const Read& read : stage.reads()) find_gather(stage, read, "gathers", "from");
    for (const Write& write : stage.writes)
      find_gather(stage,
                  {stage.tensor >= 0 ? nest_.definition->operands[stage.tensor].name : stage.name,
                   write.index},
                  "scatters", "to");
  }

  // Inside a loop, a stage may have just one value of an axis.
  int fastest_axis(const std::string& name) {
    int axis = nest_.fastest_axis(name);
    if (index_of(nest_.definition->operands, name) >= 0 || !nest_.stage(name).at) return axis;
    const Stage& stage = nest_.stage(name);
    const auto extents = extents_.of_loops(stage);
    while (axis >= 0 && nest_.runs_once(extents.at(stage.axes[axis].name))) --axis;
    return axis;
  }

  void find_gather(const Stage& stage, const Read& access, const char* verb,
                   const char* preposition) {
    const int fastest = fastest_axis(access.name),
              t = index_of(nest_.definition->operands, access.name);
    if (fastest < 0 || (t >= 0 && nest_.definition->spec(t).present != runtime::kNone)) return;
    // A quotient, such as the number of a block, is the same for most neighbours.
    const auto moves = [&](const Expr& index, const Level& level) {
      const Expr undivided = without_quotients(index);
      return std::ranges::any_of(level.origins, [&](const std::string& loop) {
        return ir::expr_uses_var(undivided, loop);
      });
    };
    const Level& vector = stage.levels.back();
    const auto across = [&](const Expr& index) { return moves(index, vector); };
    const auto looked_up = [&](const Read& inner) {
      return std::ranges::any_of(inner.index, across);
    };
    const bool strided = std::any_of(access.index.begin(), access.index.begin() + fastest, across);
    const bool transposed = stage.levels.size() > 1 && !across(access.index[fastest]) &&
                            moves(access.index[fastest], stage.levels.end()[-2]);
    if ((!strided || transposed) &&
        std::ranges::none_of(reads_in(access.index[fastest]), looked_up))
      return;
    const std::string note = fmt::format(
        "{}.{} {} its lanes {} {}, where they are not adjacent. Vectorize the loop of the last "
        "index.",
        stage.name, vector.name, verb, preposition, access.name);
    if (std::ranges::count(found, note) == 0) found.push_back(note);
  }

  const Nest& nest_;
  Extents extents_;
};

}  // namespace

std::vector<std::string> notes_on(const Nest& nest) { return Notes(nest).found; }

bool gathers_or_scatters(const Nest& nest, const Stage& stage) {
  return !stage.levels.empty() && stage.levels.back().kind == Level::Kind::vectorized &&
         !Notes(nest, stage).found.empty();
}

}  // namespace halyard::internal
