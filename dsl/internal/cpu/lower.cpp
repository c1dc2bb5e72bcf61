#include "dsl/internal/cpu/lower.h"

#include "base/text.h"
#include "dsl/internal/codegen/ieee.h"
#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/cpu/funcs.h"
#include "dsl/internal/cpu/passes.h"
#include "runtime/kernel.h"

namespace halyard::internal {
namespace {

static_assert(sizeof(runtime::KernelBuffer) == sizeof(halide_buffer_t) &&
              offsetof(runtime::KernelBuffer, host) == offsetof(halide_buffer_t, host) &&
              offsetof(runtime::KernelBuffer, dim) == offsetof(halide_buffer_t, dim) &&
              sizeof(runtime::KernelAxis) == sizeof(halide_dimension_t) &&
              offsetof(runtime::KernelAxis, stride) == offsetof(halide_dimension_t, stride));

class RunPasses : public ir::IRMutator {
 public:
  explicit RunPasses(const PassInput& kernel) : kernel_(kernel) {}
  using IRMutator::mutate;
  ir::Stmt mutate(const ir::Stmt& lowered) override { return run_passes(lowered, kernel_); }

 private:
  const PassInput& kernel_;
};

// A fused loop that stays serial only costs a division in each iteration, so this undoes the
// fusion.
Nest without_serial_fusions(Nest nest) {
  for (Stage& stage : nest.stages) {
    if (stage.levels.empty() || stage.levels.back().kind != Level::Kind::vectorized ||
        nest.group(stage).size() > 1)
      continue;
    for (size_t i = stage.transforms.size(); i-- > 0;) {
      const Transform t = stage.transforms[i];
      const int depth = index_of(stage.levels, t.whole);
      if (t.is_split || depth < 0 || stage.levels[depth].kind != Level::Kind::serial ||
          !nest.producers_at({stage.name, t.whole}).empty())
        continue;
      stage.levels[depth] = {t.inner, t.factor, t.reduces, stage.origins_of(t.inner)};
      stage.levels.insert(stage.levels.begin() + depth,
                          {t.outer, t.extent, t.reduces, stage.origins_of(t.outer)});
      stage.transforms.erase(stage.transforms.begin() + static_cast<ptrdiff_t>(i));
    }
  }
  return nest;
}

}  // namespace

Halide::Module lower(const Log& log, const std::string& name) {
  Halide::Target target(log.target().halide_target());
  // AMX takes subnormals as zero, so beside it, the CPU's rounding may too.
  if (log.target().isa == Isa::amx && !log.nest().intrinsics().empty())
    target.set_feature(kRoundsToBf16);
  const Buffers buffers(log.definition(), target, log.nest().column_major);
  const Nest arranged = without_serial_fusions(log.nest()), nest = to_ieee(arranged);
  LoopEnds ends;
  const std::vector<Halide::Func> outputs = make_funcs(nest, buffers, target, ends);
  PassInput kernel{arranged, buffers, ends, {}};
  for (const Stage& stage : arranged.stages) {
    if (stage.kind == Stage::Kind::store)
      kernel.outputs.push_back({stage, outputs[kernel.outputs.size()].name()});
  }
  RunPasses passes(kernel);
  Halide::Pipeline pipeline(outputs);
  pipeline.add_custom_lowering_pass(&passes, nullptr);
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
