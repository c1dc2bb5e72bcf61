#include "ops/window.h"

namespace halyard {

ImageLayout::ImageLayout(Op& op)
    : channels_last_(op.variant("layout", {"NCHW", "NHWC"}, "the order of the axes") == "NHWC") {}

std::string ImageLayout::shape(const std::array<std::string, 4>& sizes) const {
  const auto& [n, h, w, c] = sizes;
  const std::string plane = h + ", " + w;
  return "[" + n + ", " + (channels_last_ ? plane + ", " + c : c + ", " + plane) + "]";
}

Index ImageLayout::operator()(const Expr& n, const Expr& y, const Expr& x, const Expr& c) const {
  return channels_last_ ? Index{n, y, x, c} : Index{n, c, y, x};
}

std::array<Expr, 4> padding_param(Op& op) {
  return op.list<4>("padding", {0, 0, 0, 0}, "top, left, bottom, right");
}

void Window::declare(Op& op) const {
  op.require(min(size[0], size[1]) > 0, "the kernel must not be empty");
  op.require(min(op.dim("H"), op.dim("W")) > 0, "x must have a height and a width");
  op.require(min(stride[0], stride[1]) > 0, "stride must be positive");
  op.require(min(dilation[0], dilation[1]) > 0, "dilation must be positive");
  op.require(min(padding[0], padding[1], padding[2], padding[3]) >= 0,
             "padding must not be negative");
  for (const int i : {0, 1}) {
    const std::string axis = i == 0 ? "H" : "W";
    const Expr padded = op.dim(axis) + padding[i] + padding[i + 2];
    const Expr span = dilation[i] * (size[i] - 1) + 1;
    op.require(span <= padded, "the kernel is larger than x with its padding");
    op.dim("padded_" + axis, padded);
    op.dim("O" + axis, (padded - span) / stride[i] + 1);
  }
}

Index Window::at(const Index& place, const Index& element) const {
  // The rules have seen to the signs, but Halide needs them to bound a product.
  const auto along = [&](int i) {
    return place[i] * max(stride[i], 1) + element[i] * max(dilation[i], 1);
  };
  return {along(0), along(1)};
}

Expr Window::read(const Op& op, const Index& position, const Expr& outside,
                  const std::function<Expr(const Expr&, const Expr&)>& image) const {
  const Expr y = position[0] - padding[0], x = position[1] - padding[1];
  const Expr h = op.dim("H"), w = op.dim("W");
  return select(likely(y >= 0 && y < h && x >= 0 && x < w),
                image(clamp(likely(y), 0, h - 1), clamp(likely(x), 0, w - 1)), outside);
}

}  // namespace halyard
