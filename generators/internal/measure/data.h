// The made-up contents of a problem's tensors, and the comparison of two results.
#pragma once

#include <span>

#include "generators/internal/measure/problem.h"

namespace halyard::internal {

// Every byte of an output before a call: a NaN in each type of float.
constexpr char kPoison = '\xff';

// The same each time. Numbers are between -1 and 1. Indices count up to the end of their range, so
// that they are distinct where they can be, and a length is nearly whole. An output is poison.
void fill(const runtime::Call& call, int tensor, std::span<char> memory);

// How the first differs from the second, or "" if it does not. Unless `exact`, it may by a rounding
// and by what another order of a sum can lose.
std::string difference(DType dtype, std::span<const char> got, std::span<const char> expected,
                       bool exact);

}  // namespace halyard::internal
