#include "dsl/graph/internal/elements.h"

#include "base/numbers.h"
#include "dsl/graph/internal/constants.h"

namespace halyard::graph::internal {

const Pointwise kIdentity = {[](const double* x) { return x[0]; },
                             [](const Expr* x) { return x[0]; }, false,
                             [](const Whole* x) { return x[0]; }};
const Pointwise kCast = kIdentity;

DType kernel_type(DType dtype) { return dtype == u32 ? i32 : dtype == u64 ? i64 : dtype; }

Halide::Type computed_as(DType dtype) {
  if (!is_integer(dtype)) return Halide::Float(dtype == f64 ? 64 : 32);
  return dtype == u64 ? Halide::UInt(64) : Halide::Int(dtype == i64 || dtype == u32 ? 64 : 32);
}

Expr as_element(DType dtype, const Expr& value) {
  const Halide::Type type = computed_as(dtype);
  const int bits = 8 * runtime::bytes_of(dtype);
  if (dtype == boolean && !value.type().is_bool()) return cast(type, value != 0);
  if (!is_integer(dtype) || bits == type.bits() || value.type().is_bool()) return cast(type, value);
  const int64_t count = int64_t{1} << bits, lowest = is_unsigned(dtype) ? 0 : -count / 2;
  const auto number = [&](int64_t n) { return Halide::Internal::make_const(type, n); };
  if (value.type().is_float())
    return clamp(cast(type, value), number(lowest), number(lowest + count - 1));
  const Expr low_bits = cast(type, value) & number(count - 1);
  return lowest == 0 ? low_bits : (low_bits ^ number(-lowest)) + number(lowest);
}

Expr as_stored(DType dtype, const Expr& value) {
  return dtype == u32   ? Halide::cast<int>(Halide::cast<uint32_t>(value))
         : dtype == u64 ? Halide::cast<int64_t>(value)
                        : value;
}

Expr element_from_bytes(DType dtype, const std::string& bytes) {
  using Halide::Internal::make_const;
  if (!is_integer(dtype)) return make_const(computed_as(dtype), load_number(dtype, bytes.data()));
  const Whole number = load_whole(dtype, bytes.data());
  return dtype == u64 ? Expr(static_cast<uint64_t>(number))
                      : make_const(computed_as(dtype), static_cast<int64_t>(number));
}

Reducer reducer_of(DType dtype, const Pointwise& merge, const std::string& identity) {
  // A state cannot be unsigned.
  const auto as_state = [=](const Expr& e) { return dtype == u64 ? as_stored(dtype, e) : e; };
  const Expr start =
      dtype == u64 ? element_from_bytes(i64, identity) : element_from_bytes(dtype, identity);
  return {
      .identity = {start},
      .merge = [=, &merge](const Reducer::Values& a, const Reducer::Values& b) -> Reducer::Values {
        const std::array both = {cast(computed_as(dtype), a[0]), cast(computed_as(dtype), b[0])};
        return {cast(a[0].type(), as_state(as_element(dtype, merge.lower(both.data()))))};
      },
      .of_term = [=](const Reducer::Values& term) { return Reducer::Values{as_state(term[0])}; }};
}

TensorOptions options_for(DType dtype, bool is_dense) {
  return {.type = dtype == f64 ? T : Type(kernel_type(dtype)),
          .innermost = is_dense ? Innermost::unit : Innermost::any};
}

Tensor declare_input(Op& op, const std::string& name, const std::string& shape, DType dtype,
                     bool is_dense) {
  return kernel_type(dtype) == i64 ? op.indices(name, shape)
                                   : op.input(name, shape, options_for(dtype, is_dense));
}

}  // namespace halyard::graph::internal
