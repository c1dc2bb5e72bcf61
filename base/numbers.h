// Elements in the host's memory, of any type, as doubles.
#pragma once

#include "dsl/dtype.h"

namespace halyard::internal {

using runtime::is_integer;

inline bool is_unsigned(DType dtype) {
  return is_integer(dtype) && runtime::info(dtype).dtype.code != kDLInt;
}

double load_number(DType dtype, const char* at);
// A real is rounded to nearest even. A whole number is cut towards zero and to its range, and NaN
// is 0.
void store_number(DType dtype, double value, char* at);

}  // namespace halyard::internal
