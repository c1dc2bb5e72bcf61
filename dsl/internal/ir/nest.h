// An operator's loops as a schedule has arranged them. Directives change this model, the checks and
// the printer read it, and only then does lowering give it to Halide.
#pragma once

#include <memory>

#include "dsl/internal/ir/definition.h"
#include "dsl/internal/ir/target.h"

namespace halyard::internal {

struct Specialization {
  std::string symbol;
  int value;

  bool up_to = false;       // for every size that is no larger
  bool is_further = false;  // a further condition of the one before it
  bool operator==(const Specialization&) const = default;
};

// What an alternative of a GPU schedule takes for granted. Each includes those before it.
enum class Assumption : uint8_t {
  nothing,
  aligned,  // vectors are whole and aligned
  usual,    // each branch() on parameters takes its first side, and tests no optional input
};

struct Nest {
  Nest(std::shared_ptr<const Definition> d, const Target& t)
      : definition(std::move(d)), target(t), stages(definition->stages) {}

  std::shared_ptr<const Definition> definition;
  Target target;
  std::vector<Stage> stages;  // each after those that it reads
  std::vector<Specialization> specializations;
  bool column_major = false;  // as Plan::kColumnMajor

  // The rest are for GPUs. In a choice: the nest that each of its alternatives starts from.
  std::shared_ptr<const Nest> before_choice;
  int alternative = 0;  // counted from 1, unless it is the last
  std::vector<Precondition> bounds;
  Assumption assumption = Assumption::nothing;
  bool allows_tf32 = false;

  // These throw, with the nearest name and the tree, if there is no such thing.
  const Stage& stage(const std::string& name) const;
  Stage& stage(const std::string& name);
  int depth(const Place& place) const;  // its position in the stage's levels
  Level& level(const Place& place) { return stage(place.stage).levels[depth(place)]; }
  const Level& level(const Place& place) const { return stage(place.stage).levels[depth(place)]; }
  Place parse_place(const std::string& text) const;

  // A loop that compute_with shares is named by the stage that leads.
  Place canonical(const Place& place) const;
  // The loops around a stage's body, outermost first, each canonical.
  std::vector<Place> loops_around(const Stage& stage) const;
  bool is_inside(const Stage& stage, const Place& loop) const;

  std::vector<const Stage*> consumers(const Stage& producer) const;
  // Directly or not.
  bool depends_on(const Stage& consumer, const Stage& producer) const;
  // The stages that share their outer loops with this one, and itself; the leader comes first.
  std::vector<const Stage*> group(const Stage& stage) const;
  // Those that are computed at a loop, in order.
  std::vector<const Stage*> producers_at(const Place& loop) const;

  // Whether an extent is at most 1, perhaps by the condition of the path.
  bool runs_once(const Expr& extent) const;
  // The last axis of a tensor or a stage that has more than one element, or -1.
  int fastest_axis(const std::string& name) const;

  // Those that tensorize() has chosen.
  std::set<const Intrinsic*> intrinsics() const;
  // What a CUDA card must have for them: 80 for sm_80.
  int capability() const;
  // For those, and for the products with quantized weights.
  std::set<MicrokernelInstance> microkernels() const;
  MicrokernelInstance instance_of(const Intrinsic* intrinsic) const;

  // The definition's, and those that the schedule adds.
  std::vector<Precondition> preconditions() const;
};

// Replaces each read of a pure stage with that stage's value.
Expr without_stages(const Nest& nest, const Expr& e, bool keep_outermost = false);

// The nest as Python-like loops (tree.cpp).
std::string print_tree(const Nest& nest);

// Two nests of one operator for which this is the same give the same bits (order.cpp).
std::string order_of_terms(const Nest& nest);

}  // namespace halyard::internal
