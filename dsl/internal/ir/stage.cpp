#include "dsl/internal/ir/stage.h"

#include <algorithm>

namespace halyard::internal {

std::map<std::string, Expr> Transform::parts() const {
  const Expr fused = loop_variable(whole);
  return {{outer, ir::promise_clamped(fused / factor, 0, extent - 1)},
          {inner, ir::promise_clamped(fused % factor, 0, factor - 1)}};
}

std::string name_of(Level::Kind kind) {
  constexpr std::array kNames = {"serial",    "parallel",   "gpu_blocks", "gpu_threads",
                                 "gpu_lanes", "vectorized", "unrolled"};
  return kNames[static_cast<int>(kind)];
}

bool Stage::is_long_sum() const {
  if (kind != Kind::sum || type != Halide::Float(32) || as_multiply_add(value()) != nullptr ||
      binned_axis() || quantized)
    return false;
  double terms = 1;
  for (const Level& level : levels) {
    if (level.reduces && (level.kind == Level::Kind::serial || level.kind == Level::Kind::unrolled))
      terms *= as_constant(level.extent).value_or(INT32_MAX);
  }
  return terms > 2 * kTermsInBlock;
}

Expr Stage::identity(size_t component) const {
  if (kind == Kind::fold) return initial[component];
  if (kind == Kind::sum) return ir::make_zero(type);
  return kind == Kind::maximum ? type.min() : type.max();
}

Expr Stage::step(const Index& state, const Expr& value) const {
  if (kind == Kind::fold) return substitute_state(state, value);
  const ir::Call* product = as_multiply_add(value);
  if (kind == Kind::sum && product != nullptr && ir::is_const_zero(product->args[2]))
    return make_multiply_add(product->args[0], product->args[1], state[0]);
  return combine(state[0], value);
}

std::optional<DType> Stage::stored_type() const {
  const auto rounding = kind == Kind::pure ? as_rounding(value()) : std::nullopt;
  return rounding ? std::optional(rounding->dtype) : std::nullopt;
}

std::optional<Expr> Stage::binned_axis() const {
  if (!reduces() || kind == Kind::fold || axes.empty()) return {};
  for (const Expr& term : terms_of(condition)) {
    const auto* equal = term.as<ir::EQ>();
    if (equal != nullptr && as_loop(equal->a) == axes.back().name &&
        !ir::expr_uses_var(equal->b, axes.back().name))
      return equal->b;
  }
  return {};
}

Expr Stage::combine(const Expr& a, const Expr& b) const {
  if (kind == Kind::sum) return a + b;
  if (!type.is_float()) return kind == Kind::maximum ? max(a, b) : min(a, b);
  // A NaN in b fails the comparison.
  return select(is_nan(a), a, kind == Kind::maximum ? b < a : a < b, a, b);
}

Expr Stage::iterations() const {
  Expr count = static_cast<float>(std::max<size_t>(writes.size(), 1));
  for (const auto* list : {&axes, &reductions}) {
    for (const Axis& axis : *list) count *= Halide::cast<float>(max(axis.extent, 0));
  }
  return count;
}

Index Stage::merge(const Index& a, const Index& b) const {
  if (!reducer) return {combine(a[0], b[0])};
  Index both = a, merged;
  both.insert(both.end(), b.begin(), b.end());
  for (const Expr& e : reducer->merge) merged.push_back(substitute_state(both, e));
  return merged;
}

void Stage::reduce_states(const Index& state) {
  term.clear();
  Index so_far;
  for (size_t c = 0; c < components(); ++c)
    so_far.push_back(state_variable(type, static_cast<int64_t>(c)));
  for (size_t c = 0; const Expr& value : reducer ? merge(so_far, state) : state)
    writes[c++].value = value;
}

std::array<Index, 2> Stage::as_merge(const std::string& loop) const {
  if (!reducer)
    return {Index{value()}, {combine(state_variable(type, 0), state_variable(type, 1))}};
  const auto count = static_cast<int>(components());
  Index state, merged;
  for (const Write& write : writes) {
    merged.push_back(rewrite(write.value, [&](const Expr& node) {
      const auto read = as_read(node);
      if (!read || !ir::expr_uses_var(node, loop)) return node;
      while (std::ssize(state) < count)
        state.push_back(make_read(type, {read->name, read->index, static_cast<int>(state.size())}));
      return state_variable(type, count + read->component);
    }));
  }
  return {state, merged};
}

Index Stage::state_at(const Index& index) const {
  Index state;
  for (int c = 0; c < static_cast<int>(components()); ++c)
    state.push_back(make_read(type, {name, index, c}));
  return state;
}

Index Stage::axis_variables() const {
  Index index;
  for (const Axis& axis : axes) index.push_back(loop_variable(axis.name));
  return index;
}

std::map<std::string, Expr> Stage::axes_at(const Index& index) const {
  std::map<std::string, Expr> values;
  for (size_t i = 0; i < axes.size(); ++i) values[axes[i].name] = index[i];
  return values;
}

std::vector<Expr> Stage::expressions() const {
  std::vector<Expr> all;
  for (const Write& write : writes) {
    all.insert(all.end(), write.index.begin(), write.index.end());
    all.push_back(write.value);
  }
  if (condition.defined()) all.push_back(condition);
  if (needed.defined()) all.push_back(needed);
  all.insert(all.end(), term.begin(), term.end());
  return all;
}

void Stage::rewrite_expressions(const std::function<Expr(const Expr&)>& f) {
  for (Write& write : writes) {
    for (Expr& e : write.index) e = f(e);
    write.value = f(write.value);
  }
  if (condition.defined()) condition = f(condition);
  if (needed.defined()) needed = f(needed);
  if (rough.defined()) rough = f(rough);
  for (Expr& e : term) e = f(e);
}

void Stage::rewrite_prefetches(const std::function<Expr(const Expr&)>& f) {
  for (auto& [read, ahead] : prefetches) std::ranges::transform(read.index, read.index.begin(), f);
}

void Stage::replace_reads(const std::string& producer,
                          const std::function<Expr(Halide::Type, const Read&)>& f) {
  const auto replace = [&](const Expr& e) {
    return rewrite(e, [&](const Expr& node) {
      const auto read = as_read(node);
      return read && read->name == producer ? f(node.type(), *read) : node;
    });
  };
  rewrite_expressions(replace);
  rewrite_prefetches(replace);
}

std::vector<Read> Stage::reads() const {
  std::vector<Read> all;
  // What only a fallback reads does not bind a schedule.
  const auto estimate = [](const Expr& node) {
    const auto sum = as_fallback_sum(node);
    return sum ? sum->estimate : node;
  };
  for (const Expr& e : expressions())
    std::ranges::move(reads_in(has_fallback_sum(e) ? rewrite(e, estimate) : e),
                      std::back_inserter(all));
  return all;
}

bool Stage::consumes(const std::string& producer) const {
  return std::ranges::count(inputs, producer) > 0 ||
         std::ranges::any_of(reads(), [&](const Read& read) { return read.name == producer; });
}

Expr Stage::clamped_condition() const {
  std::map<std::string, Expr> clamped;
  for (const auto* list : {&axes, &reductions}) {
    for (const Axis& axis : *list)
      clamped[axis.name] = min(likely(loop_variable(axis.name)), axis.min + axis.extent - 1);
  }
  return rewrite(condition, [&](const Expr& node) {
    return as_read(node) ? substitute_loops(clamped, node) : node;
  });
}

std::set<std::string> Stage::origins_of(const std::string& loop) const {
  for (const Transform& t : transforms) {
    if (t.is_split && (t.outer == loop || t.inner == loop)) return origins_of(t.whole);
    if (t.is_split || t.whole != loop) continue;
    std::set<std::string> both = origins_of(t.outer);
    both.merge(origins_of(t.inner));
    return both;
  }
  return {loop};
}

void Stage::reset_levels() {
  fragments = {};
  levels.clear();
  transforms.clear();
  for (Write& write : writes) {
    if (kind != Kind::store) write.index = axis_variables();
  }
  for (const Axis& axis : axes)
    levels.push_back({axis.name,
                      axis.extent,
                      axis.name == scanned,
                      {axis.name},
                      Level::Kind::serial,
                      axis.bound});
  for (const Axis& axis : reductions)
    levels.push_back({axis.name, axis.extent, true, {axis.name}, Level::Kind::serial, axis.bound});
}

}  // namespace halyard::internal
