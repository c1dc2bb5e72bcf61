#include "dsl/graph/internal/polynomial.h"

#include <numeric>

#include "base/text.h"

namespace halyard::graph::internal {
namespace {

constexpr size_t kMostTerms = 256, kHighestDegree = 32;

int64_t checked(__int128_t n) {
  if (n > INT64_MAX || n < -INT64_MAX) halyard::internal::fail("a size overflows 64 bits");
  return static_cast<int64_t>(n);
}

}  // namespace

Polynomial Polynomial::of(int variable) {
  Polynomial p;
  p.add({variable}, 1);
  return p;
}

void Polynomial::add(const Monomial& monomial, int64_t coefficient) {
  if (coefficient == 0) return;
  int64_t& sum = (*this)[monomial];
  sum = checked(__int128_t{sum} + coefficient);
  if (sum == 0) erase(monomial);
  if (size() > kMostTerms || monomial.size() > kHighestDegree)
    halyard::internal::fail("a size has more than {} terms, or a degree over {}", kMostTerms,
                            kHighestDegree);
}

int64_t Polynomial::constant_term() const { return contains({}) ? at({}) : 0; }

std::optional<int64_t> Polynomial::as_number() const {
  return empty() || rbegin()->first.empty() ? std::optional(constant_term()) : std::nullopt;
}

int Polynomial::as_variable() const {
  return size() == 1 && begin()->first.size() == 1 && begin()->second == 1 ? begin()->first[0] : -1;
}

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [monomial, coefficient] : b) a.add(monomial, coefficient);
  return a;
}

Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + (b * -1); }

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [left, x] : a) {
    for (const auto& [right, y] : b) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both), std::greater());
      product.add(both, checked(__int128_t{x} * y));
    }
  }
  return product;
}

Division divide(Polynomial a, const Polynomial& b) {
  const auto& [leading, unit] = *b.rbegin();
  Division result;
  while (!a.empty()) {
    const auto [monomial, coefficient] = *a.rbegin();
    if (coefficient / unit != 0 && std::ranges::includes(monomial, leading, std::greater())) {
      Monomial others;
      std::ranges::set_difference(monomial, leading, std::back_inserter(others), std::greater());
      Polynomial term;
      term.add(others, coefficient / unit);
      result.quotient = result.quotient + term;
      a = a - (term * b);
    } else {
      result.rest.add(monomial, coefficient);
      a.erase(monomial);
    }
  }
  return result;
}

Polynomial common_factor(const Polynomial& p) {
  Monomial shared = p.empty() ? Monomial() : p.begin()->first;
  int64_t number = 0;
  for (const auto& [monomial, coefficient] : p) {
    Monomial both;
    std::ranges::set_intersection(shared, monomial, std::back_inserter(both), std::greater());
    shared = both, number = std::gcd(number, coefficient);
  }
  Polynomial factor;
  factor.add(shared, std::max<int64_t>(number, 1));
  return factor;
}

}  // namespace halyard::graph::internal
