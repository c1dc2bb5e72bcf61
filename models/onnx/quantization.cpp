#include "models/onnx/quantization.h"

#include "dsl/op.h"
#include "models/onnx/definitions.h"
#include "runtime/codes.h"

namespace halyard::graph::internal {
namespace {

const std::string kDequantized = "DequantizeLinear";

constexpr Pointwise kDequantize = {
    [](const double* x) { return (x[0] - x[2]) * x[1]; },
    [](const Expr* x) { return Halide::cast<float>(x[0] - x[2]) * x[1]; }};

Value zero_point(Operation& op, size_t input, const Value& codes) {
  if (op.has(input)) expect_one_type({codes, op[input]});
  return op.has(input) ? op[input] : number_like(codes, 0);
}

// A scale or a zero point, for each element of x.
Value per_element(Operation& op, const Value& given, const Value& x) {
  const int64_t along = op.integer("axis", 1), block = op.integer("block_size", 0);
  if (elements_in(given) == 1 && (block == 0 || given.rank() == 0))
    return given.reshaped({}).broadcast(x.dims());
  const int axis = axis_of(along, x.rank());
  if (block <= 0) return along_axis(given, axis, x.rank()).broadcast(x.dims());
  expect_rank("a scale or zero point in blocks", given, x.rank(), x.rank());
  return repeated(given, axis, block, true).sliced(axis, 0, x.dim(axis)).broadcast(x.dims());
}

Value quantized(const Value& x, const Value& scale, const Value& zero) {
  return add(compute("Round", {div(x, scale).cast(f32)}), zero.cast(f32)).cast(zero.dtype());
}

Value quantize(Operation& op) {
  op.ignore("saturate");
  const int64_t stated = op.integer("output_dtype", 0), precision = op.integer("precision", 0);
  const DType dtype = op.has(2)     ? op[2].dtype()
                      : stated != 0 ? from_onnx(stated)
                                    : u8,
              real = precision != 0              ? from_onnx(precision)
                     : is_integer(op[1].dtype()) ? f32
                                                 : op[1].dtype();
  if (!is_integer(dtype)) throw Unsupported("quantizing to " + name_of(dtype));
  const Value x = op[0].cast(real);
  return quantized(x, per_element(op, op[1].cast(real), x),
                   per_element(op, op.has(2) ? op[2] : constant(dtype, {}, {0}), x));
}

Value dequantize(Operation& op) {
  const Value x = op[0];
  if (!is_integer(x.dtype())) throw Unsupported("dequantizing " + name_of(x.dtype()));
  expect_real(op[1]);
  const int64_t stated = op.integer("output_dtype", 0);
  return dequantized({x, per_element(op, op[1], x), per_element(op, zero_point(op, 2, x), x)},
                     stated != 0 ? from_onnx(stated) : op[1].dtype());
}

// The codes, the scale and the zero point.
std::array<Value, 3> quantized_dynamically(const Value& x) {
  expect_real(x);
  const Value all = flattened(x, 0), zero = number_like(x, 0);
  const Value low = compute("Min", {min_of(all), zero}).reshaped({}),
              high = compute("Max", {max_of(all), zero}).reshaped({});
  const Value scale =
      where(equal(low, high), number_like(x, 1), div(sub(high, low), number_like(x, 255)));
  const Value point = compute("Round", {div(compute("Neg", {low}), scale)}).cast(u8);
  return {quantized(x, scale, point), scale, point};
}

Value for_rows(const Value& given) {
  return given.rank() == 1 && elements_in(given) != 1 ? unsqueezed(given, 1) : given;
}

Value scaled_product(const Value& a, const Value& b, const Value& a_scale, const Value& b_scale,
                     const Value& a_zero, const Value& b_zero) {
  return mul(integer_product(a, b, a_zero, b_zero).cast(f32),
             mul(for_rows(a_scale).cast(f32), b_scale.cast(f32)));
}

Value requantized(const Value& y, const Value& scale, const Value& zero) {
  return quantized(y, scale.cast(f32), zero);
}

// As in ONNX Runtime: a weight is [N, blocks, bytes], with the low bits of a byte first.
Value matmul_n_bits(Operation& op) {
  const int64_t n = op.integer("N"), k = op.integer("K"), bits = op.integer("bits", 4),
                block = op.integer("block_size");
  if (bits != 2 && bits != 4 && bits != 8) throw Unsupported(fmt::format("bits={}", bits));
  if (block < 16 || block > 1 << 20 || n < 1 || k < 1)
    fail("N, K and block_size are {}, {} and {}", n, k, block);
  const int64_t blocks = (k + block - 1) / block;
  const auto unpacked = [&](const Value& bytes, int64_t count) {
    if (bytes.dtype() != u8) fail("it has codes of {}, expected u8", name_of(bytes.dtype()));
    const Value rows = bytes.reshaped({n, ((count * bits) + 7) / 8, 1});
    const Value shifts = mul(counting(8 / bits), static_cast<double>(bits)).cast(u8);
    if (!rows.is_constant()) {
      const Value shifted = compute("BitShift", {rows, shifts}, {{"direction", "RIGHT"}});
      return flattened(compute("BitwiseAnd", {shifted, number_like(rows, (1 << bits) - 1)}), 1)
          .sliced(1, 0, count);
    }
    std::string codes;
    for (const unsigned char byte : bytes_of(rows)) {
      for (int64_t shift = 0; shift < 8; shift += bits)
        codes += static_cast<char>((byte >> shift) & ((1 << bits) - 1));
    }
    return constant_from_bytes(u8, {n, rows.size(1) * 8 / bits}, std::move(codes))
        .sliced(1, 0, count);
  };
  const auto spread = [&](const Value& x) {
    return repeated(x.reshaped({n, blocks}), 1, block, true).sliced(1, 0, k);
  };
  const Value codes = unpacked(op[1], blocks * block).sliced(1, 0, k), scale = spread(op[2]);
  const Value zero = !op.has(3) ? number_like(codes, 1 << (bits - 1)).broadcast({n, k})
                                : spread(op[3].dtype() == u8 ? unpacked(op[3], blocks) : op[3]);
  const bool allows_int8 = op.integer("accuracy_level", 0) == 4;
  const Value weight = zero.dtype() == u8
                           ? dequantized({codes, scale, zero, allows_int8}, op[0].dtype())
                           : mul(sub(codes.cast(zero.dtype()), zero), scale);
  const Value y = matmul(op[0], weight.moved(0, 1));
  return op.has(5) ? add(y, op[5]) : y;
}

void define_quantization(Definitions& d) {
  for (const std::string domain : {"", "com.microsoft."})
    d.insert({{domain + "QuantizeLinear", quantize}, {domain + kDequantized, dequantize}});
  d["DynamicQuantizeLinear"] = [](Operation& op) {
    const auto [codes, scale, zero] = quantized_dynamically(op[0]);
    return op.more = {scale, zero}, codes;
  };
  d["MatMulInteger"] = [](Operation& op) {
    return integer_product(op[0], op[1], zero_point(op, 2, op[0]), zero_point(op, 3, op[1]));
  };
  d["QLinearMatMul"] = [](Operation& op) {
    return requantized(scaled_product(op[0], op[3], op[1], op[4], op[2], op[5]), for_rows(op[6]),
                       for_rows(op[7]));
  };
  d["com.microsoft.MatMulNBits"] = matmul_n_bits;
  d["com.microsoft.MatMulIntegerToFloat"] = [](Operation& op) {
    const Value y = scaled_product(op[0], op[1], op[2], op[3], zero_point(op, 4, op[0]),
                                   zero_point(op, 5, op[1]));
    return (op.has(6) ? add(y, op[6].cast(f32)) : y).cast(op[2].dtype());
  };
  d["com.microsoft.DynamicQuantizeMatMul"] = [](Operation& op) {
    const auto [codes, scale, zero] = quantized_dynamically(op[0]);
    const Value y = scaled_product(codes, op[1], scale, op[2], zero, zero_point(op, 3, op[1]));
    return op.has(4) ? add(y, op[4]) : y;
  };
}

HALYARD_DEFINITIONS(define_quantization);

}  // namespace

std::optional<Quantized> as_quantized(const Value& value) {
  const Node& node = value.node();
  std::vector<Value> parts;
  if (node.kind == kDequantized) parts = inputs_as_seen(value).value_or(parts);
  for (const char* name : {"codes", "scale", "zero"}) {
    const std::optional<Value> part = node.kind == kConstant && node.attributes.contains(name)
                                          ? node.attributes.at(name).tensor
                                          : std::nullopt;
    if (const auto layout = part ? compose(part->layout(), value.layout()) : std::nullopt)
      parts.push_back(part->with_layout(*layout));
  }
  if (parts.size() != 3 || runtime::bytes_of(parts[0].dtype()) != 1) return {};
  return Quantized{parts[0], parts[1], parts[2], node.attributes.contains("int8")};
}

Value dequantized(const Quantized& q, DType dtype) {
  const auto make = [q, dtype] {
    return add_pointwise(kDequantized, kDequantize, dtype, {q.codes, q.scale, q.zero});
  };
  if (q.codes.rank() != 2 || !can_precompute({q.codes, q.scale, q.zero}, elements_in(q.codes)))
    return make();
  // A product reads the codes themselves.
  Attributes parts = {{"codes", q.codes}, {"scale", q.scale}, {"zero", q.zero}};
  if (q.allows_int8) parts.emplace("int8", 1);
  return lazy_constant(dtype, q.codes.shape(), parts, [make] { return bytes_of(make()); });
}

std::optional<Value> product_of_codes(const Value& a, const Value& b) {
  const auto left = as_quantized(a), right = as_quantized(b);
  if (!left || !right || !b.is_constant() || b.rank() != 2 || !is_scalar(left->scale) ||
      !is_scalar(left->zero) || unbroadcast(right->scale).dim(0) != 1 ||
      unbroadcast(right->zero).dim(0) != 1)
    return {};
  const auto one = [](const Value& x) { return unbroadcast(x).reshaped({}); };
  return scaled_product(left->codes, right->codes, one(left->scale), selected(right->scale, 0, 0),
                        one(left->zero), selected(right->zero, 0, 0))
      .cast(a.dtype());
}

// The node takes a weight of i8, and whole steps of the microkernel.
Value integer_product(const Value& a, const Value& b, const Value& a_zero, const Value& b_zero) {
  for (const Value& codes : {a, b}) {
    if (codes.dtype() != u8 && codes.dtype() != i8)
      fail("it has codes of {}, expected u8 or i8", name_of(codes.dtype()));
  }
  const bool has_weight = b.rank() == 2 && a.rank() >= 2 && b.dim(0) != 0 &&
                          can_precompute({b, b_zero}, elements_in(b)) && b_zero.rank() <= 1 &&
                          !a.is_constant() && elements_in(a_zero) == 1 &&
                          unify(a.dim(-1), b.dim(0));
  if (!has_weight)
    return matmul(sub(a.cast(i32), for_rows(a_zero).cast(i32)), sub(b.cast(i32), b_zero.cast(i32)));
  const auto as_signed = [](const Value& x) {
    return x.dtype() == i8 ? x : compute("BitwiseXor", {x, number_like(x, 128)}).cast(i8);
  };
  const int64_t spare = -b.size(0) & (runtime::kStep - 1);
  const Value x = a.broadcast(dims_between(a, 0, a.rank() - 1) + Dims{b.dim(0)});
  return add_node({"MatMulInteger",
                   i32,
                   dims_between(a, 0, a.rank() - 1) + Dims{b.dim(1)},
                   {padded(x, a.rank() - 1, 0, spare, a_zero),
                    padded(as_signed(b), 0, 0, spare, constant(i8, {}, {0})), a_zero.reshaped({1}),
                    as_signed(b_zero).broadcast({b.dim(1)})}});
}

}  // namespace halyard::graph::internal
