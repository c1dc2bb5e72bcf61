#include "dsl/internal/gpu/opencl.h"

#include <bit>

#include "base/text.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/gpu/soft_f64.h"
#include "dsl/internal/ir/encoded.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;
using ir::Stmt;

// Loading and storing halves needs no support for arithmetic on them.
constexpr const char* kOpenclPrelude = R"(#pragma OPENCL FP_CONTRACT OFF
float widen_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
ushort halyard_narrow_f16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return isnan(x) ? 0x7fff : bits;
}
ushort halyard_narrow_bf16(float x) {
  return isnan(x) ? 0x7fff : (as_uint(x) + 0x7fff + ((as_uint(x) >> 16) & 1)) >> 16;
}
)";

// Says what Code::loop promises. PoCL copies all that follows a loop that might not run.
class NonEmptyLoops : public ir::IRMutator {
  using IRMutator::visit;
  Stmt visit(const ir::For* op) override {
    return ir::For::make(op->name, op->min, max(op->extent, 1), op->for_type, op->partition_policy,
                         op->device_api, mutate(op->body));
  }
};

Stmt over_grid(const Entry& entry, Stmt body) {
  const auto api = Halide::DeviceAPI::OpenCL;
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

Expr to_opencl(const Expr& e) {
  // Halide would print a constant of f64 with the digits of f32.
  if (const auto* constant = e.as<ir::FloatImm>(); constant != nullptr && e.type().bits() == 64)
    return ir::Reinterpret::make(e.type(), Expr(std::bit_cast<uint64_t>(constant->value)));
  if (const ir::Call* op = as_call(e, kWiden)) {
    const Expr bits = half_of(op->args[0], as_constant(op->args[1]).value_or(0));
    return op->name == kWiden + "f16" ? call(e.type(), "widen_f16", {bits})
                                      : Halide::reinterpret<float>(cast<uint32_t>(bits) << 16);
  }
  if (const ir::Call* op = as_call(e, kCode)) {
    const Expr half = cast<int>(op->args[0] >> cast<uint32_t>(op->args[1] * 16));
    return cast<float>((half & ((1 << as_constant(op->args[2]).value_or(0)) - 1)) + op->args[3]);
  }
  if (const ir::Call* op = as_multiply_add(e)) return call(e.type(), "fma", op->args);
  if (const ir::Call* op = as_call(e, kNarrowPair)) {
    const auto half = [&](int i) {
      return cast<uint32_t>(
          call(Halide::UInt(16), kNarrow + op->name.substr(kNarrowPair.size()), {op->args[i]}));
    };
    return half(0) | (half(1) << 16);
  }
  if (const ir::Call* op = as_call(e, kWordsFrom)) {
    const int words = e.type().lanes(), elements = 4 * words / as_constant(op->args[1]).value_or(4);
    return ir::Ramp::make(op->args[0] / elements * words, ir::make_one(op->args[0].type()), words);
  }
  const auto* op = e.as<ir::Call>();
  return op != nullptr && op->is_strict_float_intrinsic() ? ir::unstrictify_float(op) : e;
}

enum class Doubles : uint8_t { none, native, soft };

std::string source_of(const std::vector<Entry>& entries, const std::vector<Stmt>& bodies,
                      Doubles doubles) {
  using Halide::Target;
  Target target(Target::OSUnknown, Target::ArchUnknown, 64,
                {Target::NoAsserts, Target::LargeBuffers, Target::OpenCL});
  target.set_feature(Target::CLDoubles, doubles == Doubles::native);
  const auto generator = ir::new_CodeGen_OpenCL_Dev(target);
  generator->init_module();
  for (size_t i = 0; i < entries.size(); ++i) {
    std::vector<ir::DeviceArgument> arguments;
    for (const auto& buffer : entries[i].buffers)
      arguments.emplace_back(buffer.first, true, Halide::MemoryType::Auto, Halide::UInt(8), 0);
    for (const auto& [name, value] : entries[i].scalars) {
      arguments.emplace_back(name, false, Halide::MemoryType::Auto,
                             doubles == Doubles::soft ? soft_type(value.type()) : value.type(), 0);
    }
    generator->add_kernel(bodies[i], entries[i].name, arguments);
  }
  std::string text = generator->compile_to_src().data();
  // In place, two buffers are one.
  replace_all(text, "*restrict ", "*");
  replace_all(text, "#pragma OPENCL FP_CONTRACT ON\n",
              kOpenclPrelude + std::string(doubles == Doubles::soft ? kSoftF64 : ""));
  // The runtime looks for this at the very start.
  return (doubles == Doubles::native ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "") +
         text;
}

}  // namespace

std::array<std::string, 2> print_opencl(const std::vector<Entry>& entries) {
  bool has_doubles = false;
  const auto translate = [&](const Expr& whole) {
    return ir::common_subexpression_elimination(rewrite(whole, [&](const Expr& node) {
      has_doubles |= node.type() == Halide::Float(64);
      return to_opencl(node);
    }));
  };
  std::vector<Stmt> bodies;
  bodies.reserve(entries.size());
  for (const Entry& entry : entries)
    bodies.push_back(
        over_grid(entry, map_expressions(NonEmptyLoops().mutate(entry.body), translate)));
  if (!has_doubles) return {source_of(entries, bodies, Doubles::none), ""};

  const std::string native = source_of(entries, bodies, Doubles::native);
  std::ranges::transform(bodies, bodies.begin(), with_soft_f64);
  const bool has_soft = std::ranges::all_of(bodies, [](const Stmt& s) { return s.defined(); });
  return {native, has_soft ? source_of(entries, bodies, Doubles::soft) : ""};
}

}  // namespace halyard::internal::gpu
