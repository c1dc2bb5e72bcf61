// Halide's IR has no inline assembly, so an instruction that LLVM cannot be asked for is a call
// until the PTX is text.
#include <sstream>

#include "base/text.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/gpu/source.h"
#include "dsl/internal/ir/sizes.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;
using Halide::reinterpret;

const std::string kMultiplyWide = "halyard_multiply_wide", kCompare = "halyard_compare_";

// {0} is the result, and the arguments follow.
const std::map<std::string, std::string>& instructions() {
  static const std::map<std::string, std::string> kInstructions = {
      {kNarrowPair + "f16", "cvt.rn.f16x2.f32 {0}, {2}, {1};"},
      {kNarrowPair + "bf16", "cvt.rn.bf16x2.f32 {0}, {2}, {1};"},
      // LLVM would widen a row early and keep it so, in twice the registers.
      {kWiden + "bf16_0", "shl.b32 {0}, {1}, 16;"},
      {kWiden + "bf16_1", "and.b32 {0}, {1}, 0xffff0000;"},
      {kWiden + "f16_0", "{{ .reg .b16 a, b; mov.b32 {{a, b}}, {1}; cvt.f32.f16 {0}, a; }}"},
      {kWiden + "f16_1", "{{ .reg .b16 a, b; mov.b32 {{a, b}}, {1}; cvt.f32.f16 {0}, b; }}"},
      // It finds this only where the operands are widened beside the product.
      {kMultiplyWide, "mul.wide.s32 {0}, {1}, {2};"},
      // It would turn a comparison and a choice into a maximum, which drops a NaN.
      {kCompare + "lt32", "{{ .reg .pred p; setp.lt.f32 p, {1}, {2}; selp.u32 {0}, 1, 0, p; }}"},
      {kCompare + "eq32", "{{ .reg .pred p; setp.eq.f32 p, {1}, {2}; selp.u32 {0}, 1, 0, p; }}"},
      {kCompare + "lt64", "{{ .reg .pred p; setp.lt.f64 p, {1}, {2}; selp.u32 {0}, 1, 0, p; }}"},
      {kCompare + "eq64", "{{ .reg .pred p; setp.eq.f64 p, {1}, {2}; selp.u32 {0}, 1, 0, p; }}"},
      // Halide takes shared memory to start at 0, where newer GPUs keep data of their own.
      {kSharedBase, "mov.u32 {0}, halyard_shared;"}};
  return kInstructions;
}

std::string between(const std::string& text, std::string_view before, std::string_view after) {
  const size_t at = text.find(before);
  if (at == std::string::npos) return "";
  return text.substr(at + before.size(), text.find(after, at + before.size()) - at - before.size());
}

// LLVM's text for one call, as an instruction if it is one of ours.
std::string inline_call(const std::string& block) {
  const auto instruction = instructions().find(between(block, "(retval0), ", ","));
  if (instruction == instructions().end()) return block;
  const size_t result = block.find('%', block.find("ld.param"));
  std::array<std::string, 3> operands = {block.substr(result, block.find(',', result) - result)};
  std::string constants;
  for (int i = 1; i < std::ssize(operands); ++i) {
    operands[i] = between(block, fmt::format("[param{}], ", i - 1), ";");
    if (operands[i].starts_with('%') ||
        block.find(fmt::format("param{};", i - 1)) == std::string::npos)
      continue;
    // A constant may be spelt for another type than the instruction takes.
    constants += fmt::format(".reg .b{2} k{0}; mov.b{2} k{0}, {1}; ", i,
                             operands[i].empty() ? "0" : operands[i],
                             instruction->first.ends_with("64") ? 64 : 32);
    operands[i] = fmt::format("k{}", i);
  }
  const std::string text =
      fmt::format(fmt::runtime(instruction->second), operands[0], operands[1], operands[2]);
  return constants.empty() ? "\t" + text + "\n" : "\t{ " + constants + text + " }\n";
}

}  // namespace

// Halide's PTX is compiled as if there were no NaN, and as if any product could fuse with a sum.
Expr to_ptx(const Expr& e) {
  if (const auto* product = e.as<ir::Mul>(); product != nullptr && e.type() == Halide::Int(64)) {
    const auto *a = product->a.as<ir::Cast>(), *b = product->b.as<ir::Cast>();
    if (a != nullptr && b != nullptr && a->value.type() == Halide::Int(32) &&
        b->value.type() == Halide::Int(32))
      return call(e.type(), kMultiplyWide, {a->value, b->value});
  }
  const auto* op = e.as<ir::Call>();
  if (op == nullptr) return e;
  const Index& a = op->args;
  const bool single = op->type.bits() == 32;
  if (op->is_intrinsic(ir::Call::strict_mul))
    return call(op->type, single ? "llvm.nvvm.mul.rn.f" : "llvm.nvvm.mul.rn.d", a);
  if (op->is_intrinsic(ir::Call::strict_div))
    return call(op->type, single ? "llvm.nvvm.div.rn.f" : "llvm.nvvm.div.rn.d", a);
  if (as_multiply_add(e) != nullptr)
    return call(op->type, single ? "llvm.nvvm.fma.rn.f" : "llvm.nvvm.fma.rn.d", a);
  if (op->is_intrinsic({ir::Call::strict_lt, ir::Call::strict_eq})) {
    const char* test = op->is_intrinsic(ir::Call::strict_lt) ? "lt" : "eq";
    return call(Halide::UInt(32), fmt::format("{}{}{}", kCompare, test, a[0].type().bits()), a) !=
           0;
  }
  if (op->name == "sqrt_f32") return call(op->type, "llvm.nvvm.sqrt.rn.f", a);
  for (const std::string_view test : {"is_nan_", "is_inf_", "is_finite_"}) {
    if (!op->name.starts_with(test)) continue;
    const Halide::Type bits = Halide::Int(a[0].type().bits());
    const Expr size = reinterpret(bits, a[0]) & bits.max(),
               infinity = reinterpret(bits, a[0].type().max());
    return test == "is_nan_"   ? size > infinity
           : test == "is_inf_" ? size == infinity
                               : size < infinity;
  }
  if (op->name.starts_with(kWiden))
    return call(op->type, fmt::format("{}_{}", op->name, as_constant(a[1]).value_or(0)), {a[0]});
  if (op->name.starts_with(kNarrow))
    return cast<uint16_t>(
        call(Halide::UInt(32), kNarrowPair + op->name.substr(kNarrow.size()), {a[0], a[0]}));
  if (op->name != kShuffle) return e;
  return ir::Call::make(op->type, "llvm.nvvm.shfl.sync.bfly.i32", {-1, a[0], a[1], kWarp - 1},
                        ir::Call::Extern);
}

std::string finish_ptx(const std::string& text, const std::vector<Entry>& entries) {
  std::istringstream lines(text);
  const auto through = [&](std::string line, std::string_view last) {
    std::string all = line + '\n';
    while (line.find(last) == std::string::npos && std::getline(lines, line)) all += line + '\n';
    return all;
  };
  std::string result;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("{ // callseq") != std::string::npos) {
      result += inline_call(through(line, "} // callseq"));
    } else if (line.starts_with(".extern .func") && line.find(" halyard_") != std::string::npos) {
      through(line, ";");
    } else {
      result += line.substr(0, line.substr(0, line.find("//")).find_last_not_of(" \t") + 1) + '\n';
    }
    if (line.starts_with(".address_size"))
      result += ".extern .shared .align 16 .b8 halyard_shared[];\n";
  }
  // Halide asks NVIDIA's library for the functions that flush subnormals.
  replace_all(result, ".ftz.f32", ".f32");
  // So that the compiler leaves a thread block enough registers. On the slower entries it should
  // also take them, rather than spill to fit one more thread block.
  for (const Entry& entry : entries) {
    result.insert(result.find('{', result.find(".entry " + entry.name + "(")),
                  fmt::format(".maxntid {}, 1, 1\n{}", entry.most_threads,
                              entry.fastest ? "" : ".minnctapersm 1\n"));
  }
  return result;
}

}  // namespace halyard::internal::gpu
