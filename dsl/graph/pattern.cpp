#include "dsl/graph/pattern.h"

#include "base/text.h"
#include "dsl/graph/internal/attempt.h"

namespace halyard::graph::internal {
namespace {

std::vector<void (*)(graph::PatternTable&)>& pattern_functions() {
  static std::vector<void (*)(graph::PatternTable&)> functions;
  return functions;
}

}  // namespace

bool register_patterns(void (*add)(graph::PatternTable&)) noexcept {
  pattern_functions().push_back(add);
  return true;
}

}  // namespace halyard::graph::internal

namespace halyard::graph {

using internal::fail;
using internal::quote;

Pattern Pattern::as(const std::string& title) const {
  return {.form = Form::either, .parts = {*this}, .name = title};
}

Pattern any(const std::string& name) { return {.form = Pattern::Form::any, .name = name}; }

Pattern scalar(const std::string& name) { return {.form = Pattern::Form::scalar, .name = name}; }

Pattern scalar(double number) { return {.form = Pattern::Form::scalar, .number = number}; }

Pattern is(const std::string& kind, const std::vector<Pattern>& inputs) {
  return {Pattern::Form::node, kind, inputs};
}

Pattern is(const std::string& kind) { return {Pattern::Form::node, kind}; }

Pattern view_of(const Pattern& whole) { return {.form = Pattern::Form::view, .parts = {whole}}; }

Pattern either(const std::vector<Pattern>& choices) {
  return {.form = Pattern::Form::either, .parts = choices};
}

Pattern maybe(const std::string& kind, const Pattern& first, const std::vector<Pattern>& others) {
  std::vector<Pattern> inputs = {first};
  inputs.insert(inputs.end(), others.begin(), others.end());
  return either({is(kind, inputs), first});
}

bool Match::has(const std::string& name) const { return attempt_.named.contains(name); }

Value Match::operator[](const std::string& name) const {
  if (!has(name)) fail("the match has nothing named {}", quote(name));
  return attempt_.named.at(name);
}

Value Match::result() const { return attempt_.result; }

bool Match::is_port(const Value& value) const { return attempt_.ports->contains(&value.node()); }

void Match::require(bool condition, const std::string& reason) {
  if (!condition) throw Error(reason);
  ++attempt_.passed;
}

void Match::assume(bool condition) {
  if (!condition) throw internal::Attempt::Dropped();
}

void Match::call(const std::string& name, const std::map<std::string, Value>& tensors,
                 const Attributes& params) {
  internal::add_call(*this,
                     internal::Kernel::find(name, [&] { return internal::find_operator(name); }),
                     tensors, params);
}

Value Match::temporary(DType dtype, const Dims& shape) {
  return internal::add_node({internal::kTemporary, dtype, shape});
}

void Match::store(const Value& part, const Value& value) {
  if (!attempt_.nodes.contains(&part.node())) fail("only a matched node can be stored to");
  if (value.dtype() != part.dtype() || value.dims() != part.dims())
    fail("{} cannot be stored to {}", internal::type_text(value), internal::type_text(part));
  attempt_.calls.push_back({nullptr, {{"x", value}}, {{"y", part}}});
}

const PatternTable& PatternTable::registered() {
  static const PatternTable table = [] {
    PatternTable all;
    for (const auto add : internal::pattern_functions()) add(all);
    return all;
  }();
  return table;
}

void PatternTable::add(const std::string& name, const Pattern& pattern,
                       std::function<void(Match&)> check) {
  const size_t dot = name.find('.');
  if (dot == std::string::npos)
    fail("the pattern {} must start with a back end and a dot", quote(name));
  internal::check_name("back end", name.substr(0, dot));
  if (internal::index_of(entries_, name) >= 0) fail("two patterns are named {}", quote(name));
  if (!check) fail("the pattern {} has no check", quote(name));
  entries_.push_back({name, pattern, std::move(check)});
}

}  // namespace halyard::graph
