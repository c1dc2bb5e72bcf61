#include "runtime/block_copy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace halyard::runtime {
namespace {

// Every CPU has vectors of this size, so the runtime needs no dispatch for them.
constexpr int kVectorBytes = 16;

template <class T>
class BlockCopy {
 public:
  BlockCopy(const Strided& to, const Strided& from) : to_(to), from_(from) {}

  void run(int64_t rows, int64_t cols) {
    if (to_.col_stride != 1) {
      std::swap(to_.row_stride, to_.col_stride);
      std::swap(from_.row_stride, from_.col_stride);
      std::swap(rows, cols);
    }
    const bool transposes = to_.col_stride == 1 && from_.row_stride == 1;
    if (transposes && rows >= kLanes && cols >= kLanes) return transpose(rows, cols);
    for (int64_t i = 0; i < std::min(rows, cols); ++i) {
      rows <= cols
          ? copy_line(at(to_, i, 0), to_.col_stride, at(from_, i, 0), from_.col_stride, cols)
          : copy_line(at(to_, 0, i), to_.row_stride, at(from_, 0, i), from_.row_stride, rows);
    }
  }

 private:
  static constexpr int kLanes = kVectorBytes / sizeof(T);
  using Vector [[gnu::vector_size(kVectorBytes)]] = T;

  static T* at(const Strided& block, int64_t row, int64_t col) {
    return reinterpret_cast<T*>(block.data) + (row * block.row_stride) + (col * block.col_stride);
  }

  static void copy_line(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t n) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; ++i)
      std::memcpy(to + (i * to_stride), from + (i * from_stride), sizeof(T));
  }

  // The last vector overlaps the one before it.
  static void each_vector(int64_t n, const auto& f) {
    for (int64_t i = 0; i < n - kLanes; i += kLanes) f(i);
    f(n - kLanes);
  }

  template <int kFirst, size_t... kLane>
  static Vector interleave(Vector a, Vector b, std::index_sequence<kLane...>) {
    return __builtin_shufflevector(a, b, (kFirst + (kLane / 2) + (kLane % 2 * kLanes))...);
  }

  // Each round interleaves line i with line i + kLanes / 2.
  [[gnu::always_inline]] static void transpose_square(T* to, int64_t to_stride, const T* from,
                                                      int64_t from_stride) {
    constexpr std::make_index_sequence<kLanes> kAll;
    struct Line {
      Vector values;
    };
    std::array<Line, kLanes> lines, next;
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) std::memcpy(&lines[i], from + (i * from_stride), kVectorBytes);
#pragma GCC unroll 4
    for (int done = 1; done < kLanes; done *= 2) {
#pragma GCC unroll 8
      for (int i = 0; i < kLanes / 2; ++i) {
        const Vector a = lines[i].values, b = lines[i + (kLanes / 2)].values;
        next[2 * i] = {interleave<0>(a, b, kAll)};
        next[(2 * i) + 1] = {interleave<kLanes / 2>(a, b, kAll)};
      }
      lines = next;
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) std::memcpy(to + (i * to_stride), &lines[i], kVectorBytes);
  }

  // The lines of one side are often a power of two apart, and then evict each other. So it goes
  // along the lines that are further apart, and finishes with each before it takes the next.
  void transpose(int64_t rows, int64_t cols) const {
    T* const to = at(to_, 0, 0);
    const T* const from = at(from_, 0, 0);
    const int64_t down = to_.row_stride, across = from_.col_stride;
    const auto square = [=](int64_t row, int64_t col) {
      transpose_square(to + (row * down) + col, down, from + (col * across) + row, across);
    };
    // No hardware prefetcher follows a stride of more than a page.
    const auto fetch = [](const T* line, int64_t stride, int64_t n) {
      for (int i = kLinesAhead; i < kLinesAhead + kLanes; ++i) {
        for (int64_t j = 0; j < n; j += 64 / sizeof(T)) __builtin_prefetch(line + (i * stride) + j);
      }
    };
    if (tile_is_target_) {
      each_vector(cols, [&](int64_t col) {
        fetch(from + (col * across), across, rows);
        each_vector(rows, [&](int64_t row) { square(row, col); });
      });
    } else {
      each_vector(rows, [&](int64_t row) {
        fetch(to + (row * down), down, cols);
        each_vector(cols, [&](int64_t col) { square(row, col); });
      });
    }
  }

  static constexpr int kLinesAhead = 16;
  Strided to_, from_;
  bool tile_is_target_ = to_.col_stride == 1;
};

}  // namespace

void copy_block(const Strided& to, const Strided& from, int64_t rows, int64_t cols,
                int element_bytes) {
  switch (element_bytes) {
    case 1: return BlockCopy<uint8_t>(to, from).run(rows, cols);
    case 2: return BlockCopy<uint16_t>(to, from).run(rows, cols);
    case 4: return BlockCopy<uint32_t>(to, from).run(rows, cols);
    default: return BlockCopy<uint64_t>(to, from).run(rows, cols);
  }
}

}  // namespace halyard::runtime
