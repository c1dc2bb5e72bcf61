// Matches a call's parameters, types and shapes against the signature.
#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstring>
#include <utility>

#include "runtime/call.h"

namespace halyard::runtime {
namespace {

// A params struct is its size and then 8-byte fields. An older caller's has fewer.
class Fields {
 public:
  explicit Fields(const void* params) : bytes_(static_cast<const char*>(params)) {
    if (params != nullptr) std::memcpy(&size_, params, sizeof size_);
  }

  halyard_status check(const Call& call) const {
    const size_t most = offset(call.signature.fields);
    if (size_ >= sizeof size_ && size_ <= most && size_ % 8 == 0) return HALYARD_OK;
    return call.error()
        .add("params.size is %zu, expected %zu: start from the operator's defaults", size_, most)
        .invalid();
  }

  bool has(int field) const { return offset(field) < size_; }

  template <class T>
  T get(int field) const {
    T value{};
    if (has(field)) std::memcpy(static_cast<void*>(&value), bytes_ + offset(field), 8);
    return value;
  }

 private:
  static size_t offset(int field) { return sizeof(size_t) + (size_t{8} * field); }

  const char* bytes_;
  size_t size_ = sizeof(size_t);
};

halyard_status read_param(Call& call, const ParamSpec& param, const Fields& fields) {
  const char* name = call.signature.text(call.signature.symbols[param.symbol].name);
  const double fallback = call.constant(param.fallback);
  double& value = call.symbols[param.symbol] = fallback;

  if (param.kind == ParamKind::real) {
    if (fields.has(param.field)) value = fields.get<double>(param.field);
    if (std::isfinite(value) || (std::isnan(value) && std::isnan(fallback))) return HALYARD_OK;
    return call.error().add("%s is %g, expected a finite number", name, value).invalid();
  }

  const auto given = fields.has(param.field) ? fields.get<int64_t>(param.field) : HALYARD_UNSET_INT;
  if (given != HALYARD_UNSET_INT) value = static_cast<double>(given);
  if (std::isnan(value)) return call.error().add("%s must be set", name).invalid();
  const double low = param.choices > 0 ? 0 : -kMaxExtent;
  const double high = param.choices > 0 ? param.choices - 1 : static_cast<double>(kMaxExtent);
  if (value < low || value > high) {
    return call.error()
        .add("%s is %" PRId64 ", expected %.0f to %.0f", name, given, low, high)
        .invalid();
  }
  if (param.selector != kNone) call.key |= selector_key(param.selector, static_cast<int>(value));
  return HALYARD_OK;
}

// The types that a tensor may have, given the tensors before it.
int allowed_types(const Call& call, const TensorSpec& spec, int bound_types) {
  if (spec.type == kNone) return bit(Element::i32) | bit(Element::i64);
  if ((bound_types >> spec.type & 1) != 0) return bit(call.types[spec.type]);
  const TypeVariable& variable = call.signature.types[spec.type];
  return variable.allowed | (variable.or_t != 0 ? bit(call.types[0]) : 0);
}

halyard_status match_type(Call& call, int t, int allowed) {
  View& view = call.views[t];
  const DLDataType type = view.tensor->dtype;
  for (unsigned rest = allowed; rest != 0; rest &= rest - 1) {
    view.element = static_cast<Element>(std::countr_zero(rest));
    if (std::memcmp(&type, &info(view.element).dtype, sizeof type) == 0) return HALYARD_OK;
  }
  Message message = call.error();
  message.add("%s has type ", call.name(t)).add_type(type).add(", expected ");
  for (unsigned rest = allowed; rest != 0; rest &= rest - 1) {
    message.add("%s%s", kElements[std::countr_zero(rest)].name,
                std::has_single_bit(rest) ? "" : " or ");
  }
  return message.invalid();
}

// Copies the caller's shape and strides into the view.
halyard_status read_axes(Call& call, int t) {
  View& view = call.views[t];
  const DLTensor& tensor = *view.tensor;
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank) {
    return call.error()
        .add("%s has %d axes, expected at most %d", call.name(t), tensor.ndim, kMaxRank)
        .invalid();
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) {
    return call.error().add("%s has a null shape", call.name(t)).invalid();
  }
  view.rank = tensor.ndim;
  int64_t compact = 1;
  for (int i = view.rank - 1; i >= 0; --i) {
    const int64_t extent = view.extent[i] = tensor.shape[i];
    view.stride[i] = extent <= 1 ? 0 : tensor.strides != nullptr ? tensor.strides[i] : compact;
    if (extent < 0 || extent > kMaxExtent ||
        __builtin_mul_overflow(compact, std::max<int64_t>(extent, 1), &compact) ||
        compact > int64_t{1} << 48) {
      Message message = call.error();
      message.add("%s has shape ", call.name(t)).add_shape(tensor.shape, tensor.ndim);
      if (extent < 0) return message.add(", with a negative size").invalid();
      return message.add(", past %" PRId64 " on an axis or 2^48 in all", kMaxExtent).unsupported();
    }
  }
  return HALYARD_OK;
}

// Which axis a `dim` parameter names, counting from the end if it is negative.
int moved_axis(const Call& call, const TensorSpec& spec, int rank) {
  const auto axis = static_cast<int>(call.symbols[spec.moved_axis]);
  return axis < 0 ? axis + rank : axis;
}

int64_t split_extent(const Call& call, const TensorSpec& spec) {
  return spec.split_axis == kNone ? 0 : static_cast<int64_t>(call.symbols[spec.split_axis]);
}

// Rearranges the axes as the parameters say.
halyard_status apply_views(Call& call, int t) {
  const TensorSpec& spec = call.signature.tensors[t];
  View& view = call.views[t];
  const auto refuse = [&](Id symbol, const char* why) {
    return call.error()
        .add("%s=%.0f %s %s, whose shape is ",
             call.signature.text(call.signature.symbols[symbol].name), call.symbols[symbol], why,
             call.name(t))
        .add_shape(view.tensor->shape, view.tensor->ndim)
        .invalid();
  };
  if (spec.moved_axis != kNone) {
    const int axis = moved_axis(call, spec, view.rank);
    if (axis < 0 || axis >= view.rank) return refuse(spec.moved_axis, "is not an axis of");
    for (int i = axis; i + 1 < view.rank; ++i) {
      std::swap(view.extent[i], view.extent[i + 1]);
      std::swap(view.stride[i], view.stride[i + 1]);
    }
  }
  if (const int64_t inner = split_extent(call, spec); inner != 0) {
    const int last = view.rank - 1;
    if (inner < 0 || last < 0 || view.extent[last] % inner != 0) {
      return refuse(spec.split_axis, "does not divide the last axis of");
    }
    const int64_t stride = std::clamp<int64_t>(view.stride[last], -(1LL << 31), 1LL << 31);
    view.extent[last] /= inner;
    view.stride[last] = view.extent[last] > 1 ? stride * inner : 0;
    view.extent[view.rank] = inner;
    view.stride[view.rank++] = inner > 1 ? stride : 0;
  }
  return HALYARD_OK;
}

[[gnu::cold]] halyard_status wrong_shape(const Call& call, int t, bool binds_rows) {
  const Signature& signature = call.signature;
  const TensorSpec& spec = signature.tensors[t];
  const DLTensor& tensor = *call.views[t].tensor;
  Message message = call.error();
  message.add("%s has shape ", call.name(t)).add_shape(tensor.shape, tensor.ndim);
  message.add(spec.broadcasts != 0 ? ", which does not broadcast to [" : ", expected [");
  const char* separator = "";
  if (binds_rows) message.add("%s...", std::exchange(separator, ", "));
  for (int i = 0; spec.has_rows != 0 && !binds_rows && i < call.row_rank; ++i) {
    message.add("%s%" PRId64, std::exchange(separator, ", "), call.row_extent[i]);
  }
  for (int i = 0; i < spec.axes.count; ++i) {
    const AxisSpec& axis = spec.axes[i];
    if (i + 1 == spec.axes.count && split_extent(call, spec) != 0) separator = " * ";
    message.add("%s%s", std::exchange(separator, ", "), signature.text(axis.text));
    if (axis.binds == kNone && signature.nodes[axis.extent].opcode != Opcode::constant &&
        !std::isnan(call.evaluate(axis.extent))) {
      message.add("=%.0f", call.evaluate(axis.extent));
    }
  }
  message.add("]");
  if (spec.moved_axis != kNone && call.symbols[spec.moved_axis] != -1) {
    message.add(" once axis %.0f is moved to the end", call.symbols[spec.moved_axis]);
  }
  return message.invalid();
}

// Prepends axes of one element until the view has this rank.
void pad(View& view, int rank) {
  const int missing = rank - view.rank;
  for (int i = rank - 1; missing > 0 && i >= 0; --i) {
    view.extent[i] = i >= missing ? view.extent[i - missing] : 1;
    view.stride[i] = i >= missing ? view.stride[i - missing] : 0;
  }
  view.rank = rank;
}

halyard_status match_shape(Call& call, int t) {
  const TensorSpec& spec = call.signature.tensors[t];
  View& view = call.views[t];
  const bool binds_rows = spec.has_rows != 0 && call.row_rank < 0;
  if (binds_rows) {
    call.row_rank = std::max(view.rank - spec.axes.count, 0);
    for (int i = 0; i < call.row_rank; ++i) call.row_extent[i] = view.extent[i];
  }
  const int rows = spec.has_rows != 0 ? call.row_rank : 0;
  const int rank = rows + spec.axes.count;
  const bool optional_axis = spec.axes.count > 0 && spec.axes[0].optional != 0;
  const int least = spec.broadcasts != 0 ? 0 : rank - (optional_axis ? 1 : 0);
  if (view.rank < least || view.rank > rank) return wrong_shape(call, t, binds_rows);
  pad(view, rank);

  for (int i = 0; i < rank; ++i) {
    const AxisSpec* axis = i < rows ? nullptr : &spec.axes[i - rows];
    const auto extent = static_cast<double>(view.extent[i]);
    if (axis != nullptr && axis->binds != kNone) {
      call.symbols[kExtent] = extent;
      call.symbols[axis->binds] = call.evaluate(axis->solution);
    }
    const double expected =
        axis != nullptr ? call.evaluate(axis->extent) : static_cast<double>(call.row_extent[i]);
    if (extent == expected) continue;
    const bool stretches = spec.broadcasts != 0 || (optional_axis && i == 0);
    if (extent != 1 || !stretches || spec.role != Role::input || !(expected >= 0) ||
        expected > kMaxExtent) {
      return wrong_shape(call, t, binds_rows);
    }
    view.extent[i] = static_cast<int64_t>(expected);
  }
  return HALYARD_OK;
}

// Gives an absent tensor, or an output that is only being asked about, a compact view.
halyard_status imagine(Call& call, int t) {
  const TensorSpec& spec = call.signature.tensors[t];
  View& view = call.views[t];
  view.rank = 0;
  for (; spec.has_rows != 0 && view.rank < call.row_rank; ++view.rank) {
    view.extent[view.rank] = call.row_extent[view.rank];
  }
  for (const AxisSpec& axis : spec.axes) {
    const double extent = call.evaluate(axis.extent);
    if (!(extent >= 0 && extent <= kMaxExtent) || view.rank > kMaxRank) {
      Message message = call.error();
      message.add("%s cannot have an axis of %s = %.0f", call.name(t),
                  call.signature.text(axis.text), extent);
      return call.add_symbols(message, axis.extent).invalid();
    }
    view.extent[view.rank++] = static_cast<int64_t>(extent);
  }
  view.stride.fill(0);
  return HALYARD_OK;
}

halyard_status check_strides(Call& call, int t) {
  const TensorSpec& spec = call.signature.tensors[t];
  const View& view = call.views[t];
  // An int64 index tensor reaches the kernel as pairs of int32.
  const int64_t most = view.element == Element::i64 ? INT32_MAX / 2 : INT32_MAX;
  for (int i = 0; i < view.rank; ++i) {
    if ((view.stride[i] > most || view.stride[i] < -most) && !view.empty()) {
      return call.error()
          .add("%s has a stride of %" PRId64 " elements, past the limit of %" PRId64, call.name(t),
               view.stride[i], most)
          .unsupported();
    }
  }
  const int last = view.rank - 1;
  if (spec.type == kNone || spec.axes.count == 0 || view.extent[last] <= 1 ||
      view.stride[last] == 1 || view.empty()) {
    return HALYARD_OK;
  }
  if (may_be_strided(spec)) {
    call.key |= kStridedKey;
    return HALYARD_OK;
  }
  return call.error()
      .add("%s has an innermost stride of %" PRId64 ", expected 1", call.name(t), view.stride[last])
      .unsupported();
}

halyard_status match_tensor(Call& call, int t, int& bound_types, Outputs outputs) {
  const TensorSpec& spec = call.signature.tensors[t];
  View& view = call.views[t];
  const int allowed = allowed_types(call, spec, bound_types);
  if (view.tensor != nullptr) {
    HALYARD_TRY(match_type(call, t, allowed));
    HALYARD_TRY(read_axes(call, t));
    HALYARD_TRY(apply_views(call, t));
    HALYARD_TRY(match_shape(call, t));
    HALYARD_TRY(check_strides(call, t));
  } else if (spec.field != kNone || (spec.role == Role::output && outputs == Outputs::inferred)) {
    view.element = static_cast<Element>(std::countr_zero(static_cast<unsigned>(allowed)));
    HALYARD_TRY(imagine(call, t));
  } else {
    return call.error().add("%s is missing", call.name(t)).invalid();
  }
  if (spec.present != kNone) call.symbols[spec.present] = view.tensor != nullptr;
  if (spec.wide != kNone) call.symbols[spec.wide] = view.element == Element::i64;
  if (spec.type != kNone) {
    bound_types |= 1 << spec.type;
    call.types[spec.type] = view.element;
    call.key |= type_key(spec.type, view.element);
  }
  return HALYARD_OK;
}

}  // namespace

halyard_status describe(Call& call, const DLTensor* const* tensors, const void* params,
                        Outputs outputs) {
  const Signature& signature = call.signature;
  std::fill_n(call.symbols.begin(), signature.symbols.count, HALYARD_UNSET_REAL);
  const Fields fields(params);
  HALYARD_TRY(fields.check(call));
  for (const ParamSpec& param : signature.params) HALYARD_TRY(read_param(call, param, fields));

  // The rules go between the inputs and the outputs, whose sizes may rely on them.
  int bound_types = 0;
  const auto match = [&](bool output) -> halyard_status {
    for (int t = 0; t < signature.tensors.count; ++t) {
      const TensorSpec& spec = signature.tensors[t];
      if ((spec.role == Role::output) != output) continue;
      call.views[t].tensor = spec.field != kNone ? fields.get<const DLTensor*>(spec.field)
                             : output && outputs == Outputs::inferred ? nullptr
                                                                      : tensors[spec.argument];
      HALYARD_TRY(match_tensor(call, t, bound_types, outputs));
    }
    return HALYARD_OK;
  };
  HALYARD_TRY(match(false));
  for (const Rule& rule : signature.rules) {
    if (call.evaluate(rule.condition) != 0) continue;
    Message message = call.error();
    message.add("%s", signature.text(rule.message));
    return call.add_symbols(message, rule.condition).invalid();
  }
  return match(true);
}

halyard_shape output_shape(const Call& call, int t) {
  const TensorSpec& spec = call.signature.tensors[t];
  const View& view = call.views[t];
  halyard_shape result{info(view.element).dtype, 0, {}};
  if (spec.like != kNone || spec.role == Role::inout) {
    const DLTensor& like = *call.views[spec.like != kNone ? spec.like : t].tensor;
    result.ndim = like.ndim;
    std::copy_n(like.shape, like.ndim, result.shape);
  } else {
    result.ndim = std::min(view.rank, kMaxRank);
    std::copy_n(view.extent.begin(), result.ndim, result.shape);
  }
  return result;
}

bool is_empty(const Call& call) {
  return std::all_of(call.signature.stores.begin(), call.signature.stores.end(),
                     [&](Id t) { return call.views[t].empty(); });
}

}  // namespace halyard::runtime
