#include "models/fusion/quantized.h"

#include <cstring>
#include <numeric>

#include "dsl/graph/internal/attempt.h"
#include "models/fusion/common.h"
#include "models/onnx/definitions.h"
#include "models/onnx/quantization.h"
#include "ops/product.h"
#include "runtime/codes.h"

namespace halyard::graph::internal {
namespace {

constexpr int64_t kLongestBlock = 128;
// An f32 holds the sum of so many products of int8 exactly, and a kernel can add up so many sums.
constexpr int64_t kExactDepth = 1024, kMostParts = 8;

std::shared_ptr<const Kernel> linear_kernel(const std::string& name,
                                            const std::function<void(Op&)>& algorithm) {
  return Kernel::generate(name, name, "halyard_linear", algorithm);
}

// A block has its scale in f32, its zero point, and then its codes. With four bits, the first half
// of those are the low nibbles.
constexpr int kHeaderBytes = 5;

Encoding blocks_of(int bits, int values) {
  return {"blocks", values, kHeaderBytes + (values * bits / 8),
          [=](const EncodedBlock& block, const Expr& i) {
            const Expr scale = Halide::reinterpret<float>(
                block.u8(0) | (block.u8(1) << 8) | (block.u8(2) << 16) | (block.u8(3) << 24));
            const int bytes = values * bits / 8;
            return Scaled{.code = bits == 8
                                      ? block.u8(kHeaderBytes + i)
                                      : block.bits(kHeaderBytes + i % bytes, i / bytes * 4, 4),
                          .scale = scale,
                          .offset = scale * Halide::cast<float>(0 - block.u8(4))};
          }};
}

// How many values along the last axis are sure to be the same.
int64_t run_length(const Value& x) {
  const Layout::Axis& axis = x.layout().axes.back();
  return !axis.empty() && axis.back().stride == 0 ? axis.back().extent.fixed() : 1;
}

// The codes and zero points are moved to start at 0. Gives the bits that they then take.
std::pair<Value, int> encode(const Quantized& q, int64_t values) {
  const int64_t rows = q.codes.size(0), blocks = q.codes.size(1) / values;
  const std::string codes = bytes_of(q.codes),
                    zeros = bytes_of(q.zero.sliced(1, 0, blocks, values)),
                    scales = bytes_of(q.scale.sliced(1, 0, blocks, values).cast(f32));
  const auto number = [is_signed = q.codes.dtype() == i8](char byte) {
    return is_signed ? static_cast<int8_t>(byte) : static_cast<uint8_t>(byte);
  };
  const int lowest = std::min(number(std::ranges::min(codes, {}, number)),
                              number(std::ranges::min(zeros, {}, number))),
            highest = std::max(number(std::ranges::max(codes, {}, number)),
                               number(std::ranges::max(zeros, {}, number)));
  const int bits = highest - lowest < 16 ? 4 : 8;
  const int64_t size = values * bits / 8;
  std::string bytes;
  for (int64_t b = 0; b < rows * blocks; ++b) {
    bytes.append(scales, b * sizeof(float), sizeof(float));
    bytes += static_cast<char>(number(zeros[b]) - lowest);
    const auto code = [&](int64_t i) { return number(codes[(b * values) + i]) - lowest; };
    for (int64_t i = 0; i < size; ++i)
      bytes += static_cast<char>(bits == 8 ? code(i) : code(i) | (code(size + i) << 4));
  }
  return {constant_from_bytes(u8, {rows, blocks * (kHeaderBytes + size)}, std::move(bytes)), bits};
}

// With x' = x - base in int8, the sum of (x - x_zero) * (weight - weight_zero) is the sum of
// x' * weight, plus (base - x_zero) times the weight's own sum, less weight_zero times the sum of
// x - x_zero.
void define_integer_linear(Op& op, DType codes) {
  op.types({f32});
  op.allow_int8();
  const Activation activation(op);
  const int base = codes == u8 ? 128 : 0;
  const Encoding plain = {
      "int8", runtime::kStep, runtime::kStep,
      [](const EncodedBlock& block, const Expr& i) { return Scaled{block.i8(i), 1.0f}; }};
  auto x = op.input("x", "[..., K]", {.type = codes}),
       weight = op.input("weight", "[N, K]", {.constant = true, .encoding = plain});
  auto x_zero = op.input("x_zero", "[1]", {.type = codes, .absent = base}),
       x_scale = op.input("x_scale", "[1]", {.absent = 1});
  auto weight_sums = op.input("weight_sums", "[N]", {.absent = 0}),
       scale = op.input("scale", "[N]", {.absent = 1});
  auto weight_zero = op.input("weight_zero", "[N]", {.absent = 0}),
       x_sums = op.input("x_sums", "[...]", {.absent = 0});
  auto [row, k] = op.loops("row", "k");
  auto centred = op.stage("centred");
  centred(row, k) = Halide::cast<float>(Halide::cast<int8_t>(x(row, k) - base));
  apply_linear(op, activation, centred, weight, [&](const Expr& sum, const Expr& i, const Expr& j) {
    return (sum + Halide::cast<float>(base - x_zero(0)) * weight_sums(j) -
            weight_zero(j) * x_sums(i)) *
           (x_scale(0) * scale(j));
  });
}

std::shared_ptr<const Kernel> integer_kernel(DType codes) {
  return linear_kernel("linear_" + name_of(codes),
                       [codes](Op& op) { define_integer_linear(op, codes); });
}

// A weight of [K, N] as the bytes of [N, K].
Value as_bytes(const Value& weight) {
  return constant_from_bytes(u8, {weight.size(1), weight.size(0)}, bytes_of(weight.moved(0, 1)));
}

Value sums_of_rows(const Value& bytes) {
  const std::string& codes = bytes.node().stored_bytes();
  Shape sums(bytes.size(0));
  const int64_t depth = bytes.size(1);
  for (auto row = codes.begin(); int64_t& sum : sums)
    sum =
        std::accumulate(row, row + depth, int64_t{0},
                        [](int64_t total, char code) { return total + static_cast<int8_t>(code); }),
    row += depth;
  return integer_constant({bytes.size(0)}, sums);
}

Value sums_of_x(const Match& m) { return sum_of(sub(m["x"].cast(i32), m["x_zero"].cast(i32))); }

}  // namespace

bool call_quantized_linear(Match& m, const Value& weight, std::map<std::string, Value> tensors,
                           const std::string& activation) {
  const std::optional<Quantized> q =
      weight.is_constant() ? as_quantized(weight.moved(0, 1)) : std::nullopt;
  const int64_t values =
      q ? std::gcd(std::gcd(run_length(q->scale), run_length(q->zero)), kLongestBlock) : 1;
  if (values % runtime::kStep != 0) return false;
  const auto [bytes, bits] = encode(*q, values);
  const auto define = [encoding = blocks_of(bits, static_cast<int>(values)),
                       int8 = q->allows_int8](Op& op) {
    if (int8) op.allow_int8();
    const Activation choice(op);
    auto x = op.input("x", "[..., K]");
    apply_linear(op, choice, x,
                 op.input("weight", "[N, K]", {.constant = true, .encoding = encoding}));
  };
  tensors.emplace("weight", bytes.named(weight.node().name + ".blocks"));
  add_call(m,
           linear_kernel(
               fmt::format("linear_q{}_{}{}", bits, values, q->allows_int8 ? "_int8" : ""), define),
           tensors, {{"activation", activation}});
  return true;
}

void call_integer_linear(Match& m, std::map<std::string, Value> tensors,
                         const std::string& activation) {
  const Value product = m["product"];
  m.assume(product.dtype() == f32 && (!m.has("x_scale") || elements_in(m["x_scale"]) == 1));
  tensors.emplace("scale", per_channel(m, "scale", product, -1));
  if (m.has("x_scale")) tensors.emplace("x_scale", m["x_scale"].reshaped({1}));
  const Value bytes = as_bytes(m["weight"]).named(m["weight"].node().name + ".rows");
  tensors.insert(
      {{"weight", bytes}, {"x_zero", m["x_zero"]}, {"weight_sums", sums_of_rows(bytes).cast(f32)}});
  if (m["weight_zero"].uniform() != 0)
    tensors.insert({{"weight_zero", m["weight_zero"].cast(f32)},
                    {"x_sums", selected(sums_of_x(m).cast(f32), -1, 0)}});
  add_call(m, integer_kernel(m["x"].dtype()), tensors, {{"activation", activation}});
}

void call_integer_matmul(Match& m) {
  const Value x = m["x"], weight = m["weight"], y = m.result(), zero = m["weight_zero"].cast(i32);
  const int64_t depth = weight.size(0);
  if (depth > kMostParts * kExactDepth)
    return m.store(y, matmul(sub(x.cast(i32), m["x_zero"].cast(i32)), sub(weight.cast(i32), zero)));
  Value total = mul(sub(constant(i32, {}, {x.dtype() == u8 ? 128.0 : 0.0}), m["x_zero"].cast(i32)),
                    sums_of_rows(as_bytes(weight)).cast(i32));
  for (int64_t start = 0; start < depth; start += kExactDepth) {
    const int64_t count = std::min(depth - start, kExactDepth);
    const Value part = Match::temporary(f32, y.dims());
    add_call(m, integer_kernel(x.dtype()),
             {{"x", x.sliced(-1, start, count)},
              {"weight", as_bytes(weight.sliced(0, start, count))},
              {"y", part}});
    total = add(total, part.cast(i32));
  }
  m.store(y, zero.uniform() == 0 ? total : sub(total, mul(sums_of_x(m), zero)));
}

}  // namespace halyard::graph::internal
