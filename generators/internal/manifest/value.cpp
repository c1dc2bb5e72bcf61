#include "generators/internal/manifest/value.h"

#include <cmath>

#include "base/text.h"

namespace halyard::internal {
namespace {

using Kind = Value::Kind;

[[noreturn]] void overflow() { fail("overflow: integers have 64 bits"); }

int64_t times(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) overflow();
  return a;
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = times(result, base);
    if (exponent > 1) base = times(base, base);
  }
  return result;
}

// Python's quotients round down, so a remainder has the sign of the divisor.
int64_t on_integers(std::string_view op, int64_t a, int64_t b) {
  if (op == "*") return times(a, b);
  if (op == "**") return power(a, b);
  if (op == "+" || op == "-") {
    if (op == "+" ? __builtin_add_overflow(a, b, &a) : __builtin_sub_overflow(a, b, &a)) overflow();
    return a;
  }
  if (b == -1) return op == "%" ? 0 : times(a, -1);
  const bool adjusts = a % b != 0 && (a < 0) != (b < 0);
  return op == "%" ? (a % b) + (adjusts ? b : 0) : (a / b) - (adjusts ? 1 : 0);
}

double on_reals(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "/") return a / b;
  if (op == "**") {
    if (a == 0 && b < 0) fail("division by zero");
    if (a < 0 && b != std::trunc(b)) fail("{} ** {} is not a real number", a, b);
    return std::pow(a, b);
  }
  const double rest = std::fmod(a, b);
  const bool adjusts = rest != 0 && (rest < 0) != (b < 0);
  if (op == "%") return adjusts ? rest + b : rest;
  return std::round((a - rest) / b) - (adjusts ? 1 : 0);
}

Value repeated(const Value& sequence, int64_t count) {
  const std::vector<Value>& items = sequence.items();
  std::vector<Value> all;
  for (; count > 0 && !items.empty() && all.size() <= kMaxValueSize; --count)
    all.insert(all.end(), items.begin(), items.end());
  return {sequence.kind(), std::move(all)};
}

// A long double holds every integer and every real exactly.
long double exact(const Value& v) {
  return v.is_integer() ? static_cast<long double>(v.integer()) : v.number();
}

bool equal(const Value& a, const Value& b) {
  if (a.is_number() && b.is_number()) return exact(a) == exact(b);
  if (a.kind() == Kind::tensor || b.kind() == Kind::tensor) {
    if (a.kind() == Kind::none || b.kind() == Kind::none) return false;
    fail("a tensor cannot be compared: use its .shape");
  }
  if (a.kind() != b.kind()) return false;
  return a.is_sequence() ? std::ranges::equal(a.items(), b.items(), equal)
                         : a.string() == b.string();
}

bool less(const Value& a, const Value& b) {
  if (a.is_number() && b.is_number()) return exact(a) < exact(b);
  if (a.kind() == Kind::string && b.kind() == Kind::string) return a.string() < b.string();
  if (a.kind() != b.kind() || !a.is_sequence()) fail("{} and {} have no order", a.text(), b.text());
  const auto [i, j] = std::ranges::mismatch(a.items(), b.items(), equal);
  return j != b.items().end() && (i == a.items().end() || less(*i, *j));
}

bool contains(const Value& whole, const Value& part) {
  if (whole.kind() == Kind::string && part.kind() == Kind::string)
    return whole.string().find(part.string()) != std::string::npos;
  return std::ranges::any_of(whole.items(), [&](const Value& v) { return equal(v, part); });
}

}  // namespace

Value::Value(double value) : kind_(Kind::real), real_(value) {
  if (!std::isfinite(value)) fail("overflow: the result is too large for a float");
}

Value::Value(std::string text)
    : kind_(Kind::string), string_(std::move(text)), size_(string_.size()) {}

Value::Value(Kind kind, std::vector<Value> items) : kind_(kind) {
  for (const Value& item : items) size_ += 1 + item.size_;
  if (size_ > kMaxValueSize) fail("a value may have at most {} items", kMaxValueSize);
  items_ = std::make_shared<const std::vector<Value>>(std::move(items));
}

Value Value::of(Kind kind, const std::vector<int64_t>& integers) {
  return {kind, std::vector<Value>(integers.begin(), integers.end())};
}

void Value::is_not(const char* wanted) const { fail("{:.200} is not {}", text(), wanted); }

int64_t Value::integer() const {
  if (!is_integer()) is_not("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) is_not("a number");
  return is_integer() ? static_cast<double>(integer_) : real_;
}

const std::vector<Value>& Value::items() const {
  if (!is_sequence()) is_not("a tuple or a list");
  return *items_;
}

Value Value::shape() const {
  if (kind_ != Kind::tensor) is_not("a tensor");
  return {Kind::tuple, *items_};
}

bool Value::truth() const {
  if (kind_ == Kind::tensor) fail("a tensor is neither true nor false: use `is None`");
  return is_number() ? number() != 0 : size_ > 0;
}

std::string Value::text() const {
  switch (kind_) {
    case Kind::none: return "None";
    case Kind::boolean: return integer_ != 0 ? "True" : "False";
    case Kind::integer: return std::to_string(integer_);
    case Kind::string: return quote(string_);
    case Kind::tensor: return "a tensor of shape " + shape().text();
    case Kind::real: {
      const std::string digits = fmt::format("{}", real_);
      return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
    }
    default: break;
  }
  std::vector<std::string> texts;
  for (const Value& item : *items_) texts.push_back(item.text());
  if (kind_ == Kind::list) return fmt::format("[{}]", fmt::join(texts, ", "));
  return fmt::format("({}{})", fmt::join(texts, ", "), texts.size() == 1 ? "," : "");
}

Value arithmetic(std::string_view op, const Value& a, const Value& b) {
  if (op == "+" && a.is_sequence() && a.kind() == b.kind()) {
    std::vector<Value> items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return {a.kind(), std::move(items)};
  }
  if (op == "*" && a.is_sequence()) return repeated(a, b.integer());
  if (op == "*" && b.is_sequence()) return repeated(b, a.integer());
  if (!a.is_number() || !b.is_number())
    fail("cannot compute {:.200} {} {:.200}", a.text(), op, b.text());
  if ((op == "/" || op == "//" || op == "%") && b.number() == 0) fail("division by zero");
  if (!a.is_integer() || !b.is_integer() || (op == "**" && b.integer() < 0))
    return Value(on_reals(op, a.number(), b.number()));
  return op == "/" ? Value(static_cast<double>(exact(a) / exact(b)))
                   : Value(on_integers(op, a.integer(), b.integer()));
}

bool compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return contains(b, a) == (op == "in");
  if (op == "is" || op == "is not") {
    if (b.kind() != Kind::none && b.kind() != Kind::boolean)
      fail("`is` is for None, True and False");
    return (a.kind() == b.kind() && equal(a, b)) == (op == "is");
  }
  if (op == "<" || op == ">=") return less(a, b) == (op == "<");
  return less(b, a) == (op == ">");
}

Value item_at(const Value& sequence, const Value& index) {
  const int64_t count = std::ssize(sequence.items()), i = index.integer();
  if (i < -count || i >= count) fail("{:.200} has no item {}", sequence.text(), i);
  return sequence.items()[i < 0 ? i + count : i];
}

Value slice(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  const int64_t count = std::ssize(sequence.items());
  const int64_t by =
      step.kind() == Kind::none ? 1 : std::clamp(step.integer(), -count - 1, count + 1);
  if (by == 0) fail("a slice cannot have a step of 0");
  const int64_t low = by > 0 ? 0 : -1, high = low + count;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (given.kind() == Kind::none) return fallback;
    return std::clamp(given.integer() + (given.integer() < 0 ? count : 0), low, high);
  };
  const int64_t end = bound(stop, by > 0 ? high : low);
  std::vector<Value> items;
  for (int64_t i = bound(start, by > 0 ? low : high); by > 0 ? i < end : i > end; i += by)
    items.push_back(sequence.items()[i]);
  return {sequence.kind(), std::move(items)};
}

const std::vector<std::string>& function_names() {
  static const std::vector<std::string> kNames = {"len", "min", "max", "product"};
  return kNames;
}

Value call_function(const std::string& name, const std::vector<Value>& arguments) {
  const bool picks = name == "min" || name == "max";
  if (arguments.empty() || (!picks && arguments.size() > 1))
    fail("{}() takes {}, and was given {}", name, picks ? "some" : "one argument",
         arguments.size());
  const std::vector<Value>& items = arguments.size() > 1 ? arguments : arguments[0].items();
  if (name == "len") return Value(int64_t{std::ssize(items)});
  if (picks) {
    if (items.empty()) fail("{}() of nothing", name);
    return name == "min" ? *std::ranges::min_element(items, less)
                         : *std::ranges::max_element(items, less);
  }
  Value result(int64_t{1});
  for (const Value& item : items) result = arithmetic("*", result, item);
  return result;
}

}  // namespace halyard::internal
