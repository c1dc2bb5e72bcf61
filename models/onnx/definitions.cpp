#include "models/onnx/definitions.h"

#include "dsl/op.h"

namespace halyard::graph::internal {

namespace {

struct WholeType {
  int bits;
  bool is_signed;
};

// By ONNX's numbers.
const std::map<int, WholeType> kWholeTypes = {
    {2, {8, false}}, {3, {8, true}},       {4, {16, false}}, {5, {16, true}},
    {6, {32, true}}, {kInt64, {64, true}}, {12, {32, false}}};

// Of a number, the type's lowest, and a mask of its bits.
constexpr Pointwise kWrap = {
    nullptr,
    [](const Expr* x) {
      using Halide::cast;
      return cast<int64_t>((cast<uint64_t>(x[0]) - cast<uint64_t>(x[1])) & cast<uint64_t>(x[2])) +
             x[1];
    },
    false,
    [](const int64_t* x) {
      return static_cast<int64_t>((static_cast<uint64_t>(x[0]) - x[1]) & x[2]) + x[1];
    }};

}  // namespace

bool is_whole_type(int type) { return kWholeTypes.contains(type); }

Value wrapped(const Value& x, int type) {
  if (!is_integer(x.dtype()) || !is_whole_type(type) || type == kInt64) return x;
  const auto [bits, is_signed] = kWholeTypes.at(type);
  const int64_t count = int64_t{1} << bits;
  return add_pointwise(
      "Wrap", kWrap, i64,
      {x, integer_constant({}, {is_signed ? -count / 2 : 0}), integer_constant({}, {count - 1})});
}

void expect_one_type(const std::vector<Value>& values) {
  for (const Value& value : values) {
    if (value.dtype() != values[0].dtype())
      fail("{} and {} have different types", type_text(values[0]), type_text(value));
  }
}

void expect_real(const Value& x) {
  if (is_integer(x.dtype())) fail("it is not supported on whole numbers");
}

void expect_rank(const std::string& name, const Value& x, int least, int most) {
  if (x.rank() < least || x.rank() > most)
    fail("{} is {}, and {} axes are not supported", name, type_text(x), x.rank());
}

Value unsqueezed(const Value& x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis_of(axis, x.rank() + 1), 1);
  return x.reshaped(shape);
}

Value flattened(const Value& x, int first) {
  const Shape all = x.shape();
  Shape shape(all.begin(), all.begin() + first);
  shape.push_back(count_of({all.begin() + first, all.end()}));
  return x.reshaped(shape);
}

Value repeated(const Value& x, int axis, int64_t times, bool each) {
  const int added = axis + (each ? 1 : 0);
  const Value apart = unsqueezed(x, added);
  Shape wide = apart.shape(), shape = x.shape();
  wide[added] = times;
  const Value copies = apart.broadcast(wide);
  shape[axis] *= times;
  return copies.reshaped(shape);
}

Value lower_triangle(int64_t rows, int64_t cols, int64_t diagonal) {
  const auto count_from = [](int64_t start, int64_t count) {
    const auto number = [](int64_t n) { return constant(i64, {}, {static_cast<double>(n)}); };
    return compute("Range", {number(start), number(start + count), number(1)});
  };
  return compute("LessOrEqual", {count_from(-std::clamp(diagonal, -rows, cols), cols),
                                 unsqueezed(count_from(0, rows), 1)});
}

}  // namespace halyard::graph::internal
