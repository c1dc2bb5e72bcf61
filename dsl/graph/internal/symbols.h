// The symbols of one graph, and what its operators require of them.
//
// A size is a polynomial in atoms. An atom is a symbol, or an operation that is no sum or product.
// When an operator needs two sizes to be equal, that becomes a rule which each run checks, and one
// atom is from then on replaced by what the rule makes it. So equal sizes have equal polynomials.
#pragma once

#include <deque>
#include <set>

#include "dsl/graph/dim.h"
#include "dsl/graph/internal/polynomial.h"
#include "runtime/model/table.h"

namespace halyard::graph::internal {

using runtime::kHugeSize;
using runtime::SizeOp;

struct Scope;

class Symbols : public std::enable_shared_from_this<Symbols> {
 public:
  struct Interval {
    int64_t low, high;
  };
  struct Atom {
    SizeOp op;
    Polynomial a = {}, b = {};  // in earlier atoms, as they were then
    std::string name = {};      // of a symbol
    Interval range = {-kHugeSize, kHugeSize};
    runtime::Stage stage = 0;
    int depth = 0;
    std::optional<int64_t> typical = {};  // of a symbol, if it is not like any other axis
    std::optional<Polynomial> replacement = {};
  };
  struct Rule {
    runtime::SizeRule::Kind kind;
    Polynomial left, right;
    std::string text;
  };

  Dim add_symbol(Atom atom);
  // Sets the typical value of the symbol of this name. False if there is none.
  bool suggest(const std::string& name, int64_t value);
  Dim to_dim(const Polynomial& p);

  // With each replacement made. The other functions take polynomials that are.
  Polynomial current(const Polynomial& p);
  Polynomial apply(SizeOp op, const Polynomial& a, const Polynomial& b);
  Interval range_of(const Polynomial& p) const;
  bool proves_nonnegative(const Polynomial& p, int effort = 3);
  runtime::Stage stage_of(const Polynomial& p) const;
  // Where each symbol that has no typical value is as near to `size` as it may be.
  int64_t evaluate(const Polynomial& p, int64_t size) const;
  std::string text(const Polynomial& p) const;

  // False if it never holds.
  bool require(runtime::SizeRule::Kind kind, const Polynomial& left, const Polynomial& right,
               const std::string& text = "");

  const std::deque<Atom>& atoms() const { return atoms_; }
  const std::vector<Rule>& rules() const { return rules_; }

  std::string place;  // the node that is being read, for the rules' messages
  std::weak_ptr<Scope> scope;

 private:
  Polynomial current(int atom);
  Polynomial floor_divide(const Polynomial& a, const Polynomial& b);
  Polynomial intern(SizeOp op, const Polynomial& a, const Polynomial& b, Interval range);
  void solve(const Polynomial& zero);
  void tighten(const Polynomial& nonnegative);
  void forget();

  std::deque<Atom> atoms_;
  std::map<std::tuple<SizeOp, Polynomial, Polynomial>, int> interned_;
  std::map<int, Polynomial> currents_;
  mutable std::map<std::pair<int, int64_t>, int64_t> values_;
  std::vector<Rule> rules_;
  std::set<Polynomial> nonnegative_, zero_;
};

struct Symbolic {
  std::shared_ptr<Symbols> symbols;
  Polynomial terms;  // as they were when it was made
};

// Each makes a rule, unless that is known to hold. False if it is known not to.
bool unify(const Dim& a, const Dim& b);
bool require_at_most(const Dim& a, const Dim& b);

bool proves_at_most(const Dim& a, const Dim& b);
// Whether b always divides a, and if so the quotient.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);
// Some q and r with a = q * b + r. For numbers that are not negative, they are the usual ones.
std::pair<Dim, Dim> quotient_and_rest(const Dim& a, const Dim& b);
// For the operations that Dim lacks.
Dim apply(SizeOp op, const Dim& a, const Dim& b = 0);
// 1 or 0.
Dim is_less(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
// Whether the model itself computes it from whole numbers in tensors, so that it may well be
// negative.
bool has_any_sign(const Dim& dim);
// Its value where each symbol is about this size. It is for guesses.
int64_t typical(const Dim& dim, int64_t size = 1000);
runtime::Stage stage_of(const Dim& dim);

}  // namespace halyard::graph::internal
