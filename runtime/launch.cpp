// Turns a checked call into a kernel's arguments.
#include <algorithm>

#include "runtime/call.h"

namespace halyard::runtime {
namespace {

// The axes behind `...`, merged wherever every tensor's strides allow, innermost first. The kernel
// takes the first few, and is called once for each index of the rest.
struct Rows {
  explicit Rows(const Call& call) {
    for (int axis = call.row_rank - 1; axis >= 0; --axis) {
      const int64_t n = call.row_extent[axis];
      if (n == 1) continue;
      if (count > 0 && continues(call, axis) && extent[count - 1] * n <= kMaxExtent) {
        extent[count - 1] *= n;
      } else {
        source[count] = axis;
        extent[count++] = n;
      }
    }
    while (taken < std::min(count, kRowAxes) && rows * extent[taken] <= kMaxExtent) {
      rows *= extent[taken++];
    }
    for (int i = taken; i < count; ++i) parts *= extent[i];
    if (rows == 0 || parts == 0) rows = 0, parts = 1;
  }

  bool continues(const Call& call, int axis) const {
    for (int t = 0; t < call.signature.tensors.count; ++t) {
      if (call.signature.tensors[t].has_rows == 0) continue;
      const auto& stride = call.views[t].stride;
      if (stride[axis] != stride[source[count - 1]] * extent[count - 1]) return false;
    }
    return true;
  }

  int32_t kernel_extent(int i) const {
    return i < taken ? std::max(static_cast<int32_t>(extent[i]), 1) : 1;
  }

  // Where a part begins in a tensor, in bytes.
  int64_t offset(const View& view, int64_t part) const {
    int64_t elements = 0;
    for (int i = taken; i < count; part /= extent[i++]) {
      elements += part % extent[i] * view.stride[source[i]];
    }
    return elements * bytes_of(view.element);
  }

  int count = 0, taken = 0;
  int64_t rows = 1, parts = 1;
  std::array<int64_t, kMaxRank> extent;
  std::array<int, kMaxRank> source;  // the call's axis that has the merged axis's stride
};

class Arguments {
 public:
  Arguments(const Call& call, const Rows& rows, Host& host, bool with_data)
      : frame_{&host, nullptr, nullptr} {
    const Signature& signature = call.signature;
    void** next = pointers_.data();
    *next++ = static_cast<void*>(&frame_pointer_);
    for (int i = 0; i < kFirstSymbol; ++i) {
      scalars_[i].integer = 0;
      *next++ = &scalars_[i];
    }
    for (int i = kFirstSymbol; i < signature.symbols.count; ++i) {
      if (signature.symbols[i].is_real != 0) {
        scalars_[i].real = call.symbols[i];
      } else {
        scalars_[i].integer = static_cast<int32_t>(call.symbols[i]);
      }
      *next++ = &scalars_[i];
    }
    scalars_[kRows].integer = static_cast<int32_t>(rows.rows);
    // A multiplier of 0 serves the outermost axis that there is.
    for (int i = 0; i + 1 < rows.taken; ++i) {
      const auto extent = static_cast<uint32_t>(rows.kernel_extent(i));
      const int shift = 31 + static_cast<int>(std::bit_width(extent - 1));
      scalars_[kRowDivisors[i].extent].integer = static_cast<int32_t>(extent);
      scalars_[kRowDivisors[i].multiplier].integer =
          static_cast<int32_t>(((uint64_t{1} << shift) / extent) + 1);
      scalars_[kRowDivisors[i].shift].integer = shift;
    }
    for (int t = 0; t < signature.tensors.count; ++t) {
      describe_buffer(signature.tensors[t], call.views[t], rows, t);
      if (with_data) set_data(t, call.views[t], 0);
      *next++ = &buffers_[t];
    }
    for (const Id t : signature.stores) *next++ = &buffers_[t];
  }

  void set_data(int t, const View& view, int64_t offset) {
    if (view.data == nullptr) return;
    buffers_[t].device = reinterpret_cast<uintptr_t>(view.tensor->data);
    buffers_[t].host = std::bit_cast<char*>(reinterpret_cast<uintptr_t>(view.data) - view.origin +
                                            static_cast<uintptr_t>(offset));
  }
  void call(Kernel kernel) { kernel(pointers_.data()); }

 private:
  void describe_buffer(const TensorSpec& spec, const View& view, const Rows& rows, int t) {
    KernelAxis* const first = axes_[t].data();
    KernelAxis* next = first;
    const int64_t words = spec.type == kNone && view.element == Element::i64 ? 2 : 1;
    const auto add = [&](int64_t extent, int64_t stride) {
      *next++ = {0, static_cast<int32_t>(extent), static_cast<int32_t>(stride * words), 0};
    };
    // An index tensor has one more axis: the 32-bit words of an element.
    if (spec.type == kNone) *next++ = {0, 2, 1, 0};
    for (int i = 1; i <= spec.axes.count; ++i) {
      // Where the A of [..., A, I] is the caller's last axis, a stride of 1 has the faster code.
      const int64_t extent = view.extent[view.rank - i];
      const bool is_single =
          spec.keeps_last != 0 && i == 2 && extent * view.extent[view.rank - 1] == 1;
      add(extent, is_single ? 1 : view.stride[view.rank - i]);
    }
    for (int i = 0; spec.has_rows != 0 && i < kRowAxes; ++i) {
      add(rows.kernel_extent(i), i < rows.taken ? view.stride[rows.source[i]] : 0);
    }
    buffers_[t] = {0, nullptr, nullptr, 0, 0, static_cast<int32_t>(next - first), first, nullptr};
  }

  union Scalar {
    int32_t integer;
    double real;
  };

  Frame frame_;
  Frame* frame_pointer_ = &frame_;
  std::array<Scalar, kMaxSymbols> scalars_;
  std::array<KernelBuffer, kMaxTensors> buffers_;
  std::array<std::array<KernelAxis, 1 + kMaxRank + kRowAxes>, kMaxTensors> axes_;
  std::array<void*, 1 + kMaxSymbols + (2 * kMaxTensors)> pointers_;
};

}  // namespace

halyard_status run(const Call& call, Kernel kernel, Host& host) {
  const Rows rows(call);
  if (rows.parts > 1 && call.signature.rows_independent == 0) {
    return call.error()
        .add("the leading axes must merge into at most %d, with fewer than 2^31 rows", kRowAxes)
        .unsupported();
  }
  host.parts = rows.parts;
  Arguments arguments(call, rows, host, true);
  arguments.call(kernel);
  for (int64_t part = 1; part < rows.parts && host.status == HALYARD_OK; ++part) {
    for (int t = 0; t < call.signature.tensors.count; ++t) {
      const View& view = call.views[t];
      if (call.signature.tensors[t].has_rows != 0)
        arguments.set_data(t, view, rows.offset(view, part));
    }
    arguments.call(kernel);
  }
  return host.status;
}

halyard_status run_once(const Call& call, Kernel kernel, Host& host) {
  Arguments(call, Rows(call), host, true).call(kernel);
  return host.status;
}

halyard_status rehearse(const Call& call, Kernel kernel, Host& host) {
  // All the rows at once, which serves whatever strides the call will have.
  Rows rows(call);
  rows.rows = std::min(rows.rows * rows.parts, kMaxExtent);
  Arguments(call, rows, host, false).call(kernel);
  return host.status;
}

}  // namespace halyard::runtime
