#include "runtime/shapes.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <utility>

namespace halyard::runtime {
namespace {

// Neither a tensor's elements nor the span of its strides may pass this, so that nothing overflows.
constexpr int64_t kMaxElements = int64_t{1} << 48;

// A DLTensor's axes. Null strides are those of a compact tensor.
struct Axes {
  int rank;
  const int64_t *extent, *stride;
};

int64_t split_extent(const Call& call, const TensorSpec& spec) {
  return spec.split_axis == kNone ? 0 : static_cast<int64_t>(call.symbols[spec.split_axis]);
}

bool moves_axis(const Call& call, const TensorSpec& spec) {
  return spec.moved_axis != kNone && (spec.keeps_last != 0 || call.symbols[spec.moved_axis] != -1);
}

[[gnu::cold]] Message about_shape(const Call& call, int t) {
  const DLTensor& tensor = *call.views[t].tensor;
  return call.error().add("%s has shape ", call.name(t)).add_shape(tensor.shape, tensor.ndim);
}

[[gnu::cold]] halyard_status zero_divisor(const Call& call, int t, const AxisSpec& axis) {
  Message message = call.error();
  message.add("%s has an axis of %s, which divides by 0", call.name(t),
              call.signature.text(axis.text));
  return call.add_symbols(message, axis.extent).invalid();
}

[[gnu::cold]] halyard_status wrong_shape(const Call& call, int t, bool binds_rows) {
  const Signature& signature = call.signature;
  const TensorSpec& spec = signature.tensors[t];
  for (const AxisSpec& axis : spec.axes) {
    if (call.divides_by_zero(axis.extent)) return zero_divisor(call, t, axis);
  }
  Message message = about_shape(call, t);
  message.add(spec.broadcast != Broadcast::none ? ", which does not broadcast to ["
                                                : ", expected [");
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
  if (spec.keeps_last != 0) {
    message.add(" as seen along axis %.0f", call.symbols[spec.moved_axis]);
  } else if (moves_axis(call, spec)) {
    message.add(" once axis %.0f is moved to the end", call.symbols[spec.moved_axis]);
  }
  return message.invalid();
}

// Copies axes into a view, after `padding` axes of one element, and measures it.
halyard_status measure(Call& call, int t, const Axes& axes, int padding) {
  View& view = call.views[t];
  // An int64 index tensor reaches the kernel as pairs of int32.
  const int64_t most = view.element == Element::i64 ? INT32_MAX / 2 : INT32_MAX;
  int64_t elements = 1, reach = 0, lowest = 0, too_far = 0;
  bool empty = false, nested = true;
  for (int i = axes.rank - 1; i >= 0; --i) {
    const int64_t extent = axes.extent[i];
    int64_t stride = 0;
    if (extent > 1 && extent <= kMaxExtent) {
      stride = axes.stride != nullptr ? axes.stride[i] : elements;
      if (stride > most || stride < -most) too_far = std::exchange(stride, 0);
      nested &= std::abs(stride) > reach;
      reach += std::abs(stride) * (extent - 1);
      lowest += std::min<int64_t>(stride, 0) * (extent - 1);
      if (__builtin_mul_overflow(elements, extent, &elements) ||
          (elements | reach) >= kMaxElements) {
        return about_shape(call, t)
            .add(", which with its strides spans 2^48 elements or more")
            .unsupported();
      }
    } else if (extent == 0) {
      empty = true;
    } else if (extent != 1) {
      return about_shape(call, t)
          .add(", and sizes must be from 0 to %" PRId64, kMaxExtent)
          .invalid();
    }
    view.extent[padding + i] = extent;
    view.stride[padding + i] = stride;
  }
  if (too_far != 0 && !empty) {
    return call.error()
        .add("%s has a stride of %" PRId64 " elements, past the limit of %" PRId64, call.name(t),
             too_far, most)
        .unsupported();
  }
  for (int i = 0; i < padding; ++i) {
    view.extent[i] = 1;
    view.stride[i] = 0;
  }
  view.rank = padding + axes.rank;
  view.empty = empty;
  view.nested = nested;
  view.lowest = lowest;
  view.count = reach + 1;
  return HALYARD_OK;
}

// Rearranges the caller's axes as the parameters say, into `moved`.
halyard_status apply_views(Call& call, int t, Axes& axes, View& moved) {
  const TensorSpec& spec = call.signature.tensors[t];
  HALYARD_TRY(measure(call, t, axes, 0));
  moved = call.views[t];
  const auto refuse = [&](Id symbol, const char* format) {
    const char* name = call.signature.text(call.signature.symbols[symbol].name);
    return about_shape(call, t)
        .add(", and %s=%.0f %s", name, call.symbols[symbol], format)
        .invalid();
  };
  // A tensor that keeps its last axis, and declares no other, lacks the axis that moves.
  const bool lacks_axis = spec.keeps_last != 0 && spec.axes.count == 1;
  if (moves_axis(call, spec) && !lacks_axis) {
    int axis = static_cast<int>(call.symbols[spec.moved_axis]);
    if (axis < 0) axis += moved.rank;
    if (axis < 0 || axis >= moved.rank) return refuse(spec.moved_axis, "is not one of its axes");
    if (spec.keeps_last != 0 && call.viewed_rank >= 0 && call.viewed_rank != moved.rank)
      return about_shape(call, t).add(", expected %d axes", call.viewed_rank).invalid();
    if (spec.keeps_last != 0)
      call.viewed_rank = moved.rank, call.inner_axes = moved.rank - 1 - axis;
    for (int i = axis; i + 1 + spec.keeps_last < moved.rank; ++i) {
      std::swap(moved.extent[i], moved.extent[i + 1]);
      std::swap(moved.stride[i], moved.stride[i + 1]);
    }
  }
  if (spec.keeps_last != 0 && call.inner_axes == 0) {
    moved.extent[moved.rank] = 1;
    moved.stride[moved.rank++] = 0;
  }
  if (const int64_t inner = split_extent(call, spec); inner != 0) {
    const int last = moved.rank++ - 1;
    if (inner < 0 || last < 0 || moved.extent[last] % inner != 0) {
      return refuse(spec.split_axis, "does not divide its last axis");
    }
    moved.extent[last + 1] = inner;
    moved.stride[last + 1] = moved.stride[last];
    moved.extent[last] /= inner;
    moved.stride[last] *= inner;
  }
  axes = {moved.rank, moved.extent.data(), moved.stride.data()};
  return HALYARD_OK;
}

// Whether an axis has the expected extent, or can be made to.
bool fits(View& view, int i, double expected, bool stretches) {
  if (static_cast<double>(view.extent[i]) == expected) return true;
  if (view.extent[i] != 1 || !stretches || !(expected >= 0 && expected <= kMaxExtent)) return false;
  view.extent[i] = static_cast<int64_t>(expected);
  view.empty |= expected == 0;
  return true;
}

bool match_extents(Call& call, const TensorSpec& spec, View& view, int rows) {
  for (int i = 0; i < rows; ++i) {
    if (!fits(view, i, static_cast<double>(call.row_extent[i]), spec.broadcast != Broadcast::none))
      return false;
  }
  for (int i = rows; const AxisSpec& axis : spec.axes) {
    const auto extent = static_cast<double>(view.extent[i++]);
    const bool binds = axis.binds != kNone && spec.broadcast != Broadcast::all;
    if (binds && axis.solution == kNone) {
      call.symbols[axis.binds] = extent;
      continue;
    }
    if (binds) {
      call.symbols[kExtent] = extent;
      call.symbols[axis.binds] = call.evaluate(axis.solution);
      if (!(std::fabs(call.symbols[axis.binds]) <= kMaxExtent)) return false;
    }
    const bool stretches =
        (spec.broadcast == Broadcast::all || axis.optional != 0) && spec.role == Role::input;
    if (!fits(view, i - 1, call.evaluate(axis.extent), stretches)) return false;
  }
  return true;
}

halyard_status check_innermost(Call& call, int t) {
  const TensorSpec& spec = call.signature.tensors[t];
  const View& view = call.views[t];
  const int last = view.rank - 1;
  if (!is_dense(spec, false) || view.stride[last] == 1 || view.extent[last] == 1 || view.empty) {
    return HALYARD_OK;
  }
  if (may_be_strided(spec)) {
    if (needs_strided_kernel(call.signature, spec)) call.key |= kStridedKey;
    if (call.signature.strided != kNone && spec.role != Role::output &&
        is_staged(call.signature, spec))
      call.symbols[call.signature.strided] = 1;
    return HALYARD_OK;
  }
  return call.error()
      .add("%s has an innermost stride of %" PRId64 ", expected 1", call.name(t), view.stride[last])
      .unsupported();
}

}  // namespace

void broadcast_together(Call& call) {
  const auto widen = [](auto& so_far, int64_t extent) {
    if (so_far == 1) so_far = static_cast<std::remove_reference_t<decltype(so_far)>>(extent);
  };
  bool rows_are_decided = false;
  uint64_t joint = 0;                  // the symbols
  std::array<int64_t, kMaxRank> rows;  // innermost first
  for (int t = 0; t < call.signature.tensors.count; ++t) {
    const TensorSpec& spec = call.signature.tensors[t];
    rows_are_decided |=
        spec.broadcast == Broadcast::none && spec.has_rows != 0 && call.row_rank < 0;
    const DLTensor* tensor = call.views[t].tensor;
    // match_shape() reports the tensors that are malformed.
    if (spec.broadcast == Broadcast::none || tensor == nullptr || tensor->ndim < 0 ||
        tensor->ndim > kMaxRank || (tensor->ndim > 0 && tensor->shape == nullptr))
      continue;
    const int rank = tensor->ndim - spec.axes.count;
    for (int i = 0; spec.broadcast == Broadcast::all && i < spec.axes.count; ++i) {
      const Node& node = call.signature.nodes[spec.axes[i].extent];
      if (node.opcode != Opcode::symbol) continue;
      if (spec.axes[i].binds != kNone) joint |= uint64_t{1} << node.a, call.symbols[node.a] = 1;
      if ((joint >> node.a & 1) != 0 && rank + i >= 0)
        widen(call.symbols[node.a], tensor->shape[rank + i]);
    }
    if (spec.has_rows == 0 || rows_are_decided) continue;
    for (call.row_rank = std::max(call.row_rank, 0); call.row_rank < rank; ++call.row_rank)
      rows[call.row_rank] = 1;
    for (int i = 0; i < rank; ++i) widen(rows[i], tensor->shape[rank - 1 - i]);
  }
  for (int i = 0; i < call.row_rank; ++i) call.row_extent[i] = rows[call.row_rank - 1 - i];
}

halyard_status match_shape(Call& call, int t) {
  const TensorSpec& spec = call.signature.tensors[t];
  View& view = call.views[t];
  Axes axes{view.tensor->ndim, view.tensor->shape, view.tensor->strides};
  if (axes.rank < 0 || axes.rank > kMaxRank) {
    return call.error()
        .add("%s has %d axes, expected at most %d", call.name(t), axes.rank, kMaxRank)
        .invalid();
  }
  if (axes.rank > 0 && axes.extent == nullptr)
    return call.error().add("%s has a null shape", call.name(t)).invalid();
  View moved;
  if (moves_axis(call, spec) || split_extent(call, spec) != 0)
    HALYARD_TRY(apply_views(call, t, axes, moved));

  const bool binds_rows = spec.has_rows != 0 && call.row_rank < 0;
  if (binds_rows) {
    call.row_rank = std::max(axes.rank - spec.axes.count, 0);
    for (int i = 0; i < call.row_rank; ++i) call.row_extent[i] = axes.extent[i];
  }
  const int rows = spec.has_rows != 0 ? call.row_rank : 0;
  const int padding = rows + spec.axes.count - axes.rank;
  // An unused axis is all zeros, so it is not optional.
  const int may_lack = spec.broadcast == Broadcast::all    ? kMaxRank + 1
                       : spec.broadcast == Broadcast::rows ? rows
                                                           : spec.axes[0].optional;
  if (padding < 0 || padding > may_lack) return wrong_shape(call, t, binds_rows);
  HALYARD_TRY(measure(call, t, axes, padding));
  if (!match_extents(call, spec, view, rows)) return wrong_shape(call, t, binds_rows);
  return check_innermost(call, t);
}

halyard_status imagine_shape(Call& call, int t) {
  const TensorSpec& spec = call.signature.tensors[t];
  View& view = call.views[t];
  view.rank = 0;
  for (; spec.has_rows != 0 && view.rank < call.row_rank; ++view.rank) {
    view.extent[view.rank] = call.row_extent[view.rank];
  }
  for (const AxisSpec& axis : spec.axes) {
    const double extent = call.evaluate(axis.extent);
    if (!(extent >= 0 && extent <= kMaxExtent) || view.rank > kMaxRank) {
      if (call.divides_by_zero(axis.extent)) return zero_divisor(call, t, axis);
      Message message = call.error();
      message.add("%s cannot have an axis of %s = %.0f", call.name(t),
                  call.signature.text(axis.text), extent);
      return call.add_symbols(message, axis.extent).invalid();
    }
    view.extent[view.rank++] = static_cast<int64_t>(extent);
  }
  view.stride.fill(0);
  view.empty = std::count(view.extent.begin(), view.extent.begin() + view.rank, 0) > 0;
  return HALYARD_OK;
}

}  // namespace halyard::runtime
