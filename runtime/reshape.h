// A CPU kernel shares out rows among threads, and has its vectors along them. So it is slow on very
// short rows and on a few long ones. Where the elements of a row are independent, these functions
// give a call rows of a better length.
#pragma once

#include "runtime/call.h"

namespace halyard::runtime {

// A test of the signature and the sizes alone. Only the kernel's plan can say that it is allowed.
bool may_gain_by_reshaping(const Call& call);

// Joins to the last axis each axis behind `...` that continues it in every tensor.
void lengthen_rows(Call& call);

// Cuts a few long rows into pieces, which become rows. Returns how many elements of each are left
// over.
int64_t shorten_rows(Call& call);

// Keeps only these elements of each row.
void slice_rows(Call& call, int64_t first, int64_t count);

// Whether the sizes that follow from the others, and so the call's path, are still as they were.
bool keeps_its_path(const Call& call);

inline int64_t row_length(const View& view) { return view.extent[view.rank - 1]; }
int64_t row_length(const Call& call);

// Calls f(View&, const TensorSpec&) for each tensor that has rows.
template <class C, class F>
void each_with_rows(C& call, const F& f) {
  for (int t = 0; t < call.signature.tensors.count; ++t) {
    if (call.signature.tensors[t].has_rows != 0) f(call.views[t], call.signature.tensors[t]);
  }
}

void set_row_extent(Call& call, int axis, int64_t extent);

// Gives `...` a last axis of one element.
void add_row_axis(Call& call);

// Merges the axes behind `...` wherever every tensor's strides allow. Those that go get an extent
// of 1.
void merge_row_axes(Call& call);

}  // namespace halyard::runtime
