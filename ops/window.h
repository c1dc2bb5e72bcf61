// What convolutions and pooling share: images in either layout, and a window that slides over them.
#pragma once

#include "dsl/op.h"

namespace halyard {

// So few filters would leave half of the widest register tile empty, so they have paths of their
// own.
constexpr int kFewFilters = 32, kFewestFilters = 16;

// Declares the variant `layout`.
class ImageLayout {
 public:
  explicit ImageLayout(Op& op);

  // Each takes its four in the order N, H, W, C, and gives them in the layout's.
  std::string shape(const std::array<std::string, 4>& sizes) const;
  Index operator()(const Expr& n, const Expr& y, const Expr& x, const Expr& c) const;

 private:
  bool channels_last_;
};

// Each pair is for the height and then the width.
struct Window {
  std::array<Expr, 2> size, stride, dilation;
  std::array<Expr, 4> padding;  // top, left, bottom, right

  // Adds the rules, and the dimensions OH and OW: how many places it has in an image of H by W.
  void declare(Op& op) const;
  // Where in the padded image one of its elements is, at one of those places.
  Index at(const Index& place, const Index& element) const;
  // An element of the padded image.
  Expr read(const Op& op, const Index& position, const Expr& outside,
            const std::function<Expr(const Expr& y, const Expr& x)>& image) const;
};

std::array<Expr, 4> padding_param(Op& op);

}  // namespace halyard
