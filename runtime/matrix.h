// The microkernels that a tensorized kernel calls in place of a tile's loops. The compiler
// instantiates one for each row of its intrinsic table that a library uses.
//
// That instance is compiled for its own instruction set. So this file calls no inline function of
// the C++ library, whose copy the linker could share with code for an older CPU.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

namespace halyard::runtime {

// c[i][j] += a[i][k] * b[k / g][j][k % g], for each i and j of a tile, each repeat, and each k
// below `depth`. Here g is the instruction's interleave, and the last group of `b` is read whole.
// Strides count elements. Kernels lay this out as 64-bit words.
struct TileProduct {
  // A loop that adds to the same sums, such as one over a filter's taps.
  struct Repeat {
    int64_t count, a_step, b_step;
  };

  void* c;
  const void *a, *b;
  int64_t c_stride, a_stride, depth;
  int64_t from_zero;  // if not 0, c is not read
  Repeat outer, inner;
};

// NOLINTBEGIN(modernize-avoid-c-arrays)

// One instruction multiplies m by k elements with k by n, and a microkernel fills a tile with them.
template <class OperandType, class SumType, int kInstructionM, int kInstructionN, int kInstructionK,
          int kGroup, int kTileRows, int kTileCols>
struct MatrixShape {
  using Operand = OperandType;
  using Sum = SumType;
  static constexpr int64_t kM = kInstructionM, kN = kInstructionN, kK = kInstructionK;
  static constexpr int64_t kInterleave = kGroup, kRows = kTileRows, kCols = kTileCols;
  // The interleaved elements of one column.
  using Word = std::conditional_t<kGroup * sizeof(Operand) == 4, uint32_t, uint64_t>;

  // The bits of a Word that hold its first `count` elements, which are not all of them.
  static Word first(int64_t count) { return (Word{1} << (8 * sizeof(Operand) * count)) - 1; }

  static void each_repeat(const TileProduct& p, const auto& add) {
    for (int64_t i = 0; i < p.outer.count; ++i) {
      for (int64_t j = 0; j < p.inner.count; ++j)
        add(static_cast<const Operand*>(p.a) + (i * p.outer.a_step) + (j * p.inner.a_step),
            static_cast<const Operand*>(p.b) + (i * p.outer.b_step) + (j * p.inner.b_step));
    }
  }
};

// For an instruction on vector registers, which I::multiply(sums, a, b) executes. A vector of `b`
// has a Word for each of n columns, and a vector of `a` repeats those of m rows.
template <class I>
void product_in_vectors(const TileProduct& p) {
  using Word = I::Word;
  using Operand = I::Operand;
  using Vector [[gnu::vector_size(I::kN * sizeof(Word))]] = Word;
  constexpr int64_t kDown = I::kRows / I::kM, kAcross = I::kCols / I::kN;
  constexpr size_t kRowBytes = I::kN * sizeof(typename I::Sum);
  const auto row_of_c = [&](int64_t vector, int64_t row) {
    return static_cast<I::Sum*>(p.c) + (((vector / kAcross * I::kM) + row) * p.c_stride) +
           (vector % kAcross * I::kN);
  };

  Vector sums[kDown * kAcross] = {};
#pragma GCC unroll 32
  for (int v = 0; v < kDown * kAcross; ++v) {
    if (p.from_zero != 0) continue;
    Vector loaded;
    for (int row = 0; row < I::kM; ++row)
      std::memcpy(reinterpret_cast<char*>(&loaded) + (row * kRowBytes), row_of_c(v, row),
                  kRowBytes);
    sums[v] = loaded;
  }
  I::each_repeat(p, [&](const Operand* a, const Operand* b) {
    const auto step = [&]<size_t... kLane>(int64_t k, int64_t count,
                                           std::index_sequence<kLane...>) {
      Vector right[kAcross];
#pragma GCC unroll 8
      for (int j = 0; j < kAcross; ++j) {
        Vector loaded;
        std::memcpy(&loaded, b + (k * I::kCols) + (j * I::kN * I::kK), sizeof loaded);
        right[j] = count < I::kK ? loaded & I::first(count) : loaded;
      }
#pragma GCC unroll 16
      for (int i = 0; i < kDown; ++i) {
        Word words[I::kM] = {};
        for (int row = 0; row < I::kM; ++row)
          std::memcpy(&words[row], a + (((i * I::kM) + row) * p.a_stride) + k,
                      count * sizeof(Operand));
        const Vector left = {words[kLane % I::kM]...};
#pragma GCC unroll 8
        for (int j = 0; j < kAcross; ++j) I::multiply(sums[(i * kAcross) + j], left, right[j]);
      }
    };
    constexpr std::make_index_sequence<I::kN> kLanes;
    const int64_t rest = p.depth & (I::kK - 1);
    for (int64_t k = 0; k < p.depth - rest; k += I::kK) step(k, I::kK, kLanes);
    if (rest != 0) step(p.depth - rest, rest, kLanes);
  });
#pragma GCC unroll 32
  for (int v = 0; v < kDown * kAcross; ++v) {
    const Vector result = sums[v];
    for (int row = 0; row < I::kM; ++row)
      std::memcpy(row_of_c(v, row), reinterpret_cast<const char*>(&result) + (row * kRowBytes),
                  kRowBytes);
  }
}

// For an instruction on tile registers. Four tiles hold the sums, two hold `a`, and two hold `b`.
// Schedules keep `b` in the nearest cache while one `a` after another passes.
template <class I>
void product_in_tiles(const TileProduct& p) {
  using Operand = I::Operand;
  using Sum = I::Sum;
  static_assert(I::kRows == 2 * I::kM && I::kCols == 2 * I::kN);
  constexpr int64_t kGroupBytes = I::kCols * sizeof(typename I::Word);
  I unit;
  const auto each_quarter = [&](const auto& f) {
    Sum *const upper = static_cast<Sum*>(p.c), *const lower = upper + (I::kM * p.c_stride);
    f.template operator()<0>(upper), f.template operator()<1>(upper + I::kN);
    f.template operator()<2>(lower), f.template operator()<3>(lower + I::kN);
  };
  const auto step = [&](const Operand* a, int64_t stride, const Operand* b) {
    unit.template load_once<4>(a, stride * sizeof(Operand));
    unit.template load<6>(b, kGroupBytes);
    unit.template multiply<0, 4, 6>();
    unit.template load<7>(b + (I::kN * I::kInterleave), kGroupBytes);
    unit.template multiply<1, 4, 7>();
    unit.template load_once<5>(a + (I::kM * stride), stride * sizeof(Operand));
    unit.template multiply<2, 5, 6>();
    unit.template multiply<3, 5, 7>();
  };

  each_quarter([&]<int kTile>(const Sum* sums) {
    p.from_zero != 0 ? unit.template zero<kTile>()
                     : unit.template load<kTile>(sums, p.c_stride * sizeof(Sum));
  });
  I::each_repeat(p, [&](const Operand* a, const Operand* b) {
    int64_t k = 0;
    for (; k + I::kK <= p.depth; k += I::kK) step(a + k, p.a_stride, b + (k * I::kCols));
    const int64_t rest = p.depth - k, whole = rest / I::kInterleave, odd = rest % I::kInterleave;
    if (rest == 0) return;
    Operand rows[I::kRows][I::kK] = {};
    typename I::Word groups[I::kK / I::kInterleave][I::kCols] = {};
    for (int64_t i = 0; i < I::kRows; ++i)
      std::memcpy(rows[i], a + (i * p.a_stride) + k, rest * sizeof(Operand));
    std::memcpy(groups, b + (k * I::kCols), (whole + (odd != 0 ? 1 : 0)) * kGroupBytes);
    for (int64_t j = 0; odd != 0 && j < I::kCols; ++j) groups[whole][j] &= I::first(odd);
    step(rows[0], I::kK, reinterpret_cast<const Operand*>(groups));
  });
  each_quarter(
      [&]<int kTile>(Sum* sums) { unit.template store<kTile>(sums, p.c_stride * sizeof(Sum)); });
}

#ifdef __x86_64__
// AMX's tile registers. These are in assembly, since GCC's intrinsics take no template's constant
// and do not say that they read memory.
struct TileRegisters {
  // A thread uses the tiles only between these two, which cost as much as a small product.
  template <uint8_t kDepthBytes = 64>
  static void configure() {
    // Palette 1, with four tiles for sums, two for `a` and two for `b`.
    alignas(64) static constexpr struct {
      uint8_t palette[16];
      uint16_t bytes[16];
      uint8_t rows[16];
    } kConfig = {{1},
                 {64, 64, 64, 64, kDepthBytes, kDepthBytes, 64, 64},
                 {16, 16, 16, 16, 16, 16, kDepthBytes / 4, kDepthBytes / 4}};
    asm volatile("ldtilecfg %0" ::"m"(kConfig));
  }
  static void release() { asm volatile("tilerelease"); }

  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
  }
  template <int kTile>
  static void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static void load_once(const void* from, int64_t stride) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(kTile) : "memory");
  }
};
#endif

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace halyard::runtime
