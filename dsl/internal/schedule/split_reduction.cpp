// split_reduction() cuts a reduction into parts that threads can take, and merges their states.
// This is split-K, and with an online softmax it is flash decoding.
#include "base/text.h"
#include "dsl/internal/schedule/directives.h"
#include "dsl/internal/schedule/reindex.h"
#include "dsl/internal/schedule/term_range.h"

namespace halyard::internal {
namespace {

// The parts follow the terms that a call really has, so its time and its bits do not depend on how
// many it has room for.
std::string split_reduction(Nest& nest, const Place& loop, int least, int most) {
  check_factor("least number of terms", least, kMaxFactor);
  check_factor("number of parts", most, kMaxFactor);
  require_only_reduction(nest, loop);
  Stage& stage = nest.stage(loop.stage);
  if (stage.is_scan()) fail("{} is a scan: use block_reduction", stage.name);
  require_free_name(stage, "part");

  const Axis whole = stage.reductions[0];
  const TermRange range(nest, stage, whole);
  const auto [first, end] = range.some(0, range.row != nullptr ? range.row->extent - 1 : 0);
  const auto share_of = [&](const Expr& terms) { return max(divide_up(terms, most), least); };
  Axis part{"part", min(divide_up(whole.extent, least), most)};
  const Axis inner{whole.name, min(share_of(whole.extent), whole.extent)};
  const Expr index = loop_variable(whole.name), share = make_invariant(share_of(end - first));
  const Expr begin = first + (loop_variable(part.name) * share);

  std::vector<Axis> outer = outer_axes(stage, first + end);
  outer.push_back(part);
  Reindexing producers(nest, stage, whole.name);
  const Expr last = max(whole.extent - 1, 0);
  producers.apply(nest, outer, inner, ir::promise_clamped(min(begin + index, last), 0, last));

  Stage merged = stage;
  const bool same_for_all_rows =
      range.row == nullptr || !ir::expr_uses_var(range.first + range.end, range.row->name);
  if (same_for_all_rows) stage.condition = range.others;
  stage.rewrite_expressions([&](const Expr& e) { return producers.convert(e); });
  stage.condition = conjunction(index < min(share, end - begin), stage.condition);
  // With a bound, the CPU runs only as many parts as any element of the stage has.
  part.bound = part.extent;
  stage.axes.insert(stage.axes.begin() + std::ssize(outer) - 1, part);
  stage.reductions = {inner};
  stage.reset_levels();

  merged.name = sibling_name(stage, "merged");
  merged.reductions = {part};
  merged.condition = loop_variable(part.name) < divide_up(end - first, share);
  merged.needed = {};
  merged.reduce_states(stage.state_at(stage.axis_variables()));
  merged.reset_levels();
  const std::vector<std::string> readers = names_of(nest.stages);
  std::string name =
      insert_stage(nest, merged, readers[index_of(nest.stages, loop.stage) + 1]).name;
  for (const std::string& reader : readers) {
    if (std::ranges::count(nest.stage(reader).inputs, loop.stage) > 0)
      fail("{} is read by plain Halide", loop.stage);
    nest.stage(reader).replace_reads(loop.stage, [&](Halide::Type type, const Read& read) {
      return make_read(type, {name, read.index, read.component});
    });
  }
  return name;
}

const Declare kSplitReductionDirective("split_reduction", "loop, least, most", split_reduction);

}  // namespace

}  // namespace halyard::internal
