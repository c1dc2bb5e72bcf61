// One kernel serves in place and out of place, so every read of an input must come before the store
// that may overwrite it. A read and a store run in some loops together. The read is safe if it
// comes first in their body, and if the element that it reads is stored in the same iteration of
// them.
#include "base/text.h"
#include "dsl/internal/ir/nest.h"
#include "dsl/internal/schedule/checks.h"

namespace halyard::internal {
namespace {

struct InputRead {
  const Stage* top;     // the outermost stage that it runs inside
  const Stage* reader;  // the stage that makes it
  Read read;            // in terms of the loops of `top`
};

class InPlace {
 public:
  explicit InPlace(const Nest& nest) : nest_(nest) {
    for (const Stage& top : nest.stages) {
      if (!top.at) collect(top, top, {});
    }
  }

  void check(const Stage& store, const std::string& input) const {
    for (const InputRead& r : reads_) {
      if (r.read.name != input) continue;
      // Stages that store to one tensor store to different elements, but one with a condition also
      // looks at elements that it leaves to the others.
      const Stage& top = *r.top;
      const bool looks = top.condition.defined() &&
                         (r.reader != &top || index_of(reads_in(top.condition), input) >= 0);
      if (&top != &store && top.tensor == store.tensor && !looks && owns(top, r.read, nullptr))
        continue;

      const std::vector<Place> common = common_loops(*r.reader, store);
      if (!comes_first(r, store, common)) {
        fail(
            "in place, {} could read {} after {} has overwritten it: compute what it reads at a "
            "loop "
            "that both are in, or before them",
            r.reader->name, input, store.name);
      }
      std::set<std::string> moving;
      for (const Place& loop : common) {
        const Level& level = store.levels[nest_.depth(loop)];
        moving.insert(level.origins.begin(), level.origins.end());
        const Level& theirs = r.top->levels[nest_.depth(loop)];
        if (!owns(store, r.read, &moving) || !same_value(level.extent, theirs.extent) ||
            level.origins != theirs.origins) {
          fail(
              "in place, {} would read elements of {} that {} overwrites in another iteration of "
              "{}: "
              "compute it outside that loop",
              r.reader->name, input, store.name, loop.text());
        }
      }
    }
  }

 private:
  // Follows reads down through the stages that are computed inside `top`.
  void collect(const Stage& top, const Stage& stage, std::map<std::string, Expr> loops) {
    for (const std::string& input : stage.inputs) reads_.push_back({&top, &stage, {input, {}}});
    if (&stage != &top) {
      for (const Axis& axis : stage.reductions)
        loops[axis.name] = loop_variable(stage.name + "." + axis.name);
      if (stage.is_scan()) loops[stage.scanned] = loop_variable(stage.name + "." + stage.scanned);
    }
    for (Read read : stage.reads()) {
      for (Expr& e : read.index) e = substitute_loops(loops, e);
      if (nest_.definition->readable(read.name) >= 0) {
        reads_.push_back({&top, &stage, read});
      } else if (const Stage& producer = nest_.stage(read.name); producer.at) {
        collect(top, producer, producer.axes_at(read.index));
      }
    }
  }

  std::vector<Place> common_loops(const Stage& a, const Stage& b) const {
    std::vector<Place> loops = nest_.loops_around(a);
    loops.erase(std::ranges::mismatch(loops, nest_.loops_around(b)).in1, loops.end());
    return loops;
  }

  bool comes_first(const InputRead& r, const Stage& store, const std::vector<Place>& common) const {
    if (r.reader == &store) return true;
    if (common.empty()) {
      return std::ranges::any_of(nest_.group(store),
                                 [&](const Stage* s) { return nest_.depends_on(*s, *r.top); });
    }
    for (const Stage* s = r.reader; s->at; s = &nest_.stage(s->at->stage)) {
      if (nest_.canonical(*s->at) == common.back()) return true;
    }
    return false;
  }

  // Whether the read matches one of the store's writes on each axis that these loops move along;
  // null means on every axis.
  static bool owns(const Stage& store, const Read& read, const std::set<std::string>* loops) {
    const auto moves = [&](size_t axis) {
      return loops == nullptr || std::ranges::any_of(store.writes, [&](const Write& w) {
               return std::ranges::any_of(loops_in(w.index[axis]),
                                          [&](const auto& l) { return loops->contains(l); });
             });
    };
    return std::ranges::any_of(store.writes, [&](const Write& write) {
      for (size_t axis = 0; axis < write.index.size(); ++axis) {
        if (moves(axis) && !same_value(write.index[axis], read.index[axis])) return false;
      }
      return true;
    });
  }

  const Nest& nest_;
  std::vector<InputRead> reads_;
};

}  // namespace

void check_in_place(const Nest& nest) {
  for (const Stage& stage : nest.stages) {
    const int input = stage.tensor >= 0 ? nest.definition->aliased_input(stage.tensor) : -1;
    if (input >= 0) InPlace(nest).check(stage, nest.definition->operands[input].name);
  }
}

}  // namespace halyard::internal
