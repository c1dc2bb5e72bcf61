// Products of matrices, and attention.
#include <cfloat>
#include <cmath>

#include "tests/support/families.h"

namespace halyard::test {
namespace products {
namespace {

Problem linear(Source& source, Shape rows, int64_t k, int64_t n, int activation = 0) {
  rows.push_back(k);
  Problem problem = source.problem({{"x", rows}, {"weight", {n, k}}}, {{"activation", activation}});
  if (activation % 2 == 0) problem.inputs["bias"] = source.random({n});
  rows.back() = n;
  if (activation == 1 || activation == 2) problem.inputs["residual"] = source.random(rows);
  return problem;
}

std::vector<Problem> linears(Source& source) {
  std::vector<Problem> list = {
      linear(source, {67}, 45, 53),       linear(source, {}, 1, 1, 1),
      linear(source, {2, 3}, 131, 29, 2), linear(source, {1}, 264, 110, 3),
      linear(source, {48}, 16, 7, 4),     linear(source, {7, 7}, 301, 24, 1),
      linear(source, {261}, 3, 100),      linear(source, {0}, 4, 4),
      linear(source, {3}, 4, 0)};
  for (const int64_t rows : {1, 5, 50}) {
    list.push_back(linear(source, {rows}, 0, 4));
    list.emplace_back(linear(source, {rows}, 19, 9, 1)).inputs["weight"][40] = INFINITY;
    list.emplace_back(linear(source, {rows}, 19, 9, 1)).inputs["x"][18] = NAN;
    for (const DType weights : source.dtype == f32 ? std::vector{f16, bf16} : std::vector<DType>{})
      list.emplace_back(linear(source, {rows}, 43, 27)).inputs["weight"] =
          random_values({27, 43}, weights, source.rng);
  }
  return list;
}

std::vector<Problem> matmuls(Source& source) {
  std::vector<Problem> list;
  for (const auto& [a, b] : {std::pair<Shape, Shape>{{2, 9, 45}, {2, 45, 53}},
                             {{1, 1}, {1, 1}},
                             {{2, 1, 5, 7}, {3, 7, 26}},
                             {{70, 133}, {133, 66}},
                             {{2, 3, 2, 2, 3, 4}, {3, 1, 2, 4, 5}},
                             {{3, 0}, {0, 4}},
                             {{0, 3, 2}, {1, 2, 4}}})
    list.push_back(source.problem({{"a", a}, {"b", b}}));
  list.emplace_back(list[0]).inputs["b"][60] = NAN;
  return list;
}

struct Heads {
  int64_t batch, queries, keys, heads, key_heads, size, value_size;
};

Problem attention(Source& source, const Heads& h, Params params = {}, const Shape& bias = {}) {
  Problem problem = source.problem({{"q", {h.batch, h.queries, h.heads, h.size}},
                                    {"k", {h.batch, h.keys, h.key_heads, h.size}},
                                    {"v", {h.batch, h.keys, h.key_heads, h.value_size}}},
                                   std::move(params));
  if (!bias.empty()) problem.inputs["bias"] = source.random(bias);
  return problem;
}

// Fills some of a batch entry's keys and values with NaN.
void spoil(Problem& problem, int64_t entry, int64_t first, int64_t end) {
  for (const char* name : {"k", "v"}) {
    Values& t = problem.inputs[name];
    const int64_t width = t.shape[2] * t.shape[3];
    std::fill_n(t.data.begin() + (((entry * t.shape[1]) + first) * width), (end - first) * width,
                NAN);
  }
}

// Each way to mask, on rows that are masked whole, a NaN in a key, and one in a masked value.
void add_masks(Source& source, int64_t queries, std::vector<Problem>& list) {
  for (const Params& params : std::vector<Params>{{},
                                                  {{"softmax", 1}},
                                                  {{"softmax", 2}},
                                                  {{"softmax", 2}, {"mask_mode", 1}},
                                                  {{"mask_value", -1e9}},
                                                  {{"mask_value", -2}, {"mask_mode", 1}}}) {
    Problem& masked = list.emplace_back(attention(source, {4, queries, 37, 1, 1, 4, 4}, params));
    Values& mask = masked.inputs["mask"] = source.indices({4, 1, queries, 37}, source.dtype, 0, 1);
    std::fill_n(mask.data.begin(), 37, 0);
    masked.inputs["k"][(37 * 4 * 2) + 9] = masked.inputs["v"][(37 * 4 * 3) + 9] = NAN;

    Problem& hidden = list.emplace_back(attention(source, {2, queries, 70, 1, 1, 4, 4}, params));
    hidden.params["causal"] = 1;
    hidden.inputs["read_hidden"] = Values({2}, i64, {0, 1});
    hidden.inputs["v"].data.back() = hidden.inputs["v"][(70 * 4) - 1] = INFINITY;
  }
}

std::vector<Problem> attentions(Source& source) {
  const Params top_left = {{"causal", 1}}, bottom_right = {{"causal", 2}};
  std::vector<Problem> list = {attention(source, {2, 19, 37, 2, 1, 21, 13}),
                               attention(source, {1, 1, 1, 1, 1, 1, 1}),
                               attention(source, {1, 3, 300, 4, 2, 9, 35}, bottom_right),
                               attention(source, {1, 35, 35, 3, 1, 8, 8}, top_left),
                               attention(source, {1, 17, 250, 1, 1, 4, 130}, {{"scale", 0.3}}),
                               attention(source, {1, 66, 520, 4, 1, 10, 3}, bottom_right),
                               attention(source, {1, 1, 530, 2, 2, 16, 16}),
                               attention(source, {0, 2, 2, 2, 2, 2, 2}),
                               attention(source, {1, 2, 3, 1, 1, 0, 2})};
  for (const int64_t queries : {1, 4, 23}) {
    list.push_back(attention(source, {1, queries, 0, 1, 1, 4, 4}));
    // The first queries see no key.
    list.emplace_back(attention(source, {1, queries, 3, 1, 1, 4, 4}, bottom_right)).inputs["v"][0] =
        NAN;
    list.push_back(
        attention(source, {2, queries, 11, 2, 2, 6, 5}, {{"softcap", 1.5}}, {2, 1, queries, 11}));
    spoil(
        list.emplace_back(attention(source, {1, queries, 40, 1, 1, 4, 4}, top_left, {queries, 1})),
        0, queries, 40);
    spoil(list.emplace_back(
              attention(source, {1, queries, 300, 1, 1, 4, 4}, {{"causal", 2}, {"window", 9}})),
          0, 0, 292 - queries);

    Problem& lengths = list.emplace_back(
        attention(source, {3, queries, 270, 1, 1, 4, 4}, queries == 4 ? Params{} : bottom_right));
    lengths.inputs["kv_len"] = Values({3}, queries == 4 ? DType::i32 : i64, {33, 0, 270});
    spoil(lengths, 0, 33, 270);
    spoil(lengths, 1, 0, 270);

    // Rows that are masked in part, whole, and by the lowest number; and a NaN in one query.
    Problem& masked =
        list.emplace_back(attention(source, {4, queries, 40, 1, 1, 4, 4}, {}, {4, 1, 1, 40}));
    std::vector<double>& bias = masked.inputs["bias"].data;
    std::fill_n(bias.begin(), 35, -INFINITY);
    std::fill_n(bias.begin() + 40, 40, -INFINITY);
    if (source.dtype == f32) std::fill_n(bias.begin() + 80, 40, -FLT_MAX);
    if (source.dtype == f32) bias[130] = 3e38f;
    masked.inputs["q"].data.back() = NAN;
    add_masks(source, queries, list);
  }
  return list;
}

Problem stacked(Source& source, bool by_head, const Heads& h, Params params = {},
                const Shape& bias = {}) {
  const int64_t width = (2 * h.size) + h.value_size;
  params.insert({{"layout", by_head}, {"head_dim", h.size}, {"num_heads", by_head ? 0 : h.heads}});
  Problem problem = source.problem({{"qkv", by_head ? Shape{h.keys, h.batch, h.heads, width}
                                                    : Shape{h.batch, h.keys, h.heads * width}}},
                                   params);
  if (!bias.empty()) problem.inputs["bias"] = source.random(bias);
  return problem;
}

std::vector<Problem> all(Source& source) {
  if (source.op == "linear") return linears(source);
  if (source.op == "matmul") return matmuls(source);
  if (source.op == "attention") return attentions(source);
  std::vector<Problem> list;
  for (const bool by_head : {false, true}) {
    for (const int64_t tokens : {19, 1, 6}) {
      list.push_back(stacked(source, by_head, {2, tokens, tokens, 2, 2, 9, 5}));
      list.push_back(stacked(source, by_head, {1, tokens, tokens, 2, 2, 8, 8},
                             {{"causal", 1}, {"window", 4}}, {2, 1, tokens}));
    }
  }
  return list;
}

Problem of_size(Source& source, int64_t rows, int64_t width) {
  const int64_t part = std::max<int64_t>(width / 8, 1);
  if (source.op == "linear") return linear(source, {rows}, part, part);
  if (source.op == "matmul") return source.problem({{"a", {rows, part}}, {"b", {part, part}}});
  const Heads heads{2, rows, rows, 2, 1, (part + 7) / 8, (part + 7) / 8};
  return source.op == "attention" ? attention(source, heads, {{"causal", 1}})
                                  : stacked(source, false, heads);
}

std::vector<Problem> with_extent(Source& source, int64_t n) {
  std::vector<Problem> list;
  const auto product = [&](int64_t rows, int64_t k, int64_t cols) {
    list.push_back(source.op == "linear" ? linear(source, {rows}, k, cols)
                                         : source.problem({{"a", {rows, k}}, {"b", {k, cols}}}));
  };
  const auto heads = [&](int64_t queries, int64_t keys, int64_t size, int64_t value_size) {
    const Heads h{1, queries, keys, 1, 1, size, value_size};
    list.push_back(source.op == "attention" ? attention(source, h, {{"causal", 2}})
                                            : stacked(source, false, h, {{"causal", 1}}));
  };
  const bool attends = source.op.starts_with("attention");
  for (const int64_t rows : {1, 5, 50}) {
    if (!attends) product(rows, n, 9), product(rows, 9, n);
    if (attends && n < 260) heads(rows, rows, n, 3), heads(rows, rows, 3, n);
    if (source.op == "attention") heads(rows, n, 2, 2);
  }
  if (!attends) product(n, 9, 33);
  if (attends && n < 520) heads(n, n, 2, 2);
  return list;
}

std::vector<Problem> real(Source& source) {
  if (source.op == "linear") {
    return {linear(source, {1}, 14336, 96), linear(source, {8}, 4096, 130),
            linear(source, {64}, 4096, 72, 4), linear(source, {197}, 768, 200, 2)};
  }
  if (source.op == "matmul")
    return {source.problem({{"a", {2, 197, 64}}, {"b", {2, 64, 197}}}),
            source.problem({{"a", {60, 4096}}, {"b", {4096, 70}}})};
  if (source.op != "attention") return {stacked(source, false, {1, 197, 197, 2, 2, 64, 64})};
  return {attention(source, {1, 1, 4100, 4, 1, 128, 128}),
          attention(source, {1, 1, 2048, 2, 2, 64, 64}),
          attention(source, {1, 70, 1100, 4, 1, 128, 128}, {{"causal", 2}}),
          attention(source, {1, 577, 577, 1, 1, 64, 64})};
}

Values multiply(const Problem& problem) {
  const bool is_linear = problem.op == "linear";
  const Values &a = problem.inputs.at(is_linear ? "x" : "a"),
               &b = problem.inputs.at(is_linear ? "weight" : "b");
  const int64_t depth = a.shape.back(), n = b.shape[is_linear ? 0 : b.shape.size() - 1];
  const auto leading = [](const Shape& s) { return Shape(s.begin(), s.end() - 2); };
  Shape left = is_linear ? a.shape : broadcast_shape(leading(a.shape), leading(b.shape)),
        right = left;
  if (!is_linear)
    left.insert(left.end(), a.shape.end() - 2, a.shape.end()),
        right.insert(right.end(), {depth, n});
  Shape shape = left;
  shape.back() = n;
  Values y(shape, a.dtype);
  for (int64_t i = 0; i < y.size(); ++i) {
    double sum = problem.inputs.contains("bias") ? problem.inputs.at("bias")[i % n] : 0;
    double magnitude = std::abs(sum);
    if (problem.inputs.contains("residual"))
      sum += problem.inputs.at("residual")[i],
          magnitude += std::abs(problem.inputs.at("residual")[i]);
    if (depth > 0) {
      const int64_t batch = is_linear ? 0 : i / n / shape[shape.size() - 2];
      const double* row = &broadcast(a, left, i / n * depth);
      const double* col =
          is_linear ? &b.data[i % n * depth] : &broadcast(b, right, (batch * depth * n) + (i % n));
      for (int64_t k = 0, step = is_linear ? 1 : n; k < depth; ++k)
        sum += row[k] * col[k * step], magnitude += std::abs(row[k] * col[k * step]);
    }
    y.set(i, activate(problem.whole("activation"), sum), magnitude);
  }
  return y;
}

struct Score {
  const double* value;  // the key's
  double logit, magnitude, weight = 0;
};

// Of the keys that one query reads.
std::vector<Score> scores_of(const Problem& problem, const Heads& h, int64_t row) {
  const auto optional = [&](const char* name) {
    return problem.inputs.contains(name) ? &problem.inputs.at(name) : nullptr;
  };
  const Values &q = problem.inputs.at("q"), &k = problem.inputs.at("k"),
               &v = problem.inputs.at("v");
  const Values *bias = optional("bias"), *mask = optional("mask"), *kv_len = optional("kv_len"),
               *read_hidden = optional("read_hidden");
  const double scale = problem.param("scale", h.size > 0 ? 1 / std::sqrt(h.size) : 1),
               cap = problem.param("softcap"), fill = problem.param("mask_value", -INFINITY);
  const int64_t causal = problem.whole("causal"), window = problem.whole("window"),
                adds = problem.whole("mask_mode");
  const int64_t head = row % h.heads, query = row / h.heads % h.queries,
                entry = row / h.heads / h.queries;
  const int64_t length = kv_len != nullptr ? static_cast<int64_t>((*kv_len)[entry]) : h.keys;
  const int64_t own = causal == 2 ? query + length - h.queries : query;
  const Shape all = {h.batch, h.heads, h.queries, h.keys};
  std::vector<Score> scores;
  for (int64_t key = 0; key < length; ++key) {
    const bool hidden = causal != 0 && (key > own || (window > 0 && key <= own - window));
    if (hidden && (read_hidden == nullptr || (*read_hidden)[entry] == 0)) continue;
    const int64_t place =
        (((entry * h.keys) + key) * h.key_heads) + (head / (h.heads / h.key_heads));
    const int64_t at = (((((entry * h.heads) + head) * h.queries) + query) * h.keys) + key;
    Score& s = scores.emplace_back(Score{v.data.data() + (place * h.value_size), 0, 0});
    for (int64_t i = 0; i < h.size; ++i) {
      const double term = scale * q[(row * h.size) + i] * k[(place * h.size) + i];
      s.logit += term, s.magnitude += std::abs(term);
    }
    if (cap > 0) s.logit = cap * std::tanh(s.logit / cap);
    if (bias != nullptr) s.logit += broadcast(*bias, all, at);
    if (hidden || (mask != nullptr && broadcast(*mask, all, at) == 0))
      s.logit = (adds != 0 ? s.logit : 0) + fill;
  }
  return scores;
}

// `rule` is the parameter softmax.
void weigh(std::vector<Score>& scores, int64_t rule) {
  double top = -INFINITY, total = 0;
  for (const Score& s : scores) top = std::isnan(s.logit) || s.logit > top ? s.logit : top;
  if (top == -INFINITY && rule == 0) return scores.clear();
  for (Score& s : scores) total += s.weight = std::exp(s.logit - top);
  for (Score& s : scores) s.weight = std::isnan(total) && rule == 2 ? 0 : s.weight / total;
}

Values attend(const Problem& problem) {
  const Values &q = problem.inputs.at("q"), &k = problem.inputs.at("k"),
               &v = problem.inputs.at("v");
  const Heads h{q.shape[0], q.shape[1], k.shape[1], q.shape[2], k.shape[2], q.shape[3], v.shape[3]};
  Values y({h.batch, h.queries, h.heads, h.value_size}, q.dtype);
  // With over 16 rows for a key head, each bf16 weight may be off by a rounding and a rough exp.
  const bool rounds =
      problem.on_matrix_unit && q.dtype == bf16 && h.queries * h.heads > 16 * h.key_heads;
  // Tensor cores take heads of whole vectors. In f16, a weight far below the largest is subnormal.
  const bool narrow =
      problem.on_tensor_cores && q.dtype != f32 && h.size % 8 + h.value_size % 8 == 0;
  const double weight_error = rounds           ? 0x1p-8 + 1.3e-4
                              : !narrow        ? 0
                              : q.dtype == f16 ? 0x1p-11
                                               : 0x1p-8;
  y.leeway.resize(y.size());
  y.magnitude.resize(y.size());
  for (int64_t row = 0; row < h.batch * h.queries * h.heads; ++row) {
    std::vector<Score> scores = scores_of(problem, h, row);
    weigh(scores, problem.whole("softmax"));
    const int64_t first = row * h.value_size;
    for (const Score& s : scores) {
      for (int64_t i = 0; i < h.value_size; ++i) y[first + i] += s.weight * s.value[i];
    }
    const double least_error = narrow && q.dtype == f16 && !scores.empty()
                                   ? 0x1p-24 * std::ranges::max(scores, {}, &Score::weight).weight
                                   : 0;
    // The error of a weight moves the result by the distance of its value.
    for (const Score& s : scores) {
      for (int64_t i = 0; i < h.value_size && s.weight > 0; ++i) {
        const double pull = s.weight * std::abs(s.value[i] - y[first + i]);
        y.magnitude[first + i] += (s.weight * std::abs(s.value[i])) + (pull * s.magnitude);
        y.leeway[first + i] += std::max(weight_error, least_error / s.weight) * pull;
      }
    }
  }
  return y;
}

Values attend_stacked(Problem problem) {
  const Values qkv = problem.inputs.at("qkv");
  const bool by_head = problem.whole("layout") == 1;
  const int64_t batch = qkv.shape[by_head ? 1 : 0], tokens = qkv.shape[by_head ? 0 : 1],
                size = problem.whole("head_dim");
  const int64_t heads = by_head ? qkv.shape[2] : problem.whole("num_heads"),
                width = qkv.shape.back() / (by_head ? 1 : heads);
  // Where a token of [B, S] is in the caller's tensors.
  const auto place = [&](int64_t token) {
    return by_head ? (token % tokens * batch) + (token / tokens) : token;
  };
  for (int64_t which = 0; const char* name : {"q", "k", "v"}) {
    const int64_t own = which == 2 ? width - (2 * size) : size;
    Values& part = problem.inputs[name] = Values({batch, tokens, heads, own}, qkv.dtype);
    for (int64_t i = 0; i < part.size(); ++i) {
      const int64_t head = i / own % heads, start = by_head ? (head * width) + (which * size)
                                                            : (which * heads * size) + (head * own);
      part[i] = qkv[(place(i / own / heads) * heads * width) + start + (i % own)];
    }
    ++which;
  }
  const Values plain = attend(problem);
  Values y = plain;
  if (by_head) std::swap(y.shape[0], y.shape[1]);
  const int64_t run = heads * y.shape[3];
  for (int64_t i = 0; i < y.size(); ++i) {
    const int64_t at = (place(i / run) * run) + (i % run);
    y.set(at, plain[i], plain.magnitude[i]);
    y.leeway[at] = plain.leeway[i];
  }
  return y;
}

Tensors answer(const Problem& problem) {
  if (problem.op == "attention_stacked") return {{"y", attend_stacked(problem)}};
  return {{"y", problem.op == "attention" ? attend(problem) : multiply(problem)}};
}

constexpr Family kFamily = {all, of_size, with_extent, real, answer};

}  // namespace
}  // namespace products

constinit const Family kProducts = products::kFamily;

}  // namespace halyard::test
