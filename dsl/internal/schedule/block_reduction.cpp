// block_reduction() reduces each block of terms by itself, and then merges the blocks' states. With
// an online softmax, this is FlashAttention's inner loop.
#include "base/text.h"
#include "dsl/internal/schedule/directives.h"
#include "dsl/internal/schedule/reindex.h"
#include "dsl/internal/schedule/term_range.h"

namespace halyard::internal {
namespace {

// Each side of a branch but the last is taken to be a common case, and gets a copy without the
// mask.
Expr with_mask(const Expr& value, const Expr& unmasked_if, const Expr& masked,
               bool outermost = true) {
  if (!is_branch(value)) return outermost ? either(unmasked_if, value, masked) : masked;
  const Index& sides = value.as<ir::Call>()->args;
  return either(make_invariant(sides[0]) && unmasked_if, sides[1],
                with_mask(sides[2], unmasked_if, masked, false));
}

class BlockedReduction {
 public:
  BlockedReduction(Nest& nest, const Place& loop, int size, int step, int rows)
      : nest_(nest),
        stage_(nest.stage(loop.stage)),
        loop_(stage_.reductions[0]),
        range_(nest, stage_, loop_),
        producers_(nest, stage_, loop.loop),
        step_(step),
        one_step_(nest.target.is_gpu() && step >= size) {
    // The blocks cover just the terms that some row of a tile takes, so no other is ever read.
    const int tile_rows = range_.row != nullptr ? as_constant(range_.row->extent).value_or(1) : 1;
    const auto [first, end] = range_.some(0, tile_rows - 1);
    const Axis block{"block", divide_up(loop_.extent, size)};
    begin_ = first + (loop_variable(block.name) * size);
    const Expr low = rows < tile_rows ? loop_variable(range_.row->name) / rows * rows : 0;
    const Expr high = rows < tile_rows ? min(low + (rows - 1), tile_rows - 1) : tile_rows - 1;
    taken_ = range_.some(low, high).end - begin_;
    shared_ = range_.all(low, high);
    keep_bounds_whole(stage_.condition);

    outer_ = outer_axes(stage_, first + end);
    outer_.push_back(block);
    inner_ = {loop_.name, size};
    const Expr clamped = min(begin_ + index_, max(end - 1, 0));
    producers_.apply(nest, outer_, inner_, ir::promise_clamped(clamped, 0, loop_.extent - 1));
    for (const std::string& name : producers_.followers()) {
      Stage& follower = nest.stage(name);
      if (follower.kind == Stage::Kind::pure && follower.type.is_float())
        follower.needed = index_ < end - begin_;
      const auto is_follower = [&](const Read& read) {
        return std::ranges::count(producers_.followers(), read.name) > 0;
      };
      if (follower.kind == Stage::Kind::pure && follower.type.is_int() &&
          std::ranges::none_of(follower.reads(), is_follower))
        follower.axes[index_of(follower.axes, loop_.name)].clamped = true;
    }

    const Index state = stage_.term.empty() ? reduce_terms() : take_steps();
    Stage& merging = nest.stage(stage_.name);
    merging.reductions = {block};
    merging.condition = loop_variable(block.name) < divide_up(end - first, size);
    merging.reduce_states(state);
    merging.reset_levels();
  }

 private:
  // The bounds of the last row of a tile are read even if that row is padding.
  void keep_bounds_whole(const Expr& e) {
    for (const Read& read : reads_in(e)) {
      if (nest_.definition->readable(read.name) >= 0) continue;
      Stage& stage = nest_.stage(read.name);
      stage.needed = {};
      for (const Expr& inner : stage.expressions()) keep_bounds_whole(inner);
    }
  }

  Expr in_range() const {
    const Expr position = begin_ + index_;
    return conjunction(range_.first <= position && position < range_.end,
                       producers_.convert(range_.others));
  }

  // The state of a block is that of its terms, merged one by one.
  Index reduce_terms() {
    Stage partial = stage_;
    partial.name += "_partial";
    partial.needed = partial.condition = {};
    partial.rewrite_expressions([&](const Expr& e) { return producers_.convert(e); });
    partial.condition = in_range();
    partial.axes.insert(partial.axes.begin() + std::ssize(outer_) - 1, outer_.back());
    partial.reductions = {inner_};
    partial.reset_levels();
    const Stage& added = insert_stage(nest_, partial, stage_.name);
    return added.state_at(added.axis_variables());
  }

  // The state of a block comes from the reducer's own stages.
  Index take_steps() {
    const Reduction& reducer = *stage_.reducer;
    Index arguments;
    for (const Expr& value : stage_.term) arguments.push_back(producers_.convert(value));
    // A masked value is there for whole steps of terms, so a vector of them needs no test.
    std::vector<bool> masked(arguments.size());
    if (reducer.neutral.defined()) masked[0] = true, mask(arguments[0], reducer.neutral);

    for (const Reduction::Step& step : reducer.steps) {
      bool whole = true;
      for (size_t i = 0; i < arguments.size(); ++i) {
        const Expr argument = state_variable(arguments[i].type(), static_cast<int64_t>(i));
        const auto is_argument = [&](const Expr& e) { return ir::equal(e, argument); };
        whole = whole && (masked[i] || !has_node(step.value, is_argument) ||
                          !ir::expr_uses_var(arguments[i], loop_.name));
      }
      masked.push_back(whole && reducer.neutral.defined());
      arguments.push_back(add_step(step, arguments, masked.back()));
    }
    Index state;
    for (const Expr& e : reducer.of_block) state.push_back(substitute_state(arguments, e));
    return state;
  }

  Expr whole_steps() const { return divide_up(taken_, step_) * step_; }
  Expr step_start() const { return one_step_ ? 0 : step_ > 1 ? index_ / step_ * step_ : index_; }

  // The mask goes into the stage that gives the value, if nothing else reads that.
  void mask(Expr& value, const Expr& neutral) {
    const auto read = as_read(value);
    const bool follows = read && std::ranges::count(producers_.followers(), read->name) > 0;
    Stage* source = follows ? &nest_.stage(read->name) : nullptr;
    const auto reads_source = [&](const Expr& e) { return index_of(reads_in(e), read->name) >= 0; };
    const auto has_loop = [&](const std::string& loop) {
      return index_of(source->axes, loop) >= 0;
    };
    if (source == nullptr || source->kind != Stage::Kind::pure ||
        nest_.consumers(*source).size() > 1 ||
        std::ranges::count_if(stage_.term, reads_source) > 1 || range_.others.defined() ||
        !std::ranges::equal(read->index, source->axis_variables(), same_value) ||
        !std::ranges::all_of(loops_in(in_range()), has_loop)) {
      value = select(in_range(), value, neutral);
      return;
    }
    // Most steps of terms are taken by all the rows, and need no mask.
    const Expr start = begin_ + step_start();
    const Expr shared = shared_.first <= start && start + step_ <= shared_.end;
    source->writes[0].value =
        with_mask(source->value(), shared, select(in_range(), source->value(), neutral));
    source->needed = index_ < whole_steps();
  }

  Expr add_step(const Reduction::Step& step, const Index& arguments, bool masked) {
    using enum Reduction::Step::Kind;
    Stage stage;
    stage.name = sibling_name(stage_, step.name);
    stage.kind = step.kind == sum       ? Stage::Kind::sum
                 : step.kind == maximum ? Stage::Kind::maximum
                                        : Stage::Kind::pure;
    stage.type = step.value.type();
    stage.writes = {{{}, substitute_state(arguments, step.value)}};
    stage.rough = substitute_state(arguments, step.rough);
    stage.axes = outer_;
    if (stage.reduces()) {
      stage.reductions = {inner_};
      stage.condition = masked && one_step_                 ? Expr()
                        : masked                            ? step_start() < taken_
                        : stage_.reducer->neutral.defined() ? index_ < taken_
                                                            : in_range();
    } else if (ir::expr_uses_var(stage.value(), loop_.name)) {
      stage.axes.push_back(inner_);
      stage.needed = index_ < whole_steps();
    }
    for (const Axis& axis : stage_.axes) {
      const auto uses = [&](const Expr& e) { return ir::expr_uses_var(e, axis.name); };
      if (index_of(outer_, axis.name) < 0 && std::ranges::any_of(stage.expressions(), uses))
        stage.axes.push_back(axis);
    }
    stage.reset_levels();
    const Stage& added = insert_stage(nest_, stage, stage_.name);
    return make_read(added.type, {added.name, added.axis_variables()});
  }

  Nest& nest_;
  const Stage stage_;  // as it was
  const Axis loop_;
  const Expr index_ = loop_variable(loop_.name);
  TermRange range_;
  Reindexing producers_;
  int step_;
  bool one_step_;  // so that tensor cores can take a whole block
  std::vector<Axis> outer_;
  Axis inner_;
  // The block's first term; how many from there a group of rows takes; and which they all take.
  Expr begin_, taken_;
  TermRange::Span shared_;
};

// Each block is scanned by itself, the stage then scans the blocks' totals, and a read merges the
// two.
void block_scan(Nest& nest, const std::string& name, int size) {
  Stage partial = nest.stage(name);
  const int position = index_of(partial.axes, partial.scanned);
  const Axis axis = partial.axes[position], block{"block", divide_up(axis.extent, size)};
  const Expr index =
      min((loop_variable(block.name) * size) + loop_variable(axis.name), axis.extent - 1);
  partial.name += "_partial";
  partial.rewrite_expressions(
      [&](const Expr& e) { return substitute_loops({{axis.name, index}}, e); });
  partial.axes[position].extent = size;
  partial.axes.insert(partial.axes.begin() + position, block);
  partial.reset_levels();
  partial.name = insert_stage(nest, partial, name).name;
  const auto within_block = [&](Index at, const Expr& which, const Expr& element) {
    at[position] = element;
    at.insert(at.begin() + position, which);
    return partial.state_at(at);
  };

  Stage& totals = nest.stage(name);
  totals.axes[position] = block;
  totals.scanned = block.name;
  totals.reduce_states(within_block(totals.axis_variables(), loop_variable(block.name), size - 1));
  totals.reset_levels();
  for (Stage& consumer : nest.stages) {
    if (std::ranges::count(consumer.inputs, name) > 0) fail("{} is read by plain Halide", name);
    consumer.replace_reads(name, [&](Halide::Type, const Read& read) {
      const Expr which = read.index[position] / size;
      const Index own = within_block(read.index, which, read.index[position] % size);
      Index before = read.index;
      before[position] = max(which - 1, 0);
      return select(which == 0, own[read.component],
                    totals.merge(totals.state_at(before), own)[read.component]);
    });
  }
}

// A stage that now follows the blocks reads their bounds, which may have been defined after it.
void put_producers_first(std::vector<Stage>& stages) {
  for (auto stage = stages.begin(); stage != stages.end();) {
    const std::vector<Read> reads = stage->reads();
    const auto later = std::find_if(stage + 1, stages.end(), [&](const Stage& other) {
      return other.kind != Stage::Kind::store && index_of(reads, other.name) >= 0;
    });
    if (later == stages.end()) {
      ++stage;
    } else {
      std::rotate(stage, later, later + 1);
    }
  }
}

Place block_reduction(Nest& nest, const Place& loop, int size, std::optional<int> step,
                      std::optional<int> rows) {
  for (const int value : {size, step.value_or(1), rows.value_or(1)})
    check_factor("size", value, kMaxFactor);
  const Stage& stage = nest.stage(loop.stage);
  require_only_reduction(nest, loop);
  require_free_name(stage, "block");
  if (stage.is_scan()) {
    block_scan(nest, loop.stage, size);
  } else {
    const BlockedReduction blocked(nest, loop, size, step.value_or(1), rows.value_or(kMaxFactor));
  }
  put_producers_first(nest.stages);
  return {loop.stage, "block"};
}

const Declare kBlockReductionDirective("block_reduction", "loop, size, step, rows",
                                       block_reduction);

}  // namespace

}  // namespace halyard::internal
