#include "runtime/reshape.h"

#include <algorithm>

namespace halyard::runtime {
namespace {

// A piece is long enough to hide the cost of a row, and short enough to share out evenly.
constexpr int64_t kPiece = 4096, kFewRows = 64;
// A call of fewer elements is over before reshaping it would pay.
constexpr double kLeastElements = 2048;

// The symbol for the last axis of a tensor, or kNone.
Id last_symbol(const Signature& signature, const TensorSpec& spec) {
  if (spec.has_rows == 0 || spec.axes.count == 0) return kNone;
  const Node& extent = signature.nodes[spec.axes[spec.axes.count - 1].extent];
  return extent.opcode == Opcode::symbol ? extent.a : kNone;
}

Id row_symbol(const Signature& signature) {
  return last_symbol(signature, signature.tensors[signature.stores[0]]);
}

void set_row_length(Call& call, int64_t length) {
  call.symbols[row_symbol(call.signature)] = static_cast<double>(length);
  each_with_rows(call, [&](View& view, const TensorSpec&) { view.extent[view.rank - 1] = length; });
}

bool continues_row(const Call& call, int axis) {
  const int64_t length = row_length(call);
  bool continues = call.row_extent[axis] > 1 && call.row_extent[axis] * length <= kMaxExtent;
  each_with_rows(call, [&](const View& view, const TensorSpec& spec) {
    const int64_t stride = view.stride[axis];
    // A row of one element has no stride yet, and takes this one.
    continues &= view.tensor == nullptr ||
                 (length > 1 ? stride == length * view.stride[view.rank - 1]
                             : stride == 1 || (stride == 0 && may_repeat(call.signature, spec)));
  });
  return continues;
}

}  // namespace

int64_t row_length(const Call& call) { return row_length(call.views[call.signature.stores[0]]); }

void set_row_extent(Call& call, int axis, int64_t extent) {
  call.row_extent[axis] = extent;
  each_with_rows(call, [&](View& view, const TensorSpec&) { view.extent[axis] = extent; });
  call.symbols[kRows] = 1;
  for (int i = 0; i < call.row_rank; ++i)
    call.symbols[kRows] *= static_cast<double>(call.row_extent[i]);
}

bool may_gain_by_reshaping(const Call& call) {
  const Signature& signature = call.signature;
  const Id size = row_symbol(signature);
  if (size == kNone || signature.rows_independent == 0) return false;
  const double rows = call.symbols[kRows], length = call.symbols[size];
  if (length < kPiece ? rows == 1 : rows >= kFewRows || length < 2 * kPiece) return false;
  const View& stored = call.views[signature.stores[0]];
  return static_cast<double>(stored.count) >= kLeastElements &&
         std::all_of(signature.tensors.begin(), signature.tensors.end(), [&](const TensorSpec& t) {
           return t.has_rows == 0 || last_symbol(signature, t) == size;
         });
}

void add_row_axis(Call& call) {
  const int axis = call.row_rank++;
  each_with_rows(call, [&](View& view, const TensorSpec&) {
    for (int i = view.rank++; i > axis; --i)
      view.extent[i] = view.extent[i - 1], view.stride[i] = view.stride[i - 1];
    view.stride[axis] = 0;
  });
  set_row_extent(call, axis, 1);
}

void merge_row_axes(Call& call) {
  for (int inner = call.row_rank - 1; inner >= 0; --inner) {
    for (int outer = call.row_rank - 1; outer >= 0 && call.row_extent[inner] > 1; --outer) {
      const int64_t both = call.row_extent[inner] * call.row_extent[outer];
      bool continues = outer != inner && both <= kMaxExtent;
      each_with_rows(call, [&](const View& view, const TensorSpec&) {
        continues &= view.stride[outer] == view.stride[inner] * call.row_extent[inner];
      });
      if (!continues) continue;
      set_row_extent(call, inner, both);
      set_row_extent(call, outer, 1);
    }
  }
}

void lengthen_rows(Call& call) {
  merge_row_axes(call);
  for (int axis = 0; axis < call.row_rank; ++axis) {
    if (!continues_row(call, axis)) continue;
    if (row_length(call) == 1)
      each_with_rows(call, [&](View& view, const TensorSpec&) {
        view.stride[view.rank - 1] = view.stride[axis];
      });
    set_row_length(call, row_length(call) * call.row_extent[axis]);
    set_row_extent(call, axis, 1);
    return;
  }
}

int64_t shorten_rows(Call& call) {
  const int64_t length = row_length(call);
  const int axis = call.row_rank;
  bool fits = axis < kMaxRank && length >= 2 * kPiece && call.symbols[kRows] < kFewRows;
  each_with_rows(call, [&](const View& view, const TensorSpec&) {
    fits &= view.rank < std::ssize(view.extent) &&
            std::abs(view.stride[view.rank - 1]) * kPiece <= INT32_MAX / 2;
  });
  if (!fits) return 0;
  add_row_axis(call);
  each_with_rows(call, [&](View& view, const TensorSpec&) {
    view.stride[axis] = kPiece * view.stride[view.rank - 1];
  });
  set_row_extent(call, axis, length / kPiece);
  set_row_length(call, kPiece);
  return length % kPiece;
}

void slice_rows(Call& call, int64_t first, int64_t count) {
  each_with_rows(call, [&](View& view, const TensorSpec&) {
    if (view.data != nullptr)
      view.data += first * view.stride[view.rank - 1] * bytes_of(view.element);
  });
  set_row_length(call, count);
}

bool keeps_its_path(const Call& call) {
  return std::all_of(
      call.signature.derived.begin(), call.signature.derived.end(),
      [&](const Derived& d) { return call.evaluate(d.value) == call.symbols[d.symbol]; });
}

}  // namespace halyard::runtime
