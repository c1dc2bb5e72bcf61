#include "dsl/graph/internal/symbols.h"

#include <numeric>
#include <ranges>

#include "base/text.h"

namespace halyard::graph::internal {
namespace {

using halyard::internal::fail;
using RuleKind = runtime::SizeRule::Kind;

constexpr int kDeepestAtom = 200;

Symbols::Interval corners(SizeOp op, const Symbols::Interval& a, const Symbols::Interval& b) {
  const auto [low, high] =
      std::minmax({runtime::apply(op, a.low, b.low), runtime::apply(op, a.low, b.high),
                   runtime::apply(op, a.high, b.low), runtime::apply(op, a.high, b.high)});
  return {low, high};
}

}  // namespace

Dim Symbols::add_symbol(Atom atom) {
  atoms_.push_back(std::move(atom));
  return Dim(std::make_shared<Symbolic>(
      Symbolic{shared_from_this(), Polynomial::of(static_cast<int>(atoms_.size()) - 1)}));
}

bool Symbols::suggest(const std::string& name, int64_t value) {
  const auto atom = std::ranges::find(atoms_, name, &Atom::name);
  if (atom != atoms_.end()) atom->typical = value, forget();
  return atom != atoms_.end();
}

Dim Symbols::to_dim(const Polynomial& p) {
  if (const auto number = p.as_number()) return *number;
  return Dim(std::make_shared<Symbolic>(Symbolic{shared_from_this(), p}));
}

Polynomial Symbols::current(int index) {
  // An atom that is met again on the way, as when h is 4 * ((h + 3) / 4), stands for itself.
  const auto [known, fresh] = currents_.try_emplace(index, Polynomial::of(index));
  if (!fresh) return known->second;
  const Atom& atom = atoms_[index];
  Polynomial result = known->second;
  if (atom.replacement) {
    result = current(*atom.replacement);
  } else if (atom.range.low == atom.range.high) {
    result = atom.range.low;
  } else if (atom.op != SizeOp::symbol) {
    result = apply(atom.op, current(atom.a), current(atom.b));
  }
  return currents_[index] = result;
}

Polynomial Symbols::current(const Polynomial& p) {
  Polynomial sum;
  for (const auto& [monomial, coefficient] : p) {
    Polynomial product = coefficient;
    for (const int atom : monomial) product = product * current(atom);
    sum = sum + product;
  }
  return sum;
}

Polynomial Symbols::intern(SizeOp op, const Polynomial& a, const Polynomial& b, Interval range) {
  if (range.low == range.high) return range.low;
  const auto [entry, fresh] = interned_.try_emplace({op, a, b}, static_cast<int>(atoms_.size()));
  if (!fresh) return current(entry->second);
  Atom& atom = atoms_.emplace_back(Atom{op, a, b, {}, range, std::max(stage_of(a), stage_of(b))});
  for (const Polynomial* p : {&a, &b}) {
    for (const int inner : *p | std::views::keys | std::views::join)
      atom.depth = std::max(atom.depth, atoms_[inner].depth + 1);
  }
  if (atom.depth > kDeepestAtom) fail("a size is nested more than {} deep", kDeepestAtom);
  return Polynomial::of(entry->second);
}

Polynomial Symbols::floor_divide(const Polynomial& a, const Polynomial& b) {
  if (b.empty()) fail("it divides a whole number by 0");
  const std::optional<int64_t> number = b.as_number();
  if (!number) {
    if (const Division d = divide(a, b); d.rest.empty()) return d.quotient;
    const Interval top = range_of(a);
    return intern(SizeOp::divide, a, b,
                  top.low >= 0 && range_of(b).low >= 0 ? Interval{0, top.high}
                                                       : Interval{-kHugeSize, kHugeSize});
  }
  if (*number < 0) return floor_divide(a * -1, b * -1);
  // What is left inside has no multiple of the divisor.
  Polynomial outside, inside;
  int64_t common = *number;
  for (const auto& [monomial, coefficient] : a) {
    const int64_t whole = monomial.empty() || coefficient % *number == 0
                              ? runtime::apply(SizeOp::divide, coefficient, *number)
                              : 0;
    outside.add(monomial, whole);
    inside.add(monomial, coefficient - (whole * *number));
    if (!monomial.empty()) common = std::gcd(common, coefficient);
  }
  const int64_t rest = inside.constant_term();
  if (inside.as_number()) return outside;
  if (common > 1)
    return outside +
           floor_divide(divide(inside - rest, common).quotient + (rest / common), *number / common);
  if (const int inner = (inside - rest).as_variable();
      inner >= 0 && atoms_[inner].op == SizeOp::divide && atoms_[inner].b.as_number())
    return outside +
           floor_divide(current(atoms_[inner].a) + (atoms_[inner].b * rest), atoms_[inner].b * b);
  return outside + intern(SizeOp::divide, inside, b,
                          corners(SizeOp::divide, range_of(inside), {*number, *number}));
}

Polynomial Symbols::apply(SizeOp op, const Polynomial& a, const Polynomial& b) {
  if (op == SizeOp::add) return a + b;
  if (op == SizeOp::multiply) return a * b;
  if (op == SizeOp::divide) return floor_divide(a, b);
  if (a.as_number() && b.as_number()) return runtime::apply(op, *a.as_number(), *b.as_number());
  if (op == SizeOp::min || op == SizeOp::max) {
    if (proves_nonnegative(b - a)) return op == SizeOp::min ? a : b;
    if (proves_nonnegative(a - b)) return op == SizeOp::min ? b : a;
    return intern(op, std::max(a, b), std::min(a, b), corners(op, range_of(a), range_of(b)));
  }
  if (const int real = a.as_variable();
      op == SizeOp::to_whole && real >= 0 && atoms_[real].op == SizeOp::to_real) {
    const Polynomial whole = current(atoms_[real].a);
    if (range_of(whole).low >= 0 && require(RuleKind::at_most, whole, 1 << 24)) return whole;
  }
  return intern(op, a, b,
                op == SizeOp::to_whole ? Interval{-kHugeSize, kHugeSize} : Interval{0, UINT32_MAX});
}

Symbols::Interval Symbols::range_of(const Polynomial& p) const {
  Interval sum{0, 0};
  for (const auto& [monomial, coefficient] : p) {
    Interval product{coefficient, coefficient};
    for (const int atom : monomial)
      product = corners(SizeOp::multiply, product, atoms_[atom].range);
    // A bound that has saturated is no bound.
    sum.low = std::min(sum.low, product.low) <= -kHugeSize
                  ? -kHugeSize
                  : runtime::apply(SizeOp::add, sum.low, product.low);
    sum.high = std::max(sum.high, product.high) >= kHugeSize
                   ? kHugeSize
                   : runtime::apply(SizeOp::add, sum.high, product.high);
  }
  return sum;
}

bool Symbols::proves_nonnegative(const Polynomial& p, int effort) {
  if (range_of(p).low >= 0 || nonnegative_.contains(p)) return true;
  if (effort == 0) return false;
  for (const auto& [monomial, coefficient] : p) {
    if (monomial.size() != 1) continue;
    const Atom& atom = atoms_[monomial[0]];
    if (atom.op != (coefficient < 0 ? SizeOp::min : SizeOp::max)) continue;
    const Polynomial others = p - (Polynomial::of(monomial[0]) * coefficient);
    return proves_nonnegative(others + (current(atom.a) * coefficient), effort - 1) ||
           proves_nonnegative(others + (current(atom.b) * coefficient), effort - 1);
  }
  return false;
}

runtime::Stage Symbols::stage_of(const Polynomial& p) const {
  runtime::Stage stage = 0;
  for (const int atom : p | std::views::keys | std::views::join)
    stage = std::max(stage, atoms_[atom].stage);
  return stage;
}

int64_t Symbols::evaluate(const Polynomial& p, int64_t size) const {
  const auto value_of = [&](int index) {
    if (const auto known = values_.find({index, size}); known != values_.end())
      return known->second;
    const Atom& atom = atoms_[index];
    return values_[{index, size}] =
               atom.op == SizeOp::symbol
                   ? std::clamp(atom.typical.value_or(size), atom.range.low,
                                std::max(atom.range.low, atom.range.high))
                   : runtime::apply(atom.op, evaluate(atom.a, size), evaluate(atom.b, size));
  };
  int64_t sum = 0;
  for (const auto& [monomial, coefficient] : p) {
    int64_t product = coefficient;
    for (const int atom : monomial)
      product = runtime::apply(SizeOp::multiply, product, value_of(atom));
    sum = runtime::apply(SizeOp::add, sum, product);
  }
  return sum;
}

std::string Symbols::text(const Polynomial& p) const {
  const auto text_of = [&](int index) -> std::string {
    const Atom& atom = atoms_[index];
    const auto tight = [&](const Polynomial& q) {
      return q.as_number() || (q.as_variable() >= 0) ? text(q) : "(" + text(q) + ")";
    };
    if (atom.depth > 3 || atom.op > SizeOp::max) return "?";
    if (atom.op == SizeOp::symbol) return atom.name;
    if (atom.op == SizeOp::divide) return fmt::format("({} // {})", tight(atom.a), tight(atom.b));
    return fmt::format("{}({}, {})", atom.op == SizeOp::min ? "min" : "max", text(atom.a),
                       text(atom.b));
  };
  std::string all;
  for (const auto& [monomial, coefficient] : p | std::views::reverse) {
    std::vector<std::string> factors;
    if (monomial.empty() || std::abs(coefficient) != 1)
      factors.push_back(std::to_string(std::abs(coefficient)));
    for (const int atom : monomial | std::views::reverse) factors.push_back(text_of(atom));
    all += all.empty() ? (coefficient < 0 ? "-" : "") : coefficient < 0 ? " - " : " + ";
    all += fmt::format("{}", fmt::join(factors, " * "));
  }
  return all.empty() ? "0" : halyard::internal::printable(all);
}

void Symbols::forget() { currents_.clear(), values_.clear(); }

// The newest atom that stands alone goes, unless the others are known later than it is.
void Symbols::solve(const Polynomial& zero) {
  for (const auto& [monomial, coefficient] : zero | std::views::reverse) {
    if (monomial.size() != 1 || std::abs(coefficient) != 1) continue;
    Atom& atom = atoms_[monomial[0]];
    const Polynomial others = Polynomial::of(monomial[0]) - (zero * coefficient);
    if (atom.replacement || stage_of(others) > atom.stage ||
        std::ranges::count(others | std::views::keys | std::views::join, monomial[0]) > 0)
      continue;
    atom.replacement = others;
    // That leaves what is divided only a few values.
    if (atom.op == SizeOp::divide && atom.b.as_number() && others.as_number())
      tighten(atom.a - (others * atom.b)), tighten(((others + 1) * atom.b) - 1 - atom.a);
    return forget();
  }
}

void Symbols::tighten(const Polynomial& nonnegative) {
  const int64_t number = nonnegative.constant_term();
  const Polynomial term = nonnegative - number;
  if (term.size() != 1 || term.begin()->first.size() != 1) return;
  const int64_t coefficient = term.begin()->second,
                limit = runtime::apply(SizeOp::divide, number, std::abs(coefficient));
  Interval& range = atoms_[term.begin()->first[0]].range;
  coefficient > 0 ? range.low = std::max(range.low, -limit)
                  : range.high = std::min(range.high, limit);
  forget();
}

bool Symbols::require(RuleKind kind, const Polynomial& left, const Polynomial& right,
                      const std::string& given) {
  const bool equal = kind != RuleKind::at_most;
  Polynomial difference = right - left;
  if (difference.empty() || (equal ? zero_.contains(difference) : proves_nonnegative(difference)))
    return true;
  if (const Interval range = range_of(difference); range.high < 0 || (equal && range.low > 0))
    return false;
  Rule rule{kind, left, right, given};
  if (equal) {
    zero_.insert(difference);
    // Where batch * m is batch * n, the model means m to be n.
    const Polynomial factor =
        common_factor(left.empty() || right.empty() ? Polynomial(1) : left + (right * 3));
    const Division a = divide(left, factor), b = divide(right, factor);
    if (kind == RuleKind::equal && a.rest.empty() && b.rest.empty() &&
        !(b.quotient - a.quotient).as_number())
      rule.left = a.quotient, rule.right = b.quotient;
    difference = rule.right - rule.left;
    difference = divide(difference, common_factor(difference).begin()->second).quotient;
  }
  // That n is min(n, most), as where a table is sliced, is more plainly said as a limit.
  for (const auto& [size, other] : {std::pair(left, right), {right, left}}) {
    const int atom = other.as_variable();
    if (kind != RuleKind::equal || atom < 0 || atoms_[atom].op != SizeOp::min) continue;
    const Polynomial a = current(atoms_[atom].a), b = current(atoms_[atom].b);
    if (size == a || size == b) rule = {RuleKind::at_most, size, size == a ? b : a, given};
  }
  if (given.empty()) {
    const bool swaps = rule.left.as_number().has_value();
    rule.text = fmt::format("{}{} must be {}{}", place.empty() ? "" : "at " + place + ", ",
                            text(swaps ? rule.right : rule.left),
                            rule.kind != RuleKind::at_most ? ""
                            : swaps                        ? "at least "
                                                           : "at most ",
                            text(swaps ? rule.left : rule.right));
  }
  rules_.push_back(rule);
  if (!equal) nonnegative_.insert(difference);
  equal ? solve(difference) : tighten(difference);
  return true;
}

}  // namespace halyard::graph::internal
