// Parses an expression. Each function is a level of Python's grammar, from the loosest down.
#include <charconv>

#include "base/scanner.h"
#include "generators/internal/manifest/expression.h"

namespace halyard::internal {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

template <class... Operands>
Expression node(Expression::Kind kind, std::vector<std::string> words, Operands... operands) {
  Expression made{kind, std::move(words)};
  (made.operands.push_back(std::move(operands)), ...);
  return made;
}

Expression constant(Value value) { return {Expression::Kind::constant, {}, {}, std::move(value)}; }

class Parser {
  using Kind = Expression::Kind;

 public:
  explicit Parser(std::string_view text) : scanner_(text) {}

  Expression whole() {
    Expression result = tuple_or_item("");
    if (!scanner_.at_end()) scanner_.expected("an operator");
    return result;
  }

 private:
  using Rule = Expression (Parser::*)();

  void descend() {
    if (++depth_ > kMaxExpressionDepth) fail("it is nested more than {} deep", kMaxExpressionDepth);
  }

  Expression nested(Rule rule) {
    descend();
    Expression result = (this->*rule)();
    --depth_;
    return result;
  }

  // Signs, or whole words.
  bool accept(std::string_view token) {
    if (token[0] < 'a' || token[0] > 'z') return scanner_.accept(token);
    Scanner ahead = scanner_;
    for (Scanner wanted(token); !wanted.at_end();) {
      if (ahead.name() != wanted.name()) return false;
    }
    scanner_ = ahead;
    return true;
  }

  Expression chain(Kind kind, Words operators, Rule next) {
    Expression result = node(kind, {}, (this->*next)());
    for (;;) {
      const auto* op = std::ranges::find_if(operators, [&](auto token) { return accept(token); });
      if (op == operators.end()) break;
      result.words.emplace_back(*op);
      result.operands.push_back((this->*next)());
    }
    return result.words.empty() ? std::move(result.operands[0]) : std::move(result);
  }

  Expression conditional() {
    Expression then = chain(Kind::logic, {"or"}, &Parser::conjunction);
    if (!accept("if")) return then;
    Expression condition = chain(Kind::logic, {"or"}, &Parser::conjunction);
    if (!accept("else")) scanner_.expected("'else'");
    return node(Kind::conditional, {}, std::move(then), std::move(condition), item());
  }

  Expression item() { return nested(&Parser::conditional); }

  Expression conjunction() { return chain(Kind::logic, {"and"}, &Parser::negation); }

  Expression negation() {
    if (accept("not")) return node(Kind::unary, {"not"}, nested(&Parser::negation));
    return chain(Kind::comparison,
                 {"==", "!=", "<=", ">=", "<", ">", "in", "not in", "is not", "is"}, &Parser::sum);
  }

  Expression sum() { return chain(Kind::arithmetic, {"+", "-"}, &Parser::term); }

  Expression term() { return chain(Kind::arithmetic, {"*", "//", "/", "%"}, &Parser::factor); }

  Expression factor() {
    for (const char* sign : {"-", "+"}) {
      if (accept(sign)) return node(Kind::unary, {sign}, nested(&Parser::factor));
    }
    Expression base = primary();
    if (!accept("**")) return base;
    return node(Kind::arithmetic, {"**"}, std::move(base), nested(&Parser::factor));
  }

  Expression primary() {
    const int depth = depth_;
    Expression result = atom();
    for (; scanner_.peek(".") || scanner_.peek("["); descend()) {
      if (accept("[")) {
        result = subscript(std::move(result));
        scanner_.expect("]");
        continue;
      }
      accept(".");
      const std::string name = scanner_.name().value_or("");
      if (name != "shape" && name != "ndim")
        throw Error(unknown("attribute", name, {"shape", "ndim"}));
      result = node(Kind::attribute, {name}, std::move(result));
    }
    depth_ = depth;
    return result;
  }

  Expression subscript(Expression sequence) {
    const auto bound = [&] {
      return scanner_.peek(":") || scanner_.peek("]") ? Expression{} : item();
    };
    Expression start = scanner_.peek(":") ? Expression{} : item();
    if (!accept(":")) return node(Kind::index, {}, std::move(sequence), std::move(start));
    Expression stop = bound();
    return node(Kind::slice, {}, std::move(sequence), std::move(start), std::move(stop),
                accept(":") ? bound() : Expression{});
  }

  // Up to a closing bracket, which it takes, or else up to the end.
  std::vector<Expression> items(std::string_view close, bool* has_comma = nullptr) {
    std::vector<Expression> all;
    while (close.empty() ? all.empty() || !scanner_.at_end() : !scanner_.peek(close)) {
      all.push_back(item());
      if (!accept(",")) break;
      if (has_comma != nullptr) *has_comma = true;
    }
    scanner_.expect(close);
    return all;
  }

  Expression tuple_or_item(std::string_view close) {
    bool has_comma = false;
    std::vector<Expression> all = items(close, &has_comma);
    if (all.size() == 1 && !has_comma) return std::move(all[0]);
    return {Kind::sequence, {}, std::move(all), Value(Value::Kind::tuple, {})};
  }

  Expression atom() {
    if (accept("(")) return tuple_or_item(")");
    if (accept("[")) return {Kind::sequence, {}, items("]"), Value(Value::Kind::list, {})};
    if (accept("...")) return {Kind::ellipsis};
    if (auto text = scanner_.string()) {
      if (text->find('\\') != std::string::npos) fail("a string cannot have a backslash");
      return constant(Value(*std::move(text)));
    }
    const std::string_view rest = scanner_.rest();
    if (const size_t i = rest.starts_with('.') ? 1 : 0; i < rest.size() && is_digit(rest[i]))
      return constant(number(rest));

    Scanner before = scanner_;
    const std::string name = scanner_.name().value_or("");
    if (name == "True" || name == "False") return constant(Value(name == "True"));
    if (name == "None") return {};
    for (const char* word : {"", "and", "or", "not", "in", "is", "if", "else", "for", "lambda"}) {
      if (name == word) before.expected("a value");
    }
    if (!accept("(")) return {Kind::name, {name}};
    if (std::ranges::count(function_names(), name) == 0)
      throw Error(unknown("function", name, function_names()));
    return {Kind::call, {name}, items(")")};
  }

  Value number(std::string_view rest) {
    std::string digits;
    size_t at = 0;
    const auto has = [&](size_t i, std::string_view any) {
      return i < rest.size() && any.find(rest[i]) != std::string_view::npos;
    };
    constexpr std::string_view kDigits = "0123456789";
    const auto take_digits = [&] {
      for (; has(at, kDigits); ++at) {
        digits += rest[at];
        if (has(at + 1, "_") && has(at + 2, kDigits)) ++at;
      }
    };
    take_digits();
    const size_t whole = digits.size();
    if (has(at, ".")) digits += rest[at++], take_digits();
    if (const size_t mark = has(at + 1, "+-") ? 2 : 1; has(at, "eE") && has(at + mark, kDigits)) {
      digits += rest.substr(at, mark);
      at += mark;
      take_digits();
    }
    scanner_.advance(at);
    const auto read = [&](auto value) {
      if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc())
        fail("overflow: {} is out of range", quote(digits));
      return Value(value);
    };
    if (digits.size() > whole) return read(0.0);
    Value value = read(int64_t{0});
    if (digits[0] == '0' && value.truth()) fail("{} has a leading zero", quote(digits));
    return value;
  }

  Scanner scanner_;
  int depth_ = 0;
};

}  // namespace

Expression Expression::parse(std::string_view text) {
  if (text.size() > kMaxExpressionBytes) fail("it is longer than {} bytes", kMaxExpressionBytes);
  return Parser(text).whole();
}

}  // namespace halyard::internal
