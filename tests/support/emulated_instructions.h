// The instructions on bf16 and on bytes in plain C++, as Intel's manual describes them. With this,
// a microkernel runs on a CPU that lacks its instruction.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace halyard::test {

template <class Shape>
class Emulated : public Shape {
 public:
  template <class Vector>
  static void multiply(Vector& sums, const Vector& a, const Vector& b) {
    for (int j = 0; j < Shape::kN; ++j) sums[j] = add_pair(sums[j], a[j], b[j]);
  }

  static void configure() {}
  static void release() {}
  template <int kTile>
  void zero() {
    tiles_[kTile] = {};
  }
  template <int kTile>
  void load(const void* from, int64_t stride) {
    for (int i = 0; i < kSide; ++i)
      std::memcpy(&tiles_[kTile][i], static_cast<const char*>(from) + (i * stride), sizeof(Row));
  }
  template <int kTile>
  void load_once(const void* from, int64_t stride) {
    load<kTile>(from, stride);
  }
  template <int kTile>
  void store(void* to, int64_t stride) {
    for (int i = 0; i < kSide; ++i)
      std::memcpy(static_cast<char*>(to) + (i * stride), &tiles_[kTile][i], sizeof(Row));
  }
  template <int kC, int kA, int kB>
  void multiply() {
    for (int i = 0; i < kSide; ++i) {
      for (int k = 0; k < kSide; ++k) {
        for (int j = 0; j < kSide; ++j)
          tiles_[kC][i][j] = add_pair(tiles_[kC][i][j], tiles_[kA][i][k], tiles_[kB][k][j]);
      }
    }
  }

 private:
  static constexpr int kSide = 16;
  using Row = std::array<uint32_t, kSide>;

  static float without_subnormal(uint32_t bits) {
    return std::bit_cast<float>((bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits);
  }

  static uint32_t add_pair(uint32_t sum, uint32_t a, uint32_t b) {
    for (const int shift : {0, 16}) {
      const float term = without_subnormal((a << shift) & 0xffff0000) *
                         without_subnormal((b << shift) & 0xffff0000);
      sum = std::bit_cast<uint32_t>(
          without_subnormal(std::bit_cast<uint32_t>(std::bit_cast<float>(sum) + term)));
    }
    return sum;
  }

  std::array<std::array<Row, kSide>, 8> tiles_;
};

// `a` has signed bytes, and `b` unsigned ones.
template <class Shape>
struct EmulatedInt8 : Shape {
  using Ints = Shape::Ints;
  using Words = Shape::Words;
  using Shorts = Shape::Shorts;

  template <int kBytes>
  static int dot(const void* a, const void* b, int64_t first) {
    int sum = 0;
    for (int64_t k = first; k < first + kBytes; ++k)
      sum += static_cast<const int8_t*>(a)[k] * static_cast<const uint8_t*>(b)[k];
    return sum;
  }

  [[gnu::noipa]] static void multiply(Ints& sums, const Words& a, const Words& b) {
    for (int j = 0; j < Shape::kLanes; ++j) sums[j] += dot<4>(&a, &b, 4 * j);
  }
  [[gnu::noipa]] static void multiply(Shorts& pairs, const Words& a, const Words& b) {
    for (int j = 0; j < 2 * Shape::kLanes; ++j)
      pairs[j] = std::clamp(dot<2>(&a, &b, 2 * j), INT16_MIN, INT16_MAX);
  }
  [[gnu::noipa]] static Ints widen(const Shorts& pairs, const Shorts& weights) {
    Ints sums = {};
    for (int j = 0; j < 2 * Shape::kLanes; ++j)
      sums[j / 2] += static_cast<int16_t>(pairs[j]) * static_cast<int16_t>(weights[j]);
    return sums;
  }

  // Tiles 0 to 3 hold sums, 4 and 5 rows of `a`, and 6 and 7 columns of `b`.
  class Tiles {
   public:
    template <int kDepth>
    static void configure() {
      depth = kDepth;
    }
    static void release() { depth = 0; }
    template <int kTile>
    static void zero() {
      tiles[kTile] = {};
    }
    template <int kTile>
    static void load(const void* from, int64_t stride) {
      for (int i = 0; i < (kTile < 6 ? 16 : depth / 4); ++i)
        std::memcpy(&tiles[kTile][i], static_cast<const char*>(from) + (i * stride),
                    kTile / 2 == 2 ? depth : 64);
    }
    template <int kTile>
    static void store(void* to, int64_t stride) {
      for (int i = 0; i < 16; ++i)
        std::memcpy(static_cast<char*>(to) + (i * stride), &tiles[kTile][i], 64);
    }
    template <int kC, int kA, int kB>
    [[gnu::noipa]] static void multiply() {
      for (int i = 0; i < 16; ++i) {
        for (int k = 0; k < depth / 4; ++k) {
          for (int j = 0; j < 16; ++j)
            tiles[kC][i][j] += dot<4>(&tiles[kA][i][k], &tiles[kB][k][j], 0);
        }
      }
    }

   private:
    static inline thread_local int depth = 0;
    static inline thread_local std::array<std::array<std::array<int32_t, 16>, 16>, 8> tiles;
  };
};

}  // namespace halyard::test
