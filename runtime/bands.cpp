#include "runtime/bands.h"

#include <algorithm>

namespace halyard::runtime {
namespace {

// A band starts at a multiple of this, so that it cuts none of Winograd's patches.
constexpr int64_t kRowStep = 4;

int64_t value_of(const Call& call, Id symbol) { return static_cast<int64_t>(call.symbols[symbol]); }

// The axis of a call's tensor that has this dimension, or -1.
int axis_of(const Call& call, int tensor, Id symbol) {
  const TensorSpec& spec = call.signature.tensors[tensor];
  for (int i = 0; i < spec.axes.count; ++i) {
    const Node& extent = call.signature.nodes[spec.axes[i].extent];
    if (extent.opcode == Opcode::symbol && extent.a == symbol)
      return std::max(call.views[tensor].rank - spec.axes.count + i, -1);
  }
  return -1;
}

void slice(Call& call, Id symbol, int64_t first, int64_t count) {
  call.symbols[symbol] = static_cast<double>(count);
  for (int t = 0; t < call.signature.tensors.count; ++t) {
    View& view = call.views[t];
    const int axis = axis_of(call, t, symbol);
    if (axis < 0) continue;
    view.extent[axis] = count;
    if (view.data != nullptr) view.data += first * view.stride[axis] * bytes_of(view.element);
  }
}

void derive_sizes(Call& call) {
  for (const Derived& derived : call.signature.derived)
    call.symbols[derived.symbol] = call.evaluate(derived.value);
}

bool lines_are_contiguous(const Call& call, Id height, Id width) {
  for (int t = 0; t < call.signature.tensors.count; ++t) {
    const View& view = call.views[t];
    const int down = axis_of(call, t, height), across = axis_of(call, t, width);
    if (down < 0 && across < 0) continue;
    if (down < 0 || across < 0 || view.stride[down] != view.extent[across] * view.stride[across])
      return false;
  }
  return true;
}

}  // namespace

BandSize whole_size(const Call& call) {
  const SlidingWindow& window = call.signature.window;
  return {value_of(call, window.batch), value_of(call, window.down.output)};
}

BandSize halved(const Call& call, BandSize size) {
  if (size.images > 1) return {(size.images + 1) / 2, size.rows};
  const SlidingWindow& window = call.signature.window;
  // A band that lay wholly in the padding would have an empty image.
  const double padding =
      std::max(call.symbols[window.down.before], call.symbols[window.down.after]);
  if (padding >= call.evaluate(window.down.span) || size.rows <= kRowStep) return size;
  return {1, (((size.rows + 1) / 2) + kRowStep - 1) / kRowStep * kRowStep};
}

void select_band(Call& call, int64_t image, int64_t row, BandSize size) {
  const SlidingWindow& window = call.signature.window;
  const BandSize whole = whole_size(call);
  slice(call, window.batch, image, std::min(size.images, whole.images - image));
  if (size.rows < whole.rows) {
    const int64_t rows = std::min(size.rows, whole.rows - row),
                  stride = value_of(call, window.down.stride);
    const int64_t begin = (row * stride) - value_of(call, window.down.before),
                  end = begin + ((rows - 1) * stride) +
                        static_cast<int64_t>(call.evaluate(window.down.span));
    const int64_t first = std::max<int64_t>(begin, 0),
                  last = std::min(end, value_of(call, window.down.input));
    slice(call, window.down.input, first, last - first);
    slice(call, window.down.output, row, rows);
    call.symbols[window.down.before] = static_cast<double>(first - begin);
    call.symbols[window.down.after] = static_cast<double>(end - last);
  }
  derive_sizes(call);
}

void join_lines(Call& call) {
  const auto& [is_declared, batch, down, across] = call.signature.window;
  const auto is_one_pixel = [&](const WindowAxis& axis) {
    return call.evaluate(axis.span) == 1 && value_of(call, axis.stride) == 1 &&
           value_of(call, axis.before) == 0 && value_of(call, axis.after) == 0;
  };
  if (is_declared == 0 || !is_one_pixel(down) || !is_one_pixel(across)) return;
  // A line of one pixel has no stride to go on with.
  const int64_t width = value_of(call, across.input), pixels = value_of(call, down.input) * width;
  if (width < 2 || pixels > kMaxExtent || !lines_are_contiguous(call, down.input, across.input) ||
      !lines_are_contiguous(call, down.output, across.output))
    return;
  for (const Id height : {down.input, down.output}) slice(call, height, 0, 1);
  for (const Id length : {across.input, across.output}) slice(call, length, 0, pixels);
  derive_sizes(call);
}

}  // namespace halyard::runtime
