#include "ops/internal/winograd.h"

#include <cmath>

#include "dsl/math.h"

namespace halyard::internal {
namespace {

using Row = std::vector<double>;

template <class T>
Expr pick(const Expr& index, const std::vector<T>& values) {
  Expr result = values.back();
  for (int i = static_cast<int>(values.size()) - 2; i >= 0; --i)
    result = select(index == i, values[i], result);
  return result;
}

// The coefficients of the product of x - p, over all the points but one.
Row vanishing(const Row& points, size_t but) {
  Row product(points.size() + 1);
  product[0] = 1;
  for (size_t j = 0; j < points.size(); ++j) {
    for (size_t i = points.size() + 1; j != but && i-- > 0;)
      product[i] = (i > 0 ? product[i - 1] : 0) - (points[j] * product[i]);
  }
  return product;
}

}  // namespace

Transform::Transform(const std::vector<Row>& rows) {
  size_t count = 0;
  for (const Row& row : rows) count = std::max(count, row.size() - std::ranges::count(row, 0.0));
  terms_.resize(count);
  for (const Row& row : rows) {
    auto term = terms_.begin();
    for (int i = static_cast<int>(row.size()) - 1; i >= 0; --i) {
      if (row[i] != 0)
        term->places.push_back(i), (term++)->factors.push_back(static_cast<float>(row[i]));
    }
    // The rest add nothing, of an element that is read anyway.
    for (; term != terms_.end(); ++term)
      term->places.push_back(terms_[0].places.back()), term->factors.push_back(0);
  }
}

Expr Transform::line(const Expr& row, const std::function<Expr(const Expr&)>& x) const {
  Expr sum;
  for (const auto& [places, factors] : terms_) {
    const Expr element = x(pick(row, places));
    const bool plain = std::ranges::count(factors, 1.0f) == std::ssize(factors);
    sum = !sum.defined() ? (plain ? element : pick(row, factors) * element)
          : plain        ? sum + element
                         : multiply_add(pick(row, factors), element, sum);
  }
  return sum;
}

Expr Transform::operator()(const Expr& down, const Expr& across,
                           const std::function<Expr(const Expr&, const Expr&)>& x) const {
  return line(across,
              [&](const Expr& j) { return line(down, [&](const Expr& i) { return x(i, j); }); });
}

Expr WinogradTransforms::tap(const Expr& down, const Expr& across,
                             const Matrix& transformed) const {
  const Expr value = to_filter(down, across, transformed);
  const Expr size = to_filter_error(
      down, across, [&](const Expr& i, const Expr& j) { return abs(transformed(i, j)); });
  return select(abs(value) < size * 0x1p-22f, 0, value);
}

// By Toom and Cook: multiply at some points and at infinity, and interpolate.
WinogradTransforms winograd_transforms(int m) {
  // These are exact in binary, and their powers are of more alike sizes than those of 1 and 2.
  const Row points = m == 2 ? Row{0, 1, -1} : Row{0, 0.625, -0.625, 1.5, -1.5};
  std::vector<Row> image, filter, sums(m, Row(m + 2));
  for (size_t j = 0; j < points.size(); ++j) {
    const double p = points[j];
    double scale = 0;
    for (int i = 0; const double c : image.emplace_back(vanishing(points, j)))
      scale += c * std::pow(p, i++);
    filter.push_back({1 / scale, p / scale, p * p / scale});
    for (int i = 0; i < m; ++i) sums[i][j] = std::pow(p, i);
  }
  image.push_back(vanishing(points, points.size()));
  filter.push_back({0, 0, 1});
  sums.back().back() = 1;
  // The first point gives the first tap, infinity the last, and a point and its negative the
  // middle.
  std::vector<Row> taps(3, Row(m + 2));
  taps[0][0] = 1 / filter[0][0];
  taps[1][1] = 0.5 / filter[1][1], taps[1][2] = -taps[1][1];
  taps[2].back() = 1;
  // The middle one is a difference of sums of all three.
  std::vector<Row> errors = taps;
  errors[1][0] = taps[0][0], errors[1].back() = 1;
  for (Row& row : errors)
    std::ranges::transform(row, row.begin(), [](double c) { return std::abs(c); });
  return {Transform(image), Transform(filter), Transform(sums), Transform(taps), Transform(errors)};
}

}  // namespace halyard::internal
