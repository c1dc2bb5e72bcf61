// The order in which a nest reduces, which is all that a schedule can change of a result.
#include <ranges>
#include <sstream>

#include "base/text.h"
#include "dsl/internal/ir/nest.h"

namespace halyard::internal {
namespace {

bool is_in_sequence(const Level& level) {
  return level.kind == Level::Kind::serial || level.kind == Level::Kind::unrolled;
}

void print_order(std::ostream& out, const Stage& stage) {
  out << stage.name;
  for (const Axis& axis : stage.reductions) out << ' ' << axis.name << '<' << axis.extent;
  std::vector<Level> levels;
  std::ranges::copy_if(stage.levels, std::back_inserter(levels), &Level::reduces);
  // A split whose two loops run in sequence, the inner inside the outer, changes nothing.
  for (const Transform& t : stage.transforms | std::views::reverse) {
    if (!t.reduces) continue;
    const int outer = index_of(levels, t.outer);
    if (t.is_split && outer >= 0 && index_of(levels, t.inner) == outer + 1 &&
        is_in_sequence(levels[outer]) && is_in_sequence(levels[outer + 1])) {
      levels.erase(levels.begin() + outer);
      levels[outer].name = t.whole;
    } else {
      out << ' ' << t.whole << '=' << t.outer << '*' << t.factor << '+' << t.inner;
    }
  }
  for (const Level& level : levels) {
    out << ' ' << level.name;
    if (!is_in_sequence(level)) out << ':' << name_of(level.kind) << '<' << level.extent;
  }
  out << (stage.tensorized ? " tensorized\n" : "\n");
}

}  // namespace

std::string order_of_terms(const Nest& nest) {
  std::ostringstream out;
  // Either may make another algorithm of it.
  out << nest.definition->variant.falls_back;
  for (const auto& [name, size] : nest.definition->variant.sizes) out << ' ' << name << '=' << size;
  for (const Stage& stage : nest.stages) {
    if (stage.reduces()) print_order(out, stage);
  }
  return out.str();
}

}  // namespace halyard::internal
