// The arguments of directives.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

namespace halyard {

namespace internal {
class Log;
}

// A factor or a width. It remembers how it was made, so that a schedule prints as `4 * lanes`.
class Size {
 public:
  Size(int value) : value_(value), text_(std::to_string(value)) {}
  int value() const { return value_; }
  const std::string& text() const { return text_; }

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator/(const Size& a, const Size& b);

 private:
  friend class internal::Log;
  Size(int64_t value, std::string text);

  int value_;
  std::string text_;
};

// A loop ("rotate.head"), a stage or a tensor, by name.
class Name {
 public:
  Name(std::string text) : text_(std::move(text)) {}
  Name(const char* text) : text_(text) {}
  // Of a loop: its name without its stage's.
  std::string own_name() const { return text_.substr(text_.rfind('.') + 1); }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

// The two loops that a split makes.
struct Split {
  Name outer, inner;
};

}  // namespace halyard
