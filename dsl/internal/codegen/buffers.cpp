#include "dsl/internal/codegen/buffers.h"

#include "base/text.h"
#include "dsl/internal/codegen/numerics.h"
#include "runtime/kernel.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using runtime::kNone;

std::string parameter_name(std::string symbol) {
  std::ranges::replace_if(symbol, [](char c) { return c == '.' || c == '[' || c == ']'; }, '$');
  return "the_" + symbol;
}

}  // namespace

Expr call_runtime(Halide::Type type, const std::string& name, Index arguments) {
  arguments.insert(arguments.begin(), ir::Call::make(Halide::Handle(), ir::Call::get_user_context,
                                                     {}, ir::Call::PureIntrinsic));
  return ir::Call::make(type, name, arguments, ir::Call::Extern);
}

Buffers::Buffers(const Definition& definition, const Halide::Target& target, bool column_major)
    : definition_(definition), target_(target), column_major_(column_major) {
  const runtime::Signature& signature = definition.interface.signature;
  for (runtime::Id id = 0; id < signature.symbols.count; ++id) {
    const Expr symbol = definition.symbol(id);
    symbols_.emplace_back(symbol.type(), false, 0, parameter_name(as_symbol(symbol)));
  }
  for (int t = 0; t < signature.tensors.count; ++t) {
    const runtime::TensorSpec& spec = definition.spec(t);
    const Operand& operand = definition.operands[t];
    const bool index = spec.type == kNone;
    const int rank =
        spec.axes.count + (spec.has_rows != 0 ? runtime::kRowAxes : 0) + (index ? 1 : 0);
    inputs_.emplace_back(index ? Halide::Int(32) : storage_type(operand.dtype), true, rank,
                         "in_" + operand.name);
    constrain(inputs_.back(), t);
  }
}

std::vector<Halide::Argument> Buffers::arguments() const {
  std::vector<Halide::Argument> arguments;
  for (const auto* list : {&symbols_, &inputs_}) {
    for (const Halide::Parameter& p : *list) {
      const auto kind =
          p.is_buffer() ? Halide::Argument::InputBuffer : Halide::Argument::InputScalar;
      arguments.emplace_back(p.name(), kind, p.type(), p.dimensions(), Halide::ArgumentEstimates{});
    }
  }
  return arguments;
}

Expr Buffers::argument(const std::string& symbol) const {
  const auto p = std::ranges::find(symbols_, parameter_name(symbol), &Halide::Parameter::name);
  return ir::Variable::make(p->type(), p->name(), *p);
}

Expr Buffers::bind_symbols(const Expr& e) const {
  const auto each_symbol = [](const Expr& in, const auto& f) {
    return rewrite(in, [&](const Expr& node) { return as_symbol(node).empty() ? node : f(node); });
  };
  // With the path's bounds, a tile's stages have a constant size, and its short loops go.
  const auto in_tile = [&](const Expr& symbol) {
    constexpr int kRows = runtime::kColumnMajorRows;
    return as_symbol(symbol) == kRowsName ? symbol / kRows * kRows
                                          : definition_.bounded_on_path(symbol);
  };
  return each_symbol(column_major_ ? each_symbol(e, in_tile) : e,
                     [&](const Expr& symbol) { return argument(as_symbol(symbol)); });
}

bool Buffers::is_argument(const std::string& variable) const {
  return std::ranges::count(symbols_, variable, &Halide::Parameter::name) > 0;
}

void Buffers::constrain(Halide::Parameter buffer, int t) const {
  const runtime::TensorSpec& spec = definition_.spec(t);
  for (int d = 0; d < buffer.dimensions(); ++d) buffer.set_min_constraint(d, 0);
  const bool transposed = column_major_ && spec.has_rows != 0;
  if (transposed) buffer.set_stride_constraint(1, 1);
  const bool dense =
      spec.type == kNone || (!transposed && is_dense(spec, definition_.variant.strided) &&
                             !may_repeat(definition_.interface.signature, spec));
  if (buffer.dimensions() > 0) buffer.set_stride_constraint(0, dense ? Expr(1) : Expr());
}

Index Buffers::coordinates(int t, const Index& index) const {
  Index result(index.rbegin(), index.rend());
  if (definition_.spec(t).has_rows == 0) return result;
  Expr rest = result.back();
  result.pop_back();
  // Halide wants bounds on every coordinate, though nothing here is sized by them.
  const auto bounded = [&](const Expr& e) {
    return ir::promise_clamped(e, 0, symbol(runtime::kRows));
  };
  if (column_major_) return {result[0], bounded(rest), 0, 0};
  for (const runtime::RowDivisor& divisor : runtime::kRowDivisors) {
    const auto unsigned64 = [](const Expr& e) { return cast<uint64_t>(cast<uint32_t>(e)); };
    const Expr quotient = cast<int>((unsigned64(rest) * unsigned64(symbol(divisor.multiplier))) >>
                                    unsigned64(symbol(divisor.shift)));
    result.push_back(bounded(rest - (quotient * symbol(divisor.extent))));
    rest = quotient;
  }
  result.push_back(bounded(rest));
  return result;
}

Expr Buffers::load_stored(int t, const Index& index) const {
  Index at = coordinates(t, index);
  if (definition_.spec(t).type != kNone) return ir::Call::make(inputs_[t], at);
  // One kernel takes both widths of index: an int32 is read as both words, and the second ignored.
  const Expr wide = symbol(definition_.spec(t).wide);
  at.insert(at.begin(), 0);
  const Expr low = ir::Call::make(inputs_[t], at);
  at[0] = clamp(wide, 0, 1);
  const Expr high = ir::Call::make(inputs_[t], at);
  return index_from_words(low, high, wide);
}

Expr Buffers::load(int t, const Index& index) const {
  const DType dtype = definition_.operands[t].dtype;
  const Expr stored = load_stored(t, index);
  return cast(definition_.value_type(t), widen(dtype, stored, target_));
}

std::map<std::string, OptionalBuffer> Buffers::guarded_inputs(
    const std::vector<Stage>& stages) const {
  std::map<std::string, OptionalBuffer> buffers;
  for (int t = 0; t < std::ssize(inputs_); ++t) {
    const runtime::Id present = definition_.spec(t).present;
    const Operand& operand = definition_.operands[t];
    const bool tested = std::ranges::any_of(stages, [&](const Stage& stage) {
      return index_of(reads_in(stage.condition), operand.name) >= 0;
    });
    if (present == kNone && !tested) continue;
    Expr readable = present != kNone ? symbol(present) != 0 : ir::const_true();
    for (const Expr& extent : tested ? operand.extents : Index{})
      readable = readable && bind_symbols(extent) > 0;
    const Expr absent = operand.dtype == DType::i64
                            ? Expr(0)
                            : narrow(operand.dtype, Expr(operand.absent), target_);
    buffers[inputs_[t].name()] = {readable, absent};
  }
  return buffers;
}

Expr Buffers::stride(int t, int axis) const {
  const int d = axis + (definition_.spec(t).type == kNone ? 1 : 0);
  return ir::Variable::make(Halide::Int(32), fmt::format("{}.stride.{}", inputs_[t].name(), d),
                            inputs_[t]);
}

Expr Buffers::offset(int t, const Index& index) const {
  const Index at = coordinates(t, index);
  Expr sum = cast<int64_t>(0);
  for (int d = 0; d < std::ssize(at); ++d) {
    const Expr known = inputs_[t].stride_constraint(d);
    sum += cast<int64_t>(at[d]) * cast<int64_t>(known.defined() ? known : stride(t, d));
  }
  return sum;
}

}  // namespace halyard::internal
