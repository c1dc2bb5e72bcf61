// The values of a manifest's expressions, and what Python's operators do with them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace halyard::internal {

// Of one value: its items at every depth, and their characters.
constexpr size_t kMaxValueSize = 4096;

class Value {
 public:
  enum class Kind : uint8_t { none, boolean, integer, real, string, tuple, list, tensor };

  Value() = default;
  explicit Value(bool value) : kind_(Kind::boolean), integer_(value ? 1 : 0) {}
  explicit Value(int64_t value) : kind_(Kind::integer), integer_(value) {}
  // Throws unless it is finite.
  explicit Value(double value);
  explicit Value(std::string text);
  // A tuple or a list; or a tensor, of which the items are the shape.
  Value(Kind kind, std::vector<Value> items);
  static Value of(Kind kind, const std::vector<int64_t>& integers);

  Kind kind() const { return kind_; }
  bool is_integer() const { return kind_ == Kind::boolean || kind_ == Kind::integer; }
  bool is_number() const { return is_integer() || kind_ == Kind::real; }
  bool is_sequence() const { return kind_ == Kind::tuple || kind_ == Kind::list; }

  // Each throws for a value of another kind.
  int64_t integer() const;
  double number() const;
  const std::vector<Value>& items() const;
  Value shape() const;

  const std::string& string() const { return string_; }
  bool truth() const;
  // As Python prints it.
  std::string text() const;

 private:
  [[noreturn]] void is_not(const char* wanted) const;

  Kind kind_ = Kind::none;
  int64_t integer_ = 0;
  double real_ = 0;
  std::string string_;
  std::shared_ptr<const std::vector<Value>> items_;
  size_t size_ = 0;
};

// + - * / // % **
Value arithmetic(std::string_view op, const Value& a, const Value& b);
// == != < <= > >= "in" "not in" "is" "is not"
bool compare(std::string_view op, const Value& a, const Value& b);
Value item_at(const Value& sequence, const Value& index);
// A bound that is left out is None.
Value slice(const Value& sequence, const Value& start, const Value& stop, const Value& step);

const std::vector<std::string>& function_names();
Value call_function(const std::string& name, const std::vector<Value>& arguments);

}  // namespace halyard::internal
