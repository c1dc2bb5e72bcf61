#include "schedules/internal/analysis.h"

#include <ranges>

#include "base/text.h"
#include "schedules/recipes.h"

namespace halyard::internal {
namespace {

bool has_setting(const Schedule& s, const std::string& name, const std::string& word) {
  const auto& selectors = Log::of(s).definition().interface.selectors;
  const int found = index_of(selectors, name);
  return found >= 0 && std::ranges::count(selectors[found].values, word) > 0 &&
         s.variant(name, word);
}

bool uses(const Read& read, const std::string& loop) {
  return std::ranges::any_of(read.index, [&](const Expr& e) { return ir::expr_uses_var(e, loop); });
}

// Whether the loop is one index by itself, and is in no other.
bool is_index(const Read& read, const std::string& loop) {
  return std::ranges::count(read.index, loop, as_loop) == 1 &&
         std::ranges::count_if(read.index,
                               [&](const Expr& e) { return ir::expr_uses_var(e, loop); }) == 1;
}

}  // namespace

bool is_path(const Schedule& s, const std::string& path) { return has_setting(s, kPathName, path); }

bool is_packed(const Schedule& s) { return has_setting(s, kPackedName, "true"); }

Expr fastest_index(const Nest& nest, const Stage& stage) {
  // The read with the most loops is the one that costs the most.
  std::vector<Read> reads = stage.reads();
  if (reads.empty()) return {};
  const Read largest = std::ranges::max(reads, {}, [&](const Read& read) {
    return std::ranges::count_if(stage.axes,
                                 [&](const Axis& axis) { return uses(read, axis.name); }) +
           std::ranges::count_if(stage.reductions,
                                 [&](const Axis& axis) { return uses(read, axis.name); });
  });
  const int fastest = nest.fastest_axis(largest.name);
  return fastest < 0 ? Expr() : largest.index[fastest];
}

bool reads_across(const Nest& nest, const Stage& stage, const std::string& vectors,
                  const std::string& other) {
  const Expr index = fastest_index(nest, stage);
  return index.defined() && !ir::expr_uses_var(index, vectors) && ir::expr_uses_var(index, other);
}

bool is_short(const Expr& extent) {
  const int count = extent.defined() ? as_constant(extent).value_or(0) : 0;
  return count > 1 && count <= 6;
}

void unroll_inside(Schedule& s, const std::vector<Name>& loops) {
  if (loops.empty()) return;
  std::vector<Name> order = loops;
  const StageLoops own = s.get_loops().owner(loops[0]);
  const std::vector<Level>& levels = stage_of(s, own).levels;
  order.push_back(own[std::ranges::find(levels, Level::Kind::vectorized, &Level::kind)->name]);
  move_inside(s, order);
  // More than this would spill the registers, and take long to compile.
  int copies = 1;
  for (const Name& loop : std::views::reverse(loops)) {
    const Stage& stage = stage_of(s, own);
    copies *= as_constant(stage.levels[index_of(stage.levels, loop.own_name())].extent).value_or(1);
    if (copies <= 16) s.unroll(loop);
  }
}

std::string contiguous_reduction(const Nest& nest, const Stage& stage) {
  const Expr index = fastest_index(nest, stage);
  if (!index.defined()) return "";
  const auto is_apart = [&](const Axis& axis) {
    return !ir::expr_uses_var(index, axis.name) || steps_past_reductions(stage, index, axis.name);
  };
  for (const Axis& loop : std::views::reverse(stage.reductions)) {
    if (ir::expr_uses_var(index, loop.name) && std::ranges::all_of(stage.axes, is_apart))
      return loop.name;
  }
  return "";
}

std::optional<ProductShape> as_product(const Nest& nest, const Stage& sum) {
  if (sum.kind != Stage::Kind::sum || sum.condition.defined() || sum.axes.size() < 2 ||
      !sum.type.is_float())
    return {};
  Index factors;
  if (const ir::Call* call = as_multiply_add(sum.value());
      call != nullptr && ir::is_const_zero(call->args[2]))
    factors = call->args;
  if (const auto* plain = sum.value().as<ir::Mul>()) factors = {plain->a, plain->b};
  auto left = factors.empty() ? std::nullopt : as_read(factors[0]),
       right = factors.empty() ? std::nullopt : as_read(factors[1]);
  if (!left || !right || left->name == right->name) return {};

  const std::string cols = sum.axes.back().name;
  if (uses(*left, cols)) std::swap(left, right);
  const auto rows = std::ranges::find_if(sum.axes.rbegin(), sum.axes.rend(), [&](const Axis& axis) {
    return is_index(*left, axis.name) && !uses(*right, axis.name);
  });
  const std::vector<std::string> depth = names_of(sum.reductions);
  const auto is_shared = [&](const std::string& loop) {
    return is_index(*left, loop) && is_index(*right, loop);
  };
  if (rows == sum.axes.rend() || uses(*left, cols) || !is_index(*right, cols) ||
      !std::ranges::all_of(depth, is_shared))
    return {};
  for (const Read& operand : {*left, *right}) {
    if (nest.definition->readable(operand.name) < 0 && nest.stage(operand.name).components() > 1)
      return {};
  }
  return ProductShape{rows->name, cols,   depth,
                      *left,      *right, as_loop(right->index.back()) == depth.back()};
}

bool is_constant(const Nest& nest, const std::string& name) {
  const Definition& definition = *nest.definition;
  if (const int t = definition.readable(name); t >= 0)
    return definition.interface.signature.is_constant(t) &&
           !is_integer(definition.operands[t].dtype);
  const std::vector<Read> reads = nest.stage(name).reads();
  const auto is_input = [&](const Read& read) {
    const auto reads_it = [&](const Stage& other) { return other.consumes(read.name); };
    return definition.readable(read.name) >= 0 && is_constant(nest, read.name) &&
           std::ranges::count_if(nest.stages, reads_it) == 1;
  };
  return !reads.empty() && std::ranges::all_of(reads, is_input);
}

std::vector<Name> prepack_constants(Schedule& s) {
  std::vector<Name> made;
  for (const std::string& constant : nest_of(s).definition->interface.constants()) {
    const Nest& nest = nest_of(s);
    const auto reader = std::ranges::find_if(
        nest.stages, [&](const Stage& stage) { return stage.consumes(constant); });
    if (reader == nest.stages.end() || reader->storage.packed || is_integer(s.dtype(constant)))
      continue;
    if (reader->kind == Stage::Kind::pure && !reader->at && is_constant(nest, reader->name)) {
      s.prepack(made.emplace_back(reader->name));
    } else {
      s.store(made.emplace_back(s.buffer(constant)), {.narrow = true, .packed = true});
    }
  }
  return made;
}

Rows rows_of(const Schedule& s, const Name& output) {
  const Nest& nest = nest_of(s);
  const Stage& store = stage_of(s, output);
  const Sharing sharing(nest, store);
  const std::vector<Name> producers = s.get_loops().producers(output);
  const auto has_own_values = [&](const std::string& producer, size_t loops) {
    return std::all_of(store.levels.begin(), store.levels.begin() + static_cast<ptrdiff_t>(loops),
                       [&](const Level& level) {
                         return sharing.along(producer, level) != Sharing::Elements::same;
                       });
  };
  const bool one_value = !store.levels.empty() && !nest.runs_once(store.levels.back().extent) &&
                         std::ranges::any_of(producers, [&](const Name& name) {
                           const Stage& stage = nest.stage(name.text());
                           return stage.reduces() && !contiguous_reduction(nest, stage).empty() &&
                                  has_own_values(stage.name, store.levels.size());
                         });

  Rows rows{store.levels.size() - (one_value || store.levels.empty() ? 0 : 1), {}, {}};
  for (const Name& name : std::views::reverse(producers)) {
    const auto is_outside = [&](const Stage* reader) {
      return std::ranges::count(rows.outside, reader->name, &Name::text) > 0;
    };
    const bool inside = has_own_values(name.text(), rows.rank) &&
                        std::ranges::none_of(nest.consumers(nest.stage(name.text())), is_outside);
    std::vector<Name>& list = inside ? rows.inside : rows.outside;
    list.insert(list.begin(), name);
  }
  return rows;
}

}  // namespace halyard::internal
