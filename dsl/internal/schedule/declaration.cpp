#include "dsl/internal/schedule/declaration.h"

#include "base/text.h"

namespace halyard::internal {
namespace {

std::vector<Declaration>& table() {
  static std::vector<Declaration> all;
  return all;
}

}  // namespace

bool Declaration::takes(const Directive& directive) const {
  const auto count = [&](Kind kind) {
    return std::ranges::count(parameters, kind, &Parameter::kind);
  };
  const auto names = std::ssize(directive.names), sizes = std::ssize(directive.sizes);
  return (count(Kind::loops) > 0 ? names > count(Kind::name) : names == count(Kind::name)) &&
         sizes >= count(Kind::size) && sizes <= count(Kind::size) + count(Kind::optional_size);
}

std::string Declaration::usage() const {
  std::string text;
  for (const auto& [word, kind] : parameters) {
    const std::string item =
        (text.empty() ? "" : ", ") + (kind == Kind::loops ? "loop, ..." : word);
    text += kind == Kind::optional_size ? "[" + item + "]" : item;
  }
  return fmt::format("{}({})", name, text);
}

const std::vector<Declaration>& declarations() { return table(); }

Places Declare::Arguments::operator()(Tag<Places>) {
  Places loops;
  while (names < directive.names.size()) loops.push_back((*this)(Tag<Place>{}));
  return loops;
}

std::optional<int> Declare::Arguments::operator()(Tag<std::optional<int>>) {
  return sizes < directive.sizes.size() ? std::optional((*this)(Tag<int>{})) : std::nullopt;
}

std::vector<std::string> Declare::texts(const Places& loops) {
  std::vector<std::string> names;
  for (const Place& loop : loops) names.push_back(loop.text());
  return names;
}

void Declare::add(Declaration declaration, std::string_view parameters) {
  for (Declaration::Parameter& parameter : declaration.parameters) {
    const size_t end = std::min(parameters.find(','), parameters.size());
    parameter.name = trimmed(parameters.substr(0, end));
    parameters.remove_prefix(std::min(end + 1, parameters.size()));
  }
  table().push_back(std::move(declaration));
}

}  // namespace halyard::internal
