// Group norm, transposed convolution and resizing.
#include <cmath>

#include "tests/support/families.h"
#include "tests/support/image.h"

namespace halyard::test {
namespace images {
namespace {

// Shapes are given as NHWC, and a filter's as IHWO.
struct Case {
  Shape x;
  Params params = {};
  std::map<std::string, Shape> lists = {};
  Shape weight = {};
  bool bias = true;
};

std::vector<Problem> make(Source& source, const std::vector<Case>& cases) {
  std::vector<Problem> list;
  for (const bool last : {false, true}) {
    for (const Case& c : cases) {
      Problem& problem = list.emplace_back(source.problem({{"x", stored(c.x, last)}}, c.params));
      problem.params["layout"] = last ? 1 : 0;
      set_lists(problem, c.lists);
      if (!c.weight.empty()) problem.inputs["weight"] = source.random(stored(c.weight, last));
      if (!c.bias || source.op == "resize") continue;
      const int64_t channels = c.weight.empty() ? c.x[3] : c.weight[3] * problem.whole("groups", 1);
      problem.inputs["bias"] = source.random({channels});
      if (c.weight.empty()) problem.inputs["weight"] = source.random({channels});
    }
  }
  return list;
}

Case plain(const std::string& op, const Shape& x) {
  if (op == "group_norm") return {x, {{"groups", x[3] % 2 == 0 ? 2 : 1}}};
  if (op == "resize") return {x, {{"mode", 1}}, {{"output_size", {x[1] + 1, x[2] + 2}}}};
  return {x, {}, {{"stride", {1, 2}}}, {x[3], 1, 3, x[3]}};
}

std::vector<Case> cases_of(const std::string& op) {
  if (op == "group_norm") {
    return {{{2, 5, 19, 18}, {{"groups", 3}}},
            {{1, 1, 1, 1}, {{"groups", 1}}},
            {{1, 9, 3, 35}, {{"groups", 35}, {"activation", 4}, {"eps", 0.5}}},
            {{3, 2, 40, 6}, {{"groups", 1}}, {}, {}, false},
            // The last band of lines is short, in either layout.
            {{1, 53, 21, 2}, {{"groups", 1}}},
            {{0, 4, 4, 2}, {{"groups", 2}}}};
  }
  if (op == "conv_transpose2d") {
    return {{{2, 5, 7, 5}, {}, {}, {5, 3, 2, 19}},
            {{1, 1, 1, 1}, {}, {{"stride", {3, 2}}}, {1, 1, 1, 1}},
            {{1, 6, 9, 17},
             {{"activation", 1}},
             {{"stride", {2, 2}}, {"padding", {1, 1, 1, 1}}},
             {17, 4, 4, 33}},
            {{1, 4, 5, 6},
             {{"groups", 3}},
             {{"stride", {3, 2}}, {"dilation", {2, 2}}, {"padding", {4, 0, -2, 1}}},
             {6, 3, 2, 2},
             false},
            {{1, 3, 3, 2}, {}, {{"stride", {4, 1}}, {"padding", {-1, -2, 0, 0}}}, {2, 2, 3, 3}},
            {{0, 4, 4, 2}, {}, {}, {2, 3, 3, 2}},
            {{1, 2, 2, 0}, {}, {}, {0, 2, 2, 3}}};
  }
  std::vector<Case> cases;
  for (const double mode : {0, 1, 2}) {
    for (const double grid : {0, 1, 2}) {
      const Params params = {{"mode", mode}, {"coordinates", grid}};
      cases.push_back({{2, 5, 19, 11}, params, {{"output_size", {12, 7}}}});
      cases.push_back({{1, 4, 1, 2}, params, {{"output_size", {1, 21}}}});
    }
  }
  cases.push_back({{1, 4, 4, 2}, {}, {{"output_size", {0, 3}}}});
  return cases;
}

std::vector<Problem> all(Source& source) {
  std::vector<Problem> list = make(source, cases_of(source.op));
  if (source.op == "group_norm") {
    // A mean that is far from zero costs no digits.
    for (Problem problem : make(source, {{{1, 6, 50, 8}, {{"groups", 2}}}})) {
      problem.inputs["x"] = source.random(problem.inputs["x"].shape, 100);
      list.push_back(problem);
    }
  }
  if (source.op == "conv_transpose2d") {
    for (Problem problem : make(source, {{{1, 5, 6, 3}, {}, {{"stride", {2, 2}}}, {3, 3, 3, 4}}})) {
      problem.inputs["x"][7] = NAN, problem.inputs["x"][70] = INFINITY;
      list.push_back(problem);
    }
  }
  return list;
}

Problem of_size(Source& source, int64_t rows, int64_t width) {
  return make(source, {plain(source.op, {rows, 2, std::max<int64_t>(width / 64, 2), 16})})[1];
}

std::vector<Problem> with_extent(Source& source, int64_t n) {
  if (n > 260) return {};
  return make(source, {plain(source.op, {1, 2, 3, n}), plain(source.op, {1, 2, n, 2}),
                       plain(source.op, {1, n, 2, 2})});
}

// Layers of Stable Diffusion, HiFi-GAN and DINOv2, with fewer pixels.
std::vector<Problem> real(Source& source) {
  if (source.op == "group_norm")
    return make(source, {{{1, 32, 64, 320}, {{"groups", 32}, {"activation", 4}}},
                         {{1, 24, 512, 128}, {{"groups", 32}}}});
  if (source.op == "resize")
    return make(source, {{{1, 37, 37, 384}, {{"mode", 2}}, {{"output_size", {16, 24}}}}});
  return make(
      source,
      {{{1, 1, 70, 256}, {}, {{"stride", {1, 8}}, {"padding", {0, 4, 0, 4}}}, {256, 1, 16, 128}}});
}

double optional(const Problem& problem, const char* name, int64_t i, double absent) {
  return problem.inputs.contains(name) ? problem.inputs.at(name)[i] : absent;
}

Values normalised(const Problem& problem, Image x) {
  const int64_t groups = problem.whole("groups"), size = x.size[3] / groups;
  const auto count = static_cast<double>(x.size[1] * x.size[2] * size);
  std::vector<double> means(x.size[0] * groups), variances = means;
  x.for_each([&](auto n, auto i, auto j, auto c) {
    means[(n * groups) + (c / size)] += x.at(n, i, j, c) / count;
  });
  x.for_each([&](auto n, auto i, auto j, auto c) {
    const int64_t g = (n * groups) + (c / size);
    variances[g] += std::pow(x.at(n, i, j, c) - means[g], 2) / count;
  });
  Values y(x.values.shape, x.values.dtype);
  x.for_each([&](auto n, auto i, auto j, auto c) {
    const int64_t g = (n * groups) + (c / size);
    const double unit = (x.at(n, i, j, c) - means[g]) /
                        std::sqrt(variances[g] + problem.param("eps", 1e-5)),
                 weight = optional(problem, "weight", c, 1), bias = optional(problem, "bias", c, 0);
    y.set(x.place(n, i, j, c), activate(problem.whole("activation"), (unit * weight) + bias),
          ((std::abs(unit) + 1) * std::abs(weight)) + std::abs(bias));
  });
  return y;
}

Values transposed(const Problem& problem, Image x) {
  Image w(problem.inputs.at("weight"), x.last);
  const int64_t groups = problem.whole("groups", 1);
  Shape stride(2), dilation(2), before(2), size = {x.size[0], 0, 0, w.size[3] * groups};
  for (const int i : {0, 1}) {
    stride[i] = item_of(problem, "stride", i, 1), dilation[i] = item_of(problem, "dilation", i, 1),
    before[i] = item_of(problem, "padding", i, 0);
    size[i + 1] = ((x.size[i + 1] - 1) * stride[i]) + (dilation[i] * (w.size[i + 1] - 1)) + 1 -
                  before[i] - item_of(problem, "padding", i + 2, 0);
  }
  Image y(Values(stored(size, x.last), x.values.dtype), x.last), magnitudes = y;
  x.for_each([&](auto n, auto i, auto j, auto c) {
    for (int64_t t = 0; t < w.size[1] * w.size[2]; ++t) {
      const int64_t down = t / w.size[2], across = t % w.size[2],
                    row = (i * stride[0]) + (down * dilation[0]) - before[0],
                    col = (j * stride[1]) + (across * dilation[1]) - before[1],
                    first = c / (x.size[3] / groups) * w.size[3];
      for (int64_t o = 0; o < w.size[3] && row >= 0 && row < size[1] && col >= 0 && col < size[2];
           ++o) {
        const double term = x.at(n, i, j, c) * w.at(c, down, across, o);
        y.at(n, row, col, first + o) += term,
            magnitudes.at(n, row, col, first + o) += std::abs(term);
      }
    }
  });
  y.for_each([&](auto n, auto i, auto j, auto c) {
    const double bias = optional(problem, "bias", c, 0);
    y.values.set(y.place(n, i, j, c),
                 activate(problem.whole("activation"), y.at(n, i, j, c) + bias),
                 magnitudes.at(n, i, j, c) + std::abs(bias));
  });
  return y.values;
}

// The pixels that make up pixel i along an axis of n that becomes m, with their weights.
std::vector<std::pair<int64_t, double>> taps_of(const Problem& problem, double i, double n,
                                                double m) {
  const int64_t mode = problem.whole("mode"), grid = problem.whole("coordinates");
  const double at = grid == 0   ? ((i + 0.5) * n / m) - 0.5
                    : grid == 2 ? i * n / m
                                : i * (n - 1) / std::max(m - 1, 1.0);
  const auto pixel = [&](double place) {
    return static_cast<int64_t>(std::clamp(std::floor(place), 0.0, n - 1));
  };
  if (mode == 0) return {{pixel(grid == 2 ? at : at + 0.5), 1}};
  std::vector<std::pair<int64_t, double>> taps;
  for (int64_t t = 1 - mode; t <= mode; ++t) {
    const double place = std::floor(at) + static_cast<double>(t), d = std::abs(place - at),
                 a = -0.75;
    taps.emplace_back(pixel(place), mode == 1 ? 1 - d
                                    : d <= 1  ? ((a + 2) * d * d * d) - ((a + 3) * d * d) + 1
                                              : a * ((d * d * d) - (5 * d * d) + (8 * d) - 4));
  }
  return taps;
}

Values resized(const Problem& problem, Image x) {
  const Shape size = {x.size[0], item_of(problem, "output_size", 0, 0),
                      item_of(problem, "output_size", 1, 0), x.size[3]};
  Image y(Values(stored(size, x.last), x.values.dtype), x.last);
  const auto taps = [&](int axis, int64_t i) {
    return taps_of(problem, static_cast<double>(i), static_cast<double>(x.size[axis]),
                   static_cast<double>(size[axis]));
  };
  y.for_each([&](auto n, auto i, auto j, auto c) {
    double sum = 0, largest = 0;
    for (const auto& [row, down] : taps(1, i)) {
      for (const auto& [col, across] : taps(2, j))
        sum += x.at(n, row, col, c) * down * across,
            largest = std::max(largest, std::abs(x.at(n, row, col, c)));
    }
    y.values.set(y.place(n, i, j, c), sum, largest);
  });
  return y.values;
}

Tensors answer(const Problem& problem) {
  const auto compute = problem.op == "group_norm" ? normalised
                       : problem.op == "resize"   ? resized
                                                  : transposed;
  return {{"y", compute(problem, Image(problem.inputs.at("x"), problem.whole("layout") == 1))}};
}

constexpr Family kFamily = {all, of_size, with_extent, real, answer};

}  // namespace
}  // namespace images

constinit const Family kImages = images::kFamily;

}  // namespace halyard::test
