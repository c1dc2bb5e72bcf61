// Polynomials with whole coefficients, in variables that are numbered.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace halyard::graph::internal {

// Its variables, from the highest number down. That makes their order the lexicographic one.
using Monomial = std::vector<int>;

// No coefficient is 0. Arithmetic throws if one overflows, or if there would be too many terms.
struct Polynomial : std::map<Monomial, int64_t> {
  Polynomial(int64_t number = 0) { add({}, number); }
  static Polynomial of(int variable);

  void add(const Monomial& monomial, int64_t coefficient);
  int64_t constant_term() const;
  std::optional<int64_t> as_number() const;
  // The variable that it is, or -1.
  int as_variable() const;
};

Polynomial operator+(Polynomial a, const Polynomial& b);
Polynomial operator-(const Polynomial& a, const Polynomial& b);
Polynomial operator*(const Polynomial& a, const Polynomial& b);

// a = quotient * b + rest. The rest is 0 if b divides a. b must not be 0.
struct Division {
  Polynomial quotient, rest;
};
Division divide(Polynomial a, const Polynomial& b);

// The largest number times a monomial that divides each term.
Polynomial common_factor(const Polynomial& p);

}  // namespace halyard::graph::internal
