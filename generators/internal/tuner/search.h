// Chooses which settings of the knobs to try next.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

namespace halyard::internal {

using Knobs = std::map<std::string, int>;

struct Space {
  // For each knob, the position of a value.
  using Point = std::vector<int>;

  // The first of a knob's values is its default.
  std::vector<std::pair<std::string, std::vector<int>>> knobs;
  // If there are any, no other point can be had.
  std::set<Point> only = {};

  bool has(const Point& point) const { return only.empty() || only.contains(point); }
  double size() const;
  Point origin() const { return Point(knobs.size()); }
  Knobs settings(const Point& point) const;
  // A knob that is not mentioned has its default. None if a name or a value is unknown.
  std::optional<Point> find(const Knobs& settings) const;
};

// How long a setting took, relative to the default; or infinity, if it failed.
using Results = std::map<Space::Point, double>;

enum class Strategy : uint8_t { model, random };

// Up to `count` points that have no result and are allowed, the most promising first.
std::vector<Space::Point> propose(Strategy strategy, const Space& space, const Results& results,
                                  const std::function<bool(const Space::Point&)>& allowed,
                                  size_t count, std::mt19937& random);

}  // namespace halyard::internal
