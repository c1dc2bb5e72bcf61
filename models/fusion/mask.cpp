#include "models/fusion/mask.h"

#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

constexpr int kDeepestMask = 8;

// Whether a bias leaves a key no weight, unless the scores are enormous.
bool hides(double bias, DType dtype) { return bias <= (dtype == f16 ? -65504 : -1e9); }

std::array<Dim, 2> shifts_for(const Value& mask) { return {0, mask.dim(3) - mask.dim(2)}; }

// If a constant has `seen` for the keys up to each query's own place plus a shift, and one other
// value for the rest: that shift and that value.
std::optional<std::pair<Dim, double>> as_causal_constant(const Value& mask, double seen) {
  // Older exporters slice the rows of a large triangle.
  const Value all =
      mask.node().kind == kConstant && !mask.is_constant() ? mask.whole() : unbroadcast(mask);
  if (!can_precompute({all}, elements_in(all)) || all.rank() < 2) return {};
  const int64_t keys = all.size(-1), queries = all.size(-2);
  const auto fill_for = [&, numbers = all.numbers()](int64_t shift) -> std::optional<double> {
    std::optional<double> fill;
    for (int64_t i = 0; const double value : numbers) {
      const bool is_seen = i % keys <= (i / keys % queries) + shift;
      if (!is_seen && !fill) fill = value;
      if (value != (is_seen ? seen : *fill)) return {};
      ++i;
    }
    return fill != seen ? fill : std::nullopt;
  };
  for (const Dim& shift : shifts_for(mask)) {
    const bool is_sliced = !mask.is_constant();
    const bool fits = is_sliced
                          ? all.count() == keys * queries &&
                                mask.layout().strides() == Dims{0, 0, keys, 1} &&
                                mask.layout().offset == shift * keys
                          : mask.dim(2) == queries && mask.dim(3) == keys && shift.lowest() >= 0;
    if (const auto fill = fits ? fill_for(is_sliced ? 0 : shift.fixed()) : std::nullopt)
      return std::pair(shift, *fill);
  }
  return {};
}

// Of a comparison that holds, or with `keeps` false fails, just for those keys.
std::optional<Dim> causal_shift(const Value& condition, bool keeps) {
  if (condition.node().kind == kConstant) {
    const auto found = as_causal_constant(condition, keeps ? 1 : 0);
    return found ? std::optional(found->first) : std::nullopt;
  }
  static const std::set<std::string> kOrders = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"};
  const std::string& kind = condition.node().kind;
  const auto sides = kOrders.contains(kind) ? inputs_as_seen(condition) : std::nullopt;
  if (!sides) return {};
  const bool rises = kind.starts_with("Less") == keeps,
             is_strict = kind.ends_with("Equal") != keeps;
  const auto low = as_affine((*sides)[rises ? 0 : 1]), high = as_affine((*sides)[rises ? 1 : 0]);
  if (!low || !high) return {};
  // high - low must be query - key + shift.
  const Dims wanted = {0, 0, 1, -1};
  for (int i = 0; i < 4; ++i) {
    if (condition.dim(i) != 1 && high->strides[i] - low->strides[i] != wanted[i]) return {};
  }
  const Dim shift = high->offset - low->offset - (is_strict ? 1 : 0);
  const auto shifts = shifts_for(condition);
  return std::ranges::count(shifts, shift) > 0 && shift.lowest() >= 0 ? std::optional(shift)
                                                                      : std::nullopt;
}

// Takes a conjunction apart.
void add_factor(Mask& mask, const Value& condition, bool keeps, int depth) {
  if (condition.uniform() == (keeps ? 1 : 0)) return;
  const std::string& kind = condition.node().kind;
  const bool splits = kind == (keeps ? "And" : "Or") || kind == "Not";
  if (const auto inputs =
          splits && depth < kDeepestMask ? inputs_as_seen(condition) : std::nullopt) {
    for (const Value& input : *inputs) add_factor(mask, input, keeps != (kind == "Not"), depth + 1);
  } else if (const auto shift = mask.shift ? std::nullopt : causal_shift(condition, keeps)) {
    mask.shift = shift;
  } else {
    const Value kept = keeps ? condition : compute("Not", {condition});
    mask.kept = mask.kept ? compute("And", {*mask.kept, kept}) : kept;
  }
}

std::optional<Mask> as_causal_bias(const Value& bias, int depth) {
  if (const auto found = bias.node().kind == kConstant ? as_causal_constant(bias, 0) : std::nullopt)
    return hides(found->second, bias.dtype())
               ? std::optional(Mask{.shift = found->first, .fill = found->second})
               : std::nullopt;
  const std::string& kind = bias.node().kind;
  const auto inputs = (kind == "Where" || kind == "Add") && depth < kDeepestMask
                          ? inputs_as_seen(bias)
                          : std::nullopt;
  for (int i = 0; inputs && i < 2; ++i) {
    if (kind == "Where") {
      const std::optional<double> fill = (*inputs)[2 - i].uniform();
      if ((*inputs)[1 + i].uniform() != 0 || !fill) continue;
      Mask mask = Mask::of_condition(inputs->front(), i == 0, *fill, bias.dtype());
      mask.replaces = false;
      if (mask.shift) return mask;
    } else if (std::optional<Mask> mask = as_causal_bias((*inputs)[i], depth + 1)) {
      mask->bias = mask->bias ? add(*mask->bias, (*inputs)[1 - i]) : (*inputs)[1 - i];
      return mask;
    }
  }
  return {};
}

}  // namespace

Mask Mask::of_bias(const Value& bias) {
  if (bias.uniform() == 0) return {};
  return as_causal_bias(bias, 0).value_or(Mask{.bias = bias});
}

Mask Mask::of_condition(const Value& condition, bool keeps, double fill, DType dtype) {
  Mask mask{.fill = fill, .replaces = true};
  if (hides(fill, dtype)) add_factor(mask, condition, keeps, 0);
  if (!mask.shift && condition.uniform() != (keeps ? 1 : 0))
    mask.kept = keeps ? condition : compute("Not", {condition});
  return mask;
}

}  // namespace halyard::graph::internal
