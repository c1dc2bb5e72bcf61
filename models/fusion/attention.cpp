// softmax(scale * q @ k.T + mask) @ v, with the scale and the mask wherever exporters put them.
#include <cmath>
#include <numeric>

#include "models/fusion/common.h"
#include "models/fusion/mask.h"
#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

Pattern scaled(const Pattern& x, const std::string& name) {
  const auto factor = [&](const char* how) {
    return name == "scores" ? any(name + how) : scalar(name + how);
  };
  return either({is("Mul", {x, factor("_times")}), is("Div", {x, factor("_over")}), x});
}

// It may be scaled before its heads are split.
Pattern scaled_operand(const std::string& name) {
  const Pattern x = any(name);
  return either({view_of(either({is("Mul", {x, scalar(name + "_times")}),
                                 is("Div", {x, scalar(name + "_over")})}))
                     .as(name + "_view"),
                 x});
}

// An exporter of batched products merges the batch with the heads, except around the mask.
Pattern attention_pattern() {
  const Pattern product = is("MatMul", {scaled_operand("q"), scaled_operand("k")}).as("product");
  // A scale that is no number is a near match.
  const Pattern scores = scaled(scaled(product, "product"), "scores");
  const Pattern capped =
      view_of(
          either({is("Mul", {is("Tanh", {is("Div", {scores, scalar("cap_over")})}), scalar("cap")}),
                  scores}))
          .as("unmasked");
  const Pattern masked =
      either({view_of(either({is("Add", {capped, any("mask")}),
                              is("Where", {any("hidden"), scalar("fill"), capped}),
                              is("Where", {any("seen"), capped, scalar("fill")})}))
                  .as("masked"),
              capped});
  const Pattern weights =
      maybe("Cast", is("Softmax", {maybe("Cast", masked)}).as("softmax")).as("weights");
  const Pattern guarded = is("Where", {is("IsNaN", {any("weights")}), scalar(0), weights});
  return is("MatMul", {either({guarded.as("guarded"), weights}), any("v")});
}

// How many adjacent heads are copies of one.
int64_t copies_in(const Value& x) {
  const Layout::Axis& heads = x.layout().axes[1];
  return !heads.empty() && heads.back().stride == 0 ? heads.back().extent.known().value_or(1) : 1;
}

// Its tensors are [B, H, S, D].
struct Attention {
  explicit Attention(Match& match)
      : m(match), q(operand("q")), k(operand("k")), v(m["v"]), y(m.result()) {
    m.require(y.rank() <= 4 && std::min({q.rank(), k.rank(), v.rank()}) >= 2,
              fmt::format("its result has {} axes, expected 2 to 4", y.rank()));
    for (const char* name : {"unmasked", "masked"})
      m.assume(!m.has(name) || (is_reshaped(m[name]) && m[name].rank() >= 2 &&
                                m[name].dim(-1) == v.dim(-2) && m[name].dim(-2) == y.dim(-2)));
    const Dims given = dims_between(y, 0, y.rank() - 2);
    Dims outer = Dims(4 - y.rank(), 1) + given;
    if (const Value scores = m["unmasked"];
        !scores.is_whole() || (m.has("masked") && !m["masked"].is_whole())) {
      m.assume(scores.rank() == 4 && elements_in(scores) == elements_in(m["softmax"]) &&
               elements_in(scores) == product_of(given) * y.dim(-2) * v.dim(-2));
      outer = dims_between(scores, 0, 2);
    } else if (!m.has("masked") && y.rank() == 3 && q.rank() == 3 &&
               q.layout().axes[0].size() == 2) {
      outer = {q.layout().axes[0][0].extent, q.layout().axes[0][1].extent};
    }
    const auto lifted = [&](const Value& x) {
      const Dims inner = {x.dim(-2), x.dim(-1)};
      return x.broadcast(given + inner).reshaped(outer + inner);
    };
    q = lifted(q), k = lifted(k).moved(2, 3), v = lifted(v), y = lifted(y);
    m.require(q.dim(2) == y.dim(2) && k.dim(2) == v.dim(2), "its mask is larger than its scores");
    const int64_t group = std::gcd(copies_in(k), copies_in(v));
    for (Value* x : {&k, &v}) *x = x->sliced(1, 0, outer[1] / group, group);

    const auto number = [&](const std::string& name) {
      if (!m.has(name)) return 1.0;
      m.require(
          m[name].uniform().has_value(),
          fmt::format("its scale is {}, and must be a constant number", to_text(m[name].dims())));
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

  Value operand(const std::string& name) const {
    if (!m.has(name + "_view")) return m[name];
    const Value view = m[name + "_view"], all = m[name].broadcast(view.node().shape);
    const auto layout = compose(all.layout(), view.layout());
    m.assume(layout.has_value());
    return all.with_layout(*layout);
  }

  void find_mask() {
    const Dims scores = {q.dim(0), q.dim(1), q.dim(2), k.dim(2)};
    if (m.has("mask")) mask = Mask::of_bias(m["mask"].broadcast(scores));
    if (!m.has("fill")) return;
    m.require(!std::isnan(*m["fill"].uniform()), "it masks with NaN");
    mask = Mask::of_condition(m[m.has("seen") ? "seen" : "hidden"].broadcast(scores), m.has("seen"),
                              *m["fill"].uniform(), q.dtype());
  }

  // Skipping the keys that a causal mask hides changes nothing, so long as none of their values is
  // NaN or infinite, no score is large enough to outweigh the mask, and each query sees its own
  // key. This is 1 for each batch entry where that is not sure. Older keys need not be looked at.
  Value needs_hidden_keys() const {
    const double depth = static_cast<double>(std::max<int64_t>(q.size(3), 1));
    const double limit =
        std::sqrt(std::min(-mask.fill, 1e30) / (4 * depth * std::max(std::abs(scale), 1e-6)));
    const auto newer = [&](const Value& x, int axis) {
      return x.sliced(axis, *mask.shift, k.dim(2) - *mask.shift);
    };
    const auto is_large = [](const Value& x, double bound) {
      return compute("Not", {less(compute("Abs", {x}).cast(f32), constant(f32, {}, {bound}))});
    };
    std::vector<Value> doubts;
    for (const Value& doubt :
         {is_large(q, limit), is_large(newer(k, 2), limit), is_large(newer(v, 2), INFINITY)}) {
      const bool joins = !doubts.empty() && doubts.back().dims() == doubt.dims();
      joins ? void(doubts.back() = compute("Or", {doubts.back(), doubt})) : doubts.push_back(doubt);
    }
    if (mask.kept) doubts.push_back(compute("Not", {newer(*mask.kept, 3)}));
    if (mask.bias) doubts.push_back(is_large(newer(*mask.bias, 3), limit));
    Value any = constant(i32, {}, {0});
    for (const Value& doubt : doubts) {
      // The last axis is the one whose elements are adjacent.
      const Value rows = max_of(unbroadcast(doubt).cast(i32));
      const Value found = selected(max_of(flattened(rows, 1)), 1, 0);
      any = any.is_constant() && any.uniform() == 0 ? found : compute("Max", {any, found});
    }
    return any.broadcast({q.dim(0)});
  }

  // q, k and v must be just those that this layout finds in one tensor.
  void check_stacked(bool by_head) const {
    const Value qkv = q.whole();
    const Dim b = q.dim(0), n = q.dim(1), s = q.dim(2), h = q.dim(3), hv = v.dim(3);
    const Dims shape = by_head ? Dims{s, b, n, (2 * h) + hv} : Dims{b, s, n * ((2 * h) + hv)};
    m.require(k.dims() == q.dims() && elements_in(qkv) == product_of(shape),
              fmt::format("q, k and v are not the three parts of a qkv of {}", to_text(shape)));
    const auto expected = [&](int part, const Dim& size) {
      const Value all = qkv.reshaped(shape);
      return by_head ? all.sliced(3, part * h, size).moved(0, 2)
                     : all.sliced(2, part * n * h, n * size).reshaped({b, s, n, size}).moved(1, 2);
    };
    const std::array<std::pair<Value, Value>, 3> parts = {
        {{q, expected(0, h)}, {k, expected(1, h)}, {v, expected(2, hv)}}};
    for (const auto& [found, wanted] : parts) {
      m.require(found.layout().offset == wanted.layout().offset,
                fmt::format("qkv is not split at {} and {} along axis {} of {}",
                            (by_head ? h : n * h).text(), (2 * (by_head ? h : n * h)).text(),
                            shape.size() - 1, to_text(shape)));
    }
    for (const auto& [found, wanted] : parts)
      m.require(found == wanted,
                fmt::format("q, k and v are not permuted as from a qkv of {}", to_text(shape)));
  }

  void check_cudnn() const {
    m.require(q.dtype() == f16 || q.dtype() == bf16,
              fmt::format("its type is {}, and must be f16 or bf16", name_of(q.dtype())));
    m.require(q.dims().is_fixed(), "its shapes are not fixed");
    m.require(!mask.kept && !mask.bias, "its mask is not causal");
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
    if (mask.bias) tensors.emplace("bias", *mask.bias);
    if (mask.kept) tensors.emplace("mask", mask.kept->cast(q.dtype()));
    if (mask.shift && !cudnn) tensors.emplace("read_hidden", needs_hidden_keys());
    Attributes params = {{"scale", scale},
                         {"causal", !mask.shift        ? "none"
                                    : *mask.shift == 0 ? "top_left"
                                                       : "bottom_right"},
                         {"softcap", cap},
                         {"mask_mode", mask.replaces ? "replace" : "add"},
                         {"softmax", m.has("guarded") ? "nan_to_zero" : "plain"}};
    if (mask.fill != -INFINITY) params.emplace("mask_value", mask.fill);
    m.call("attention", tensors, params);
  }

  Match& m;
  Value q, k, v, y;
  double scale = 1, cap = 0;
  Mask mask;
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
