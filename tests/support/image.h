// Images in either layout, for the operators that take them.
#pragma once

#include <fmt/format.h>

#include "tests/support/problems.h"

namespace halyard::test {

// A shape that is given as NHWC, or as OHWI.
inline Shape stored(const Shape& s, bool last) { return last ? s : Shape{s[0], s[3], s[1], s[2]}; }

inline void set_lists(Problem& problem, const std::map<std::string, Shape>& lists) {
  for (const auto& [name, values] : lists) {
    for (size_t i = 0; i < values.size(); ++i)
      problem.params[fmt::format("{}[{}]", name, i)] = static_cast<double>(values[i]);
  }
}

inline int64_t item_of(const Problem& problem, const char* list, int i, int64_t fallback) {
  return problem.whole(fmt::format("{}[{}]", list, i), fallback);
}

// It is indexed as NHWC.
struct Image {
  Image(Values v, bool last) : values(std::move(v)), last(last) {
    const Shape& s = values.shape;
    size = last ? s : Shape{s[0], s[2], s[3], s[1]};
    step = last ? 1 : size[1] * size[2];
  }

  int64_t place(int64_t n, int64_t y, int64_t x, int64_t c) const {
    const int64_t pixel = (y * size[2]) + x, pixels = size[1] * size[2];
    return (n * pixels * size[3]) + (last ? (pixel * size[3]) + c : (c * pixels) + pixel);
  }
  double& at(int64_t n, int64_t y, int64_t x, int64_t c) { return values[place(n, y, x, c)]; }

  // Calls f(n, y, x, c).
  template <class F>
  void for_each(const F& f) const {
    for (int64_t e = 0; e < values.size(); ++e) {
      const int64_t pixel = e / size[3];
      f(pixel / size[2] / size[1], pixel / size[2] % size[1], pixel % size[2], e % size[3]);
    }
  }

  Values values;
  bool last;
  Shape size;
  int64_t step;  // from one channel to the next
};

}  // namespace halyard::test
