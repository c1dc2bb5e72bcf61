// Functions for algorithms, beside Halide's own.
#pragma once

#include <Halide.h>

namespace halyard {

// 1 / sqrt(x), with both steps rounded correctly.
Halide::Expr rsqrt(const Halide::Expr& x);

// The sine and cosine of an angle in turns, for |turns| <= 1/2. Halide's sin and cos call the C
// library for each element; in f32 these vectorise, and are within 2e-7.
Halide::Expr sin_turns(const Halide::Expr& turns);
Halide::Expr cos_turns(const Halide::Expr& turns);

}  // namespace halyard
