// The parts of the automatic schedule.
#pragma once

#include "schedules/internal/analysis.h"
#include "schedules/internal/choices.h"

namespace halyard::internal {

// Where a stage is computed inside an outermost one.
struct Placement {
  std::string stage;
  size_t depth;  // inside so many of its loops
};

// An outermost stage, with its axes in the order for its loops.
struct Top {
  std::string name;
  std::vector<std::string> axes;
  // Whether each iteration of all the axes has a reduction along memory, its own or a producer's.
  // Otherwise the vectors lie along the last axis.
  bool reduces_rows;
  std::vector<Placement> inside;  // producers first
  // On a CPU: short loops that are left out of `axes`, and other outputs that share the loop over
  // rows.
  std::vector<std::string> unrolled = {}, siblings = {};
};

// Puts the axes in that order, outside any reduction. Returns their loops.
std::vector<Name> order_loops(Schedule& s, const Top& top);

// The inputs of which a stage reads a row of floats for each of the top's.
std::vector<std::string> inputs_by_rows(const Nest& nest, const Top& top, const Stage& reader);

// Does nothing, and returns false, unless the stage reads a scan along one of its outer axes.
bool schedule_scan_cpu(Schedule& s, const std::string& name);
void schedule_top_cpu(Schedule& s, const Top& top, const Choices& choices);
void schedule_top_gpu(Schedule& s, const Top& top);

}  // namespace halyard::internal
