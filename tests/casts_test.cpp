// Conversions to signed integers wrap, also where Halide works out which elements are read.
#include <bit>

#include "dsl/halyard.h"
#include "tests/support/callable.h"

namespace halyard::test::casts_test {
namespace {

using Halide::cast;
using Halide::reinterpret;

// Halide knows that it is at most 0xff000000.
Expr hash_of(const Expr& i) { return cast<uint32_t>(cast<uint8_t>(i * 37)) << 24; }

// A sum, so that the table is stored, and has only the entries that are known to be read.
void look_up(Op& op, const std::function<Expr(Expr x, Expr i)>& key) {
  auto x = op.input("x", "[N]"), y = op.output("y", "[N]", {.type = f32});
  auto i = op.loop("i"), entry = op.loop("entry"), k = op.reduce("k", "2");
  auto table = op.stage("table");
  table(entry) += cast<float>(entry + k);
  y(i) = table(clamp((key(x(i), i) >> 24) + 128, 0, 255));
}

class Casts : public OnEachTarget {
 protected:
  static std::string fault(void (*algorithm)(Op&), const std::function<int(float, int)>& key) {
    std::mt19937 rng(3);
    const Values x = random_values({77}, bf16, rng);
    Values y(x.shape, f32);
    for (int i = 0; i < x.size(); ++i)
      y[i] = (2 * ((key(static_cast<float>(x[i]), i) >> 24) + 128)) + 1;
    return fault_of(scheduled(algorithm, {}, {.dtype = bf16}), {{"x", x}}, {{"y", y}});
  }
};

TEST_P(Casts, AHashMayBeNegative) {
  const auto algorithm = [](Op& op) {
    look_up(op, [](const Expr&, const Expr& i) { return cast<int32_t>(hash_of(i)); });
  };
  EXPECT_EQ(fault(algorithm, [](float, int i) { return static_cast<int>(i * 37U << 24); }), "");
}

TEST_P(Casts, SoMayTheLowHalfOfALongInteger) {
  const auto algorithm = [](Op& op) {
    look_up(op, [](const Expr&, const Expr& i) {
      return cast<int32_t>(cast<int64_t>(hash_of(i)) * 3);
    });
  };
  EXPECT_EQ(fault(algorithm, [](float, int i) { return static_cast<int>(i * 111U << 24); }), "");
}

// Widening a bf16 goes through an unsigned integer.
TEST_P(Casts, SoMayTheBitsOfAFloat) {
  const auto algorithm = [](Op& op) {
    look_up(op, [](const Expr& x, const Expr&) { return reinterpret<int32_t>(x); });
  };
  EXPECT_EQ(fault(algorithm, [](float x, int) { return std::bit_cast<int>(x); }), "");
}

ON_EACH_TARGET(Casts);

TEST(CastsInIndices, OneThatMayWrapIsRefusedAndOneThatCannotIsNot) {
  const auto reading_at = [](const std::function<Expr(Expr hash, Expr size)>& index) {
    customize("mine", [&](Op& op) {
      auto x = op.input("x", "[N]"), y = op.output("y", "[N]");
      auto i = op.loop("i", "N");
      y(i) = x(cast<int32_t>(index(hash_of(i), cast<uint32_t>(op.dim("N")))));
    });
  };
  EXPECT_THAT([&] { reading_at([](const Expr& hash, const Expr&) { return hash; }); },
              refuses("index 0 of x"));
  EXPECT_NO_THROW(reading_at([](const Expr& hash, const Expr& size) { return hash % size; }));
}

}  // namespace
}  // namespace halyard::test::casts_test
