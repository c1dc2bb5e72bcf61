// Convolution and pooling. Their nodes are of two dimensions, in NCHW, and a Conv has no bias.
#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

// A line is an image of one row.
Value as_image(const std::string& name, const Value& x) {
  expect_real(x);
  expect_rank(name, x, 3, 4);
  return x.rank() == 4 ? x : unsqueezed(x, 2);
}

class Sliding {
 public:
  Sliding(Operation& op, const Shape& given_kernel)
      : x(as_image("X", op[0])), line_(op[0].rank() == 3) {
    const size_t axes = line_ ? 1 : 2;
    kernel = pairs("kernel_shape", given_kernel, 1, 1);
    strides = pairs("strides", op.integers("strides", Shape(axes, 1)), 1, 1);
    dilations = pairs("dilations", op.integers("dilations", Shape(axes, 1)), 1, 1);
    given_pads = pairs("pads", op.integers("pads", Shape(2 * axes)), 2, 0);
    const std::vector<std::string> modes = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    const std::string& mode = modes[parse_choice("auto_pad", op.text("auto_pad", "NOTSET"), modes)];
    const bool rounds_up = op.integer("ceil_mode", 0) != 0 && mode == "NOTSET";
    for (const int i : {0, 1}) {
      const int64_t n = x.size(2 + i), span = (dilations[i] * (kernel[i] - 1)) + 1;
      if (mode.starts_with("SAME")) {
        const int64_t all = std::max<int64_t>(((n - 1) / strides[i] * strides[i]) + span - n, 0);
        given_pads[i] = (all + (mode == "SAME_LOWER" ? 1 : 0)) / 2;
        given_pads[2 + i] = all - given_pads[i];
      }
      const int64_t room = n + given_pads[i] + given_pads[2 + i] - span;
      if (room + (rounds_up ? strides[i] - 1 : 0) < 0)
        fail("the kernel {} is larger than {} with its padding", to_text(kernel),
             to_text(x.shape()));
      int64_t last = (room + (rounds_up ? strides[i] - 1 : 0)) / strides[i];
      // A window that rounding adds must start inside the image.
      if (last * strides[i] > room && last * strides[i] >= n + given_pads[i]) --last;
      places.push_back(last + 1);
      extra_.push_back(std::max<int64_t>((last * strides[i]) - room, 0));
    }
  }

  Value node(const std::string& kind, const std::vector<Value>& inputs, int64_t channels,
             Attributes more) const {
    more.insert({{"strides", strides},
                 {"pads", Shape{given_pads[0], given_pads[1], given_pads[2] + extra_[0],
                                given_pads[3] + extra_[1]}}});
    return add_node(
        {kind, inputs[0].dtype(), {x.size(0), channels, places[0], places[1]}, inputs, more});
  }

  Value as_given(const Value& y) const { return line_ ? flattened(y, 2) : y; }

  Value x;
  Shape kernel, strides, dilations, given_pads, places;

 private:
  // Each `count` of the values become a pair, for down and across.
  Shape pairs(const char* name, const Shape& given, size_t count, int64_t least) const {
    const auto is_bad = [&](int64_t n) { return n < least || n > runtime::kMaxExtent; };
    if (given.size() != count * (line_ ? 1 : 2) || std::ranges::any_of(given, is_bad))
      fail("{} cannot be {}", name, to_text(given));
    Shape result;
    for (const int64_t n : given) {
      if (line_) result.push_back(least);
      result.push_back(n);
    }
    return result;
  }

  bool line_;
  Shape extra_;
};

Value conv(Operation& op) {
  expect_one_type({op[0], op[1]});
  const Value weight = as_image("W", op[1]);
  const Shape sizes = op[1].shape(), kernel(sizes.begin() + 2, sizes.end());
  const Sliding window(op, kernel);
  const int64_t groups = op.integer("group", 1), filters = weight.size(0),
                channels = window.x.size(1);
  if (op.integers("kernel_shape", kernel) != kernel)
    fail("kernel_shape is not that of W, which is {}", to_text(sizes));
  if (groups < 1 || channels % groups != 0 || channels / groups != weight.size(1) ||
      filters % groups != 0)
    fail("W is {}, which does not suit {} channels in {} groups", to_text(sizes), channels, groups);
  const Value y = window.node("Conv", {window.x, weight}, filters,
                              {{"dilations", window.dilations}, {"group", groups}});
  if (op.has(2) && op[2].shape() != Shape{filters})
    fail("B is {}, expected [{}]", to_text(op[2].shape()), filters);
  return window.as_given(op.has(2) ? add(y, op[2].reshaped({filters, 1, 1})) : y);
}

// How many of each window's elements ONNX counts, along one axis.
Value counts(const Sliding& w, int axis, bool counts_padding) {
  if (w.places[axis] > 1 << 26) fail("the image is too large");
  const int64_t begin = counts_padding ? -w.given_pads[axis] : 0;
  const int64_t end = w.x.size(2 + axis) + (counts_padding ? w.given_pads[2 + axis] : 0);
  Shape all;
  for (int64_t i = 0; i < w.places[axis]; ++i) {
    const int64_t start = (i * w.strides[axis]) - w.given_pads[axis];
    all.push_back(std::min(start + w.kernel[axis], end) - std::max(start, begin));
  }
  return integer_constant({w.places[axis]}, all);
}

Value pool(Operation& op, const std::string& kind) {
  op.ignore("storage_order");
  const Sliding window(op, op.integers("kernel_shape"));
  if (window.dilations != Shape{1, 1}) fail("dilations are not supported");
  const auto node = [&](const Value& x, Attributes more) {
    more.emplace("kernel_shape", window.kernel);
    return window.node(kind, {x}, x.size(1), more);
  };
  if (kind == "MaxPool") return window.as_given(node(window.x, {}));
  const bool counts_padding = op.integer("count_include_pad", 0) != 0;
  const Value divisors =
      mul(unsqueezed(counts(window, 0, counts_padding), 1), counts(window, 1, counts_padding));
  if (divisors.uniform() == count_of(window.kernel)) return window.as_given(node(window.x, {}));
  // The node has one divisor for all of its windows, so here it only adds up.
  const Value sums = node(widened(window.x), {{"divisor", 1}});
  return window.as_given(
      compute("Div", {sums, divisors.cast(sums.dtype())}).cast(window.x.dtype()));
}

void define_windows(Definitions& d) {
  d["Conv"] = conv;
  for (const char* kind : {"MaxPool", "AveragePool"})
    d[kind] = [kind](Operation& op) { return pool(op, kind); };
}

HALYARD_DEFINITIONS(define_windows);

}  // namespace
}  // namespace halyard::graph::internal
