#include "dsl/internal/gpu/primitives.h"

#include "base/text.h"
#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/gpu/code.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;
using Halide::reinterpret;
using ir::Stmt;

Expr shared_index(Halide::Type type, const Expr& offset, const Expr& index) {
  return (call(Halide::Int(32), kSharedBase, {}) / type.bytes()) +
         ir::simplify((offset / type.bytes()) + index);
}

}  // namespace

Expr call(Halide::Type type, const std::string& name, const Index& arguments) {
  return ir::Call::make(type, name, arguments, ir::Call::PureExtern);
}

const ir::Call* as_call(const Expr& e, const std::string& prefix) {
  const auto* node = e.as<ir::Call>();
  return node != nullptr && node->name.starts_with(prefix) ? node : nullptr;
}

Expr block_index() { return loop_variable("grid" + ir::gpu_block_name(0)); }

Expr thread_index() { return loop_variable("grid" + ir::gpu_thread_name(0)); }

Expr half_of(const Expr& word, int half) { return cast<uint16_t>(half == 0 ? word : word >> 16); }

Expr widen(DType dtype, const Expr& stored) {
  if (bytes_of(dtype) != 2) return stored;
  // From where it lies in its word, if it was extracted from one.
  const auto* narrowed = stored.as<ir::Cast>();
  const Expr word = narrowed != nullptr && narrowed->value.type() == Halide::UInt(32)
                        ? narrowed->value
                        : cast<uint32_t>(stored);
  const ir::Call* shift = ir::Call::as_intrinsic(word, {ir::Call::shift_right});
  const bool high = shift != nullptr && ir::is_const(shift->args[1], 16);
  return call(Halide::Float(32), kWiden + name_of(dtype),
              {high ? shift->args[0] : word, high ? 1 : 0});
}

Expr narrow(DType dtype, const Expr& value) {
  if (bytes_of(dtype) != 2) return cast(storage_type(dtype), value);
  // What is in that type already is copied, bit for bit.
  if (const ir::Call* widened = as_call(value, kWiden + name_of(dtype)))
    return half_of(widened->args[0], as_constant(widened->args[1]).value_or(0));
  return call(Halide::UInt(16), kNarrow + name_of(dtype), {cast<float>(value)});
}

Expr join_halves(const Expr& low, const Expr& high) {
  const auto* half = low.as<ir::Cast>();
  if (half != nullptr && half->value.type() == Halide::UInt(32) &&
      ir::graph_equal(high, half_of(half->value, 1)))
    return half->value;
  const ir::Call *a = as_call(low, kNarrow), *b = as_call(high, kNarrow);
  if (a == nullptr || b == nullptr) return cast<uint32_t>(low) | (cast<uint32_t>(high) << 16);
  return call(Halide::UInt(32), kNarrowPair + a->name.substr(kNarrow.size()),
              {a->args[0], b->args[0]});
}

Expr shuffle(const Expr& value, int mask) {
  const Halide::Type bits = Halide::UInt(value.type().bits());
  const Expr whole = reinterpret(bits, value);
  const auto word = [&](const Expr& part) {
    return cast(bits, ir::Call::make(Halide::UInt(32), kShuffle, {cast<uint32_t>(part), mask},
                                     ir::Call::Extern));
  };
  return reinterpret(value.type(),
                     bits.bits() <= 32 ? word(whole) : word(whole) | (word(whole >> 32) << 32));
}

Expr load_shared(Halide::Type type, const Expr& offset, const Expr& index) {
  return load(type, kShared, shared_index(type, offset, index));
}

Stmt store_shared(const Expr& offset, const Expr& index, const Expr& value) {
  return store(kShared, shared_index(value.type(), offset, index), value);
}

}  // namespace halyard::internal::gpu
