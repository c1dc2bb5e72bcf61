// Convolution and pooling.
#include <cmath>

#include "tests/support/families.h"
#include "tests/support/image.h"

namespace halyard::test {
namespace windows {
namespace {

// Shapes are given as NHWC and OHWI.
struct Case {
  Shape x, weight;
  std::map<std::string, Shape> lists = {};
  Params params = {};
  bool bias = true;
};

Problem make(Source& source, Case c, bool last) {
  const bool pool = source.op != "conv2d";
  Problem problem = source.problem({{"x", stored(c.x, last)}}, pool ? Params{} : c.params);
  problem.params["layout"] = last ? 1 : 0;
  if (pool) c.lists["kernel"] = {c.weight[1], c.weight[2]};
  if (!pool) problem.inputs["weight"] = source.random(stored(c.weight, last));
  if (!pool && c.bias) problem.inputs["bias"] = source.random({c.weight[0]});
  set_lists(problem, c.lists);
  return problem;
}

std::vector<Case> convolutions() {
  const Shape same = {1, 1, 1, 1};
  return {
      // The general path.
      {{2, 9, 8, 5}, {19, 3, 2, 5}},
      {{1, 1, 1, 1}, {1, 1, 1, 1}, {{"padding", {2, 0, 1, 3}}}},
      {{1, 13, 11, 3},
       {8, 5, 5, 3},
       {{"stride", {2, 3}}, {"padding", {2, 1, 0, 2}}},
       {{"activation", 1}}},
      {{1, 8, 9, 6},
       {9, 2, 3, 2},
       {{"dilation", {3, 2}}, {"padding", same}},
       {{"groups", 3}, {"activation", 2}}},
      {{1, 4, 4, 3}, {6, 3, 3, 1}, {}, {{"groups", 3}}, false},
      {{1, 5, 5, 35}, {33, 3, 3, 35}, {{"stride", {2, 2}}}},
      {{1, 9, 8, 34}, {10, 2, 3, 17}, {{"dilation", {2, 1}}, {"padding", same}}, {{"groups", 2}}},
      {{1, 3, 23, 33}, {34, 2, 2, 33}, {{"padding", same}}},
      {{1, 3, 20, 4}, {5, 2, 9, 4}, {{"dilation", {2, 1}}, {"padding", same}}},
      // Pointwise.
      {{2, 5, 7, 37}, {70, 1, 1, 37}, {}, {{"activation", 3}}},
      {{1, 21, 19, 4}, {6, 1, 1, 2}, {{"stride", {2, 1}}}, {{"groups", 2}}, false},
      // Winograd's, with odd and even sides.
      {{2, 7, 6, 17}, {19, 3, 3, 17}, {{"padding", same}}, {{"activation", 4}}},
      {{1, 13, 12, 16}, {66, 3, 3, 16}, {{"padding", {0, 1, 0, 0}}}, {}, false},
      {{2, 7, 6, 17}, {19, 3, 3, 17}, {{"padding", same}}, {{"activation", 1}, {"winograd", 4}}},
      {{1, 19, 16, 16}, {66, 3, 3, 16}, {{"padding", {0, 1, 0, 0}}}, {{"winograd", 4}}, false},
      // Depthwise, where the image lies and then in a padded copy.
      {{2, 9, 19, 69}, {69, 3, 3, 1}, {{"padding", same}}, {{"groups", 69}, {"activation", 1}}},
      {{1, 9, 23, 32},
       {32, 2, 5, 1},
       {{"stride", {1, 2}}, {"dilation", {2, 1}}, {"padding", {0, 2, 1, 0}}},
       {{"groups", 32}},
       false},
      {{1, 16, 9, 35}, {35, 7, 5, 1}, {{"padding", {3, 2}}}, {{"groups", 35}}},
      {{1, 70, 7, 2},
       {2, 2, 3, 1},
       {{"stride", {1, 2}}, {"dilation", {2, 1}}, {"padding", {0, 2, 1, 0}}},
       {{"groups", 2}},
       false},
      // Nothing to write, and nothing to add.
      {{0, 4, 4, 2}, {3, 3, 3, 2}},
      {{1, 4, 4, 0}, {3, 3, 3, 0}},
      {{1, 2, 2, 0}, {3, 1, 1, 0}}};
}

std::vector<Case> pools() {
  return {{{2, 9, 19, 11}, {0, 2, 3}},
          {{1, 1, 1, 1}, {0, 1, 1}},
          {{1, 8, 21, 9}, {0, 3, 3}, {{"stride", {2, 2}}, {"padding", {1, 1, 1, 1}}}},
          {{1, 5, 12, 3}, {0, 2, 4}, {{"stride", {1, 1}}, {"padding", {1, 3, 0, 2}}}},
          {{0, 4, 4, 2}, {0, 2, 2}}};
}

std::vector<Problem> all(Source& source) {
  std::vector<Problem> list;
  for (const bool last : {false, true}) {
    const std::vector<Case> cases = source.op == "conv2d" ? convolutions() : pools();
    for (const Case& c : cases) list.push_back(make(source, c, last));
    Values& x = list.emplace_back(make(source, cases[2], last)).inputs["x"];
    x[7] = NAN;
    x[x.size() - 40] = INFINITY;
    if (source.op == "avgpool2d")
      list.emplace_back(make(source, cases[2], last)).params["divisor_override"] = 4;
    if (source.op != "conv2d") continue;
    // With a residual: on the general, pointwise, Winograd's and depthwise paths.
    for (Source own = source; const int i : {0, 9, 11, 15}) {
      Problem& problem = list.emplace_back(make(own, cases[i], last));
      problem.inputs["residual"] = own.random(reference(problem).at("y").shape);
    }
    // Winograd's transforms must not spread these, nor the ReLU hide one.
    for (const double side : {0, 2, 4}) {
      const Params params = {{"winograd", side}, {"activation", 1}};
      Values& image =
          list.emplace_back(
                  make(source,
                       {{1, 9, 10, 16}, {17, 3, 3, 16}, {{"padding", {1, 1, 1, 1}}}, params}, last))
              .inputs["x"];
      image[3] = NAN, image[700] = INFINITY, image[1400] = -INFINITY;
    }
  }
  return list;
}

Problem of_size(Source& source, int64_t rows, int64_t width) {
  const int64_t side = std::max<int64_t>(width / 64, 2);
  return make(source, {{rows, 2, side, 16}, {16, 2, 2, 16}, {{"padding", {1, 1, 0, 0}}}}, true);
}

std::vector<Problem> with_extent(Source& source, int64_t n) {
  if (n > 520) return {};
  std::vector<Case> cases;
  const std::map<std::string, Shape> same = {{"padding", {1, 1, 1, 1}}};
  if (source.op != "conv2d") {
    cases = {
        {{1, 2, 3, n}, {0, 2, 2}}, {{1, 2, 2 * n, 2}, {0, 2, 2}}, {{1, 2 * n, 2, 2}, {0, 2, 2}}};
  } else {
    // Pointwise, general and Winograd's; and then few channels, shallow and depthwise.
    for (const auto& [side, winograd] :
         {std::pair<int64_t, double>{1, 2}, {2, 2}, {3, 2}, {3, 4}}) {
      const Params params = {{"winograd", winograd}};
      cases.push_back({{1, side, side + 1, n}, {16, side, side, n}, {}, params});
      cases.push_back({{1, side, side + 1, 16}, {n, side, side, 16}, {}, params});
      if (n < 260)
        cases.push_back(
            {{1, side, (side == 3 ? n * static_cast<int64_t>(winograd) : n) + side - 1, 16},
             {16, side, side, 16},
             {},
             params});
    }
    for (const int64_t channels : {3, 9}) {
      cases.push_back({{1, 2, 3, channels}, {n, 2, 2, channels}});
      cases.push_back({{1, 2, n + 1, channels}, {5, 2, 2, channels}});
    }
    cases.push_back({{1, 2, 2, n}, {n, 3, 3, 1}, same, {{"groups", n}}});
    for (const int64_t channels : {2, 32})
      cases.push_back({{1, 2, n, channels}, {channels, 3, 3, 1}, same, {{"groups", channels}}});
  }
  std::vector<Problem> list;
  for (const Case& c : cases)
    list.push_back(make(source, c, false)), list.push_back(make(source, c, true));
  return list;
}

// Layers of ResNet-50 and MobileNet, with fewer pixels or filters.
std::vector<Problem> real(Source& source) {
  const std::map<std::string, Shape> same = {{"padding", {1, 1, 1, 1}}},
                                     halved = {{"padding", {1, 1, 1, 1}}, {"stride", {2, 2}}};
  std::vector<Case> cases = {{{1, 56, 112, 64}, {0, 3, 3}, halved}, {{1, 7, 7, 2048}, {0, 7, 7}}};
  if (source.op == "conv2d") {
    cases = {{{1, 12, 224, 3}, {64, 7, 7, 3}, {{"padding", {3, 3, 3, 3}}, {"stride", {2, 2}}}},
             {{1, 7, 7, 2048}, {130, 1, 1, 2048}},
             {{1, 7, 7, 512}, {70, 3, 3, 512}, same},
             {{1, 10, 56, 64}, {64, 3, 3, 64}, same, {{"winograd", 4}}},
             {{1, 14, 14, 512}, {70, 3, 3, 512}, halved},
             {{1, 14, 14, 512}, {512, 3, 3, 1}, same, {{"groups", 512}}}};
  }
  std::vector<Problem> list;
  for (const Case& c : cases)
    list.push_back(make(source, c, false)), list.push_back(make(source, c, true));
  return list;
}

Tensors answer(const Problem& problem) {
  const bool last = problem.whole("layout") == 1, pool = problem.op != "conv2d",
             max = problem.op == "maxpool2d";
  const auto item = [&](const char* list, int i, int64_t fallback) {
    return item_of(problem, list, i, fallback);
  };
  Image x(problem.inputs.at("x"), last);
  Image w = pool ? Image(Values({x.size[3], item("kernel", 0, 0), item("kernel", 1, 0), 1}), true)
                 : Image(problem.inputs.at("weight"), last);
  Shape stride(2), dilation(2), before(2), size = {x.size[0], 0, 0, w.size[0]};
  for (const int i : {0, 1}) {
    stride[i] = item("stride", i, pool ? w.size[i + 1] : 1);
    dilation[i] = item("dilation", i, 1);
    before[i] = item("padding", i, 0);
    size[i + 1] = ((x.size[i + 1] + before[i] + item("padding", i + 2, 0) -
                    (dilation[i] * (w.size[i + 1] - 1)) - 1) /
                   stride[i]) +
                  1;
  }
  Image y(Values(stored(size, last), x.values.dtype), last);
  const int64_t per_group = pool ? 1 : w.size[0] / problem.whole("groups", 1),
                taps = w.size[1] * w.size[2];
  const double share = 1 / problem.param("divisor_override", static_cast<double>(taps));
  const int64_t activation = problem.whole("activation"), channels = w.size[3];
  const Values* residual =
      problem.inputs.contains("residual") ? &problem.inputs.at("residual") : nullptr;
  const Values* bias = problem.inputs.contains("bias") ? &problem.inputs.at("bias") : nullptr;
  for (int64_t e = 0; e < y.values.size(); ++e) {
    const int64_t o = e % size[3], col = e / size[3] % size[2],
                  row = e / size[3] / size[2] % size[1], n = e / size[3] / size[2] / size[1];
    double sum = max               ? -INFINITY
                 : bias != nullptr ? (*bias)[o]
                                   : 0,
           magnitude = max ? 0 : std::abs(sum);
    for (int64_t t = 0; t < taps && channels > 0; ++t) {
      const int64_t down = t / w.size[2], across = t % w.size[2];
      const int64_t i = (row * stride[0]) + (down * dilation[0]) - before[0],
                    j = (col * stride[1]) + (across * dilation[1]) - before[1];
      if (i < 0 || i >= x.size[1] || j < 0 || j >= x.size[2]) continue;
      const double *pixel = &x.at(n, i, j, o / per_group * channels),
                   *tap = &w.at(o, down, across, 0);
      for (int64_t c = 0; c < channels; ++c) {
        const double value = pixel[c * x.step], term = value * (pool ? share : tap[c * w.step]);
        if (!max) sum += term, magnitude += std::abs(term);
        if (max && (std::isnan(value) || value > sum)) sum = value;
      }
    }
    const int64_t place = y.place(n, row, col, o);
    if (residual != nullptr) sum += (*residual)[place], magnitude += std::abs((*residual)[place]);
    y.values.set(place, activate(activation, sum), magnitude);
  }
  return {{"y", y.values}};
}

constexpr Family kFamily = {all, of_size, with_extent, real, answer};

}  // namespace
}  // namespace windows

std::vector<Problem> tall_convolutions(DType dtype, int64_t height) {
  Source source("conv2d", dtype);
  const std::map<std::string, Shape> uneven = {
      {"stride", {3, 8}}, {"dilation", {2, 1}}, {"padding", {3, 0, 2, 1}}};
  std::vector<Problem> list = {
      windows::make(source, {{2, height, 1200, 8}, {2, 3, 2, 8}, uneven}, false),
      windows::make(source, {{1, height, 130, 64}, {2, 1, 1, 64}, {{"padding", {0, 0, 0, 0}}}},
                    false),
      windows::make(source, {{1, height, 450, 16}, {16, 3, 3, 16}, {{"padding", {1, 1, 1, 1}}}},
                    true)};
  list[0].inputs["residual"] = source.random(reference(list[0]).at("y").shape);
  return list;
}

constinit const Family kWindows = windows::kFamily;

}  // namespace halyard::test
