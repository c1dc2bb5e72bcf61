#include "schedules/recipes.h"

#include <optional>

#include "dsl/internal/ir/independence.h"
#include "dsl/internal/schedule/directives.h"
#include "runtime/kernel.h"
#include "schedules/internal/analysis.h"

namespace halyard {
namespace {

// Two vectors of f32 fill one of a 16-bit type.
Size store_width(Schedule& s) { return s.knob("vectors", {2, 1, 4}) * s.lanes(); }

// An addition takes up to four cycles, so a sum needs four vectors in flight. This is no knob: it
// decides the order of the terms, which must be the same on every path and under any tuning.
Size sum_width(const Schedule& s) { return 4 * s.lanes(); }

// The loops of an output but its innermost, as one parallel loop. A scalar or a vector has none.
std::optional<Name> parallel_rows(Schedule& s, const Name& output) {
  const std::vector<Name> loops = s.get_loops()[output].loops();
  if (loops.size() < 2) return {};
  return parallel_through(s, output, loops[loops.size() - 2]);
}

// A stage outside the rows has threads of its own.
void schedule_beforehand(Schedule& s, const Name& name) {
  const internal::Stage stage = internal::stage_of(s, name);
  const std::vector<Name> loops = s.get_loops()[name].loops();
  if (loops.empty() || !is_unscheduled(internal::nest_of(s), stage) || stage.is_ordered()) return;
  if (stage.reduces() && !stage.axes.empty())
    parallel_through(s, name, loops[stage.axes.size() - 1]);
  s.vectorize(loops.back(), 4 * s.lanes());
}

constexpr int kLongRow = 32768, kRowBlock = 4096, kFewRows = 8;
constexpr int kShortRow = 16, kLongestStridedRow = 1024;

// Gives each sum along a row a stage that reduces its blocks. Returns all of the stages, in order.
std::vector<Name> reduce_in_blocks(Schedule& s, const std::vector<Name>& stages) {
  std::vector<Name> all;
  for (const Name& name : stages) {
    const internal::Stage stage = internal::stage_of(s, name);
    if (stage.reduces() && !stage.is_ordered())
      all.push_back(s.rfactor(s.split(s.get_loops()[name].loops().back(), kRowBlock)[0]));
    all.push_back(name);
  }
  return all;
}

// The rows take turns, and so share their scratch memory. Each stage finishes before the next, with
// a task for each block.
void share_blocks(Schedule& s, const std::vector<Name>& stages, const Name& output, size_t rank) {
  const std::vector<Name> own = s.get_loops()[output].loops();
  for (const Name& stage : stages) {
    s.compute_at(stage, own[rank - 1]);
    const std::vector<Name> loops = s.get_loops()[stage].loops();
    const bool reduces = internal::stage_of(s, stage).reduces();
    if (loops.size() <= rank + (reduces ? 1 : 0) || internal::stage_of(s, stage).is_ordered())
      continue;
    s.parallel(reduces ? loops[rank] : s.split(loops.back(), kRowBlock)[0]);
    s.vectorize(s.get_loops()[stage].loops().back(), sum_width(s));
  }
  if (own.size() == rank) return;
  s.parallel(s.split(own.back(), kRowBlock)[0]);
  vectorize_store(s, output);
}

// The layout is the whole kernel's, so it suits only one output that has no schedule yet.
bool goes_across_rows(const Schedule& s) {
  const internal::Nest& nest = internal::nest_of(s);
  const internal::Definition& definition = *nest.definition;
  const auto is_plain = [&](const internal::Stage& stage) { return is_unscheduled(nest, stage); };
  return (internal::is_path(s, "short_rows") || internal::is_path(s, "across_rows")) &&
         !definition.variant.falls_back && can_be_column_major(definition) &&
         definition.interface.signature.stores.count == 1 &&
         std::ranges::all_of(nest.stages, is_plain);
}

// Each lane has a row. Its sums are in the order that compute_per_row() gives them.
void schedule_across_rows(Schedule& s, const std::vector<Name>& stages, const Name& output) {
  s.column_major();
  const int in_flight = sum_width(s).value();
  // The others would stay zero.
  const int partial_sums =
      internal::is_path(s, "short_rows") ? std::min(in_flight, kShortRow) : in_flight;
  const auto vectorize_rows = [&](const Name& stage) {
    const std::string rows = internal::stage_of(s, stage).axes.back().name;
    return s.vectorize(s.get_loops()[stage][rows], runtime::kColumnMajorRows);
  };
  const Name tile = vectorize_rows(output);
  s.reorder(tile, s.get_loops()[output].loops()[0]);
  std::vector<Name> all = stages;
  for (const Name& name : stages) {
    const internal::Stage stage = internal::stage_of(s, name);
    const bool is_exact = stage.kind == internal::Stage::Kind::maximum ||
                          stage.kind == internal::Stage::Kind::minimum;
    if (stage.reduces() && !stage.is_ordered() && !is_exact)
      all.push_back(
          s.reduce_pairwise(s.get_loops()[name][stage.reductions.back().name], partial_sums));
  }
  for (const Name& stage : all) s.compute_at(stage, tile);
  for (const Name& stage : all) vectorize_rows(stage);
}

}  // namespace

void move_inside(Schedule& s, const Name& stage, const std::vector<std::string>& loops) {
  const StageLoops own = s.get_loops()[stage];
  std::vector<Name> inner;
  for (const std::string& loop : loops) inner.push_back(own[loop]);
  move_inside(s, inner);
}

void move_inside(Schedule& s, const std::vector<Name>& loops) {
  if (loops.empty()) return;
  const StageLoops own = s.get_loops().owner(loops[0]);
  std::vector<Name> order = own.loops();
  for (const Name& loop : loops) {
    const Name full = own.like(loop);
    std::erase_if(order, [&](const Name& name) { return name.text() == full.text(); });
    order.push_back(full);
  }
  if (order.size() > 1) s.reorder(order);
}

void follow_last_axis(Schedule& s, const Name& stage) {
  if (s.variant("path", "last")) move_inside(s, stage, {"col"});
}

void share_outer_axes(Schedule& s, const Name& stage) {
  const std::vector<Name> loops = s.get_loops()[stage].loops();
  parallel_through(s, stage, loops[loops.size() - (s.variant("path", "last") ? 3 : 2)]);
}

void specialize_short_rows(Schedule& s, const Name& loop, int most_vectors) {
  const internal::Nest& nest = internal::nest_of(s);
  const std::string size = internal::as_symbol(nest.level(nest.parse_place(loop.text())).extent);
  const auto is_same = [&](const internal::Specialization& other) { return other.symbol == size; };
  if (size.empty() || std::ranges::any_of(nest.specializations, is_same)) return;
  s.specialize_up_to(size, 2 * s.lanes());
  if (most_vectors > 2) s.specialize_up_to(size, most_vectors * s.lanes());
}

void vectorize_store(Schedule& s, const Name& output) {
  s.vectorize(s.get_loops()[output].loops().back(), store_width(s));
  if (s.knob("stream", {1, 0}).value() != 0) s.stream(output);
}

Name parallel_through(Schedule& s, const Name& stage, const Name& last) {
  std::vector<Name> loops;
  for (const Name& loop : s.get_loops()[stage].loops()) {
    loops.push_back(loop);
    if (loop.text() == last.text()) break;
  }
  Name fused = s.fuse(loops);
  s.parallel(fused);
  return fused;
}

void compute_per_row(Schedule& s, const std::vector<Name>& stages, const Name& row, int rank) {
  for (const Name& stage : stages) {
    s.compute_at(stage, row);
    const std::vector<Name> loops = s.get_loops()[stage].loops();
    if (std::ssize(loops) > rank && !internal::stage_of(s, stage).is_ordered())
      s.vectorize(loops.back(), sum_width(s));
  }
}

void schedule_pointwise(Schedule& s, const Name& output) {
  for (const Name& stage : s.get_loops().producers(output)) s.compute_inline(stage);
  if (parallel_rows(s, output)) specialize_short_rows(s, s.get_loops()[output].loops().back());
  vectorize_store(s, output);
}

void schedule_rows(Schedule& s, const Name& output, const Name& input) {
  const std::vector<Name> loops = s.get_loops()[output].loops();
  const internal::Rows rows = internal::rows_of(s, output);
  if (rows.outside.empty() && goes_across_rows(s))
    return schedule_across_rows(s, rows.inside, output);
  for (const Name& stage : rows.outside) schedule_beforehand(s, stage);
  if (rows.rank == 0) {
    for (const Name& stage : rows.inside) schedule_beforehand(s, stage);
    if (!loops.empty()) vectorize_store(s, output);
    return;
  }
  const bool few = internal::is_path(s, "few_long_rows");
  const bool is_long = few || internal::is_path(s, "long_rows");
  const std::vector<Name> stages = is_long ? reduce_in_blocks(s, rows.inside) : rows.inside;
  if (few) return share_blocks(s, stages, output, rows.rank);
  const bool one_value = rows.rank == loops.size();
  if (!one_value) s.prefetch(input, loops[rows.rank - 1]);
  const Name row = parallel_through(s, output, loops[rows.rank - 1]);
  for (const Name& stage : stages) {
    // The blocks' results are added up one at a time, as they are where threads share them.
    const bool merges = is_long && internal::stage_of(s, stage).reduces() &&
                        std::ranges::count(rows.inside, stage.text(), &Name::text) > 0;
    merges ? s.compute_at(stage, row)
           : compute_per_row(s, {stage}, row, static_cast<int>(rows.rank));
  }
  if (one_value) return;
  // The longer copy is for rows as wide as an attention head.
  if (!is_long) specialize_short_rows(s, loops.back(), 8);
  vectorize_store(s, output);
}

std::vector<Op::Path> row_paths(const Op& op) { return row_paths(op, kShortRow); }

std::vector<Op::Path> row_paths(const Op& op, int longest_across) {
  const Expr is_long = op.dim("N") >= kLongRow;
  const Expr fills_vectors = op.dim("rows") >= runtime::kColumnMajorRows;
  return {{"few_long_rows", is_long && op.dim("rows") < kFewRows},
          {"long_rows", is_long},
          {"short_rows", fills_vectors && op.dim("N") <= std::min(kShortRow, longest_across)},
          {"across_rows", fills_vectors && op.dim("N") <= kLongestStridedRow &&
                              (op.has_strided_rows() || op.dim("N") <= longest_across)},
          {"general"}};
}

void schedule_rows_and_sums(Schedule& s, const Name& output, const Name& input,
                            const std::vector<Name>& sums) {
  // The number of blocks is fixed, since it decides the order of the terms.
  constexpr int kBlocks = 32;
  const Name rows = s.get_loops()[output].loops()[0];
  const std::vector<Name> producers = s.get_loops().producers(output);
  s.prefetch(input, rows);
  const auto [block, row] = s.split_into(rows, kBlocks);
  vectorize_store(s, output);
  const Name vectors = s.get_loops()[output].loops().end()[-2];
  for (const Name& sum : sums) {
    const std::vector<Name> loops = s.get_loops()[sum].loops();
    s.reorder(loops[1], loops[0]);
    const StageLoops partial = s.rfactor(s.split_into(loops[1], kBlocks)[0]);
    // One pass over the row serves both.
    s.vectorize(partial.like(loops[0]), store_width(s));
    s.compute_with(partial, vectors);
  }
  s.parallel(block);
  compute_per_row(s, producers, row);
}

}  // namespace halyard
