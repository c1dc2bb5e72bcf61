// The instructions on bf16 in plain C++, as Intel's manual describes them. With this, a microkernel
// runs on a CPU that lacks its instruction.
#pragma once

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

}  // namespace halyard::test
