#include "base/text.h"
#include "dsl/internal/ir/extents.h"
#include "schedules/internal/automatic.h"
#include "schedules/recipes.h"

namespace halyard::internal {
namespace {

constexpr int kRowsInGroup = 8;

// An addition takes up to four cycles, so a sum needs four vectors in flight. A reducer has enough
// to do with one.
Size width_of(const Schedule& s, const Stage& stage) {
  return stage.components() > 1 ? s.lanes() : 4 * s.lanes();
}

// Two vectors of f32 fill one of a 16-bit type. But a heavy stage gains nothing by that, and a
// short row would be left to the scalar tail.
Size narrow_width(const Schedule& s, const Stage& stage) {
  const auto is_heavy = [](const Expr& e) { return e.type().is_float() && e.type().bits() > 32; };
  return has_node(stage.value(), is_heavy) ? s.lanes() : 2 * s.lanes();
}

// A stride that is a parameter is usually 1, and then the vectors need no gather.
void specialize_step(Schedule& s, const Stage& stage, const std::string& loop) {
  for (const Read& read : stage.reduces() ? stage.reads() : std::vector<Read>{}) {
    for (const Expr& index : read.index) {
      const Expr step =
          ir::simplify(substitute_loops({{loop, loop_variable(loop) + 1}}, without_hints(index)) -
                       without_hints(index));
      if (const auto symbols = symbols_in(step); symbols.size() == 1 && loops_in(step).empty())
        return s.specialize(*symbols.begin(), 1);
    }
  }
}

// Along its reduction if that runs through memory, and otherwise along its last axis that has
// several values.
void vectorize_producer(Schedule& s, const std::string& name, const std::optional<Size>& width,
                        bool in_strips = false) {
  const Stage stage = stage_of(s, name);
  const StageLoops own = s.get_loops()[name];
  if (const std::string along = contiguous_reduction(nest_of(s), stage); !along.empty()) {
    if (stage.is_ordered()) return;
    move_inside(s, {own[along]});
    s.vectorize(own[along], width_of(s, stage));
    return;
  }
  const auto extents = Extents(nest_of(s)).of_loops(stage);
  const auto last = std::ranges::find_if(
      stage.axes.rbegin(), stage.axes.rend(),
      [&](const Axis& axis) { return !nest_of(s).runs_once(extents.at(axis.name)); });
  if (last == stage.axes.rend() || last->name == stage.scanned || !stage.at) return;
  if (!width) move_inside(s, {own[last->name]});
  if (!width && !stage.reduces() && last != stage.axes.rbegin())
    s.store(own, {.order = {last->name}});
  const Name vectors = s.vectorize(
      own[last->name], width.value_or(stage.reduces() ? s.lanes() : narrow_width(s, stage)));
  // A strip takes each term along all of its vectors, and so reads memory in longer runs.
  if (width && in_strips && stage.reduces()) move_inside(s, {vectors, own.loops().back()});
  specialize_step(s, stage, last->name);
}

// For a stage of several short rows.
void vectorize_group(Schedule& s, const std::string& name, int rows) {
  const Stage stage = stage_of(s, name);
  const std::string along = contiguous_reduction(nest_of(s), stage);
  const StageLoops own = s.get_loops()[name];
  if (!along.empty() && !stage.is_ordered()) {
    move_inside(s, {own[along]});
    s.vectorize(own[along], s.lanes());
  } else if (!stage.reduces() &&
             stage.axes.size() == stage_of(s, stage.at->stage).axes.size() - 1) {
    s.vectorize(own[stage.axes.back().name], rows);
  } else {
    vectorize_producer(s, name, {});
  }
}

// One that a reduction inside reads too, or "".
std::string reduced_input(const Nest& nest, const Top& top) {
  for (const Placement& placed : top.inside) {
    const Stage& stage = nest.stage(placed.stage);
    if (const auto inputs = inputs_by_rows(nest, top, stage); stage.reduces() && !inputs.empty())
      return inputs[0];
  }
  return "";
}

// Each row comes from memory while one before it is being stored. Where there is no reduction to
// interrupt the stream, the hardware sees the next row coming by itself.
void prefetch_rows(Schedule& s, const Top& top, const Name& row, int distance) {
  const Nest& nest = nest_of(s);
  std::set<std::string> inputs;
  const auto add = [&](const std::string& reader) {
    for (const std::string& input : inputs_by_rows(nest, top, nest.stage(reader)))
      inputs.insert(input);
  };
  const auto reduces = [&](const Placement& placed) { return nest.stage(placed.stage).reduces(); };
  if (std::ranges::any_of(top.inside, reduces)) {
    for (const Placement& placed : top.inside) add(placed.stage);
  }
  if (inputs.empty() && distance > 1) add(top.name);
  if (distance == 0) return;
  for (const std::string& input : inputs) s.prefetch(input, row, distance);
}

}  // namespace

std::vector<std::string> inputs_by_rows(const Nest& nest, const Top& top, const Stage& reader) {
  const Stage& store = nest.stage(top.name);
  const bool is_passed_on = reader.kind == Stage::Kind::pure && store.consumes(reader.name);
  std::vector<std::string> inputs;
  for (const Read& read : reader.reads()) {
    const int t = nest.definition->readable(read.name);
    const auto is_loop = [](const Expr& e) { return !as_loop(e).empty(); };
    if (t >= 0 && nest.definition->spec(t).type != runtime::kNone &&
        read.index.size() == top.axes.size() &&
        std::all_of(read.index.begin(), read.index.end() - 1, is_loop) &&
        (is_passed_on || store.consumes(read.name)))
      inputs.push_back(read.name);
  }
  return inputs;
}

void schedule_top_cpu(Schedule& s, const Top& top, const Choices& choices) {
  const Stage stage = stage_of(s, top.name);
  const StageLoops own = s.get_loops()[top.name];
  std::vector<Name> loops = order_loops(s, top);

  // The loops around the vectors are tasks, as far as the first that a producer is computed at.
  const size_t all = loops.size();
  const bool along_axis = !top.reduces_rows && all > 0;
  size_t tasks = along_axis ? all - 1 : all;
  bool sums_vectors = along_axis && stage.reduces();
  for (const Placement& placed : top.inside) {
    tasks = std::min(tasks, placed.depth);
    sums_vectors |= along_axis && placed.depth == all && stage_of(s, placed.stage).reduces();
  }
  const bool is_plain = along_axis && !sums_vectors && top.unrolled.empty() && stage.tensor >= 0;
  const int vectors = sums_vectors ? 4 : top.unrolled.empty() ? 2 : 1;
  const Size width = (is_plain ? s.knob("vectors", {vectors, 1, 4}) : Size(vectors)) * s.lanes();
  const bool streams = along_axis && stage.tensor >= 0 && s.knob("stream", {1, 0}).value() != 0;
  // Rows under three axes, such as heads, are short. Several at once hide each other's latency.
  const int group = choices.rows_in_group > 0 ? choices.rows_in_group : all > 3 ? kRowsInGroup : 1;
  const bool in_groups = along_axis && group > 1 && all > 1 && tasks == all - 1 &&
                         top.siblings.empty() &&
                         std::ranges::any_of(top.inside, [&](const Placement& p) {
                           return p.depth == tasks && stage_of(s, p.stage).reduces();
                         });
  if (in_groups) loops[all - 2] = s.split(loops[all - 2], group)[0];
  if (along_axis) {
    if (all > 1 && stage.tensor >= 0 && !in_groups)
      prefetch_rows(s, top, loops[all - 2], choices.rows_ahead);
    if (all > 1 && !in_groups && !sums_vectors && top.unrolled.empty() && stage.tensor >= 0 &&
        nest_of(s).specializations.empty() && stage.axes.size() == 2)
      specialize_short_rows(s, loops.back());
    loops.back() = s.vectorize(loops.back(), width);
    if (sums_vectors && choices.strip > 1) loops.back() = s.split(loops.back(), choices.strip)[0];
    std::vector<Name> unrolled;
    for (const std::string& axis : top.unrolled) unrolled.push_back(own[axis]);
    unroll_inside(s, unrolled);
    // A transposition finishes with each line of its source before it goes on to the next.
    if (all > 1 && top.inside.empty() && !stage.reduces() &&
        reads_across(nest_of(s), stage, top.axes[all - 1], top.axes[all - 2])) {
      s.reorder(loops[all - 1], loops[all - 2]);
      std::swap(loops[all - 1], loops[all - 2]);
    }
    if (streams) s.stream(own);
    const bool has_rows =
        std::ranges::any_of(top.inside, [&](const Placement& p) { return p.depth < all; });
    if (sums_vectors && !has_rows && all <= 2) tasks = all;
    // Finding its place from a task's number takes a division for each loop.
    if (tasks > 2 && tasks == all - 1 && sums_vectors) --tasks;
  }
  if (tasks > 1) tasks = std::max<int64_t>(static_cast<int64_t>(tasks) - choices.serial_loops, 1);
  if (!top.siblings.empty()) {
    std::fill_n(loops.begin(), all - 1, s.fuse(std::vector(loops.begin(), loops.end() - 1)));
    for (const std::string& name : top.siblings) {
      const StageLoops sibling = s.get_loops()[name];
      std::vector<Name> rows = sibling.loops();
      rows.pop_back();
      s.fuse(rows);
      s.compute_with(sibling, loops[0]);
      s.vectorize(sibling[top.axes.back()], width);
      if (streams) s.stream(sibling);
    }
    s.parallel(loops[0]);
  } else if (tasks > 0) {
    std::fill_n(loops.begin(), tasks, parallel_through(s, own, loops[tasks - 1]));
  } else if (along_axis) {
    const auto [chunks, vectors] = s.split(loops.back(), 128);
    s.parallel(chunks);
    loops.back() = vectors;
  }

  for (const auto& [name, depth] : top.inside) s.compute_at(name, loops[depth - 1]);
  for (const auto& [name, depth] : top.inside) {
    if (in_groups && depth == all - 1) {
      vectorize_group(s, name, group);
    } else {
      vectorize_producer(s, name, along_axis && depth == all ? std::optional(width) : std::nullopt,
                         choices.strip > 1);
    }
  }
  if (const std::string input = reduced_input(nest_of(s), top);
      choices.stages_inputs && along_axis && all > 1 && !input.empty())
    s.vectorize(s.buffer_at(input, loops[all - 2]).loops().back(), width);
  if (!along_axis && stage.reduces()) vectorize_producer(s, top.name, {});
}

}  // namespace halyard::internal
