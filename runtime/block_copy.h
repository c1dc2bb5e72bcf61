// Copies a matrix between any two layouts.
#pragma once

#include <cstdint>

namespace halyard::runtime {

// The strides count elements.
struct Strided {
  char* data;
  int64_t row_stride, col_stride;
};

// A transposition takes squares of elements through vector registers.
void copy_block(const Strided& to, const Strided& from, int64_t rows, int64_t cols,
                int element_bytes);

}  // namespace halyard::runtime
