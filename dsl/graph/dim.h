// Sizes that may depend on a graph's inputs. See docs/graphs.md.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace halyard::graph::internal {
struct Symbolic;
}

namespace halyard::graph {

using Shape = std::vector<int64_t>;

// A whole number, or an expression in the symbols of one graph. Division rounds down.
class Dim {
 public:
  Dim(int64_t number = 0) : number_(number) {}
  // These two are internal.
  explicit Dim(std::shared_ptr<const internal::Symbolic> symbolic)
      : symbolic_(std::move(symbolic)) {}
  const internal::Symbolic* symbolic() const { return symbolic_.get(); }

  // Its value, if that is the same in every run.
  std::optional<int64_t> known() const { return symbolic_ ? find_value() : number_; }
  // The same, or else it throws.
  int64_t fixed() const;
  // Bounds on it, which need not be tight.
  int64_t lowest() const;
  int64_t highest() const;
  // "past + 1"
  std::string text() const;

  // Whether they are known to be equal in every run.
  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim operator%(const Dim& a, const Dim& b) { return a - (a / b * b); }
  friend Dim operator-(const Dim& a) { return 0 - a; }
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);
  Dim& operator+=(const Dim& other) { return *this = *this + other; }
  Dim& operator*=(const Dim& other) { return *this = *this * other; }

 private:
  std::optional<int64_t> find_value() const;

  int64_t number_ = 0;
  std::shared_ptr<const internal::Symbolic> symbolic_;
};

// A shape whose sizes may be symbolic.
struct Dims : std::vector<Dim> {
  using vector::vector;
  Dims(const Shape& shape) : vector(shape.begin(), shape.end()) {}

  bool is_fixed() const;
  // Throws unless it is.
  Shape fixed() const;
};

}  // namespace halyard::graph
