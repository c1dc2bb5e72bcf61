// Paged attention, and choosing among a row's largest values.
#include <cmath>
#include <numeric>
#include <span>

#include "tests/support/families.h"

namespace halyard::test {
namespace serving {
namespace {

struct Cache {
  int64_t page, heads, key_heads, size, value_size, least_table_width = 1;
};
struct Sequence {
  int64_t queries, keys;
};

// The pages are shuffled. Whatever no sequence owns is NaN, and the table's spare entries are -1.
Problem paged(Source& source, const Cache& c, const std::vector<Sequence>& sequences,
              Params params = {}) {
  const auto pages_of = [&](const Sequence& s) { return (s.keys + c.page - 1) / c.page; };
  const int64_t batch = std::ssize(sequences);
  int64_t pages = 1, width = c.least_table_width;
  Values kv_len({batch}, i64), q_start({batch + 1}, DType::i32);
  for (int64_t b = 0; const Sequence& s : sequences) {
    pages += pages_of(s), width = std::max(width, pages_of(s) + 1);
    kv_len[b] = static_cast<double>(s.keys);
    q_start[b + 1] = q_start[b] + static_cast<double>(s.queries);
    ++b;
  }
  std::vector<int64_t> order(pages);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, source.rng);
  Values table({batch, width}, DType::i32, std::vector<double>(batch * width, -1));
  std::vector<bool> owned(pages * c.page);
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t key = 0; key < sequences[b].keys; ++key) {
      const int64_t page = order.end()[-1 - (key / c.page)];
      table[(b * width) + (key / c.page)] = static_cast<double>(page);
      owned[(page * c.page) + (key % c.page)] = true;
    }
    order.resize(order.size() - pages_of(sequences[b]));
  }
  Problem problem = source.problem({{"q", {static_cast<int64_t>(q_start[batch]), c.heads, c.size}},
                                    {"k_cache", {pages, c.page, c.key_heads, c.size}},
                                    {"v_cache", {pages, c.page, c.key_heads, c.value_size}}},
                                   std::move(params));
  for (const char* name : {"k_cache", "v_cache"}) {
    Values& cache = problem.inputs[name];
    for (int64_t i = 0; i < cache.size(); ++i) {
      if (!owned[i / c.key_heads / cache.shape[3]]) cache[i] = NAN;
    }
  }
  problem.inputs.insert({{"pages", table}, {"kv_len", kv_len}, {"q_start", q_start}});
  return problem;
}

std::vector<Problem> pageds(Source& source) {
  std::vector<Problem> list = {paged(source, {4, 2, 1, 21, 13}, {{19, 37}, {1, 9}, {11, 11}}),
                               paged(source, {1, 1, 1, 1, 1}, {{1, 1}}),
                               paged(source, {16, 4, 2, 16, 16}, {{1, 300}, {1, 16}, {1, 17}}),
                               paged(source, {3, 1, 1, 4, 4}, {{100, 110}}),
                               paged(source, {2, 1, 1, 4, 4}, {{0, 3}})};
  for (const int64_t queries : {1, 4, 40}) {
    // One sequence has no queries, one has no keys, and the first queries of another see none.
    const std::vector<Sequence> mixed = {{queries, 45}, {0, 5}, {2, 0}, {3, 2}};
    const Cache cache{5, 2, 1, 6, 5};
    list.push_back(paged(source, cache, mixed, {{"causal", 0}, {"softcap", 1.5}}));
    Problem& sinking =
        list.emplace_back(paged(source, cache, mixed, {{"window", 7}, {"scale", 0.3}}));
    sinking.inputs["sinks"] = source.random({2}, 1);
  }
  return list;
}

// It is attention to all the sequences' keys at once, under a mask, and to one more for the sink.
Values attend(const Problem& problem) {
  const auto at = [&](const char* name, int64_t i) {
    return static_cast<int64_t>(problem.inputs.at(name)[i]);
  };
  const Values &q = problem.inputs.at("q"), &table = problem.inputs.at("pages");
  const int64_t tokens = q.shape[0], heads = q.shape[1],
                page = problem.inputs.at("k_cache").shape[1];
  std::vector<std::pair<int64_t, int64_t>> keys;  // a sequence, and a place in it
  for (int64_t b = 0; b < table.shape[0]; ++b) {
    for (int64_t key = 0; key < at("kv_len", b); ++key) keys.emplace_back(b, key);
  }
  const int64_t count = std::ssize(keys) + 1, window = problem.whole("window");

  Problem plain{
      "attention", {{"q", q}}, problem.params, problem.on_matrix_unit, problem.on_tensor_cores};
  plain.params.erase("causal"), plain.params.erase("window");
  plain.inputs["q"].shape.insert(plain.inputs["q"].shape.begin(), 1);
  for (const std::string name : {"k", "v"}) {
    const Values& cache = problem.inputs.at(name + "_cache");
    Values& dense = plain.inputs[name] = Values({1, count, cache.shape[2], cache.shape[3]});
    const int64_t width = cache.shape[2] * cache.shape[3];
    for (auto to = dense.data.begin(); const auto& [b, key] : keys) {
      const int64_t slot = (at("pages", (b * table.shape[1]) + (key / page)) * page) + (key % page);
      to = std::copy_n(cache.data.begin() + (slot * width), width, to);
    }
  }
  Values& bias = plain.inputs["bias"] = Values({heads, tokens, count});
  std::ranges::fill(bias.data, -INFINITY);
  for (int64_t row = 0; row < heads * tokens; ++row) {
    const int64_t token = row % tokens;
    for (int64_t i = row * count; const auto& [b, key] : keys) {
      const int64_t end = at("q_start", b + 1), own = at("kv_len", b) - (end - token);
      const bool hidden =
          problem.whole("causal", 1) != 0 && (key > own || (window > 0 && key <= own - window));
      if (at("q_start", b) <= token && token < end && !hidden) bias[i] = 0;
      ++i;
    }
    if (problem.inputs.contains("sinks"))
      bias[((row + 1) * count) - 1] = problem.inputs.at("sinks")[row / tokens];
  }
  Values y = reference(plain).at("y");
  y.shape.erase(y.shape.begin());
  return y;
}

std::span<const double> row_of(const Values& values, int64_t row) {
  return std::span(values.data).subspan(row * values.shape.back(), values.shape.back());
}

// From the largest down. NaN comes first, and of equal values the lower position.
std::vector<int64_t> ranked(std::span<const double> row) {
  std::vector<int64_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return row[a] > row[b] || (std::isnan(row[a]) && !std::isnan(row[b]));
  });
  return order;
}

Tensors largest(const Problem& problem) {
  const Values& x = problem.inputs.at("x");
  Shape shape = x.shape;
  const int64_t k = shape.back() = problem.whole("k");
  Values values(shape, x.dtype), indices(shape, i64);
  for (int64_t row = 0; row * k < values.size(); ++row) {
    const std::vector<int64_t> order = ranked(row_of(x, row));
    for (int64_t i = 0; i < k; ++i) {
      values[(row * k) + i] = row_of(x, row)[order[i]];
      indices[(row * k) + i] = static_cast<double>(order[i]);
    }
  }
  return {{"values", values}, {"indices", indices}};
}

Problem topk(Source& source, const Shape& shape, int64_t k) {
  return source.problem({{"x", shape}}, {{"k", k}});
}

std::vector<Problem> topks(Source& source) {
  std::vector<Problem> list = {topk(source, {5, 67}, 8),   topk(source, {1}, 1),
                               topk(source, {2, 2, 9}, 9), topk(source, {2, 700}, 40),
                               topk(source, {0, 4}, 2),    topk(source, {2, 300}, 0)};
  for (const auto& [length, k] : {std::pair<int64_t, int64_t>{20, 15}, {300, 15}, {40, 7}}) {
    Values& x = list.emplace_back(topk(source, {2, length}, k)).inputs["x"];
    x = source.indices(x.shape, source.dtype, -9, 0);
    x[3] = x[17] = NAN, x[5] = INFINITY, x[6] = -0.0;
    std::fill_n(x.data.begin() + length, length - 2, -INFINITY);
  }
  return list;
}

// Of drawing each token, by sorting, as Transformers does.
std::vector<double> probabilities(const Problem& problem, std::span<const double> logits) {
  std::vector<int64_t> order = ranked(logits);
  std::vector<double> p(logits.size());
  const double peak = logits[order[0]], temperature = problem.param("temperature", 1);
  if (temperature == 0 || !std::isfinite(peak)) return p[order[0]] = 1, p;
  const int64_t k = problem.whole("top_k");
  const double kth = k > 0 && k < std::ssize(order) ? logits[order[k - 1]] : -INFINITY;
  for (const int64_t i : order)
    p[i] = logits[i] >= kth ? std::exp((logits[i] - peak) / temperature) : 0;

  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return logits[i]; });
  order.pop_back();
  const double dropped = (1 - problem.param("top_p", 1)) * std::reduce(p.begin(), p.end());
  for (double below = 0; const int64_t i : order) {
    below += p[i];
    if (below <= dropped || p[i] < problem.param("min_p")) p[i] = 0;
  }
  const double total = std::reduce(p.begin(), p.end());
  for (double& each : p) each /= total;
  return p;
}

Values draw(const Problem& problem) {
  const Values& uniform = problem.inputs.at("uniform");
  Values y(uniform.shape, i64);
  for (int64_t row = 0; row < y.size(); ++row) {
    std::vector<double> sums = probabilities(problem, row_of(problem.inputs.at("logits"), row));
    std::partial_sum(sums.begin(), sums.end(), sums.begin());
    y[row] = static_cast<double>(std::ranges::upper_bound(sums, uniform[row]) - sums.begin());
  }
  return y;
}

// Each row's random number is in the middle of a token's share, so no rounding can change the draw.
Problem sample(Source& source, const Values& logits, Params params = {}) {
  Problem problem{"sample", {{"logits", logits}}, std::move(params)};
  Values& uniform = problem.inputs["uniform"] =
      Values({logits.shape.begin(), logits.shape.end() - 1}, f32);
  for (int64_t row = 0; row < uniform.size(); ++row) {
    const std::vector<double> p = probabilities(problem, row_of(logits, row));
    const double least = std::min(1e-4, std::ranges::max(p));
    auto token = static_cast<int64_t>(source.rng() % p.size());
    while (p[token] < least) token = (token + 1) % std::ssize(p);
    uniform[row] = rounded(f32, std::reduce(p.begin(), p.begin() + token) + (p[token] / 2));
  }
  return problem;
}

const Params kAllFilters = {{"temperature", 0.7}, {"top_k", 40}, {"top_p", 0.9}, {"min_p", 0.05}};

std::vector<Problem> samples(Source& source) {
  std::vector<Problem> list = {sample(source, source.random({5, 131})),
                               sample(source, source.random({1})),
                               sample(source, source.random({0, 4}))};
  // With ties, with few tokens that are allowed, and with a largest logit that is not finite.
  Values odd = source.indices({2, 3, 70}, source.dtype, -3, 0);
  std::fill_n(odd.data.begin() + 140, 67, -INFINITY);
  std::fill_n(odd.data.begin() + 210, 70, -INFINITY);
  odd[290] = odd[300] = INFINITY, odd[360] = NAN;
  for (const Params& params : {kAllFilters,
                               {{"top_k", 3}},
                               {{"top_p", 0.55}},
                               {{"top_p", 0}},
                               {{"min_p", 0.3}, {"top_k", 900}},
                               {{"temperature", 0}}}) {
    list.push_back(sample(source, source.random({4, 200}), params));
    list.push_back(sample(source, odd, params));
  }
  return list;
}

std::vector<Problem> all(Source& source) {
  if (source.op == "attention_paged") return pageds(source);
  return source.op == "topk" ? topks(source) : samples(source);
}

Problem of_size(Source& source, int64_t rows, int64_t width) {
  if (source.op == "topk") return topk(source, {rows, width}, 2);
  if (source.op == "sample") return sample(source, source.random({rows, width}), kAllFilters);
  const int64_t size = (width + 63) / 64;
  // With a wide table, decoding needs more scratch than a prompt.
  return paged(source, {16, 2, 1, size, size, 1024}, {{rows, rows}, {1, rows}});
}

std::vector<Problem> with_extent(Source& source, int64_t n) {
  if (source.op == "topk")
    return {topk(source, {2, n}, 3), topk(source, {2, n + 9}, 9), topk(source, {n + 9}, n)};
  if (source.op == "sample") return {of_size(source, 3, n), sample(source, source.random({3, n}))};
  std::vector<Problem> list = {paged(source, {16, 2, 1, 2, 2}, {{1, n}, {1, 3}}),
                               paged(source, {n, 1, 1, 2, 2}, {{20, n + 20}})};
  if (n < 260) list.push_back(paged(source, {7, 1, 1, 2, 2}, {{n, n}, {1, 3}}));
  return list;
}

std::vector<Problem> real(Source& source) {
  if (source.op == "topk") return {topk(source, {64, 128}, 8), topk(source, {151936}, 50)};
  if (source.op == "attention_paged") {
    return {paged(source, {16, 4, 1, 128, 128}, {{1, 4100}, {1, 33}, {1, 900}}),
            paged(source, {16, 4, 1, 64, 64}, {{1, 300}, {110, 400}})};
  }
  const Values logits = source.random({2, 151936});
  return {sample(source, logits, kAllFilters),
          sample(source, logits, {{"temperature", 0.4}, {"top_p", 0.9}})};
}

Tensors answer(const Problem& problem) {
  if (problem.op == "topk") return largest(problem);
  return {{"y", problem.op == "sample" ? draw(problem) : attend(problem)}};
}

constexpr Family kFamily = {all, of_size, with_extent, real, answer};

}  // namespace
}  // namespace serving

constinit const Family kServing = serving::kFamily;

}  // namespace halyard::test
