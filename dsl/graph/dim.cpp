#include "dsl/graph/dim.h"

#include <ranges>

#include "base/text.h"
#include "dsl/graph/internal/symbols.h"

namespace halyard::graph::internal {
namespace {

using halyard::internal::fail;

Polynomial terms_in(const Dim& dim) {
  const Symbolic* symbolic = dim.symbolic();
  return symbolic != nullptr ? symbolic->symbols->current(symbolic->terms)
                             : std::clamp(dim.fixed(), -INT64_MAX, INT64_MAX);
}

// Null if both are plain numbers.
Symbols* symbols_of(const Dim& a, const Dim& b) {
  if (a.symbolic() != nullptr && b.symbolic() != nullptr &&
      a.symbolic()->symbols != b.symbolic()->symbols)
    fail("{} and {} are sizes of different graphs", a.text(), b.text());
  const Symbolic* symbolic = a.symbolic() != nullptr ? a.symbolic() : b.symbolic();
  return symbolic != nullptr ? symbolic->symbols.get() : nullptr;
}

}  // namespace

Dim apply(SizeOp op, const Dim& a, const Dim& b) {
  if (Symbols* symbols = symbols_of(a, b))
    return symbols->to_dim(symbols->apply(op, terms_in(a), terms_in(b)));
  if (op == SizeOp::divide && b.fixed() == 0) fail("it divides a whole number by 0");
  const int64_t result = runtime::apply(op, a.fixed(), b.fixed());
  if (op <= SizeOp::multiply && std::abs(result) == kHugeSize) fail("a size overflows 62 bits");
  return result;
}

bool unify(const Dim& a, const Dim& b) {
  Symbols* symbols = symbols_of(a, b);
  return symbols == nullptr
             ? a == b
             : symbols->require(runtime::SizeRule::Kind::equal, terms_in(a), terms_in(b));
}

bool require_at_most(const Dim& a, const Dim& b) {
  Symbols* symbols = symbols_of(a, b);
  return symbols == nullptr
             ? a.fixed() <= b.fixed()
             : symbols->require(runtime::SizeRule::Kind::at_most, terms_in(a), terms_in(b));
}

bool proves_at_most(const Dim& a, const Dim& b) {
  Symbols* symbols = symbols_of(a, b);
  return symbols == nullptr ? a.fixed() <= b.fixed()
                            : symbols->proves_nonnegative(terms_in(b) - terms_in(a));
}

std::pair<Dim, Dim> quotient_and_rest(const Dim& a, const Dim& b) {
  if (b == 0) return {0, a};
  Symbols* symbols = symbols_of(a, b);
  if (symbols == nullptr) return {a.fixed() / b.fixed(), a.fixed() % b.fixed()};
  const Division division = divide(terms_in(a), terms_in(b));
  return {symbols->to_dim(division.quotient), symbols->to_dim(division.rest)};
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  const auto [quotient, rest] = quotient_and_rest(a, b);
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

Dim is_less(const Dim& a, const Dim& b) { return min(max(b - a, 0), 1); }

Dim is_equal(const Dim& a, const Dim& b) { return 1 - min(max(a - b, b - a), 1); }

bool has_any_sign(const Dim& dim) {
  if (dim.lowest() >= 0 || dim.highest() < 0) return false;
  const Symbols& symbols = *dim.symbolic()->symbols;
  const Polynomial terms = terms_in(dim);
  return std::ranges::any_of(terms | std::views::keys | std::views::join, [&](int index) {
    const Symbols::Atom& atom = symbols.atoms()[index];
    return atom.range.low < 0 && atom.op == SizeOp::symbol && atom.stage == 0;
  });
}

int64_t typical(const Dim& dim, int64_t size) {
  return dim.symbolic() != nullptr ? dim.symbolic()->symbols->evaluate(terms_in(dim), size)
                                   : dim.fixed();
}

runtime::Stage stage_of(const Dim& dim) {
  return dim.symbolic() != nullptr ? dim.symbolic()->symbols->stage_of(terms_in(dim)) : 0;
}

}  // namespace halyard::graph::internal

namespace halyard::graph {

using internal::SizeOp;
using internal::terms_in;

std::optional<int64_t> Dim::find_value() const { return terms_in(*this).as_number(); }

int64_t Dim::fixed() const {
  if (const auto number = known()) return *number;
  halyard::internal::fail("the size {} must be fixed", text());
}

int64_t Dim::lowest() const {
  return symbolic_ ? symbolic_->symbols->range_of(terms_in(*this)).low : number_;
}

int64_t Dim::highest() const {
  return symbolic_ ? symbolic_->symbols->range_of(terms_in(*this)).high : number_;
}

std::string Dim::text() const {
  return symbolic_ ? symbolic_->symbols->text(terms_in(*this)) : std::to_string(number_);
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.symbolic_ == b.symbolic_) return a.number_ == b.number_;
  if (a.symbolic_ && b.symbolic_ && a.symbolic_->symbols != b.symbolic_->symbols) return false;
  return terms_in(a) == terms_in(b);
}

Dim operator+(const Dim& a, const Dim& b) { return internal::apply(SizeOp::add, a, b); }
Dim operator-(const Dim& a, const Dim& b) { return a + (b * -1); }
Dim operator*(const Dim& a, const Dim& b) { return internal::apply(SizeOp::multiply, a, b); }
Dim operator/(const Dim& a, const Dim& b) { return internal::apply(SizeOp::divide, a, b); }
Dim min(const Dim& a, const Dim& b) { return internal::apply(SizeOp::min, a, b); }
Dim max(const Dim& a, const Dim& b) { return internal::apply(SizeOp::max, a, b); }

bool Dims::is_fixed() const {
  return std::ranges::all_of(*this, [](const Dim& dim) { return dim.known().has_value(); });
}

Shape Dims::fixed() const {
  Shape shape;
  for (const Dim& dim : *this) shape.push_back(dim.fixed());
  return shape;
}

}  // namespace halyard::graph
