// A graph's symbolic sizes as the list that a run evaluates.
#pragma once

#include "dsl/graph/internal/symbols.h"

namespace halyard::graph::internal {

class SizeTable {
 public:
  // Without symbols, it takes only numbers.
  explicit SizeTable(Symbols* symbols = nullptr) : symbols_(symbols) {}

  runtime::SizeId id_of(const Dim& dim);
  // As it was made, whatever the rules have made of it since.
  runtime::SizeId id_as_given(const Dim& dim);
  runtime::SizeId id_of(const Polynomial& p);
  // Whether any size so far depends on this symbol.
  bool has(const Dim& symbol) const;
  // Throws if one depends on a symbol that is not among these.
  void expect_only(const std::set<runtime::SizeId>& symbols) const;

  std::vector<runtime::Size> sizes;

 private:
  runtime::SizeId id_of_atom(int index);
  runtime::SizeId add(SizeOp op, runtime::SizeId a, runtime::SizeId b, int64_t value = 0);

  Symbols* symbols_;
  std::map<int, runtime::SizeId> atoms_;
  std::map<std::tuple<SizeOp, runtime::SizeId, runtime::SizeId, int64_t>, runtime::SizeId> known_;
};

}  // namespace halyard::graph::internal
