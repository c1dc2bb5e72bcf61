// softmax(scale * q @ k.T + mask) @ v, with the scale and the mask wherever exporters put them.
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "models/fusion/common.h"

namespace halyard::graph::internal {
namespace {

Pattern scaled(const Pattern& x, const std::string& name) {
  const auto factor = [&](const char* how) {
    return name == "scores" ? any(name + how) : scalar(name + how);
  };
  return either({is("Mul", {x, factor("_times")}), is("Div", {x, factor("_over")}), x});
}

Pattern attention_pattern() {
  const Pattern product =
      is("MatMul", {scaled(any("q"), "q"), scaled(any("k"), "k")}).as("product");
  // A scale that is no number is a near match.
  const Pattern scores = scaled(scaled(product, "product"), "scores");
  const Pattern capped = either(
      {is("Mul", {is("Tanh", {is("Div", {scores, scalar("cap_over")})}), scalar("cap")}), scores});
  const Pattern masked = either({is("Add", {capped, any("mask")}),
                                 is("Where", {any("hidden"), scalar("fill"), capped}),
                                 is("Where", {any("seen"), capped, scalar("fill")}), capped});
  const Pattern weights =
      maybe("Cast", is("Softmax", {maybe("Cast", masked)}).as("softmax")).as("weights");
  const Pattern guarded = is("Where", {is("IsNaN", {any("weights")}), scalar(0), weights});
  return is("MatMul", {either({guarded.as("guarded"), weights}), any("v")});
}

// Whether a bias leaves a key no weight, unless the scores are enormous.
bool hides(double bias, DType dtype) { return bias <= (dtype == f16 ? -65504 : -1e9); }

// If the mask has `seen` for the keys up to each query's own place plus `shift`, and one other
// value for the rest: that value.
std::optional<double> causal_fill(const Value& mask, double seen, int64_t shift) {
  const Value distinct = unbroadcast(mask);
  const int64_t queries = mask.size(2), keys = mask.size(3);
  if (shift < 0 || distinct.size(2) != queries || distinct.size(3) != keys ||
      !can_precompute({distinct}, distinct.count()))
    return {};
  std::optional<double> fill;
  for (int64_t i = 0; const double value : distinct.numbers()) {
    const bool is_seen = i % keys <= (i / keys % queries) + shift;
    if (!is_seen && !fill) fill = value;
    if (value != (is_seen ? seen : *fill)) return {};
    ++i;
  }
  return fill != seen ? fill : std::nullopt;
}

// How many adjacent heads are copies of one.
int64_t copies_in(const Value& x) {
  const Layout::Axis& heads = x.layout().axes[1];
  return !heads.empty() && heads.back().stride == 0 ? heads.back().extent : 1;
}

// Its tensors are [B, H, S, D].
struct Attention {
  explicit Attention(Match& match) : m(match), q(m["q"]), k(m["k"]), v(m["v"]), y(m.result()) {
    m.require(y.rank() <= 4 && std::min({q.rank(), k.rank(), v.rank()}) >= 2,
              fmt::format("its result has {} axes, expected 2 to 4", y.rank()));
    Shape outer = y.shape();
    outer.insert(outer.begin(), 4 - y.rank(), 1);
    const auto lifted = [&](const Value& x) {
      return x.broadcast({outer[0], outer[1], x.size(-2), x.size(-1)});
    };
    q = lifted(q), k = lifted(k).moved(2, 3), v = lifted(v), y = lifted(y);
    m.require(q.size(2) == y.size(2) && k.size(2) == v.size(2),
              "its mask is larger than its scores");
    const int64_t group = std::gcd(copies_in(k), copies_in(v));
    for (Value* x : {&k, &v}) *x = x->sliced(1, 0, outer[1] / group, group);

    const auto number = [&](const std::string& name) {
      if (!m.has(name)) return 1.0;
      m.require(
          m[name].uniform().has_value(),
          fmt::format("its scale is {}, and must be a constant number", to_text(m[name].shape())));
      return *m[name].uniform();
    };
    for (const std::string name : {"q", "k", "product", "scores"})
      scale *= number(name + "_times") / number(name + "_over");
    if (m.has("cap")) cap = number("cap"), scale *= cap / number("cap_over");
    m.require(std::isfinite(scale) && scale != 0, fmt::format("its scale is {}", scale));
    const DType wide = m["softmax"].dtype();
    m.require(wide == q.dtype() || wide == f32, "it rounds its scores before the softmax");
    find_mask();
  }

  // A bias is added. Where gives a mask that is 1 for the scores that it keeps.
  void find_mask() {
    replaces = m.has("fill");
    if (m.has("mask")) mask = m["mask"];
    if (replaces) {
      fill = *m["fill"].uniform();
      m.require(!std::isnan(fill), "it masks with NaN");
      const Value condition = unbroadcast(m[m.has("seen") ? "seen" : "hidden"]);
      const Value one = constant(q.dtype(), {}, {1}), zero = constant(q.dtype(), {}, {0});
      mask = compute("Where", {condition, m.has("seen") ? one : zero, m.has("seen") ? zero : one});
    }
    if (!mask) return;
    mask = mask->broadcast({q.size(0), q.size(1), q.size(2), k.size(2)});
    const double seen = replaces ? 1 : 0;
    for (const int64_t shift : {int64_t{0}, k.size(2) - q.size(2)}) {
      const std::optional<double> rest = causal_fill(*mask, seen, shift);
      if (!rest || !hides(replaces ? fill : *rest, q.dtype())) continue;
      causal = shift == 0 ? "top_left" : "bottom_right";
      if (!replaces) fill = *rest;
      break;
    }
    if (causal != "none" || mask->uniform() == seen) mask.reset();
  }

  // Skipping the keys that a causal mask hides changes nothing, so long as no value is NaN or
  // infinite and no score is large enough to outweigh the mask. This is 1 for each batch entry that
  // has an element too large to be sure.
  Value needs_hidden_keys() const {
    const double depth = static_cast<double>(std::max<int64_t>(q.size(3), 1));
    const double limit =
        std::sqrt(std::min(-fill, 1e30) / (4 * depth * std::max(std::abs(scale), 1e-6)));
    Value total = constant(q.dtype(), {}, {0});
    for (const auto& [x, bound] : {std::pair(q, limit), {k, limit}, {v, INFINITY}}) {
      const Value size = compute("Abs", {x.moved(1, 2)}).cast(f32);
      const Value large = compute("Not", {compute("Less", {size, constant(f32, {}, {bound})})});
      const Value count = Match::temporary(x.dtype(), {x.size(0)});
      m.call("reduce_sum",
             {{"x", copy_of(large.cast(x.dtype())).reshaped({x.size(0), x.count() / x.size(0)})},
              {"y", count}});
      total = compute("Add", {total, count});
    }
    return compute("Less", {constant(q.dtype(), {}, {0}), total});
  }

  // q, k and v must be just those that this layout finds in one tensor.
  void check_stacked(bool by_head) const {
    const Value qkv = q.whole();
    const int64_t b = q.size(0), n = q.size(1), s = q.size(2), h = q.size(3), hv = v.size(3);
    const Shape shape = by_head ? Shape{s, b, n, (2 * h) + hv} : Shape{b, s, n * ((2 * h) + hv)};
    m.require(k.shape() == q.shape() && qkv.count() == count_of(shape),
              fmt::format("q, k and v are not the three parts of a qkv of {}", to_text(shape)));
    const auto expected = [&](int part, int64_t size) {
      const Value all = qkv.reshaped(shape);
      return by_head ? all.sliced(3, part * h, size).moved(0, 2)
                     : all.sliced(2, part * n * h, n * size).reshaped({b, s, n, size}).moved(1, 2);
    };
    const std::array<std::pair<Value, Value>, 3> parts = {
        {{q, expected(0, h)}, {k, expected(1, h)}, {v, expected(2, hv)}}};
    for (const auto& [found, wanted] : parts) {
      m.require(
          found.layout().offset == wanted.layout().offset,
          fmt::format("qkv is not split at {} and {} along axis {} of {}", by_head ? h : n * h,
                      2 * (by_head ? h : n * h), shape.size() - 1, to_text(shape)));
    }
    for (const auto& [found, wanted] : parts)
      m.require(found == wanted,
                fmt::format("q, k and v are not permuted as from a qkv of {}", to_text(shape)));
  }

  void check_cudnn() const {
    m.require(q.dtype() == f16 || q.dtype() == bf16,
              fmt::format("its type is {}, and must be f16 or bf16", name_of(q.dtype())));
    m.require(!mask, "its mask is not causal");
    m.require(cap == 0, "it caps its scores");
    m.require(scale > 0, fmt::format("its scale is {}, and must be positive", scale));
    for (const int64_t size : {q.size(3), v.size(3)})
      m.require(
          size % 8 == 0 && size <= 128,
          fmt::format("its heads have {} elements, expected a multiple of 8 up to 128", size));
    m.require(q.size(2) > 1, "it has just one token");
  }

  // cuDNN has none of the operator's choices about what is not finite.
  void call(bool cudnn = false) const {
    std::map<std::string, Value> tensors = {{"q", q}, {"k", k}, {"v", v}, {"y", y}};
    for (auto& tensor : tensors) tensor.second = tensor.second.moved(1, 2);
    if (mask) tensors.emplace(replaces ? "mask" : "bias", *mask);
    if (causal != "none" && !cudnn) tensors.emplace("read_hidden", needs_hidden_keys());
    Attributes params = {{"scale", scale},
                         {"causal", causal},
                         {"softcap", cap},
                         {"mask_mode", replaces ? "replace" : "add"},
                         {"softmax", m.has("guarded") ? "nan_to_zero" : "plain"}};
    if (fill != -INFINITY) params.emplace("mask_value", fill);
    m.call("attention", tensors, params);
  }

  Match& m;
  Value q, k, v, y;
  double scale = 1, cap = 0, fill = -INFINITY;
  std::optional<Value> mask;
  bool replaces = false;
  std::string causal = "none";
};

void add_attention(PatternTable& table) {
  const Pattern pattern = attention_pattern();
  for (const bool by_head : {false, true}) {
    for (const bool cudnn : {false, true}) {
      table.add(
          fmt::format("{}.attention.{}", cudnn ? "cudnn" : "halyard", by_head ? "SBN3H" : "BS3NH"),
          pattern, [=](Match& m) {
            m.assume(m["q"].whole() == m["k"].whole() && m["q"].whole() == m["v"].whole());
            const Attention attention(m);
            attention.check_stacked(by_head);
            if (cudnn) attention.check_cudnn();
            attention.call(cudnn);
          });
    }
  }
  table.add("halyard.attention", pattern, [](Match& m) { Attention(m).call(); });
}

HALYARD_PATTERNS(add_attention);

}  // namespace
}  // namespace halyard::graph::internal
