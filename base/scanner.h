// The tokens that shapes, schedule files and manifests share, and the integer arithmetic of sizes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"

namespace halyard::internal {

// Skips white space and `#` comments between tokens.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool at_end();
  bool peek(std::string_view token);
  bool accept(std::string_view token);
  void expect(std::string_view token);
  std::optional<std::string> name();
  std::optional<std::string> string();
  std::optional<int> number();
  // For a token of another kind: what is left, from the next one on.
  std::string_view rest();
  void advance(size_t count) { text_.remove_prefix(count); }

  [[noreturn]] void expected(std::string_view what);
  // Of the next token, from 1.
  int line();

  // Sums and products of numbers, names and brackets. `lookup` gives the value of a name.
  template <class T, class Lookup>
  T arithmetic(const Lookup& lookup, int depth = 0) {
    constexpr int kMaxDepth = 16;
    constexpr int kMaxTerms = 16;
    if (depth > kMaxDepth) fail("brackets are nested more than {} deep", kMaxDepth);
    int terms = 0;
    const auto atom = [&]() -> T {
      if (++terms > kMaxTerms) fail("an expression has more than {} terms", kMaxTerms);
      if (const auto value = number()) return T(*value);
      if (const auto word = name()) return lookup(*word);
      if (!accept("(")) expected("a number or a name");
      T inner = arithmetic<T>(lookup, depth + 1);
      expect(")");
      return inner;
    };
    const auto product = [&] {
      for (T value = atom();;) {
        if (accept("*")) {
          value = value * atom();
        } else if (accept("//") || accept("/")) {
          value = value / atom();
        } else {
          return value;
        }
      }
    };
    for (T value = product();;) {
      if (accept("+")) {
        value = value + product();
      } else if (accept("-")) {
        value = value - product();
      } else {
        return value;
      }
    }
  }

 private:
  void skip();

  std::string_view text_;
  int line_ = 1;
};

}  // namespace halyard::internal
