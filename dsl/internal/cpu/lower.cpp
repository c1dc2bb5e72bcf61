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

}  // namespace

Halide::Module lower(const Log& log, const std::string& name) {
  Halide::Target target(log.target().halide_target());
  // AMX takes subnormals as zero, so beside it, the CPU's rounding may too.
  if (log.target().isa == Isa::amx && !log.nest().intrinsics().empty())
    target.set_feature(kRoundsToBf16);
  const Buffers buffers(log.definition(), target);
  const Nest nest = to_ieee(log.nest());
  LoopEnds ends;
  const std::vector<Halide::Func> outputs = make_funcs(nest, buffers, target, ends);
  PassInput kernel{log.nest(), buffers, ends, {}};
  for (const Stage& stage : log.nest().stages) {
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
