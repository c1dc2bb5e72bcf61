// How tensors and stages lie in memory: their types, encodings, index maps and buffers.
#include "dsl/halyard.h"
#include "tests/support/callable.h"
#include "tests/support/commands.h"
#include "tests/support/families.h"

namespace halyard::test::storage_test {
namespace {

using testing::HasSubstr;

class Storages : public OnEachTarget {
 protected:
  Source source{"op", f32};
};
ON_EACH_TARGET(Storages);

// x @ weight.T
Values product_of(const Values& x, const Values& weight) {
  const int64_t depth = x.shape[1], cols = weight.shape[0];
  Values y({x.shape[0], cols}, x.dtype);
  for (int64_t i = 0; i < y.size(); ++i) {
    double sum = 0, terms = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const double term = x[(i / cols * depth) + k] * weight[(i % cols * depth) + k];
      sum += term, terms += std::abs(term);
    }
    y.set(i, sum, terms);
  }
  return y;
}

void define_product(Op& op, const TensorOptions& options) {
  auto x = op.input("x", "[M, K]"), weight = op.input("weight", "[N, K]", options);
  auto y = op.output("y", "[M, N]");
  auto [row, col] = op.loops("row", "col");
  auto k = op.reduce("k", "K");
  auto sum = op.stage("sum");
  sum(row, col) += product(x(row, k), weight(col, k));
  y(row, col) = sum(row, col);
}

void plain_product(Op& op) { define_product(op, {}); }

void q4_product(Op& op) {
  const Encoding q4_0 = {"q4_0", 32, 18, [](const EncodedBlock& block, const Expr& i) {
                           return Scaled{.code = block.bits(2 + i % 16, i / 16 * 4, 4) - 8,
                                         .scale = block.f16(0)};
                         }};
  define_product(op, {.encoding = q4_0});
}

TEST_P(Storages, AnEncodedInputReadsAsNumbers) {
  const Values x = source.random({9, 96}), scales = Source("op", f16).random({63});
  Values bytes = source.indices({21, 54}, u8, 0, 255), weight({21, 96});
  for (int64_t block = 0; block < 63; ++block) {
    const uint64_t scale = encode(f16, scales[block]);
    bytes[block * 18] = static_cast<double>(scale & 255);
    bytes[(block * 18) + 1] = static_cast<double>(scale >> 8);
    for (int64_t i = 0; i < 16; ++i) {
      const auto [high, low] = std::div(static_cast<int>(bytes[(block * 18) + 2 + i]), 16);
      weight[(block * 32) + i] = (low - 8) * scales[block];
      weight[(block * 32) + 16 + i] = (high - 8) * scales[block];
    }
  }
  const Schedule s = scheduled(q4_product);
  const Tensors expected = {{"y", product_of(x, weight)}};
  EXPECT_EQ(fault_of(s, {{"x", x}, {"weight", bytes}}, expected), "");
  EXPECT_THAT([&] { fault_of(s, {{"x", x}, {"weight", Values({21, 53}, u8)}}, expected); },
              refuses("weight"));
}

void whole_numbers(Op& op) {
  auto a = op.input("a", "[N]", {.type = i8}), b = op.input("b", "[N]", {.type = u8});
  auto c = op.input("c", "[N]", {.type = i32}), mask = op.input("mask", "[N]", {.type = boolean});
  auto x = op.input("x", "[N]");
  auto clipped = op.output("clipped", "[N]", {.type = i8}),
       scaled = op.output("scaled", "[N]", {.type = u8});
  auto dot = op.output("dot", "[]", {.type = i32});
  auto i = op.loop("i"), k = op.reduce("k", "N");
  clipped(i) = select(mask(i), a(i) + b(i), c(i));
  scaled(i) = cast<int>(round(x(i) * 200));
  auto sum = op.stage("sum");
  sum() += a(k) * b(k);
  dot() = sum();
}

TEST_P(Storages, WholeNumbersAreExactAndStoresSaturate) {
  const Tensors in = {{"a", source.indices({301}, i8, -128, 127)},
                      {"b", source.indices({301}, u8, 0, 255)},
                      {"c", source.indices({301}, i32, -300, 300)},
                      {"mask", source.indices({301}, boolean, 0, 1)},
                      {"x", source.random({301})}};
  Tensors out = {
      {"clipped", Values({301}, i8)}, {"scaled", Values({301}, u8)}, {"dot", Values({}, i32)}};
  for (int64_t i = 0; i < 301; ++i) {
    const double a = in.at("a")[i], b = in.at("b")[i];
    out["clipped"][i] = std::clamp(in.at("mask")[i] != 0 ? a + b : in.at("c")[i], -128.0, 127.0);
    out["scaled"][i] = std::clamp(std::nearbyint(rounded(f32, in.at("x")[i] * 200)), 0.0, 255.0);
    out["dot"][0] += a * b;
  }
  const Schedule s = scheduled(whole_numbers);
  EXPECT_EQ(fault_of(s, in, out), "");
  Tensors wrong = in;
  wrong["mask"].dtype = u8;
  EXPECT_THAT([&] { fault_of(s, wrong, out); }, refuses("bool"));
}

TEST_P(Storages, AnIndexMapChangesNoResult) {
  Source narrow("op", bf16);
  const Values x = narrow.random({9, 75}), weight = narrow.random({21, 75});
  Schedule s = scheduled(plain_product, "", {.dtype = bf16});
  s.store(s.buffer("weight"), {.narrow = true, .order = {"k"}, .blocks = {{"col", 8}, {"k", 2}}});
  EXPECT_THAT(testing::PrintToString(s.get_loops()),
              HasSubstr("weight_buffer[col_outer, k_outer, col_inner, k_inner]"));
  EXPECT_EQ(fault_of(s, {{"x", x}, {"weight", weight}}, {{"y", product_of(x, weight)}}), "");
}

class SharedTiles : public OnEachTarget {
 protected:
  static Schedule tiled(const Storage& storage) {
    Schedule s = scheduled(plain_product, "", {.dtype = bf16});
    const auto [down, across, row, col] = s.gpu_tile("y.row", "y.col", 8, 8);
    s.compute_at("sum", across);
    const Name slices = s.split("sum.k", 32)[0];
    s.reorder(slices, "sum.row", "sum.col", "sum.k_inner");
    for (const char* input : {"x", "weight"}) {
      const std::vector<Name> loops = s.buffer_at(input, slices, storage).loops();
      s.gpu_threads(loops[0], 8);
      s.gpu_threads(loops[1], 8);
    }
    s.gpu_threads("sum.row", 8);
    s.gpu_threads("sum.col", 8);
    return s;
  }
};
ON_EACH_GPU(SharedTiles);

TEST_P(SharedTiles, MayBeNarrowSwizzledAndBuffered) {
  Source narrow("op", bf16);
  const Values x = narrow.random({11, 170}), weight = narrow.random({21, 170});
  std::set<std::string> programs;
  for (const Storage& storage :
       {Storage{.space = Memory::shared}, Storage{.swizzle = 4, .space = Memory::shared},
        Storage{.narrow = true, .swizzle = 16, .space = Memory::shared, .buffers = 3}}) {
    const Schedule s = tiled(storage);
    programs.insert(s.assembly());
    EXPECT_EQ(fault_of(s, {{"x", x}, {"weight", weight}}, {{"y", product_of(x, weight)}}), "") << s;
  }
  EXPECT_EQ(programs.size(), 3);
  EXPECT_THAT([] { tiled({.swizzle = 5, .space = Memory::shared}); }, refuses("swizzle"));
  EXPECT_THAT([] { tiled({.space = Memory::shared, .buffers = 9}); }, refuses("multi_buffer"));
}

class SeveralConstants : public Commands {};

TEST_F(SeveralConstants, ArePackedTogether) {
  succeed("'" USER_OPS_GENERATOR
          "' generate gated --dtype f32 --isa baseline -o . && "
          "cc -I. \"$source\"/tests/support/gated.c libops.a -lm -lpthread -ldl -o gated");
  EXPECT_EQ(succeed("./gated"), "right\n");
}

}  // namespace
}  // namespace halyard::test::storage_test
