// The checks of what index tensors hold.
#include <algorithm>
#include <cinttypes>
#include <limits>

#include "runtime/call.h"

namespace halyard::runtime {
namespace {

int64_t index_at(const View& view, int64_t offset) {
  return view.element == Element::i64 ? reinterpret_cast<const int64_t*>(view.data)[offset]
                                      : reinterpret_cast<const int32_t*>(view.data)[offset];
}

class IndexCheck {
 public:
  IndexCheck(const Call& call, int t) : call_(call), t_(t) {}

  halyard_status run() const {
    HALYARD_TRY(check_axis(0, 0, 0));
    return spec_.offsets != 0 ? check_offsets() : HALYARD_OK;
  }

 private:
  // `outer` is the index in the axis before.
  halyard_status check_axis(int axis, int64_t offset, int64_t outer) const {
    if (axis == view_.rank) return check_value(index_at(view_, offset));
    int64_t count = view_.extent[axis];
    if (spec_.lengths != kNone && axis == 1) {
      const View& lengths = call_.views[spec_.lengths];
      const auto per = std::max<int64_t>(static_cast<int64_t>(call_.evaluate(spec_.per)), 1);
      const int64_t length = std::max<int64_t>(index_at(lengths, outer * lengths.stride[0]), 0);
      count = std::min((length + per - 1) / per, count);
    } else if (spec_.lengths == kNone && view_.stride[axis] == 0) {
      count = 1;
    }
    if (axis + 1 == view_.rank && all_in_range(offset, view_.stride[axis], count))
      return HALYARD_OK;
    for (int64_t i = 0; i < count; ++i)
      HALYARD_TRY(check_axis(axis + 1, offset + (i * view_.stride[axis]), i));
    return HALYARD_OK;
  }

  // With no branch for each value, since a table's rows may take less time to copy than that.
  bool all_in_range(int64_t offset, int64_t stride, int64_t count) const {
    const auto low = static_cast<uint64_t>(low_);
    const auto furthest = [&](const auto* values) {
      uint64_t most = 0;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i)
        most = std::max(most, static_cast<uint64_t>(values[offset + (i * stride)]) - low);
      return most;
    };
    const uint64_t most = view_.element == Element::i64
                              ? furthest(reinterpret_cast<const int64_t*>(view_.data))
                              : furthest(reinterpret_cast<const int32_t*>(view_.data));
    return low_ < high_ && most < static_cast<uint64_t>(high_) - low;
  }

  halyard_status check_value(int64_t value) const {
    if (low_ <= value && value < high_) return HALYARD_OK;
    Message message = call_.error();
    message.add("%s holds %" PRId64 ", expected ", call_.name(t_), value);
    if (spec_.low != kNone) message.add("at least %" PRId64 " and ", low_);
    return call_.add_symbols(message.add("less than %" PRId64, high_), spec_.high).invalid();
  }

  halyard_status check_offsets() const {
    const int64_t last = view_.extent[0] - 1;
    for (int64_t i = 0, before = 0; i <= last; ++i) {
      const int64_t value = index_at(view_, i * view_.stride[0]);
      if (value < before || (i == 0 && value != 0) || (i == last && value != high_ - 1)) {
        return call_.error()
            .add("%s[%" PRId64 "] is %" PRId64 ", and %s must rise from 0 to %" PRId64,
                 call_.name(t_), i, value, call_.name(t_), high_ - 1)
            .invalid();
      }
      before = value;
    }
    return HALYARD_OK;
  }

  const Call& call_;
  int t_;
  const TensorSpec& spec_ = call_.signature.tensors[t_];
  const View& view_ = call_.views[t_];
  int64_t low_ = spec_.low == kNone ? std::numeric_limits<int64_t>::min()
                                    : static_cast<int64_t>(call_.evaluate(spec_.low));
  int64_t high_ = static_cast<int64_t>(call_.evaluate(spec_.high));
};

}  // namespace

halyard_status check_indices(const Call& call) {
  // A wrong length is the cause, and so is reported first.
  for (const bool has_lengths : {false, true}) {
    for (int t = 0; t < call.signature.tensors.count; ++t) {
      const TensorSpec& spec = call.signature.tensors[t];
      if (spec.high != kNone && call.views[t].data != nullptr &&
          (spec.lengths != kNone) == has_lengths)
        HALYARD_TRY(IndexCheck(call, t).run());
    }
  }
  return HALYARD_OK;
}

}  // namespace halyard::runtime
