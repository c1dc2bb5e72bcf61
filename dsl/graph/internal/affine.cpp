// Finds the tensors that only count, such as the positions that exporters compare to make a mask.
#include <algorithm>

#include "base/numbers.h"
#include "dsl/graph/internal/constants.h"
#include "dsl/graph/internal/primitives.h"
#include "dsl/graph/internal/scope.h"

namespace halyard::graph::internal {
namespace {

constexpr int kDeepestAffine = 10;
// Past this, sums of a few such numbers could overflow.
constexpr int64_t kLargestAffine = int64_t{1} << 40;

std::optional<Affine> of_constant(const Value& distinct) {
  if (!can_precompute({distinct}, elements_in(distinct))) return {};
  const Shape shape = distinct.shape(), numbers = integers_of(distinct);
  if (numbers.empty() || std::ranges::any_of(numbers, [](int64_t n) {
        return n < -kLargestAffine || n > kLargestAffine;
      }))
    return {};
  Shape strides(shape.size());
  for (int64_t i = std::ssize(shape) - 1, inner = 1; i >= 0; inner *= shape[i--])
    strides[i] = shape[i] > 1 ? numbers[inner] - numbers[0] : 0;
  bool holds = true;
  auto number = numbers.begin();
  Layout::strided(shape, strides, numbers[0])
      .for_each_run([&](int64_t first, int64_t count, int64_t step) {
        for (int64_t i = 0; holds && i < count; ++i) holds = *number++ == first + (i * step);
      });
  return holds ? std::optional(Affine{numbers[0], strides}) : std::nullopt;
}

std::optional<Affine> find_affine(const Value& value, int depth) {
  const Node& node = value.node();
  if (value.dtype() != i64 && !(value.dtype() == i32 && node.is_source())) return {};
  if (node.kind == kConstant) return of_constant(unbroadcast(value));
  if (node.kind == kSizes && is_scalar(value) && value.layout().offset.known())
    return Affine{known_sizes(unbroadcast(value))->front(), Dims(value.rank(), 0)};
  if (node.kind == kRange && value.layout().strides())
    return Affine{value.layout().offset, *value.layout().strides()};

  static const std::set<std::string> kLinear = {"Add", "Sub", "Mul", "Neg", "Cast", "Identity"};
  const auto inputs =
      depth < kDeepestAffine && node.pointwise != nullptr && kLinear.contains(node.kind)
          ? inputs_as_seen(value)
          : std::nullopt;
  std::vector<Affine> terms;
  for (const Value& input : inputs.value_or(std::vector<Value>())) {
    const auto term = find_affine(input, depth + 1);
    if (!term) return {};
    terms.push_back(*term);
  }
  if (terms.empty()) return {};
  const auto scaled = [](Affine a, const Dim& factor) {
    a.offset *= factor;
    for (Dim& stride : a.strides) stride *= factor;
    return a;
  };
  if (terms.size() == 1) return scaled(terms[0], node.kind == "Neg" ? -1 : 1);
  if (node.kind == "Mul") {
    for (const int i : {0, 1}) {
      const Dim& factor = terms[i].offset;
      if (terms[i].strides == Dims(value.rank(), 0) &&
          std::abs(factor.known().value_or(0)) < (1 << 20))
        return scaled(terms[1 - i], factor);
    }
    return {};
  }
  Affine sum = scaled(terms[1], node.kind == "Sub" ? -1 : 1);
  sum.offset += terms[0].offset;
  for (int i = 0; i < value.rank(); ++i) sum.strides[i] += terms[0].strides[i];
  return sum;
}

}  // namespace

std::optional<std::array<Dim, 2>> Affine::range(const Dims& shape) const {
  std::array ends = {offset, offset};
  for (size_t i = 0; i < shape.size(); ++i) {
    if (strides[i].lowest() < 0 && strides[i].highest() > 0) return {};
    ends[strides[i].lowest() < 0 ? 0 : 1] += strides[i] * (shape[i] - 1);
  }
  return ends;
}

std::optional<Affine> as_affine(const Value& value) { return find_affine(value, 0); }

}  // namespace halyard::graph::internal
