#include "dsl/graph/internal/constants.h"

#include <cstring>

#include "base/numbers.h"
#include "base/text.h"

namespace halyard::graph::internal {
namespace {

constexpr int64_t kMostNewElements = int64_t{1} << 26;

template <size_t kSize>
void copy_elements(const Value& constant, char* to) {
  const char* from = constant.node().stored_bytes().data();
  constant.layout().for_each_run([&](int64_t position, int64_t count, int64_t stride) {
    for (int64_t i = 0; i < count; ++i, to += kSize)
      std::memcpy(to, from + ((position + (i * stride)) * kSize), kSize);
  });
}

}  // namespace

bool can_precompute(const std::vector<Value>& inputs, const Dim& count) {
  int64_t most = kMostNewElements;
  for (const Value& input : inputs) {
    if (input.node().kind != kConstant || !input.layout().is_fixed()) return false;
    most = std::max(most, count_of(input.node().shape.fixed()));
  }
  return count.known() && count.fixed() <= most;
}

std::string bytes_of(const Value& constant) {
  if (!constant.is_constant()) fail("a value that must be constant depends on the graph's inputs");
  if (!can_precompute({constant}, constant.count()))
    fail("a constant would be repeated to {}, which is more than 2^26 elements",
         to_text(constant.dims()));
  if (constant.is_whole()) return constant.node().stored_bytes();
  const int size = runtime::bytes_of(constant.dtype());
  std::string bytes(constant.count() * size, '\0');
  (size == 1   ? copy_elements<1>
   : size == 2 ? copy_elements<2>
   : size == 4 ? copy_elements<4>
               : copy_elements<8>)(constant, bytes.data());
  return bytes;
}

Shape integers_of(const Value& constant) {
  const std::string bytes = bytes_of(constant);
  Shape integers;
  for (size_t at = 0; at < bytes.size(); at += runtime::bytes_of(constant.dtype()))
    integers.push_back(
        static_cast<int64_t>(std::min<Whole>(load_whole(constant.dtype(), &bytes[at]), INT64_MAX)));
  return integers;
}

Value integer_constant(const Shape& shape, const Shape& integers) {
  const auto* bytes = reinterpret_cast<const char*>(integers.data());
  return graph::constant_from_bytes(i64, shape,
                                    {bytes, bytes + (integers.size() * sizeof(int64_t))});
}

Value lazy_constant(DType dtype, const Shape& shape, Attributes attributes,
                    std::function<std::string()> make) {
  return add_node({.kind = kConstant,
                   .dtype = dtype,
                   .shape = shape,
                   .attributes = std::move(attributes),
                   .make_data = std::move(make)});
}

// Every machine that Halyard runs on is little-endian.
Whole load_whole(DType dtype, const char* at) {
  const int size = runtime::bytes_of(dtype), unused = 64 - (8 * size);
  uint64_t bits = 0;
  std::memcpy(&bits, at, size);
  if (dtype == boolean) return bits != 0 ? 1 : 0;
  return is_unsigned(dtype) ? Whole{bits} : Whole{static_cast<int64_t>(bits << unused) >> unused};
}

void store_whole(DType dtype, Whole value, char* at) {
  if (dtype == boolean) value = value != 0 ? 1 : 0;
  std::memcpy(at, &value, runtime::bytes_of(dtype));
}

Value precompute(const Pointwise& function, DType dtype, const Shape& shape,
                 const std::vector<Value>& inputs) {
  const bool is_whole =
      function.evaluate_whole != nullptr && is_integer(dtype) &&
      std::ranges::all_of(inputs, [](const Value& x) { return is_integer(x.dtype()); });
  struct Source {
    DType dtype;
    std::string bytes;
    int64_t step;
  };
  std::vector<Source> sources;
  for (const Value& input : inputs) {
    const bool is_one = input.count() == 1;
    sources.push_back({input.dtype(), bytes_of(is_one ? input : input.broadcast(shape)),
                       is_one ? 0 : runtime::bytes_of(input.dtype())});
  }
  const int64_t count = count_of(shape), size = runtime::bytes_of(dtype);
  std::string result(count * size, '\0');
  std::vector<double> reals(inputs.size());
  std::vector<Whole> wholes(inputs.size());
  for (int64_t i = 0; i < count; ++i) {
    for (size_t j = 0; const auto& [type, bytes, step] : sources) {
      is_whole ? void(wholes[j] = load_whole(type, &bytes[i * step]))
               : void(reals[j] = load_number(type, &bytes[i * step]));
      ++j;
    }
    is_whole ? store_whole(dtype, function.evaluate_whole(wholes.data()), &result[i * size])
             : store_number(dtype, function.evaluate(reals.data()), &result[i * size]);
  }
  return graph::constant_from_bytes(dtype, shape, std::move(result));
}

void Accumulator::load(int slot, const char* element) {
  is_integer(dtype_) ? void(wholes_[slot] = load_whole(dtype_, element))
                     : void(reals_[slot] = load_number(dtype_, element));
}

void Accumulator::add(const char* element) {
  load(1, element);
  is_integer(dtype_) ? void(wholes_[0] = merge_.evaluate_whole(wholes_.data()))
                     : void(reals_[0] = merge_.evaluate(reals_.data()));
}

void Accumulator::store(char* to) const {
  is_integer(dtype_) ? store_whole(dtype_, wholes_[0], to) : store_number(dtype_, reals_[0], to);
}

}  // namespace halyard::graph::internal
