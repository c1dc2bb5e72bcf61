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
    if (to_.col_stride == 1 && from_.col_stride == 1 && cols >= kLanes)
      return copy_rows(rows, cols);
    int64_t row = 0, col = 0;
    if (transposes && rows < kLanes && from_.col_stride == rows) col = deinterleave(rows, cols);
    if (transposes && cols < kLanes && to_.row_stride == cols) row = interleave(rows, cols);
    for (int64_t i = 0; i < std::min(rows, cols); ++i) {
      rows <= cols ? copy_line(at(to_, i, col), to_.col_stride, at(from_, i, col), from_.col_stride,
                               cols - col)
                   : copy_line(at(to_, row, i), to_.row_stride, at(from_, row, i), from_.row_stride,
                               rows - row);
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

  void copy_rows(int64_t rows, int64_t cols) const {
    for (int64_t row = 0; row < rows; ++row)
      std::memcpy(at(to_, row, 0), at(from_, row, 0), cols * sizeof(T));
  }

  template <int kFirst, size_t... kLane>
  static Vector zip(Vector a, Vector b, std::index_sequence<kLane...>) {
    return __builtin_shufflevector(a, b, (kFirst + (kLane / 2) + (kLane % 2 * kLanes))...);
  }

  // Each round zips line i with line i + kLanes / 2. Only the first few lines may be read or
  // stored.
  [[gnu::always_inline]] static void transpose_square(T* to, int64_t to_stride, const T* from,
                                                      int64_t from_stride, int64_t read = kLanes,
                                                      int64_t stored = kLanes) {
    constexpr std::make_index_sequence<kLanes> kAll;
    struct Line {
      Vector values;
    };
    std::array<Line, kLanes> lines, next;
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i)
      std::memcpy(&lines[i], from + (i < read ? i * from_stride : 0), kVectorBytes);
#pragma GCC unroll 4
    for (int done = 1; done < kLanes; done *= 2) {
#pragma GCC unroll 8
      for (int i = 0; i < kLanes / 2; ++i) {
        const Vector a = lines[i].values, b = lines[i + (kLanes / 2)].values;
        next[2 * i] = {zip<0>(a, b, kAll)};
        next[(2 * i) + 1] = {zip<kLanes / 2>(a, b, kAll)};
      }
      lines = next;
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if (i < stored) std::memcpy(to + (i * to_stride), &lines[i], kVectorBytes);
    }
  }

  // These two are for adjacent lines that are shorter than a vector, so a vector goes on into the
  // lines after its own. Each leaves the last lines, and returns how many it has done.
  int64_t deinterleave(int64_t rows, int64_t cols) const {
    T* const to = at(to_, 0, 0);
    const T* const from = at(from_, 0, 0);
    int64_t col = 0;
    for (const int64_t down = to_.row_stride; col + (2 * kLanes) <= cols; col += kLanes)
      transpose_square(to + col, down, from + (col * rows), rows, kLanes, rows);
    return col;
  }

  int64_t interleave(int64_t rows, int64_t cols) const {
    T* const to = at(to_, 0, 0);
    const T* const from = at(from_, 0, 0);
    int64_t row = 0;
    for (const int64_t across = from_.col_stride; row + (2 * kLanes) <= rows; row += kLanes)
      transpose_square(to + (row * cols), cols, from + row, across, cols);
    return row;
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
    const bool is_compact = std::min(down, across) <= kShortLine;
    if (is_compact ? across > down : reads_by_line_) {
      each_vector(cols, [&](int64_t col) {
        if (!is_compact) fetch(from + (col * across), across, rows);
        each_vector(rows, [&](int64_t row) { square(row, col); });
      });
    } else {
      each_vector(rows, [&](int64_t row) {
        if (!is_compact) fetch(to + (row * down), down, cols);
        each_vector(cols, [&](int64_t col) { square(row, col); });
      });
    }
  }

  static constexpr int kLinesAhead = 16, kShortLine = 16;
  Strided to_, from_;
  bool reads_by_line_ = to_.col_stride == 1;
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
