#include "dsl/graph/internal/scope.h"

#include <bit>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/constants.h"

namespace halyard::graph::internal {
namespace {

// Shapes are short. A longer tensor is left to kernels.
constexpr int64_t kMostSizes = 64;
constexpr int kDeepestArithmetic = 8;

bool holds_sizes(DType dtype) {
  return dtype == i64 || dtype == i32 || dtype == boolean || dtype == f32;
}

Dim add_reading(const Value& element, const std::optional<Dim>& most) {
  const Node& node = element.node();
  const std::shared_ptr<Scope> scope =
      Scope::of(node.symbols ? *node.symbols : *symbols_in(element.layout()));
  const bool is_early = node.kind == kInput && !most;
  std::vector<Scope::Reading>& readings = is_early ? scope->input_readings : scope->readings;
  if (const auto known = std::ranges::find(readings, element, &Scope::Reading::element);
      known != readings.end())
    return known->symbol;
  const bool is_truth = element.dtype() == boolean;
  const Dim highest = most.value_or(is_truth ? 1 : kHugeSize);
  const std::string name =
      node.name.empty() ? "the result of " + scope->symbols->place : printable(node.name, 60);
  const Dim symbol = scope->symbols->add_symbol(
      {.op = SizeOp::symbol,
       .name = product_of(node.shape) == 1
                   ? name
                   : fmt::format("{}[{}]", name, element.layout().offset.text()),
       .range = {most || is_unsigned(element.dtype()) ? 0 : -kHugeSize, highest.highest()},
       .stage = is_early ? 0 : static_cast<runtime::Stage>(readings.size() + 1)});
  readings.push_back({symbol, element, highest});
  return symbol;
}

// It reads as far back as it can, so that what is fixed in a shape stays so.
Dim read_element(const Value& element, int depth) {
  if (const auto known = known_sizes(element)) return known->front();
  const Node& node = element.node();
  if (node.kind == "Concat" && node.shape.size() == 1 && node.shape.is_fixed()) {
    for (Dim at = element.layout().offset; const Value& part : node.inputs) {
      if (at.known() && at.fixed() < part.size(0))
        return read_element(part.sliced(0, at, 1).reshaped({}), depth);
      at += -part.size(0);
    }
  }
  const auto is_whole = [](const Value& x) {
    return x.dtype() == i64 || x.dtype() == i32 || x.dtype() == boolean;
  };
  const bool is_arithmetic =
      node.pointwise != nullptr && depth < kDeepestArithmetic && node.dtype != boolean &&
      (node.pointwise->evaluate_sizes != nullptr || node.pointwise == &kCast) &&
      is_whole(element) && std::ranges::all_of(node.inputs, is_whole);
  const auto inputs = is_arithmetic ? inputs_as_seen(element) : std::nullopt;
  if (!inputs) return add_reading(element, {});
  Dims operands;
  for (const Value& input : *inputs) operands.push_back(read_element(input, depth + 1));
  return node.pointwise == &kCast ? operands[0] : node.pointwise->evaluate_sizes(operands.data());
}

}  // namespace

std::shared_ptr<Scope> Scope::make() {
  auto scope = std::make_shared<Scope>();
  scope->symbols = std::make_shared<Symbols>();
  scope->symbols->scope = scope;
  return scope;
}

std::shared_ptr<Scope> Scope::of(const Symbols& symbols) {
  if (std::shared_ptr<Scope> scope = symbols.scope.lock()) return scope;
  fail("the graph of its inputs no longer exists");
}

Dim Scope::count_of_runs() {
  if (!runs)
    runs = symbols->add_symbol(
        {.op = SizeOp::symbol, .name = "runs", .range = {0, runtime::kMaxExtent}});
  return *runs;
}

Value sizes_value(const Dims& shape, const Dims& elements, DType dtype) {
  if (elements.is_fixed()) {
    const int size = runtime::bytes_of(dtype);
    std::string bytes(elements.size() * size, '\0');
    for (size_t i = 0; i < elements.size(); ++i)
      store_whole(dtype, elements[i].fixed(), &bytes[i * size]);
    return graph::constant_from_bytes(dtype, shape.fixed(), std::move(bytes));
  }
  const auto symbolic = std::ranges::find_if(elements, [](const Dim& dim) { return !dim.known(); });
  return add_node({.kind = kSizes,
                   .dtype = dtype,
                   .shape = shape,
                   .sizes = elements,
                   .symbols = symbolic->symbolic()->symbols});
}

std::optional<Dims> known_sizes(const Value& value) {
  const Node& node = value.node();
  if ((node.kind != kSizes && node.kind != kConstant) || !value.layout().is_fixed() ||
      value.count() > kMostSizes || !(is_integer(node.dtype) || node.dtype == f32))
    return {};
  Dims elements;
  if (node.kind == kSizes) {
    value.layout().for_each_run([&](int64_t position, int64_t count, int64_t stride) {
      for (int64_t i = 0; i < count; ++i) elements.push_back(node.sizes[position + (i * stride)]);
    });
  } else if (node.dtype == f32) {
    for (const double number : value.numbers())
      elements.emplace_back(std::bit_cast<uint32_t>(static_cast<float>(number)));
  } else {
    elements = integers_of(value);
  }
  return elements;
}

Dims read_sizes(const Value& value) {
  if (!is_integer(value.dtype())) fail("it is {}, expected whole numbers", type_text(value));
  if (can_precompute({value}, elements_in(value))) return integers_of(value);
  if (!value.dims().is_fixed() || value.count() > kMostSizes)
    fail("it is {}, and must have a fixed length of at most {}", type_text(value), kMostSizes);
  const Value list = value.reshaped({value.count()});
  Dims sizes;
  for (int64_t i = 0; i < list.count(); ++i)
    sizes.push_back(read_element(list.sliced(0, i, 1).reshaped({}), 0));
  return sizes;
}

Dim read_count(const Value& element, const Dim& most) {
  const auto known = known_sizes(element);
  return known ? known->front() : add_reading(element.reshaped({}), most);
}

std::optional<Value> apply_to_sizes(const Pointwise& function, DType dtype, const Dims& shape,
                                    const std::vector<Value>& inputs) {
  const auto is_real = [](const Value& x) { return x.dtype() == f32; };
  const auto is_usable = [](const Value& x) {
    return holds_sizes(x.dtype()) && (x.node().kind == kSizes || x.node().kind == kConstant);
  };
  const bool real = std::ranges::any_of(inputs, is_real);
  if ((real ? !function.on_real_sizes : function.evaluate_sizes == nullptr) ||
      !std::ranges::all_of(inputs, is_usable))
    return {};
  std::vector<Dims> operands;
  for (const Value& input : inputs) {
    const auto elements = known_sizes(input.broadcast(shape));
    const auto is_huge = [](const Dim& n) {
      return n.lowest() > kHugeSize / 2 || n.highest() < -kHugeSize / 2;
    };
    if (!elements || std::ranges::any_of(*elements, is_huge)) return {};
    operands.push_back(*elements);
  }
  Dims result;
  for (size_t i = 0; i < operands[0].size(); ++i) {
    Dims each;
    for (const Dims& operand : operands) each.push_back(operand[i]);
    result.push_back(real ? apply(*function.on_real_sizes, each[0], each.back())
                          : function.evaluate_sizes(each.data()));
    if (dtype == i32 && !result.back().known()) require_at_most(result.back(), INT32_MAX);
  }
  return sizes_value(shape, result, dtype);
}

std::optional<Value> converted_sizes(const Value& value, DType dtype) {
  const Value distinct = unbroadcast(value);
  std::optional<Dims> elements =
      value.node().kind == kSizes && holds_sizes(dtype) ? known_sizes(distinct) : std::nullopt;
  if (!elements || (value.dtype() == f32 && dtype == boolean)) return {};
  for (Dim& element : *elements) {
    if (value.dtype() == f32) element = apply(SizeOp::to_whole, element);
    if (dtype == f32) element = apply(SizeOp::to_real, element);
    if (dtype == boolean) element = 1 - is_equal(element, 0);
    if (dtype == i32 && !element.known()) require_at_most(element, INT32_MAX);
  }
  return sizes_value(distinct.dims(), *elements, dtype).broadcast(value.dims());
}

}  // namespace halyard::graph::internal
