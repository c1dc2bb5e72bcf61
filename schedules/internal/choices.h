// The knobs by which tuning overrules the automatic schedule's decisions on the CPU. They are all
// declared before any directive, so that every setting has the same knobs.
#pragma once

#include "dsl/schedule.h"

namespace halyard::internal {

struct Choices {
  enum class Place : uint8_t { as_usual, inlined, stored, further_out, outermost };
  enum class Order : uint8_t { as_declared, last_two_swapped, reversed };

  Choices() = default;
  // For the stages that have no schedule yet.
  explicit Choices(Schedule& s);

  Place place_of(const std::string& stage) const {
    return places.contains(stage) ? places.at(stage) : Place::as_usual;
  }

  std::map<std::string, Place> places;
  Order order = Order::as_declared;  // of the loops around the vectors
  int serial_loops = 0;              // how many of the innermost of those a task runs itself
  int rows_in_group = 0;             // or 0 to decide by the number of axes
  int rows_ahead = 1;                // to prefetch
  int strip = 1;                     // how many vectors a sum along an outer axis takes at once
  bool shares_loops = true;          // among outputs
  bool stages_inputs = false;        // copies a row that several stages read
};

}  // namespace halyard::internal
