// A convolution, with its bias or batch norm and its activation.
#include <cmath>

#include "base/numbers.h"
#include "base/text.h"
#include "models/fusion/common.h"

namespace halyard::graph::internal {
namespace {

// A model in NHWC transposes the result, before or after any of the nodes that follow.
Pattern seen(const Pattern& value, const std::string& name) { return view_of(value).as(name); }

bool is_finite(const Value& constant) {
  const std::string& bytes = constant.node().stored_bytes();
  for (size_t at = 0; at < bytes.size(); at += runtime::bytes_of(constant.dtype())) {
    if (!std::isfinite(load_number(constant.dtype(), &bytes[at]))) return false;
  }
  return true;
}

class Convolution {
 public:
  Convolution(Match& m, std::optional<bool> given)
      : m_(m), x(m["x"]), weight(m["weight"]), y(m.result()) {
    const bool nhwc = !x.is_whole() && x.layout().axes[1] == Layout::Axis{{x.dim(1), 1}};
    m.assume(nhwc == given.value_or(nhwc));
    if (m.has("scale")) m.assume(weight.is_constant() && m["scale"].is_constant());
    if (follow("unbiased")) bias_ = vector("bias", "unbiased");
    if (m.has("scale")) merge_norm();
    if (follow("branch")) {
      m.assume(m["sum"].dims() == m["branch"].dims() && !m["residual"].is_constant());
      residual_ = as_conv(m["residual"].broadcast(m["sum"].dims()));
      m.assume(unbroadcast(*residual_).dim(1) == residual_->dim(1));
      m.assume(bias_ || elements_in(unbroadcast(*residual_)) != residual_->dim(1));
    }
    follow("activated");
    y = as_conv(y);
    m.assume(y.dims() == m["conv"].dims());
    // A lone convolution, or one whose weights would have to be transposed on each run, stays as it
    // is.
    if (nhwc || transposed_ || (weight.is_constant() && !(m.is_port(x) && m.is_port(y)))) {
      layout_ = "NHWC";
      for (Value* tensor : {&x, &weight, &y}) *tensor = channels_last(*tensor);
      if (residual_) residual_ = channels_last(*residual_);
    }
  }

  void call(const std::string& activation) const {
    const Node& node = m_["conv"].node();
    std::map<std::string, Value> tensors = {{"x", x}, {"weight", weight}, {"y", y}};
    if (bias_) tensors.emplace("bias", *bias_);
    if (residual_) tensors.emplace("residual", *residual_);
    Attributes params = {{"layout", layout_},
                         {"stride", node.integers("strides")},
                         {"padding", node.dims("pads")},
                         {"dilation", node.integers("dilations")},
                         {"groups", node.integers("group")},
                         {"activation", activation}};
    if (node.kind == "Conv")
      params.emplace("winograd", !suits_packing() ? 0 : suits_wide_patches() ? 4 : 2);
    m_.call(node.kind == "Conv" ? "conv2d" : "conv_transpose2d", tensors, params);
  }

 private:
  // In the axes of the node, from those that the model has given it since.
  Value as_conv(Value value) const {
    if (transposed_) value = value.moved(-1, 1);
    return line_ ? value.reshaped({value.dim(0), value.dim(1), 1, value.dim(2)}) : value;
  }

  // (conv + bias - mean) * scale + shift, as other weights and another bias. Each is rounded once.
  void merge_norm() {
    const DType dtype = x.dtype();
    m_.assume(m_.result().dtype() == dtype &&
              (m_["scale"].dtype() == dtype || m_["scale"].dtype() == f32));
    follow("unscaled");
    const Value scale = vector("scale", "unscaled").cast(f32);
    Value sum = bias_ ? bias_->cast(f32) : constant(f32, scale.shape(), {0});
    if (m_.has("mean")) sum = compute("Sub", {sum, vector("mean", "unscaled").cast(f32)});
    follow("scaled");
    sum = compute("Add", {compute("Mul", {sum, scale}), vector("shift", "scaled").cast(f32)});
    bias_ = sum.cast(dtype);
    // In the order in which it is stored, so that it is not copied again.
    weight =
        compute("Mul", {channels_last(weight).cast(f32), scale.reshaped({scale.count(), 1, 1, 1})})
            .cast(dtype)
            .moved(-1, 1);
    m_.require(is_finite(weight) && (!bias_->is_constant() || is_finite(*bias_)),
               "merging its scale into the weights gives values that are not finite");
  }

  // Winograd's packed filters cannot tell an infinite weight from a NaN.
  bool suits_packing() const {
    return !weight.is_constant() || m_["weight"].size(2) != 3 || is_finite(weight);
  }

  // They take four times the filters' memory, which an image must be large enough to repay.
  bool suits_wide_patches() const {
    const Node& node = m_["conv"].node();
    const Shape filters = m_["weight"].shape(), ones = {1, 1};
    return weight.is_constant() && filters[2] == 3 && filters[3] == 3 &&
           node.integers("strides") == ones &&
           std::min(node.shape[2].highest(), node.shape[3].highest()) >= 12 &&
           std::min(filters[0], filters[1]) >= 16 && filters[0] * filters[1] <= 512 * 512;
  }

  // False if the match has no such view.
  bool follow(const std::string& name) {
    if (!m_.has(name) || m_[name].is_whole()) return m_.has(name);
    // A line is an image of one row.
    const Dims shape = m_[name].node().shape;
    if (!transposed_ && shape.size() == 4 && shape[2] == 1 &&
        m_[name] == m_[name].whole().reshaped({shape[0], shape[1], shape[3]}))
      return line_ = true;
    m_.assume(!transposed_ && m_[name].whole().rank() == 4 &&
              m_[name] == channels_last(m_[name].whole()));
    return transposed_ = true;
  }

  Value vector(const std::string& name, const std::string& of) {
    return per_channel(m_, name, m_[of], transposed_ ? -1 : 1);
  }

  Match& m_;
  std::optional<Value> bias_, residual_;
  bool transposed_ = false, line_ = false;
  std::string layout_ = "NCHW";

 public:
  Value x, weight, y;
};

void check_cudnn(Match& m, bool nhwc, const std::string& activation) {
  Convolution conv(m, nhwc);
  const DType dtype = conv.x.dtype();
  m.require(conv.x.dims().is_fixed(), "its shapes are not fixed");
  m.require(dtype == f16 || dtype == f32,
            fmt::format("its input and weight are {}, and must be f16 or f32", name_of(dtype)));
  const Shape pads = m["conv"].node().integers("pads");
  m.require(pads[0] == pads[2] && pads[1] == pads[3],
            fmt::format("its padding {} is not symmetric", to_text(pads)));
  m.require(std::max(conv.x.count(), conv.y.count()) <= INT32_MAX, "it has 2^31 elements or more");
  for (Value* tensor : {&conv.x, &conv.weight}) {
    // Few of its algorithms take a slice.
    if (!tensor->is_constant() && tensor->count() != tensor->whole().count())
      *tensor = copy_of(*tensor);
  }
  conv.call(activation);
}

void add_convolutions(PatternTable& table) {
  const Pattern conv = is("Conv", {any("x"), any("weight")}).as("conv");
  const Pattern biased = is("Add", {seen(conv, "unbiased"), any("bias")});
  // A batch norm of 16 bits is between casts.
  const Pattern unscaled = maybe("Cast", seen(either({biased, conv}), "unscaled"));
  const Pattern scaled = is("Mul", {maybe("Sub", unscaled, {any("mean")}), any("scale")});
  const Pattern affine =
      either({biased, maybe("Cast", is("Add", {seen(scaled, "scaled"), any("shift")}))});

  for (const bool nhwc : {false, true}) {
    for (const bool has_bias : {false, true}) {
      const Pattern sum = has_bias ? affine : conv;
      const std::string stem =
          fmt::format("conv2d.{}{}", nhwc ? "nhwc_ohwi" : "nchw_oihw", has_bias ? "_bias" : "");
      const Pattern added = is("Add", {seen(sum, "branch"), any("residual")}).as("sum");
      table.add("halyard." + stem + "_add", added,
                [=](Match& m) { Convolution(m, nhwc).call("none"); });
      table.add("halyard." + stem + "_add_relu", is("Relu", {seen(added, "activated")}),
                [=](Match& m) { Convolution(m, nhwc).call("relu"); });
      for (const ActivationPattern& activation : activations_of(seen(sum, "activated"))) {
        const std::string name = stem + activation.suffix();
        const std::string kind = activation.name;
        table.add("halyard." + name, activation.pattern,
                  [=](Match& m) { Convolution(m, nhwc).call(kind); });
        if (kind == "none" || (has_bias && kind == "relu"))
          table.add("cudnn." + name, activation.pattern,
                    [=](Match& m) { check_cudnn(m, nhwc, kind); });
      }
    }
  }

  const Pattern transposed = is("ConvTranspose", {any("x"), any("weight")}).as("conv");
  for (const Pattern& sum : {transposed, is("Add", {seen(transposed, "unbiased"), any("bias")})}) {
    for (const ActivationPattern& activation : activations_of(seen(sum, "activated"))) {
      table.add(fmt::format("halyard.conv_transpose2d{}{}", sum.kind == "Add" ? "_bias" : "",
                            activation.suffix()),
                activation.pattern,
                [kind = activation.name](Match& m) { Convolution(m, {}).call(kind); });
    }
  }
}

HALYARD_PATTERNS(add_convolutions);

}  // namespace
}  // namespace halyard::graph::internal
