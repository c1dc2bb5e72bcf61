#include "dsl/graph/internal/operation.h"

#include <cmath>
#include <ranges>

#include "base/numbers.h"
#include "base/text.h"

namespace halyard::graph::internal {
namespace {

// No list of sizes is longer than the outputs of a split.
constexpr int64_t kLongestList = 1 << 16;

std::vector<void (*)(Definitions&)>& registered() {
  static std::vector<void (*)(Definitions&)> functions;
  return functions;
}

const Definitions& definitions() {
  static const Definitions all = [] {
    Definitions table;
    for (const auto add : registered()) add(table);
    return table;
  }();
  return all;
}

// Sums of two stay in range, and it is still past the end of any axis.
Shape whole_numbers(const std::string& name, const std::vector<double>& numbers) {
  Shape result;
  for (const double number : numbers) {
    if (number != std::trunc(number)) fail("{} has {}, expected a whole number", name, number);
    result.push_back(static_cast<int64_t>(std::clamp(number, -0x1p53, 0x1p53)));
  }
  return result;
}

}  // namespace

bool register_definitions(void (*add)(Definitions&)) noexcept {
  registered().push_back(add);
  return true;
}

bool is_defined(const std::string& kind) { return definitions().contains(kind); }

std::vector<Value> Operation::expand(const std::string& kind) {
  if (!is_defined(kind)) throw Unsupported("this operator");
  const SameOrigin origin;
  const Value first = definitions().at(kind)(*this);
  more.insert(more.begin(), first);
  for (const auto& attribute : attributes_) {
    if (!asked_.contains(attribute.first))
      throw Unsupported("the attribute " + quote(attribute.first));
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (has(i) && !read_.contains(i)) throw Unsupported(fmt::format("input {}", i));
  }
  return more;
}

Value Operation::operator[](size_t input) {
  if (!has(input)) fail("input {} is missing", input);
  read_.insert(input);
  return *inputs_[input];
}

std::vector<Value> Operation::all_inputs() {
  std::vector<Value> all = {(*this)[0]};
  while (all.size() < inputs_.size()) all.push_back((*this)[all.size()]);
  return all;
}

const graph::Attribute& Operation::find(const std::string& name) {
  if (!has(name)) fail("{} is missing", name);
  asked_.insert(name);
  return attributes_.at(name);
}

double Operation::real(const std::string& name, std::optional<double> fallback) {
  if (fallback && !has(name)) return *fallback;
  if (find(name).numbers.size() != 1) fail("{} must be a number", name);
  return find(name).numbers[0];
}

int64_t Operation::integer(const std::string& name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? *fallback : whole_numbers(name, {real(name)})[0];
}

std::vector<double> Operation::reals(const std::string& name) {
  if (find(name).text || find(name).tensor) fail("{} must be a list of numbers", name);
  return find(name).numbers;
}

Shape Operation::integers(const std::string& name, const std::optional<Shape>& fallback) {
  return fallback && !has(name) ? *fallback : whole_numbers(name, reals(name));
}

Shape Operation::integers(const std::string& name, size_t input,
                          const std::optional<Shape>& fallback) {
  if (!has(input)) return integers(name, fallback);
  const Value list = (*this)[input];
  if (const auto known = is_integer(list.dtype()) ? known_sizes(list) : std::nullopt;
      known && known->is_fixed())
    return whole_numbers(name, sizes_value(list.dims(), *known).numbers());
  if (!list.is_constant()) fail("{} depends on the graph's inputs, and must be constant", name);
  if (list.count() > kLongestList) fail("{} has {} elements", name, list.count());
  return whole_numbers(name, list.numbers());
}

Dims Operation::sizes(const std::string& name, size_t input, const std::optional<Dims>& fallback) {
  if (!has(input) && !has(name) && fallback) return *fallback;
  if (!has(input) || (*this)[input].is_constant()) return integers(name, input);
  Dims list = within(name, [&] { return read_sizes((*this)[input]); });
  for (Dim& size : list) {
    if (size.known()) size = whole_numbers(name, {static_cast<double>(size.fixed())})[0];
  }
  return list;
}

std::vector<std::string> Operation::words(const std::string& name) {
  std::vector<std::string> all;
  const std::string list = text(name, "");
  for (const auto word : std::views::split(list, ',')) all.emplace_back(word.begin(), word.end());
  return all;
}

Shape Operation::exact_integers(const std::string& name) {
  return find(name).integers.empty() ? integers(name) : find(name).integers;
}

std::string Operation::text(const std::string& name, const std::string& fallback) {
  if (has(name) && !find(name).text) fail("{} must be text", name);
  return has(name) ? *find(name).text : fallback;
}

Value Operation::tensor(const std::string& name) {
  if (!find(name).tensor) fail("{} must be a tensor", name);
  return *find(name).tensor;
}

void Operation::expect(const std::string& name, int64_t value) {
  if (integer(name, value) != value) throw Unsupported(fmt::format("{}={}", name, integer(name)));
}

}  // namespace halyard::graph::internal

namespace halyard::graph {

Value compute(const std::string& kind, const std::vector<Value>& inputs,
              const Attributes& attributes) {
  return internal::within(kind, [&] {
    return internal::Operation({inputs.begin(), inputs.end()}, attributes).expand(kind)[0];
  });
}

}  // namespace halyard::graph
