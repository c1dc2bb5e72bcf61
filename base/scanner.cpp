#include "base/scanner.h"

#include <charconv>

namespace halyard::internal {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

}  // namespace

void Scanner::skip() {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  while (!text_.empty()) {
    const char c = text_[0];
    if (c == '#') {
      advance(std::min(text_.find_first_of("\r\n"), text_.size()));
    } else if (c == '\n' || c == '\r') {
      advance(text_.starts_with("\r\n") ? 2 : 1);
      ++line_;
    } else if (c == ' ' || c == '\t') {
      advance(1);
    } else if (text_.starts_with(kNoBreakSpace)) {
      advance(kNoBreakSpace.size());
    } else {
      return;
    }
  }
}

bool Scanner::at_end() {
  skip();
  return text_.empty();
}

std::string_view Scanner::rest() {
  skip();
  return text_;
}

int Scanner::line() {
  skip();
  return line_;
}

bool Scanner::peek(std::string_view token) {
  skip();
  return text_.starts_with(token);
}

bool Scanner::accept(std::string_view token) {
  if (!peek(token)) return false;
  advance(token.size());
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) expected(quote(token));
}

void Scanner::expected(std::string_view what) {
  if (at_end()) fail("expected {}, found the end", what);
  fail("expected {}, found {}", what, quote(text_.substr(0, text_.find_first_of("\r\n"))));
}

std::optional<std::string> Scanner::name() {
  if (at_end() || !is_letter(text_[0])) return {};
  size_t n = 1;
  while (n < text_.size() && (is_letter(text_[n]) || is_digit(text_[n]))) ++n;
  std::string word(text_.substr(0, n));
  advance(n);
  return word;
}

std::optional<std::string> Scanner::string() {
  if (!peek("\"") && !peek("'")) return {};
  const size_t end = text_.find_first_of(std::string{text_[0], '\r', '\n'}, 1);
  if (end == std::string_view::npos || text_[end] != text_[0])
    expected("a closing quote on this line");
  std::string content(text_.substr(1, end - 1));
  advance(end + 1);
  return content;
}

std::optional<int> Scanner::number() {
  if (at_end() ||
      !(is_digit(text_[0]) || (text_[0] == '-' && text_.size() > 1 && is_digit(text_[1])))) {
    return {};
  }
  int value = 0;
  const auto [end, error] = std::from_chars(text_.begin(), text_.end(), value);
  if (error != std::errc()) expected("a number below 2^31");
  advance(end - text_.begin());
  return value;
}

}  // namespace halyard::internal
