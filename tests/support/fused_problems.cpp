#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/families.h"

namespace halyard::test {
namespace {

constexpr DType kI32 = DType::i32, kI64 = DType::i64;

class Maker {
 public:
  explicit Maker(Source& source) : source_(source) {}

  Problem of_size(int64_t rows, int64_t width) {
    const int64_t heads = std::max<int64_t>(width / 128, 1);
    if (op_ == "rope_table") return table({{"max_position", rows}, {"rotary_dim", width}});
    if (op_ == "rope_2d") return rope_2d({rows, 1, heads, 128}, kI64, 100);
    if (op_ == "cache_write") return cache(rows + 3, {rows, heads, 128}, kI64);
    if (op_.starts_with("rope")) return rope({rows, heads, 128}, 128, {rows});
    return rowwise({rows, width});
  }

  std::vector<Problem> all() {
    if (op_ == "rope_table") return tables();
    if (op_.starts_with("rope")) return op_ == "rope_2d" ? rotations_2d() : rotations();
    if (op_ == "cache_write") {
      return {cache(9, {5, 3, 41}, kI32), cache(1, {1, 1, 1}, kI64), cache(40, {33, 2, 128}, kI64),
              cache(4, {0, 2, 8}, kI32), cache(4, {2, 0, 8}, kI32)};
    }
    std::vector<Problem> list;
    for (const Shape& shape : {Shape{5, 211},
                               {1},
                               {3, 1},
                               {2, 2},
                               {2, 3, 15},
                               {67, 33},
                               {2, 64},
                               {1, 4097},
                               {2, 3, 2, 17},
                               {0, 8},
                               {2, 0, 2, 0, 8},
                               {3, 0}}) {
      list.push_back(rowwise(shape));
    }
    if (op_ != "rmsnorm_bwd") list.push_back(rowwise({2, 3, 2, 2, 3, 9}));
    list.push_back(with_nan_and_infinity());
    add_options(list);
    // Whole vectors: for several rows in a GPU's block, for several warps, and for several rounds.
    for (const Shape& shape : {Shape{3, 7, 136}, {2, 2312}, {1, 32776}})
      list.push_back(rowwise(shape));
    return list;
  }

  std::vector<Problem> with_extent(int64_t n) {
    if (op_ == "rope_table")
      return {table({{"max_position", n}, {"rotary_dim", 6}}),
              table({{"max_position", 2}, {"rotary_dim", 2 * n}})};
    if (op_ == "rope_2d")
      return {rope_2d({1, n, 1, 8}, kI64, 9), rope_2d({1, 2, n, 8}, kI64, 9),
              rope_2d({1, 1, 2, 4 * n}, kI64, 9)};
    if (op_ == "cache_write")
      return {cache(n + 1, {n, 1, 3}, kI64), cache(3, {2, n, 3}, kI64), cache(3, {2, 2, n}, kI64)};
    if (!op_.starts_with("rope")) return {rowwise({3, n}), rowwise({n, 9}), rowwise({2, 8 * n})};
    std::vector<Problem> list;
    for (const double interleaved : {0, 1}) {
      for (const Shape& shape : {Shape{n, 2, 4}, {2, n, 4}, {2, 2, 2 * n}})
        list.push_back(rope(shape, shape[2], {shape[0]}, {{"interleaved", interleaved}}));
    }
    return list;
  }

  std::vector<Problem> real() { return {of_size(33, 4096), of_size(5, 16384)}; }

 private:
  Values random(const Shape& shape, double mean = 0) { return source_.random(shape, mean); }

  Problem rowwise(const Shape& shape, double mean = 0) {
    static const std::map<std::string, std::array<std::vector<const char*>, 2>> kNames = {
        {"rmsnorm", {{{}, {"weight"}}}},
        {"add_rmsnorm", {{{"residual"}, {"weight"}}}},
        {"rmsnorm_bwd", {{{"dy"}, {"weight"}}}},
        {"layernorm", {{{}, {"weight", "bias"}}}},
        {"layernorm_modulate", {{{}, {"scale", "shift"}}}},
        {"modulate_fused", {{{}, {"scale", "shift"}}}},
        {"gate_add", {{{"branch"}, {"gate"}}}}};
    Problem problem{op_, {{"x", random(shape, mean)}}};
    for (const char* name : kNames.at(op_)[0]) problem.inputs[name] = random(shape);
    for (const char* name : kNames.at(op_)[1]) problem.inputs[name] = random({shape.back()});
    return problem;
  }

  Problem with_nan_and_infinity() {
    Problem problem = rowwise({5, 70});
    Values& x = problem.inputs["x"];
    x[70 + 69] = NAN;
    x[(3 * 70) + 5] = INFINITY;
    return problem;
  }

  void add_options(std::vector<Problem>& list) {
    if (op_.find("norm") != std::string::npos)
      list.emplace_back(rowwise({3, 50})).params = {{"eps", 0.5}};
    if (op_.ends_with("rmsnorm"))
      list.emplace_back(rowwise({3, 50})).params = {{"weight_offset", 1}};
    if (op_.starts_with("layernorm")) {
      list.push_back(rowwise({3, 777}, dtype_ == f32 ? 1e5 : 100));
      // A lone outlier, wherever a pivot might be taken from.
      Values& x = list.emplace_back(rowwise({4, 16384})).inputs["x"];
      std::ranges::fill(x.data, 0);
      for (const int at : {0, 16384 + 5461, (2 * 16384) + 8192, (4 * 16384) - 1})
        x[at] = rounded(dtype_, 1.1);
    }
    for (const int dim : op_ == "rmsnorm" ? std::vector{0, 1, -2, 2} : std::vector<int>{}) {
      const Shape shape = {3, 70, 5};
      list.push_back({op_,
                      {{"x", random(shape)}, {"weight", random({shape[(dim + 3) % 3]})}},
                      {{"dim", dim}}});
    }
    for (const int absent : op_ == "layernorm" ? std::vector{1, 2, 3} : std::vector<int>{}) {
      Tensors& inputs = list.emplace_back(rowwise({3, 72})).inputs;
      if ((absent & 1) != 0) inputs.erase("weight");
      if ((absent & 2) != 0) inputs.erase("bias");
    }
    const char* broadcast = op_ == "gate_add"                           ? "gate"
                            : op_.find("modulate") != std::string::npos ? "scale"
                                                                        : nullptr;
    for (const Shape& shape : {Shape{2, 1, 37}, {2, 5, 37}, {5, 37}, {2, 5, 1}, {1}, {}}) {
      if (broadcast != nullptr)
        list.emplace_back(rowwise({2, 5, 37})).inputs[broadcast] = random(shape);
    }
    for (const Shape& shape : {Shape{2, 1, 40}, {2, 5, 1}}) {
      if (broadcast != nullptr)
        list.emplace_back(rowwise({2, 5, 40})).inputs[broadcast] = random(shape);
    }
  }

  Problem rope(Shape shape, int64_t turned, const Shape& positions, Params params = {},
               DType index = kI64, bool f32_tables = false) {
    constexpr int64_t kRows = 11;
    const bool flat = params.contains("head_dim");
    const auto heads = [&](int64_t count) {
      Shape s = shape;
      s[s.size() - 2] = count;
      if (flat) s.pop_back(), s.back() *= shape.back();
      return random(s);
    };
    Problem problem{op_, {}, std::move(params)};
    problem.inputs[op_ == "rope" ? "x" : "q"] = heads(shape[shape.size() - 2]);
    if (op_ == "rope_qk") problem.inputs["k"] = heads(shape[shape.size() - 2] / 2);
    for (const char* table : {"cos", "sin"})
      problem.inputs[table] = random_values({kRows, turned / 2}, f32_tables ? f32 : dtype_, rng_);
    if (!positions.empty())
      problem.inputs["positions"] = source_.indices(positions, index, 0, kRows - 1);
    return problem;
  }

  std::vector<Problem> rotations() {
    std::vector<Problem> list;
    for (const double interleaved : {0, 1}) {
      const Params style = {{"interleaved", interleaved}};
      list.push_back(rope({2, 5, 3, 150}, 142, {2, 5}, style));
      list.push_back(rope({11, 4, 128}, 128, {}, style));
      list.push_back(rope({2, 3, 14, 104}, 32, {2, 3}, style, kI32, true));
      list.push_back(rope({1, 1, 2}, 2, {1}, style, kI32));
      list.push_back(rope({3, 2, 2, 33}, 10, {2}, style, kI32, true));
      list.push_back(
          rope({3, 2, 131, 8}, 8, {1, 2}, {{"interleaved", interleaved}, {"inverse", 1}}));
      list.push_back(
          rope({2, 3, 4, 24}, 16, {2, 3}, {{"interleaved", interleaved}, {"head_dim", 24}}));
    }
    list.push_back(rope({2, 2, 7}, 0, {}));
    list.push_back(rope({2, 0, 4, 8}, 8, {2, 0}));
    return list;
  }

  Problem rope_2d(const Shape& shape, DType index, int64_t reach, Params params = {}) {
    return {op_,
            {{"x", random(shape)},
             {"positions", source_.indices({shape[0], shape[1], 2}, index, -reach, reach)}},
            std::move(params)};
  }

  std::vector<Problem> rotations_2d() {
    // In f64, the error of an angle grows with it, in the reference too.
    const int64_t far = dtype_ == f64 ? 50 : 1'000'000;
    std::vector<Problem> list = {rope_2d({2, 5, 3, 76}, kI64, 30),
                                 rope_2d({1, 1, 1, 4}, kI32, 3),
                                 rope_2d({1, 7, 2, 64}, kI32, far),
                                 rope_2d({2, 3, 2, 20}, kI64, 9, {{"fwd", -1}, {"base", 10000}}),
                                 rope_2d({2, 0, 2, 8}, kI64, 1),
                                 rope_2d({1, 2, 35, 288}, kI64, 20)};
    if (dtype_ != f64) list.push_back(rope_2d({1, 3, 2, 8}, kI64, 3'000'000'000, {{"fwd", 0.001}}));
    return list;
  }

  Problem cache(int64_t rows, const Shape& shape, DType index) {
    Values slots({shape[0]}, index);
    std::vector<double> order(rows);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, rng_);
    // The second has no bits set in its lower half.
    const double skipped = index == kI32 ? -1 : -0x1p32;
    for (int64_t i = 0; i < slots.size(); ++i) slots[i] = i % 4 == 3 ? skipped : order[i];
    return {
        op_,
        {{"cache", random({rows, shape[1], shape[2]})}, {"x", random(shape)}, {"slots", slots}}};
  }

  Problem table(Params params) const {
    params.insert({{"rotary_dim", 70}, {"max_position", 37}});
    return {op_, {}, params};
  }

  std::vector<Problem> tables() const {
    const std::string original = "original_max_position_embeddings";
    return {table({}),
            table({{"rotary_dim", 2}, {"max_position", 30000}, {"rope_theta", 5e5}}),
            table({{"max_position", 0}}),
            table({{"rope_type", 1}, {"factor", 4}}),
            table({{"rope_type", 2},
                   {"factor", 8},
                   {"low_freq_factor", 1},
                   {"high_freq_factor", 4},
                   {original, 512}}),
            table({{"rope_type", 3}, {"factor", 16}, {original, 4096}}),
            table({{"rope_type", 3}, {"factor", 0.5}, {original, 64}}),
            table({{"rope_type", 3},
                   {"factor", 4},
                   {original, 2048},
                   {"beta_fast", 16},
                   {"beta_slow", 2},
                   {"attention_factor", 1.5}})};
  }

  Source& source_;
  const std::string& op_ = source_.op;
  DType dtype_ = source_.dtype;
  std::mt19937& rng_ = source_.rng;
};

}  // namespace

constinit const Family kFused = {
    [](Source& source) { return Maker(source).all(); },
    [](Source& source, int64_t rows, int64_t width) { return Maker(source).of_size(rows, width); },
    [](Source& source, int64_t extent) { return Maker(source).with_extent(extent); },
    [](Source& source) { return Maker(source).real(); }, fused_reference};

}  // namespace halyard::test
