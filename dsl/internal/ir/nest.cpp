#include "dsl/internal/ir/nest.h"

#include <utility>

#include "base/text.h"

namespace halyard::internal {

const Stage& Nest::stage(const std::string& name) const {
  const int s = index_of(stages, name);
  if (s < 0) fail("{}\n{}", unknown("stage", name, names_of(stages)), print_tree(*this));
  return stages[s];
}

Stage& Nest::stage(const std::string& name) {
  return const_cast<Stage&>(std::as_const(*this).stage(name));
}

int Nest::depth(const Place& place) const {
  const Stage& owner = stage(place.stage);
  if (const int d = index_of(owner.levels, place.loop); d >= 0) return d;
  const std::string problem =
      fmt::format("{} has {}", owner.name, unknown("loop", place.loop, names_of(owner.levels)));
  for (const Transform& t : owner.transforms) {
    if (t.is_split && t.whole == place.loop) {
      fail("{} was split into {} and {}\n{}", place.text(), t.outer, t.inner, print_tree(*this));
    }
    if (!t.is_split && (t.outer == place.loop || t.inner == place.loop)) {
      fail("{} was fused into {}\n{}", place.text(), t.whole, print_tree(*this));
    }
  }
  fail("{}\n{}", problem, print_tree(*this));
}

Place Nest::parse_place(const std::string& text) const {
  const size_t dot = text.rfind('.');
  if (dot == std::string::npos) {
    fail("{} is not a loop: name one as \"stage.loop\"\n{}", quote(text), print_tree(*this));
  }
  Place place{text.substr(0, dot), text.substr(dot + 1)};
  depth(place);
  return place;
}

Place Nest::canonical(const Place& place) const {
  const std::optional<Place>& with = stage(place.stage).with;
  if (!with) return place;
  const int d = depth(place);
  return d <= depth(*with) ? Place{with->stage, stage(with->stage).levels[d].name} : place;
}

std::vector<Place> Nest::loops_around(const Stage& of) const {
  std::vector<Place> loops;
  if (of.at) {
    const Stage& host = stage(of.at->stage);
    loops = loops_around(host);
    loops.resize(loops.size() - (host.levels.size() - 1 - depth(*of.at)));
  }
  for (const Level& level : of.levels) loops.push_back(canonical({of.name, level.name}));
  return loops;
}

bool Nest::is_inside(const Stage& of, const Place& loop) const {
  return std::ranges::count(loops_around(of), canonical(loop)) > 0;
}

std::vector<const Stage*> Nest::consumers(const Stage& producer) const {
  std::vector<const Stage*> found;
  for (const Stage& other : stages) {
    // A store may have the name of a tensor, which is then what a read means.
    if (producer.kind != Stage::Kind::store && other.consumes(producer.name))
      found.push_back(&other);
  }
  return found;
}

bool Nest::depends_on(const Stage& consumer, const Stage& producer) const {
  std::vector<const Stage*> reached = {&consumer};
  for (size_t i = 0; i < reached.size(); ++i) {
    std::vector<std::string> names = reached[i]->inputs;
    for (const Read& read : reached[i]->reads()) names.push_back(read.name);
    for (const Stage& other : stages) {
      if (other.kind == Stage::Kind::store || std::ranges::count(names, other.name) == 0 ||
          std::ranges::count(reached, &other) > 0)
        continue;
      if (&other == &producer) return true;
      reached.push_back(&other);
    }
  }
  return false;
}

std::vector<const Stage*> Nest::producers_at(const Place& loop) const {
  std::vector<const Stage*> found;
  for (const Stage& other : stages) {
    if (other.at && canonical(*other.at) == canonical(loop)) found.push_back(&other);
  }
  return found;
}

bool Nest::runs_once(const Expr& extent) const {
  return ir::can_prove(definition->on_path(extent) <= 1);
}

int Nest::fastest_axis(const std::string& name) const {
  const int t = index_of(definition->operands, name);
  Index extents = t >= 0 ? definition->operands[t].extents : Index{};
  for (const Axis& axis : t < 0 ? stage(name).axes : std::vector<Axis>{})
    extents.push_back(axis.extent);
  while (!extents.empty() && runs_once(extents.back())) extents.pop_back();
  return static_cast<int>(extents.size()) - 1;
}

std::set<const Intrinsic*> Nest::intrinsics() const {
  std::set<const Intrinsic*> used;
  for (const Stage& stage : stages) used.insert(stage.intrinsic);
  used.erase(nullptr);
  return used;
}

int Nest::capability() const {
  int least = 0;
  for (const Intrinsic* intrinsic : intrinsics()) least = std::max(least, intrinsic->capability);
  return least;
}

MicrokernelInstance Nest::instance_of(const Intrinsic* intrinsic) const {
  return {intrinsic, target.vector_bytes() / 4, target.vector_registers()};
}

std::set<MicrokernelInstance> Nest::microkernels() const {
  std::set<MicrokernelInstance> used;
  for (const Stage& stage : stages) {
    if (stage.intrinsic != nullptr && !target.is_gpu()) used.insert(instance_of(stage.intrinsic));
    if (stage.quantized) used.insert(stage.quantized->microkernel);
  }
  return used;
}

std::vector<Precondition> Nest::preconditions() const {
  std::vector<Precondition> all = definition->preconditions;
  all.insert(all.end(), bounds.begin(), bounds.end());
  for (const Stage& stage : stages) {
    // Inside a GPU's thread block, a stage is small.
    if (target.is_gpu() && stage.at && stage.reductions.empty()) continue;
    for (const Transform& t : stage.transforms) {
      if (t.is_split) continue;
      all.push_back(
          {Halide::cast<int64_t>(t.extent) * Halide::cast<int64_t>(t.factor) <=
               Expr(runtime::kMaxExtent),
           fmt::format("at these sizes, {}.{} would pass 2^31 iterations", stage.name, t.whole)});
    }
  }
  return all;
}

std::vector<const Stage*> Nest::group(const Stage& of) const {
  std::vector<const Stage*> members = {of.with ? &stage(of.with->stage) : &of};
  for (const Stage& other : stages) {
    if (other.with && other.with->stage == members[0]->name) members.push_back(&other);
  }
  return members;
}

Expr without_stages(const Nest& nest, const Expr& e, bool keep_outermost) {
  return rewrite(e, [&](const Expr& node) {
    const auto read = as_read(node);
    if (!read || nest.definition->readable(read->name) >= 0) return node;
    const Stage& stage = nest.stage(read->name);
    if (stage.kind != Stage::Kind::pure || (keep_outermost && !stage.at)) return node;
    return without_stages(nest, substitute_loops(stage.axes_at(read->index), stage.value()),
                          keep_outermost);
  });
}

}  // namespace halyard::internal
