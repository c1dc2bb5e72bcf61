#include "generators/internal/model/size_table.h"

#include "base/text.h"

namespace halyard::graph::internal {

using runtime::SizeId;

SizeId SizeTable::add(SizeOp op, SizeId a, SizeId b, int64_t value) {
  const auto [entry, fresh] =
      known_.try_emplace({op, a, b, value}, static_cast<SizeId>(sizes.size()));
  if (fresh) sizes.push_back({op, a, b, value});
  return entry->second;
}

SizeId SizeTable::id_of_atom(int index) {
  if (atoms_.contains(index)) return atoms_.at(index);
  const Symbols::Atom& atom = symbols_->atoms()[index];
  if (atom.op == SizeOp::symbol)
    return atoms_[index] = add(atom.op, index, 0, symbols_->evaluate(Polynomial::of(index), 64));
  const SizeId a = id_of(atom.a), b = id_of(atom.b);
  return atoms_[index] = add(atom.op, a, b);
}

SizeId SizeTable::id_of(const Polynomial& p) {
  std::optional<SizeId> sum;
  for (const auto& [monomial, coefficient] : p) {
    std::optional<SizeId> product;
    const auto times = [&](SizeId factor) {
      product = product ? add(SizeOp::multiply, *product, factor) : factor;
    };
    for (const int atom : monomial) times(id_of_atom(atom));
    if (coefficient != 1 || !product) times(add(SizeOp::constant, 0, 0, coefficient));
    sum = sum ? add(SizeOp::add, *sum, *product) : *product;
  }
  return sum ? *sum : add(SizeOp::constant, 0, 0, 0);
}

SizeId SizeTable::id_of(const Dim& dim) {
  return dim.symbolic() != nullptr ? id_of(symbols_->current(dim.symbolic()->terms))
                                   : add(SizeOp::constant, 0, 0, dim.fixed());
}

SizeId SizeTable::id_as_given(const Dim& dim) {
  return dim.symbolic() != nullptr ? id_of(dim.symbolic()->terms) : id_of(dim);
}

bool SizeTable::has(const Dim& symbol) const {
  return atoms_.contains(symbol.symbolic()->terms.as_variable());
}

void SizeTable::expect_only(const std::set<SizeId>& symbols) const {
  for (const auto& [index, id] : atoms_) {
    if (sizes[id].op == SizeOp::symbol && !symbols.contains(id))
      halyard::internal::fail("no input has {} as the size of an axis",
                              symbols_->atoms()[index].name);
  }
}

}  // namespace halyard::graph::internal
