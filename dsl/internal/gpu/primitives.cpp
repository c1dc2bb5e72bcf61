#include "dsl/internal/gpu/primitives.h"

#include "base/text.h"
#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/gpu/code.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;
using Halide::reinterpret;
using ir::Stmt;

Expr with_effect(Halide::Type type, const std::string& name, const Index& arguments) {
  return ir::Call::make(type, name, arguments, ir::Call::Extern);
}

Stmt perform(const std::string& name, const Index& arguments) {
  return ir::Evaluate::make(with_effect(Halide::Int(32), name, arguments));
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
  if (dtype != f16 && dtype != bf16) return stored;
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
  if (dtype != f16 && dtype != bf16) return cast(storage_type(dtype), value);
  // What is in that type already is copied, bit for bit.
  if (const ir::Call* widened = as_call(value, kWiden + name_of(dtype))) {
    const auto* alone = widened->args[0].as<ir::Cast>();
    return alone != nullptr && alone->value.type() == Halide::UInt(16)
               ? alone->value
               : half_of(widened->args[0], as_constant(widened->args[1]).value_or(0));
  }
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
    return cast(bits, with_effect(Halide::UInt(32), kShuffle, {cast<uint32_t>(part), mask}));
  };
  return reinterpret(value.type(),
                     bits.bits() <= 32 ? word(whole) : word(whole) | (word(whole >> 32) << 32));
}

Expr words_from(Halide::Type element, const Expr& index, int count) {
  return call(index.type().with_lanes(count * element.bytes() / 4), kWordsFrom,
              {index, element.bytes()});
}

Expr to_words(const Index& elements) {
  const int bits = elements[0].type().bits();
  Index words;
  if (bits == 8) {
    Index halves;
    for (size_t i = 0; i < elements.size(); i += 2)
      halves.push_back(cast<uint16_t>(cast<uint8_t>(elements[i])) |
                       (cast<uint16_t>(elements[i + 1]) << 8));
    return to_words(halves);
  }
  for (size_t i = 0; i < elements.size(); i += bits == 16 ? 2 : 1) {
    const Expr own =
        elements[i].type().is_uint() ? elements[i] : reinterpret(Halide::UInt(bits), elements[i]);
    words.push_back(bits == 16 ? join_halves(own, cast<uint16_t>(elements[i + 1]))
                               : cast<uint32_t>(own));
    if (bits == 64) words.push_back(cast<uint32_t>(own >> 32));
  }
  return ir::Shuffle::make_concat(words);
}

Expr from_words(Halide::Type type, const Expr& words, int element) {
  const auto word = [&](int i) { return ir::Shuffle::make_extract_element(words, i); };
  if (type.bits() == 32) return reinterpret(type, word(element));
  if (type.bits() == 8) return cast(type, word(element / 4) >> (element % 4 * 8));
  if (type.bits() == 16) return cast(type, half_of(word(element / 2), element % 2));
  return reinterpret(
      type, cast<uint64_t>(word(2 * element)) | (cast<uint64_t>(word((2 * element) + 1)) << 32));
}

Expr shared_index(Halide::Type type, const Expr& offset, const Expr& index) {
  return ir::simplify(offset / type.bytes()) + index;
}

Expr load_shared(Halide::Type type, const Expr& offset, const Expr& index) {
  return load(type, kShared, shared_index(type, offset, index));
}

Stmt store_shared(const Expr& offset, const Expr& index, const Expr& value) {
  return store(kShared, shared_index(value.type(), offset, index), value);
}

Expr load_matrices(int count, const Expr& address, bool transposed) {
  return with_effect(Halide::UInt(32, count), kLoadMatrices, {address, ir::make_bool(transposed)});
}

Expr multiply_matrices(const std::string& instruction, const Index& operands) {
  return with_effect(operands.back().type().with_lanes(4), kMultiplyMatrices + instruction,
                     operands);
}

Stmt copy_to_shared(const Expr& address, const Expr& load, const Expr& wanted, const Expr& active) {
  return perform(kCopy, {address, load, wanted, active});
}

Stmt commit_copies() { return perform(kCommitCopies, {}); }

Stmt await_copies(int groups) { return perform(kAwaitCopies, {groups}); }

}  // namespace halyard::internal::gpu
