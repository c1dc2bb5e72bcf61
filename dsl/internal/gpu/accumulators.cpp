#include "dsl/internal/gpu/accumulators.h"

#include "dsl/internal/codegen/numerics.h"

namespace halyard::internal::gpu {
namespace {

// A long sum takes twice the registers, so a thread may have only one vector of them.
constexpr int kMostLongSums = 8;

}  // namespace

Accumulators::Accumulators(Code& code, const Layout& layout, const Stage& stage, bool single_round)
    : code_(&code), stage_(&stage), own_(&layout.of(stage)), size_(std::ssize(stage.writes)) {
  for (size_t depth = own_->first_reduction(); depth < own_->loops.size(); ++depth) {
    const LoopLayout& loop = own_->loops[depth];
    const bool serial = loop.kind == Level::Kind::serial;
    const bool once = single_round && loop.spread && serial;
    if (loop.reduces && serial) last_serial_ = once ? SIZE_MAX : depth;
    if (loop.reduces || loop.is_threads()) continue;
    loops_.push_back(
        {loop.variable, once ? 1 : as_constant(loop.extent).value_or(0),
         stage.fragments && stage.levels[depth].origins.contains(stage.fragments->cols)});
    size_ = std::min<int64_t>(size_ * loops_.back().extent, INT32_MAX);
  }
}

std::optional<Accumulators> Accumulators::begin(Code& code, const Layout& layout,
                                                const Stage& stage, bool single_round) {
  Accumulators made(code, layout, stage, single_round);
  const int components = static_cast<int>(stage.components());
  const auto shared = std::ranges::count(made.own_->same_in_row, true);
  if (made.size_ < 1 || made.size_ / components * (components - shared) > kMaxRegisters) return {};

  made.array_ = code.allocate(stage.type, made.size_);
  for (int i = 0; i < made.size_; ++i)
    code.add(gpu::store(made.array_, i, stage.identity(i % components)));
  if (stage.is_long_sum() && made.size_ <= kMostLongSums && made.last_serial_ != SIZE_MAX &&
      layout.nest.group(stage).size() == 1 && !stage.tensorized) {
    made.high_ = code.allocate(stage.type, made.size_);
    made.for_each_slot(
        [&](const Expr& i) { code.add(gpu::store(made.high_, i, ir::make_zero(stage.type))); });
  }
  return made;
}

void Accumulators::for_each_slot(const std::function<void(const Expr&)>& f) {
  for (int i = 0; i < size_; ++i) f(i);
}

Expr Accumulators::slot(const Bindings& loops, int component) const {
  Expr flat = 0;
  for (const auto& [variable, extent, along_row] : loops_)
    flat = (flat * extent) + (along_row && own_->same_in_row[component] ? 0 : loops.at(variable));
  return ir::simplify((flat * static_cast<int>(stage_->components())) + component);
}

Index Accumulators::load(const Bindings& loops) const {
  Index state;
  for (int c = 0; c < std::ssize(stage_->writes); ++c)
    state.push_back(gpu::load(stage_->type, before_.empty() ? array_ : before_, slot(loops, c)));
  return state;
}

ir::Stmt Accumulators::store(const Bindings& loops, int component, const Expr& value) const {
  return gpu::store(array_, slot(loops, component), value);
}

void Accumulators::begin_iteration(size_t depth) {
  if (depth != own_->last_reduction() || std::ranges::count(own_->same_in_row, true) == 0) return;
  before_ = code_->allocate(stage_->type, size_);
  code_->unrolled(static_cast<int>(size_), [&](const Expr& i) {
    code_->add(gpu::store(before_, i, gpu::load(stage_->type, array_, i)));
  });
}

void Accumulators::end_iteration(size_t depth) {
  if (depth == own_->last_reduction()) before_.clear();
  if (depth != last_serial_ || high_.empty()) return;
  for_each_slot([&](const Expr& i) {
    const auto [high, error] = two_sum(code_->bind(gpu::load(stage_->type, high_, i)),
                                       code_->bind(gpu::load(stage_->type, array_, i)));
    code_->add(gpu::store(high_, i, high));
    code_->add(gpu::store(array_, i, error));
  });
}

void Accumulators::finish() {
  if (high_.empty()) return;
  for_each_slot([&](const Expr& i) {
    code_->add(gpu::store(array_, i,
                          gpu::load(stage_->type, array_, i) + gpu::load(stage_->type, high_, i)));
  });
}

}  // namespace halyard::internal::gpu
