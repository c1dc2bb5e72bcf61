// Prints a nest.
#include "base/text.h"
#include "dsl/internal/ir/extents.h"
#include "dsl/internal/ir/nest.h"
#include "dsl/internal/ir/sizes.h"

namespace halyard::internal {
namespace {

class Tree {
 public:
  explicit Tree(const Nest& nest) : nest_(nest) {
    Extents extents(nest);
    for (const Stage& stage : nest.stages) sizes_[stage.name] = extents.of_loops(stage);
    for (const Stage& stage : nest.stages) {
      if (!stage.at && !stage.with) print(stage, 0, 0);
    }
  }

  std::string text;

 private:
  void line(int indent, const std::string& content) {
    text += fmt::format("{}{:{}}{}", text.empty() ? "" : "\n", "", 2 * indent, content);
  }

  std::string body(const Stage& stage) const {
    if (stage.kind == Stage::Kind::halide) return stage.name + " = <Halide>";
    std::vector<std::string> targets;
    for (const Write& write : stage.writes) {
      std::vector<std::string> index;
      std::ranges::transform(write.index, std::back_inserter(index),
                             [](const Expr& e) -> std::string {
                               const std::vector<Read> reads = reads_in(e);
                               constexpr size_t kLongest = 40;
                               if (!reads.empty()) return reads[0].name + "[...]";
                               return to_text(e).size() <= kLongest ? to_text(e) : "...";
                             });
      const std::string& name =
          stage.tensor >= 0 ? nest_.definition->operands[stage.tensor].name : stage.name;
      targets.push_back(fmt::format("{}[{}]", name, fmt::join(index, ", ")));
    }
    const char* sign = stage.kind == Stage::Kind::sum       ? "+="
                       : stage.kind == Stage::Kind::maximum ? "max="
                       : stage.kind == Stage::Kind::minimum ? "min="
                       : stage.is_scan()                    ? "scan="
                       : stage.reducer                      ? "reduce="
                       : stage.kind == Stage::Kind::fold    ? "fold="
                                                            : "=";
    if (stage.tensor < 0) targets.resize(1);
    return fmt::format("{} {} ...", fmt::join(targets, ", "), sign);
  }

  void print(const Stage& stage, size_t depth, int indent) {
    if (depth == stage.levels.size()) return line(indent, body(stage));

    const Level& level = stage.levels[depth];
    const Place here{stage.name, level.name};
    line(indent, fmt::format("for {} in {}({}):", here.text(),
                             stage.tensorized == level.name      ? "tensorized"
                             : level.kind == Level::Kind::serial ? "range"
                                                                 : name_of(level.kind),
                             size_text(simplified(sizes_[stage.name][level.name]))));
    for (const Stage* producer : nest_.producers_at(here)) print(*producer, 0, indent + 1);
    print(stage, depth + 1, indent + 1);
    for (const Stage& other : nest_.stages) {
      if (other.with == here) print(other, depth + 1, indent + 1);
    }
  }

  const Nest& nest_;
  std::map<std::string, std::map<std::string, Expr>> sizes_;
};

}  // namespace

std::string print_tree(const Nest& nest) { return Tree(nest).text; }

}  // namespace halyard::internal
