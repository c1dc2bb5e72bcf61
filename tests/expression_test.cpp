// A manifest's expressions, against Python itself.
#include "generators/internal/manifest/expression.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <sstream>

#include "base/text.h"
#include "tests/support/shell.h"

namespace halyard::test::expression_test {
namespace {

using internal::Value;
using testing::HasSubstr;

std::string evaluated(const std::string& text) {
  static const internal::Scope kScope = {{"x", Value::of(Value::Kind::tensor, {2, 3, 5})},
                                         {"N", Value(int64_t{5})},
                                         {"bias", Value()}};
  try {
    return internal::Expression::parse(text).evaluate(kScope).text();
  } catch (const Error& e) {
    return std::string("error: ") + e.what();
  }
}

TEST(Expressions, MeanWhatPythonsDo) {
  for (const auto& [text, expected] : std::vector<std::pair<std::string, std::string>>{
           {"-7 // 2, -7 % 2, 7 % -2, 7 / 2, -7.5 // 2", "(-4, 1, -1, 3.5, -4.0)"},
           {"-2 ** 2, 2 ** 3 ** 2, 2 ** -1, (-2) ** 63", "(-4, 512, 0.5, -9223372036854775808)"},
           {"1 < N < 3, 3 > 2 > 1, 1 > 2 > 1 // 0", "(False, True, False)"},
           {"0 or N, N and (), not 1 == 2, 1 if N else 1 // 0", "(5, (), True, 1)"},
           {"x.shape[-1], x.shape[:-1], x.shape[::-2], x.shape[7:], x.ndim",
            "(5, (2, 3), (5, 2), (), 3)"},
           {"(N,) == x.shape[2:], [5] == x.shape[2:], (N) == 5.0", "(True, False, True)"},
           {"len(x.shape), min(x.shape), max(1, 2.5), product(x.shape), product(())",
            "(3, 2, 2.5, 30, 1)"},
           {"3 in x.shape, 'a' not in ('a',), bias is None, x is not None",
            "(True, False, True, True)"},
           {"9007199254740993 == 9007199254740992.0, 1_000 + True", "(False, 1001)"},
           {"(1 +  # a comment\n 2)", "3"}}) {
    EXPECT_EQ(evaluated(text), expected) << text;
  }
}

TEST(Expressions, RefuseWithTheCause) {
  const auto repeated = [](const std::string& text, int count) {
    std::string all;
    while (count-- > 0) all += text;
    return all;
  };
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"1 // 0", "division by zero"},
           {"1 % 0.0", "division by zero"},
           {"0 ** -1", "division by zero"},
           {"2 ** 63", "overflow"},
           {"9 ** 9 ** 9", "overflow"},
           {"9223372036854775807 + 1", "overflow"},
           {"(-2) ** 63 // -1", "overflow"},
           {"-((-2) ** 63)", "overflow"},
           {"product((2 ** 32, 2 ** 32))", "overflow"},
           {"1e308 * 10", "overflow"},
           {"99999999999999999999", "overflow"},
           {"(1,) * 10 ** 18", "at most 4096 items"},
           {"(((1,) * 99,) * 99,)", "at most 4096 items"},
           {repeated("(", 2000), "nested more than 32 deep"},
           {repeated("-", 2000) + "1", "nested more than 32 deep"},
           {repeated("not ", 500) + "1", "nested more than 32 deep"},
           {repeated("1**", 500) + "1", "nested more than 32 deep"},
           {"x.shape" + repeated("[:]", 500), "nested more than 32 deep"},
           {repeated("1+", 3000) + "1", "longer than 4096 bytes"},
           {"__import__('os').system('true')", "no function '__import__'"},
           {"x.__class__", "no attribute '__class__'"},
           {"lambda: 1", "expected a value"},
           {"[n for n in x.shape]", "expected ']'"},
           {"x.shape[3]", "has no item 3"},
           {"x.shape[1.0]", "1.0 is not an integer"},
           {"bias.shape", "None is not a tensor"},
           {"bais", "did you mean 'bias'?"},
           {"N = 5", "expected an operator"},
           {"010", "leading zero"},
           {"", "expected a value, found the end"}}) {
    EXPECT_THAT(evaluated(text), HasSubstr(message)) << text.substr(0, 50);
  }
}

std::string random_expression(std::mt19937& rng, int depth) {
  const auto pick = [&](std::initializer_list<const char*> all) {
    return all.begin()[rng() % all.size()];
  };
  if (depth == 0)
    return pick({"0", "1", "2", "3", "7", "N", "2.5", ".5", "True", "x.ndim", "x.shape[-2]"});
  const std::string form = pick({"@ + @",
                                 "@ - @",
                                 "@ * @",
                                 "@ / @",
                                 "@ // @",
                                 "@ % @",
                                 "(@) ** 2",
                                 "2 ** -N * @",
                                 "-@",
                                 "(@)",
                                 "(@)",
                                 "(@ < @ <= @)",
                                 "@ == @",
                                 "@ != @",
                                 "@ >= @",
                                 "@ and @",
                                 "@ or @",
                                 "(not @)",
                                 "(@ if @ else @)",
                                 "(@ in (@, @))",
                                 "min(@, @)",
                                 "max((@, @))",
                                 "x.shape[@]",
                                 "product(x.shape[@:@])",
                                 "len(x.shape[@::-1] + (@,))",
                                 "((@, @) < (@, @))"});
  std::string text;
  for (const char c : form)
    text += c == '@' ? random_expression(rng, static_cast<int>(rng() % depth)) : std::string(1, c);
  return text;
}

TEST(Expressions, AgreeWithPythonOnRandomOnes) {
  std::mt19937 rng(1);
  std::vector<std::string> texts(5000);
  for (std::string& text : texts) text = random_expression(rng, 4);
  const Scratch scratch;
  scratch.write("in", fmt::format("{}", fmt::join(texts, "\n")));
  scratch.write("answer.py", R"(
from math import prod as product
from types import SimpleNamespace
x, N = SimpleNamespace(shape=(2, 3, 5), ndim=3), 5
for line in open("in"):
    try:
        print(repr(eval(line)))
    except (ArithmeticError, TypeError, IndexError):
        print("error")
)");
  std::istringstream answers(scratch.run("python3 -W ignore answer.py").output);
  int errors = 0;
  for (const std::string& text : texts) {
    std::string expected, got = evaluated(text);
    ASSERT_TRUE(std::getline(answers, expected));
    errors += expected == "error" ? 1 : 0;
    // No operator here can tell one zero from the other.
    for (std::string* answer : {&expected, &got}) *answer = *answer == "-0.0" ? "0.0" : *answer;
    ASSERT_EQ(got.substr(0, got.find(':')), expected) << text << "\n" << got;
  }
  EXPECT_LT(errors, 1500);
}

}  // namespace
}  // namespace halyard::test::expression_test
