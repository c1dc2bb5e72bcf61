// Views and precomputed constants, against the same done element by element; and placing
// allocations.
#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "base/numbers.h"
#include "dsl/graph/internal/node.h"
#include "runtime/model/lifetimes.h"
#include "tests/support/values.h"

namespace halyard::test::view_test {
namespace {

using graph::Value;
using testing::ElementsAre;

// Each element of the result, from its index and the element that `from` turns that into.
Values rearranged(const Values& x, const Shape& shape, const std::function<Shape(Shape)>& from) {
  Values y(shape);
  for (int64_t i = 0; i < y.size(); ++i) {
    Shape index(shape.size());
    for (int64_t a = std::ssize(shape) - 1, rest = i; a >= 0; rest /= shape[a--])
      index[a] = rest % shape[a];
    index = from(index);
    int64_t at = 0;
    for (size_t a = 0; a < index.size(); ++a) at = (at * x.shape[a]) + index[a];
    y[i] = x[at];
  }
  return y;
}

TEST(Views, AnyChainHasTheRightElements) {
  std::mt19937 rng(7);
  int views = 0, copies = 0;
  for (int trial = 0; trial < 400; ++trial) {
    Values plain({4, 6, 2, 3});
    std::iota(plain.data.begin(), plain.data.end(), 0);
    Value view = graph::constant(f32, plain.shape, plain.data);
    for (int link = 0; link < 8; ++link) {
      const auto pick = [&](int64_t n) { return static_cast<int>(rng() % n); };
      const Value before = view;
      Shape shape = plain.shape, order(shape.size());
      const int axis = pick(view.rank()), kind = pick(4);
      if (kind == 0) {
        std::iota(order.begin(), order.end(), 0);
        std::ranges::shuffle(order, rng);
        view = view.transposed(order);
        plain = rearranged(plain, view.shape(), [&](const Shape& index) {
          Shape old(index.size());
          for (size_t a = 0; a < index.size(); ++a) old[order[a]] = index[a];
          return old;
        });
      } else if (kind == 1) {
        const int start = pick(shape[axis]), step = (1 + pick(3)) * (pick(3) == 0 ? -1 : 1);
        shape[axis] = 1 + ((step > 0 ? shape[axis] - 1 - start : start) / std::abs(step));
        view = view.sliced(axis, start, shape[axis], step);
        plain = rearranged(plain, shape,
                           [&](Shape i) { return i[axis] = start + (i[axis] * step), i; });
      } else if (kind == 2 && shape[axis] == 1) {
        shape[axis] = 2;
        view = view.broadcast(shape);
        plain = rearranged(plain, shape, [&](Shape i) { return i[axis] = 0, i; });
      } else {
        plain.shape = {plain.size(), 1, 1};
        for (const int factor : {2, 2, 2, 2, 3, 3}) {
          if (plain.shape[0] % factor == 0)
            plain.shape[0] /= factor, plain.shape[pick(3)] *= factor;
        }
        view = view.reshaped(plain.shape);
      }
      ++(before.whole() == view.whole() ? views : copies);
      ASSERT_EQ(view.shape(), plain.shape);
      ASSERT_EQ(view.numbers(), plain.data) << "trial " << trial;
    }
  }
  EXPECT_GT(copies, 0);
  EXPECT_GT(views, 10 * copies);
}

TEST(Views, TwoSpellingsOfOneAreEqual) {
  const Value qkv = graph::Graph().input("qkv", f32, {2, 5, 24});
  const Value k = qkv.reshaped({2, 5, 3, 2, 4}).transposed({2, 0, 3, 1, 4}).sliced(0, 1, 1);
  EXPECT_EQ(k.reshaped({4, 5, 4}).moved(1, 2).reshaped({2, 2, 4, 5}),
            qkv.sliced(2, 8, 8).reshaped({2, 5, 2, 4}).transposed({0, 2, 3, 1}));
  EXPECT_TRUE(qkv.moved(0, 2).reshaped({120, 2}).moved(0, 1).reshaped({2, 5, 24}).is_whole());
}

TEST(Constants, ArePrecomputed) {
  const Value a = graph::constant(i64, {2, 1}, {7, -7}), b = graph::constant(i64, {2}, {2, 3});
  EXPECT_THAT(graph::compute("Div", {a, b}).numbers(), ElementsAre(3, 2, -3, -2));
  EXPECT_THAT(graph::compute("MatMul", {b, a}).numbers(), ElementsAre(-7));
  EXPECT_THAT(graph::compute("Concat", {a, a.sliced(0, 1, 2, -1)}, {{"axis", 1}}).numbers(),
              ElementsAre(7, -7, -7, 7));
  // One that only repeats itself takes no room.
  const Value huge = graph::compute("Neg", {b.broadcast({1 << 30, 2})});
  EXPECT_THAT(huge.sliced(0, 12345, 1).numbers(), ElementsAre(-2, -3));
}

TEST(Constants, AreRoundedToNearestEven) {
  for (const DType dtype : {f16, bf16}) {
    for (uint32_t bits = 0; bits < 0xffff; ++bits) {
      const double low = decode(dtype, bits), high = decode(dtype, bits + 1);
      for (const double value : {low, (low + high) / 2, (low * 0.49) + (high * 0.51), low * 4}) {
        if (std::isnan(value)) continue;
        uint16_t stored = 0;
        internal::store_number(dtype, value, reinterpret_cast<char*>(&stored));
        ASSERT_EQ(stored, encode(dtype, value)) << value;
        ASSERT_EQ(internal::load_number(dtype, reinterpret_cast<char*>(&stored)),
                  decode(dtype, stored));
      }
    }
  }
}

TEST(Blocks, InUseAtOnceNeverOverlapAndLeaveLittleRoom) {
  std::mt19937 rng(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<runtime::Allocation> allocations;
    std::vector<int64_t> alive(60);
    for (int32_t step = 0; step < 50; ++step) {
      const auto size = [&] { return static_cast<int64_t>(1 + (rng() % 100)); };
      allocations.push_back({step, step + 1 + static_cast<int32_t>(rng() % 4 == 0 ? rng() % 8 : 0),
                             size(), false, 0});
      allocations.push_back({step, step, size() / 4, trial % 2 == 1, 0});
    }
    std::vector<int32_t> spare(2 * allocations.size());
    const int64_t total = place_allocations(allocations, spare);
    for (const runtime::Allocation& a : allocations) {
      ASSERT_TRUE(a.offset >= 0 && a.offset + a.bytes <= total && (!a.at_start || a.offset == 0));
      for (int step = a.first; step <= a.last; ++step) alive[step] += a.bytes;
      for (const runtime::Allocation* b = allocations.data(); b < &a; ++b) {
        ASSERT_TRUE(a.last < b->first || b->last < a.first ||
                    std::max(a.offset, b->offset) >=
                        std::min(a.offset + a.bytes, b->offset + b->bytes));
      }
    }
    EXPECT_LE(total, 1.25 * static_cast<double>(std::ranges::max(alive)));
  }
}

}  // namespace
}  // namespace halyard::test::view_test
