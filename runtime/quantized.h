// The microkernels for products with quantized weights. As in matrix.h, the compiler instantiates
// one for each row of its intrinsic table and each kind of code that a library uses, and this file
// calls no inline function of the C++ library.
#pragma once

#include <type_traits>

#include "runtime/codes.h"

namespace halyard::runtime {

// c[i][j] += a[i][k] * (code[k][j] * scale + offset), for any number of rows i, panels of columns j
// and steps of k. Kernels lay this out as 64-bit words.
struct QuantizedProduct {
  alignas(8) float* c;               // [panel][row][col]
  alignas(8) const uint32_t* codes;  // [panel][step][word][col], as place_of() has it
  alignas(8) const float* scales;    // [panel][step][group][the scale, then any offset][col]
  alignas(8) const void* a;          // [step][row][k], in f32, or as dots.h takes int8
  // With int8: the scale of a step's codes as [step][row], and the sum of each group of them as
  // [step][row][group]. That is an f32, or for symmetric weights an int32, times their bias.
  alignas(8) const float* a_scales;
  alignas(8) const void* a_sums;
  int64_t rows, steps;
  int64_t rows_in_step;  // how many of them `a` has room for
  int64_t panels;
  int64_t c_stride, codes_stride, scales_stride;  // from panel to panel, in elements

  // Calls f(step, the step's first row of `a`, the panel's c). Several panels take turns, while the
  // ones after them are on their way. One panel is a single stream, which need not look so far,
  // and which is the best that the hardware can be given where it must prefetch by itself.
  template <class Step>
  void for_each_step(const auto& f) const {
    constexpr int64_t kWordsAhead = 1536;
    const int64_t ahead = panels > 1 ? panels * codes_stride : kWordsAhead;
    const auto take = [&](int64_t panel, int64_t i) {
      const Step step(codes + (panel * codes_stride), scales + (panel * scales_stride), i);
      step.prefetch(ahead);
      f(step, i * rows_in_step, c + (panel * c_stride));
    };
    for (int64_t outer = 0; outer < (kCanPrefetch ? steps : panels); ++outer) {
      for (int64_t inner = 0; inner < (kCanPrefetch ? panels : steps); ++inner)
        kCanPrefetch ? take(inner, outer) : take(outer, inner);
    }
  }
};

// NOLINTBEGIN(modernize-avoid-c-arrays)

// Calls add<n>(row) for tiles of n rows, and then for ever smaller ones.
template <int kRows>
void for_each_tile(int64_t row, int64_t rows, const auto& add) {
  for (; row + kRows <= rows; row += kRows) add.template operator()<kRows>(row);
  if constexpr (kRows > 1) for_each_tile<kRows / 2>(row, rows, add);
}

// The weights are decoded exactly, and multiplied in f32.
template <class V, class Codes>
class FloatProduct {
 public:
  explicit FloatProduct(const QuantizedProduct& p) : p_(p) {}

  void run() const { p_.rows == 1 ? run_one_row() : run_tiles(); }

 private:
  using Floats = V::Floats;
  using Step = PackedStep<V, Codes>;

  // Calls use(k, values) for one vector of columns. A byte that is masked where it lies is too
  // large by a power of two, which a smaller scale undoes without a shift.
  static void decode(const Step& step, int vector, const auto& use) {
    HALYARD_UNROLLED for (int k = 0; k < kStep; ++k) {
      const int group = k / Codes::kGroup, shift = k % 4 * 8;
      const auto codes = step.codes(k / 4, vector);
      const bool in_place = shift < 24 || Codes::kLargest < 128;
      const auto code =
          reinterpret_cast<V::Ints>(in_place ? codes & (0xffU << shift) : codes >> shift);
      const Floats scale =
          step.scale(group, vector) * (in_place ? 1.0f / static_cast<float>(1 << shift) : 1.0f);
      use(k, (__builtin_convertvector(code, Floats) * scale) + step.offset(group, vector));
    }
  }

  const float* a_at(int64_t at) const { return static_cast<const float*>(p_.a) + (at * kStep); }

  void run_one_row() const {
    p_.for_each_step<Step>([&](const Step& step, int64_t at, float* c) {
      HALYARD_UNROLLED for (int v = 0; v < kAcross; ++v) {
        constexpr int kChains = 4;  // as many as a multiply-add takes cycles
        Floats &total = reinterpret_cast<Floats*>(c)[v], sums[kChains];
        const float* a = a_at(at);
        asm("" : "+r"(a));  // or the compiler would keep all of a step's values for the next vector
        decode(step, v, [&](int k, const Floats& values) {
          Floats& sum = sums[k % kChains];
          keep_in_register(sum = k < kChains ? values * a[k] : sum + (values * a[k]));
        });
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
      }
    });
  }

  void run_tiles() const {
    p_.for_each_step<Step>([&](const Step& step, int64_t at, float* c) {
      Floats decoded[kStep][kAcross];
      HALYARD_UNROLLED for (int v = 0; v < kAcross; ++v)
          decode(step, v, [&](int k, const Floats& values) { decoded[k][v] = values; });
      for_each_tile<V::kRows>(0, p_.rows, [&]<int kRows>(int64_t row) {
        add<kRows>(a_at(at + row), decoded, reinterpret_cast<Floats*>(c) + (row * kAcross));
      });
    });
  }

  template <int kRows>
  static void add(const float* a, const Floats (&b)[kStep][kAcross], Floats* c) {
    Floats sums[kRows * kAcross];
    HALYARD_UNROLLED for (int i = 0; i < kRows * kAcross; ++i) sums[i] = c[i];
#pragma GCC unroll 1  // with more, GCC spills the sums
    for (int k = 0; k < kStep; ++k) {
      HALYARD_UNROLLED for (int i = 0; i < kRows * kAcross; ++i) sums[i] +=
          b[k][i % kAcross] * a[(i / kAcross * kStep) + k];
    }
    HALYARD_UNROLLED for (int i = 0; i < kRows * kAcross; ++i) c[i] = sums[i];
  }

  const QuantizedProduct p_;
};

// The codes are multiplied by those of `a` as integers, by one of the classes in dots.h, and each
// group's sum is then scaled in f32. A row's bits do not depend on the other rows.
template <class V, class Codes, class Dots>
class Int8Product {
 public:
  explicit Int8Product(const QuantizedProduct& p) : p_(p) {}

  void run() const { p_.rows == 1 ? run_one_row() : run_tiles(); }

 private:
  using Floats = V::Floats;
  using Step = PackedStep<V, Codes>;
  using Operands = Dots::Operands;
  using Sum = std::conditional_t<Codes::kSymmetric, int32_t, float>;

  // Each operand is used once, and so need never leave the registers.
  void run_one_row() const {
    p_.for_each_step<Step>([&](const Step& step, int64_t at, float* c) {
      Operands operands[kAcross];
      HALYARD_UNROLLED for (int v = 0; v < kAcross; ++v) Dots::prepare(operands[v], step, v);
      add<1>(step, at, c, operands);
    });
  }

  void run_tiles() const {
    [[maybe_unused]] const typename Dots::Scope scope(p_.rows);
    p_.for_each_step<Step>([&](const Step& step, int64_t at, float* c) {
      Operands operands[kAcross];
      HALYARD_UNROLLED for (int v = 0; v < kAcross; ++v) Dots::prepare(operands[v], step, v);
      for_each_tile<V::kRows>(0, p_.rows, [&]<int kRows>(int64_t row) {
        // The compiler would keep some of these in the registers that the sums need.
        asm("" : "+m"(operands));
        add<kRows>(step, at + row, c + (row * V::kCols), operands);
      });
    });
  }

  // `at` counts the steps and rows of `a`.
  template <int kRows>
  void add(const Step& step, int64_t at, float* c, const Operands (&operands)[kAcross]) const {
    constexpr int kGroups = kStep / Codes::kGroup;
    Floats totals[kRows][kAcross];
    HALYARD_UNROLLED for (int group = 0; group < kGroups; ++group) {
      const auto sum_of = [&](int row) {
        return static_cast<const Sum*>(p_.a_sums)[((at + row) * kGroups) + group];
      };
      typename V::Ints dots[kRows][kAcross] = {};
      if constexpr (Codes::kSymmetric && Codes::kBias != 0) {
        HALYARD_UNROLLED for (int i = 0; i < kRows * kAcross; ++i) dots[i / kAcross][i % kAcross] +=
            sum_of(i / kAcross);
      }
      Dots::add(dots, static_cast<const Dots::Left*>(p_.a) + (at * kStep), operands,
                group * Codes::kGroup / 4);
      HALYARD_UNROLLED for (int i = 0; i < kRows * kAcross; ++i) {
        const int row = i / kAcross, v = i % kAcross;
        Floats& total = totals[row][v];
        // Of a sum of two products, the compiler might fuse either, and not the same in each tile.
        const auto add_term = [&](bool is_first, const Floats& x, const auto& y) {
          total = is_first ? x * y : total + (x * y);
          if (is_first && (kGroups > 1 || !Codes::kSymmetric)) keep_in_register(total);
        };
        if constexpr (!Codes::kSymmetric) add_term(group == 0, step.offset(group, v), sum_of(row));
        add_term(group == 0 && Codes::kSymmetric, __builtin_convertvector(dots[row][v], Floats),
                 step.scale(group, v));
        if (group + 1 == kGroups)
          reinterpret_cast<Floats*>(c)[(row * kAcross) + v] += total * p_.a_scales[at + row];
      }
    }
  }

  const QuantizedProduct p_;
};

// Where neither operand has a scale, the sums stay integers, and in registers, through all steps.
template <class V, class Codes, class Dots>
class WholeProduct {
 public:
  explicit WholeProduct(const QuantizedProduct& p) : p_(p) {}

  void run() const {
    [[maybe_unused]] const typename Dots::Scope scope(p_.rows);
    for (int64_t panel = 0; panel < p_.panels; ++panel)
      for_each_tile<V::kRows>(0, p_.rows, [&]<int kRows>(int64_t row) { add<kRows>(panel, row); });
  }

 private:
  using Step = PackedStep<V, Codes>;

  template <int kRows>
  void add(int64_t panel, int64_t row) const {
    const uint32_t* codes = p_.codes + (panel * p_.codes_stride);
    const float* scales = p_.scales + (panel * p_.scales_stride);
    typename V::Ints dots[kRows][kAcross] = {};
    int32_t sums[kRows] = {};
    for (int64_t i = 0, at = row; i < p_.steps; ++i, at += p_.rows_in_step) {
      const Step step(codes, scales, i);
      if (row == 0) step.prefetch(p_.steps * Codes::kBits * V::kCols);
      typename Dots::Operands operands[kAcross];
      HALYARD_UNROLLED for (int v = 0; v < kAcross; ++v) Dots::prepare(operands[v], step, v);
      Dots::add(dots, static_cast<const Dots::Left*>(p_.a) + (at * kStep), operands, 0);
      for (int r = 0; r < kRows; ++r) sums[r] += static_cast<const int32_t*>(p_.a_sums)[at + r];
    }
    auto* c = reinterpret_cast<V::Floats*>(p_.c + (panel * p_.c_stride) + (row * V::kCols));
    HALYARD_UNROLLED for (int i = 0; i < kRows * kAcross; ++i) c[i] += __builtin_convertvector(
        dots[i / kAcross][i % kAcross] + sums[i / kAcross], typename V::Floats);
  }

  const QuantizedProduct p_;
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace halyard::runtime
