// Functions for algorithms, beside Halide's own.
#pragma once

#include <Halide.h>

#include <array>

namespace halyard {

// a * b + c, rounded once where the machine has an instruction for that, and otherwise twice.
Halide::Expr multiply_add(const Halide::Expr& a, const Halide::Expr& b, const Halide::Expr& c);
// a * b, for the right side of +=, which then adds it as multiply_add does.
Halide::Expr product(const Halide::Expr& a, const Halide::Expr& b);

// As select(), but computes only the value that it picks. For a condition on parameters.
Halide::Expr branch(const Halide::Expr& condition, const Halide::Expr& then,
                    const Halide::Expr& otherwise);

// An index that you promise is from 0 to extent - 1, such as one that a stage holds. Unlike
// clamp(), it costs nothing.
Halide::Expr known_below(const Halide::Expr& index, const Halide::Expr& extent);

// The two indices that an index below outer * inner stands for. It costs no division.
std::array<Halide::Expr, 2> unflatten(const Halide::Expr& index, const Halide::Expr& outer,
                                      const Halide::Expr& inner);

// `estimate` where that is finite, and otherwise the sum of `term` over loops of these extents. It
// is for a fast algorithm that mixes up NaN and infinity, so the sum is slow and has no schedule.
// Use it in a store that keeps a NaN. A GPU always takes the estimate.
Halide::Expr finite_or_sum(
    const Halide::Expr& estimate, const std::vector<Halide::Expr>& extents,
    const std::function<Halide::Expr(const std::vector<Halide::Expr>&)>& term);

// `value`, which is a function of x that has this derivative. A gradient then uses that, and does
// not look into the value. It is for an approximation, or for one that works on bits.
Halide::Expr with_derivative(const Halide::Expr& value, const Halide::Expr& x,
                             const Halide::Expr& derivative);

// What becomes of a result below 2^-126. On many CPUs, arithmetic on a subnormal is slow.
enum class Underflow : uint8_t { gradual, to_zero };

// These are in f32, and vectorise. docs/dsl.md has their errors. The powers are for x <= 0 and NaN.
Halide::Expr exp2_nonpositive(const Halide::Expr& x, Underflow = Underflow::gradual);
Halide::Expr exp_nonpositive(const Halide::Expr& x);
// Within 1.1e-4, for a result that is to be rounded to 16 bits.
Halide::Expr rough_exp2_nonpositive(const Halide::Expr& x, Underflow = Underflow::gradual);
// Exact, for an x that is a whole number and at most 0.
Halide::Expr exp2_whole(const Halide::Expr& x, Underflow = Underflow::gradual);
Halide::Expr sigmoid(const Halide::Expr& x);
Halide::Expr hyperbolic_tangent(const Halide::Expr& x);
// The standard normal distribution function.
Halide::Expr normal_cdf(const Halide::Expr& x);

// log(1 + x), which keeps the digits of a small x.
Halide::Expr log1p(const Halide::Expr& x);

// 1 / sqrt(x), with both steps rounded correctly.
Halide::Expr rsqrt(const Halide::Expr& x);

// The sine and cosine of an angle in turns, for |turns| <= 1/2. Halide's sin and cos call the C
// library for each element; in f32 these vectorise, and are within 2e-7.
Halide::Expr sin_turns(const Halide::Expr& turns);
Halide::Expr cos_turns(const Halide::Expr& turns);

}  // namespace halyard
