// Fills in the runtime's table as an operator declares things.
#pragma once

#include "base/text.h"
#include "dsl/internal/ir/expressions.h"

namespace halyard::internal {

// A parsed shape.
struct Shape {
  bool has_rows = false;
  bool first_is_optional = false;
  Index extents;  // of the axes after `...`
};

class SignatureWriter {
 public:
  using Id = runtime::Id;

  SignatureWriter(runtime::Signature& signature, const std::string& name);

  template <class Item, int N>
  static Id append(runtime::List<Item, N>& list, const Item& item, std::string_view what) {
    if (list.count == N) fail("too many {}: the limit is {}", what, N);
    list[list.count] = item;
    return list.count++;
  }

  Id text(std::string_view text);
  // One after another. Returns the first.
  Id words(const std::vector<std::string>& words);
  Id constant(double value);
  // A symbol whose value is known before any shape is matched.
  Id symbol(const std::string& name, bool is_real);
  Id find_symbol(const std::string& name) const;
  // Throws unless the expression is arithmetic and logic on symbols.
  Id node(const Expr& e);

  // An integer expression in the symbols so far.
  Expr parse_size(const std::string& text) const;
  // With `new_dimensions`, it may have names that are not symbols yet.
  Shape parse_shape(const std::string& text, bool new_dimensions) const;
  // Sets a tensor's axes. Each new dimension becomes a symbol, solved for from its axis.
  void set_axes(runtime::TensorSpec& spec, const Shape& shape);

 private:
  Id add_node(runtime::Node node);
  Expr lookup(const std::string& name) const;

  runtime::Signature& signature_;
};

}  // namespace halyard::internal
