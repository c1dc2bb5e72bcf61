#include "dsl/internal/lower.h"

#include "dsl/internal/embedded.h"
#include "dsl/internal/files.h"
#include "dsl/internal/funcs.h"
#include "dsl/internal/ieee.h"
#include "dsl/internal/numerics.h"
#include "dsl/internal/passes.h"
#include "dsl/internal/text.h"
#include "runtime/kernel.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using ir::Stmt;

static_assert(sizeof(runtime::KernelBuffer) == sizeof(halide_buffer_t) &&
              offsetof(runtime::KernelBuffer, host) == offsetof(halide_buffer_t, host) &&
              offsetof(runtime::KernelBuffer, dim) == offsetof(halide_buffer_t, dim) &&
              sizeof(runtime::KernelAxis) == sizeof(halide_dimension_t) &&
              offsetof(runtime::KernelAxis, stride) == offsetof(halide_dimension_t, stride));

// In floating point, which cannot overflow.
Expr iterations(const Stage& stage) {
  Expr count = static_cast<float>(std::max<size_t>(stage.writes.size(), 1));
  for (const auto* axes : {&stage.axes, &stage.reductions}) {
    for (const Axis& axis : *axes) count *= cast<float>(max(axis.extent, 0));
  }
  return count;
}

// A hash of what a stage computes and how it lies in memory, and of the sizes that those depend on.
Expr tag_of(const Nest& nest, const Stage& packed) {
  std::string text = fmt::format("{} {}", build_fingerprint(), nest.definition->interface.name);
  std::map<std::string, Expr> symbols;
  for (const Stage& stage : nest.stages) {
    if (&stage != &packed && !nest.depends_on(packed, stage)) continue;
    Index parts = stage.expressions();
    for (const auto* axes : {&stage.axes, &stage.reductions}) {
      for (const Axis& axis : *axes) parts.insert(parts.end(), {axis.min, axis.extent});
    }
    for (const Expr& part : parts) {
      text += " " + to_text(part);
      for_each_node(part, [&](const Expr& node) {
        if (!as_symbol(node).empty()) symbols[as_symbol(node)] = node;
      });
    }
  }
  text += name_of(nest.definition->operands[nest.definition->interface.signature.constant].dtype);
  Expr tag = Expr(static_cast<uint64_t>(std::stoull(digest(text).substr(0, 16), nullptr, 16)));
  for (const auto& [name, symbol] : symbols) {
    const Expr bits = Halide::reinterpret(Halide::UInt(symbol.type().bits()), symbol);
    tag = (tag ^ cast<uint64_t>(bits)) * Expr(uint64_t{0x9e3779b97f4a7c15});
  }
  return tag;
}

PlanInputs plan_inputs(const Nest& nest, const Buffers& buffers) {
  const Definition& definition = *nest.definition;
  Expr work = 0.0f, stored = 0.0f;
  for (const Stage& stage : definition.stages) {
    work += iterations(stage);
    if (stage.tensor >= 0)
      stored += iterations(stage) * runtime::bytes_of(definition.operands[stage.tensor].dtype);
  }
  const auto count = [&](const Expr& e) {
    return buffers.bind_symbols(cast<int64_t>(min(e, 0x1p60f)));
  };
  PlanInputs inputs{buffers.bind_symbols(refusal(nest.preconditions())), count(work),
                    count(stored)};
  for (const Stage& stage : nest.stages) {
    if (!stage.prepacked) continue;
    inputs.packed_func = func_name(stage);
    inputs.is_packed = buffers.bind_symbols(make_symbol(kPackedName) != 0);
    inputs.packed_tag = buffers.bind_symbols(tag_of(nest, stage));
  }
  return inputs;
}

// For each Func that something slides along: that none of its loops is empty.
std::map<std::string, Expr> sliding_conditions(const Nest& nest, const Buffers& buffers) {
  std::map<std::string, Expr> conditions;
  for (const Stage& stage : nest.stages) {
    if (!stage.slides || !stage.at) continue;
    const Stage& host = nest.stage(stage.at->stage);
    conditions[func_name(host)] = buffers.bind_symbols(iterations(host) > 0);
  }
  return conditions;
}

std::map<std::string, LongSum> long_sums(const Nest& nest, const Buffers& buffers) {
  std::map<std::string, LongSum> sums;
  for (const Stage& stage : nest.stages) {
    if (!stage.is_long_sum() || nest.group(stage).size() > 1) continue;
    LongSum& sum = sums[func_name(stage)];
    Expr count = Halide::cast<int64_t>(1);
    for (const Level& level : stage.levels) {
      if (!level.reduces) continue;
      // A strided kernel unrolls nothing.
      const bool unrolled =
          level.kind == Level::Kind::unrolled && !nest.definition->variant.strided;
      sum.terms = unrolled ? sum.terms * as_constant(level.extent).value_or(1) : 1;
      sum.loops.insert(level.name);
      count *= min(level.extent, 2 * kTermsInBlock + 1);
    }
    const auto is_argument = [&](const std::string& name) { return buffers.is_argument(name); };
    count = buffers.bind_symbols(without_hints(count));
    if (reads_in(count).empty() && std::ranges::all_of(loops_in(count), is_argument))
      sum.is_short = count <= 2 * kTermsInBlock;
  }
  return sums;
}

bool fuses_multiply_adds(const Nest& nest) {
  bool found = false;
  for (const Stage& stage : nest.stages) {
    for (const Expr& e : stage.expressions())
      for_each_node(e, [&](const Expr& node) { found |= as_multiply_add(node) != nullptr; });
  }
  return found && nest.target.has_multiply_add();
}

class Finish : public ir::IRMutator {
 public:
  Finish(const Log& log, const Buffers& buffers, const Limits& limits,
         const std::vector<Halide::Func>& outputs)
      : log_(log), buffers_(buffers), limits_(limits) {
    for (int t = 0; t < std::ssize(log.definition().operands); ++t)
      note_stride(t, buffers.input(t).name());
    std::map<int, std::string> first_store;
    auto output = outputs.begin();
    for (const Stage& stage : log.nest().stages) {
      if (stage.kind != Stage::Kind::store) continue;
      const std::string name = (output++)->name();
      note_stride(stage.tensor, name);
      if (has_fallback_sum(stage.writes[0].value))
        repaired_.emplace(name, log.definition().operands[stage.tensor].dtype);
      const bool always_in_place = log.definition().spec(stage.tensor).role == runtime::Role::inout;
      if (stage.streams && !always_in_place && log.target().arch == Arch::x86_64)
        streamed_.insert(name);
      const std::string& first = first_store.emplace(stage.tensor, name).first->second;
      if (name != first) aliases_[name] = first;
      if (const int input = log.definition().aliased_input(stage.tensor); input >= 0) {
        aliases_[buffers.input(input).name()] = first;
      }
    }
  }

  using IRMutator::mutate;

  Stmt mutate(const Stmt& lowered) override {
    const Target& target = log_.target();
    Stmt general = limits_.reveal(lowered, [&](const Expr& e) { return buffers_.bind_symbols(e); });
    general = stream_stores(general, streamed_, Target{target.arch, target.isa}.vector_bytes());
    for (const Stage& stage : log_.nest().stages) {
      if (!stage.tensorized) continue;
      const std::string unit = name_of(target.scheduled_isa()) +
                               (target.isa < target.scheduled_isa() ? "_stand_in" : "");
      general = within("tensorize " + stage.name, [&] {
        return call_matrix_unit(general,
                                {func_name(stage), *stage.tensorized, target.matrix_rows()},
                                "halyard_tile_" + unit);
      });
    }
    general = alias_buffers(transpose_accesses(configure_amx(general)), aliases_);
    general = guard_sliding_loops(general, sliding_conditions(log_.nest(), buffers_));
    Stmt s = general;
    for (const Specialization& special : log_.nest().specializations) {
      const Expr symbol = buffers_.bind_symbols(make_symbol(special.symbol));
      s = ir::IfThenElse::make(
          symbol == special.value,
          ir::simplify(ir::substitute(as_loop(symbol), special.value, general)), s);
    }
    s = with_unit_strides(s, unit_strides_);
    s = work_in_pairs(sum_in_blocks(s, long_sums(log_.nest(), buffers_)));
    if (target.isa >= Isa::avx2) s = mask_clamped_loads(s, target.isa == Isa::avx2 ? 32 : 16);
    if (target.isa >= Isa::avx512) s = shuffle_halves(s);
    s = lower_multiply_adds(lower_prefetches(s), fuses_multiply_adds(log_.nest()));
    s = guard_loads(s, buffers_.guarded_inputs(log_.nest().stages));
    s = skip_needless_repairs(s, repaired_);
    return add_plan(sink_into_branches(s), plan_inputs(log_.nest(), buffers_));
  }

 private:
  // Where the caller's last axis is the A of [..., A, I], its stride is usually 1.
  void note_stride(int t, const std::string& buffer) {
    const runtime::TensorSpec& spec = log_.definition().spec(t);
    if (spec.keeps_last != 0 && spec.axes.count == 2) unit_strides_.insert(buffer + ".stride.1");
  }

  const Log& log_;
  const Buffers& buffers_;
  const Limits& limits_;
  std::map<std::string, DType> repaired_;
  std::set<std::string> streamed_;
  std::map<std::string, std::string> aliases_;
  std::set<std::string> unit_strides_;
};

}  // namespace

Halide::Module lower(const Log& log, const std::string& name) {
  Halide::Target target(log.target().halide_target());
  // AMX takes subnormals as zero, so beside it, the CPU's rounding may too.
  const auto on_unit = [](const Stage& stage) { return stage.tensorized.has_value(); };
  if (log.target().isa == Isa::amx && std::ranges::any_of(log.nest().stages, on_unit))
    target.set_feature(kRoundsToBf16);
  const Buffers buffers(log.definition(), target);
  const Nest nest = to_ieee(log.nest());
  Limits limits;
  const std::vector<Halide::Func> outputs = make_funcs(nest, buffers, target, limits);
  Finish finish(log, buffers, limits, outputs);
  Halide::Pipeline pipeline(outputs);
  pipeline.add_custom_lowering_pass(&finish, nullptr);
  Halide::Module strict = pipeline.compile_to_module(buffers.arguments(), name, target,
                                                     Halide::LinkageType::ExternalPlusArgv);
  if (!fuses_multiply_adds(log.nest())) return strict;
  // Each operation is marked strict by now. The target's flag would make the multiply-adds so too.
  Halide::Module module(name, target.without_feature(Halide::Target::StrictFloat));
  module.set_any_strict_float(true);
  module.set_conceptual_code_stmt(strict.get_conceptual_stmt());
  for (const ir::LoweredFunc& function : strict.functions()) module.append(function);
  for (const Halide::Buffer<>& constant : strict.buffers()) module.append(constant);
  return module;
}

}  // namespace halyard::internal
