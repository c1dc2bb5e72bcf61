// Random numbers. Each is a hash of its position, of its node's seed, and of how many runs there
// have been, so it is the same on every target.
#include <bit>

#include "dsl/math.h"
#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

// SplitMix64: Steele, Lea and Flood, OOPSLA 2014. The inputs are a position, a seed and a run.
Expr random_bits(const Halide::Expr* x) {
  const auto wide = [](const Expr& e) { return Halide::cast<uint64_t>(e); };
  Expr z = wide(x[0]) * Expr(uint64_t{0x9e3779b97f4a7c15}) +
           ((wide(x[1]) << 32) + wide(x[2])) * Expr(uint64_t{0xd1342543de82ef95});
  z = (z ^ (z >> 30)) * Expr(uint64_t{0xbf58476d1ce4e5b9});
  z = (z ^ (z >> 27)) * Expr(uint64_t{0x94d049bb133111eb});
  return z ^ (z >> 31);
}

// From 23 of the bits, strictly between 0 and 1.
Expr fraction_of(const Expr& bits) {
  return (Halide::cast<float>(Halide::cast<int>(bits & 0x7fffff)) + 0.5f) * 0x1p-23f;
}

constexpr Pointwise kUniform = {nullptr, [](const Expr* x) { return fraction_of(random_bits(x)); }};
// Box and Muller, Annals of Mathematical Statistics 1958.
constexpr Pointwise kNormal = {nullptr, [](const Expr* x) {
                                 const Expr bits = random_bits(x);
                                 return sqrt(-2 * log(fraction_of(bits))) *
                                        cos_turns(fraction_of(bits >> 32) - 0.5f);
                               }};

Value noise(Operation& op, const Dims& shape, bool is_normal) {
  if (op.scope == nullptr) throw Unsupported("a random number outside a model");
  const uint32_t seed = op.has("seed")
                            ? std::bit_cast<uint32_t>(static_cast<float>(op.real("seed")))
                            : ++op.scope->seeds;
  const std::vector<Value> inputs = {counting(product_of(shape)), size_value(seed),
                                     size_value(op.scope->count_of_runs())};
  return add_pointwise("Random", is_normal ? kNormal : kUniform, f32, inputs).reshaped(shape);
}

void define_random(Definitions& d) {
  for (const std::string suffix : {"", "Like"}) {
    for (const bool is_normal : {false, true}) {
      d[(is_normal ? "RandomNormal" : "RandomUniform") + suffix] = [=](Operation& op) {
        const Value unit =
            noise(op, suffix.empty() ? Dims(op.integers("shape")) : op[0].dims(), is_normal);
        const double low = op.real(is_normal ? "mean" : "low", 0),
                     width = is_normal ? op.real("scale", 1) : op.real("high", 1) - low;
        const DType dtype = op.has("dtype")  ? from_onnx(op.integer("dtype"))
                            : suffix.empty() ? f32
                                             : op[0].dtype();
        return add(mul(unit, width), number_like(unit, low)).cast(dtype);
      };
    }
  }
}

HALYARD_DEFINITIONS(define_random);

}  // namespace
}  // namespace halyard::graph::internal
