#include "models/onnx/definitions.h"

#include <numeric>

namespace halyard::graph::internal {

DType from_onnx(int64_t type) {
  static const std::map<int64_t, DType> kTypes = {
      {1, f32},     {2, u8},   {3, i8},   {4, u16},  {5, i16},  {6, i32},  {7, i64},
      {9, boolean}, {10, f16}, {11, f64}, {12, u32}, {13, u64}, {16, bf16}};
  if (kTypes.contains(type)) return kTypes.at(type);
  const char* kind = type == 8                  ? "strings"
                     : type == 14 || type == 15 ? "complex numbers"
                     : type > 16 && type < 32   ? "8 bits or fewer"
                                                : "unknown";
  throw Unsupported(fmt::format("the type numbered {} ({})", type, kind));
}

bool has_kernels(const std::vector<Value>& inputs) {
  return !is_integer(inputs[0].dtype()) && inputs[0].dtype() != f64 && !can_precompute(inputs, 0);
}

void expect_one_type(const std::vector<Value>& values) {
  for (const Value& value : values) {
    if (value.dtype() != values[0].dtype())
      fail("{} and {} have different types", type_text(values[0]), type_text(value));
  }
}

void expect_real(const Value& x) {
  if (is_integer(x.dtype())) fail("it takes reals, and not {}", name_of(x.dtype()));
}

void expect_rank(const std::string& name, const Value& x, int least, int most) {
  if (x.rank() < least || x.rank() > most)
    fail("{} is {}, expected {} axes", name, type_text(x),
         least == most ? std::to_string(least) : fmt::format("{} to {}", least, most));
}

void expect_shape(const std::string& name, const Value& x, const Dims& shape) {
  if (!std::ranges::equal(x.dims(), shape, unify))
    fail("{} is {}, expected {}", name, to_text(x.dims()), to_text(shape));
}

Shape axes_between(int first, int end) {
  Shape axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Dims dims_between(const Value& x, int first, int end) {
  Dims dims;
  for (int i = first; i < end; ++i) dims.push_back(x.dim(i));
  return dims;
}

Dims operator+(Dims a, const Dims& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Value unsqueezed(const Value& x, int axis) {
  Layout layout = x.layout();
  layout.axes.emplace(layout.axes.begin() + axis_of(axis, x.rank() + 1));
  product_of(layout.dims());
  return x.with_layout(layout);
}

Value selected(const Value& x, int axis, const Dim& index) {
  const Value one = x.sliced(axis, index, 1);
  Layout layout = one.layout();
  layout.axes.erase(layout.axes.begin() + axis_of(axis, x.rank()));
  return one.with_layout(layout);
}

Value flattened(const Value& x, int first) {
  return x.reshaped(dims_between(x, 0, first) + Dims{product_of(dims_between(x, first, x.rank()))});
}

Value along_axis(const Value& vector, int axis, int rank) {
  Dims shape(rank, 1);
  shape[axis_of(axis, rank)] = elements_in(vector);
  return vector.reshaped(shape);
}

Value reversed(const Value& x, int axis) {
  return x.sliced(axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Value repeated(const Value& x, int axis, const Dim& times, bool each) {
  if (!require_at_most(0, times)) fail("it cannot be repeated {} times", times.text());
  const int added = axis + (each ? 1 : 0);
  const Value apart = unsqueezed(x, added);
  Dims wide = apart.dims(), shape = x.dims();
  wide[added] = times;
  shape[axis] *= times;
  return apart.broadcast(wide).reshaped(shape);
}

Value padded(const Value& x, int axis, const Dim& before, const Dim& after, const Value& fill) {
  const Dim front = max(before, 0), back = max(after, 0);
  const auto border = [&](const Dim& width) {
    Dims shape = x.dims();
    shape[axis] = width;
    return fill.reshaped({}).broadcast(shape);
  };
  const Value kept =
      x.sliced(axis, front - before, x.dim(axis) - (front - before) - (back - after));
  return concatenated({border(front), kept, border(back)}, axis);
}

Value lower_triangle(const Dim& rows, const Dim& cols, const Value& diagonal) {
  return compute("LessOrEqual", {counting(cols), add(unsqueezed(counting(rows), 1), diagonal)});
}

}  // namespace halyard::graph::internal
