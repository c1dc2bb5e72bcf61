#include "dsl/internal/gpu/source.h"

#include "base/text.h"
#include "dsl/internal/codegen/ieee.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/ir/sizes.h"

namespace halyard::internal::gpu {
namespace {

using ir::Stmt;

class EachExpression : public ir::IRMutator {
 public:
  explicit EachExpression(std::function<Expr(const Expr&)> f) : f_(std::move(f)) {}
  using IRMutator::mutate;
  Expr mutate(const Expr& e) override { return e.defined() ? f_(e) : e; }

 private:
  std::function<Expr(const Expr&)> f_;
};

// Says what Code::loop promises. PoCL copies all that follows a loop that might not run.
class NonEmptyLoops : public ir::IRMutator {
  using IRMutator::visit;
  Stmt visit(const ir::For* op) override {
    return ir::For::make(op->name, op->min, max(op->extent, 1), op->for_type, op->partition_policy,
                         op->device_api, mutate(op->body));
  }
};

class HoistScalars : public ir::IRGraphMutator {
 public:
  explicit HoistScalars(Entry& entry) : entry_(entry) {}

  using IRGraphMutator::mutate;
  Expr mutate(const Expr& e) override {
    // A product of two widened 32-bit numbers is one instruction.
    const auto* widened = e.as<ir::Cast>();
    const bool widens = widened != nullptr && !e.type().is_float() &&
                        !widened->value.type().is_float() && widened->value.type().bits() == 32;
    // The guards of unrolled copies differ by constants, and arguments are few.
    const auto* sum = e.as<ir::Add>();
    const bool offset = sum != nullptr && e.type().is_int() && ir::is_const(sum->b);
    const bool fits = e.type().is_scalar() && (e.type().bits() >= 32 || e.type().is_bool());
    if (widens || offset || !fits || !is_uniform(e) || has_node(e, is_device_call) ||
        loops_in(e).size() + symbols_in(e).size() == 0)
      return IRGraphMutator::mutate(e);
    if (e.type().is_bool()) return argument(select(e, 1, 0)) != 0;
    return argument(e);
  }

 private:
  Expr argument(const Expr& value) {
    const auto [known, fresh] = names_.emplace(value, fmt::format("argument{}", names_.size()));
    if (fresh) entry_.scalars.emplace_back(known->second, value);
    return ir::Variable::make(value.type(), known->second);
  }

  Entry& entry_;
  std::map<Expr, std::string, ir::IRGraphDeepCompare> names_;
};

Stmt over_grid(const Entry& entry, Stmt body, Backend backend) {
  const auto api = backend == Backend::cuda ? Halide::DeviceAPI::CUDA : Halide::DeviceAPI::OpenCL;
  body = ir::For::make(as_loop(thread_index()), 0, 1, ir::ForType::GPUThread,
                       Halide::Partition::Never, api, body);
  if (entry.shared_bytes > 0) {
    body = ir::Allocate::make(kShared, Halide::UInt(8), Halide::MemoryType::GPUShared,
                              {static_cast<int>(entry.shared_bytes)}, ir::const_true(),
                              ir::Block::make(body, ir::Free::make(kShared)));
  }
  return ir::For::make(as_loop(block_index()), 0, 1, ir::ForType::GPUBlock,
                       Halide::Partition::Never, api, body);
}

}  // namespace

Stmt map_expressions(const Stmt& s, const std::function<Expr(const Expr&)>& f) {
  return EachExpression(f).mutate(s);
}

void hoist_scalars(Entry& entry) {
  HoistScalars hoist(entry);
  entry.body =
      map_expressions(entry.body, [&](const Expr& e) { return hoist.mutate(expand_sizes(e)); });
}

std::string emit_source(const std::vector<Entry>& entries, Backend backend) {
  const bool cuda = backend == Backend::cuda;
  bool doubles = false;
  const auto translate = [&](const Expr& whole) {
    return ir::common_subexpression_elimination(rewrite(whole, [&](const Expr& node) {
      doubles |= node.type() == Halide::Float(64);
      Expr e = cuda ? to_ptx(node) : to_opencl(node);
      const auto* op = e.as<ir::Call>();
      return op != nullptr && op->is_strict_float_intrinsic() ? ir::unstrictify_float(op) : e;
    }));
  };
  std::vector<Stmt> bodies;
  bodies.reserve(entries.size());
  for (const Entry& entry : entries)
    bodies.push_back(
        over_grid(entry, map_expressions(NonEmptyLoops().mutate(entry.body), translate), backend));

  using Halide::Target;
  Target target(Target::OSUnknown, Target::ArchUnknown, 64,
                {Target::NoAsserts, Target::LargeBuffers});
  target.set_features(cuda ? std::vector{Target::CUDA, Target::CUDACapability80}
                           : std::vector{Target::OpenCL});
  target.set_feature(Target::CLDoubles, doubles && !cuda);
  const auto generator =
      cuda ? ir::new_CodeGen_PTX_Dev(target) : ir::new_CodeGen_OpenCL_Dev(target);
  generator->init_module();
  for (size_t i = 0; i < entries.size(); ++i) {
    std::vector<ir::DeviceArgument> arguments;
    for (const auto& buffer : entries[i].buffers)
      arguments.emplace_back(buffer.first, true, Halide::MemoryType::Auto, Halide::UInt(8), 0);
    for (const auto& [name, value] : entries[i].scalars)
      arguments.emplace_back(name, false, Halide::MemoryType::Auto, value.type(), 0);
    generator->add_kernel(bodies[i], entries[i].name, arguments);
  }
  const std::string text = generator->compile_to_src().data();
  return cuda ? finish_ptx(text, entries) : finish_opencl(text, doubles);
}

}  // namespace halyard::internal::gpu
