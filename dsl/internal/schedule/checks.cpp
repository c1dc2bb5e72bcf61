#include "dsl/internal/schedule/checks.h"

#include "base/text.h"
#include "dsl/internal/schedule/fragments.h"

namespace halyard::internal {
namespace {

void check_loops_around(const Nest& nest, const Stage& stage) {
  std::optional<Place> parallel;
  const std::vector<Place> loops = nest.loops_around(stage);
  const size_t around = loops.size() - stage.levels.size();
  for (size_t i = 0; i < loops.size(); ++i) {
    const Level::Kind kind = nest.level(loops[i]).kind;
    if (kind == Level::Kind::vectorized && i < around) {
      fail("{} is computed inside {}, which is vectorized", stage.name, loops[i].text());
    }
    if (kind != Level::Kind::parallel) continue;
    if (parallel)
      fail("{} is parallel inside {}, which is too: fuse them, or choose one", loops[i].text(),
           parallel->text());
    if (i >= around && stage.levels[i - around].reduces) {
      fail("{} is parallel, and {} reduces over it, which would race", loops[i].text(), stage.name);
    }
    parallel = loops[i];
  }
}

void check_placement(const Nest& nest, const Stage& stage, const Place& at) {
  for (const Stage* consumer : nest.consumers(stage)) {
    if (!nest.is_inside(*consumer, at)) {
      fail("{} is computed at {}, but {} reads it outside that loop", stage.name, at.text(),
           consumer->name);
    }
  }
  if (stage.storage.slides && nest.level(nest.canonical(at)).kind != Level::Kind::serial) {
    fail("{} slides along {}, which must then be serial", stage.name, at.text());
  }
  if (stage.storage.slides && nest.group(nest.stage(at.stage)).size() > 1) {
    fail("{} cannot slide along {}, whose stage shares its loops", stage.name, at.text());
  }
}

void check_sharing(const Nest& nest, const Stage& stage, const Place& with) {
  const Stage& leader = nest.stage(with.stage);
  bool differ = false, fused = false;
  for (int d = 0; d <= nest.depth(with); ++d) {
    differ |= !same_value(stage.levels[d].extent, leader.levels[d].extent);
    fused |= stage.levels[d].origins.size() > 1;
    for (const Stage& other : nest.stages) {
      if (!other.at || nest.canonical(*other.at) != Place{leader.name, leader.levels[d].name})
        continue;
      // Halide would compute it for the whole of the longer range, and read outside the inputs.
      if (differ) {
        fail("{} cannot be computed at {}: {} and {} share that loop, but differ in extent",
             other.name, other.at->text(), stage.name, leader.name);
      }
      // Halide would lose track of the follower's position, and compute far too much each time.
      if (fused && nest.depends_on(stage, other)) {
        fail(
            "{} cannot be computed for {} at the fused loop {}, which {} leads: use a loop of {}'s "
            "own",
            other.name, stage.name, other.at->text(), leader.name, stage.name);
      }
    }
  }
}

// It is computed with no other tensor in sight.
void check_prepacked(const Nest& nest, const Stage& packed) {
  const Definition& definition = *nest.definition;
  const std::vector<std::string> constants = definition.interface.constants();
  if (packed.at || nest.group(packed).size() > 1)
    fail("{} is packed ahead of time, so it has no loops in common with others", packed.name);
  for (const Stage& stage : nest.stages) {
    if (&stage != &packed && !nest.depends_on(packed, stage)) continue;
    if (&stage != &packed && (!stage.at || nest.loops_around(stage)[0].stage != packed.name))
      fail("{} is packed ahead of time, so {} must be computed inside it", packed.name, stage.name);
    for (const Read& read : stage.reads()) {
      if (definition.readable(read.name) >= 0 && std::ranges::count(constants, read.name) == 0)
        fail("{} is packed ahead of time, so it can read no input but {}", packed.name,
             fmt::join(constants, " and "));
    }
    if (std::ranges::any_of(stage.axes,
                            [](const Axis& a) { return symbols_in(a.extent).contains(kRowsName); }))
      fail("{} is packed ahead of time, so it cannot have rows", packed.name);
  }
}

// A call with packed weights has no data for any constant.
void check_all_packed(const Nest& nest) {
  std::set<std::string> packed;
  bool any = false;
  for (const Stage& stage : nest.stages) {
    any |= stage.storage.packed;
    const Stage& outermost = stage.at ? nest.stage(nest.loops_around(stage)[0].stage) : stage;
    for (const Read& read : outermost.storage.packed ? stage.reads() : std::vector<Read>{})
      packed.insert(read.name);
  }
  for (const std::string& constant : nest.definition->interface.constants()) {
    if (any && !packed.contains(constant))
      fail("{} is constant too, so a stage that is packed must read it", constant);
  }
}

void check_steps(const Nest& nest, const Stage& stage) {
  if (stage.is_scan() && (nest.group(stage).size() > 1 || stage.storage.packed))
    fail("{} is a scan, so it can neither share loops nor be packed", stage.name);
  for (const Level& level : stage.levels) {
    const Level::Kind kind = nest.level(nest.canonical({stage.name, level.name})).kind;
    if (level.reduces && kind != Level::Kind::serial && kind != Level::Kind::unrolled)
      fail("{} is a fold, whose steps are in order, and {} is {}", stage.name, level.name,
           name_of(kind));
  }
}

void check_prefetches(const Nest& nest, const Stage& stage) {
  for (const auto& [read, ahead] : stage.prefetches) {
    for (const Expr& e : read.index) {
      for (const Read& inner : reads_in(e)) {
        if (nest.definition->readable(inner.name) < 0 &&
            !nest.depends_on(stage, nest.stage(inner.name)))
          fail("{} prefetches {} at an index from {}, which it does not read", stage.name,
               read.name, inner.name);
      }
    }
    const auto same = [&](const Read& other) {
      return other.name == read.name && std::ranges::equal(other.index, read.index, same_value);
    };
    if (ahead != 0 && std::ranges::none_of(stage.reads(), same))
      fail("{} prefetches {}, which it no longer reads there", stage.name, read.name);
  }
}

// Stages that share loops run together, so none of them may have to wait for another.
void check_order(const Nest& nest) {
  std::set<const Stage*> done;
  const auto ready = [&](const Stage* stage) {
    return std::ranges::all_of(nest.stages, [&](const Stage& other) {
      return done.contains(&other) || &other == stage || other.kind == Stage::Kind::store ||
             !stage->consumes(other.name);
    });
  };
  for (size_t before = SIZE_MAX; before != done.size();) {
    before = done.size();
    for (const Stage& stage : nest.stages) {
      const auto group = nest.group(stage);
      if (std::ranges::all_of(group, ready)) done.insert(group.begin(), group.end());
    }
  }
  for (const Stage& stage : nest.stages) {
    if (stage.with && !done.contains(&stage)) {
      fail("{} and {} cannot share loops, because one has to finish first", stage.name,
           stage.with->stage);
    }
  }
}

}  // namespace

void check_nest(const Nest& nest) {
  check_order(nest);
  for (const Stage& stage : nest.stages) {
    check_loops_around(nest, stage);
    check_prefetches(nest, stage);
    if (stage.fragments) check_fragment_loops(nest, stage);
    if (stage.tensorized && !stage.fragments) check_tensorized(nest, stage);
    check_quantized(nest, stage);
    if (stage.storage.packed) check_prepacked(nest, stage);
    if (stage.is_ordered()) check_steps(nest, stage);
    if (stage.at) check_placement(nest, stage, *stage.at);
    if (stage.with && !nest.target.is_gpu()) check_sharing(nest, stage, *stage.with);
  }
  check_all_packed(nest);
}

}  // namespace halyard::internal
