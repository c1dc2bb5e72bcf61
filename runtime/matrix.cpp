// Like hooks.cpp, this holds no state, so a kernel that is loaded on its own carries a copy.
#include "runtime/matrix.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace halyard::runtime {
namespace {

constexpr int64_t kHalf = kMatrixTile / 2;  // the rows of one of AMX's tiles, and the words in each
constexpr int64_t kPairRow = int64_t{2} * kMatrixTile;  // elements of b for one pair of k

// The instructions, as Intel's manual describes them.

float without_subnormal(uint32_t bits) {
  return std::bit_cast<float>((bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits);
}

void add_pair(float& sum, uint32_t a, uint32_t b) {
  for (const int shift : {0, 16}) {
    sum +=
        without_subnormal((a << shift) & 0xffff0000) * without_subnormal((b << shift) & 0xffff0000);
    sum = without_subnormal(std::bit_cast<uint32_t>(sum));
  }
}

using Words = std::array<uint32_t, kHalf>;

struct PlainVectors {
  using Vector = Words;
  static void load(Vector& to, const void* from) { std::memcpy(&to, from, sizeof to); }
  static void store(void* to, const Vector& from) { std::memcpy(to, &from, sizeof from); }
  static void keep_low_halves(Vector& v) {
    for (uint32_t& word : v) word &= 0xffff;
  }
  static void add_dots(Vector& sums, uint32_t a, const Vector& b) {
    for (int j = 0; j < kHalf; ++j) {
      auto sum = std::bit_cast<float>(sums[j]);
      add_pair(sum, a, b[j]);
      sums[j] = std::bit_cast<uint32_t>(sum);
    }
  }
};

struct PlainTiles {
  template <int kTile>
  void zero() {
    tiles[kTile] = {};
  }
  template <int kTile>
  void load(const void* from, int64_t stride) {
    for (int i = 0; i < kHalf; ++i)
      PlainVectors::load(tiles[kTile][i], static_cast<const char*>(from) + (i * stride));
  }
  template <int kTile>
  void load_once(const void* from, int64_t stride) {
    load<kTile>(from, stride);
  }
  template <int kTile>
  void store(void* to, int64_t stride) {
    for (int i = 0; i < kHalf; ++i)
      PlainVectors::store(static_cast<char*>(to) + (i * stride), tiles[kTile][i]);
  }
  template <int kC, int kA, int kB>
  void multiply() {
    for (int i = 0; i < kHalf; ++i) {
      for (int k = 0; k < kHalf; ++k)
        PlainVectors::add_dots(tiles[kC][i], tiles[kA][i][k], tiles[kB][k]);
    }
  }

  std::array<std::array<Words, kHalf>, 8> tiles;
};

// The instructions themselves.

struct RealVectors {
  using Vector = __m512;
  [[gnu::target("avx512f")]] static void load(Vector& to, const void* from) {
    to = _mm512_loadu_ps(from);
  }
  [[gnu::target("avx512f")]] static void store(void* to, const Vector& from) {
    _mm512_storeu_ps(to, from);
  }
  [[gnu::target("avx512f")]] static void keep_low_halves(Vector& v) {
    v = _mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(v), _mm512_set1_epi32(0xffff)));
  }
  [[gnu::target("avx512f,avx512bf16")]] static void add_dots(Vector& sums, uint32_t a,
                                                             const Vector& b) {
    sums =
        _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(_mm512_set1_epi32(static_cast<int>(a))),
                         reinterpret_cast<__m512bh>(b));
  }
};

// In assembly, since GCC's intrinsics take no template's constant, nor say that they read memory.
struct RealTiles {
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
  template <int kC, int kA, int kB>
  static void multiply() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kC), "i"(kA), "i"(kB));
  }
};

void each_repeat(const TileProduct& p, const auto& add) {
  for (int64_t i = 0; i < p.outer.count; ++i) {
    for (int64_t j = 0; j < p.inner.count; ++j)
      add(p.a + (i * p.outer.a_step) + (j * p.inner.a_step),
          p.b + (i * p.outer.b_step) + (j * p.inner.b_step));
  }
}

template <class Unit>
int32_t product_in_vectors(const TileProduct& p) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a template would drop the vectors' attributes
  typename Unit::Vector sums[kDotRows][2] = {}, left, right;
#pragma GCC unroll 16
  for (int i = 0; i < 2 * kDotRows; ++i) {
    if (p.from_zero == 0)
      Unit::load(sums[i / 2][i % 2], p.c + (i / 2 * p.c_stride) + (i % 2 * kHalf));
  }
  each_repeat(p, [&](const uint16_t* a, const uint16_t* b) {
    const auto step = [&](int64_t k, size_t elements) {
      Unit::load(left, b + (k * kMatrixTile));
      Unit::load(right, b + (k * kMatrixTile) + kMatrixTile);
      if (elements == 1) Unit::keep_low_halves(left), Unit::keep_low_halves(right);
#pragma GCC unroll 8
      for (int i = 0; i < kDotRows; ++i) {
        uint32_t pair = 0;
        std::memcpy(&pair, a + (i * p.a_stride) + k, 2 * elements);
        Unit::add_dots(sums[i][0], pair, left);
        Unit::add_dots(sums[i][1], pair, right);
      }
    };
    for (int64_t k = 0; k + 1 < p.depth; k += 2) step(k, 2);
    if (p.depth % 2 == 1) step(p.depth - 1, 1);
  });
#pragma GCC unroll 16
  for (int i = 0; i < 2 * kDotRows; ++i)
    Unit::store(p.c + (i / 2 * p.c_stride) + (i % 2 * kHalf), sums[i / 2][i % 2]);
  return 0;
}

// Four tiles hold the sums, two hold 32 of a's columns, and two as many of b's rows. Schedules
// keep b in the nearest cache while one a after another passes.
template <class Unit>
int32_t product_in_tiles(const TileProduct& p) {
  Unit unit;
  const auto each_quarter = [&](const auto& f) {
    float* const lower = p.c + (kHalf * p.c_stride);
    f.template operator()<0>(p.c), f.template operator()<1>(p.c + kHalf);
    f.template operator()<2>(lower), f.template operator()<3>(lower + kHalf);
  };
  const auto step = [&](const uint16_t* rows, int64_t stride, const uint16_t* pairs) {
    unit.template load_once<4>(rows, 2 * stride);
    unit.template load<6>(pairs, 2 * kPairRow);
    unit.template multiply<0, 4, 6>();
    unit.template load<7>(pairs + kMatrixTile, 2 * kPairRow);
    unit.template multiply<1, 4, 7>();
    unit.template load_once<5>(rows + (kHalf * stride), 2 * stride);
    unit.template multiply<2, 5, 6>();
    unit.template multiply<3, 5, 7>();
  };

  each_quarter([&]<int kTile>(const float* sums) {
    p.from_zero != 0 ? unit.template zero<kTile>()
                     : unit.template load<kTile>(sums, 4 * p.c_stride);
  });
  each_repeat(p, [&](const uint16_t* a, const uint16_t* b) {
    int64_t k = 0;
    for (; k + kMatrixTile <= p.depth; k += kMatrixTile)
      step(a + k, p.a_stride, b + (k * kMatrixTile));
    const int64_t rest = p.depth - k;
    if (rest == 0) return;
    std::array<uint16_t, size_t{kMatrixTile} * kMatrixTile> rows{}, pairs{};
    for (int64_t i = 0; i < kMatrixTile; ++i)
      std::copy_n(a + (i * p.a_stride) + k, rest, &rows[i * kMatrixTile]);
    std::copy_n(b + (k * kMatrixTile), (rest + 1) / 2 * kPairRow, pairs.begin());
    for (int64_t j = 0; rest % 2 == 1 && j < kMatrixTile; ++j)
      pairs[(rest / 2 * kPairRow) + (2 * j) + 1] = 0;
    step(rows.data(), kMatrixTile, pairs.data());
  });
  each_quarter([&]<int kTile>(float* sums) { unit.template store<kTile>(sums, 4 * p.c_stride); });
  return 0;
}

}  // namespace
}  // namespace halyard::runtime

namespace rt = halyard::runtime;

int32_t halyard_configure_amx() {
  // Palette 1; eight tiles of 16 rows of 64 bytes.
  alignas(64) static constexpr auto kConfig = [] {
    std::array<uint8_t, 64> config = {1};
    for (size_t i = 0; i < 8; ++i) config[16 + (2 * i)] = 64, config[48 + i] = rt::kHalf;
    return config;
  }();
  asm volatile("ldtilecfg %0" ::"m"(kConfig));
  return 0;
}

int32_t halyard_release_amx() {
  asm volatile("tilerelease");
  return 0;
}

[[gnu::target("avx512f,avx512vl,avx512bf16")]] uint16_t vcvtne2ps2bf16(float value) {
  return _mm_extract_epi16(reinterpret_cast<__m128i>(_mm_cvtneps_pbh(_mm_set_ss(value))), 0);
}

[[gnu::flatten]] int32_t halyard_tile_amx(const rt::TileProduct* p) {
  return rt::product_in_tiles<rt::RealTiles>(*p);
}

int32_t halyard_tile_amx_stand_in(const rt::TileProduct* p) {
  return rt::product_in_tiles<rt::PlainTiles>(*p);
}

[[gnu::target("avx512f,avx512bf16"), gnu::flatten]] int32_t halyard_tile_avx512_bf16(
    const rt::TileProduct* p) {
  return rt::product_in_vectors<rt::RealVectors>(*p);
}

int32_t halyard_tile_avx512_bf16_stand_in(const rt::TileProduct* p) {
  return rt::product_in_vectors<rt::PlainVectors>(*p);
}

#endif
