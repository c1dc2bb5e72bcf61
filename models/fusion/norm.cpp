// Norms, and the modulation of diffusion transformers.
#include "base/text.h"
#include "models/fusion/common.h"

namespace halyard::graph::internal {
namespace {

// x / sqrt(mean(x^2) + eps)
Pattern over_rms(const Pattern& x) {
  const Pattern again = any("wide");
  const Pattern root =
      is("Sqrt", {is("Add", {is("ReduceMean", {is("Mul", {again, again})}), scalar("eps")})});
  return either(
      {is("Div", {x.as("wide"), root}), is("Mul", {x.as("wide"), is("Reciprocal", {root})})});
}

// A model of 16 bits computes it in f32, as the operators do.
Pattern rms_norm(const Pattern& x) {
  return maybe("Cast",
               maybe("Mul", maybe("Cast", over_rms(maybe("Cast", x))).as("unit"), {any("weight")}));
}

void call_rms_norm(Match& m, const std::string& op, std::map<std::string, Value> tensors) {
  const Value x = m["x"];
  const auto keeps_digits = [&](const char* name) {
    return m[name].dtype() == x.dtype() || m[name].dtype() == f32;
  };
  m.assume(x.dtype() == m.result().dtype() && keeps_digits("wide") && keeps_digits("unit"));
  tensors.emplace("weight", m.has("weight") ? per_channel(m, "weight", x, -1)
                                            : constant(x.dtype(), {}, {1}).broadcast({x.dim(-1)}));
  tensors.emplace("y", m.result());
  m.call(op, tensors, {{"eps", *m["eps"].uniform()}});
}

Pattern layer_norm() {
  return either({is("LayerNormalization", {any("x")}).as("norm"),
                 over_rms(is("Sub", {any("x"), is("ReduceMean", {any("x")})}))});
}

Attributes epsilon(const Match& m) {
  return {{"eps", m.has("norm") ? m["norm"].node().attributes.at("epsilon") : *m["eps"].uniform()}};
}

Pattern modulated(const Pattern& x) {
  return is("Add", {is("Mul", {x, is("Add", {any("scale"), scalar(1)})}), any("shift")});
}

void call_modulate(Match& m, const std::string& op, const Attributes& params) {
  require_full(m, {"x"});
  for (const char* name : {"scale", "shift"}) {
    m.require(m[name].rank() > 0 && m[name].dim(-1) == m.result().dim(-1),
              fmt::format("its {} is {}, and is broadcast along the last axis", name,
                          to_text(m[name].dims())));
  }
  m.call(op, {{"x", m["x"]}, {"scale", m["scale"]}, {"shift", m["shift"]}, {"y", m.result()}},
         params);
}

// The norm of [N, groups, the rest], seen again as an image and scaled by channel.
void call_group_norm(Match& m, const std::string& activation) {
  const Value image = m["image"], rows = m["x"];
  m.assume(rows.rank() == 3 && image.rank() >= 3 && is_reshaped(image) &&
           image.dim(0) == rows.dim(0) && rows.dim(1).known() && image.dim(1).known() &&
           exact_quotient(image.dim(1), rows.dim(1)) && m.result().dims() == image.dims());
  // Threads share the lines, so it keeps those that x had.
  Dims shape = rows.whole().dims();
  if (shape.size() != 4 || shape[0] != image.dim(0) || shape[1] != image.dim(1) ||
      !is_reshaped(rows)) {
    const Dims own = image.dims();
    shape = {own[0], own[1], product_of({own.begin() + 2, own.end() - 1}), own.back()};
  }
  const bool planar = m.is_port(rows) && is_reshaped(rows);
  const auto stored = [&](const Value& x) {
    return planar ? x.reshaped(shape) : channels_last(x.reshaped(shape));
  };
  std::map<std::string, Value> tensors = {{"x", stored(rows)}, {"y", stored(m.result())}};
  for (const char* name : {"weight", "bias"}) {
    if (!m.has(name)) continue;
    const Value distinct = unbroadcast(m[name].broadcast(image.dims()));
    m.assume(elements_in(distinct) == distinct.dim(1));
    tensors.emplace(name, per_channel(m, name, image, 1));
  }
  Attributes params = epsilon(m);
  params.insert(
      {{"layout", planar ? "NCHW" : "NHWC"}, {"groups", rows.dim(1)}, {"activation", activation}});
  m.call("group_norm", tensors, params);
}

void add_norms(PatternTable& table) {
  const Pattern image = view_of(is("LayerNormalization", {any("x")}).as("norm")).as("image");
  for (const ActivationPattern& activation :
       activations_of(maybe("Add", is("Mul", {image, any("weight")}), {any("bias")})))
    table.add("halyard.group_norm" + activation.suffix(), activation.pattern,
              [kind = activation.name](Match& m) { call_group_norm(m, kind); });

  table.add("halyard.rmsnorm", rms_norm(any("x")),
            [](Match& m) { call_rms_norm(m, "rmsnorm", {{"x", m["x"]}}); });

  table.add("halyard.add_rmsnorm", rms_norm(is("Add", {any("branch"), any("residual")}).as("x")),
            [](Match& m) {
              require_full(m, {"branch", "residual"});
              call_rms_norm(m, "add_rmsnorm",
                            {{"x", m["branch"]}, {"residual", m["residual"]}, {"sum", m["x"]}});
            });

  table.add("halyard.layernorm",
            maybe("Add", maybe("Mul", layer_norm(), {any("weight")}), {any("bias")}), [](Match& m) {
              std::map<std::string, Value> tensors = {{"x", m["x"]}, {"y", m.result()}};
              for (const char* name : {"weight", "bias"}) {
                if (m.has(name)) tensors.emplace(name, per_channel(m, name, m["x"], -1));
              }
              m.call("layernorm", tensors, epsilon(m));
            });

  table.add("halyard.layernorm_modulate", modulated(layer_norm()),
            [](Match& m) { call_modulate(m, "layernorm_modulate", epsilon(m)); });

  table.add("halyard.modulate", modulated(any("x")),
            [](Match& m) { call_modulate(m, "modulate_fused", {}); });
}

HALYARD_PATTERNS(add_norms);

}  // namespace
}  // namespace halyard::graph::internal
