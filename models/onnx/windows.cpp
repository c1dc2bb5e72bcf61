// Convolution and pooling. Their nodes are of two dimensions, in NCHW, and a Conv has no bias.
// What those cannot express is a product or a reduction of the windows, which are a view.
#include <cmath>

#include "models/onnx/definitions.h"
#include "models/onnx/quantization.h"

namespace halyard::graph::internal {
namespace {

// A line is an image of one row.
Value as_image(const Value& x) { return x.rank() == 4 ? x : unsqueezed(x, 2); }
Value as_rank(const Value& image, int rank) { return rank == 4 ? image : selected(image, 2, 0); }

// The attributes, with a value for each axis of the image.
struct Geometry {
  Geometry(Operation& op, const Value& x, const Shape& given_kernel) : axes(x.rank() - 2) {
    expect_rank("X", x, 3, 5);
    const auto checked = [&](const char* name, const Shape& given, size_t count, int64_t least) {
      if (given.size() != count || std::ranges::any_of(given, [&](int64_t n) {
            return n < least || n > runtime::kMaxExtent;
          }))
        fail("{} cannot be {}", name, to_text(given));
      return given;
    };
    kernel = checked("kernel_shape", op.integers("kernel_shape", given_kernel), axes, 1);
    if (kernel != given_kernel)
      fail("kernel_shape is not that of W, which is {}", to_text(given_kernel));
    strides = checked("strides", op.integers("strides", Shape(axes, 1)), axes, 1);
    dilations = checked("dilations", op.integers("dilations", Shape(axes, 1)), axes, 1);
    const Shape pads = checked("pads", op.integers("pads", Shape(2 * axes)), 2 * axes, 0);
    before.assign(pads.begin(), pads.begin() + x.rank() - 2),
        after.assign(pads.begin() + x.rank() - 2, pads.end());
    const std::vector<std::string> modes = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    mode = modes[parse_choice("auto_pad", op.text("auto_pad", "NOTSET"), modes)];
  }

  int64_t span(size_t i) const { return (dilations[i] * (kernel[i] - 1)) + 1; }
  void share_padding(size_t i, const Dim& all) {
    before[i] = mode == "SAME_UPPER" ? all / 2 : all - (all / 2);
    after[i] = all - before[i];
  }

  // For a node of two dimensions.
  Dims pair(const Dims& values, int64_t of_line) const {
    return axes == 1 ? Dims{of_line, values[0]} : values;
  }
  Attributes attributes(const Dims& extra = {0, 0}) const {
    Dims pads = pair(before, 0) + pair(after, 0);
    for (size_t i = 0; i < axes; ++i) pads[4 - axes + i] += extra[i];
    return {{"strides", pair(strides, 1)},
            {"dilations", pair(dilations, 1)},
            {"kernel_shape", pair(kernel, 1)},
            {"pads", pads}};
  }

  size_t axes;
  Shape kernel, strides, dilations;
  Dims before, after;
  std::string mode;
};

struct Sliding : Geometry {
  Sliding(Operation& op, const Value& x, const Shape& given_kernel)
      : Geometry(op, x, given_kernel) {
    const bool rounds_up = op.integer("ceil_mode", 0) != 0 && mode == "NOTSET";
    for (size_t i = 0; i < axes; ++i) {
      const Dim n = x.dim(static_cast<int>(2 + i));
      if (!n.known()) require_at_most(1, n);
      if (mode.starts_with("SAME"))
        share_padding(i, max(((n - 1) / strides[i] * strides[i]) + span(i) - n, 0));
      const Dim room = n + before[i] + after[i] - span(i), slack = rounds_up ? strides[i] - 1 : 0;
      if (!require_at_most(0, room + slack))
        fail("the kernel {} is larger than {} with its padding", to_text(kernel),
             to_text(x.dims()));
      Dim last = mode.starts_with("SAME") ? (n - 1) / strides[i] : (room + slack) / strides[i];
      // A window that rounding adds must start inside the image.
      if (rounds_up && !proves_at_most(after[i] + slack + 1, span(i)))
        last = max(min(last, (n + before[i] - 1) / strides[i]), room / strides[i]);
      places.push_back(last + 1);
      extra.push_back(rounds_up ? max((last * strides[i]) - room, 0) : 0);
    }
  }

  Value node(const std::string& kind, const std::vector<Value>& inputs, const Dim& channels,
             Attributes more) const {
    more.merge(attributes(extra));
    std::vector<Value> images;
    std::ranges::transform(inputs, std::back_inserter(images), as_image);
    return add_node({kind, inputs[0].dtype(), Dims{inputs[0].dim(0), channels} + pair(places, 1),
                     images, more});
  }

  // [N, C, places..., kernel...]
  Value windows(Value x, const Value& fill) const {
    for (size_t i = 0; i < axes; ++i)
      x = padded(x, static_cast<int>(2 + i), before[i], after[i] + extra[i], fill);
    if (!x.layout().strides())
      x = x.is_constant() ? constant_from_bytes(x.dtype(), x.shape(), bytes_of(x)) : copy_of(x);
    Dims steps = *x.layout().strides();
    for (size_t i = 0; i < axes; ++i)
      steps.push_back(steps[2 + i] * dilations[i]), steps[2 + i] *= strides[i];
    return x.with_layout(
        Layout::strided(dims_between(x, 0, 2) + places + kernel, steps, x.layout().offset));
  }

  // Of each window, an axis at a time.
  Value reduce(Value all, Value (*f)(const Value&)) const {
    for (size_t i = 0; i < axes; ++i) all = selected(f(all), -1, 0);
    return all;
  }

  Dims places, extra;
};

Shape kernel_of(const Value& weight, const Value& x) {
  expect_rank("X", x, 3, 5), expect_rank("W", weight, x.rank(), x.rank());
  return dims_between(weight, 2, weight.rank()).fixed();
}

int64_t groups_of(Operation& op, const Value& x, const Value& weight) {
  const int64_t groups = op.integer("group", 1);
  if (groups < 1 || groups > runtime::kMaxExtent || !unify(x.dim(1), weight.dim(1) * groups) ||
      weight.size(0) % groups != 0)
    fail("W is {}, which does not suit {} channels in {} groups", to_text(weight.dims()),
         x.dim(1).text(), groups);
  return groups;
}

Value with_bias(const Value& y, const std::optional<Value>& bias) {
  if (bias) expect_shape("B", *bias, {y.dim(1)});
  return bias ? add(y, bias->reshaped(Dims{y.dim(1)} + Dims(y.rank() - 2, 1))) : y;
}

// `multiply` is given the patches as rows and the filters as columns, for each group if there are
// several.
Value by_product(const Sliding& window, const Value& x, const Value& weight, int64_t groups,
                 const Value& fill,
                 const std::function<Value(const Value&, const Value&)>& multiply) {
  const Dims batch = groups > 1 ? Dims{groups} : Dims{};
  const Dim depth = product_of(dims_between(weight, 1, weight.rank())),
            pixels = x.dim(0) * product_of(window.places);
  const int axes = x.rank() - 2;
  const Value all = window.windows(x, fill).reshaped(Dims{x.dim(0), groups, weight.dim(1)} +
                                                     window.places + window.kernel);
  const Value patches = all.moved(1, 0).moved(2, 2 + axes).reshaped(batch + Dims{pixels, depth});
  const Value y = multiply(
      patches, weight.reshaped(batch + Dims{weight.size(0) / groups, depth}).moved(-1, -2));
  return y.reshaped(Dims{groups, x.dim(0)} + window.places + Dims{weight.size(0) / groups})
      .moved(-1, 1)
      .moved(2, 0)
      .reshaped(Dims{x.dim(0), weight.dim(0)} + window.places);
}

Value conv(Operation& op) {
  const Value x = op[0], weight = op[1];
  expect_one_type({x, weight}), expect_real(x);
  const Sliding window(op, x, kernel_of(weight, x));
  const int64_t groups = groups_of(op, x, weight);
  if (x.rank() <= 4 && has_kernels({x, weight}))
    return as_rank(with_bias(window.node("Conv", {x, weight}, weight.dim(0), {{"group", groups}}),
                             op.optional(2)),
                   x.rank());
  const Value y =
      by_product(window, widened(x), widened(weight), groups, number_like(widened(x), 0), matmul);
  return with_bias(y, op.has(2) ? std::optional(widened(op[2])) : std::nullopt).cast(x.dtype());
}

Value convolve_codes(Operation& op, const Value& x, const Value& weight, const Value& x_zero,
                     const Value& weight_zero) {
  const Sliding window(op, x, kernel_of(weight, x));
  const int64_t groups = groups_of(op, x, weight);
  const Value zeros = groups == 1 || elements_in(weight_zero) == 1
                          ? weight_zero
                          : weight_zero.reshaped({groups, 1, weight.size(0) / groups});
  return by_product(window, x, weight, groups, x_zero, [&](const Value& a, const Value& b) {
    return integer_product(a, b, x_zero, zeros);
  });
}

// It is a convolution, with the filters reversed, of x with zeros between its pixels.
Value transpose_by_convolving(const Geometry& g, Value x, const Value& weight, int64_t groups) {
  const Dims kernel = g.kernel;
  Value filters = weight.reshaped(Dims{groups, weight.size(0) / groups, weight.dim(1)} + kernel)
                      .moved(2, 1)
                      .reshaped(Dims{groups * weight.dim(1), weight.size(0) / groups} + kernel);
  for (int i = 0; i < x.rank() - 2; ++i) {
    Dims shape = x.dims();
    shape[2 + i] *= g.strides[i];
    x = padded(unsqueezed(x, 3 + i), 3 + i, 0, g.strides[i] - 1, number_like(x, 0)).reshaped(shape);
    x = padded(x, 2 + i, g.span(i) - 1 - g.before[i], g.span(i) - g.strides[i] - g.after[i],
               number_like(x, 0));
    filters = reversed(filters, 2 + i);
  }
  return compute("Conv", {x, filters}, {{"group", groups}, {"dilations", g.dilations}});
}

Value conv_transpose(Operation& op) {
  const Value x = op[0], weight = op[1];
  expect_one_type({x, weight}), expect_real(x);
  Geometry g(op, x, kernel_of(weight, x));
  const int64_t groups = op.integer("group", 1);
  if (groups < 1 || !unify(x.dim(1), weight.dim(0)) || weight.size(0) % groups != 0)
    fail("W is {}, which does not suit {} channels in {} groups", to_text(weight.dims()),
         x.dim(1).text(), groups);
  const Shape more = op.integers("output_padding", Shape(g.axes)),
              wanted = op.integers("output_shape", Shape());
  if (more.size() != g.axes || (!wanted.empty() && wanted.size() < g.axes))
    fail("output_padding or output_shape lacks a value for each axis");
  Dims sizes;
  for (size_t i = 0; i < g.axes; ++i) {
    const Dim n = x.dim(static_cast<int>(2 + i)),
              full = ((n - 1) * g.strides[i]) + g.span(i) + more[i];
    if (!wanted.empty() || g.mode.starts_with("SAME")) {
      const Dim all =
          full - (wanted.empty() ? n * g.strides[i] : wanted[wanted.size() - g.axes + i]);
      g.share_padding(i, max(all, 0));
      g.after[i] += min(all, 0);
    }
    sizes.push_back(full - g.before[i] - g.after[i]);
    g.after[i] += -more[i];
    if (!require_at_most(1, n) || !require_at_most(0, sizes[i]))
      fail("its padding leaves nothing of {}", to_text(x.dims()));
  }
  if (x.rank() > 4 || !has_kernels({x, weight}))
    return with_bias(transpose_by_convolving(g, x, weight, groups), op.optional(2));
  Attributes attributes = g.attributes();
  attributes.emplace("group", groups);
  const Value y = add_node({"ConvTranspose",
                            x.dtype(),
                            Dims{x.dim(0), weight.dim(1) * groups} + g.pair(sizes, 1),
                            {as_image(x), as_image(weight)},
                            attributes});
  return as_rank(with_bias(y, op.optional(2)), x.rank());
}

bool has_pool_kernel(const Sliding& w, const Value& x) {
  bool fits = x.rank() <= 4 && has_kernels({x});
  for (size_t i = 0; i < w.axes; ++i)
    fits = fits && w.dilations[i] == 1 &&
           (!w.before[i].known() || w.before[i].fixed() < w.kernel[i]) &&
           (!w.after[i].known() ||
            (w.after[i] + w.extra[i]).known().value_or(w.after[i].fixed()) < w.kernel[i]);
  return fits;
}

Value max_pool(Operation& op) {
  const Value x = op[0];
  const bool by_column = op.integer("storage_order", 0) != 0;
  const Sliding window(op, x, op.integers("kernel_shape"));
  const Value lowest = number_like(x, -INFINITY);
  const Value y = has_pool_kernel(window, x)
                      ? as_rank(window.node("MaxPool", {x}, x.dim(1), {}), x.rank())
                      : window.reduce(window.windows(x, lowest), max_of);
  if (op.outputs == 1) return y;
  Shape order = axes_between(0, x.rank());
  if (by_column) std::reverse(order.begin() + 2, order.end());
  const Value all = counting(elements_in(x)).reshaped(x.transposed(order).dims()).transposed(order);
  const Value ids = flattened(window.windows(all, size_value(-1)), x.rank()),
              values = flattened(window.windows(x, lowest), x.rank());
  const Value is_peak =
      compute("Or", {equal(values, unsqueezed(y, -1)), compute("IsNaN", {values})});
  const Value first = compute(
      "ArgMax", {compute("And", {is_peak, less(size_value(-1), ids)}).cast(u8)}, {{"axis", -1}});
  op.more = {selected(compute("GatherElements", {ids, first}, {{"axis", -1}}), -1, 0)};
  return y;
}

// How many of each window's elements ONNX counts, along one axis.
Value counts(const Sliding& w, const Value& x, int i, bool counts_padding) {
  const Dim begin = counts_padding ? -w.before[i] : 0,
            end = x.dim(2 + i) + (counts_padding ? w.after[i] : 0);
  if (proves_at_most(begin, -w.before[i]) &&
      proves_at_most(x.dim(2 + i) + w.after[i] + w.extra[i], end))
    return size_value(w.kernel[i]);
  const Value starts =
      sub(mul(counting(w.places[i]), size_value(w.strides[i])), size_value(w.before[i]));
  const Value at =
      add(unsqueezed(starts, 1), mul(counting(w.kernel[i]), size_value(w.dilations[i])));
  const Value is_counted =
      compute("And", {less(size_value(begin - 1), at), less(at, size_value(end))});
  return along_axis(sum_of(is_counted.cast(i64)), i, x.rank() - 2);
}

Value average_pool(Operation& op) {
  const Value x = op[0];
  expect_real(x);
  const Sliding window(op, x, op.integers("kernel_shape"));
  const bool counts_padding = op.integer("count_include_pad", 0) != 0;
  // ONNX's evaluator and its tests disagree on whether to count what a dilated window overhangs.
  for (int i = 0; i < x.rank() - 2; ++i) {
    if (counts_padding && window.dilations[i] > 1 && window.extra[i] != 0)
      throw Unsupported("ceil_mode with both dilations and count_include_pad");
  }
  Value divisors = size_value(1);
  for (int i = 0; i < x.rank() - 2; ++i)
    divisors = mul(divisors, counts(window, x, i, counts_padding));
  const auto node = [&](const Value& image, const Attributes& more) {
    return as_rank(window.node("AveragePool", {image}, x.dim(1), more), x.rank());
  };
  if (has_pool_kernel(window, x) && divisors.uniform() == count_of(window.kernel))
    return node(x, {});
  // The node has one divisor for all of its windows, so here it only adds up.
  const Value sums =
      has_pool_kernel(window, x)
          ? node(widened(x), {{"divisor", 1}})
          : window.reduce(window.windows(widest(x), number_like(widest(x), 0)), sum_of);
  return div(sums, divisors.cast(sums.dtype())).cast(x.dtype());
}

Value lp_pool(Operation& op) {
  const Value x = widest(op[0]);
  const double p = op.real("p", 2);
  const Sliding window(op, x, op.integers("kernel_shape"));
  const Value powers = compute("Pow", {compute("Abs", {x}), number_like(x, p)});
  return compute("Pow", {window.reduce(window.windows(powers, number_like(x, 0)), sum_of),
                         number_like(x, 1 / p)})
      .cast(op[0].dtype());
}

void define_windows(Definitions& d) {
  d["ConvInteger"] = [](Operation& op) {
    return convolve_codes(op, op[0], op[1], op.optional(2).value_or(number_like(op[0], 0)),
                          op.optional(3).value_or(number_like(op[1], 0)));
  };
  d["QLinearConv"] = [](Operation& op) {
    const Value sums = with_bias(convolve_codes(op, op[0], op[3], op[2], op[5]), op.optional(8));
    const Value y = mul(sums.cast(f32), along_axis(mul(op[1], op[4]), 1, sums.rank()));
    return compute("QuantizeLinear", {y, op[6], op[7]});
  };
  d.insert({{"Conv", conv},
            {"ConvTranspose", conv_transpose},
            {"MaxPool", max_pool},
            {"AveragePool", average_pool},
            {"LpPool", lp_pool}});
}

HALYARD_DEFINITIONS(define_windows);

}  // namespace
}  // namespace halyard::graph::internal
