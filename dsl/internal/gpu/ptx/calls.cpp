// The calls in an expression: Halide's intrinsics, mathematical functions and our primitives.
#include "base/text.h"
#include "dsl/internal/codegen/ieee.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/gpu/ptx/evaluator.h"

namespace halyard::internal::gpu::ptx {
namespace {

using ir::Call;

// Halide's own definition of an intrinsic in simpler ones, if it has one.
Expr in_simpler_terms(const Call* op) {
  const Index& a = op->args;
  if (op->is_strict_float_intrinsic()) return ir::unstrictify_float(op);
  if (op->is_intrinsic({Call::likely, Call::likely_if_innermost, Call::promise_clamped,
                        Call::unsafe_promise_clamped}))
    return a[0];
  if (op->is_intrinsic(Call::mux)) return ir::lower_mux(op);
  if (op->is_intrinsic(Call::lerp)) return ir::lower_lerp(op->type, a[0], a[1], a[2], {});
  if (op->is_intrinsic(Call::absd))
    return cast(op->type, max(a[0], a[1])) - cast(op->type, min(a[0], a[1]));
  if (op->is_intrinsic(Call::abs) && !op->type.is_float())
    return select(a[0] < 0, ir::make_zero(op->type) - cast(op->type, a[0]), cast(op->type, a[0]));
  if (op->is_intrinsic(Call::bitwise_not))
    return op->type.is_bool() ? !a[0] : a[0] ^ ir::make_const(op->type, -1);
  return op->is_intrinsic() ? ir::lower_intrinsic(op) : Expr();
}

}  // namespace

Lanes Evaluator::call(const Call* op) {
  using enum Assembler::Moves;
  const Index& a = op->args;
  if (is_branch(op)) return choose(a[0], a[1], a.size() > 2 ? a[2] : ir::make_zero(op->type));
  if (op->name.starts_with(kMultiplyMatrices)) return multiply_matrices(op);
  if (op->name == kShuffle) {
    const std::string value = list(lanes(a[0]));
    return results(op->type,
                   fmt::format("shfl.sync.bfly.b32 $0, {}, {}, 31, 0xffffffff;", value,
                               math.operand(scalar(a[1]))),
                   never);
  }
  if (op->name == kLoadMatrices) {
    return results(op->type,
                   fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {{$0, $1{}}}, {};",
                               op->type.lanes(), ir::is_const_one(a[1]) ? ".trans" : "",
                               op->type.lanes() == 4 ? ", $2, $3" : "",
                               math.address(address_of(kShared, a[0], Halide::UInt(8)))),
                   with_memory);
  }
  if (op->is_intrinsic(Call::gpu_thread_barrier)) {
    assembler_.perform("bar.sync 0;");
  } else if (op->name == kCopy) {
    copy(op);
  } else if (op->name == kCommitCopies) {
    if (capability_ >= 80) assembler_.perform("cp.async.commit_group;");
  } else if (op->name == kAwaitCopies) {
    if (capability_ >= 80)
      assembler_.perform(fmt::format("cp.async.wait_group {};", scalar(a[0]).constant));
  } else {
    for (const auto kind :
         {&Evaluator::call_on_halves, &Evaluator::call_on_bits, &Evaluator::call_on_floats}) {
      if (const std::optional<Value> value = (this->*kind)(op)) return {*value};
    }
    const Expr simpler = in_simpler_terms(op);
    return {simpler.defined() ? scalar(simpler) : call_library(op)};
  }
  return {};
}

std::optional<Value> Evaluator::call_on_bits(const Call* op) {
  const Type type = op->type;
  const bool shifts = op->is_intrinsic({Call::shift_left, Call::shift_right}),
             divides = op->is_intrinsic({Call::div_round_to_zero, Call::mod_round_to_zero});
  if (!shifts && !divides &&
      !op->is_intrinsic({Call::bitwise_and, Call::bitwise_or, Call::bitwise_xor}))
    return {};
  const Value a = scalar(op->args[0]), b = scalar(op->args[1]);
  const std::string bits = type.is_bool() ? "pred" : fmt::format("b{}", std::max(type.bits(), 32));
  // The result in a register's whole width, cut to the type's.
  const auto wide = [&](const std::string& opcode, const Value& second) {
    return math.convert(math.apply(type.with_bits(std::max(type.bits(), 32)), opcode, {a, second}),
                        type);
  };
  if (divides)
    return wide((op->is_intrinsic(Call::div_round_to_zero) ? "div." : "rem.") + suffix_of(type), b);
  if (shifts) {
    const bool left = op->is_intrinsic(Call::shift_left);
    if (!math.is_nonnegative(b)) {
      const Expr count = Halide::cast(type.with_code(Type::UInt), abs(op->args[1])),
                 up = op->args[0] << count, down = op->args[0] >> count;
      return scalar(select(op->args[1] < 0, left ? down : up, left ? up : down));
    }
    if (!b.is_constant() || b.constant >= type.bits() - 1)
      return wide(left ? "shl." + bits : "shr." + suffix_of(type), math.convert(b, kWord));
    return left ? math.add({type, {}}, a, int64_t{1} << b.constant)
                : math.shift_right(a, static_cast<int>(b.constant));
  }
  if (op->is_intrinsic(Call::bitwise_or)) return math.apply(type, "or." + bits, {a, b});
  if (op->is_intrinsic(Call::bitwise_xor))
    return type.is_bool() ? math.apply(type, "xor.pred", {a, b}) : math.exclusive_or(a, b);
  return b.is_constant() && !type.is_bool() ? math.mask(a, b.constant)
                                            : math.apply(type, "and." + bits, {a, b});
}

std::optional<Value> Evaluator::call_on_floats(const Call* op) {
  // By the name without its type.
  static const std::map<std::string, std::string> kOpcodes = {
      {"sqrt", "sqrt.rn.{0}"},           {"floor", "cvt.rmi.{0}.{0}"},
      {"ceil", "cvt.rpi.{0}.{0}"},       {"round", "cvt.rni.{0}.{0}"},
      {"trunc", "cvt.rzi.{0}.{0}"},      {"abs", "abs.{0}"},
      {"__nv_fabs", "abs.{0}"},          {"__nv_fabsf", "abs.{0}"},
      {kFastExp2, "ex2.approx.ftz.{0}"}, {kMaximum, "max.NaN.{0}"},
      {kToTf32, "cvt.rna.tf32.{0}"},     {kRoughDivide, "div.full.{0}"}};
  const Index& a = op->args;
  if (a.empty() || !a[0].type().is_float()) return {};
  const std::string name =
      op->name.substr(0, op->name.rfind(fmt::format("_f{}", a[0].type().bits())));
  if (name == "is_nan") return compare("nan", a[0], a[0]);
  if (name == "is_inf") return compare("eq", abs(a[0]), a[0].type().max());
  if (name == "is_finite") return compare("lt", abs(a[0]), a[0].type().max());
  if (name == kMaximum && capability_ < 80)
    return scalar(select(is_nan(a[0]) || a[1] < a[0], a[0], a[1]));
  const auto opcode = kOpcodes.find(name);
  if (opcode == kOpcodes.end() && as_multiply_add(op) == nullptr) return {};
  Lanes operands;
  for (const Expr& e : a) operands.push_back(scalar(e));
  const Type type = operands[0].type;
  return math.apply(
      type,
      fmt::format(fmt::runtime(opcode != kOpcodes.end() ? opcode->second : "fma.rn.{0}"),
                  suffix_of(type)),
      operands);
}

// The arguments are the four words of `a`, the two of `b` and the four sums. sm_75 has smaller
// instructions, whose operands are parts of these.
Lanes Evaluator::multiply_matrices(const Call* op) {
  Lanes all;
  for (const Expr& e : op->args) all.push_back(scalar(e));
  const std::string instruction = op->name.substr(kMultiplyMatrices.size());
  const size_t types = instruction.find('.');
  const auto mma = [&](const std::string& shape, const Lanes& a, const Lanes& b,
                       const Lanes& sums) {
    const auto vector = [&](const Lanes& words) {
      return words.size() == 1 ? "{" + list(words) + "}" : list(words);
    };
    const std::array operands = {vector(a), vector(b), vector(sums)};
    return results(
        op->type.with_lanes(static_cast<int>(sums.size())),
        fmt::format("mma.sync.aligned.{}{} {{$0, $1{}}}, {};", shape, instruction.substr(types),
                    sums.size() == 4 ? ", $2, $3" : "", fmt::join(operands, ", ")),
        Assembler::Moves::never);
  };
  Lanes sums(all.begin() + 6, all.end());
  if (capability_ >= 80)
    return mma(instruction.substr(0, types), {all.begin(), all.begin() + 4}, {all[4], all[5]},
               sums);
  for (const size_t half : {0, 1}) {
    if (op->type.is_float()) {
      sums = mma("m16n8k8", {all[2 * half], all[(2 * half) + 1]}, {all[4 + half]}, sums);
      continue;
    }
    for (const size_t rows : {0, 1}) {
      std::ranges::copy(mma("m8n8k16", {all[(2 * half) + rows]}, {all[4 + half]},
                            {sums[2 * rows], sums[(2 * rows) + 1]}),
                        &sums[2 * rows]);
    }
  }
  return sums;
}

void Evaluator::copy(const Call* op) {
  const auto* source = op->args[1].as<ir::Load>();
  const int bytes = source->type.bytes() * source->type.lanes();
  const std::string to = math.address(address_of(kShared, op->args[0], Halide::UInt(8)));
  const Value predicate = scalar(op->args[2]);
  const std::string active = guard(scalar(op->args[3]));
  if (capability_ < 80) {
    const Lanes words =
        load(source, math.all_of({predicate, scalar(op->args[3])}), ir::make_zero(source->type));
    return assembler_.perform(fmt::format("{}st.shared.{} {}, {};", active,
                                          access_suffix(source->type), to, list(words)));
  }
  const std::string from = math.address(address_of(source->name, source->index, source->type));
  assembler_.perform(fmt::format(
      "{}cp.async.{}.shared.global {}, {}, {}{};", active, bytes == 16 ? "cg" : "ca", to, from,
      bytes, guard(predicate).empty() ? "" : ", " + list({math.negate(predicate)})));
}

Value Evaluator::call_library(const Call* op) {
  const auto bits = [](Type type) { return std::max(type.bits(), 32); };
  std::string text = "{ ";
  std::vector<std::string> parameters;
  for (const Expr& e : op->args) {
    parameters.push_back(fmt::format("x{}", parameters.size()));
    text += fmt::format(".param .b{0} {1}; st.param.b{0} [{1}], {2}; ", bits(e.type()),
                        parameters.back(), list(lanes(e)));
  }
  text += fmt::format(".param .b{0} y; call (y), {1}, ({2}); ld.param.b{0} $0, [y]; }}",
                      bits(op->type), library_.function_for(op), fmt::join(parameters, ", "));
  return results(op->type, text, Assembler::Moves::if_run)[0];
}

}  // namespace halyard::internal::gpu::ptx
